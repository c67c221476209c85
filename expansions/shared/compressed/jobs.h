// The arguments of a sparse product or diagonal, as every backend receives them. Include steps.h first.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::sparse {

// A vector or a dense matrix, with the strides from row to row and from column to column.
struct Operand {
  const void* first;
  Index row, column;

  template <class T>
  T* as() const {
    return static_cast<T*>(const_cast<void*>(first));
  }

  bool is_row_major(Index rows, Index columns) const { return (rows <= 1 || row == columns) && (columns <= 1 || column == 1); }
};

// A line is a row of a CSR matrix or a column of a CSC matrix. The contents of the arrays have not been validated.
struct Matrix {
  Index lines, line_length, entries;
  Operand data, indices, indptr;
};

// out = matrix @ dense, where `out` and `dense` have `width` columns. `is_by_rows` is true for CSR, false for CSC.
struct Product {
  Matrix matrix;
  Operand out;
  Index width;
  Operand dense;
  bool is_by_rows, conjugate, has_fixed_pattern;

  Index rows() const { return is_by_rows ? matrix.lines : matrix.line_length; }
  Index columns() const { return is_by_rows ? matrix.line_length : matrix.lines; }
};

// Extracts `length` elements of the diagonal whose entries have index == line + shift.
struct Diagonal {
  Matrix matrix;
  Operand out;
  Index shift, length;
};

}  // namespace libnodes::sparse
#pragma GCC visibility pop
