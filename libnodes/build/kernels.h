// Helpers for the kernels that DaCe generates for jit. Include it after DaCe's headers.
#pragma once

#include <cstdint>

// Divides by a multiplication, since a GPU has no integer division. `reciprocal` is INT64_MAX / divisor, and no
// argument is negative.
DACE_HDFI std::int64_t libnodes_quotient(std::int64_t dividend, std::int64_t divisor, std::int64_t reciprocal) {
  using Wide = unsigned __int128;
  const std::int64_t near = Wide(std::uint64_t(dividend)) * (2 * std::uint64_t(reciprocal)) >> 64;
  return near + (dividend - near * divisor >= divisor);
}

#if defined(__CUDACC__) || defined(__HIPCC__)
// DaCe prints functions that std::complex has. In a kernel the type is Thrust's, which lacks them.
template <class T>
DACE_HDFI T real(const thrust::complex<T>& z) {
  return z.real();
}
template <class T>
DACE_HDFI T imag(const thrust::complex<T>& z) {
  return z.imag();
}
namespace dace::math {
template <class T>
DACE_HDFI thrust::complex<T> sqrt(const thrust::complex<T>& z) {
  return thrust::sqrt(z);
}
}  // namespace dace::math
#endif
