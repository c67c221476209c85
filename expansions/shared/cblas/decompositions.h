// Runs the decompositions of dense/ with the LAPACK in a CBLAS library, on the same workspace layouts.
#pragma once

#include "../dense/host.h"
#include "cblas.h"

#pragma GCC visibility push(hidden)
namespace libnodes::lapack {

using dense::Basis;

// A LAPACK routine for double or Complex<double>. Its arguments are strings, sizes and pointers, and it passes the sizes
// by address, as Fortran expects.
template <class E>
class Routine {
 public:
  Routine(const Cblas& library, const char* of_reals, const char* of_complexes)
      : library(library), address(library.fortran(dense::has_parts<E> ? of_complexes : of_reals)) {}

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    const Admission admission = library.admit();
    // Fortran takes the lengths of string arguments last. A routine with fewer strings ignores the extra lengths.
    reinterpret_cast<void (*)(Pointer<Arguments>..., std::size_t, std::size_t, std::size_t, std::size_t)>(address)(
        pointer(passed(arguments))..., 1, 1, 1, 1);
  }

  // Calls the routine with `info` appended. Throws if `info` is negative, and returns false if it is positive and
  // `must_converge` is set.
  template <class... Arguments>
  bool with_info(bool must_converge, Arguments... arguments) const {
    Index info = 0;
    (*this)(arguments..., &info);
    if (integer(&info, 0) < 0) throw std::runtime_error("LAPACK refused its argument " + std::to_string(-integer(&info, 0)));
    return !must_converge || info == 0;
  }

  // Reads element i of an integer array that the library wrote with its own integer width.
  Index integer(const Index* array, Index i) const {
    return library.is_wide() ? array[i] : native::get<int>(reinterpret_cast<const char*>(array) + i * sizeof(int));
  }

  // Throws if a size does not fit the library's integers. Workspace sizes are checked too, since the library's own
  // computation of them may overflow.
  void require(double size) const {
    if (!library.is_wide() && size > INT_MAX)
      throw std::overflow_error("a size or a workspace exceeds the 32-bit integers of this LAPACK; use a 64-bit build");
  }

 private:
  template <class>
  using Pointer = const void*;
  union Integer {
    Index wide;
    int narrow;
  };

  const Cblas& library;
  void* address;

  Integer passed(Index size) const { return require(size), library.is_wide() ? Integer{.wide = size} : Integer{.narrow = int(size)}; }
  static const void* passed(const void* given) { return given; }
  static const void* pointer(const Integer& size) { return &size; }
  static const void* pointer(const void* given) { return given; }
};

// A work array of a routine. It starts with size -1, which makes the first call a workspace query.
template <class T>
struct Work {
  Index size = -1;
  dense::Workspace<T> memory = dense::workspace<T>(1);

  T* get() const { return memory.get(); }
  void resize(double count) { memory = dense::workspace<T>(size = std::max(1.0, count)); }
};

// Converts `count` doubles to elements in place. LAPACK writes eigenvalues and singular values as doubles, where a
// complex workspace has a complex element for each.
template <class E>
void spread(Index count, E* values) {
  for (Index i = count - 1; dense::has_parts<E> && i >= 0; --i)
    values[i] = dense::from_real<E>(native::get<double>(reinterpret_cast<const double*>(values) + i));
}

// Holds one thread's routines and work arrays, which it reuses for all its matrices. The matrices must not be empty.
template <class Method, class E>
struct Solver;

// Libraries treat infinities and NaN differently, and may not terminate. Such a matrix goes to our own loops instead.
template <class Method, class E>
bool is_finite(const Method& method, E* a) { return method.largest(a) <= dense::greatest; }

// Whether any nonzero element is near underflow or overflow, or is not finite.
template <class E>
bool has_extremes(Index count, const E* x, Index stride) {
  for (Index i = 0; i < count; ++i)
    if (const double size = dense::magnitude(x[i * stride]); size != 0 && !(size > 0x1p-1000 && size < 0x1p1000)) return true;
  return false;
}

template <bool has_vectors, class E>
struct Solver<dense::Eigh<has_vectors>, E> {
  const dense::Eigh<has_vectors> method;
  const Routine<E> syevd;
  Work<E> work;
  Work<double> reals;
  Work<Index> integers;

  Solver(const Cblas& library, dense::Eigh<has_vectors> method, E* a) : method(method), syevd(library, "dsyevd", "zheevd") {
    syevd.require(has_vectors ? 1 + (6 + 2.0 * method.n) * method.n : 0);
    *reals.get() = 0;
    call(a);
    work.resize(dense::real(*work.get())), reals.resize(*reals.get()), integers.resize(syevd.integer(integers.get(), 0));
  }

