// Calls cuSOLVER, and cuBLAS's batched LU and triangular solves, which are opened by their paths. The numeric constants
// are those of their binary interfaces.
#pragma once

#include <algorithm>
#include <climits>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include "library.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// One of the two libraries, with a program's handle. The handle is made on first use, where a failure can be reported.
class SolverLibrary {
 public:
  using Object = std::unique_ptr<void, int (*)(void*)>;
  struct Interface {
    const char *create, *destroy, *set_stream;
    int allocation_failed;
  };

  SolverLibrary(const char* path, Interface interface) : path(path), interface(interface) {}

  void set_stream(void* stream) {
    if (!handle) handle = create(interface.create, interface.destroy);
    call(interface.set_stream, stream);
  }

  // The arguments must have the widths of the function's parameters.
  template <class... Arguments>
  void invoke(const char* name, Arguments... arguments) {
    void*& function = functions[name];
    if (!function) function = find_symbol(path, name);
    const int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (status == interface.allocation_failed) throw OutOfMemory("cuSOLVER found no room on the GPU");
    if (status) throw std::runtime_error(std::string(name) + " failed with the status " + std::to_string(status));
  }

  // Calls a function with the handle as its first argument.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    invoke(name, handle.get(), arguments...);
  }

  bool has(const char* name) const { return dlsym(dlopen(path, RTLD_NOW | RTLD_LOCAL), name); }

  Object create(const char* create, const char* destroy) {
    const auto deleter = reinterpret_cast<int (*)(void*)>(find_symbol(path, destroy));
    void* made = nullptr;
    try {
      invoke(create, &made);
    // A handle needs GPU memory, and CuPy or PyTorch may be caching all that is free.
    } catch (const std::exception&) {
      process->make_room(), invoke(create, &made);
    }
    return {made, deleter};
  }

 private:
  const char* path;
  Interface interface;
  Object handle{nullptr, nullptr};
  std::map<std::string, void*> functions;
};

// `around(a, b)(c)` are a routine's arguments: a and b come before its workspaces, and c after them.
template <class... Before>
auto around(Before... before) {
  return [=](auto... after) { return std::pair(std::make_tuple(before...), std::make_tuple(after...)); };
}

class Cusolver final : public DenseSolver {
 public:
  Cusolver(const char* cusolver_path, const char* cublas_path)
      : cusolver(cusolver_path, {"cusolverDnCreate", "cusolverDnDestroy", "cusolverDnSetStream", 2}),
        cublas(cublas_path, {"cublasCreate_v2", "cublasDestroy_v2", "cublasSetStream_v2", 3}) {}

  void factorise(const DenseSystems& s, Device& device, void* stream) override {
    const std::lock_guard lock(in_use);
    (is_batched(s) && !s.is_cholesky ? cublas : cusolver).set_stream(stream);
    if (!is_batched(s)) return factorise_one_by_one(s, device, stream);
    const int n = s.order;
    in_batches(s, [&](Index first, int count, int* pivots) {
      if (s.is_cholesky)
        cusolver.call(s.is_complex ? "cusolverDnZpotrfBatched" : "cusolverDnDpotrfBatched", lower, n, s.each_a + first, n,
                      s.statuses + first, count);
      else
        cublas.call(s.is_complex ? "cublasZgetrfBatched" : "cublasDgetrfBatched", n, s.each_a + first, n, pivots,
                    s.statuses + first, count);
    });
  }

  // The `info` of getrs only reports bad arguments, which its status does too.
  void solve(const DenseSystems& s, void* stream) override {
    const std::lock_guard lock(in_use);
    (is_batched(s) ? cublas : cusolver).set_stream(stream);
    if (is_batched(s))
      return in_batches(s, [&](Index first, int count, int* pivots) {
        int n = s.order, info = 0;
        cublas.call(s.is_complex ? "cublasZgetrsBatched" : "cublasDgetrsBatched", as_stored, n, int(s.columns),
                    s.each_a + first, n, pivots, s.each_b + first, n, &info, count);
      });
    const Index n = s.order;
    for (Index i = 0; i < s.count; ++i)
      cusolver.call("cusolverDnXgetrs", defaults(), as_stored, n, s.columns, type(s), s.a + i * n * column_bytes(s), n,
                    s.pivots + i * n, type(s), s.b + i * s.columns * column_bytes(s), n, s.statuses + i);
  }

  void eigh(const Workspaces& w, Index n, bool has_vectors, Index values) override {
    const int t = type(w);
    for (Index i = 0; i < w.count; ++i)
      run(w, i, "cusolverDnXsyevd", around(int(has_vectors), lower, n, t, w.at(i), n, real_type, w.at(i, values), t)());
  }

