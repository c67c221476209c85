// Stands in for the routines of cuSOLVER and cuBLAS that decompose.cuh calls, with the parameters that their headers
// declare and the rules that their manuals state. The arithmetic is our own, in LAPACK's conventions.
#pragma once

namespace {
namespace stand_in {

using namespace libnodes::dense;

constexpr int real_64 = 1, complex_64 = 5;
constexpr std::size_t on_device = 96, on_host = 24;
inline int calls = 0, polar_calls = 0;

inline void require(bool holds) {
  if (!holds) emulator::fail("a routine of the library has a wrong argument");
}

template <class Body>
int typed(int type, Body body) {
  require(type == real_64 || type == complex_64), ++calls;
  return type == real_64 ? body(double{}) : body(Complex<double>{}), 0;
}

inline int sizes(std::size_t* device, std::size_t* host) { return *device = on_device, *host = on_host, 0; }

inline void use(void* device, std::size_t device_bytes, void* host, std::size_t host_bytes, int* info) {
  require(device_bytes == on_device && host_bytes == on_host);
  std::memset(device, 1, device_bytes), std::memset(host, 1, host_bytes), *info = 0;
}

// Returns a workspace that starts with a copy of the matrix. With `is_checked`, the matrix must need no scaling.
template <class E, class Method>
std::vector<E> loaded(const Method& method, const void* a, bool is_checked = false) {
  std::vector<E> work(method.workspace_size());
  std::copy_n(static_cast<const E*>(a), method.m * method.n, work.begin());
  if constexpr (requires { method.largest(work.data()); })
    require(!is_checked || method.largest(work.data()) == 0 || std::abs(std::log2(method.largest(work.data()))) <= 401);
  return work;
}

template <class E>
int orgqr(int m, int n, int k, E* a, int lda, E* tau, E* work, int lwork, int* info) {
  require(m >= n && n >= k && lda == m && lwork == 7), ++calls;
  return std::fill_n(work, lwork, E{}), multiply_out<E*>(m, n, k, a, lda, tau), *info = 0;
}

template <class E>
int trsm(int side, int uplo, int trans, int diag, Index m, Index n, const E* alpha, const E* a, Index lda, E* b, Index ldb) {
  require(side == 0 && trans == 0 && lda == m && ldb == m && real(*alpha) == 1 && imaginary(*alpha) == 0), ++calls;
  for (E* x = b; x < b + m * n; x += m)
    for (Index step = 0; step < m; ++step) {
      const Index k = uplo == 0 ? step : m - 1 - step;
      if (diag == 0) x[k] = Divisor<E>(a[k + k * m])(x[k]);
      for (Index i = uplo == 0 ? k + 1 : 0; i < (uplo == 0 ? m : k); ++i) x[i] = x[i] - a[i + k * m] * x[k];
    }
  return 0;
}

}  // namespace stand_in
}  // namespace

