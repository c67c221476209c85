// Keeps an array of status words for each stream until the process ends. Each launch gets a new epoch, so the words
// need to be cleared only once.
#pragma once

#include <climits>
#include <map>
#include <mutex>

#include "status.h"
//
#include "device.h"

namespace libnodes::cuda {

inline StatusWords persistent_status_words([[maybe_unused]] Device& device, [[maybe_unused]] int number,
                                           [[maybe_unused]] Index words, [[maybe_unused]] cudaStream_t stream) {
#if CUDART_VERSION >= 12000
  constexpr Index capacity = 1 << 15;  // A launch that needs more words is so long that clearing them hardly matters.
  constexpr std::size_t most_streams = 32;
  // A captured CUDA graph would replay the same epoch, and may be launched on any stream.
  if (words > capacity || is_captured(stream)) return {};
  // Use the stream's id, since a handle may be reused while the old stream still has work.
  std::pair<int, unsigned long long> id{number, 0};
  check(cudaStreamGetId(stream, &id.second), "looking at a stream");

  static std::mutex in_use;
  static std::map<decltype(id), StatusWords> by_stream;
  const std::lock_guard lock(in_use);
  if (by_stream.size() == most_streams && !by_stream.count(id)) return {};
  StatusWords& status = by_stream[id];
  if (!status.words || status.epoch == UINT_MAX) {
    void* const memory = device.allocate(capacity, sizeof *status.words, stream);
    check(cudaMemsetAsync(memory, 0, capacity * sizeof *status.words, stream), "clearing memory");
    status = {static_cast<unsigned long long*>(memory), 0};
  }
  ++status.epoch;
  return status;
#else
  return {};
#endif
}

}  // namespace libnodes::cuda
