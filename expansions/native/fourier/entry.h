// A program's interface to our Fourier transforms. They are built once for each precision, into a library that holds
// the plans of the whole process. Include team.h and transform.h first.
#pragma once

#include <dlfcn.h>

#include <cstdio>

#pragma GCC visibility push(hidden)
namespace libnodes::native {

class Transforms {
 public:
  // A path is null if the program has no transform of that precision. The libraries are never closed.
  Transforms(const char* floats, const char* doubles) : functions{open(floats), open(doubles)} {}

  void run(bool is_double, const libnodes::fourier::Transform& transform) const {
    if (!functions[is_double]) throw std::runtime_error(error);
    reinterpret_cast<void (*)(const libnodes::fourier::Transform&, Team*)>(functions[is_double])(transform, Team::current);
  }

 private:
  char error[1024] = "";
  void* functions[2];

  void* open(const char* path) {
    void* const library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
    void* const function = library ? dlsym(library, "libnodes_transform") : nullptr;
    if (path && !function) std::snprintf(error, sizeof error, "cannot load the native transforms: %s", dlerror());
    return function;
  }
};

}  // namespace libnodes::native
#pragma GCC visibility pop
