// Stands in for Python on the emulated machine. Usage: PROGRAM LIBRARY FUNCTION FILE...
// Each file is the memory of one argument. FUNCTION takes their addresses, or is `libnodes_call` for a binary of jit.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "build/call.h"

using libnodes::call::Frame;

[[noreturn]] void stop(const char* reason) {
  std::fprintf(stderr, "%s\n", reason);
  std::exit(1);
}

template <class Function>
Function* find(void* library, const char* name) {
  void* const address = dlsym(library, name);
  if (!address) stop(dlerror());
  return reinterpret_cast<Function*>(address);
}

void* mapped(const char* path) {
  const int file = open(path, O_RDWR);
  void* const memory = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) stop("an argument cannot be mapped");
  close(file);
  return memory;
}

// The program's failure, if it has one, is the only output.
void run_jitted(void* library, void* const* arguments) {
  const libnodes::call::Span none{-1};
  Frame frame{};
  frame.spans = &none, frame.items = arguments;
  frame.state = find<void*(const Frame*)>(library, "libnodes_open")(&frame);
  if (!frame.state) stop("the program could not be initialised");
  if (const char* failure = find<const char*(const Frame*)>(library, "libnodes_call")(&frame)) std::puts(failure);
  find<void(void*)>(library, "libnodes_close")(frame.state);
}

int main(int count, char** words) {
  void* const library = dlopen(words[1], RTLD_NOW | RTLD_NODELETE);
  if (!library) stop(dlerror());
  std::vector<void*> arguments;
  for (int i = 3; i < count; ++i) arguments.push_back(mapped(words[i]));
  if (std::strcmp(words[2], "libnodes_call") == 0) run_jitted(library, arguments.data());
  else find<void(void* const*)>(library, words[2])(arguments.data());
}
