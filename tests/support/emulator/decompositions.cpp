// Runs each method of dense/ in our GPU kernel, and through the kernels around a stand-in for cuSOLVER. Both must give what
// the plain loops give on the host, which other tests judge. Each operand is an allocation of its exact size.
#include "system.h"

namespace {
#include "../../../expansions/cusolver/cusolver.h"
#include "../../../expansions/cusolver/decompose.cuh"
}  // namespace

#include "cusolver.h"

namespace {

namespace cuda = libnodes::cuda;

template <class K, int k>
struct Stack {
  using T = std::conditional_t<std::is_void_v<typename K::template Type<k>>, char, typename K::template Type<k>>;
  std::vector<RealOf<T>> parts;
  Slot slot;

  // Row-major, so that the copies transpose.
  Stack(const typename K::Method& method, Index count) : slot(method.slot(k)) {
    if (!std::is_void_v<typename K::template Type<k>>) parts.assign(count * size() * (1 + has_parts<T>), 77);
  }

  Index size() const { return slot.rows * slot.columns; }
  Operand operand() { return {parts.data(), slot.columns, 1, false}; }

  void fill(std::mt19937& random, double scale) {
    if (k >= K::Method::inputs) return;
    for (auto& x : parts) x = std::is_integral_v<T> ? random() % slot.rows : std::normal_distribution()(random) * (k ? 1 : scale);
  }

  void require_near(const Stack& other) const {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const double x = parts[i], y = other.parts[i];
      if (!(x == y || (x != x && y != y) || std::abs(x - y) <= 1e-6 * std::abs(y))) emulator::fail("the results differ");
    }
  }
};

// `spoil` replaces the last element of the first operand.
template <class K>
void compare(Index count, Index rows, Index columns, double scale = 1, std::optional<double> spoil = {}) {
  const auto method = K::method({rows, columns, {}});
  const auto outcome = [&](auto run) {
    std::tuple stacks{Stack<K, 0>(method, count), Stack<K, 1>(method, count), Stack<K, 2>(method, count), Stack<K, 3>(method, count)};
    auto& [a, b, c, d] = stacks;
    std::mt19937 random(rows);
    a.fill(random, scale), b.fill(random, scale), c.fill(random, scale);
    if (spoil) std::fill_n(a.parts.end() - 1 - K::is_complex, 1 + K::is_complex, *spoil);
    const Job job{{rows, columns, {a.operand(), b.operand(), c.operand(), d.operand()}}, {{1, {}}, {count, {a.size(), b.size(), c.size(), d.size()}}}};
    cuda::Heap heap;
    const bool succeeded = run(job, cuda::Queue{heap, nullptr});
    if (heap.held) emulator::fail("scratch memory was not released");
    return std::pair(succeeded, stacks);
  };
  const auto expected = outcome([&](const Job& job, const cuda::Queue&) {
    std::vector<typename K::template Element<double>> work(method.workspace_size());
    for (Index i = 0; i < count; ++i)
      if (const Offsets at = locate(job.batch.begin(), 2, i); !K::run(job.problem, &at, work.data())) return false;
    return true;
  });
  cuda::Cusolver library(nullptr, nullptr);
  const int before = calls;
  const auto by_library = [&](const Job& job, const cuda::Queue& queue) { return cuda::with_cusolver::decompose<K>({job, &library}, queue); };
  for (const auto& found : {outcome(cuda::decompose<K>), outcome(by_library)}) {
    if (found.first != expected.first) emulator::fail("only one of them fails");
    const auto& [a, b, c, d] = found.second;
    const auto& [p, q, r, s] = expected.second;
    if (found.first) a.require_near(p), b.require_near(q), c.require_near(r), d.require_near(s);
  }
  const bool may_be_ours = spoil || (scale != 1 && std::is_same_v<typename K::Method, Lu> && K::is_complex);
  if (count * rows * columns > 0 && !may_be_ours && calls == before) emulator::fail("the library was not called");
}

template <class Method, class A, class B, class C = void, class D = void>
void check(bool is_square) {
  using K = Kernel<Method, 0, 0, A, B, C, D>;
  for (const auto [count, rows, columns] : {std::array<Index, 3>{1, 1, 1}, {67, 3, 2}, {2, 5, 9}, {0, 3, 3}, {2, 0, 3}, {2, 3, 0}})
    compare<K>(count, rows, is_square ? rows : columns);
  for (const double scale : {1e-200, 1e200})
    if (sizeof(RealOf<A>) == 8) compare<K>(2, 4, 4, scale);
  for (const double spoil : {0.0, double(NAN), double(INFINITY)}) compare<K>(3, 4, 4, 1, spoil);
}

}  // namespace

int main() {
  using Z = Complex<double>;
  for (const bool is_reversed : {false, true}) {
    emulator::is_reversed = is_reversed;
    check<Eigh<true>, Z, double, Z>(true), check<Eigh<false>, float, float>(true);
    check<Svd<Basis::complete>, Z, double, Z, Z>(false), check<Svd<Basis::reduced>, double, double, double, double>(false);
    check<Svd<Basis::none>, double, double>(false);
    check<Qr<Basis::complete, false>, Z, Z, Z>(false), check<Qr<Basis::reduced, false>, double, double, double>(false);
    check<Qr<Basis::none, true>, double, double, void, double>(false);
    check<Lu, Z, Z, int>(false), check<Det<true>, double, double, double>(true);
    check<Substitution<Triangle::regular, Triangle::unused, Exchanges::none>, double, double, void, double>(false);
    check<Substitution<Triangle::unit, Triangle::stored, Exchanges::before>, Z, Z, int, Z>(false);
    check<Substitution<Triangle::stored, Triangle::unit, Exchanges::after>, double, double, int, double>(false);
    compare<Kernel<Svd<Basis::complete>, 4, 3, double, double, double, double>>(70, 4, 3);
    for (const Index columns : {48, 51}) {  // Through the polar decomposition, which is exact for only one of the two.
      compare<Kernel<Svd<Basis::reduced>, 0, 0, double, double, double, double>>(1, 49, columns);
      compare<Kernel<Svd<Basis::complete>, 0, 0, Z, double, Z, Z>>(1, 49, columns), ++polar_calls;
    }
    compare<Kernel<Det<false>, 3, 3, double, double, void, void>>(70, 3, 3);
  }
}
