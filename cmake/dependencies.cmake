# Third-party headers and libraries come from wheels in the build environment, else from the system.

set(TRTMC_TARGET_WHEELS "" CACHE PATH "When cross-compiling: a folder of the target's wheels, unzipped")

# Sets `variable` to the folder of the file of `wheel` whose path ends in `suffix`, less the suffix.
# The wheel is looked for in `<wheel>_wheel_path` if that is set, else in the build environment.
function(trtmc_wheel_folder variable wheel suffix)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c [[
import importlib.metadata, sys
wheel, suffix, *path = sys.argv[1:]
files = next(iter(importlib.metadata.distributions(name=wheel, path=path or sys.path))).files
file = next(f for f in files if f"/{f}".endswith(f"/{suffix}"))
print(str(file.locate().resolve()).removesuffix(suffix), end="")]]
            ${wheel} ${suffix} ${${wheel}_wheel_path}
    OUTPUT_VARIABLE folder ERROR_QUIET)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

# Declares the target `third_party::<name>`, whose include path holds `header`.
function(trtmc_dependency name wheel header)
  trtmc_wheel_folder(hint ${wheel} ${header})
  find_path(folder ${header} HINTS ${hint} NO_CACHE REQUIRED)
  add_library(third_party::${name} INTERFACE IMPORTED)
  target_include_directories(third_party::${name} INTERFACE ${folder})
endfunction()

# Installs the licence of code that is compiled in as licenses/<name>.txt: the file of `wheel` that
# ends in `suffix`, else the first of the further arguments that exists.
function(trtmc_license name wheel suffix)
  trtmc_wheel_folder(folder ${wheel} ${suffix})
  if(folder)
    list(PREPEND ARGN ${folder}${suffix})
  endif()
  foreach(file IN LISTS ARGN)
    if(EXISTS ${file})
      file(REAL_PATH ${file} file)
      install(FILES ${file} DESTINATION licenses RENAME ${name}.txt)
      return()
    endif()
  endforeach()
  message(WARNING "There is no licence text for ${name}; add licenses/${name}.txt before you ship this build")
endfunction()

trtmc_dependency(json nlohmann-json nlohmann/json.hpp)
trtmc_license(nlohmann-json nlohmann-json LICENSE /usr/share/doc/nlohmann-json3-dev/copyright)

trtmc_dependency(cuda_header nvidia-cuda-runtime cuda.h)

# The build environment's PCRE2 is compiled for the build machine.
if(CMAKE_CROSSCOMPILING)
  set(pcre2_wheel_path ${TRTMC_TARGET_WHEELS} ${PROJECT_BINARY_DIR})
endif()
trtmc_dependency(pcre2 pcre2 pcre2.h)
trtmc_wheel_folder(pcre2_hint pcre2 libpcre2-8.a)
find_library(pcre2_library pcre2-8 HINTS ${pcre2_hint} NO_CACHE REQUIRED)
target_link_libraries(third_party::pcre2 INTERFACE ${pcre2_library} Threads::Threads)
target_compile_definitions(third_party::pcre2 INTERFACE PCRE2_CODE_UNIT_WIDTH=8)
if(pcre2_library MATCHES "\\.a$")
  trtmc_license(pcre2 pcre2 LICENCE.md /usr/share/doc/libpcre2-dev/copyright)
  trtmc_license(sljit pcre2 sljit/LICENSE /usr/share/doc/libpcre2-dev/copyright)
endif()
