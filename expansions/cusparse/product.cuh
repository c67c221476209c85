// A sparse product with cuSPARSE. The library promises nothing for duplicate entries, and only strictly rising rows
// prove that there are none. So any other matrix goes to a kernel of our own.
#pragma once

#include "patterns.cuh"

namespace libnodes::cuda::with_cusparse {

// The fallback kernel. A team of one thread, or of a whole warp, sums each element of the output.
template <class T, class I>
struct SumRows {
  const I *indices, *indptr;
  const T *data, *dense;
  T* out;
  Index width;
  int team;

  __device__ void operator()(Index thread) const {
    const Index element = thread / team, row = element / width, column = element - row * width;
    const int lane = int(thread - element * team);
    T sum{};
    for (Index entry = Index(indptr[row]) + lane, end = indptr[row + 1]; entry < end; entry += team)
      sum = add(sum, multiply(data[entry], dense[indices[entry] * width + column]));
    for (int distance = team / 2; distance > 0; distance /= 2) sum = add(sum, from_lane(sum, lane ^ distance));
    if (lane == 0) out[element] = sum;
  }
};

template <class T>
constexpr Type value_type = has_parts<T> ? (sizeof(T) == 8 ? Type::complex64 : Type::complex128) : sizeof(T) == 4 ? Type::float32 : Type::float64;

template <class T, class V, class I, class In>
bool product(const LibraryProduct& call, const Queue& queue) {
  const sparse::Product& job = call.product;
  if (!call.findings) call.findings = pattern_by_rows<I>(job, queue);
  if (!call.findings) return false;
  const auto& m = *static_cast<const Pattern<I>*>(call.findings.get());
  const Index rows = job.rows(), width = job.width;
  if (rows * width == 0) return true;

  const Scratch<T> own = job.out.is_row_major(rows, width) ? Scratch<T>() : queue.scratch<T>(rows * width);
  T* const out = own ? own.get() : job.out.as<T>();
  queue.clear(out, rows * width);  // With a beta of 0, the library need not overwrite a NaN.
  if (m.entries > 0) {
    const auto data = packed<T, V, I>(job.matrix.data, m.entries, 1, queue, job.conjugate, m.order.get());
    const auto dense = packed<T, In>(job.dense, job.columns(), width, queue);
    const I *const indices = m.indices.first, *const indptr = m.indptr.first;
    const int team = width == 1 ? warp_threads : 1;
    const Type index_type = sizeof(I) == 4 ? Type::int32 : Type::int64;
    if (m.has_rising_lines)
      call.library.multiply({value_type<T>, index_type, rows, job.columns(), m.entries, width, indptr, indices, data.first, dense.first, out},
                            queue.device, queue.stream);
    else for_each(rows * width * team, SumRows<T, I>{indices, indptr, data.first, dense.first, out, width, team}, queue);
  }
  if (own) for_each(rows * width, Copy<T, T>{job.out, {out, width, 1}, width, false, nullptr}, queue);
  return true;
}

}  // namespace libnodes::cuda::with_cusparse
