// Applies a product's epilogue, a bias and an activation, to a range of its dense result.
#pragma once

#include <algorithm>
#include <cmath>

#pragma GCC visibility push(hidden)
namespace libnodes::native {

template <Activation activation, class T>
inline __attribute__((always_inline)) T activated(T x) {
  if constexpr (activation == Activation::relu) return x < 0 ? 0 : x;  // NaN stays.
  else if constexpr (activation == Activation::gelu) return T(0.5) * x * (1 + std::tanh(T(gelu_scale) * (x + T(gelu_cubic) * x * x * x)));
  else return x;
}

// Applies the epilogue to the offsets [at, end). Without a bias it adds -0.0, which changes no value, not even a zero's
// sign.
template <Activation activation, class T>
void finish_as(const Epilogue<T>& e, Index at, Index end) {
  using Wide = typename Gemm<T>::Scalar;
  const auto run = [&](Index count, auto bias) {
    T* const out = e.out + at;
    if constexpr (is_half<T>) {
      // `omp simd` makes arrays of a class's temporaries, and then GCC does not vectorise the loop.
      for (Index i = 0; i < count; ++i) out[i] = T(activated<activation>(Wide(out[i]) + Wide(bias(i))));
    } else {
#pragma omp simd
      for (Index i = 0; i < count; ++i) out[i] = activated<activation>(out[i] + bias(i));
    }
    at += count;
  };
  if (!e.bias) return run(end - at, [](Index) { return -0.0f; });
  for (Index index = at / e.run % e.length, within = at % e.run; at < end; within = 0) {
    const T* const bias = e.bias + index * e.stride;
    if (e.run > 1) run(std::min(end - at, e.run - within), [x = *bias](Index) { return x; });
    else if (e.stride == 1) run(std::min(end - at, e.length - index), [=](Index i) { return bias[i]; });
    else run(std::min(end - at, e.length - index), [=, stride = e.stride](Index i) { return bias[i * stride]; });
    index = e.run > 1 && index + 1 < e.length ? index + 1 : 0;
  }
}

template <class T>
void finish_range(const Epilogue<T>& e, Index first, Index end) {
  if (e.activation == Activation::relu) finish_as<Activation::relu>(e, first, end);
  else if (e.activation == Activation::gelu) finish_as<Activation::gelu>(e, first, end);
  else finish_as<Activation::none>(e, first, end);
}

}  // namespace libnodes::native
#pragma GCC visibility pop
