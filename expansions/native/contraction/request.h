// What a program asks of the library of contraction kernels. There is one library for each type T of arithmetic.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// A tensor of any type. `read` and `write` convert between a strided run of it, from the offset `at` on, and a dense
// array of T.
template <class T>
struct Operand {
  void* data;
  bool is_plain;  // Whether it holds T, so that the functions are not needed.
  bool conjugate;
  void (*read)(T* to, const void* data, Index at, Index stride, Index count);
  void (*write)(void* data, Index at, Index stride, const T* from, Index count);
  bool is_bfloat16 = false;
};

// Applies an epilogue to a range of offsets in c.
using Finish = host::Callback<Index, Index>;

// c = alpha * sum(a * b) + beta * c. No extent is zero.
template <class T>
struct Request {
  T alpha, beta;
  Operand<T> c, a, b;
  Loops loops, sums;
  const Finish* finish = nullptr;
  Team* team = Team::current;  // The library has its own thread-local variables, so the caller passes its team.
};

}  // namespace libnodes::native
#pragma GCC visibility pop
