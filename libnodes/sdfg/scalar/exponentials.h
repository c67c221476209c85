// Exponentials, hyperbolic functions and error functions on the host.
#pragma once

#include "approximation.h"

namespace libnodes_scalar {

// Beyond this size of x, e^x is zero or infinite.
template <Real T> constexpr T reach_of_exp = by_width<T>(104, 746);
// At this x, e^x / 2 has overflowed and e^x / 4 has not.
template <Real T> constexpr T most_logarithm = by_width<T>(89.5, 710.6);

// x = n ln 2 + r, with the least r. The last bits of `biased` are n plus a bias.
template <Real T> struct Reduced { T r; Bits<T> biased; };

template <Real T>
LIBNODES_SCALAR Reduced<T> reduced_by_ln2(T x, int bias) {
  const T shift = rounder<T> + bias, shifted = multiply_add(x, log2_of_e<T>, shift), n = shifted - shift;
  return {multiply_add(n, -ln2_low<T>, multiply_add(n, -ln2_high<T>, x)), bits_of(shifted)};
}

// (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2.
template <Real T>
LIBNODES_SCALAR T exp_series(T r) {
  if constexpr (sizeof(T) == 4)
    return polynomial(r, 0.49999997, 0.16666543, 0.041667502, 0.008366539, 0.0013864554);
  else
    return polynomial(r, 0.5000000000000006, 0.16666666666666605, 0.041666666666573766, 0.008333333333378995,
                      0.0013888888932322612, 0.0001984126974300554, 2.4801504511775224e-05, 2.7557385310535353e-06,
                      2.76263028662465e-07, 2.5061016033834e-08);
}

// Gives grown 2^n, as `times_power_of_two` does, or zero or infinity if |x| exceeds `reach`. Deciding that last keeps
// it out of the chain of dependent operations. The zero factor keeps the -inf or -1e9 of a masked softmax from passing
// through subnormal numbers, which are slow.
template <Real T>
LIBNODES_SCALAR T scaled_within(T reach, T x, T grown, Bits<T> biased) {
  const bool is_beyond = std::fabs(x) > reach;
  const Bits<T> half = biased >> 1;
  const T found = grown * where(is_beyond, T(0), power_of_two<T>(half)) * power_of_two<T>(biased - half);
  return where(is_beyond, where(x > 0, infinity<T>(), T(0)), found);
}

template <Real T>
LIBNODES_SCALAR T exp(T x) {
  const auto [r, biased] = reduced_by_ln2(x, 2 * exponent_bias<T>);
  return scaled_within(reach_of_exp<T>, x, multiply_add(exp_series(r), r * r, 1 + r), biased);
}

template <Real T>
LIBNODES_SCALAR T exp2(T x) {
  constexpr T shift = rounder<T> + 2 * exponent_bias<T>;
  const T shifted = x + shift, r = x - (shifted - shift);
  T series;  // (2^r - 1) / r
  if constexpr (sizeof(T) == 4)
    series = polynomial(r, 0.6931472, 0.24022643, 0.05550359, 0.009619001, 0.0013391305, 0.00015197099);
  else
    series = polynomial(r, 0.6931471805599453, 0.2402265069591013, 0.0555041086648223, 0.009618129107594384,
                        0.0013333558146371182, 0.00015403530456821108, 1.5252733814514823e-05, 1.3215435412376898e-06,
                        1.0178083175867476e-07, 7.0737628567777615e-09, 4.45047154316664e-10);
  return scaled_within(by_width<T>(151, 1076), x, multiply_add(series, r, T(1)), bits_of(shifted));
}

// (e^x - subtracted) / 2^halvings, where that power of two keeps 2^n within the normal numbers.
template <int halvings, Real T>
LIBNODES_SCALAR T exp_less(T x, T subtracted) {
  const auto [r, biased] = reduced_by_ln2(x, exponent_bias<T> - halvings);
  const T scale = power_of_two<T>(biased);
  return multiply_add(scale, multiply_add(exp_series(r), r * r, r), scale - subtracted / (1 << halvings));
}

template <Real T>
LIBNODES_SCALAR T expm1(T x) {
  return where(std::fabs(x) < negligible<T>, x, 4 * exp_less<2>(at_most(at_least(x, T(-40)), most_logarithm<T>), T(1)));
}

// With g = e^x - 1, sinh(x) is (g + g / (g + 1)) / 2, in which nothing cancels.
template <Real T>
LIBNODES_SCALAR T sinh(T x) {
  const T size = std::fabs(x), quarter = exp_less<2>(at_most(size, most_logarithm<T>), T(1));
  const T found = multiply_add(T(0.5), quarter / (quarter + T(0.25)), 2 * quarter);
  return where(size < negligible<T>, x, flipped(found, bits_of(x)));
}

template <Real T>
LIBNODES_SCALAR T cosh(T x) {
  const T quarter = exp_less<2>(at_most(std::fabs(x), most_logarithm<T>), T(0));
  return multiply_add(T(2), quarter, T(0.125) / quarter);
}

template <Real T>
LIBNODES_SCALAR T tanh(T x) {
  const T grown = exp_less<0>(2 * at_most(std::fabs(x), T(20)), T(1));
  return flipped(grown / (grown + 2), bits_of(x));
}

// erf(x) = 1 - e^-y, where y / x is smooth enough for one polynomial to cover all x.
template <Real T>
LIBNODES_SCALAR T erf(T x) {
  const T size = at_most(std::fabs(x), by_width<T>(4, 6));
  T series;  // y / x - 1
  if constexpr (sizeof(T) == 4)
    series = polynomial(size, 0.12837921, 0.6366164, 0.102814995, -0.019323342, 0.00020791507, 0.0012502266,
                        -0.00038048648, 4.0640716e-05);
  else
    series = polynomial(size, 0.12837916709551236, 0.6366197723676538, 0.10277260329765715, -0.019128446909070233,
                        -0.00020919586606319774, 0.0016962150620757049, -0.0005901681461268383, 2.6025404687155984e-05,
                        6.412201726189433e-05, -2.902277057669104e-05, 2.3847367876355783e-06, 3.999988429229459e-06,
                        -2.7902779049491535e-06, 1.0884918617188638e-06, -2.9454869203292223e-07, 5.693781960808453e-08,
                        -7.496969492580069e-09, 5.4903592536912e-10, 4.967085595556427e-12, -5.604546729315054e-12,
                        5.255949618646403e-13, -1.7679151252703666e-14);
  return std::copysign(exp_less<0>(-multiply_add(size, series, size), T(1)), x);
}

// As Shepherd and Laframboise found, (1 + 2 x) e^(x^2) erfc(x) is nearly constant, and smooth in (x - k) / (x + k).
template <Real T>
LIBNODES_SCALAR T erfc(T x) {
  constexpr T k = by_width<T>(2, 4);
  const T size = at_most(std::fabs(x), by_width<T>(11, 28)), q = multiply_add(size / (size + k), T(2), T(-1));
  T series;  // That product minus 1.
  if constexpr (sizeof(T) == 4)
    series = polynomial(q, 0.2769784, -0.09276398, -0.16603166, 0.16405532, -0.054202724, -0.008059299, 0.008627601,
                        0.0013112081, -0.0012263012, -0.00039790792);
  else
    series = polynomial(q, 0.23299511862555256, -0.13962111684056322, 0.015379652102606648, 0.06809705425476775,
                        -0.1010390660356011, 0.09373283499606982, -0.06633036582738981, 0.0371675155679463,
                        -0.016197733887396103, 0.0050319697677677945, -0.0007577744125537291, -0.0001992559168039787,
                        0.00015062629278589287, -2.440056137885478e-05, -1.1234088979003159e-05, 5.709575507702054e-06,
                        3.136021728947763e-07, -8.204972238933678e-07, 5.528107272195916e-08, 1.0167043003463246e-07,
                        -8.031102960759348e-09, -8.395351505867183e-09);
  // The rounding errors of the quotient and of the square are compensated.
  const T inverse = 1 / multiply_add(size, T(2), T(1)), rough = multiply_add(series, inverse, inverse);
  const T factor = multiply_add((multiply_add(rough, -2 * size, T(1)) - rough) + series, inverse, rough);
  const T square = size * size;
  const auto [near, biased] = reduced_by_ln2(-square, 2 * exponent_bias<T>);
  const T r = near - multiply_add(size, size, -square);
  const T grown = multiply_add(multiply_add(exp_series(r), r * r, r), factor, factor);
  const T found = scaled_within(reach_of_exp<T>, -square, grown, biased);
  return where(x < 0, 2 - found, found);
}

}  // namespace libnodes_scalar
