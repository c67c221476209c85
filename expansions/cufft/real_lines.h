// Real transforms by way of complex ones. Include staging.h first.
//
// At some lengths cuFFT packs two real lines into one complex line. A NaN in one of them then spoils the other, and a
// small line is lost in the rounding errors of a large one.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::fourier {

// cuFFT pairs lines at most odd lengths, even at 39. It halves an even length instead, if it has kernels for all prime
// factors, which it has up to 127.
inline bool may_pair_lines(const Transform& t) {
  constexpr Index largest_radix = 127;
  Index rest = t.axes[t.rank - 1].extent;
  if (!t.is_real() || t.is_empty() || t.batch.volume() == 1 || rest == 1) return false;
  if (rest % 2) return true;
  for (Index factor = 2; factor <= largest_radix; ++factor)
    while (rest % factor == 0) rest /= factor;
  return rest > 1;
}

// `library` is as for Staging.
template <class T, class Library>
void through_complex(const Transform& t, Library&& library) {
  using Complex = std::complex<T>;
  const Index length = t.axes[t.rank - 1].extent, size = t.points() * t.batch.volume();
  const auto memory = library.template scratch<T>(2 * size);
  Complex* const whole = reinterpret_cast<Complex*>(memory.get());

  // `complex` works on the dense array `whole`. The other loops join it to an operand, and leave out the real axis.
  Transform complex = t;
  Loops to_output, from_source;
  Index stride = 1;
  const auto make_dense = [&](Loop& axis, bool is_real_axis) {
    const int parts = t.kind == Kind::irfft ? 2 : 1;  // The copies of irfft move real numbers.
    if (!is_real_axis) to_output.push({axis.extent, axis.out, parts * stride}), from_source.push({axis.extent, 2 * stride, 2 * axis.a});
    axis.out = stride, axis.a = t.kind == Kind::irfft ? stride : axis.a, stride *= axis.extent;
  };
  for (int i = t.rank - 1; i >= 0; --i) make_dense(complex.axes[i], i == t.rank - 1);
  for (int i = 0; i < t.batch.count; ++i) make_dense(complex.batch.at[i], false);
  const auto after = [](Loops fastest, const Loops& rest) {
    for (int i = 0; i < rest.count; ++i) fastest.push(rest.at[i]);
    return fastest;
  };
  const Loop& real_axis = t.axes[t.rank - 1];
  complex.out = whole;

  if (t.kind == Kind::rfft) {
    complex.kind = Kind::fft;
    Staging<T, Library>::run(complex, std::move(library));
    return library.copy(Complex(1), Complex(0), after({{length / 2 + 1, real_axis.out, 1}}, to_output), static_cast<Complex*>(t.out), input(whole, false));
  }
  // The result is the real part of the inverse of half the spectrum, in which the terms with a mirror image count twice.
  // In one dimension, the imaginary parts of the other terms must not count even if they are NaN.
  const T* const source = static_cast<const T*>(t.source);
  const T scale = t.scale();
  const auto place = [&](Index first, Index count, Index parts, T factor) {
    const Loops loops = after({{parts, 1, 1}, {count, 2, 2 * real_axis.a}}, from_source);
    library.copy(factor, T(0), loops, memory.get() + 2 * first, input(source + 2 * first * real_axis.a, false));
  };
  library.clear({{2 * size, 1}}, memory.get());
  place(0, 1, t.rank == 1 ? 1 : 2, scale), place(1, (length - 1) / 2, 2, 2 * scale);
  if (length % 2 == 0) place(length / 2, 1, t.rank == 1 ? 1 : 2, scale);
  complex.kind = Kind::ifft, complex.source = whole, complex.power = 0;
  Staging<T, Library>::run(complex, std::move(library));
  library.copy(T(1), T(0), after({{length, real_axis.out, 2}}, to_output), static_cast<T*>(t.out), input(memory.get(), false));
}

}  // namespace libnodes::fourier
#pragma GCC visibility pop
