// Runs a Transform as one call of a library that takes dense arrays, and copies any operand that is not dense. Include
// transform.h first.
#pragma once

#include <algorithm>

#pragma GCC visibility push(hidden)
namespace libnodes::fourier {

// What a library's plan transforms: `count` row-major arrays, one after another. Axes of length 1 are left out.
struct Batch {
  Kind kind;
  bool is_double;
  bool is_interleaved;  // Whether the batch axis varies fastest instead. Only complex transforms along one axis set it.
  int rank;
  Index lengths[Transform::most_axes], count;

  bool is_real() const { return kind == Kind::rfft || kind == Kind::irfft; }

  bool operator==(const Batch& x) const {
    return kind == x.kind && is_double == x.is_double && is_interleaved == x.is_interleaved && rank == x.rank &&
           std::equal(lengths, lengths + rank, x.lengths) && count == x.count;
  }
};

// `Library` must provide:
//   scratch<E>(count), which returns an owning pointer to `count` elements;
//   copy(alpha, beta, loops, out, input), for out = alpha * input + beta * out, and clear(loops, out);
//   transform(batch, out, source), which for irfft may assume a Hermitian source, and may overwrite it.
template <class T, class Library>
class Staging {
  using Complex = std::complex<T>;

 public:
  static void run(const Transform& t, Library&& library) {
    if (!t.is_empty()) Staging(t, library).run();
  }

 private:
  // The loops over one operand, fastest axis of the dense array first. `a` has the operand's strides, and `out` the
  // dense strides.
  struct OperandLoops {
    Loops loops;
    bool is_dense = true;
  };

  const Transform& t;
  Library& library;
  const T scale;
  const Loops batch;
  Loop axes[Transform::most_axes];
  Batch plan{};

  Staging(const Transform& t, Library& library) : t(t), library(library), scale(t.scale()), batch(by_output(t.batch)) {
    // A real transform of length 1 only changes the type.
    const bool is_real = t.is_real() && t.axes[t.rank - 1].extent > 1;
    plan.kind = is_real ? t.kind : t.is_inverse() ? Kind::ifft : Kind::fft;
    plan.is_double = sizeof(T) == 8, plan.count = batch.volume();
    for (int i = 0; i < t.rank; ++i)
      if (t.axes[i].extent > 1) axes[plan.rank++] = t.axes[i];
    for (int i = 1; i < plan.rank - is_real; ++i)
      for (int j = i; j > 0 && std::abs(axes[j].out) > std::abs(axes[j - 1].out); --j) std::swap(axes[j], axes[j - 1]);
    for (int i = 0; i < plan.rank; ++i) plan.lengths[i] = axes[i].extent;
    plan.is_interleaved = !is_real && plan.rank == 1 && plan.count > 1 && axes[0].out == plan.count;
  }

  // Sorts the loops by their stride in the output, smallest first.
  static Loops by_output(Loops loops) {
    for (int i = 1; i < loops.count; ++i)
      for (int j = i; j > 0 && std::abs(loops.at[j].out) < std::abs(loops.at[j - 1].out); --j) std::swap(loops.at[j], loops.at[j - 1]);
    return loops;
  }

  // `stride` selects the operand's strides from a Loop. `is_half` says that the operand is a half spectrum.
  OperandLoops loops_over(const void* data, Index Loop::*stride, bool is_half) const {
    OperandLoops result;
    result.is_dense = std::uintptr_t(data) % sizeof(Complex) == 0;  // cuFFT needs this alignment even for real arrays.
    Index size = 1;
    const auto add = [&](Index extent, Index own) {
      result.loops.push({extent, size, own});
      result.is_dense &= own == size;
      size *= extent;
    };
    for (int i = 0; i < batch.count && plan.is_interleaved; ++i) add(batch.at[i].extent, batch.at[i].*stride);
    for (int i = plan.rank - 1; i >= 0; --i) add(is_half && i == plan.rank - 1 ? axes[i].extent / 2 + 1 : axes[i].extent, axes[i].*stride);
    for (int i = 0; i < batch.count && !plan.is_interleaved; ++i) add(batch.at[i].extent, batch.at[i].*stride);
    return result;
  }

  // Returns the loops with new strides. `of_out` and `of_a` give each as a linear combination of the dense stride and
  // the operand's own, and are among the constants below. The `_parts` constants count reals, not complex numbers.
  static Loops restrided(const Loops& loops, Loop of_out, Loop of_a, Loops inner = {}) {
    for (int i = 0; i < loops.count; ++i) {
      const Loop& x = loops.at[i];
      inner.push({x.extent, of_out.out * x.out + of_out.a * x.a, of_a.out * x.out + of_a.a * x.a});
    }
    return inner;
  }
  static constexpr Loop dense{1, 1, 0}, own{1, 0, 1}, dense_parts{1, 2, 0}, own_parts{1, 0, 2};

