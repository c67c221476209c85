// Index checks and atomic additions for gathers and scatters.
#pragma once

#include "integers.h"

namespace libnodes_scalar {

// Converts an index, which counts from the end if it is negative, to a position. Returns -1 if it is out of bounds.
template <Integer T>
LIBNODES_SCALAR std::int64_t position(T entry, std::int64_t extent) {
  const std::uint64_t wrapped = std::uint64_t(entry) + (is_negative(entry) ? extent : 0);
  return wrapped < std::uint64_t(extent) ? std::int64_t(wrapped) : -1;
}

#ifdef LIBNODES_FOR_GPU
template <class T>
__device__ __forceinline__ void add_atomically(T* target, T value) {
  if constexpr (Complex<T>) {
    auto* const parts = reinterpret_cast<typename T::value_type*>(target);
    atomicAdd(parts, value.real()), atomicAdd(parts + 1, value.imag());
  } else if constexpr (Integer<T> && sizeof(T) == 8) {
    atomicAdd(reinterpret_cast<unsigned long long*>(target), static_cast<unsigned long long>(value));
  } else {
    atomicAdd(target, value);
  }
}
#endif

}  // namespace libnodes_scalar
