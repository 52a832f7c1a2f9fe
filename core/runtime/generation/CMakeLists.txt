trtmc_library(trtmc_generation EXPORT generation trtmc trtmc_text third_party::json Threads::Threads)
target_link_libraries(trtmc_generation INTERFACE trtmc_text)
