# The host code needs no TensorRT, and is always built.
file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
add_library(trtmc_tensorrt_host STATIC ${host_sources})
set_target_properties(trtmc_tensorrt_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(trtmc_tensorrt_host PUBLIC trtmc_backend_gpu PRIVATE third_party::json)

add_subdirectory(nvinfer)
if(SKBUILD_STATE STREQUAL "editable")
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/support/tensorrt_stand_in stand_in)
endif()
