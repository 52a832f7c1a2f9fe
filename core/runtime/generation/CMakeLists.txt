trtmc_library(trtmc_generation trtmc)
