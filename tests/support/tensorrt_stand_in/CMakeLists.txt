# Built only in an editable install, so that it is never in a wheel.
trtmc_library(trtmc_backend_tensorrt-stand-in trtmc_tensorrt_host)
target_sources(trtmc_backend_tensorrt-stand-in PRIVATE ${PROJECT_SOURCE_DIR}/core/runtime/backends/cpu/ort.cpp)
