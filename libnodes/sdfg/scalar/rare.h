// Arguments that are too rare and too costly for vector code, such as the sine of 1e30, go to the C library.
//
// A branch for them would keep the whole loop scalar. So the branch is inside a function that is declared `simd`.
// GCC then calls a variant that takes whole vectors, by the name that the platform's vector ABI gives it. We define
// those variants, and they return at once unless a lane is rare. The result depends on the argument alone.
#pragma once

#include "types.h"

#pragma GCC visibility push(hidden)
namespace libnodes_scalar::rare {

enum Routine { none, sine, cosine, tangent, modulus };

// Computes one lane. `routine` is passed as a T, since a vector variant takes lanes of one width.
template <Real T>
inline T lane(T usual, T routine, T a, T b) noexcept {
  if (routine == int(none)) return usual;
  if (routine == int(modulus)) return std::fmod(a, b);
  return routine == int(sine) ? std::sin(a) : routine == int(cosine) ? std::cos(a) : std::tan(a);
}

#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCOMPILER) && defined(__ELF__) && defined(__LP64__)

#ifdef __aarch64__
#define LIBNODES_VARIANT inline __attribute__((aarch64_vector_pcs))
#else
#define LIBNODES_VARIANT inline
#endif

template <int bytes> struct Words { typedef long long type __attribute__((vector_size(bytes))); };

template <class Vector>
LIBNODES_SCALAR bool has_any(Vector x) {
  const auto words = typename Words<sizeof x>::type(x);
#ifdef __x86_64__
  if constexpr (sizeof x == 16) return !__builtin_ia32_ptestz128(words, words);
  else if constexpr (sizeof x == 32) return !__builtin_ia32_ptestz256(words, words);
  else return __builtin_ia32_ptestmq512(words, words, 0xff);
#else
  return words[0] | words[sizeof x / 8 - 1];
#endif
}

// This is a separate function so that the usual case needs no stack frame.
template <class Vector>
LIBNODES_VARIANT __attribute__((noinline, cold)) Vector each_lane(Vector usual, Vector routine, Vector a, Vector b) noexcept {
  for (unsigned i = 0; i < sizeof a / sizeof a[0]; ++i) usual[i] = lane<std::decay_t<decltype(a[0])>>(usual[i], routine[i], a[i], b[i]);
  return usual;
}

#define LIBNODES_LANES(T, isa, count)                                                                      \
  typedef T isa##count##T __attribute__((vector_size(count * sizeof(T))));                                 \
  extern "C" LIBNODES_VARIANT isa##count##T _ZGV##isa##N##count##vvvv_libnodes_redo_##T(                   \
      isa##count##T usual, isa##count##T routine, isa##count##T a, isa##count##T b) noexcept {             \
    return __builtin_expect(has_any(routine), 0) ? each_lane(usual, routine, a, b) : usual;                \
  }
#define LIBNODES_ADDRESS(T, isa, count) reinterpret_cast<const void*>(_ZGV##isa##N##count##vvvv_libnodes_redo_##T),

#if defined(__aarch64__)
#define LIBNODES_VARIANTS_float(each) each(float, n, 2) each(float, n, 4)
#define LIBNODES_VARIANTS_double(each) each(double, n, 2)
#elif defined(__AVX512F__)
#define LIBNODES_VARIANTS_float(each) each(float, b, 4) each(float, d, 8) each(float, e, 16)
#define LIBNODES_VARIANTS_double(each) each(double, b, 2) each(double, d, 4) each(double, e, 8)
#elif defined(__AVX2__)
#define LIBNODES_VARIANTS_float(each) each(float, b, 4) each(float, d, 8)
#define LIBNODES_VARIANTS_double(each) each(double, b, 2) each(double, d, 4)
#else
#define LIBNODES_VARIANTS_float(each) each(float, b, 4) each(float, c, 8)
#define LIBNODES_VARIANTS_double(each) each(double, b, 2) each(double, c, 4)
#endif

// GCC would write variants of its own if it saw the body of the `simd` function, so that is defined under an alias.
// GCC also drops unreferenced inline functions before it vectorises, so `kept` refers to the variants.
#define LIBNODES_REDO(T)                                                                                   \
  extern "C" __attribute__((simd("notinbranch"), const)) T libnodes_redo_##T(T, T, T, T) noexcept;         \
  inline T alone(T, T, T, T) noexcept asm("libnodes_redo_" #T);                                            \
  inline T alone(T usual, T routine, T a, T b) noexcept { return lane(usual, routine, a, b); }             \
  LIBNODES_VARIANTS_##T(LIBNODES_LANES)                                                                    \
  template <std::same_as<T> Same>                                                                          \
  LIBNODES_SCALAR T redo(Same usual, T routine, T a, T b) {                                                \
    __attribute__((used)) static const void* const kept[] = {                                              \
        LIBNODES_VARIANTS_##T(LIBNODES_ADDRESS) reinterpret_cast<const void*>(static_cast<T (*)(T, T, T, T)>(alone))}; \
    return libnodes_redo_##T(usual, routine, a, b);                                                        \
  }
LIBNODES_REDO(float)
LIBNODES_REDO(double)
#undef LIBNODES_REDO
#undef LIBNODES_VARIANTS_double
#undef LIBNODES_VARIANTS_float
#undef LIBNODES_ADDRESS
#undef LIBNODES_LANES
#undef LIBNODES_VARIANT

#else

template <Real T> LIBNODES_SCALAR T redo(T usual, T routine, T a, T b) { return lane(usual, routine, a, b); }

#endif

// Returns `usual`, unless `is_rare`. Then it returns what the C library's routine gives for a, or for a and b.
template <Real T>
LIBNODES_SCALAR T unless(bool is_rare, T usual, Routine routine, T a, T b) {
  return redo(usual, where(is_rare, T(int(routine)), T(int(none))), a, b);
}

}  // namespace libnodes_scalar::rare
#pragma GCC visibility pop
