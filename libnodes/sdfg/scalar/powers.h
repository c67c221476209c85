// Powers and roots on the host.
#pragma once

#include "exponentials.h"
#include "logarithms.h"

namespace libnodes_scalar {

// size^y for size >= 0. The logarithm needs more digits than the result, which float64 has. Both overloads are off by
// well under half a unit before their last rounding, so a power that the type can hold is exact.
LIBNODES_SCALAR float positive_power(float size, float y) {
  const auto [n, m] = split(size);
  const double f = m - 1, s = f / (2 + f);
  const double series =  // log2(1 + f) / s
      polynomial(s * s, 2.885390081790146, 0.9617966732772466, 0.5770835958703222, 0.4116721293008874,
                 0.3407400730344534);
  const double t = y * multiply_add(series, s, double(with_poles(size, n)));
  constexpr double shift = rounder<double> + exponent_bias<double>;
  const double shifted = t + shift, r = t - (shifted - shift);
  const double grown =  // (2^r - 1) / r
      polynomial(r, 0.6931471807045481, 0.2402265106658351, 0.05550410365954657, 0.009618038129581967,
                 0.0013333935078171865, 0.0001546675696038485, 1.5196152413238383e-05);
  const float found = float(multiply_add(grown, r, 1.0) * power_of_two<double>(bits_of(shifted)));
  return where(std::fabs(float(t)) > 151, where(float(t) > 0, infinity<float>(), 0.0f), found);
}

// Half the logarithm of a finite x > 0, to 64 bits: n ln 2 / 2 + s + s^3 / 3 + ..., where s = (m - 1) / (m + 1).
LIBNODES_SCALAR Sum<double> half_log(double x) {
  constexpr double third = 1.0 / 3, third_low = 0x1.5555555555555p-56;
  const auto [n, m] = split(x);
  const double f = m - 1, inverse = 1 / (m + 1), s = f * inverse;
  const double s_low = multiply_add(-s, f, multiply_add(-2.0, s, f)) * inverse;
  const double z = s * s, cube = z * s, cube_low = multiply_add(multiply_add(s, s, -z), s, multiply_add(z, s, -cube));
  const double series =  // (artanh(s) - s - s^3 / 3) / s^5
      polynomial(z, 0.20000000000001128, 0.14285714285049808, 0.1111111125995663, 0.09090892184073018,
                 0.07693378638388121, 0.06628409580968138, 0.06598157201415764);
  const double head = multiply_add(cube, third, s), head_low = multiply_add(cube, third, s - head);
  const double whole = n * (ln2_high<double> / 2), high = whole + head;
  const double errors = multiply_add(s_low, multiply_add(z, z, z), s_low) + multiply_add(cube_low, third, head_low);
  const double rest = multiply_add(n, ln2_low<double> / 2, (whole - high) + head) + errors;
  const double low = multiply_add(cube, multiply_add(series, z, third_low), rest), total = high + low;
  return {total, (high - total) + low};
}

LIBNODES_SCALAR double positive_power(double size, double y) {
  const Sum<double> half = half_log(size);
  const double high = with_poles(size, 2 * half.high), t = y * high;
  const double t_low = multiply_add(y, 2 * half.low, multiply_add(y, high, -t));
  constexpr double shift = rounder<double> + 2 * exponent_bias<double>;
  const double shifted = multiply_add(t, log2_of_e<double>, shift), n = shifted - shift;
  const double r_high = multiply_add(n, -ln2_high<double>, t), r_low = multiply_add(n, -ln2_low<double>, t_low);
  const double r = r_high + r_low, sum = 1 + r_high;
  const double grown = sum + multiply_add(exp_series(r), r * r, ((1 - sum) + r_high) + r_low);
  return scaled_within(reach_of_exp<double>, t, grown, bits_of(shifted));
}

template <Real T>
LIBNODES_SCALAR T power(T x, T y) {
  const T size = std::fabs(x), found = positive_power(size, y);
  const bool is_whole = std::rint(y) == y, is_odd = is_whole & (std::rint(y / 2) != y / 2);
  const bool is_one = (y == 0) | (x == 1) | ((x == -1) & is_whole);
  const T unsigned_power = undefined_if((x < 0) & (size < infinity<T>()) & !is_whole, where(is_one, T(1), found));
  return flipped(unsigned_power, bits_of(where(is_odd, x, T(0))));
}

// One step of Newton's method. Its residual is exact, so the root of a perfect cube is too.
template <Real T>
LIBNODES_SCALAR T nearer_cube_root(T root, T x) {
  const T square = root * root, residual = multiply_add(multiply_add(root, root, -square), root, multiply_add(square, root, -x));
  return multiply_add(residual / square, T(-1.0 / 3), root);
}

template <Real T>
LIBNODES_SCALAR T cbrt(T x) {
  constexpr T shift = rounder<T> + exponent_bias<T>;
  const T size = std::fabs(x);
  const auto [n, m] = split(size);
  const T shifted = multiply_add(n, T(1.0 / 3), shift), left = multiply_add(shifted - shift, T(-3), n);
  // `left` is -1, 0 or 1, where these parabolas pass through 2^left and its cube root.
  const T reduced = m * polynomial(left, 1, 0.75, 0.25), factor = polynomial(left, 1, 0.2331102619553867, 0.0268107879394865);
  const T guess =
      polynomial(m - 1, 1.0000043, 0.33321738, -0.11154851, 0.065783106, -0.037778042);
  T root = nearer_cube_root(guess * factor, reduced);
  if constexpr (sizeof(T) == 8) root = nearer_cube_root(root, reduced);
  return where((size > 0) & (size < infinity<T>()), flipped(root * power_of_two<T>(bits_of(shifted)), bits_of(x)), x);
}

template <Real T>
LIBNODES_SCALAR T hypot(T a, T b) {
  constexpr T large = by_width<T>(0x1p50, 0x1p500), factor = by_width<T>(0x1p90, 0x1p600);
  const T total = std::fabs(a) + std::fabs(b);
  const T scale = where(total > large, 1 / factor, where(total < 1 / large, factor, T(1))), x = a * scale, y = b * scale;
  const T inverse = bitcast<T>(2 * bits_of(T(1)) - bits_of(scale));
  return where(isinf(a) | isinf(b), infinity<T>(), std::sqrt(multiply_add(x, x, y * y)) * inverse);
}

}  // namespace libnodes_scalar
