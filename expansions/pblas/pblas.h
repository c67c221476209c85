// A product of block-cyclic matrices by PBLAS. libnodes.distributed has loaded the library and made the grid.
#pragma once

#include <dlfcn.h>
#include <omp.h>

#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(hidden)
namespace libnodes::pblas {

// The struct that a distributed operand's pointer points to. libnodes/distributed/blocks.py fills it in.
struct Matrix {
  char mark[8];
  void* library;
  int (*consent)(const char* intent);  // A collective call. It is true if all ranks are ready for the same operation.
  void* data;  // This rank's elements, column-major.
  int64_t count;
  int64_t serial;
  int is_transposed;
  int descriptor[9];  // ScaLAPACK's descriptor of the matrix as it is stored.

  int rows() const { return descriptor[is_transposed ? 3 : 2]; }
  int columns() const { return descriptor[is_transposed ? 2 : 3]; }
  const char* op() const { return is_transposed ? "T" : "N"; }
  void transpose() { is_transposed = !is_transposed; }

  std::string text() const {
    return "matrix " + std::to_string(serial) + (is_transposed ? " transposed (" : " (") + std::to_string(rows()) +
           " x " + std::to_string(columns()) + ")";
  }
};

struct Operand {
  const void* matrix;
  bool is_transposed;
};

template <class T>
struct Product {
  const void* program;
  const char *where, *gemm, *geadd;

  // Computes c = alpha * a * b + beta * addend. Everything that can fail on one rank alone comes before `consent`, so
  // that no rank is left waiting inside PBLAS.
  void run(T alpha, Operand first, Operand second, T beta, Operand added, Operand result) const {
    if (omp_get_level()) throw std::runtime_error("a distributed product cannot run in a parallel region");
    Matrix a = read(first), b = read(second), addend = read(added), c = read(result);
    const bool adds_another = beta != T(0) && (addend.data != c.data || addend.is_transposed != c.is_transposed);
    const std::string intent = c.text() + " = " + text(alpha) + " * " + a.text() + " @ " + b.text() + " + " + text(beta) +
                               " * " + (adds_another ? addend.text() : "itself");
    if (a.columns() != b.rows() || a.rows() != c.rows() || b.columns() != c.columns() ||
        (adds_another && (addend.rows() != c.rows() || addend.columns() != c.columns())))
      fail(program, "ValueError", "%s: distributed matrices do not broadcast, and these do not fit: %s", where,
           intent.c_str());

    std::vector<T> old;  // PBLAS must not read what it writes.
    for (Matrix* input : {&a, &b, &addend}) {
      if (input->data != c.data || !c.count || (input == &addend && !adds_another)) continue;
      if (old.empty()) old.assign(elements(c), elements(c) + c.count);
      input->data = old.data();
    }
    if (c.is_transposed) {
      std::swap(a, b);
      for (Matrix* matrix : {&a, &b, &addend, &c}) matrix->transpose();
    }
    void *const multiply = routine(c, gemm), *const add = routine(c, geadd);
    if (!c.consent((gemm + (": " + intent)).c_str())) throw std::runtime_error("another rank cannot go on");

    const int m = c.rows(), n = c.columns(), k = a.columns(), one = 1;
    if (!m || !n) return;
    if (beta == T(0) || adds_another) std::fill_n(elements(c), c.count, T(0));  // Some routines multiply a NaN by 0.
    const T kept = beta == T(0) || adds_another ? T(1) : beta;
    if (adds_another)
      call(add, addend.op(), &m, &n, &beta, addend.data, &one, &one, addend.descriptor, &kept, c.data, &one, &one,
           c.descriptor);
    call(multiply, a.op(), b.op(), &m, &n, &k, &alpha, a.data, &one, &one, a.descriptor, b.data, &one, &one, b.descriptor,
         &kept, c.data, &one, &one, c.descriptor);
  }

 private:
  Matrix read(Operand operand) const {
    if (std::strncmp(static_cast<const char*>(operand.matrix), "libnodes", 8))
      fail(program, "TypeError", "%s: an operand is not a distributed matrix; call the graph as a distributed.Program", where);
    Matrix matrix;
    std::memcpy(&matrix, operand.matrix, sizeof matrix);
    if (operand.is_transposed) matrix.transpose();
    return matrix;
  }

  static T* elements(const Matrix& matrix) { return static_cast<T*>(matrix.data); }

  static std::string text(T number) {
    const double real = std::real(number) + 0.0, imaginary = std::imag(number);
    char buffer[64];
    std::snprintf(buffer, sizeof buffer, imaginary ? "(%.17g%+.17gj)" : "%.17g", real, imaginary);
    return buffer;
  }

  static void* routine(const Matrix& matrix, const char* name) {
    void* address = dlsym(matrix.library, name);
    if (!address) throw std::runtime_error(std::string("this ScaLAPACK has no ") + name);
    return address;
  }

  template <class... Arguments>
  static void call(void* function, Arguments... arguments) {
    reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
  }
};

}  // namespace libnodes::pblas
#pragma GCC visibility pop
