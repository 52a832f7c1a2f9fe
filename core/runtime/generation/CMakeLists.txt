trtmc_library(trtmc_generation trtmc trtmc_text third_party::json Threads::Threads)
