trtmc_library(trtmc third_party::json ${CMAKE_DL_LIBS})
target_include_directories(trtmc PUBLIC ../include)
target_compile_definitions(trtmc PRIVATE TRTMC_VERSION="${PROJECT_VERSION}")
