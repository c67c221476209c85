// Runs a plan that is given as data, on any engine. engines/runner.py writes the words. Include steps.h first.
#pragma once

#include <optional>
#include <vector>

#pragma GCC visibility push(hidden)
namespace libnodes::runner {

enum Kind : Index { end, allocate, release, fill, unary, binary, contract, gemm };

// A plan starts with the numbers of given tensors and of scratch buffers. Then come its steps, and `end`. An `allocate` or
// `release` has three words: the kind, a tensor and a size. Any other step is this struct, followed by its loops and sums.
// Tensors are numbered: the result, the inputs, and then the scratch buffers.
struct Step {
  Kind kind;
  Index out, a, b;
  Index alpha, beta;  // Positions among the call's coefficients.
  Index loop_count, sum_count;

  const Loop* after() const { return reinterpret_cast<const Loop*>(this + 1); }
  LoopList loops() const { return LoopList(after(), loop_count); }
  LoopList sums() const { return LoopList(after() + loop_count, sum_count); }
};

// The arguments of a GEMM. They follow its loops in the words.
struct Matrices {
  Index op_a, op_b, m, n, k, lda, ldb, ldc;
};

// The iterations of the longest step, in a plan without GEMMs.
inline double longest(const Index* words) {
  double most = 0;
  for (words += 2; *words != end;) {
    if (*words == allocate || *words == release) {
      words += 3;
      continue;
    }
    const Step& s = *reinterpret_cast<const Step*>(words);
    double points = 1;
    for (const Loop* loop = s.loops().begin(); loop != s.sums().end(); ++loop) points *= loop->extent;
    most = points > most ? points : most;
    words = reinterpret_cast<const Index*>(s.sums().end());
  }
  return most;
}

// Runs a plan whose tensors all hold T. `address(i)` is the memory of the given tensor i. `run_contract` or `run_gemm` is
// nullptr if the engine lacks that step.
template <class T, class Engine, class Scalar, class Address, class Contract, class Multiply>
void run(Engine& engine, const Index* words, const Scalar* coefficients, Address address, Contract run_contract, Multiply run_gemm) {
  const Index given = *words++, buffers = *words++;
  std::vector<std::optional<decltype(engine.template scratch<T>(0))>> scratch(buffers);
  const auto at = [&](Index tensor) { return tensor < given ? static_cast<T*>(address(tensor)) : scratch[tensor - given]->get(); };
  const auto read = [&](Index tensor) { return Input<T>{at(tensor), false}; };
  while (*words != end) {
    if (*words == allocate || *words == release) {
      auto& buffer = scratch[words[1] - given];
      if (*words == allocate) buffer.emplace(engine.template scratch<T>(words[2]));
      else buffer.reset();
      words += 3;
      continue;
    }
    const Step& s = *reinterpret_cast<const Step*>(words);
    const Scalar alpha = coefficients[s.alpha], beta = coefficients[s.beta];
    words = reinterpret_cast<const Index*>(s.sums().end());
    if (s.kind == fill) engine.direct(alpha, beta, s.loops(), s.sums(), at(s.out));
    if (s.kind == unary) engine.direct(alpha, beta, s.loops(), s.sums(), at(s.out), read(s.a));
    if (s.kind == binary) engine.direct(alpha, beta, s.loops(), s.sums(), at(s.out), read(s.a), read(s.b));
    if constexpr (!std::is_null_pointer_v<Contract>)
      if (s.kind == contract) run_contract(alpha, beta, s.loops(), s.sums(), at(s.out), read(s.a), read(s.b));
    if constexpr (!std::is_null_pointer_v<Multiply>)
      if (s.kind == gemm) {
        const Matrices& x = *reinterpret_cast<const Matrices*>(words);
        run_gemm(Gemm<T>{Op(x.op_a), Op(x.op_b), x.m, x.n, x.k, alpha, at(s.a), x.lda, at(s.b), x.ldb, beta, at(s.out), x.ldc}, s.loops(), s.sums());
        words = reinterpret_cast<const Index*>(&x + 1);
      }
  }
}

}  // namespace libnodes::runner
#pragma GCC visibility pop
