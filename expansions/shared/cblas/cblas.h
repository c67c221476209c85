// A CBLAS library, opened by its path. Linking would need headers that wheels lack, and would mix up the functions
// of two libraries in one program, since they have the same names.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <initializer_list>
#include <string>

#pragma GCC visibility push(hidden)
namespace libnodes {

// Limits how many threads are inside the library at once. OpenBLAS has a fixed number of buffers, and corrupts its
// table if more threads enter. So a thread takes one of the process's slots for each call, and waits while none is
// free. A count of 0 means no limit.
class Admission {
 public:
  explicit Admission(int count) {
    if (count > 0) take(std::min(count, Process::most_blas_slots));
  }
  Admission(const Admission&) = delete;
  ~Admission() {
    if (slot) slot->store(false, std::memory_order_release);
  }

 private:
  std::atomic<bool>* slot = nullptr;

  // A thread tries its previous slot first, so that the slot's cache line stays on its core.
  void take(int count) {
    static thread_local int usual = 0;
    for (int at = usual;; usleep(50))
      for (int tried = 0; tried < count; ++tried, ++at) {
        if (at >= count) at = 0;
        std::atomic<bool>& is_taken = process->blas_slots[at].is_taken;
        if (is_taken.load(std::memory_order_relaxed) || is_taken.exchange(true, std::memory_order_acquire)) continue;
        usual = at, slot = &is_taken;
        return;
      }
  }
};

class Cblas {
 public:
  // Functions are named prefix + "cblas_dgemm" + suffix. `wide` says that they take 64-bit integers.
  Cblas(const char* path, const char* prefix, const char* suffix, bool wide, int most_callers = 0) : wide(wide), most_callers(most_callers) {
    // The library is never closed, since its threads outlive any one program.
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) error = dlerror();
    else bind(prefix, suffix);
  }

  // Opens MKL on GCC's OpenMP runtime. By default MKL starts a second runtime, which competes with GCC's and has given
  // wrong results. `parts` are files that MKL loads later. They are checked now, since MKL ends the process if one is
  // missing.
  static Cblas* open_mkl(const char* path, std::initializer_list<const char*> parts = {}) {
    auto* mkl = new Cblas(path, "", "_64", true);
    if (!mkl->library) return mkl;
    for (const char* part : parts)
      if (access(part, R_OK)) {
        mkl->error = std::string(part) + ": " + std::strerror(errno);
        return mkl;
      }
#if defined(__GNUC__) && !defined(__clang__) && !defined(__INTEL_COMPILER)
    constexpr int gnu_threads = 3;
    if (!std::getenv("MKL_THREADING_LAYER")) mkl->call<int>(mkl->symbol("MKL_Set_Threading_Layer"), gnu_threads);
#endif
    if (!mkl->error.empty()) {  // MKL before 2023 has no _64 functions; the environment sets the width of its integers.
      const char* layer = std::getenv("MKL_INTERFACE_LAYER");
      mkl->wide = layer && std::strstr(layer, "ILP64");
      mkl->error.clear();
      mkl->bind("", "");
    }
    return mkl;
  }

  // Returns the Cblas in a program's state. Throws if its library could not be loaded.
  static const Cblas& of(const void* state_field) {
    const auto& blas = *static_cast<const Cblas*>(state_field);
    if (!blas.error.empty()) throw std::runtime_error("cannot load the BLAS library: " + blas.error);
    return blas;
  }

  template <class T>
  void operator()(const Gemm<T>& g) const {
    const Admission admission = admit();
    if (wide) return run<Index>(g);
    if ((g.m | g.n | g.k | g.lda | g.ldb | g.ldc) > INT_MAX)
      throw std::overflow_error("a size or stride exceeds the 32-bit integers of this BLAS; use a 64-bit build");
    run<int>(g);
  }

  bool is_wide() const { return wide; }

  // Waits until this thread may enter the library. Keep the result alive during each call of the library.
  Admission admit() const { return Admission(most_callers); }

