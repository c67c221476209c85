// Prefixes among the threads of a block, and among the tiles of a chain. The threads that share a line are its "team":
// neighbours, a power of two in number. The whole block must call each function here.
#pragma once

#include "tiles.cuh"

namespace libnodes::cuda {

template <class Value>
struct Prefix {
  Value before, total;
};

template <class Op, class Value = typename Op::Value>
__device__ Prefix<Value> scan_team(Value value, int team) {
  const int in_warp = lesser(team, warp_threads), thread = threadIdx.x, member = thread & (in_warp - 1);
  for (int distance = 1; distance < in_warp; distance *= 2) {
    const Value earlier = from_lane(value, thread - distance);
    if (member >= distance) value = Op::combine(earlier, value);
  }
  Prefix<Value> prefix{from_lane(value, thread - 1), from_lane(value, thread | (in_warp - 1))};
  if (member == 0) prefix.before = Op::identity();
  if (team <= warp_threads) return prefix;

  __shared__ Value totals[block_threads / warp_threads];
  const int warp = thread / warp_threads, first = (thread & -team) / warp_threads;
  __syncthreads();  // An earlier call may still be reading them.
  if (member == 0) totals[warp] = prefix.total;
  __syncthreads();
  prefix.total = Op::identity();
  for (int other = first; other < first + team / warp_threads; ++other) {
    if (other == warp) prefix.before = Op::combine(prefix.total, prefix.before);
    prefix.total = Op::combine(prefix.total, totals[other]);
  }
  return prefix;
}

// Decoupled look-back (Merrill and Garland, 2016) over a fixed tree, so that rounding repeats from run to run and no
// tile waits at the end of a long queue. Tile t posts one value a line: the total of the r^k tiles that end with it,
// where r^k is the greatest power of the radix to divide t + 1. The tiles before t are then one post for each unit in
// each digit of t. The radix is 32 for a team that reads so many posts at once, and otherwise 8.
//
// A tile waits only for lower ones, whose blocks are running or done. Each word of a post is written once and carries
// its own mark, so no fence is needed.
template <class Op>
struct LookBack {
  using Value = typename Op::Value;
  using Word = unsigned long long;

  Word* board;  // The ticket counter and then the posts. Null if each chain is one tile.
  unsigned mark;

  // `memory` must be kept until the launch.
  LookBack(const Tiling& tiling, const Queue& queue, Scratch<Word>& memory) : board(nullptr), mark(1) {
    if (tiling.chain == 1) return;
    const Index size = header + tiling.groups * tiling.chain * tiling.lines * words;
    if (const Board lasting = starts_blocks_in_order ? queue.device.board(size, queue.stream) : Board{}; lasting.words) {
      board = lasting.words, mark = lasting.mark;
    } else {
      memory = queue.scratch<Word>(size);
      queue.clear(board = memory.get(), size);
    }
  }

  __device__ Tile take_tile(const Tiling& tiling) const {
    if (!board || starts_blocks_in_order) return tiling[blockIdx.x];
    __shared__ unsigned ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(board, Word(1));
    __syncthreads();
    return tiling[ticket];
  }

  // What the thread's line comes to before this tile, given what it comes to within it.
  __device__ Value carry(const Tiling& tiling, const Tile& tile, Value total) const {
    if (!board) return Op::identity();
    return tiling.lines <= 4 ? carry<5>(tiling, tile, total) : carry<3>(tiling, tile, total);
  }

 private:
  static constexpr int header = 16;  // The counter has a cache line to itself.
  static constexpr int words = (sizeof(Value) + 3) / 4;

  template <int digit>  // In bits.
  __device__ Value carry(const Tiling& tiling, const Tile& tile, Value total) const {
    const int team = block_threads / tiling.lines, pitch = tiling.lines * words;
    const Posts<digit> posts{board + header + tile.group * tiling.chain * pitch + threadIdx.x / team * words, pitch, team, mark};
    const unsigned end = tile.index + 1, start = end - (1u << (__ffs(end) - 1) / digit * digit);
    const Value near = posts.total(start, tile.index);
    if (threadIdx.x % team == 0) posts.write(tile.index, Op::combine(near, total));
    return Op::combine(posts.total(0, start), near);
  }

  // Those of one line.
  template <int digit>
  struct Posts {
    volatile Word* first;
    int pitch, team;
    unsigned mark;

    __device__ void write(Index tile, Value value) const {
      unsigned parts[words] = {};
      memcpy(parts, &value, sizeof value);
#pragma unroll
      for (int i = 0; i < words; ++i) first[tile * pitch + i] = Word(mark) << 32 | parts[i];
    }

    __device__ Value read(Index tile) const {
      unsigned parts[words];
      while (true) {
        bool is_posted = true;
#pragma unroll
        for (int i = 0; i < words; ++i) {
          const Word word = first[tile * pitch + i];
          parts[i] = unsigned(word), is_posted &= word >> 32 == mark;
        }
        if (is_posted) break;
        let_others_run();
      }
      Value value;
      memcpy(&value, parts, sizeof value);
      return value;
    }

    // Of the tiles in [start, end). Each member of the team reads a run of their posts.
    __device__ Value total(unsigned start, unsigned end) const {
      Value value = Op::identity();
      if (start == end) return value;
      int count = 0;
      for (unsigned rest = end - start; rest; rest >>= digit) count += rest % (1 << digit);
      const int each = (count + team - 1) / team, mine = (threadIdx.x & (team - 1)) * each;
      const auto pass_a_post = [&] { return start += 1u << (31 - __clz(end - start)) / digit * digit; };
      if (mine < count) {
        for (int post = 0; post < mine; ++post) pass_a_post();  // A loop of its own, so that a warp reads together.
        for (int post = 0; post < each && start < end; ++post) value = Op::combine(value, read(pass_a_post() - 1));
      }
      return scan_team<Op>(value, team).total;
    }
  };
};

}  // namespace libnodes::cuda