  void svd(const Workspaces& w, Index m, Index n, char job, Index values, Index u, Index vh) override {
    const signed char letter = job;
    const int t = type(w);
    for (Index i = 0; i < w.count; ++i)
      run(w, i, "cusolverDnXgesvd", around(letter, letter, m, n, t, w.at(i), m, real_type, w.at(i, values), t, w.at(i, u), m, t, w.at(i, vh), n, t)());
  }

  bool svd_by_polar(const Workspaces& w, Index m, Index n, bool is_reduced, Index values, Index u, Index v) override {
    const int t = type(w);
    double perturbation = 0;
    try {
      for (Index i = 0; i < w.count && perturbation == 0; ++i) {
        const auto then = around(with_vectors, int(is_reduced), m, n, t, w.at(i), m, real_type, w.at(i, values), t, w.at(i, u), m, t, w.at(i, v), n, t);
        run(w, i, "cusolverDnXgesvdp", then(&perturbation), then());
      }
    } catch (const std::runtime_error&) {  // It fails for some singular matrices, such as one of zeros.
      return false;
    }
    return perturbation == 0;
  }

  void qr(const Workspaces& w, Index m, Index n, Index tau) override {
    const int t = type(w);
    for (Index i = 0; i < w.count; ++i) run(w, i, "cusolverDnXgeqrf", around(m, n, t, w.at(i), m, t, w.at(i, tau), t)());
  }

  void lu(const Workspaces& w, Index m, Index n, Index pivots) override {
    const int t = type(w);
    for (Index i = 0; i < w.count; ++i)
      run(w, i, "cusolverDnXgetrf", around(m, n, t, w.at(i), m, w.at(i, pivots), t)(), around(m, n, t, w.at(i), m, t)());
  }

  // cusolverDnXsyevBatched came with CUDA 12.6.
  bool has_batched_eigh() override {
    static const bool is_there = cusolver.has("cusolverDnXsyevBatched");
    return is_there;
  }

  // The routine's workspace can be many times as large as the matrices, and it counts their elements in 32 bits.
  void batched_eigh(const Workspaces& w, const PackedMatrices& a, bool has_vectors) override {
    const Index n = a.order, part = std::clamp<Index>((1 << 24) / (n * n), 1, 4096);
    const int t = type(w);
    for (Index i = 0; i < w.count; i += part) {
      void* const first = static_cast<char*>(a.first) + i * n * n * (w.is_complex ? 16 : 8);
      run(w, i, "cusolverDnXsyevBatched", around(int(has_vectors), lower, n, t, first, n, real_type, a.values + i * n, t)(std::min(part, w.count - i)));
    }
  }

  void batched_lu(const Workspaces& w, const PackedMatrices& a) override {
    const std::lock_guard lock(in_use);
    cublas.set_stream(w.stream);
    const int n = a.order;
    for (Index first = 0; first < w.count; first += longest_batch)
      cublas.call(w.is_complex ? "cublasZgetrfBatched" : "cublasDgetrfBatched", n, a.each + first, n, a.pivots + first * n,
                  w.statuses + first, int(std::min(longest_batch, w.count - first)));
  }

  // Forms Q from the reflectors of geqrf. orgqr has no 64-bit form.
  void multiply_out(const Workspaces& w, Index rows, Index columns, Index count, Index q, Index tau) override {
    const std::lock_guard lock(in_use);
    cusolver.set_stream(w.stream);
    require_narrow(rows * columns);
    const int m = rows, n = columns, k = count;
    int size = 0;
    cusolver.call(w.is_complex ? "cusolverDnZungqr_bufferSize" : "cusolverDnDorgqr_bufferSize", m, n, k, w.at(0, q), m, w.at(0, tau), &size);
    if (size < 0) require_narrow(Index(INT_MAX) + 1);
    const Scratch workspace(w, std::size_t(size) * (w.is_complex ? 16 : 8));
    for (Index i = 0; i < w.count; ++i)
      cusolver.call(w.is_complex ? "cusolverDnZungqr" : "cusolverDnDorgqr", m, n, k, w.at(i, q), m, w.at(i, tau), workspace.memory, size,
                    w.statuses + i);
  }

  void substitute(const Workspaces& w, Index m, Index n, bool is_lower, bool is_unit, Index sides) override {
    const std::lock_guard lock(in_use);
    cublas.set_stream(w.stream);
    alignas(16) const double one[2] = {1, 0};
    for (Index i = 0; i < w.count; ++i)
      cublas.call(w.is_complex ? "cublasZtrsm_v2_64" : "cublasDtrsm_v2_64", on_the_left, int(!is_lower), as_stored, int(is_unit), m, n,
                  one + 0, w.at(i), m, w.at(i, sides), m);
  }

