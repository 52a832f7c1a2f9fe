trtmc_library(trtmc_backend_cuda trtmc_backend_common third_party::cuda_header third_party::json ${CMAKE_DL_LIBS})
