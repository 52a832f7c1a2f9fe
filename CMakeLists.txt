cmake_minimum_required(VERSION 3.24)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(trtmc VERSION ${version} LANGUAGES CXX)

option(TRTMC_SANITIZE "Build only the readers and their test drivers, under ASan and UBSan" OFF)
option(TRTMC_PYTHON "Build the Python module, and install the families' Python" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(TRTMC_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  # Each library as one file, so that a template is instrumented once. Private names must not clash.
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

# The interpreter generates tables and locates wheels, so every build needs it.
if(TRTMC_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
endif()
find_package(Threads REQUIRED)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(core/runtime)
if(TRTMC_SANITIZE)
  add_subdirectory(tests/native)
  return()
endif()

file(GLOB native_apps CONFIGURE_DEPENDS apps/*/CMakeLists.txt)
file(GLOB family_runtimes CONFIGURE_DEPENDS families/*/runtime/CMakeLists.txt)
foreach(list_file IN LISTS native_apps family_runtimes)
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

include(cmake/sdk.cmake)
install(FILES LICENSE DESTINATION licenses RENAME trtmc.txt)

# An editable install reads the families' Python from the checkout.
if(TRTMC_PYTHON AND NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY families DESTINATION .
          PATTERN runtime EXCLUDE PATTERN tests EXCLUDE PATTERN __pycache__ EXCLUDE
          PATTERN *.so EXCLUDE)
endif()
