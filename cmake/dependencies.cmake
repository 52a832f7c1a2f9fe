# Third-party headers and libraries come from wheels in the build environment, else from the system.

# Sets `variable` to the folder of the file of `wheel` whose path ends in `suffix`, less the suffix.
function(trtmc_wheel_folder variable wheel suffix)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c [[
import importlib.metadata, sys
wheel, suffix = sys.argv[1:]
file = next(f for f in importlib.metadata.files(wheel) if f"/{f}".endswith(f"/{suffix}"))
print(str(file.locate().resolve()).removesuffix(suffix), end="")]] ${wheel} ${suffix}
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

trtmc_dependency(json nlohmann-json nlohmann/json.hpp)
trtmc_dependency(cuda_header nvidia-cuda-runtime cuda.h)

trtmc_dependency(pcre2 pcre2 pcre2.h)
trtmc_wheel_folder(pcre2_hint pcre2 libpcre2-8.a)
find_library(pcre2_library pcre2-8 HINTS ${pcre2_hint} NO_CACHE REQUIRED)
target_link_libraries(third_party::pcre2 INTERFACE ${pcre2_library} Threads::Threads)
target_compile_definitions(third_party::pcre2 INTERFACE PCRE2_CODE_UNIT_WIDTH=8)
