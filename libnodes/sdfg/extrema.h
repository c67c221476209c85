// Overloads Min and Max to return 64 bits. DaCe's return the type of their first argument, so `Max(0, n)` would lose
// the upper half of a size.
#pragma once

#include <cstdint>
#include <type_traits>

template <class Size, class... Others, std::enable_if_t<std::is_integral_v<Size>, int> = 0>
static DACE_HDFI std::int64_t Min(int first, Size second, Others... others) {
  return min(std::int64_t(first), std::int64_t(second), std::int64_t(others)...);
}

template <class Size, class... Others, std::enable_if_t<std::is_integral_v<Size>, int> = 0>
static DACE_HDFI std::int64_t Max(int first, Size second, Others... others) {
  return max(std::int64_t(first), std::int64_t(second), std::int64_t(others)...);
}
