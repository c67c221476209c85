// What CUB documents of the algorithms that we call, as plain loops. It tests our iterators, not CUB.
#pragma once

#include <cuda_runtime.h>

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

}  // namespace cub
