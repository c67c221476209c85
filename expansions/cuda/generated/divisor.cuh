// A divisor with its reciprocal, since a GPU has no integer division instruction. Both the host and the GPU compile
// this file.
#pragma once

namespace libnodes::generated {

struct Divisor {
  long long value;
  unsigned long long reciprocal;

  explicit Divisor(long long given) : value(given > 0 ? given : 1), reciprocal(~0ull / value) {}
};

}  // namespace libnodes::generated
