// NVIDIA's instructions for copies and matrices. Where a GPU lacks one, plain code has the same effect.
//
// In each product, lane 4 g + t holds the sums of the rows g and g + 8 in the columns 2 t and 2 t + 1.
#pragma once

#include "../generated/tiles.cuh"
#include "job.h"

#ifdef __CUDA_ARCH__
#define LIBNODES_ARCHITECTURE __CUDA_ARCH__
#else
#define LIBNODES_ARCHITECTURE 0
#endif

#define LIBNODES_EACH(name, count) LIBNODES_UNROLLED for (int name = 0; name < (count); ++name)

namespace libnodes::generated::attention {

using libnodes_scalar::bitcast, libnodes_scalar::cast, libnodes_scalar::infinity;

template <class T>
using Wide = std::conditional_t<sizeof(T) == 8, double, float>;

constexpr int generation = LIBNODES_ARCHITECTURE / 100;
constexpr unsigned all_lanes = ~0u;

LIBNODES_DEVICE int lane() { return threadIdx.x % 32; }

template <class T>
LIBNODES_DEVICE T from_lane(T x, int source) {
  Word<sizeof x> word = bitcast<Word<sizeof x>>(x);
  LIBNODES_UNROLLED for (unsigned& part : word.parts) part = __shfl_sync(all_lanes, part, source);
  return bitcast<T>(word);
}

// Starts a copy of 16 bytes into shared memory. Unless `is_inside` is set, it writes zeros.
LIBNODES_DEVICE void start_copy(char* to, const void* from, bool is_inside) {
#if LIBNODES_ARCHITECTURE >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(is_inside ? 16 : 0) : "memory");
#else
  *reinterpret_cast<Word<16>*>(to) = is_inside ? *static_cast<const Word<16>*>(from) : Word<16>{};
#endif
}

// Waits for the copies of the whole block.
LIBNODES_DEVICE void await_copies() {
#if LIBNODES_ARCHITECTURE >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Loads four matrices of 8 rows of 16 bytes (ldmatrix). Lane 8 m + r supplies the address of row r of matrix m, and
// lane 4 g + t gets word t of row g of each matrix. A transposed load treats the elements as 16 bits wide.
template <bool is_transposed>
LIBNODES_DEVICE void load_matrices(unsigned (&x)[4], const char* row) {
#if LIBNODES_ARCHITECTURE >= 750
#define LIBNODES_LOAD(option)                                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];"     \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(unsigned(__cvta_generic_to_shared(row))) : "memory")
  if constexpr (is_transposed) LIBNODES_LOAD(".trans");
  else LIBNODES_LOAD("");
#undef LIBNODES_LOAD
#else
  const int g = lane() / 4, t = lane() % 4;
  const auto element = [&](int source, int at) -> unsigned { return reinterpret_cast<const unsigned short*>(from_lane(row, source))[at]; };
  for (int m = 0; m < 4; ++m)
    if constexpr (is_transposed) x[m] = element(8 * m + 2 * t, g), x[m] |= element(8 * m + 2 * t + 1, g) << 16;
    else x[m] = reinterpret_cast<const unsigned*>(from_lane(row, 8 * m + g))[t];
#endif
}

// Emulates a matrix instruction with shuffles. Lane 4 g + t holds term t of rows g and g + 8, and of column g. A term
// may be a pair of halves.
template <class T, class Term>
LIBNODES_DEVICE void multiply_plainly(Wide<T> (&sums)[4], Term upper, Term lower, Term column) {
  using Elements = Run<T, sizeof(Term) / sizeof(T)>;
  LIBNODES_ROLLED for (int t = 0; t < 4; ++t) {
    const auto of = [&](Term x, int g) { return bitcast<Elements>(from_lane(x, 4 * g + t)); };
    const Elements a[] = {of(upper, lane() / 4), of(lower, lane() / 4)}, b[] = {of(column, lane() % 4 * 2), of(column, lane() % 4 * 2 + 1)};
    LIBNODES_UNROLLED for (int n = 0; n < 4; ++n)
      LIBNODES_UNROLLED for (int e = 0; e < int(sizeof(Term) / sizeof(T)); ++e)
        sums[n] = std::fma(Wide<T>(a[n / 2].at[e]), Wide<T>(b[n % 2].at[e]), sums[n]);
  }
}

// Rounds a float to TF32, nearly to nearest, and returns its bits. The usual addition to the bits would corrupt a NaN.
LIBNODES_DEVICE unsigned leading_bits(float x) {
#if LIBNODES_ARCHITECTURE
  x = __fmul_rz(x, 1.000345f);  // Rounding towards zero cannot overflow.
#endif
  return __float_as_uint(x) & 0xffffe000;
}

// Adds the product of 16 rows and 8 columns of 32 bytes each. It reads only the first 19 bits of a float.
template <class T>
LIBNODES_DEVICE void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define LIBNODES_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if LIBNODES_ARCHITECTURE >= 800
#define LIBNODES_MULTIPLY(shape, type)                                                                                          \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : LIBNODES_SUMS : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) LIBNODES_MULTIPLY("m16n8k8", "tf32");
  else if constexpr (std::is_same_v<T, dace::float16>) LIBNODES_MULTIPLY("m16n8k16", "f16");
  else LIBNODES_MULTIPLY("m16n8k16", "bf16");
#undef LIBNODES_MULTIPLY
#else
  LIBNODES_UNROLLED for (int n = 0; n < 4; n += 2) {
#if LIBNODES_ARCHITECTURE >= 750
    if constexpr (std::is_same_v<T, dace::float16>)
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : LIBNODES_SUMS : "r"(a[n]), "r"(a[n + 1]), "r"(n ? b1 : b0));
    else
#endif
      multiply_plainly<T>(sums, a[n], a[n + 1], n ? b1 : b0);
  }
#endif
#undef LIBNODES_SUMS
}

LIBNODES_DEVICE void multiply(double (&sums)[4], double upper, double lower, double column) {
#if LIBNODES_ARCHITECTURE >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(upper), "d"(lower), "d"(column));
#elif LIBNODES_ARCHITECTURE >= 800
  LIBNODES_UNROLLED for (int n = 0; n < 4; n += 2)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[n]), "+d"(sums[n + 1]) : "d"(n ? lower : upper), "d"(column));
#else
  multiply_plainly<double>(sums, upper, lower, column);
#endif
}

template <class T>
LIBNODES_DEVICE unsigned pair_of_halves(float first, float second) {
#if LIBNODES_ARCHITECTURE >= 800
  unsigned pair;
  if constexpr (std::is_same_v<T, dace::float16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  return T(first).bits | unsigned(T(second).bits) << 16;
#endif
}

// A fast exp for arguments that are not positive. Its error is at most a few units in the last place of 1, the greatest
// weight.
LIBNODES_DEVICE float exponential(float x) {
#if LIBNODES_ARCHITECTURE
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
#else
  return std::exp(x);
#endif
}

LIBNODES_DEVICE double exponential(double x) { return std::exp(x); }

}  // namespace libnodes::generated::attention
