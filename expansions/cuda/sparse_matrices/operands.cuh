// A kernel with a thread for each element, and copies of a sparse product's operands in other types and layouts.
#pragma once

#include "../numbers.cuh"
//
#include "../../shared/compressed/jobs.h"

namespace libnodes::cuda {

template <class Body>
struct Each {
  Index count;
  Body body;
};

template <class Body>
__global__ void __launch_bounds__(block_threads) each_element(const __grid_constant__ Each<Body> work) {
  const Index i = Index(blockIdx.x) * block_threads + threadIdx.x;
  if (i < work.count) work.body(i);
}

template <class Body>
void for_each(Index count, const Body& body, const Queue& queue) {
  if (count > 0) queue.launch(each_element<Body>, (count + block_threads - 1) / block_threads, Each<Body>{count, body});
}

// With an `order`, row i comes from the row order[i].
template <class To, class From, class I = Index>
struct Copy {
  sparse::Operand to, from;
  Index columns;
  bool conjugate;
  const I* order;

  __device__ void operator()(Index element) const {
    const Index i = columns == 1 ? element : element / columns, j = element - i * columns;
    To x = convert<To>(static_cast<const From*>(from.first)[(order ? Index(order[i]) : i) * from.row + j * from.column]);
    if constexpr (has_parts<To>) x.im = conjugate ? -x.im : x.im;
    static_cast<To*>(const_cast<void*>(to.first))[i * to.row + j * to.column] = x;
  }
};

// An input as a row-major array of T. The input is copied only if its type, layout or order differs.
template <class T>
struct Packed {
  Scratch<T> own;
  const T* first;
};

template <class T, class From, class I = Index>
Packed<T> packed(sparse::Operand from, Index rows, Index columns, const Queue& queue, bool conjugate = false, const I* order = nullptr) {
  if (std::is_same_v<T, From> && !conjugate && !order && from.is_row_major(rows, columns)) return {{}, from.as<T>()};
  Scratch<T> own = queue.scratch<T>(rows * columns);
  const T* const first = own.get();
  for_each(rows * columns, Copy<T, From, I>{{first, columns, 1}, from, columns, conjugate, order}, queue);
  return {std::move(own), first};
}

}  // namespace libnodes::cuda
