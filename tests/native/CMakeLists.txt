# One executable for each *_driver.cpp, built under the sanitizers by the `sanitized` fixture.
file(GLOB drivers CONFIGURE_DEPENDS *_driver.cpp)
foreach(source IN LISTS drivers)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE trtmc trtmc_text third_party::json)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()
target_link_libraries(scheduler_driver PRIVATE trtmc_generation)
target_link_libraries(image_driver PRIVATE trtmc_media)
set_property(TARGET audio_driver PROPERTY LINK_LIBRARIES trtmc trtmc_media) # it reads no text