  void run() {
    const OperandLoops in = loops_over(t.source, &Loop::a, plan.kind == Kind::irfft), out = loops_over(t.out, &Loop::out, plan.kind == Kind::rfft);
    const bool converts_in = t.has_real_source && plan.kind != Kind::rfft, converts_out = t.kind == Kind::irfft && plan.kind != t.kind;
    const bool is_written = out.is_dense && !converts_out;
    const bool is_read = in.is_dense && !converts_in && plan.kind != Kind::irfft && plan.rank > 0;
    // A complex transform works in place, in the output or in the one copy.
    const auto result = library.template scratch<T>(is_written ? 0 : out.loops.volume() * (plan.kind == Kind::irfft ? 1 : 2));
    const auto copy = library.template scratch<T>(is_read || !plan.is_real() ? 0 : in.loops.volume() * (t.has_real_source ? 1 : 2));
    T* const to = is_written ? static_cast<T*>(t.out) : result.get();
    T* const from = is_read ? static_cast<T*>(const_cast<void*>(t.source)) : plan.is_real() ? copy.get() : to;
    if (!is_read && from != t.source) copy_in(in.loops, from);
    if (plan.rank > 0) library.transform(plan, to, from);
    if (converts_out) library.copy(scale, T(0), restrided(out.loops, own, dense_parts), static_cast<T*>(t.out), input(to, false));
    else if (plan.kind == Kind::irfft) finish(out.loops, to, T(1));
    else finish(out.loops, reinterpret_cast<Complex*>(to), Complex(scale));
  }

  // Scales the result, and copies it to the output unless it is already there.
  template <class E>
  void finish(const Loops& loops, E* result, E factor) {
    if (result != t.out) library.copy(factor, E(0), restrided(loops, own, dense), static_cast<E*>(t.out), input(result, false));
    else if (factor != E(1)) library.copy(factor, E(0), {{loops.volume(), 1, 1}}, result, input(result, false));
  }

  // Copies the source to a dense array. For irfft it also scales the copy and makes it Hermitian.
  void copy_in(const Loops& loops, T* to) {
    const T* const reals = static_cast<const T*>(t.source);
    const auto numbers = input(static_cast<const Complex*>(t.source), false);
    Complex* const spectrum = reinterpret_cast<Complex*>(to);
    if (plan.kind == Kind::rfft) return library.copy(T(1), T(0), loops, to, input(reals, false));
    if (t.has_real_source) return library.copy(Complex(1), Complex(0), loops, spectrum, input(reals, false));
    if (plan.kind == Kind::irfft && scale != 1) library.copy(scale, T(0), restrided(loops, dense_parts, own_parts, {{2, 1, 1}}), to, input(reals, false));
    else library.copy(Complex(1), Complex(0), loops, spectrum, numbers);
    if (plan.kind == Kind::irfft) make_hermitian(loops, spectrum);
  }

  // The first plane of a half spectrum, and the last if the length is even, must be Hermitian in themselves. Like
  // NumPy, this drops their anti-Hermitian part. `loops` starts with the real axis.
  void make_hermitian(const Loops& loops, Complex* spectrum) {
    const Index n = plan.lengths[plan.rank - 1];
    Loops planes;
    planes.push({n % 2 ? 1 : 2, n / 2 * loops.at[0].out, n / 2 * loops.at[0].a});
    for (int i = plan.rank; i < loops.count; ++i) planes.push(loops.at[i]);
    if (plan.rank == 1) return library.clear(restrided(planes, dense_parts, {}), reinterpret_cast<T*>(spectrum) + 1);
    // Along each other axis, element 0 pairs with itself, and the rest pair up in reverse order.
    for (int reversed = 0; reversed < 1 << (plan.rank - 1); ++reversed) {
      Loops part = planes;
      Loop start;
      for (int i = 1; i < plan.rank; ++i)
        if (const Loop& x = loops.at[i]; reversed >> (i - 1) & 1)
          part.push({x.extent - 1, x.out, -x.a}), start.out += x.out, start.a += (x.extent - 1) * x.a;
      library.copy(Complex(scale / 2), Complex(0.5), by_output(part), spectrum + start.out, input(static_cast<const Complex*>(t.source) + start.a, true));
    }
  }
};

}  // namespace libnodes::fourier
#pragma GCC visibility pop