  // Looks up a routine of LAPACK or the BLAS that has Fortran's calling convention, such as "dgesv".
  void* fortran(const char* routine) const {
    for (const char* ending : {"_", ""}) {  // Fortran's underscore comes before OpenBLAS's suffix, but not MKL's.
      char name[128];
      std::snprintf(name, sizeof name, "%s%s%s%s", prefix, routine, ending, suffix);
      if (void* address = dlsym(library, name)) return address;
    }
    throw std::runtime_error(std::string("this BLAS library was built without LAPACK's ") + routine);
  }

 private:
  struct Routines {
    void *gemm, *gemv, *dot, *conjugated_dot;
  };
  static constexpr int column_major = 102;

  void* library = nullptr;
  bool wide;
  int most_callers;
  std::string error;
  Routines routines[4] = {};  // s, d, c, z
  const char *prefix = "", *suffix = "";

  void* symbol(const char* name) {
    void* address = dlsym(library, name);
    if (!address) error = dlerror();
    return address;
  }

  __attribute__((cold)) void bind(const char* prefix, const char* suffix) {
    for (int type = 0; type < 4; ++type) {
      const auto find = [&](const char* routine) {
        char name[128];
        std::snprintf(name, sizeof name, "%scblas_%c%s%s", prefix, "sdcz"[type], routine, suffix);
        return symbol(name);
      };
      routines[type] = {find("gemm"), find("gemv"), find(type < 2 ? "dot" : "dotu_sub"), find(type < 2 ? "dot" : "dotc_sub")};
    }
    this->prefix = prefix, this->suffix = suffix;
  }

  template <class Result, class... Arguments>
  static Result call(void* function, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  static int code(Op op) { return 111 + int(op); }

  // CBLAS takes complex scalars by address.
  template <class T>
  static auto pass(const T& scalar) {
    if constexpr (is_complex<T>) return &scalar;
    else return scalar;
  }

  // Runs a GEMM as a dot product or a GEMV where its shape and conjugations allow.
  template <class Int, class T>
  void run(const Gemm<T>& g) const {
    const Routines& r = routines[is_complex<T> ? 2 + (sizeof(T) == 16) : sizeof(T) == 8];
    const Int m = g.m, n = g.n, k = g.k, lda = g.lda, ldb = g.ldb, ldc = g.ldc;
    const Int step_a = g.op_a == Op::N ? lda : 1, step_b = g.op_b == Op::N ? 1 : ldb;  // Along k.
    const bool conj_a = g.op_a == Op::C, conj_b = g.op_b == Op::C;
    if (m == 1 && n == 1) {
      void* dot = conj_a != conj_b ? r.conjugated_dot : r.dot;
      T result;
      if constexpr (is_complex<T>) {
        call<void>(dot, k, g.a, step_a, g.b, step_b, &result);
        if (conj_b) result = std::conj(result);
      } else {
        result = call<T>(dot, k, g.a, step_a, g.b, step_b);
      }
      host::update(*g.c, g.alpha, result, g.beta);
    } else if (n == 1 && !conj_b) {
      const bool stored = g.op_a == Op::N;
      call<void>(r.gemv, column_major, code(g.op_a), stored ? m : k, stored ? k : m, pass(g.alpha), g.a, lda, g.b, step_b,
                 pass(g.beta), g.c, Int(1));
    } else if (m == 1 && !conj_a && !conj_b) {
      const bool stored = g.op_b == Op::N;
      call<void>(r.gemv, column_major, code(stored ? Op::T : Op::N), stored ? k : n, stored ? n : k, pass(g.alpha), g.b, ldb,
                 g.a, step_a, pass(g.beta), g.c, ldc);
    } else {
      call<void>(r.gemm, column_major, code(g.op_a), code(g.op_b), m, n, k, pass(g.alpha), g.a, lda, g.b, ldb, pass(g.beta),
                 g.c, ldc);
    }
  }
};

}  // namespace libnodes
#pragma GCC visibility pop
