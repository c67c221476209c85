// Random sparse products, well formed and malformed, for a kernel under the sanitizers. Each array is an allocation of
// its exact size. Include jobs.h first.
#pragma once

namespace trials {

using libnodes::Index;
using libnodes::sparse::Operand;
using libnodes::sparse::Product;

inline std::mt19937_64 engine;
inline Index below(Index limit) { return limit > 0 ? engine() % limit : 0; }

template <class T>
struct Array {
  std::vector<T> memory;
  Operand operand;

  // Row-major, column-major, or with gaps and backwards.
  Array(Index rows, Index columns, int layout) : memory(rows * columns * (layout == 2 ? 2 : 1)) {
    for (T& x : memory) x = T(below(7)) - T(3);
    operand = layout == 1 ? Operand{memory.data(), 1, rows} : Operand{memory.data(), columns, 1};
    if (layout == 2 && !memory.empty()) operand = {&memory.back(), -2 * columns, -2};
  }

  T& operator()(Index i, Index j = 0) { return operand.as<T>()[i * operand.row + j * operand.column]; }
};

// `multiply` takes a Product and says whether its matrix is well formed. T is real or std::complex.
template <class T, class V, class I, class In, class Multiply>
void run(int count, Index most_lines, Index widest, bool conjugate, Multiply multiply) {
  for (int trial = 0; trial < count; ++trial) {
    const bool is_by_rows = below(2), is_large = trial % 8 == 0, is_banded = below(2), is_tidy = below(2);
    const Index lines = is_large ? most_lines - below(9) : below(9), length = is_large ? most_lines - below(9) : below(9);
    const Index width = below(2) ? 1 : below(is_large ? 5 : widest), rows = is_by_rows ? lines : length;
    std::vector<Index> offsets{0}, used;
    for (Index line = 0; line < lines; offsets.push_back(used.size()), ++line) {
      for (Index n = length ? below(below(30) ? 5 : below(30) ? 70 : 4 * most_lines) : 0; n > 0; --n) used.push_back(is_banded && below(99) ? (line + below(5)) % length : below(length));
      if (is_tidy) std::sort(used.begin() + offsets.back(), used.end()), used.erase(std::unique(used.begin() + offsets.back(), used.end()), used.end());
    }
    const auto layout = [] { return below(2) ? 0 : int(below(3)); };
    const Index entries = used.size() + below(2);
    Array<I> indices(entries, 1, layout()), indptr(lines + 1, 1, layout());
    Array<V> data(entries, 1, layout());
    Array<In> dense(lines + length - rows, width, layout());
    Array<T> out(rows, width, layout());
    if constexpr (libnodes::is_complex<V>)
      for (V& x : data.memory) x.imag(below(3));
    std::vector<T> expected(rows * width);
    for (Index line = 0; line <= lines; ++line) indptr(line) = offsets[line];
    for (Index line = 0; line < lines; ++line)
      for (Index e = offsets[line]; e < offsets[line + 1]; ++e) {
        T value = T(data(e));
        if constexpr (libnodes::is_complex<T>) value = conjugate ? std::conj(value) : value;
        indices(e) = used[e];
        for (Index j = 0; j < width; ++j) expected[(is_by_rows ? line : used[e]) * width + j] += value * T(dense(is_by_rows ? used[e] : line, j));
      }
    const Product job{{lines, length, entries, data.operand, indices.operand, indptr.operand}, out.operand, width, dense.operand, is_by_rows, conjugate, false};
    bool is_right = multiply(job);
    for (Index i = 0; i < rows * width; ++i) is_right &= out(i / width, i % width) == expected[i];

    const Index wild[] = {-1, entries + length + 1, std::numeric_limits<I>::min(), std::numeric_limits<I>::max()};
    if (const Index line = below(lines + 1); below(2) || used.empty())
      indptr(line) = line > 0 && below(2) ? offsets[line - 1] - 1 : wild[below(4)];
    else indices(below(used.size())) = below(2) ? length : wild[below(4)];
    if (!is_right || multiply(job)) std::fprintf(stderr, "trial %d %s\n", trial, is_right ? "missed a fault" : "is wrong"), std::exit(1);
  }
}

}  // namespace trials
