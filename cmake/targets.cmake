# How the runtime's shared libraries are declared. They all install into lib/, and find each other there.

# trtmc_library(<target> [<library to link>...]): every .cpp file below the current folder.
function(trtmc_library target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${target} SHARED ${sources})
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  if(NOT TRTMC_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES
    VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${target} LIBRARY DESTINATION lib)
endfunction()

# trtmc_family([<library to link>...]): called in families/<name>/runtime/, named after the folder.
function(trtmc_family)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  trtmc_library(trtmc_model_${name} trtmc ${ARGN})
endfunction()
