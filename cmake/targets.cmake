# How the runtime's shared libraries are declared. They all install into lib/, and find each other there.

# trtmc_library(<target> [EXPORT <name>] [<library to link>...]): every .cpp file below the current
# folder. With EXPORT it is part of the CMake package, as trtmc::<name>.
function(trtmc_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" EXPORT "")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${target} SHARED ${sources})
  target_link_libraries(${target} PRIVATE ${arg_UNPARSED_ARGUMENTS})
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  if(NOT TRTMC_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES
    VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    INSTALL_RPATH "$ORIGIN")
  if(arg_EXPORT)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${arg_EXPORT})
    set(export EXPORT trtmcTargets)
  endif()
  install(TARGETS ${target} ${export} LIBRARY DESTINATION lib)
endfunction()

# trtmc_family([<library to link>...]): called in families/<name>/runtime/, named after the folder.
# package/trtmcConfig.cmake has its counterpart for families outside this tree.
function(trtmc_family)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  trtmc_library(trtmc_model_${name} trtmc ${ARGN})
endfunction()
