// Prints each path that a program opens or starts, on standard error. As LD_AUDIT it sees every
// path that the dynamic linker tries, and as LD_PRELOAD the calls of the program and its libraries.

#include <dlfcn.h>
#include <link.h>

#include <cstdio>

namespace {

void note(const char* path) { ::dprintf(2, "opens %s\n", path); }

template <class Result, class... Arguments>
Result forward(const char* function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, function))(arguments...);
}

}  // namespace

// The label gives each wrapper the C library's name without clashing with its declaration.
#define WRAP(function, Result, parameters, ...)       \
  Result logged_##function parameters asm(#function); \
  Result logged_##function parameters {               \
    note(path);                                       \
    return forward<Result>(#function, __VA_ARGS__);   \
  }

extern "C" {

unsigned la_version(unsigned version) { return version; }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
char* la_objsearch(const char* path, uintptr_t* /*cookie*/, unsigned /*kind*/) {
  note(path);
  return const_cast<char*>(path);
}

WRAP(open, int, (const char* path, int flags, unsigned mode), path, flags, mode)
WRAP(open64, int, (const char* path, int flags, unsigned mode), path, flags, mode)
WRAP(openat, int, (int at, const char* path, int flags, unsigned mode), at, path, flags, mode)
WRAP(openat64, int, (int at, const char* path, int flags, unsigned mode), at, path, flags, mode)
WRAP(fopen, void*, (const char* path, const char* mode), path, mode)
WRAP(fopen64, void*, (const char* path, const char* mode), path, mode)
WRAP(opendir, void*, (const char* path), path)
WRAP(execve, int, (const char* path, char** words, char** variables), path, words, variables)
}
