# Builds a family that lives outside trtmc, against the installation that holds this file:
#
#   cmake -S "$(trtmc doctor --cmake-dir)/family" -B build -DFAMILY=<folder>
#   cmake --build build
cmake_minimum_required(VERSION 3.20)
set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
project(trtmc_family LANGUAGES CXX)

set(FAMILY "" CACHE PATH "The family's folder, which holds runtime/CMakeLists.txt")
if(NOT EXISTS "${FAMILY}/runtime/CMakeLists.txt")
  message(FATAL_ERROR "FAMILY is '${FAMILY}', which has no runtime/CMakeLists.txt; "
                      "pass -DFAMILY=<the family's folder>")
endif()

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(trtmc CONFIG REQUIRED PATHS "${CMAKE_CURRENT_LIST_DIR}/.." NO_DEFAULT_PATH)
add_subdirectory("${FAMILY}/runtime" runtime)
