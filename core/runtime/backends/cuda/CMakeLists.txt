trtmc_library(trtmc_backend_cuda trtmc_backend_gpu third_party::json Threads::Threads)