  bool run(E* a) { return is_finite(method, a) ? call(a) && (spread(method.n, a + method.values()), true) : method.run(a); }

  bool call(E* a) {
    const auto with = [&](auto... arrays) {
      return syevd.with_info(true, has_vectors ? "V" : "N", "L", method.n, a, method.n, a + method.values(), arrays...);
    };
    if constexpr (dense::has_parts<E>) return with(work.get(), work.size, reals.get(), reals.size, integers.get(), integers.size);
    else return with(work.get(), work.size, integers.get(), integers.size);
  }
};

template <Basis basis, class E>
struct Solver<dense::Svd<basis>, E> {
  const dense::Svd<basis> method;
  const Routine<E> gesdd;
  Work<E> work;
  Work<double> reals;
  Work<Index> integers;

  // The real and the integer work array have no workspace query. They get the largest sizes that any version of
  // LAPACK's manual asks for.
  Solver(const Cblas& library, dense::Svd<basis> method, E* a) : method(method), gesdd(library, "dgesdd", "zgesdd") {
    const double m = method.m, n = method.n;
    const double parts = basis == Basis::none ? 7 * n : n * std::max(5 * n + 7, 2 * m + 2 * n + 1);
    gesdd.require(basis == Basis::none ? 10 * n + m : (4 * n + 7) * n + m);
    if constexpr (dense::has_parts<E>) gesdd.require(parts), reals.resize(parts);
    integers.resize(8 * n);
    call(a);
    work.resize(dense::real(*work.get()));
  }

  bool run(E* a) { return is_finite(method, a) ? call(a) && (spread(method.n, a + method.values()), true) : method.run(a); }

  bool call(E* a) {
    const auto with = [&](auto... arrays) {
      const Index m = method.m, n = method.n;
      return gesdd.with_info(true, basis == Basis::none ? "N" : basis == Basis::reduced ? "S" : "A", m, n, a, m,
                             a + method.values(), a + method.left(), m, a + method.right(), n, work.get(), work.size, arrays...);
    };
    if constexpr (dense::has_parts<E>) return with(reals.get(), integers.get());
    else return with(integers.get());
  }
};

template <Basis basis, bool is_raw, class E>
struct Solver<dense::Qr<basis, is_raw>, E> {
  const dense::Qr<basis, is_raw> method;
  const Routine<E> geqrf, orgqr;
  Work<E> work;

  Solver(const Cblas& library, dense::Qr<basis, is_raw> method, E* a)
      : method(method), geqrf(library, "dgeqrf", "zgeqrf"), orgqr(library, "dorgqr", "zungqr") {
    factorise(a);
    const double size = dense::real(*work.get());
    if constexpr (basis != Basis::none) multiply_out(a);
    work.resize(std::max(size, dense::real(*work.get())));
  }

  bool run(E* a) {
    factorise(a);
    if constexpr (basis != Basis::none) std::copy_n(a, method.m * method.count(), a + method.q()), multiply_out(a);
    return true;
  }

  // Whether the diagonal of R suggests a wrong result. MKL's complex reflectors of a subnormal column are NaN.
  bool is_suspect(const E* a) const { return has_extremes(method.count(), a, method.m + 1); }

  void factorise(E* a) { geqrf.with_info(false, method.m, method.n, a, method.m, a + method.tau(), work.get(), work.size); }
  void multiply_out(E* a) {
    orgqr.with_info(false, method.m, method.width(), method.count(), a + method.q(), method.m, a + method.tau(), work.get(), work.size);
  }
};

template <class E>
struct Solver<dense::Lu, E> {
  const dense::Lu method;
  const Routine<E> getrf;
  Work<Index> pivots;

  Solver(const Cblas& library, dense::Lu method, E*) : method(method), getrf(library, "dgetrf", "zgetrf") { pivots.resize(method.count()); }

  bool run(E* a) {
    getrf.with_info(false, method.m, method.n, a, method.m, pivots.get());
    for (Index k = 0; k < method.count(); ++k) a[method.pivots() + k] = dense::constant<E>(getrf.integer(pivots.get(), k) - 1);
    return true;
  }

  // Whether the pivots suggest a wrong result. OpenBLAS does not divide by a subnormal pivot.
  bool is_suspect(const E* a) const { return has_extremes(method.count(), a, method.m + 1); }
};

template <bool is_logarithm, class E>
struct Solver<dense::Det<is_logarithm>, E> {
  const dense::Det<is_logarithm> method;
  Solver<dense::Lu, E> lu;

  Solver(const Cblas& library, dense::Det<is_logarithm> method, E* a) : method(method), lu(library, method.lu(), a) {}
  bool run(E* a) { return lu.run(a), method.finish(a), true; }
  bool is_suspect(const E* a) const { return lu.is_suspect(a); }
};

