// Calls cuBLAS 12 or later and rocBLAS 4.3 or later. They are opened by path, since a toolkit may lack the headers and
// a wheel cannot be linked by name. Include engine.h and vendors.h first.
#pragma once

#include <algorithm>
#include <mutex>

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// A program's handle. It is made on first use, where a failure can be reported.
template <class Vendor>
class Blas {
 public:
  std::mutex in_use;  // The nodes of a parallel map share the handle, and its stream.

  explicit Blas(const char* path) : path(path) {}
  ~Blas() {
    if (handle) reinterpret_cast<int (*)(void*)>(destroy.address)(handle);
  }

  void set_stream(void* stream) {
    if (!handle) open();
    call(bind_stream, handle, stream);
  }

  template <class T>
  void gemm(const Gemm<T>& g, const Loop& batch) const {
    constexpr int data = Vendor::data[type_of<T>()];
    if (batch.extent == 1) {
      const auto up_to_c = [&](auto... rest) { multiply(gemm_single, g, g.a, data, g.lda, g.b, data, g.ldb, &g.beta, g.c, data, g.ldc, rest...); };
      if constexpr (Vendor::has_separate_result) up_to_c(g.c, data, g.ldc);
      else up_to_c();
      return;
    }
    const Index most = is_half<T> ? Vendor::most_halves : Index(1) << 30;
    for (Index done = 0; done < batch.extent; done += most) {
      T* const c = g.c + done * batch.out;
      const auto up_to_c = [&](auto... rest) {
        multiply(gemm_strided, g, g.a + done * batch.a, data, g.lda, batch.a, g.b + done * batch.b, data, g.ldb, batch.b, &g.beta, c, data,
                 g.ldc, batch.out, rest...);
      };
      const Index count = std::min(most, batch.extent - done);
      if constexpr (Vendor::has_separate_result) up_to_c(c, data, g.ldc, batch.out, count);
      else up_to_c(count);
    }
  }

  // Tries to run a GEMM together with its epilogue, and returns whether it did. Only Cublas in cublas_lt.h can.
  template <class T>
  bool gemm_with(const Gemm<T>&, const Epilogue<T>&, Device&, void*) {
    return false;
  }

 private:
  struct Function {
    const char* name;
    void* address = nullptr;
  };

  const char* path;
  void* handle = nullptr;
  Function create{Vendor::create}, destroy{Vendor::destroy}, bind_stream{Vendor::set_stream}, set_mode{Vendor::set_mode},
      status_string{Vendor::status_string}, gemm_single{Vendor::gemm}, gemm_strided{Vendor::gemm_strided};

  void open() {
    for (Function* function : {&create, &set_mode, &destroy, &bind_stream, &status_string, &gemm_single, &gemm_strided})
      function->address = find_symbol(path, function->name);
    void* made = nullptr;
    const auto attempt = reinterpret_cast<int (*)(void**)>(create.address);
    // A handle needs GPU memory. If the pools of CuPy or PyTorch hold it all, free some and try again.
    if (attempt(&made)) process->make_room(), call(create, &made);
    handle = made;
    call(set_mode, handle, Vendor::mode);
  }

  // `operands` are the arguments between alpha and the compute type. They are a pack, since tuples are slow to compile.
  template <class T, class... Operands>
  void multiply(const Function& function, const Gemm<T>& g, Operands... operands) const {
    const int op_a = Vendor::operations[int(g.op_a)], op_b = Vendor::operations[int(g.op_b)], compute = Vendor::compute[type_of<T>()];
    Vendor::with_default_algorithm(
        [&](auto... algorithm) { call(function, handle, op_a, op_b, g.m, g.n, g.k, &g.alpha, operands..., compute, algorithm...); });
  }

  // The arguments must have the widths of the function's parameters.
  template <class... Arguments>
  void call(const Function& function, Arguments... arguments) const {
    const int status = reinterpret_cast<int (*)(Arguments...)>(function.address)(arguments...);
    if (status == Vendor::allocation_failed) throw OutOfMemory(Vendor::no_room);
    const auto describe = reinterpret_cast<const char* (*)(int)>(status_string.address);
    if (status) throw std::runtime_error(std::string(function.name) + " failed: " + describe(status));
  }
};

// The engine for a GPU BLAS. The lock is its first base, so that it is taken before the device is opened.
template <class Library>
class BlasEngine : std::unique_lock<std::mutex>, public Kernels {
 public:
  BlasEngine(void* library, void* runtime, void* stream)
      : unique_lock(static_cast<Library*>(library)->in_use), Kernels(runtime, stream), blas(*static_cast<Library*>(library)) {
    blas.set_stream(stream);
  }

  // The longest loop that moves forward in every operand becomes a strided batch; the host runs the others.
  template <class T>
  void gemm(const Gemm<T>& first, LoopList nest, LoopList summed) const {
    const Loops loops(nest), sums(summed);
    int longest = loops.count;
    for (int i = 0; i < loops.count; ++i)
      if ((loops[i].out | loops[i].a | loops[i].b) >= 0 && loops[i].extent > loops[longest].extent) longest = i;
    const Loops rest = loops.without(longest);
    Cursor cursor(rest, 0);
    do first.at(cursor).accumulate(sums, [&](const Gemm<T>& g) { blas.gemm(g, loops[longest]); });
    while (cursor.next());
  }

  template <class T>
  void gemm(const Gemm<T>& first, LoopList nest, LoopList summed, const Epilogue<T>& epilogue) const {
    const bool is_single = Loops(nest).count + Loops(summed).count == 0;
    if (!(is_single && blas.gemm_with(first, epilogue, device, stream))) gemm(first, nest, summed), finish(epilogue);
  }

 private:
  Library& blas;
};

using Rocblas = Blas<Amd>;
using RocblasEngine = BlasEngine<Rocblas>;

}  // namespace libnodes::cuda
#pragma GCC visibility pop
