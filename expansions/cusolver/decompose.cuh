// Runs the decompositions of dense/ with cuSOLVER, on the same workspace layouts. Elementwise kernels prepare the
// inputs and convert the results.
#pragma once

#include "../cuda/solvers/decompose.cuh"
#include "library.h"

namespace libnodes::cuda::with_cusolver {

template <class K>
struct Batch {
  using E = typename K::template Element<double>;

  Problems problems;
  typename K::Method method;
  Index count, pitch;
  // After each workspace there is room for the real values or pivots that the library writes densely.
  E* elements;
  unsigned long long* largest;  // The bits of each matrix's greatest magnitude.
  int *statuses, *has_failed;
  PackedMatrices packed{};

  __device__ E* of(Index matrix) const { return elements + matrix * pitch; }
  __device__ double size(Index matrix) const { return dense::reinterpreted<double>(largest[matrix]); }

  template <class T>
  __device__ T& written(Index matrix, Index i) const { return reinterpret_cast<T*>(of(matrix) + method.workspace_size())[i]; }

  // Returns the factor that brings an extreme matrix into range, since the library need not scale it. A large real
  // matrix is left alone unless the routine squares it, so that it keeps its small elements.
  __device__ dense::Scale<double> scale(Index matrix, bool is_squared) const {
    const double x = size(matrix);
    const bool is_extreme = is_squared ? x < 0x1p-100 || (x > 0x1p100 && x <= dense::greatest)
                                       : x < 0x1p-400 || (x > 0x1p400 && x <= dense::greatest && K::is_complex);
    return dense::Scale<double>(is_extreme ? x : 1);
  }
};

template <class K, class Step>
struct Elements {
  Batch<K> batch;
  Index rows, columns;
};

template <class K, class Step>
__global__ void __launch_bounds__(block_threads) in_elements(const __grid_constant__ Elements<K, Step> work) {
  const Index position = Index(blockIdx.x) * block_threads + threadIdx.x, column = position / work.rows, matrix = column / work.columns;
  if (matrix < work.batch.count) Step::run(work.batch, matrix, position - column * work.rows, column - matrix * work.columns);
}

template <class Step, class K>
void launch(const Queue& queue, const Batch<K>& batch, Index rows = 1, Index columns = 1) {
  const Index blocks = ceil_div(batch.count * rows * columns, block_threads);
  if (blocks) queue.launch(in_elements<K, Step>, blocks, Elements<K, Step>{batch, rows, columns});
}

// A step is a kernel that runs once for each element (i, j) of each matrix.
#define LIBNODES_STEP template <class K> __device__ static void run(const Batch<K>& b, Index matrix, Index i, Index j)

template <int k>
struct Move {
  LIBNODES_STEP {
    const dense::Offsets at = b.problems[matrix];
    K::template move<k>(b.problems.first.operands[k], &at, b.method.slot(k), b.of(matrix), i, j);
  }
};

template <int k, int end, class K>
void move_all(const Queue& queue, const Batch<K>& batch) {
  if constexpr (k < end) {
    if constexpr (!std::is_void_v<typename K::template Type<k>>) launch<Move<k>>(queue, batch, batch.method.slot(k).rows, batch.method.slot(k).columns);
    move_all<k + 1, end>(queue, batch);
  }
}

// Finds each matrix's greatest magnitude, and flags a number that is not finite. It also clears the unused parts of a
// Hermitian matrix.
template <bool is_hermitian>
struct Measure {
  LIBNODES_STEP {
    using E = typename Batch<K>::E;
    E& x = b.of(matrix)[i + j * b.method.m];
    if (is_hermitian && i <= j) x = dense::from_real<E>(i == j ? dense::real(x) : 0);
    const double size = dense::larger(0.0, x);
    const auto bits = dense::reinterpreted<unsigned long long>(size);
    if (bits > *static_cast<volatile unsigned long long*>(b.largest + matrix)) atomicMax(b.largest + matrix, bits);
    if (!(size <= dense::greatest)) *b.has_failed = 1;
  }
};

template <bool is_squared>
struct Normalise {
  LIBNODES_STEP {
    auto& x = b.of(matrix)[i + j * b.method.m];
    if (const double factor = b.scale(matrix, is_squared).factor; factor != 1) x = x * factor;
  }
};

// The squares of tiny elements underflow in syevd's reflections, which are then not orthogonal. So elements far below the
// rounding errors of the largest become zeros.
struct DropNegligible {
  LIBNODES_STEP {
    auto& x = b.of(matrix)[i + j * b.method.m];
    if (i != j && dense::larger(0.0, x) < 0x1p-80 * (b.size(matrix) * b.scale(matrix, true).factor)) x = {};
  }
};

struct FindScaled {
  LIBNODES_STEP {
    if (b.scale(matrix, false).factor != 1) *b.has_failed = 1;
  }
};

struct RestoreValues {
  LIBNODES_STEP {
    const double value = b.template written<double>(matrix, i) * b.scale(matrix, true).inverse;
    b.of(matrix)[b.method.values() + i] = dense::from_real<typename Batch<K>::E>(value);
    if (b.statuses[matrix] || value != value) *b.has_failed = 1;
  }
};

// Replaces V by its adjoint.
struct AdjoinRight {
  LIBNODES_STEP {
    auto* const v = b.of(matrix) + b.method.right();
    if (i < j) return;
    const auto below = v[i + j * b.method.n], above = v[j + i * b.method.n];
    v[i + j * b.method.n] = dense::conjugate(above), v[j + i * b.method.n] = dense::conjugate(below);
  }
};

struct PackMatrix {
  LIBNODES_STEP {
    const Index n = b.packed.order;
    auto* const first = static_cast<typename Batch<K>::E*>(b.packed.first) + matrix * n * n;
    first[i + j * n] = b.of(matrix)[i + j * n];
    if (i == 0 && j == 0) b.packed.each[matrix] = first;
  }
};

// Moves each matrix, and its values or pivots, to where the routine for a single matrix would have left them.
struct UnpackMatrix {
  LIBNODES_STEP {
    const Index n = b.packed.order;
    using E = typename Batch<K>::E;
    const bool is_singular = b.packed.pivots && b.statuses[matrix] > 0;  // Its factors are unfinished, and become zeros.
    b.of(matrix)[i + j * n] = is_singular ? E{} : static_cast<E*>(b.packed.first)[(matrix * n + j) * n + i];
    if (j == 0 && b.packed.values) b.template written<double>(matrix, i) = b.packed.values[matrix * n + i];
    if (j == 0 && b.packed.pivots) b.template written<Index>(matrix, i) = is_singular ? i + 1 : b.packed.pivots[matrix * n + i];
  }
};

struct RestoreTriangle {
  LIBNODES_STEP {
    auto& x = b.of(matrix)[i + j * b.method.m];
    if (const double inverse = b.scale(matrix, false).inverse; i <= j && inverse != 1) x = x * inverse;
  }
};

struct CopyReflectors {
  LIBNODES_STEP { b.of(matrix)[b.method.q() + i + j * b.method.m] = b.of(matrix)[i + j * b.method.m]; }
};

struct RestorePivots {
  LIBNODES_STEP {
    const dense::Lu lu{b.method.m, b.method.n};
    b.of(matrix)[lu.pivots() + i] = dense::constant<typename Batch<K>::E>(b.template written<Index>(matrix, i) - 1);
  }
};

struct MultiplyPivots {
  LIBNODES_STEP { b.method.finish(b.of(matrix)); }
};

struct Validate {
  LIBNODES_STEP {
    if (!b.method.is_valid(b.of(matrix), b.of(matrix), b.method.m + 1)) *b.has_failed = 1;
  }
};

template <dense::Exchanges when>
struct Exchange {
  LIBNODES_STEP { b.method.template exchange<when>(b.of(matrix), j, 1); }
};

#undef LIBNODES_STEP

// Copies the inputs into the workspaces, and clears the statuses and `has_failed`, which follows them.
template <class K>
void load(const Queue& queue, const Batch<K>& batch) {
  queue.clear(batch.statuses, batch.count + 1);
  move_all<0, K::Method::inputs>(queue, batch);
}

constexpr Index most_batched = 512;  // The largest order for the batched routines, which give a matrix few threads.
// The polar decomposition is made of matrix products, and so overtakes the QR iteration of gesvd, which runs partly on the host.
constexpr Index least_for_polar = 48;

enum class Outcome { succeeded, failed, left_to_us };

// Runs one method with the library, and holds the steps that the methods share.
template <class K>
struct Run {
  const Batch<K>& batch;
  const Workspaces& spaces;
  DenseSolver& library;
  const Queue& queue;