 private:
  // A workspace from the process's memory pool.
  struct Scratch {
    const Workspaces& owner;
    void* const memory;

    Scratch(const Workspaces& w, std::size_t bytes) : owner(w), memory(w.device.allocate(std::max<std::size_t>(bytes, 1), 1, w.stream)) {}
    Scratch(const Scratch&) = delete;
    ~Scratch() { owner.device.release(memory, owner.stream); }
  };

  static constexpr int on_the_left = 0, real_type = 1, with_vectors = 1;
  static constexpr int lower = 0, as_stored = 0;
  static constexpr Index longest_batch = 65535;

  std::mutex in_use;  // The nodes of a parallel map share the handles, and their streams.
  SolverLibrary cusolver, cublas;
  SolverLibrary::Object parameters{nullptr, nullptr};
  std::vector<char> host_workspace;

  void* defaults() {
    if (!parameters) parameters = cusolver.create("cusolverDnCreateParams", "cusolverDnDestroyParams");
    return parameters.get();
  }

  template <class Matrices>
  static int type(const Matrices& x) {
    return x.is_complex ? 5 : 1;
  }

  static Index column_bytes(const DenseSystems& s) { return s.order * (s.is_complex ? 16 : 8); }

  // The batched functions suit only small matrices, since they give each few threads and count in 32 bits.
  static bool is_batched(const DenseSystems& s) {
    return s.count > 1 && s.order <= std::min<Index>(64 * s.count, 1024) && s.columns <= longest_batch;
  }

  template <class Body>
  static void in_batches(const DenseSystems& s, Body body) {
    for (Index first = 0; first < s.count; first += longest_batch)
      body(first, int(std::min(longest_batch, s.count - first)), reinterpret_cast<int*>(s.pivots + first * s.order));
  }

  static void require_narrow(Index size) {
    if (size > INT_MAX) throw std::overflow_error("a matrix or a workspace exceeds the 32-bit integers of cuSOLVER's orgqr");
  }

  // Asks a routine with 64-bit sizes for the size of its workspaces, and calls it. The two calls may differ in their arguments.
  template <class Given, class Asked>
  void run(const Workspaces& w, Index matrix, const char* name, Given given, Asked asked) {
    const std::lock_guard lock(in_use);
    cusolver.set_stream(w.stream);
    const auto call = [&](const std::string& function, auto arguments, auto... workspaces) {
      std::apply([&](auto... all) { cusolver.call(function.c_str(), defaults(), all...); },
                 std::tuple_cat(arguments.first, std::make_tuple(workspaces...), arguments.second));
    };
    std::size_t bytes = 0, host_bytes = 0;
    call(std::string(name) + "_bufferSize", asked, &bytes, &host_bytes);
    const Scratch workspace(w, bytes);
    if (host_workspace.size() < host_bytes) host_workspace.resize(host_bytes);
    call(name, given, workspace.memory, bytes, host_workspace.data(), host_bytes, w.statuses + matrix);
  }

  template <class Given>
  void run(const Workspaces& w, Index matrix, const char* name, Given given) {
    run(w, matrix, name, given, given);
  }

  void factorise_one_by_one(const DenseSystems& s, Device& device, void* stream) {
    const Index n = s.order;
    const int t = type(s);
    std::size_t bytes = 0, host_bytes = 0;
    if (s.is_cholesky) cusolver.call("cusolverDnXpotrf_bufferSize", defaults(), lower, n, t, s.a, n, t, &bytes, &host_bytes);
    else cusolver.call("cusolverDnXgetrf_bufferSize", defaults(), n, n, t, s.a, n, t, &bytes, &host_bytes);
    const auto release = [&](void* memory) { device.release(memory, stream); };
    const std::unique_ptr<void, decltype(release)> workspace(device.allocate(bytes, 1, stream), release);
    if (host_workspace.size() < host_bytes) host_workspace.resize(host_bytes);
    for (Index i = 0; i < s.count; ++i) {
      char* const a = s.a + i * n * column_bytes(s);
      if (s.is_cholesky)
        cusolver.call("cusolverDnXpotrf", defaults(), lower, n, t, a, n, t, workspace.get(), bytes, host_workspace.data(),
                      host_bytes, s.statuses + i);
      else
        cusolver.call("cusolverDnXgetrf", defaults(), n, n, t, a, n, s.pivots + i * n, t, workspace.get(), bytes,
                      host_workspace.data(), host_bytes, s.statuses + i);
    }
  }
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
