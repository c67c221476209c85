// The differences between cuBLAS and rocBLAS. The numbers are those of their binary interfaces. Include device.h first.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

struct TypeCodes {
  int float16, bfloat16, float32, float64, complex64, complex128;

  constexpr int operator[](Type type) const {
    switch (type) {
      case Type::float16: return float16;
      case Type::float32: return float32;
      case Type::float64: return float64;
      case Type::complex64: return complex64;
      case Type::complex128: return complex128;
      default: return bfloat16;
    }
  }
};

struct Nvidia {
  static constexpr const char *create = "cublasCreate_v2", *destroy = "cublasDestroy_v2", *set_stream = "cublasSetStream_v2",
                              *set_mode = "cublasSetMathMode", *status_string = "cublasGetStatusString",
                              *gemm = "cublasGemmEx_64", *gemm_strided = "cublasGemmStridedBatchedEx_64";
  static constexpr const char* no_room = "cuBLAS found no room on the GPU";
  static constexpr int allocation_failed = 3;
  static constexpr int mode = 16;  // Disallow reduced precision in reductions, since split sums would be added in half precision.
  static constexpr int operations[] = {0, 1, 2};
  static constexpr TypeCodes data{2, 14, 0, 1, 4, 5}, compute{68, 68, 68, 70, 68, 70};
  static constexpr bool has_separate_result = false;
  // Half-precision batches of more than 65,535 have come out wrong. A multiple of 8 keeps the alignment.
  static constexpr Index most_halves = 65528;

  template <class Call>
  static void with_default_algorithm(Call call) { call(-1); }
};

struct Amd {
  static constexpr const char *create = "rocblas_create_handle", *destroy = "rocblas_destroy_handle",
                              *set_stream = "rocblas_set_stream", *set_mode = "rocblas_set_atomics_mode",
                              *status_string = "rocblas_status_to_string", *gemm = "rocblas_gemm_ex_64",
                              *gemm_strided = "rocblas_gemm_strided_batched_ex_64";
  static constexpr const char* no_room = "rocBLAS found no room on the GPU";
  static constexpr int allocation_failed = 5;
  static constexpr int mode = 0;  // Disallow atomics, so that sums are reproducible.
  static constexpr int operations[] = {111, 112, 113};
  static constexpr TypeCodes data{150, 168, 151, 152, 154, 155}, compute{151, 151, 151, 152, 154, 155};
  static constexpr bool has_separate_result = true;  // It reads c and writes d, which may be the same matrix.
  static constexpr Index most_halves = Index(1) << 30;  // rocBLAS splits long batches itself.

  template <class Call>
  static void with_default_algorithm(Call call) { call(0, std::int32_t(0), std::uint32_t(0)); }  // The algorithm, solution index and flags.
};

// A GEMM of any type, with an epilogue that cuBLASLt supports.
struct FinishedGemm {
  Type type, scalar_type;
  Op op_a, op_b;
  Index m, n, k, lda, ldb, ldc;
  const void *alpha, *a, *b, *beta, *bias;
  void* c;
  bool has_gelu;
};

// A program's handle of cuBLASLt. It is implemented in lt_library.h, which is slow to compile and so is built once.
class LtHandle {
 public:
  virtual ~LtHandle() = default;
  // Runs the GEMM, or returns false without doing anything if cuBLASLt has no kernel for it.
  virtual bool run(const FinishedGemm& g, Device& device, void* stream) = 0;
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
