// cuBLAS with cuBLASLt, for a GEMM with its epilogue. Include cublas.h first.
#pragma once

#include <algorithm>

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

class Cublas : public Blas<Nvidia> {
 public:
  // `opener_path` is that of lt_library.h's library. It is null in a program without an epilogue.
  Cublas(const char* path, const char* lt_path, const char* opener_path) : Blas(path), lt_path(lt_path), opener_path(opener_path) {}
  ~Cublas() { delete lt; }

  // Runs a GEMM with its epilogue, or returns false without doing anything if cuBLASLt has no suitable kernel.
  template <class T>
  bool gemm_with(const Gemm<T>& g, const Epilogue<T>& e, Device& device, void* stream) {
    const bool is_along_columns = e.run == 1 && e.length == g.m && e.stride == 1 && g.ldc == g.m;
    if (!gives_numpys<T>(e.activation) || (e.bias && !is_along_columns) || std::max({g.m, g.n, g.k, g.lda, g.ldb}) > INT32_MAX) return false;
    if (!lt) lt = reinterpret_cast<LtHandle* (*)(const char*)>(find_symbol(opener_path, "libnodes_open_lt"))(lt_path);
    return lt->run({type_of<T>(), type_of<typename Gemm<T>::Scalar>(), g.op_a, g.op_b, g.m, g.n, g.k, g.lda, g.ldb, g.ldc, &g.alpha,
                       g.a, g.b, &g.beta, e.bias, g.c, e.activation == Activation::gelu}, device, stream);
  }

 private:
  const char *lt_path, *opener_path;
  LtHandle* lt = nullptr;

  // Whether cuBLASLt's activation gives NumPy's result. Its ReLU turns NaN into 0. Its GELU promises no precision, and
  // the GPU's fast tanh has only half precision.
  template <class T>
  static constexpr bool gives_numpys(Activation activation) {
    return activation == Activation::gelu ? is_half<T> : activation == Activation::none;
  }
};

using CublasEngine = BlasEngine<Cublas>;

}  // namespace libnodes::cuda
#pragma GCC visibility pop
