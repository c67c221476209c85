// Loops over the lines of an array (its one-dimensional slices), and along one line.
#pragma once

#include "../runs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

template <class T>
std::unique_ptr<T[], host::Free> scratch_of(Index count) {
  return std::unique_ptr<T[], host::Free>(static_cast<T*>(host::allocate(count, sizeof(T))));
}

// Calls body(offsets, scratch, parallel) for each line, with `room` bytes of scratch space. Usually each thread takes
// whole lines. If the lines are few and long, they run one after another, and `parallel` tells the body to use all
// threads.
inline void for_lines(const Loops& outer, Index length, Index room, host::Callback<Loop, void*, bool> body) {
  const Index lines = outer.volume(), cores = length * lines < host::parallel_elements / 4 ? 1 : threads();
  if (lines == 0 || length <= 0) return;
  const bool together = cores > 1 && length >= host::parallel_elements && lines < 2 * cores && lines % cores;
  const Index workers = together ? 1 : std::min(cores, lines), each = ceil_div(room, 64) * 64;
  const std::unique_ptr<char, host::Free> scratch(static_cast<char*>(host::allocate(workers, each)));
  share(workers, true, [&](Index worker, Index end) {
    Index line = lines * worker / workers;
    for (Cursor at(outer, line); line < lines * end / workers; ++line, at.next())
      body(Loop{1, at.out, at.a, at.b}, scratch.get() + worker * each, together);
  });
}

// Calls body(i, i * stride) in a loop that is vectorised if the stride is 1. `body` is a copy, so no store can alias
// it.
template <class Body>
LIBNODES_INLINE void along_run(Index count, Index stride, const Body body, Index first = 0) {
  if (stride == 1)
    for (Index i = first; i < count; ++i) body(i, i);
  else
    for (Index i = first; i < count; ++i) body(i, i * stride);
}

template <class Body>
LIBNODES_INLINE void along_line(Index length, Index stride, bool parallel, Body body) {
  share(length, parallel, [=](Index first, Index last) { along_run(last, stride, body, first); });
}

}  // namespace libnodes::native
#pragma GCC visibility pop
