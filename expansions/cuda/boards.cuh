// A board for each stream, which lasts as long as the process. Each launch has a mark of its own, so it is cleared only once.
#pragma once

#include <map>
#include <mutex>

#include "device.h"
#include "indexing.cuh"

namespace libnodes::cuda {

inline Board lasting_board([[maybe_unused]] Index words, [[maybe_unused]] cudaStream_t stream) {
#if CUDART_VERSION >= 12000
  constexpr Index room = 1 << 15;  // Beside a launch that needs more, clearing takes no time to speak of.
  constexpr std::size_t most_streams = 32;
  // A graph would repeat the mark, and may be launched on any stream.
  if (words > room || is_captured(stream)) return {};
  unsigned long long id;  // A handle may be given to a new stream while the old one still has work.
  check(cudaStreamGetId(stream, &id), "looking at a stream");

  static std::mutex in_use;
  static std::map<unsigned long long, Board> boards;
  const std::lock_guard lock(in_use);
  if (boards.size() == most_streams && !boards.count(id)) return {};
  Board& board = boards[id];
  if (!board.words || board.mark == UINT_MAX) {
    void* memory;
    check(cudaMallocAsync(&memory, room * sizeof *board.words, stream), "allocating scratch space");
    check(cudaMemsetAsync(memory, 0, room * sizeof *board.words, stream), "clearing memory");
    board = {static_cast<unsigned long long*>(memory), 0};
  }
  ++board.mark;
  return board;
#else
  return {};
#endif
}

}  // namespace libnodes::cuda
