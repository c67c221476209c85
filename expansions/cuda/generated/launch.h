// Loads and launches generated kernels from a program that the host compiler builds. Include DaCe's headers, steps.h
// and gpu_pool.h first. It avoids standard containers, which would double a program's compile time.
#pragma once

#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "divisor.cuh"

#pragma GCC visibility push(hidden)
namespace libnodes::generated {

[[noreturn]] inline void fail(const char* doing, const char* cause) {
  char text[512];
  std::snprintf(text, sizeof text, "the GPU failed while %s: %s", doing, cause);
  throw std::runtime_error(text);
}

#ifdef WITH_HIP

struct Driver {
  using Module = hipModule_t;
  using Function = hipFunction_t;
  static constexpr auto load = hipModuleLoad;
  static constexpr auto find = hipModuleGetFunction;
  static constexpr auto launch = hipModuleLaunchKernel;

  const char* describe(int status) const { return hipGetErrorString(hipError_t(status)); }
  void enter(int) const {}
  int allow_shared(Function, int) const { return 0; }
  int launch_early(Function f, unsigned blocks, unsigned threads, unsigned bytes, gpu::Stream stream, void** arguments) const {
    return launch(f, blocks, 1, 1, threads, 1, 1, bytes, stream, arguments, nullptr);
  }
};

#else

// The driver is opened with dlopen, since a machine that only builds has no driver to link with.
struct Driver {
  using Module = void*;
  using Function = void*;

  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*const load)(Module*, const char*) = named("cuModuleLoad", load);
  int (*const find)(Function*, Module, const char*) = named("cuModuleGetFunction", find);
  int (*const launch)(Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, gpu::Stream, void**,
                      void**) = named("cuLaunchKernel", launch);
  int (*const set_attribute)(Function, int, int) = named("cuFuncSetAttribute", set_attribute);
  int (*const get_context)(void**) = named("cuCtxGetCurrent", get_context);
  int (*const get_text)(int, const char**) = named("cuGetErrorString", get_text);

  const char* describe(int status) const {
    const char* text = nullptr;
    return get_text(status, &text) == 0 ? text : "an unknown error";
  }

  // Makes sure that this thread has a context. The runtime creates one only on the first call that needs it.
  void enter(int device) const {
    void* context = nullptr;
    if (get_context(&context) != 0 || !context) (void)cudaSetDevice(device);
  }

  // A kernel gets more than 48 KiB of shared memory only on request.
  int allow_shared(Function function, int bytes) const { return bytes > 48 << 10 ? set_attribute(function, 8, bytes) : 0; }

  // Launches a kernel that may start before the previous one has ended, and so must wait for it itself. The structures
  // are CUlaunchAttribute and CUlaunchConfig.
  int launch_early(Function function, unsigned blocks, unsigned threads, unsigned shared_bytes, gpu::Stream stream, void** arguments) const {
    const struct alignas(8) { int name, padding, value[16]; } overlap{6, 0, {1}};
    const struct { unsigned sizes[6], shared_bytes; gpu::Stream stream; const void* attributes; unsigned count; } how{
        {blocks, 1, 1, threads, 1, 1}, shared_bytes, stream, &overlap, 1};
    static int (*const launch_as)(const void*, Function, void**, void**) = named("cuLaunchKernelEx", launch_as);
    return launch_as(&how, function, arguments, nullptr);
  }

 private:
  template <class F>
  F named(const char* name, const F&) const {
    void* const symbol = library ? dlsym(library, name) : nullptr;
    if (!symbol) fail("loading its driver", dlerror());
    return reinterpret_cast<F>(symbol);
  }
};

#endif

inline const Driver& driver() {
  static const Driver opened;
  return opened;
}

inline void check(int status, const char* doing) {
  if (status == int(gpu::out_of_memory)) throw OutOfMemory("no room on the GPU");
  if (status) fail(doing, driver().describe(status));
}

// A program's tables are static, so all its instances share them. Modules are loaded on first use, where a failure can
// be reported. They stay loaded, since a stream or a captured graph may still hold their kernels.
struct Module {
  const char* const* paths;  // A null-terminated list with a path for each architecture.
  Driver::Module loaded[Process::most_gpus] = {};
};

// An entry in a program's table of kernels, which is sorted by name.
struct Kernel {
  const char* name;
  Module* module;
  Driver::Function* functions = nullptr;  // By device.
};

struct Kernels {
  Kernel* table;
  std::size_t count;
};

__attribute__((noinline)) inline Driver::Function function_of(const Kernels& kernels, const char* name, int device) {
  static std::mutex loading;
  const auto compare = [](const void* key, const void* x) { return std::strcmp((const char*)key, ((const Kernel*)x)->name); };
  auto* const kernel = static_cast<Kernel*>(std::bsearch(name, kernels.table, kernels.count, sizeof(Kernel), compare));
  if (!kernel || device >= Process::most_gpus) fail("looking for a kernel", name);
  const std::lock_guard lock(loading);
  if (!kernel->functions) kernel->functions = new Driver::Function[Process::most_gpus]();
  if (kernel->functions[device]) return kernel->functions[device];
  Driver::Module& module = kernel->module->loaded[device];
  int status = 0;
  for (const char* const* path = kernel->module->paths; *path && !module; ++path)
    if (Driver::Module found; (status = driver().load(&found, *path)) == 0) module = found;
  check(status, "loading a kernel");
  check(driver().find(kernel->functions + device, module, name), "looking for a kernel");
  return kernel->functions[device];
}

// Launches kernels on one stream.
class Queue {
 public:
  const gpu::Stream stream;
  int device = 0;

  __attribute__((noinline)) Queue(const void* kernels, gpu::Stream stream) : stream(stream), kernels(*static_cast<const Kernels*>(kernels)) {
    (void)LIBNODES_GPU(GetDevice)(&device);
    driver().enter(device);
  }

  template <class... Arguments>
  void launch(const char* name, std::int64_t blocks, int threads, Arguments... arguments) const {
    void* addresses[] = {&arguments..., nullptr};
    launch_with(name, blocks, threads, 0, addresses);
  }

  __attribute__((noinline)) void launch_with(const char* name, std::int64_t blocks, int threads, int shared_bytes, void** arguments,
                                             bool starts_early = false) const {
    if (blocks > INT_MAX) throw std::length_error("an array is too large for one launch on the GPU");
    if (blocks <= 0) return;
    const Driver::Function function = function_of(kernels, name, device);
    check(driver().allow_shared(function, shared_bytes), "giving a kernel its shared memory");
    check(starts_early ? driver().launch_early(function, blocks, threads, shared_bytes, stream, arguments)
                       : driver().launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, nullptr),
          "launching a kernel");
  }

 private:
  const Kernels& kernels;
};

// Stream-ordered scratch memory, valid for the work that is queued during this object's lifetime.
class Scratch {
 public:
  void* memory = nullptr;

  __attribute__((noinline)) Scratch(const Queue& queue, std::int64_t count, std::size_t itemsize) : stream(queue.stream) {
    const auto status = gpu::allocate(*process, queue.device, &memory, count * itemsize, stream);
    if (status == gpu::success) return;
    (void)LIBNODES_GPU(GetLastError)();
    if (status == gpu::out_of_memory) throw OutOfMemory("no room for scratch space on the GPU");
    fail("allocating scratch space", LIBNODES_GPU(GetErrorString)(status));
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { (void)LIBNODES_GPU(FreeAsync)(memory, stream); }

 private:
  gpu::Stream stream;
};

}  // namespace libnodes::generated
#pragma GCC visibility pop
