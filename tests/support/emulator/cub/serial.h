// The CUB algorithms that we call, as plain loops that follow its manual. It tests our iterators, not CUB.
#pragma once

#include <cuda_runtime.h>

#include <map>

namespace cub {

template <class Body>
cudaError_t size_or_run(void* memory, std::size_t& bytes, Body body) {
  if (memory) body();
  bytes = 1;
  return cudaSuccess;
}

struct DeviceScan {
  static cudaError_t InclusiveScanByKey(void* memory, std::size_t& bytes, auto keys, auto in, auto out, auto combine,
                                        auto count, auto same, cudaStream_t) {
    return size_or_run(memory, bytes, [&] {
      auto running = in[0];
      for (decltype(count) i = 0; i < count; ++i)
        out[i] = running = i > 0 && same(keys[i - 1], keys[i]) ? combine(running, in[i]) : in[i];
    });
  }

  static cudaError_t ExclusiveScanByKey(void* memory, std::size_t& bytes, auto keys, auto in, auto out, auto combine,
                                        auto initial, auto count, auto same, cudaStream_t) {
    return size_or_run(memory, bytes, [&] {
      auto running = initial;
      for (decltype(count) i = 0; i < count; ++i) {
        const auto before = i > 0 && same(keys[i - 1], keys[i]) ? running : initial;
        running = combine(before, in[i]), out[i] = before;
      }
    });
  }

  static constexpr auto always = [](auto, auto) { return true; };

  static cudaError_t InclusiveScan(void* memory, std::size_t& bytes, auto in, auto out, auto combine, auto count,
                                   cudaStream_t stream) {
    return InclusiveScanByKey(memory, bytes, in, in, out, combine, count, always, stream);
  }

  static cudaError_t ExclusiveScan(void* memory, std::size_t& bytes, auto in, auto out, auto combine, auto initial,
                                   auto count, cudaStream_t stream) {
    return ExclusiveScanByKey(memory, bytes, in, in, out, combine, initial, count, always, stream);
  }
};

struct DeviceReduce {
  static cudaError_t Reduce(void* memory, std::size_t& bytes, auto in, auto out, auto count, auto combine, auto total,
                            cudaStream_t) {
    return size_or_run(memory, bytes, [&] {
      for (; count > 0; --count, ++in) total = combine(total, *in);
      *out = total;
    });
  }
};

struct DeviceSegmentedReduce {
  static cudaError_t Reduce(void* memory, std::size_t& bytes, auto in, auto out, auto count, auto starts, auto ends,
                            auto combine, auto initial, cudaStream_t stream) {
    return size_or_run(memory, bytes, [&] {
      for (decltype(count) i = 0; i < count; ++i)
        DeviceReduce::Reduce(memory, bytes, in + starts[i], out + i, ends[i] - starts[i], combine, initial, stream);
    });
  }
};

struct DeviceSelect {
  static cudaError_t Flagged(void* memory, std::size_t& bytes, auto in, auto flags, auto out, auto* selected, auto count,
                             cudaStream_t) {
    return size_or_run(memory, bytes, [&] {
      *selected = 0;
      for (decltype(count) i = 0; i < count; ++i)
        if (flags[i]) out[(*selected)++] = in[i];
    });
  }
};

template <class T>
struct DoubleBuffer {
  T* d_buffers[2] = {};
  int selector = 0;
  T* Current() { return d_buffers[selector]; }
};

struct DeviceRadixSort {
  static cudaError_t SortKeys(void* memory, std::size_t& bytes, auto& keys, std::int64_t count, int first, int end, cudaStream_t) {
    return size_or_run(memory, bytes, [&] { move(keys, order(keys.Current(), count, first, end)); });
  }

  static cudaError_t SortPairs(void* memory, std::size_t& bytes, auto& keys, auto& values, std::int64_t count, int first,
                               int end, cudaStream_t) {
    return size_or_run(memory, bytes, [&] {
      const auto from = order(keys.Current(), count, first, end);
      move(keys, from), move(values, from);
    });
  }

 private:
  // A multimap keeps equal keys in their order of insertion, so the sort is stable.
  using Order = std::multimap<std::uint64_t, std::int64_t>;

  static Order order(const auto* keys, std::int64_t count, int first, int end) {
    Order found;
    for (std::int64_t i = 0; i < count; ++i) found.emplace(std::uint64_t(keys[i]) << (64 - end) >> (64 - end + first), i);
    return found;
  }

  static void move(auto& buffers, const Order& order) {
    auto *from = buffers.Current(), *to = buffers.d_buffers[buffers.selector ^= 1];
    for (const auto& entry : order) *to++ = from[entry.second];
  }
};

}  // namespace cub
