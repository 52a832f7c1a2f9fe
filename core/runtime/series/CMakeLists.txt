trtmc_library(trtmc_series EXPORT series trtmc third_party::json Threads::Threads)
target_link_libraries(trtmc_series INTERFACE trtmc)
