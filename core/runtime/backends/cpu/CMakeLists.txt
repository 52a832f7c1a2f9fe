trtmc_library(trtmc_backend_cpu trtmc_backend_common ${CMAKE_DL_LIBS})
set_source_files_properties(attention.cpp linear.cpp product.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
# The vector helpers are always inlined, so their calling convention does not matter.
target_compile_options(trtmc_backend_cpu PRIVATE -Wno-psabi)
