// cuBLAS 12 or later, opened by its path: a toolkit may lack its headers, and its wheel cannot be linked by name.
// The numbers below are those of its binary interface.
#pragma once

#include <mutex>

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// A program's handle. It is made on first use, where a failure can be reported.
class Cublas {
 public:
  std::mutex in_use;  // The nodes of a parallel map share the handle, and its stream.

  explicit Cublas(const char* path) : path(path) {}
  ~Cublas() {
    if (handle) destroy(handle);
  }

  void set_stream(void* stream) {
    if (!handle) open();
    check(set_stream_v2(handle, stream), "cublasSetStream");
  }

  template <class T>
  void gemm(const Gemm<T>& g, const Loop& batch) const {
    constexpr int data = data_type(type_of<T>()), compute = sizeof(g.alpha) == (is_complex<T> ? 16 : 8) ? compute_64f : compute_32f;
    if (batch.extent == 1)
      return check(gemm_ex(handle, int(g.op_a), int(g.op_b), g.m, g.n, g.k, &g.alpha, g.a, data, g.lda, g.b, data, g.ldb,
                           &g.beta, g.c, data, g.ldc, compute, default_algorithm), "cublasGemmEx");
    // Half-precision batches of more than 65,535 have come out wrong. A multiple of 8 keeps the alignment.
    const Index most = is_half<T> ? 65528 : Index(1) << 30;
    for (Index done = 0; done < batch.extent; done += most)
      check(gemm_strided(handle, int(g.op_a), int(g.op_b), g.m, g.n, g.k, &g.alpha, g.a + done * batch.a, data, g.lda, batch.a,
                         g.b + done * batch.b, data, g.ldb, batch.b, &g.beta, g.c + done * batch.out, data, g.ldc, batch.out,
                         std::min(most, batch.extent - done), compute, default_algorithm), "cublasGemmStridedBatchedEx");
  }

 private:
  static constexpr int compute_32f = 68, compute_64f = 70, default_algorithm = -1, allocation_failed = 3;
  static constexpr int disallow_reduced_precision_reduction = 16;  // Or split sums are added up in half precision.

  std::string path;
  void* handle = nullptr;
  int (*destroy)(void*);
  int (*set_stream_v2)(void*, void*);
  const char* (*status_string)(int);
  int (*gemm_ex)(void*, int, int, Index, Index, Index, const void*, const void*, int, Index, const void*, int, Index,
                 const void*, void*, int, Index, int, int);
  int (*gemm_strided)(void*, int, int, Index, Index, Index, const void*, const void*, int, Index, Index, const void*, int,
                      Index, Index, const void*, void*, int, Index, Index, Index, int, int);

  static constexpr int data_type(Type type) {
    switch (type) {
      case Type::float32: return 0;
      case Type::float64: return 1;
      case Type::float16: return 2;
      case Type::complex64: return 4;
      case Type::complex128: return 5;
      default: return 14;  // bfloat16
    }
  }

  template <class Function>
  void bind(Function& function, const char* name) {
    function = reinterpret_cast<Function>(find_symbol(path, name));
  }

  void open() {
    int (*create)(void**);
    int (*set_math_mode)(void*, int);
    bind(create, "cublasCreate_v2");
    bind(set_math_mode, "cublasSetMathMode");
    bind(destroy, "cublasDestroy_v2");
    bind(set_stream_v2, "cublasSetStream_v2");
    bind(status_string, "cublasGetStatusString");
    bind(gemm_ex, "cublasGemmEx_64");
    bind(gemm_strided, "cublasGemmStridedBatchedEx_64");
    void* made = nullptr;
    check(create(&made), "cublasCreate");
    handle = made;
    check(set_math_mode(handle, disallow_reduced_precision_reduction), "cublasSetMathMode");
  }

  void check(int status, const char* function) const {
    if (status == allocation_failed) throw OutOfMemory("cuBLAS found no room on the GPU");
    if (status) throw std::runtime_error(std::string(function) + " failed: " + status_string(status));
  }
};

// The lock is a base so that it is taken before the device is opened.
class CublasEngine : std::unique_lock<std::mutex>, public Kernels {
 public:
  CublasEngine(void* library, void* runtime, void* stream)
      : unique_lock(static_cast<Cublas*>(library)->in_use), Kernels(runtime, stream), cublas(*static_cast<Cublas*>(library)) {
    cublas.set_stream(stream);
  }

  // The longest loop that moves forward in every operand becomes a strided batch; the host runs the others.
  template <class T>
  void gemm(const Gemm<T>& first, std::initializer_list<Loop> nest, std::initializer_list<Loop> summed) const {
    const Loops loops(nest), sums(summed);
    int longest = loops.count;
    for (int i = 0; i < loops.count; ++i)
      if ((loops[i].out | loops[i].a | loops[i].b) >= 0 && loops[i].extent > loops[longest].extent) longest = i;
    const Loops rest = loops.without(longest);
    Cursor cursor(rest, 0);
    do first.at(cursor).accumulate(sums, [&](const Gemm<T>& g) { cublas.gemm(g, loops[longest]); });
    while (cursor.next());
  }

 private:
  Cublas& cublas;
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
