// Prefix sums among the threads of a block, and among the tiles of a chain. The threads that share a line form a "team"
// of consecutive threads, a power of two in number. The whole block must call each function here.
#pragma once

#include "tiles.cuh"

namespace libnodes::cuda {

template <class Value>
struct Prefix {
  Value before, total;
};

// Returns the total of the team's earlier threads, and the total of the whole team.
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
  __syncthreads();  // An earlier call may still be reading the totals.
  if (member == 0) totals[warp] = prefix.total;
  __syncthreads();
  prefix.total = Op::identity();
  for (int other = first; other < first + team / warp_threads; ++other) {
    if (other == warp) prefix.before = Op::combine(prefix.total, prefix.before);
    prefix.total = Op::combine(prefix.total, totals[other]);
  }
  return prefix;
}

// Decoupled look-back (Merrill and Garland, 2016) over a fixed tree, so that rounding is reproducible and no tile waits
// at the end of a long chain. Tile t publishes one aggregate for each line: the total of the r^k tiles that end with t,
// where r^k is the greatest power of the radix that divides t + 1. The prefix before t then takes one aggregate for
// each unit in each digit of t. The radix is 32 if a team can read that many aggregates at once, and otherwise 8.
//
// A tile waits only for lower tiles, whose blocks are running or done. Each word of an aggregate is written once and
// carries the launch's epoch as its valid flag, so no fence is needed.
template <class Op>
struct LookBack {
  using Value = typename Op::Value;
  using Word = unsigned long long;

  Word* status;  // The ticket counter, followed by the aggregates. Null if each chain is one tile.
  unsigned epoch;

  // `memory` must be kept until the launch.
  LookBack(const Tiling& tiling, const Queue& queue, Scratch<Word>& memory) : status(nullptr), epoch(1) {
    if (tiling.chain == 1) return;
    const Index size = header + tiling.groups * tiling.chain * tiling.lines * words;
    if (const StatusWords kept = starts_blocks_in_order ? queue.device.status_words(size, queue.stream) : StatusWords{}; kept.words) {
      status = kept.words, epoch = kept.epoch;
    } else {
      memory = queue.scratch<Word>(size);
      queue.clear(status = memory.get(), size);
    }
  }

  // Returns this block's tile. If blocks may start out of order, they draw tile numbers from a counter.
  __device__ Tile take_tile(const Tiling& tiling) const {
    if (!status || starts_blocks_in_order) return tiling[blockIdx.x];
    __shared__ unsigned ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(status, Word(1));
    __syncthreads();
    return tiling[ticket];
  }

  // Publishes the total of the thread's line within this tile, and returns the line's total before this tile.
  __device__ Value carry(const Tiling& tiling, const Tile& tile, Value total) const {
    if (!status) return Op::identity();
    return tiling.lines <= 4 ? carry<5>(tiling, tile, total) : carry<3>(tiling, tile, total);
  }

 private:
  static constexpr int header = 16;  // The counter has a cache line to itself.
  static constexpr int words = (sizeof(Value) + 3) / 4;

  template <int digit>  // The radix is 2^digit.
  __device__ Value carry(const Tiling& tiling, const Tile& tile, Value total) const {
    const int team = block_threads / tiling.lines, pitch = tiling.lines * words;
    const Aggregates<digit> aggregates{status + header + tile.group * tiling.chain * pitch + threadIdx.x / team * words, pitch, team, epoch};
    const unsigned end = tile.index + 1, start = end - (1u << (__ffs(end) - 1) / digit * digit);
    const Value near = aggregates.total(start, tile.index);
    if (threadIdx.x % team == 0) aggregates.write(tile.index, Op::combine(near, total));
    return Op::combine(aggregates.total(0, start), near);
  }

  // The published aggregates of one line.
  template <int digit>
  struct Aggregates {
    volatile Word* first;
    int pitch, team;
    unsigned epoch;

    __device__ void write(Index tile, Value value) const {
      unsigned parts[words] = {};
      memcpy(parts, &value, sizeof value);
#pragma unroll
      for (int i = 0; i < words; ++i) first[tile * pitch + i] = Word(epoch) << 32 | parts[i];
    }

    __device__ Value read(Index tile) const {
      unsigned parts[words];
      while (true) {
        bool is_published = true;
#pragma unroll
        for (int i = 0; i < words; ++i) {
          const Word word = first[tile * pitch + i];
          parts[i] = unsigned(word), is_published &= word >> 32 == epoch;
        }
        if (is_published) break;
        back_off();
      }
      Value value;
      memcpy(&value, parts, sizeof value);
      return value;
    }

    // Returns the total of the tiles in [start, end). Each member of the team reads a run of their aggregates.
    __device__ Value total(unsigned start, unsigned end) const {
      Value value = Op::identity();
      if (start == end) return value;
      int count = 0;
      for (unsigned rest = end - start; rest; rest >>= digit) count += rest % (1 << digit);
      const int each = (count + team - 1) / team, mine = (threadIdx.x & (team - 1)) * each;
      const auto next_aggregate = [&] { return start += 1u << (31 - __clz(end - start)) / digit * digit; };
      if (mine < count) {
        // Skipping in a separate loop keeps the warp's reads converged.
        for (int i = 0; i < mine; ++i) next_aggregate();
        for (int i = 0; i < each && start < end; ++i) value = Op::combine(value, read(next_aggregate() - 1));
      }
      return scan_team<Op>(value, team).total;
    }
  };
};

}  // namespace libnodes::cuda
