// Plans a contraction as one step, from its subscripts and NumPy's arrays. The result equals the planner's for a backend that
// takes any strides, but a new shape costs no time in Python. Include runner.h first.
#pragma once

#include <algorithm>
#include <cstring>

#pragma GCC visibility push(hidden)
namespace libnodes::runner {

template <class T>
class OneStep {
 public:
  Index words[2 + (sizeof(Step) + Loops::most * sizeof(Loop)) / sizeof(Index) + 1];

  OneStep() {}

  // Fills `words`. `terms` are the labels of the result and of one or two inputs, such as "ik,ij,jk". Returns false to leave
  // the call to the planner: if it has too much work, or its arrays do not match, are empty, or need a copy.
  template <class ArrayAt>
  bool plan(const char* terms, ArrayAt array_at, double most_products) {
    for (const char* term = terms;; ++term) {
      const auto& array = array_at(tensors);
      if (!(array.flags & aligned) || (tensors == 0 && !(array.flags & writeable)) || !add(term, array)) return false;
      if (!*(term += array.rank)) break;
    }
    double products = 1;
    for (int i = 0; i < count; ++i) products *= loops[i].extent;
    if (products >= most_products || is_spanned != (std::uint64_t(1) << count) - 1) return false;
    sort(loops, loops + kept, &Loop::out), sort(loops + kept, loops + count, &Loop::a);
    if (result_overlaps_itself()) return false;
    write();
    return true;
  }

 private:
  static constexpr int aligned = 0x100, writeable = 0x400;  // NumPy's flags.
  static constexpr Index Loop::*strides[] = {&Loop::out, &Loop::a, &Loop::b};

  int tensors = 0, count = 0, kept = 0;  // The arrays and the labels so far, and the labels of the result.
  char labels[Loops::most];
  union {
    Loop loops[Loops::most];  // One for each label. Those of the result come first.
  };
  std::uint64_t is_spanned = 0;  // A bit for each label that some input has at its full extent, not broadcast.
  std::intptr_t result_low = 0, result_high = 0;

  // Adds an array's strides to the loops of its labels. Returns false if it does not fit them, or overlaps the result.
  template <class Array>
  bool add(const char* term, const Array& array) {
    std::intptr_t low = reinterpret_cast<std::intptr_t>(array.data), high = low + sizeof(T);
    for (int axis = 0; axis < array.rank; ++axis) {
      const Index extent = array.shape[axis], stride = extent == 1 ? 0 : array.strides[axis];
      const int i = std::find(labels, labels + count, term[axis]) - labels;
      if (i == count) labels[count] = term[axis], loops[count++] = {extent};
      const Index first = array.shape[std::find(term, term + axis, term[axis]) - term];  // A diagonal does not broadcast.
      if (extent == 0 || extent != first || stride % Index(sizeof(T))) return false;
      if (extent != loops[i].extent && (extent != 1 || i >= kept)) return false;
      if (tensors > 0 && extent == loops[i].extent) is_spanned |= std::uint64_t(1) << i;
      loops[i].*strides[tensors] += stride / Index(sizeof(T));
      (stride < 0 ? low : high) += stride * (extent - 1);
    }
    if (tensors++ > 0) return high <= result_low || result_high <= low;
    kept = count, result_low = low, result_high = high;
    return true;
  }

  // Sorts loops by one tensor's strides, the largest first.
  static void sort(Loop* first, Loop* last, Index Loop::*stride) {
    for (Loop* next = first; next < last; ++next)
      for (Loop* x = next; x > first && std::abs(x->*stride) > std::abs(x[-1].*stride); --x) std::swap(*x, x[-1]);
  }

  bool result_overlaps_itself() const {
    Index reach = 0;
    for (int i = kept - 1; i >= 0; reach += std::abs(loops[i].out) * (loops[i].extent - 1), --i)
      if (loops[i].extent > 1 && std::abs(loops[i].out) <= reach) return true;
    return false;
  }

  // Merges neighbouring loops in place, and returns how many are left.
  static Index merge(Loop* first, const Loop* last) {
    Loop* end = first;
    for (const Loop* x = first; x < last; ++x) {
      const Index n = x->extent;
      if (n == 1) continue;
      if (end > first && end[-1].out == x->out * n && end[-1].a == x->a * n && end[-1].b == x->b * n) end[-1] = {end[-1].extent * n, x->out, x->a, x->b};
      else *end++ = *x;
    }
    return end - first;
  }

  // Encodes the step as engines/runner.py would.
  void write() {
    const Index outer = merge(loops, loops + kept), inner = merge(loops + kept, loops + count);
    const Index head[] = {tensors, 0, tensors == 2 ? unary : inner ? contract : binary, 0, 1, tensors == 2 ? 0 : 2, 2, 3, outer, inner};
    Index* at = std::copy(std::begin(head), std::end(head), words);
    std::memcpy(at, loops, outer * sizeof(Loop)), std::memcpy(at + 4 * outer, loops + kept, inner * sizeof(Loop));
    at[4 * (outer + inner)] = end;
  }
};

}  // namespace libnodes::runner
#pragma GCC visibility pop
