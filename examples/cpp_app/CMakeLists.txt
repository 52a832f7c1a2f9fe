cmake_minimum_required(VERSION 3.20)
project(cpp_app LANGUAGES CXX)

find_package(trtmc CONFIG REQUIRED)

add_executable(cpp_app main.cpp)
target_link_libraries(cpp_app PRIVATE trtmc::trtmc)

# Installed, it uses the libraries of the deployment that it is copied into.
set_target_properties(cpp_app PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS cpp_app)
