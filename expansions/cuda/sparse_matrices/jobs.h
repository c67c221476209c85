// The arguments of the GPU routine for sparse products. Include steps.h first.
#pragma once

#include "../../shared/compressed/jobs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

struct SparseProduct {
  using Result = bool;  // Whether the matrix is well formed.
  const sparse::Product& product;
  std::shared_ptr<void>& findings;  // Null until the pattern has been checked.
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
