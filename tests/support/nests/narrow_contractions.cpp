// Random contractions of bfloat16 and int8 through the narrow kernels, against plain loops, on the model of the instructions.
// Usage: PROGRAM FIRST_SEED COUNT. It prints how many products it ran, and how many instructions of each kind.
#define LIBNODES_DOT_PRODUCTS "modelled_instructions.h"
#include "contraction/narrow/library.h"
//
#include "random_nests.h"

struct Bfloat16 {
  std::uint16_t bits;

  Bfloat16() = default;
  Bfloat16(float x) : bits((std::bit_cast<std::uint32_t>(x) + 0x7fff + (std::bit_cast<std::uint32_t>(x) >> 16 & 1)) >> 16) {}
  operator float() const { return std::bit_cast<float>(std::uint32_t(bits) << 16); }
};

int taken = 0;

template <class T, class Element>
Operand<T> operand(Tensor<Element>& tensor) {
  const auto read = [](T* to, const void* from, Index at, Index stride, Index count) {
    for (Index i = 0; i < count; ++i) to[i] = static_cast<const Element*>(from)[at + i * stride];
  };
  const auto write = [](void* to, Index at, Index stride, const T* from, Index count) {
    for (Index i = 0; i < count; ++i) static_cast<Element*>(to)[at + i * stride] = from[i];
  };
  return {tensor.data(), std::is_same_v<T, Element>, false, read, write, std::is_same_v<Element, Bfloat16>};
}

// One side may be longer than a block. Random nests are seldom so lopsided.
std::vector<Loop> matrix_loops() {
  std::vector<Loop> loops = {{1 + below(80), 1, 0, 1}, {1 + below(below(3) ? 80 : 5), 1, 1, 0}, {1 + below(80), 0, 1, 1}};
  if (below(3) == 0) loops[below(3)].extent = 500 + below(4500);
  else if (below(4) == 0) loops = {{1 + below(20), 1, 0, 1}, {1 + below(20), 1, 1, 0}, {1100, 0, 1, 1}}, loops[below(2)].extent = 600 + below(600);
  else if (below(8) == 0) loops[0].extent = 130 + below(50), loops[1].extent = 65 + below(40), loops[2].extent = 1030 + below(99);
  if (below(4) == 0) loops.push_back({2, 1, 1, 1});
  return loops;
}

template <class T, class Element, class Out>
bool agrees_in(int seed) {
  std::vector<Loop> loops = below(2) ? matrix_loops() : random_loops(std::pow(10, 3 + below(30) / 10.));
  // Small integers times a power of two have exact sums. The powers make operands or products subnormal, or nearly so.
  constexpr float scales[][2] = {{1, 1}, {1, 1}, {1, 1}, {0x1p-133f, 0x1p40f}, {0x1p40f, 0x1p-128f}, {0x1p-64f, 0x1p-66f}, {0x1p-56f, 0x1p-56f}};
  const float* const scale = scales[narrow::is_bfloat16<T> ? below(7) : 0];
  const auto draw = [](float scale) {
    return [=] { return narrow::is_bfloat16<T> ? Element(scale * (below(5) - 2)) : Element(below(256) - 128); };
  };
  Tensor<Out> c(loops, &Loop::out, [&] { return Out(draw(scale[0] * scale[1])()); });
  Tensor<Element> a(loops, &Loop::a, draw(scale[0])), b(loops, &Loop::b, draw(scale[1]));
  // Then the late blocks of a sum are harmless in themselves, but come after a subnormal partial sum.
  if (auto& memory = (below(2) ? a : b).memory; below(3) == 0) std::fill(memory.begin() + memory.size() / 3, memory.end(), Element(0));
  broadcast_some(loops);
  Request<T> r{below(4) ? T(1) : T(below(5) - 2), below(4) ? T(0) : T(below(5) - 2), operand<T>(c), operand<T>(a), operand<T>(b), {}, {}};
  for (const Loop& loop : loops) (loop.out ? r.loops : r.sums).push(loop);

  // An epilogue that shows if an element gets it twice, too early or never.
  const auto mark = [](Out& x) { x = T(-2) * T(x); };
  const auto range = [&](Index first, Index end) { std::for_each(c.data() + first, c.data() + end, mark); };
  const Finish finish(range);
  if (seed % 3 == 0) r.finish = &finish;

  std::vector<Out> expected = c.memory;
  // As if another library had configured the tiles.
  const narrow::TileConfiguration theirs{std::uint8_t(seed % 2), 0, {}, {32}, {8}};
  narrow::model::configuration = theirs;
  omp_set_num_threads(seed % 5 > 1 ? 1 : 2 + below(15));
  if (!narrow::contract(r)) return c.memory == expected;
  ++taken;
  Cursor at(r.loops, 0), step(r.sums, 0);
  do {
    std::conditional_t<narrow::is_bfloat16<T>, double, T> total = 0;  // Subnormal arithmetic can be slow.
    do total += decltype(total)(a.data()[at.a + step.a]) * b.data()[at.b + step.b];
    while (step.next());
    Out& result = expected[c.origin + at.out];
    result = r.alpha * T(total) + r.beta * T(result);
    if (r.finish) mark(result);
  } while (at.next());
  const bool is_right = c.memory == expected && !std::memcmp(&narrow::model::configuration, &theirs, sizeof theirs);
  if (!is_right) report(seed, loops);
  return is_right;
}

bool agrees(int seed) {
  const Index kind = below(6);
  if (kind < 4) return kind < 3 ? agrees_in<float, Bfloat16, Bfloat16>(seed) : agrees_in<float, Bfloat16, float>(seed);
  return kind == 4 ? agrees_in<std::uint32_t, std::int8_t, std::int8_t>(seed) : agrees_in<std::uint32_t, std::int8_t, std::uint32_t>(seed);
}

// 129 * 129 - 2 * 128 * 129 + 128 * 128 = 1, so these normal numbers have normal products and a subnormal sum.
bool keeps_a_sum_that_cancels() {
  constexpr Index side = 32;
  constexpr float x[] = {129, -128, -129, 128}, y[] = {129, 129, 128, 128};
  std::vector<Loop> loops = {{side, 1, 0, 1}, {side, 1, 1, 0}, {4, 0, 1, 1}};
  const auto zero = [] { return 0.0f; };
  Tensor<Bfloat16> c(loops, &Loop::out, zero), a(loops, &Loop::a, zero), b(loops, &Loop::b, zero);
  for (Index k = 0; k < 4; ++k) a.data()[k * loops[2].a] = x[k] * 0x1p-63f, b.data()[k * loops[2].b] = y[k] * 0x1p-64f;
  const Request<float> r{1, 0, operand<float>(c), operand<float>(a), operand<float>(b), {loops[1], loops[0]}, {loops[2]}};
  return narrow::contract(r) && c.data()[0] == 0x1p-127f;
}

int main(int, char** arguments) {
  if (!keeps_a_sum_that_cancels()) return std::puts("a subnormal sum was flushed"), 1;
  const int faults = count_faults(arguments, agrees);
  std::printf("%d %ld %ld\n", taken, narrow::model::tile_products.load(), narrow::model::vector_products.load());
  return faults > 0;
}
