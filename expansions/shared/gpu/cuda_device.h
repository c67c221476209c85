// Implements the Device of device.h: it allocates scratch memory and loads the libraries of kernels. It is built as a
// library too, but has no kernels.
#pragma once

#include <algorithm>
#include <atomic>

#include "status_words.h"
#include "status.h"
//
#include "gpu_pool.h"

namespace libnodes::cuda {
namespace {

Part part_for(const Direct& step) {
  const bool is_copy = step.a.type == step.out.type && !step.a.conjugate && step.b.type == Type::none;
  if (is_copy && step.sums.count == 0 && step.is_plain()) return Part::permute;
  switch (step.type) {
    case Type::float32: return Part::float32;
    case Type::float64: return Part::float64;
    case Type::complex64: return Part::complex64;
    case Type::complex128: return Part::complex128;
    default: return Part::integers;
  }
}

class CudaDevice final : public Device {
 public:
  CudaDevice(Process& shared, const char* const* paths) : shared(shared), paths(paths) {
    check(cudaGetDevice(&number), "looking for a GPU");
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, number), "querying the GPU");
  }

  void* allocate(Index count, std::size_t itemsize, void* stream) override {
    void* memory = nullptr;
    const std::size_t elements = std::max<Index>(count, 1);
    if (elements > SIZE_MAX / itemsize) check(cudaErrorMemoryAllocation, "");
    check(gpu::allocate(shared, number, &memory, elements * itemsize, cudaStream_t(stream)), "allocating scratch space");
    return memory;
  }

  void release(void* memory, void* stream) noexcept override { (void)cudaFreeAsync(memory, cudaStream_t(stream)); }

  StatusWords status_words(Index words, void* stream) override { return persistent_status_words(*this, number, words, cudaStream_t(stream)); }

  void run(const Direct& step, void* stream) override {
    if (step.loops.volume() == 0) return;
    const int part = int(part_for(step));
    if (!paths[part]) throw std::logic_error("the program was built without the GPU kernels that a step needs");
    if (!functions[part]) functions[part] = reinterpret_cast<PartFunction*>(find_symbol(paths[part], function_names[part]));
    functions[part].load()(step, *this, stream);
  }

 private:
  static constexpr const char* function_names[part_count] = {"libnodes_permute",   "libnodes_float32",    "libnodes_float64",
                                                             "libnodes_complex64", "libnodes_complex128", "libnodes_integers"};

  Process& shared;
  const char* const* paths;
  std::atomic<PartFunction*> functions[part_count] = {};  // The nodes of a parallel map share the device.
  int number = 0;
};

}  // namespace
}  // namespace libnodes::cuda

extern "C" __attribute__((visibility("default"))) void* libnodes_open_device(libnodes::Process* shared, const char* const* paths) {
  return static_cast<libnodes::cuda::Device*>(new libnodes::cuda::CudaDevice(*shared, paths));
}
