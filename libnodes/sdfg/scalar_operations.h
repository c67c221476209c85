// Every operation of a formula, with NumPy's values, on the host and in kernels. Include it after DaCe's headers.
// For most operations on float16 and bfloat16, printing.py converts to float32 and back.
#pragma once

// These pragmas hold for the rest of the file, since GCC optimises an inlined operation by its caller's options.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
// NumPy rounds each product. With contraction `x * x - x * x` would not be zero.
#pragma GCC optimize("fp-contract=off")
// DaCe's default flags make 3.0 / 10 differ from 0.3, and lose the sign of a zero.
#if defined(__NO_SIGNED_ZEROS__) || defined(__RECIPROCAL_MATH__) || __FINITE_MATH_ONLY__
#pragma GCC optimize("no-unsafe-math-optimizations", "no-finite-math-only", "signed-zeros", "no-reciprocal-math", "no-trapping-math")
#endif
// Put this macro before a loop whose iterations share no memory.
#define LIBNODES_INDEPENDENT _Pragma("GCC ivdep")
#else
#define LIBNODES_INDEPENDENT
#endif

// Conditions are joined by `&` and `|` on purpose, since `&&` and `||` are branches.
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wbitwise-instead-of-logical"
#endif

#include "scalar/complexes.h"
#include "scalar/conversions.h"
#include "scalar/indexing.h"
#include "scalar/integers.h"
#include "scalar/reals.h"

#ifdef __clang__
#pragma clang diagnostic pop
#endif
