// A mock of rocBLAS on the host. It takes the parameters and the numbers that rocBLAS documents, and refuses others.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <complex>
#include <cstdio>

namespace {

using I = std::int64_t;
using Number = std::complex<double>;
enum Operation { none = 111, transpose, conjugate_transpose };
enum Type { f16_r = 150, f32_r, f64_r, f32_c = 154, f64_c, bf16_r = 168 };
enum Status { success, invalid_handle, not_implemented, invalid_size = 4, invalid_value = 11 };

struct Handle {
  bool allows_atomics = true, has_stream = false;
};

Number load(const void* x, Type type, I at) {
  switch (type) {
    case f16_r: return __half2float(static_cast<const __half*>(x)[at]);
    case bf16_r: return __bfloat162float(static_cast<const __nv_bfloat16*>(x)[at]);
    case f32_r: return static_cast<const float*>(x)[at];
    case f64_r: return static_cast<const double*>(x)[at];
    case f32_c: return static_cast<const std::complex<float>*>(x)[at];
    default: return static_cast<const Number*>(x)[at];
  }
}

void store(void* x, Type type, I at, Number value) {
  switch (type) {
    case f16_r: static_cast<__half*>(x)[at] = __double2half(value.real()); break;
    case bf16_r: static_cast<__nv_bfloat16*>(x)[at] = __float2bfloat16(value.real()); break;
    case f32_r: static_cast<float*>(x)[at] = value.real(); break;
    case f64_r: static_cast<double*>(x)[at] = value.real(); break;
    case f32_c: static_cast<std::complex<float>*>(x)[at] = value; break;
    default: static_cast<Number*>(x)[at] = value;
  }
}

Number element(const void* x, Type type, Operation op, I first, I leading, I row, I column) {
  const Number value = load(x, type, first + (op == none ? row + column * leading : column + row * leading));
  return op == conjugate_transpose ? std::conj(value) : value;
}

}  // namespace

extern "C" {

// For the tests. `seen` has a bit for batches, then one for each operation, and then one for each type.
int forced_status, last_stream, seen;

int rocblas_get_version_string(char* text, std::size_t size) { return std::snprintf(text, size, "4.3.0.mock"), success; }
const char* rocblas_status_to_string(int) { return "what the mock says"; }
int rocblas_create_handle(Handle** handle) { return *handle = new Handle, success; }
int rocblas_destroy_handle(Handle* handle) { return delete handle, success; }
int rocblas_set_atomics_mode(Handle* handle, int mode) { return handle->allows_atomics = mode, success; }
int rocblas_set_stream(Handle* handle, void* stream) { return handle->has_stream = true, last_stream = I(stream), success; }

int rocblas_gemm_strided_batched_ex_64(Handle* handle, Operation op_a, Operation op_b, I m, I n, I k, const void* alpha,
                                       const void* a, Type a_type, I lda, I stride_a, const void* b, Type b_type, I ldb,
                                       I stride_b, const void* beta, const void* c, Type c_type, I ldc, I stride_c, void* d,
                                       Type d_type, I ldd, I stride_d, I count, Type compute, int algorithm,
                                       std::int32_t solution, std::uint32_t flags) {
  if (forced_status) return forced_status;
  if (handle->allows_atomics || !handle->has_stream) return invalid_handle;
  if (std::min(op_a, op_b) < none || std::max(op_a, op_b) > conjugate_transpose) return invalid_value;
  if (algorithm || solution || flags) return invalid_value;
  if (lda < (op_a == none ? m : k) || ldb < (op_b == none ? k : n) || ldc < m || ldd < m) return invalid_size;
  if (c == d && (ldc != ldd || stride_c != stride_d)) return invalid_size;
  if (b_type != a_type || c_type != a_type || d_type != a_type) return not_implemented;
  if (compute != (a_type == f16_r || a_type == bf16_r ? f32_r : a_type)) return not_implemented;
  seen |= (count > 1) << 9 | 64 << (op_a - none) | 64 << (op_b - none) | 1 << (a_type == bf16_r ? 3 : a_type - f16_r);
  for (I batch = 0; batch < count; ++batch)
    for (I i = 0; i < m; ++i)
      for (I j = 0; j < n; ++j) {
        Number sum = 0;
        for (I l = 0; l < k; ++l)
          sum += element(a, a_type, op_a, batch * stride_a, lda, i, l) * element(b, b_type, op_b, batch * stride_b, ldb, l, j);
        sum *= load(alpha, compute, 0);
        if (const Number scale = load(beta, compute, 0); scale != 0.0) sum += scale * load(c, c_type, batch * stride_c + i + j * ldc);
        store(d, d_type, batch * stride_d + i + j * ldd, sum);
      }
  return success;
}

int rocblas_gemm_ex_64(Handle* handle, Operation op_a, Operation op_b, I m, I n, I k, const void* alpha, const void* a,
                       Type a_type, I lda, const void* b, Type b_type, I ldb, const void* beta, const void* c, Type c_type,
                       I ldc, void* d, Type d_type, I ldd, Type compute, int algorithm, std::int32_t solution,
                       std::uint32_t flags) {
  return rocblas_gemm_strided_batched_ex_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c,
                                            c_type, ldc, 0, d, d_type, ldd, 0, 1, compute, algorithm, solution, flags);
}
}
