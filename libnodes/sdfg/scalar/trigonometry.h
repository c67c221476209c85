// Trigonometric functions and their inverses on the host.
#pragma once

#include "approximation.h"
#include "rare.h"

namespace libnodes_scalar {

// Up to this angle, three parts of pi / 2 leave enough digits in the remainder, even very near a multiple of pi / 2.
template <Real T> constexpr T largest_usual_angle = by_width<T>(0x1p20, 0x1p40);
template <Real T> constexpr T half_pi_low = by_width<T>(-0x1.777a5cp-25, 0x1.1a62633145c07p-54);

// The angle n pi / 2 + r, with the least r. The last bits of `quadrant` are those of n.
template <Real T> struct Angle { T r; Bits<T> quadrant; };

// Cody and Waite's reduction. The first difference is exact, and so is the second if it cancels.
template <Real T>
LIBNODES_SCALAR Angle<T> reduced_angle(T x) {
  constexpr T lowest = by_width<T>(-0x1.ee59dap-50, -0x1.f1976b7ed8fbcp-110);
  const T shifted = multiply_add(x, T(0.6366197723675814), rounder<T>), n = shifted - rounder<T>;
  return {multiply_add(n, -lowest, multiply_add(n, -half_pi_low<T>, multiply_add(n, -pi<T> / 2, x))), bits_of(shifted)};
}

template <Real T>
LIBNODES_SCALAR T reduced_sin(T r) {
  const T z = r * r;
  T series;  // (sin(r) - r) / r^3
  if constexpr (sizeof(T) == 4)
    series = polynomial(z, -0.16666652, 0.008332013, -0.00019495432);
  else
    series = polynomial(z, -0.1666666666666663, 0.00833333333332189, -0.00019841269829420794, 2.7557313565770323e-06,
                        -2.505073933071519e-08, 1.5895751200406502e-10);
  return multiply_add(series, z * r, r);
}

template <Real T>
LIBNODES_SCALAR T reduced_cos(T r) {
  const T z = r * r;
  T series;  // (cos(r) - 1) / r^2
  if constexpr (sizeof(T) == 4)
    series = polynomial(z, -0.5, 0.04166664, -0.0013887128, 2.4411638e-05);
  else
    series = polynomial(z, -0.5, 0.04166666666666659, -0.0013888888888872318, 2.4801587288437135e-05,
                        -2.755731406912376e-07, 2.087568684366367e-09, -1.135785093373482e-11);
  return multiply_add(series, z, T(1));
}

// The sine of the angle n pi / 2 + r. A sine and a cosine of one argument share all but this choice.
template <Real T>
LIBNODES_SCALAR T sin_in_quadrant(T r, Bits<T> n) {
  const bool is_odd = std::make_signed_t<Bits<T>>(n << sign_position<T>) < 0;
  return flipped(where(is_odd, reduced_cos(r), reduced_sin(r)), n << (sign_position<T> - 1));
}

template <Real T>
LIBNODES_SCALAR T sin(T x) {
  const T size = std::fabs(x);
  const auto [r, quadrant] = reduced_angle(size);
  return rare::unless(size > largest_usual_angle<T>, flipped(sin_in_quadrant(r, quadrant), bits_of(x)), rare::sine, x, x);
}

template <Real T>
LIBNODES_SCALAR T cos(T x) {
  const T size = std::fabs(x);
  const auto [r, quadrant] = reduced_angle(size);
  return rare::unless(size > largest_usual_angle<T>, sin_in_quadrant(r, quadrant + 1), rare::cosine, x, x);
}

template <Real T>
LIBNODES_SCALAR T tan(T x) {
  const T size = std::fabs(x);
  const auto [r, quadrant] = reduced_angle(size);
  const T found = flipped(sin_in_quadrant(r, quadrant) / sin_in_quadrant(r, quadrant + 1), bits_of(x));
  return rare::unless(size > largest_usual_angle<T>, found, rare::tangent, x, x);
}

// arctan(t) for 0 <= t <= 1.
template <Real T>
LIBNODES_SCALAR T reduced_arctan(T t) {
  const T z = t * t;
  T series;  // (arctan(t) - t) / t^3
  if constexpr (sizeof(T) == 4)
    series = polynomial(z, -0.33333153, 0.19993769, -0.14211024, 0.10665892, -0.07551989, 0.04320933, -0.01636643,
                        0.0029203282);
  else
    series = polynomial(z, -0.3333333333333307, 0.1999999999995176, -0.1428571428258875, 0.11111111007361284,
                        -0.09090907008118682, 0.07692279892352216, -0.06666404449068088, 0.05880529948703957,
                        -0.05253527360852773, 0.04722350202966562, -0.042192481385080666, 0.03664324862373462,
                        -0.029905882433803942, 0.02198723765926855, -0.013902722369706822, 0.007197982537049388,
                        -0.0028856565706386187, 0.000831575178436161, -0.00015221431580122503, 1.3230300246707293e-05);
  return multiply_add(series, z * t, t);
}

template <Real T>
LIBNODES_SCALAR T arctan(T x) {
  const T size = std::fabs(x), angle = reduced_arctan(where(size > 1, 1 / size, size));
  return flipped(where(size > 1, pi<T> / 2 - angle, angle), bits_of(x));
}

template <Real T>
LIBNODES_SCALAR T arctan2(T y, T x) {
  const T height = std::fabs(y), width = std::fabs(x);
  const bool is_steep = height > width;
  const T ratio = where(is_steep, width, height) / where(is_steep, height, width);
  // Two zeros or two infinities have no ratio.
  const T flat = where(height == width, where(width == 0, T(0), pi<T> / 4), reduced_arctan(ratio));
  const T acute = where(is_steep, pi<T> / 2 - flat, flat);
  return flipped(where(std::make_signed_t<Bits<T>>(bits_of(x)) < 0, pi<T> - acute, acute), bits_of(y));
}

// arcsin(size) up to 1/2, and above that half of arccos(size), which is the arcsine of sqrt((1 - size) / 2).
template <Real T>
LIBNODES_SCALAR T reduced_arcsin(T size) {
  const bool is_large = size > T(0.5);
  const T rest = multiply_add(size, T(-0.5), T(0.5)), z = where(is_large, rest, size * size);
  const T s = where(is_large, std::sqrt(rest), size);
  T series;  // (arcsin(s) - s) / s^3
  if constexpr (sizeof(T) == 4)
    series = polynomial(z, 0.16666754, 0.07495253, 0.04547591, 0.024152815, 0.042210512);
  else
    series = polynomial(z, 0.16666666666665383, 0.07500000000342924, 0.04464285682356805, 0.030381959328099034,
                        0.022371753592744393, 0.017359770129494086, 0.013884607560890007, 0.012173222848051772,
                        0.006511085226581023, 0.01957330129630434, -0.016293165730017732, 0.03195836850657292);
  return multiply_add(series, z * s, s);
}

template <Real T>
LIBNODES_SCALAR T arcsin(T x) {
  const T size = std::fabs(x), angle = reduced_arcsin(size);
  return flipped(where(size > T(0.5), multiply_add(angle, T(-2), pi<T> / 2), angle), bits_of(x));
}

template <Real T>
LIBNODES_SCALAR T arccos(T x) {
  const T size = std::fabs(x), angle = flipped(reduced_arcsin(size), bits_of(x));
  return where(size > T(0.5), multiply_add(angle, T(2), where(x < 0, pi<T>, T(0))), pi<T> / 2 - angle);
}

}  // namespace libnodes_scalar
