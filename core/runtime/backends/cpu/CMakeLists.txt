trtmc_library(trtmc_backend_cpu trtmc_backend_common ${CMAKE_DL_LIBS})
# The vector helpers are always inlined, so their calling convention does not matter.
set_source_files_properties(attention.cpp linear.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast;-Wno-psabi")
