trtmc_library(trtmc_text EXPORT text trtmc third_party::json third_party::pcre2)
target_link_libraries(trtmc_text INTERFACE trtmc)

set(generator ${PROJECT_SOURCE_DIR}/cmake/unicode_tables.py)
add_custom_command(
  OUTPUT unicode_tables.inc
  COMMAND ${Python_EXECUTABLE} ${generator} unicode_tables.inc
  DEPENDS ${generator}
  COMMENT "Generating the Unicode tables")
set_source_files_properties(tokenizer/unicode.cpp PROPERTIES
  OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/unicode_tables.inc
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

set(generator ${PROJECT_SOURCE_DIR}/cmake/python_str_tables.py)
add_custom_command(
  OUTPUT python_str_tables.inc
  COMMAND ${Python_EXECUTABLE} ${generator} python_str_tables.inc
  DEPENDS ${generator}
  COMMENT "Generating the tables of Python's string methods")
set_source_files_properties(template/str.cpp PROPERTIES
  OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/python_str_tables.inc
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
