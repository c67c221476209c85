// Pinned host memory that kernels write directly, which spares a launch that clears it and a copy that reads it.
#pragma once

#include <vector>

#include "platform.cuh"

namespace libnodes::cuda {

// Pinned memory takes long to allocate, so it is kept for later calls.
class PinnedWords {
 public:
  Index* words = nullptr;

  PinnedWords() {
    const std::lock_guard lock(in_use);
    if (idle.empty()) check(allocate_pinned(reinterpret_cast<void**>(&words), blocks_to_fill * sizeof(Index)), "pinning memory");
    else words = idle.back(), idle.pop_back();
  }
  PinnedWords(const PinnedWords&) = delete;
  ~PinnedWords() {
    const std::lock_guard lock(in_use);
    idle.push_back(words);
  }

 private:
  static inline std::mutex in_use;
  static inline std::vector<Index*> idle;
};

// A word that any thread sets to 1 when it finds a failure.
class FailureFlag {
 public:
  FailureFlag() { *word() = 0; }

  Index* word() const { return pinned.words; }

  // Waits for the stream.
  bool is_set(const Queue& queue) const {
    check(cudaStreamSynchronize(queue.stream), "waiting for a status");
    return *static_cast<volatile Index*>(word());
  }

 private:
  PinnedWords pinned;
};

// Waits for the stream, and returns a status from GPU memory.
template <class T>
T read_back(const T* memory, const Queue& queue) {
  T value;
  check(cudaMemcpyAsync(&value, memory, sizeof value, cudaMemcpyDeviceToHost, queue.stream), "reading a status");
  check(cudaStreamSynchronize(queue.stream), "waiting for a status");
  return value;
}

}  // namespace libnodes::cuda
