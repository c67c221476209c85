// How a range of work is shared among the host's threads.
#pragma once

#include <ctime>
#include <exception>

#include "team.h"

#pragma GCC visibility push(hidden)
namespace libnodes::host {

using Index = std::int64_t;
using libnodes::Callback;

// Below this many elements, waking the threads costs more than it saves.
constexpr Index parallel_elements = 1 << 15;

// Whether a team should share this many points. Its threads are awake, so they pay off for less work than OpenMP's. The bound
// ignores the cost of a point: an operation that stayed on the leader would pull the arrays out of the other threads' caches.
inline bool suits_the_team(Index points) { return points >= 1 << 13 && Team::current; }

// While this object lives, `share` starts this many threads of its own, which end with their work. OpenMP's threads spin
// for milliseconds afterwards, on the cores that a BLAS with its own pool needs.
struct TemporaryThreads {
  static inline thread_local Index count = 0;
  explicit TemporaryThreads(Index threads) { count = threads; }
  ~TemporaryThreads() { count = 0; }
};

// A library's own threads spin for about a tenth of a second after a call. Until then `share` starts temporary threads too.
class OtherPool {
 public:
  static void note_use() { asleep_at.store(milliseconds() + 100, std::memory_order_relaxed); }

  static bool is_awake() {
    const Index end = asleep_at.load(std::memory_order_relaxed);
    return end && milliseconds() < end;
  }

 private:
  static inline std::atomic<Index> asleep_at;

  static Index milliseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
  }
};

// Calls work(thread, threads) for this thread and each later one. std::thread would slow every program's build.
inline void on_temporary_threads(Callback<Index, Index> work, Index thread, Index threads) {
  auto later = [=] { on_temporary_threads(work, thread + 1, threads); };
  const auto start = [](void* closure) { return (*static_cast<decltype(later)*>(closure))(), closure; };
  pthread_t next;
  const bool is_last = thread + 1 == threads, has_started = !is_last && pthread_create(&next, nullptr, start, &later) == 0;
  // Inside a region `parallel_depth` is not zero, so the work starts no threads and keeps its failures for the caller.
#pragma omp parallel num_threads(1)
  work(thread, threads);
  if (has_started) pthread_join(next, nullptr);
  else if (!is_last) later();
}

// Calls body(first, last) on each thread, for an equal range of [0, count). An exception is rethrown when all have finished.
inline void share(Index count, bool parallel, Callback<Index, Index> body) {
  if (!parallel || count < 2 || parallel_depth() > 0) return body(0, count);
  std::exception_ptr failure;
  const auto work = [&](Index thread, Index threads) {
    try {
      const Index first = count * thread / threads, last = count * (thread + 1) / threads;
      if (first < last) body(first, last);
    } catch (...) {
#pragma omp critical(libnodes_failure)
      failure = std::current_exception();
    }
  };
  if (Team* const team = Team::current) {
    team->run(work);
  } else if (const Index threads = TemporaryThreads::count) {
    on_temporary_threads(work, 0, threads);
  } else if (OtherPool::is_awake()) {
    on_temporary_threads(work, 0, omp_get_max_threads());
  } else {
#pragma omp parallel
    work(omp_get_thread_num(), omp_get_num_threads());
  }
  if (failure) std::rethrow_exception(failure);
}

// Hands out [0, count) in chunks as the threads become free, or without a `chunk` as `share` does.
__attribute__((noinline)) inline void share(Index count, bool parallel, Index chunk, Callback<Index, Index> body) {
  if (!chunk || !parallel || count <= chunk || parallel_depth() > 0) return share(count, parallel && !chunk, body);
  std::atomic<Index> next{0};
  share(omp_get_max_threads(), true, [&](Index, Index) {
    for (Index first; (first = next.fetch_add(chunk, std::memory_order_relaxed)) < count;)
      body(first, count - first < chunk ? count : first + chunk);
  });
}

// Calls a closure through a restricted pointer, so that the compiler need not reload its captures after each store.
template <class Body>
__attribute__((noinline)) void on_range(Body* __restrict body, Index first, Index last) {
  (*body)(first, last);
}

// Runs the iterations of a map.
template <class Body>
void for_ranges(Index count, bool parallel, Index chunk, Body body) {
  if (count <= 0) return;
  if (parallel) share(count, true, chunk, [&](Index first, Index last) { on_range(&body, first, last); });
  else on_range(&body, 0, count);
}

}  // namespace libnodes::host
#pragma GCC visibility pop
