trtmc_library(trtmc_media EXPORT media trtmc third_party::json Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(trtmc_media PRIVATE .)
target_link_libraries(trtmc_media INTERFACE trtmc)
