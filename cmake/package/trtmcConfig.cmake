# find_package(trtmc): the imported targets, and trtmc_family(). Every path is relative to this file.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(trtmc_FOUND FALSE)
  set(trtmc_NOT_FOUND_MESSAGE "trtmc needs CMake 3.20 or later, and this is ${CMAKE_VERSION}")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/trtmcTargets.cmake")

# trtmc_family([<library to link>...]): called in <name>/runtime/, with the library names of trtmc's
# own build, such as trtmc_generation. It leaves libtrtmc_model_<name>.so in <name>/.
function(trtmc_family)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  set(libraries trtmc::trtmc)
  foreach(library IN LISTS ARGN)
    string(REGEX REPLACE "^trtmc_" "" short_name ${library})
    if(TARGET trtmc::${short_name})
      set(library trtmc::${short_name})
    endif()
    list(APPEND libraries ${library})
  endforeach()

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/CMakeFiles/")
  add_library(trtmc_model_${name} SHARED ${sources})
  target_link_libraries(trtmc_model_${name} PRIVATE ${libraries})
  target_link_options(trtmc_model_${name} PRIVATE
    LINKER:--exclude-libs,ALL LINKER:--as-needed LINKER:--no-undefined)

  # $ORIGIN comes first, so that a deployed copy uses the libraries beside it.
  get_target_property(runtime trtmc::trtmc LOCATION)
  cmake_path(GET runtime PARENT_PATH runtime_folder)
  set_target_properties(trtmc_model_${name} PROPERTIES
    VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY "$<1:${folder}>" # an expression, so that no per-config folder is added
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN;${runtime_folder}")
endfunction()
