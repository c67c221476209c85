// Random contractions through the native kernels, against plain loops. Usage: PROGRAM FIRST_SEED COUNT, built with -DNUMBER=type.
#include "contraction/library.h"
//
#include "random_nests.h"

using Type = NUMBER;

template <class T = Type>
T number() {
  if constexpr (is_complex<T>) return T(below(5) - 2, below(5) - 2);
  else return T(below(5) - 2);
}

Operand<Type> operand(Tensor<Type>& tensor, bool may_conjugate) {
  Operand<Type> made = plain(tensor.data());
  made.read = [](Type* to, const void* from, Index at, Index stride, Index count) {
    for (Index i = 0; i < count; ++i) to[i] = static_cast<const Type*>(from)[at + i * stride];
  };
  made.is_plain = below(20), made.conjugate = is_complex<Type> && may_conjugate && below(4) == 0;
  return made;
}

bool agrees(int seed) {
  std::vector<Loop> loops = random_loops(std::pow(10, 2 + below(46) / 10.));
  Tensor<Type> c(loops, &Loop::out, number<>), a(loops, &Loop::a, number<>), b(loops, &Loop::b, number<>);
  broadcast_some(loops);
  Request<Type> r{below(2) ? Type(1) : number(), below(2) ? Type(0) : number(), operand(c, false), operand(a, true), operand(b, true), {}, {}};
  for (const Loop& loop : loops) (loop.out ? r.loops : r.sums).push(loop);

  // An epilogue that shows if an element gets it twice, too early or never.
  const auto mark = [](Type& x) { x = Type(2) * x + Type(1); };
  const auto range = [&](Index first, Index end) { std::for_each(&c.memory[c.origin + first], &c.memory[c.origin + end - 1] + 1, mark); };
  const Finish finish(range);
  if (seed % 3 == 0) r.finish = &finish;

  std::vector<Type> expected = c.memory;
  const Input<Type> x{a.data(), r.a.conjugate}, y{b.data(), r.b.conjugate};
  Cursor at(r.loops, 0), step(r.sums, 0);
  do {
    Type total = 0;
    do total += host::times(host::load<Type>(x, at.a + step.a), host::load<Type>(y, at.b + step.b));
    while (step.next());
    host::update(expected[c.origin + at.out], r.alpha, total, r.beta);
    if (r.finish) mark(expected[c.origin + at.out]);
    if (r.beta == Type(0)) std::memset(static_cast<void*>(&c.memory[c.origin + at.out]), 0xff, sizeof(Type));  // NaN
  } while (at.next());

  omp_set_num_threads(seed % 4 ? 1 : 2 + below(15));
  contract(r);
  if (c.memory != expected) report(seed, loops);
  return c.memory == expected;
}

int main(int, char** arguments) { return count_faults(arguments, agrees) > 0; }
