// What the kernels that DaCe generates for jit need. It follows DaCe's headers.
#pragma once

#include <cstdint>

// A GPU has no instruction that divides integers. `reciprocal` is INT64_MAX / divisor, and nothing is negative.
DACE_HDFI std::int64_t libnodes_quotient(std::int64_t dividend, std::int64_t divisor, std::int64_t reciprocal) {
  using Wide = unsigned __int128;
  const std::int64_t near = Wide(std::uint64_t(dividend)) * (2 * std::uint64_t(reciprocal)) >> 64;
  return near + (dividend - near * divisor >= divisor);
}

#if defined(__CUDACC__) || defined(__HIPCC__)
// DaCe prints the names that std::complex brings along. In a kernel the type is Thrust's, which does not.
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
