// Runs our kernels and cuSPARSE's routine on random products. The argument is the path of a stand-in for the library.
#include <string_view>

#include "system.h"

namespace {

#include "../../../expansions/cuda/sparse_matrices/sparse_product.cuh"
#include "../../../expansions/cusparse/cusparse.h"
#include "../../../expansions/cusparse/product.cuh"
#include "../sparse_products.h"

using namespace libnodes::cuda;

// A second product with the same findings must not check again, and must give the same answer.
template <class T, class V, class I, class In>
auto twice(Cusparse& library) {
  return [&](const libnodes::sparse::Product& job) {
    Heap heap;
    std::shared_ptr<void> findings;
    emulator::is_reversed = !emulator::is_reversed;
    const auto multiply = [&] { return with_cusparse::product<T, V, I, In>({job, findings, library}, {heap, nullptr}); };
    const bool is_valid = multiply();
    if (const void* const first = findings.get(); is_valid && !(multiply() && findings.get() == first)) emulator::fail("it checks again");
    findings.reset();
    if (heap.held) emulator::fail("scratch memory was not released");
    return is_valid;
  };
}

template <class T, class V, class I, class In>
bool own(const libnodes::sparse::Product& job) {
  Heap heap;
  std::shared_ptr<void> findings;
  emulator::is_reversed = !emulator::is_reversed;
  const bool is_valid = sparse_product<T, V, I, In>({job, findings}, {heap, nullptr});
  if (heap.held || is_valid != bool(findings)) emulator::fail("it leaves scratch memory or wrong findings");
  return is_valid;
}

}  // namespace

int main(int, char** arguments) {
  trials::run<double, float, int, double>(200, 1500, 40, false, own<double, float, int, double>);
  trials::run<short, short, long, signed char>(60, 1500, 9, false, own<short, short, long, signed char>);
  trials::run<std::complex<float>, std::complex<float>, int, float>(60, 1500, 9, true, own<complex64, complex64, int, float>);
  {
    Cusparse library(arguments[1]);
    trials::run<double, float, int, double>(100, 150, 9, false, twice<double, float, int, double>(library));
    trials::run<float, float, long, short>(50, 150, 9, false, twice<float, float, long, short>(library));
    trials::run<std::complex<double>, std::complex<float>, int, double>(50, 150, 9, true, twice<complex128, complex64, int, double>(library));
  }
  for (const char* name : {"handles_made", "objects_alive", "products"}) std::printf("%d ", *static_cast<int*>(find_symbol(arguments[1], name)));
}
