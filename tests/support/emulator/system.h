// The base of the emulator's programs. AddressSanitizer watches a template's statics, which stand for shared memory,
// only if their linkage is internal. So the kernels are included in an unnamed namespace, and the system's headers must
// come first, outside it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <atomic>
#include <array>
#include <chrono>
#include <climits>
#include <cmath>
#include <complex>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

namespace {

#pragma push_macro("__shared__")
#undef __shared__
#define __shared__
#include "../../../expansions/cuda/platform.cuh"
#pragma pop_macro("__shared__")

namespace libnodes::cuda {

uint4 shared_memory[(48 << 10) / sizeof(uint4)];

const auto poisoning = emulator::give_shared_memory = [](std::size_t bytes) {
  ASAN_POISON_MEMORY_REGION(shared_memory, sizeof shared_memory);
  ASAN_UNPOISON_MEMORY_REGION(shared_memory, bytes);
  std::memset(shared_memory, 0xff, bytes);
};

struct Heap : Device {
  int held = 0;

  void* allocate(Index count, std::size_t itemsize, void*) override {
    ++held;
    return std::memset(std::malloc(count * itemsize), 0x5b, count * itemsize);
  }
  void release(void* memory, void*) noexcept override { --held, std::free(memory); }
  // Every other launch gets words that still hold the aggregates of earlier launches.
  StatusWords status_words(Index words, void*) override {
    static unsigned long long lasting[1 << 12];
    static unsigned launches = 0;
    return ++launches % 2 && words <= Index(std::size(lasting)) ? StatusWords{lasting, launches} : StatusWords{};
  }
  void run(const Direct&, void*) override { emulator::fail("a routine asks for a product"); }
};

}  // namespace libnodes::cuda
}  // namespace