template <dense::Triangle lower, dense::Triangle upper, dense::Exchanges exchanges, class E>
struct Solver<dense::Substitution<lower, upper, exchanges>, E> {
  using Method = dense::Substitution<lower, upper, exchanges>;
  const Method method;
  const Routine<E> trsm, trsv;

  Solver(const Cblas& library, Method method, E*) : method(method), trsm(library, "dtrsm", "ztrsm"), trsv(library, "dtrsv", "ztrsv") {}

  bool run(E* work) { return run(work, work, method.m, "N"); }

  // `a` is column-major. `operation` is the BLAS letter for the matrix itself, its transpose or its adjoint.
  bool run(E* work, const E* a, Index leading, const char* operation) {
    if (!method.is_valid(work, a, leading + 1)) return false;
    const E one = dense::constant<E>(1);
    const auto solve = [&](dense::Triangle triangle, bool is_lower) {
      const char *part = is_lower == (*operation == 'N') ? "L" : "U", *diagonal = triangle == dense::Triangle::unit ? "U" : "N";
      if (triangle == dense::Triangle::unused) return;
      if (method.n == 1) trsv(part, operation, diagonal, method.m, a, leading, work + method.sides(), Index(1));
      else trsm("L", part, operation, diagonal, method.m, method.n, &one, a, leading, work + method.sides(), method.m);
    };
    method.template exchange<dense::Exchanges::before>(work, 0, method.n);
    solve(lower, true), solve(upper, false);
    method.template exchange<dense::Exchanges::after>(work, 0, method.n);
    return true;
  }
};

// Whether to split the batch among our threads, rather than each matrix among the library's threads.
inline bool shares_batch(Index count, bool is_small, host::Threads threads) {
  const Index cores = omp_get_max_threads();
  return is_small || (threads == host::Threads::openmp && (count % cores == 0 || count >= 8 * cores));
}

// A scope guard that records, after calls on large matrices, that the library's own threads are still spinning.
struct PoolUse {
  bool is_used;

  PoolUse(bool is_small, host::Threads threads) : is_used(!is_small && threads == host::Threads::own_pool) {}
  ~PoolUse() {
    if (is_used) host::OtherPool::note_use();
  }
};

// Runs a batch of the dense::Kernel K with LAPACK, and returns whether every matrix succeeded.
template <class K>
bool decompose(const dense::Job& job, const Cblas& library, host::Threads threads) {
  using E = typename K::template Element<double>;
  using Method = typename K::Method;
  const dense::Problem& problem = job.problem;
  const Method method = K::method(problem);
  if (problem.rows == 0 || problem.columns == 0) return dense::in_lanes<K, 1>(job);
  // Above order 25, syevd and gesdd switch to divide and conquer, for which OpenBLAS wakes its threads.
  const bool is_small = method.m * method.n < 64 * 64 && (Method::inputs == 1 ? !Method::may_fail || method.n <= 25 : method.m < 64);
  const bool parallel = dense::is_worth_threads(job) && shares_batch(job.count(), is_small, threads);
  const PoolUse use(is_small, threads);
  return dense::for_groups<1>(job, parallel, [&] {
    auto memory = dense::workspace<E>(method.workspace_size());
    E* const work = memory.get();
    return [&, work, memory = std::move(memory), solver = Solver<Method, E>(library, method, work)](const dense::Offsets* at) mutable {
      // Use the triangular matrix in place if possible, since a copy would take longer than the solve.
      if constexpr (Method::inputs == 3 && std::is_same_v<typename K::template Type<0>, E>) {
        const dense::Operand& a = problem.operands[0];
        const bool by_columns = a.row == 1 && a.column >= method.m && !a.is_conjugated;
        if (by_columns || (a.column == 1 && a.row >= method.m)) {
          K::template move_all<1, Method::inputs>(problem, at, work);
          const char* const operation = by_columns ? "N" : a.is_conjugated ? "C" : "T";
          return solver.run(work, static_cast<const E*>(a.data) + at->of[0], by_columns ? a.column : a.row, operation) &&
                 (K::store(problem, at, work), true);
        }
      }
      K::load(problem, at, work);
      if (!solver.run(work)) return false;
      // Redo a suspect result with our own loops, which are slow but correct near underflow and overflow. They cannot
      // improve on a matrix that is not finite.
      if constexpr (requires { solver.is_suspect(work); })
        if (solver.is_suspect(work)) {
          K::load(problem, at, work);
          const auto is_finite = [](E x) { return dense::larger(0.0, x) <= dense::greatest; };
          std::all_of(work, work + method.m * method.n, is_finite) ? method.run(work) : solver.run(work);
        }
      return K::store(problem, at, work), true;
    };
  });
}

}  // namespace libnodes::lapack
#pragma GCC visibility pop