  bool has_failed() const { return read_back(batch.has_failed, queue); }

  template <bool is_hermitian, bool is_squared>
  void normalise() const {
    queue.clear(batch.largest, batch.count);
    launch<Measure<is_hermitian>>(queue, batch, batch.method.m, batch.method.n);
    launch<Normalise<is_squared>>(queue, batch, batch.method.m, batch.method.n);
  }

  // Runs an iterative method on normalised matrices. A batch with a number that is not finite never reaches the library,
  // but goes to our own kernels, which stop at once.
  template <bool is_hermitian, class Call>
  Outcome iterate(Call call) const {
    normalise<is_hermitian, true>();
    if (has_failed()) return Outcome::left_to_us;
    call(), launch<RestoreValues>(queue, batch, batch.method.n);
    return has_failed() ? Outcome::failed : Outcome::succeeded;
  }

  // Runs a batched routine, which also writes `order` numbers of the type T for each matrix.
  template <class T, class Call>
  void while_packed(Index order, T* PackedMatrices::*numbers, Call call) const {
    const auto elements = queue.scratch<typename Batch<K>::E>(batch.count * order * order);
    const auto each = queue.scratch<void*>(batch.count);
    const auto written = queue.scratch<T>(batch.count * order);
    Batch<K> copy = batch;
    copy.packed = {order, elements.get(), each.get(), nullptr, nullptr}, copy.packed.*numbers = written.get();
    launch<PackMatrix>(queue, copy, order, order), call(copy.packed), launch<UnpackMatrix>(queue, copy, order, order);
  }

