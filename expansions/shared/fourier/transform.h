// The arguments of a Fourier transform, as every backend receives them; planning/transform.py defines their meaning.
// Include steps.h first.
#pragma once

#include <cmath>

#pragma GCC visibility push(hidden)
namespace libnodes::fourier {

enum class Kind { fft, ifft, rfft, irfft };

// Strides count the elements of their own operand.
struct Transform {
  using Result = void;
  static constexpr int most_axes = 3;

  Kind kind;
  bool has_real_source;
  double power;  // The result is divided by this power of the number of points.
  Loops batch;
  int rank;
  Loop axes[most_axes];  // The extents are the lengths of the transforms. A real transform's axis comes last.
  void* out;
  const void* source;

  bool is_inverse() const { return kind == Kind::ifft || kind == Kind::irfft; }
  bool is_real() const { return kind == Kind::rfft || kind == Kind::irfft; }

  // The number of complex elements along an axis.
  Index spectrum(int axis) const { return is_real() && axis == rank - 1 ? axes[axis].extent / 2 + 1 : axes[axis].extent; }

  Index points() const {
    Index product = 1;
    for (int i = 0; i < rank; ++i) product *= axes[i].extent > 0 ? axes[i].extent : 0;
    return product;
  }

  bool is_empty() const { return points() == 0 || batch.volume() == 0; }
  double scale() const { return power == 0 ? 1 : 1 / (power == 1 ? double(points()) : std::sqrt(double(points()))); }
};

}  // namespace libnodes::fourier
#pragma GCC visibility pop
