// Copies runs of elements between memory of any type and stride and the dense buffers that the kernels compute on.
#pragma once

#include "nests.h"
#include "vectors.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

using host::convert;

template <class T>
struct Computed {
  using type = std::conditional_t<is_half<T>, float, std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>>;
};
// The type in which arithmetic on T is done.
template <class T>
using Number = typename Computed<T>::type;

// Converts an element to Via, and then to the type T that holds it.
template <class T, class Via, class In>
LIBNODES_INLINE T through(In x) {
  return convert<T>(convert<Via>(x));
}

template <class T, class Via, class In>
void read_run(T* __restrict to, const In* __restrict from, Index stride, Index count) {
  Index i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<In, dace::float16> && std::is_same_v<T, float> && !std::is_integral_v<Via> &&
                !std::is_same_v<Via, dace::bfloat16>)
    for (Vector<float, 8> v; stride == 1 && i + 8 <= count; i += 8) {
      asm("vcvtph2ps %1, %0" : "=x"(v) : "x"(get<Vector<float, 4>>(from + i)));
      put(to + i, v);
    }
#endif
  if (stride == 1)
    for (; i < count; ++i) to[i] = through<T, Via>(from[i]);
  else
    for (; i < count; ++i) to[i] = through<T, Via>(from[i * stride]);
}

template <class Out, class T>
void write_run(Out* __restrict to, Index stride, const T* __restrict from, Index count) {
  Index i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<Out, dace::float16> && std::is_same_v<T, float>)
    for (Vector<float, 4> v; stride == 1 && i + 8 <= count; i += 8) {
      asm("vcvtps2ph $0, %1, %0" : "=x"(v) : "x"(get<Vector<float, 8>>(from + i)));
      put(static_cast<void*>(to + i), v);
    }
#endif
  if (stride == 1)
    for (; i < count; ++i) to[i] = convert<Out>(from[i]);
  else
    for (; i < count; ++i) to[i * stride] = convert<Out>(from[i]);
}

// Reads runs of an input as T. It hides the stored type, so that a kernel is compiled once for all stored types.
template <class T>
class RunReader {
 public:
  template <class Via, class In>
  static RunReader as(const In* data) {
    constexpr bool is_same = std::is_same_v<In, Via> && sizeof(In) == sizeof(T);
    return RunReader(data, is_same, [](T* to, const void* from, Index at, Index stride, Index count) {
      read_run<T, Via>(to, static_cast<const In*>(from) + at, stride, count);
    });
  }

  // `computed` makes a reader whose elements are not stored, but generated from `data` by `read`.
  using Read = void (*)(T* to, const void* data, Index at, Index stride, Index count);
  static RunReader computed(const void* data, Read read) { return RunReader(data, false, read); }

  // Returns the run in place if it is dense and has type T, and otherwise a copy in `buffer`.
  const T* run(T* buffer, Index at, Index stride, Index count) const {
    if (is_same && stride == 1) return static_cast<const T*>(data) + at;
    read(buffer, data, at, stride, count);
    return buffer;
  }

 private:
  RunReader(const void* data, bool is_same, Read read) : data(data), is_same(is_same), read(read) {}
  const void* data;
  bool is_same;
  Read read;
};

// Uninitialised storage for `count` objects.
template <class T, Index count>
union alignas(64) Buffer {
  Buffer() {}
  T at[count];
};

}  // namespace libnodes::native
#pragma GCC visibility pop