extern "C" {
using namespace stand_in;
using Size = std::size_t;

int cusolverDnCreate(void** handle) { return *handle = &calls, 0; }
int cusolverDnCreateParams(void** parameters) { return *parameters = &calls, 0; }
int cublasCreate_v2(void** handle) { return *handle = &calls, 0; }
int cusolverDnDestroy(void*) { return 0; }
int cusolverDnDestroyParams(void*) { return 0; }
int cublasDestroy_v2(void*) { return 0; }
int cusolverDnSetStream(void*, void*) { return 0; }
int cublasSetStream_v2(void*, void*) { return 0; }

int cusolverDnXsyevd_bufferSize(void*, void*, int, int, Index, int, void*, Index, int, void*, int, Size* device, Size* host) {
  return sizes(device, host);
}

int cusolverDnXsyevd(void*, void*, int jobz, int uplo, Index n, int type, void* a, Index lda, int type_w, double* w, int computed,
                     void* device, Size device_bytes, void* host, Size host_bytes, int* info) {
  require(uplo == 0 && lda == n && type_w == real_64 && computed == type), use(device, device_bytes, host, host_bytes, info);
  return typed(type, [&]<class E>(E) {
    const Eigh<true> method{n, n};
    auto work = loaded<E>(method, a, true);
    *info = !method.run(work.data());
    for (Index i = 0; i < n; ++i) w[i] = real(work[method.values() + i]);
    if (jobz == 1) std::copy_n(work.data(), n * n, static_cast<E*>(a));
  });
}

int cusolverDnXsyevBatched_bufferSize(void*, void*, int, int, Index, int, void*, Index, int, void*, int, Size* device, Size* host, Index) {
  return sizes(device, host);
}

int cusolverDnXsyevBatched(void*, void*, int jobz, int uplo, Index n, int type, char* a, Index lda, int type_w, double* w, int computed,
                           void* device, Size device_bytes, void* host, Size host_bytes, int* info, Index count) {
  for (Index i = 0; i < count; ++i)
    cusolverDnXsyevd(nullptr, nullptr, jobz, uplo, n, type, a + i * n * lda * (type == real_64 ? 8 : 16), lda, type_w, w + i * n, computed,
                     device, device_bytes, host, host_bytes, info + i);
  return 0;
}

int cusolverDnXgesvd_bufferSize(void*, void*, signed char, signed char, Index, Index, int, void*, Index, int, void*, int, void*, Index,
                                int, void*, Index, int, Size* device, Size* host) {
  return sizes(device, host);
}

int cusolverDnXgesvd(void*, void*, signed char jobu, signed char jobvt, Index m, Index n, int type, void* a, Index lda, int type_s,
                     double* s, int type_u, void* u, Index ldu, int type_vt, void* vt, Index ldvt, int computed, void* device,
                     Size device_bytes, void* host, Size host_bytes, int* info) {
  require(m >= n && jobu == jobvt && lda == m && ldu == m && ldvt == n && type_s == real_64);
  require(type_u == type && type_vt == type && computed == type), use(device, device_bytes, host, host_bytes, info);
  return typed(type, [&]<class E>(E) {
    const Svd<Basis::complete> method(m, n);
    auto work = loaded<E>(method, a, true);
    *info = !method.run(work.data());
    for (Index i = 0; i < n; ++i) s[i] = real(work[method.values() + i]);
    if (jobu == 'N') return;
    std::copy_n(work.data() + method.left(), m * (jobu == 'A' ? m : n), static_cast<E*>(u));
    std::copy_n(work.data() + method.right(), n * n, static_cast<E*>(vt));
  });
}

int cusolverDnXgesvdp_bufferSize(void*, void*, int, int, Index, Index, int, void*, Index, int, void*, int, void*, Index, int, void*, Index,
                                 int, Size* device, Size* host) {
  return sizes(device, host);
}

// Every other call reports a perturbation, and then spoils its input and its results.
int cusolverDnXgesvdp(void*, void*, int jobz, int econ, Index m, Index n, int type, void* a, Index lda, int type_s, double* s, int type_u,
                      void* u, Index ldu, int type_v, void* v, Index ldv, int computed, void* device, Size device_bytes, void* host,
                      Size host_bytes, int* info, double* perturbation) {
  const signed char job = econ ? 'S' : 'A';
  require(jobz == 1);
  cusolverDnXgesvd(nullptr, nullptr, job, job, m, n, type, a, lda, type_s, s, type_u, u, ldu, type_v, v, ldv, computed, device,
                   device_bytes, host, host_bytes, info);
  *perturbation = polar_calls++ % 2 * 1e-9;
  if (*perturbation) s[0] = *static_cast<double*>(a) = 5;
  return typed(type, [&]<class E>(E) {
    const std::vector<E> adjoint(static_cast<E*>(v), static_cast<E*>(v) + n * n);
    for (Index i = 0; i < n * n; ++i) static_cast<E*>(v)[i] = conjugate(adjoint[i / n + i % n * n]);
  });
}

int cusolverDnXgeqrf_bufferSize(void*, void*, Index, Index, int, void*, Index, int, void*, int, Size* device, Size* host) {
  return sizes(device, host);
}

int cusolverDnXgeqrf(void*, void*, Index m, Index n, int type, void* a, Index lda, int type_tau, void* tau, int computed, void* device,
                     Size device_bytes, void* host, Size host_bytes, int* info) {
  require(lda == m && type_tau == type && computed == type), use(device, device_bytes, host, host_bytes, info);
  return typed(type, [&]<class E>(E) {
    const Qr<Basis::none, true> method{m, n};
    auto work = loaded<E>(method, a);
    method.run(work.data());
    std::copy_n(work.data(), m * n, static_cast<E*>(a)), std::copy_n(work.data() + method.tau(), method.count(), static_cast<E*>(tau));
  });
}

int cusolverDnXgetrf_bufferSize(void*, void*, Index, Index, int, void*, Index, int, Size* device, Size* host) { return sizes(device, host); }

int cusolverDnXgetrf(void*, void*, Index m, Index n, int type, void* a, Index lda, Index* pivots, int computed, void* device,
                     Size device_bytes, void* host, Size host_bytes, int* info) {
  require(lda == m && computed == type), use(device, device_bytes, host, host_bytes, info);
  return typed(type, [&]<class E>(E) {
    const Lu method{m, n};
    auto work = loaded<E>(method, a);
    method.run(work.data()), std::copy_n(work.data(), m * n, static_cast<E*>(a));
    for (Index k = 0; k < method.count(); ++k) pivots[k] = real(work[method.pivots() + k]) + 1;
  });
}

static int getrf_batched(int type, int n, void** each, int lda, int* pivots, int* info, int count) {
  std::vector<Index> wide(n);
  char device[on_device], host[on_host];
  for (int i = 0; i < count; ++i) {
    cusolverDnXgetrf(nullptr, nullptr, n, n, type, each[i], lda, wide.data(), type, device, on_device, host, on_host, info + i);
    std::copy(wide.begin(), wide.end(), pivots + i * n);
  }
  return 0;
}

int cublasDgetrfBatched(void*, int n, void** each, int lda, int* pivots, int* info, int count) {
  return getrf_batched(real_64, n, each, lda, pivots, info, count);
}

int cublasZgetrfBatched(void*, int n, void** each, int lda, int* pivots, int* info, int count) {
  return getrf_batched(complex_64, n, each, lda, pivots, info, count);
}

int cusolverDnDorgqr_bufferSize(void*, int, int, int, void*, int, void*, int* lwork) { return *lwork = 7, 0; }
int cusolverDnZungqr_bufferSize(void*, int, int, int, void*, int, void*, int* lwork) { return *lwork = 7, 0; }

int cusolverDnDorgqr(void*, int m, int n, int k, double* a, int lda, double* tau, double* work, int lwork, int* info) {
  return orgqr(m, n, k, a, lda, tau, work, lwork, info);
}

int cusolverDnZungqr(void*, int m, int n, int k, void* a, int lda, void* tau, void* work, int lwork, int* info) {
  using Z = Complex<double>*;
  return orgqr(m, n, k, Z(a), lda, Z(tau), Z(work), lwork, info);
}

int cublasDtrsm_v2_64(void*, int side, int uplo, int trans, int diag, Index m, Index n, double* alpha, double* a, Index lda, double* b, Index ldb) {
  return trsm(side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb);
}

int cublasZtrsm_v2_64(void*, int side, int uplo, int trans, int diag, Index m, Index n, void* alpha, void* a, Index lda, void* b, Index ldb) {
  using Z = Complex<double>*;
  return trsm(side, uplo, trans, diag, m, n, Z(alpha), Z(a), lda, Z(b), ldb);
}
}
