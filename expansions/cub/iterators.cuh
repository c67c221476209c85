// Iterators that give CUB any layout and any conversion.
#pragma once

#include <iterator>

#include "../cuda/axes.cuh"

namespace libnodes::cuda::with_cub {

// An iterator whose element at each position is function(position).
template <class Value, class Function>
struct Iterator {
  using value_type = Value;
  using difference_type = Index;
  using reference = decltype(std::declval<const Function&>()(Index()));
  using pointer = void;
  using iterator_category = std::random_access_iterator_tag;

  Function function;
  Index position = 0;

  __device__ reference operator*() const { return function(position); }
  __device__ reference operator[](Index n) const { return function(position + n); }
  __host__ __device__ Iterator operator+(Index n) const { return {function, position + n}; }
  __host__ __device__ Iterator operator-(Index n) const { return {function, position - n}; }
  __host__ __device__ Iterator& operator+=(Index n) { return position += n, *this; }
  __host__ __device__ Iterator& operator++() { return *this += 1; }
};

template <class Function>
auto reading(Function function) {
  return Iterator<typename Function::Value, Function>{function};
}

// An element that passes what is assigned to it to `sink`.
template <class Sink>
struct Assignable {
  Sink sink;
  Index position;
  __device__ void operator=(const typename Sink::Value& value) const { sink(position, value); }
};

template <class Sink>
struct Assigning {
  Sink sink;
  __device__ Assignable<Sink> operator()(Index position) const { return {sink, position}; }
};

template <class Sink>
auto writing(Sink sink) {
  return Iterator<typename Sink::Value, Assigning<Sink>>{{sink}};
}

// Maps a flat position to an offset. CUB copies its iterators freely, so a nest of several axes is kept in GPU memory.
struct OffsetMap {
  Index stride;
  const Axes* axes;
  __device__ Index operator[](Index position) const { return axes ? (*axes)[position] : position * stride; }
};

struct Upload {
  Axes axes;
  Axes* target;
};

// Uploads by a kernel, since a captured copy would read the host's memory again at each replay.
static __global__ void upload(const __grid_constant__ Upload work) {
  if (threadIdx.x == 0) *work.target = work.axes;
}

class StoredOffsetMap {
 public:
  StoredOffsetMap(const Axes& axes, const Queue& queue)
      : stride(axes.slowest_stride), memory(axes.slowest > 0 ? queue.scratch<Axes>(1) : nullptr) {
    if (memory) queue.launch(upload, 1, Upload{axes, memory.get()});
  }
  operator OffsetMap() const { return {stride, memory.get()}; }

 private:
  Index stride;
  Scratch<Axes> memory;
};

}  // namespace libnodes::cuda::with_cub
