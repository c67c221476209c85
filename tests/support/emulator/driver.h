// Stands in for HIP's runtime under launch.h. A module is a library of kernels that the emulator runs; see generated.py.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string>

using hipError_t = int;
using hipModule_t = void*;
using hipFunction_t = void (*)(unsigned, unsigned, unsigned, void**);

inline int hipModuleLoad(void** module, const char* path) { return !(*module = dlopen(path, RTLD_NOW)); }

inline int hipModuleGetFunction(hipFunction_t* function, void* module, const char* name) {
  return !(*function = reinterpret_cast<hipFunction_t>(dlsym(module, (std::string(name) + "_run").c_str())));
}

inline int hipModuleLaunchKernel(hipFunction_t run, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                                 unsigned shared_bytes, void*, void** arguments, void**) {
  return run(blocks, threads, shared_bytes, arguments), 0;
}

inline const char* hipGetErrorString(int) { return dlerror(); }
inline int hipGetDevice(int*) { return 0; }
inline int hipGetLastError() { return 0; }
inline int hipFreeAsync(void* memory, void*) { return std::free(memory), 0; }

// A small GPU of the oldest kind.
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrComputeCapabilityMajor };
inline void cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { *value = which == cudaDevAttrMultiProcessorCount ? 2 : 7; }

namespace libnodes::gpu {

using Stream = void*;
constexpr int success = 0, out_of_memory = 2;

inline int allocate(Process&, int, void** memory, std::size_t bytes, Stream) {
  return *memory = std::memset(std::malloc(bytes), 0x7f, bytes), success;
}

}  // namespace libnodes::gpu

#define LIBNODES_GPU(name) hip##name
#define WITH_HIP
#include "../../../expansions/cuda/generated/launch.h"
#undef WITH_HIP
