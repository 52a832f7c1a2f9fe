trtmc_library(trtmc EXPORT trtmc third_party::json ${CMAKE_DL_LIBS})
target_include_directories(trtmc PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/runtime/include> $<INSTALL_INTERFACE:include>)
target_compile_features(trtmc INTERFACE cxx_std_20)
target_compile_definitions(trtmc PRIVATE TRTMC_VERSION="${PROJECT_VERSION}")
