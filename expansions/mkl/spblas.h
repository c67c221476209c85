// Calls MKL's sparse products, which are opened by the library's path. The numeric constants are those of its binary
// interface. Include cblas.h, operands.h and remembered.h first.
#pragma once

#include <mutex>

#pragma GCC visibility push(hidden)
namespace libnodes::sparse {

class Spblas {
 public:
  explicit Spblas(const char* path) : path(path) {}

  // Returns whether the matrix is well formed. The Cblas argument ensures that MKL's threading layer has been chosen.
  template <class T, class V, class I, class In>
  bool multiply(const Cblas&, const Product& job) {
    std::call_once(opening, [&] { open(); });
    const Matrix& m = job.matrix;
    const Index largest = std::max({m.entries, (m.lines + 1) * job.width, m.line_length * job.width, m.line_length});
    if constexpr (sizeof(I) == 4)
      if (!is_wide && largest < INT_MAX) return run<T, V, I, In, int>(job, "");
    return run<T, V, I, In, Index>(job, is_wide ? "" : "_64");
  }

 private:
  struct Description {
    int general = 20, lower = 40, has_own_diagonal = 50;
  };
  static constexpr int zero_based = 0, as_stored = 10, transposed = 11, row_major = 101;

  // A checked pattern. MKL's handle only points at the arrays, so it sees new values at the same address.
  template <class Int, class I>
  struct Prepared {
    PackedPattern<Int, I> packed;
    std::unique_ptr<void, int (*)(void*)> handle{nullptr, nullptr};
    const void* values = nullptr;
    void *by_vector = nullptr, *by_matrix = nullptr;

    explicit Prepared(const Matrix& matrix) : packed(matrix) {}
  };

  const char* path;
  std::once_flag opening;
  void* library = nullptr;
  bool is_wide = false;  // Whether the functions without a suffix take 64-bit integers.

  void open() {
    if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL))) throw std::runtime_error(std::string("cannot load MKL: ") + dlerror());
    const char* const layer = std::getenv("MKL_INTERFACE_LAYER");
    const int wanted = (layer && std::strstr(layer, "ILP64")) + 2 * (layer && std::strstr(layer, "GNU"));
    // The call returns the layer in use, which an earlier caller in the process may have chosen.
    is_wide = reinterpret_cast<int (*)(int)>(symbol("MKL_Set_Interface_Layer"))(wanted) & 1;
  }

  void* symbol(const std::string& name) const {
    if (void* address = dlsym(library, name.c_str())) return address;
    throw std::runtime_error("this version of MKL has no " + name);
  }

  template <class... Arguments>
  static void call(void* function, Arguments... arguments) {
    const int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (status == 2) throw OutOfMemory("MKL found no room for a sparse product");
    if (status) throw std::runtime_error("MKL's sparse product failed with the status " + std::to_string(status));
  }

  // Runs the product with MKL's integer type Int. A CSC matrix goes to MKL as the CSR matrix of its transpose.
  template <class T, class V, class I, class In, class Int>
  bool run(const Product& job, const char* suffix) {
    Remembered remembered(job, __PRETTY_FUNCTION__);
    if (!remembered.findings()) {
      const auto made = std::make_shared<Prepared<Int, I>>(job.matrix);
      if (!is_well_formed(made->packed.pattern)) return false;
      remembered.findings() = made;
    }
    auto& prepared = *static_cast<Prepared<Int, I>*>(remembered.findings().get());
    const Pattern<Int> m = prepared.packed.pattern;
    const Packed<T, V> data(job.matrix.data, m.entries, 1, job.conjugate);
    const Packed<T, In> dense(job.dense, job.columns(), job.width);
    return into_output<T>(job, [&](T* out) {
      if (job.rows() * job.width == 0) return true;
      if (m.indptr[m.lines] == 0) return std::fill_n(out, job.rows() * job.width, T(0)), true;
      if (data.first != prepared.values || data.own) {
        const std::string stem = std::string("mkl_sparse_") + "sdcz"[is_complex<T> ? 2 + (sizeof(T) == 16) : sizeof(T) == 8];
        const auto destroy = reinterpret_cast<int (*)(void*)>(symbol(std::string("mkl_sparse_destroy") + suffix));
        void* handle = nullptr;
        call(symbol(stem + "_create_csr" + suffix), &handle, zero_based, Int(m.lines), Int(m.line_length), m.indptr, m.indptr + 1, m.indices, data.first);
        prepared.handle = {handle, destroy}, prepared.values = data.first;
        prepared.by_vector = symbol(stem + "_mv" + suffix), prepared.by_matrix = symbol(stem + "_mm" + suffix);
      }
      const int operation = job.is_by_rows ? as_stored : transposed;
      const Int width = job.width;
      if (width == 1) call(prepared.by_vector, operation, T(1), prepared.handle.get(), Description{}, dense.first, T(0), out);
      else call(prepared.by_matrix, operation, T(1), prepared.handle.get(), Description{}, row_major, dense.first, width, width, T(0), out, width);
      return true;
    });
  }
};

}  // namespace libnodes::sparse
#pragma GCC visibility pop
