# Installs the public headers and the CMake package, for applications and out-of-tree families.

include(CMakePackageConfigHelpers)
set(package_folder lib/cmake/trtmc)

install(DIRECTORY core/runtime/include DESTINATION . FILES_MATCHING PATTERN *.h)
install(DIRECTORY cmake/package/ DESTINATION ${package_folder})
install(EXPORT trtmcTargets NAMESPACE trtmc:: DESTINATION ${package_folder})
write_basic_package_version_file(trtmcConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/trtmcConfigVersion.cmake DESTINATION ${package_folder})
