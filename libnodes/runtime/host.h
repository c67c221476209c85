// What makes the code that DaCe generates quick on the host. It follows DaCe's headers.
#pragma once

#include <sys/mman.h>

// glibc has these for whole vectors, but declares that only under -ffast-math, which would break NaN.
#if defined(__GLIBC__) && defined(__x86_64__) && !defined(__clang__) && !defined(__FAST_MATH__)
#define LIBNODES_IN_VECTORS(name)                                    \
  extern "C" __attribute__((simd("notinbranch"))) double name(double) noexcept; \
  extern "C" __attribute__((simd("notinbranch"))) float name##f(float) noexcept;
LIBNODES_IN_VECTORS(exp)
LIBNODES_IN_VECTORS(log)
#if __GLIBC_PREREQ(2, 35)
LIBNODES_IN_VECTORS(tanh)
LIBNODES_IN_VECTORS(erf)
LIBNODES_IN_VECTORS(expm1)
LIBNODES_IN_VECTORS(log1p)
#endif
#endif

#pragma GCC visibility push(hidden)
namespace libnodes::call {

// Touching a large temporary in small pages takes longer than computing it.
template <class T>
T* temporary(std::size_t count, std::size_t alignment) {
  T* const memory = dace::aligned_new_array<T>(count, alignment);
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t huge_page = 2 << 20;
  const auto first = (reinterpret_cast<std::uintptr_t>(memory) + huge_page - 1) / huge_page * huge_page;
  if (count * sizeof(T) >= 2 * huge_page)
    madvise(reinterpret_cast<void*>(first), reinterpret_cast<std::uintptr_t>(memory + count) - first, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace libnodes::call
#pragma GCC visibility pop