  template <bool has_vectors>
  Outcome operator()(dense::Eigh<has_vectors> x) const {
    return iterate<true>([&] {
      launch<DropNegligible>(queue, batch, x.n, x.n);
      if (batch.count == 1 || x.n > most_batched || !library.has_batched_eigh()) return library.eigh(spaces, x.n, has_vectors, x.workspace_size());
      while_packed(x.n, &PackedMatrices::values, [&](const PackedMatrices& a) { library.batched_eigh(spaces, a, has_vectors); });
    });
  }

  template <dense::Basis basis>
  Outcome operator()(dense::Svd<basis> x) const {
    if (basis != dense::Basis::none && x.n >= least_for_polar) {
      bool is_exact = false;
      const Outcome outcome = iterate<false>([&] {
        is_exact = library.svd_by_polar(spaces, x.m, x.n, basis == dense::Basis::reduced, x.workspace_size(), x.left(), x.right());
        launch<AdjoinRight>(queue, batch, x.n, x.n);
      });
      if (outcome == Outcome::left_to_us || (outcome == Outcome::succeeded && is_exact)) return outcome;
      load(queue, batch);
    }
    const char job = basis == dense::Basis::none ? 'N' : basis == dense::Basis::reduced ? 'S' : 'A';
    return iterate<false>([&] { library.svd(spaces, x.m, x.n, job, x.workspace_size(), x.left(), x.right()); });
  }

