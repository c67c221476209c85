// A program's interface to the attention libraries, of which there is one for each pair of types. Include job.h first.
#pragma once

#include <dlfcn.h>

#include <cstdio>

#pragma GCC visibility push(hidden)
namespace libnodes::native::attention {

class Libraries {
 public:
  // A path is null if the program has no attention in those types. The libraries are never closed.
  Libraries(const char* floats, const char* mixed, const char* doubles) : functions{open(floats), open(mixed), open(doubles)} {}

  template <class T, class S>
  void run(const Job<T, S>& job) const {
    void* const function = functions[(sizeof(T) == 8) + (sizeof(S) == 8)];
    if (!function) throw std::runtime_error(error);
    reinterpret_cast<void (*)(const Job<T, S>&, Team*)>(function)(job, Team::current);
  }

 private:
  char error[1024] = "";
  void* functions[3];

  void* open(const char* path) {
    void* const library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
    void* const function = library ? dlsym(library, "libnodes_attend") : nullptr;
    if (path && !function) std::snprintf(error, sizeof error, "cannot load the native attention: %s", dlerror());
    return function;
  }
};

}  // namespace libnodes::native::attention
#pragma GCC visibility pop
