// What all programs of a process share. Each is a library with statics of its own, so Python hands it one Process when
// it is loaded. sdfg/process.py has the same layout.
#pragma once

#include <atomic>
#include <cstdint>

#pragma GCC visibility push(hidden)
namespace libnodes {

struct Process {
  static constexpr int most_gpus = 128, most_blas_slots = 512;

  // A permit to call OpenBLAS, which limits the threads inside it. Each has a cache line of its own.
  struct BlasSlot {
    std::atomic<bool> is_taken;
    char padding[63];
  };

  void (*empty_caches)();           // Makes CuPy and PyTorch free the GPU memory that they do not use.
  std::atomic<std::uint64_t> lent;  // The bytes that the pools have ever given out.
  std::atomic<void*> pools[most_gpus];
  BlasSlot blas_slots[most_blas_slots];
  std::atomic<void*> blocks[8];  // Large temporaries on the host that no call uses now.

  // Empties the caches of CuPy and PyTorch. Returns whether it could, so that a failed allocation is worth another try.
  bool make_room() const { return empty_caches && (empty_caches(), true); }
};

inline Process alone;  // For a program that runs without Python.
inline Process* process = &alone;

}  // namespace libnodes
#pragma GCC visibility pop
