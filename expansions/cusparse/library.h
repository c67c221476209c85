// The interface through which our GPU routine calls a library of sparse products. Include steps.h and device.h first.
#pragma once

#include "../shared/compressed/jobs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// out = matrix @ dense, all in GPU memory. The indices of each row rise, no extent is zero, and both dense arrays are
// row-major without gaps.
struct CsrProduct {
  Type type, index_type;
  Index rows, columns, entries, width;
  const void *indptr, *indices, *data, *dense;
  void* out;
};

// The product is ordered on the given stream, and throws on failure.
class SparseLibrary {
 public:
  virtual ~SparseLibrary() = default;
  virtual void multiply(const CsrProduct& product, Device& device, void* stream) = 0;
};

struct LibraryProduct {
  using Result = bool;  // Whether the matrix is well formed.
  const sparse::Product& product;
  std::shared_ptr<void>& findings;  // Null until the pattern has been checked.
  SparseLibrary& library;
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
