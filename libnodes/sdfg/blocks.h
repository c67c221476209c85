// Manages the memory of a temporary whose size changes at run time, or whose older contents a reference may still use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <vector>

#include "pages.h"

#ifdef WITH_CUDA
#include "../engines/include/gpu_pool.h"
#endif

#pragma GCC visibility push(hidden)
namespace libnodes {

struct HostMemory {
  void* allocate(std::size_t bytes) const { return pages::allocate(bytes, 1); }
  void release(void* memory) const { pages::release(memory); }
};

#ifdef WITH_CUDA
struct GpuMemory {
  gpuStream_t stream;

  void* allocate(std::size_t bytes) const {
    int device = 0;
    void* memory = nullptr;
    (void)LIBNODES_GPU(GetDevice)(&device);
    if (gpu::allocate(*process, device, &memory, bytes, stream) == gpu::success) return memory;
    (void)gpuGetLastError();
    throw std::bad_alloc();
  }
  void release(void* memory) const { (void)LIBNODES_GPU(FreeAsync)(memory, stream); }
};
#endif

// The blocks of memory of one temporary. A loop that replaces an array in each iteration alternates between two.
template <class Memory>
class Blocks {
 public:
  ~Blocks() {
    for (const Block& block : blocks)
      if (block.start) memory.release(block.start);
  }

  // Returns a block that none of the references points into. Its size in bytes is at least the product of `sizes`.
  void* take(Memory from, std::initializer_list<std::int64_t> sizes, std::initializer_list<const void*> references) {
    memory = from;
    std::size_t bytes = std::count(sizes.begin(), sizes.end(), 0) == 0;
    for (const std::int64_t size : sizes)
      if (__builtin_mul_overflow(bytes, size, &bytes) || bytes >> 62) throw std::bad_alloc();
    auto block = std::find_if(blocks.begin(), blocks.end(), [&](const Block& x) {
      return std::none_of(references.begin(), references.end(), [&](const void* at) { return x.holds(at); });
    });
    if (block == blocks.end()) block = blocks.insert(block, Block{});
    if (!block->start || block->bytes < bytes) {
      const std::size_t grown = std::max({bytes, block->bytes + block->bytes / 2, std::size_t(1)});
      if (block->start) memory.release(block->start);
      *block = {};
      *block = {memory.allocate(grown), grown};
    }
    return block->start;
  }

 private:
  struct Block {
    void* start;
    std::size_t bytes;

    bool holds(const void* at) const { return std::uintptr_t(at) - std::uintptr_t(start) < bytes; }
  };

  Memory memory{};
  std::vector<Block> blocks;
};

}  // namespace libnodes
#pragma GCC visibility pop