  template <dense::Basis basis, bool is_raw>
  Outcome operator()(dense::Qr<basis, is_raw> x) const {
    normalise<false, false>(), library.qr(spaces, x.m, x.n, x.tau());
    launch<RestoreTriangle>(queue, batch, x.count(), x.n);
    if constexpr (basis != dense::Basis::none) {
      launch<CopyReflectors>(queue, batch, x.m, x.count());
      library.multiply_out(spaces, x.m, x.width(), x.count(), x.q(), x.tau());
    }
    return Outcome::succeeded;
  }

  // Only determinants are batched. cuBLAS's routine stops at a zero pivot, and compares complex pivots unlike LAPACK.
  Outcome operator()(dense::Lu x, bool is_batched = false) const {
    normalise<false, false>();
    if constexpr (K::is_complex)  // Scaling may have turned small pivots into zeros, and a capture cannot wait to find out.
      if (launch<FindScaled>(queue, batch); is_captured(queue.stream) || has_failed()) return Outcome::left_to_us;
    if (!is_batched) library.lu(spaces, x.m, x.n, batch.method.workspace_size());
    else while_packed(x.n, &PackedMatrices::pivots, [&](const PackedMatrices& a) { library.batched_lu(spaces, a); });
    launch<RestoreTriangle>(queue, batch, x.count(), x.n), launch<RestorePivots>(queue, batch, x.count());
    return Outcome::succeeded;
  }

  template <bool is_logarithm>
  Outcome operator()(dense::Det<is_logarithm> x) const {
    const Outcome outcome = (*this)(x.lu(), batch.count > 1 && x.n <= std::min(64 * batch.count, most_batched));
    if (outcome == Outcome::succeeded) launch<MultiplyPivots>(queue, batch);
    return outcome;
  }

  template <dense::Triangle lower, dense::Triangle upper, dense::Exchanges exchanges>
  Outcome operator()(dense::Substitution<lower, upper, exchanges> x) const {
    using dense::Exchanges, dense::Triangle;
    if constexpr (K::Method::may_fail)
      if (launch<Validate>(queue, batch); has_failed()) return Outcome::failed;
    if constexpr (exchanges == Exchanges::before) launch<Exchange<exchanges>>(queue, batch, 1, x.n);
    if (lower != Triangle::unused) library.substitute(spaces, x.m, x.n, true, lower == Triangle::unit, x.sides());
    if (upper != Triangle::unused) library.substitute(spaces, x.m, x.n, false, upper == Triangle::unit, x.sides());
    if constexpr (exchanges == Exchanges::after) launch<Exchange<exchanges>>(queue, batch, 1, x.n);
    return Outcome::succeeded;
  }
};

template <class K>
bool decompose(const LibraryJob& given, const Queue& queue) {
  using E = typename Batch<K>::E;
  const dense::Job& job = given.job;
  const Index count = job.count();
  if (!given.library || count == 0 || job.problem.rows == 0 || job.problem.columns == 0) return cuda::decompose<K>(job, queue);

  const auto method = K::method(job.problem);
  const Index pitch = ceil_div(method.workspace_size() + std::min(method.m, method.n), 32) * 32;  // Each matrix is well aligned.
  const auto elements = queue.scratch<E>(count * pitch);
  const auto largest = queue.scratch<unsigned long long>(count);
  const auto statuses = queue.scratch<int>(count + 1);
  const Batch<K> batch{Problems(job), method, count, pitch, elements.get(), largest.get(), statuses.get(), statuses.get() + count};
  const Workspaces spaces{K::is_complex, count, pitch, reinterpret_cast<char*>(elements.get()), statuses.get(), queue.device, queue.stream};
  load(queue, batch);
  const Outcome outcome = Run<K>{batch, spaces, *given.library, queue}(method);
  if (outcome == Outcome::left_to_us) return cuda::decompose<K>(job, queue);
  if (outcome == Outcome::succeeded) move_all<K::Method::inputs, dense::most_operands>(queue, batch);
  return outcome == Outcome::succeeded;
}

}  // namespace libnodes::cuda::with_cusolver
