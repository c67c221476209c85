// A board for each stream, which lasts as long as the process. Each launch has a mark of its own, so it is cleared only once.
#pragma once

#include <climits>
#include <map>
#include <mutex>

#include "status.h"
//
#include "device.h"

namespace libnodes::cuda {

inline Board lasting_board([[maybe_unused]] Device& device, [[maybe_unused]] int number, [[maybe_unused]] Index words,
                           [[maybe_unused]] cudaStream_t stream) {
#if CUDART_VERSION >= 12000
  constexpr Index room = 1 << 15;  // Beside a launch that needs more, clearing takes no time to speak of.
  constexpr std::size_t most_streams = 32;
  // A graph would repeat the mark, and may be launched on any stream.
  if (words > room || is_captured(stream)) return {};
  std::pair<int, unsigned long long> id{number, 0};  // A handle may be given to a new stream while the old one still has work.
  check(cudaStreamGetId(stream, &id.second), "looking at a stream");

  static std::mutex in_use;
  static std::map<decltype(id), Board> boards;
  const std::lock_guard lock(in_use);
  if (boards.size() == most_streams && !boards.count(id)) return {};
  Board& board = boards[id];
  if (!board.words || board.mark == UINT_MAX) {
    void* const memory = device.allocate(room, sizeof *board.words, stream);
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
