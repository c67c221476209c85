// The test that a selection applies to each element of its mask. A routine's `Mask` is the element type, or a Compared.
#pragma once

#include "../numbers.cuh"

namespace libnodes::cuda {

enum Relation { Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual };

template <class Element, Relation, class Bound>
struct Compared;

template <class Mask>
struct Test {
  using Element = Mask;
  __device__ explicit Test(const void*) {}
  __device__ bool operator()(Element x) const { return convert<bool>(x); }
};

template <class In, Relation relation, class Bound>
struct Test<Compared<In, relation, Bound>> {
  using Element = In;
  Bound bound;
  __device__ explicit Test(const void* bound) : bound(*static_cast<const Bound*>(bound)) {}
  __device__ bool operator()(Element element) const {
    const Bound x = convert<Bound>(element);
    if constexpr (relation == Less) return x < bound;
    else if constexpr (relation == LessEqual) return x <= bound;
    else if constexpr (relation == Greater) return x > bound;
    else if constexpr (relation == GreaterEqual) return x >= bound;
    else if constexpr (relation == Equal) return x == bound;
    else return x != bound;
  }
};

}  // namespace libnodes::cuda
