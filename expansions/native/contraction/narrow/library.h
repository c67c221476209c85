// The entry point of the libraries for bfloat16 and int8 operands. If one has no better kernel for a product, it
// returns false, and the caller runs the general library for float or uint32.
#pragma once

#include "../library.h"
#include "few_rows.h"

#if defined(__AVX512BW__) && defined(__AVX512VNNI__) && !defined(LIBNODES_DOT_PRODUCTS)
#define LIBNODES_DOT_PRODUCTS "instructions.h"
#endif
#ifdef LIBNODES_DOT_PRODUCTS
#include LIBNODES_DOT_PRODUCTS
//
#include "blocked.h"
#endif

namespace libnodes::native::narrow {

template <class T>
Product<T> loops_of(const Request<T>& r) {
  return Product<T>(r.alpha, r.beta, nullptr, {}, {}, r.loops, r.sums);
}

// The same product with the roles of a and b exchanged.
template <class T>
Request<T> swapped(const Request<T>& r) {
  return {r.alpha, r.beta, r.c, r.b, r.a, exchanged(r.loops), exchanged(r.sums), r.finish, r.team};
}

// Returns the request with its loops merged, so that a thread's part has no more loops than the whole.
template <class T>
Request<T> simplified(const Request<T>& r) {
  const Product<T> p = loops_of(r);
  return {r.alpha, r.beta, r.c, r.a, r.b, p.kept(), p.sums, r.finish, r.team};
}

template <class T>
bool runs_as_few_rows(const Request<T>& given, Index most_rows) {
  if constexpr (is_bfloat16<T>) {
    const Product<T> whole = loops_of(given);
    const Request<T> r = simplified(whole.rows.volume() <= whole.columns.volume() ? given : swapped(given));
    if (const Product<T> p = loops_of(r); p.rows.volume() > most_rows || !FewRows::suits(p)) return false;
    share_parts(r, {lanes<T>, itemsize<T>, 4, per_line<T>}, +[](const Request<T>& part, Loop at) { FewRows(part, loops_of(part)).run(at); });
    return true;
  }
  return false;
}

#ifdef LIBNODES_DOT_PRODUCTS

// Whether the matrices fill enough of a tile, and packing them is not mostly gathering.
template <class T>
bool is_worth_packing(const Product<T>& p) {
  const double m = p.rows.volume(), n = p.columns.volume(), k = p.sums.volume();
  const auto is_interleaved = [&](Stride stride) { return least(p.batch, stride) == least(p.all(), stride); };
  if (is_interleaved(&Loop::out) || is_interleaved(&Loop::a) || is_interleaved(&Loop::b)) return std::min({m, n, k}) >= 2 * strip_side;
  return m * n * k >= 2500 && m * n >= tile_side && std::min(m, n) * k >= tile_side;
}

template <class T, bool uses_tiles>
void multiply_packed(const Request<T>& r, Loop at) {
  Product<T> p = loops_of(r);
  // Each nest follows the memory of an operand that is dense along it.
  const bool a_has_dense_sum = least(p.sums, &Loop::a) == 1, b_has_dense_sum = least(p.sums, &Loop::b) == 1;
  if (!a_has_dense_sum) std::construct_at(&p.rows, ordered(p.rows, &Loop::a));
  if (a_has_dense_sum != b_has_dense_sum) std::construct_at(&p.sums, ordered(p.sums, a_has_dense_sum ? &Loop::a : &Loop::b));
  if constexpr (uses_tiles) {
    const TileScope scope;
    Blocked<T>(r, p, true).run(at);
  } else {
    Blocked<T>(r, p, false).run(at);
  }
}

template <class T>
bool runs_packed(const Request<T>& given) {
  if constexpr (has_dot_products<T>) {
    const Product<T> p = loops_of(given);
    if (!is_worth_packing(p)) return false;
    const bool uses_tiles = TileScope::is_permitted();
    if (is_bfloat16<T> && !uses_tiles && !has_quick_bfloat16_vectors()) return false;
    // Lines of results are stored along the columns.
    const Request<T> r = least(p.columns, &Loop::out) <= least(p.rows, &Loop::out) ? given : swapped(given);
    if (uses_tiles) share_parts(r, {512 / itemsize<T>, itemsize<T>, tile_side}, multiply_packed<T, has_tiles>);
    else share_parts(r, {64 / itemsize<T>, itemsize<T>, tile_side}, multiply_packed<T, false>);
    return true;
  }
  return false;
}

template <class T>
bool contract(const Request<T>& r) {
  constexpr Index rows_not_worth_packing = 6;
  return runs_as_few_rows(r, rows_not_worth_packing) || runs_packed(r) || runs_as_few_rows(r, FewRows::most_rows);
}

#else

template <class T>
bool contract(const Request<T>& r) {
  return runs_as_few_rows(r, FewRows::most_rows);
}

#endif

}  // namespace libnodes::native::narrow

#define LIBNODES_EXPORT_NARROW_CONTRACT(T)                                                                           \
  extern "C" __attribute__((visibility("default"))) bool libnodes_contract(const libnodes::native::Request<T>& r) { \
    libnodes::Team::current = r.team;                                                                                \
    return libnodes::native::narrow::contract(r);                                                                    \
  }
