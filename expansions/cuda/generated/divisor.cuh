// A GPU has no instruction that divides integers, so the host finds a reciprocal. Both compile this file.
#pragma once

namespace libnodes::generated {

struct Divisor {
  long long value;
  unsigned long long reciprocal;

  explicit Divisor(long long given) : value(given > 0 ? given : 1), reciprocal(~0ull / value) {}
};

}  // namespace libnodes::generated
