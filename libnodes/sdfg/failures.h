// Handles failures in a generated program. A failure stops the program, and is kept for the caller together with the
// name of a Python exception.
#pragma once

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "../engines/include/process.h"
#include "../engines/include/threads.h"

// The symbols are hidden, or the loader would share these statics among all programs and never unload one.
#pragma GCC visibility push(hidden)
namespace libnodes {

struct Stop {};

struct Failure {
  const void* program;  // The state of the program that failed, or null if there is no failure.
  char text[4096];
};

inline thread_local Failure of_caller;  // The failure that the calling thread will report to Python.

// The failures inside parallel regions, where no exception may be thrown. Each call in progress can have one.
inline Failure of_threads[64];
inline std::atomic<int> count_of_threads;  // The number of entries of `of_threads` that are in use.

// Finds a program's failure, or for a null program a free entry. The caller must be in the critical section.
inline Failure* failure_of(const void* program) {
  for (Failure& failure : of_threads)
    if (failure.program == program) return &failure;
  return nullptr;
}

// Whether some thread has failed in this call, so that a result is missing.
inline bool has_failed(const void* program) {
  if (count_of_threads.load(std::memory_order_relaxed) == 0) return false;
  bool found;
#pragma omp critical(libnodes_failure)
  found = failure_of(program);
  return found;
}

inline void stop_if_failed(const void* program) {
  if (has_failed(program) && parallel_depth() == 0) throw Stop{};
}

// Records a failure and stops the program. Inside a parallel region it returns, and the caller must skip its work.
__attribute__((cold, format(printf, 3, 4))) inline void fail(const void* program, const char* kind, const char* format,
                                                             ...) {
  Failure failure{program, {}};
  const int used = std::snprintf(failure.text, sizeof failure.text, "%s ", kind);
  va_list values;
  va_start(values, format);
  std::vsnprintf(failure.text + used, sizeof failure.text - used, format, values);
  va_end(values);
  if (parallel_depth() == 0) {
    of_caller = failure;
    throw Stop{};
  }
  while (!has_failed(program)) {  // If the table is full, an entry becomes free when another call returns.
#pragma omp critical(libnodes_failure)
    if (Failure* const place = failure_of(program) ? nullptr : failure_of(nullptr)) *place = failure, ++count_of_threads;
  }
}

__attribute__((cold)) inline void fail_with_current_exception(const void* program, const char* where) {
  try {
    throw;
  } catch (const std::bad_alloc& error) {
    fail(program, "MemoryError", "%s: out of memory (%s)", where, error.what());
  } catch (const std::overflow_error& error) {
    fail(program, "OverflowError", "%s: %s", where, error.what());
  } catch (const std::exception& error) {
    fail(program, "RuntimeError", "%s: %s", where, error.what());
  }
}

// Runs the code of one node, unless the program has failed, and records a C++ exception from it as a failure.
template <class Body>
void guarded(const void* program, const char* where, Body body) {
  if (has_failed(program)) return stop_if_failed(program);
  try {
    body();
  } catch (const std::exception&) {
    fail_with_current_exception(program, where);
  }
}

// Tracks the temporaries that this thread has allocated during a run or an iteration of a parallel map, and frees those
// that are left when it ends.
class Leftovers {
 public:
  static inline thread_local Leftovers* current;
  const int level = parallel_depth();

  Leftovers() { current = this; }
  Leftovers(const Leftovers&) = delete;
  ~Leftovers() {
    current = outer;
    for (std::size_t i = 0; i < count; ++i) at(i).release(at(i).closure);
  }

  template <class Release>
  void hold(const void* memory, Release release) {
    static_assert(sizeof release <= sizeof Held::closure && std::is_trivially_copyable_v<Release>);
    if (count == room + more.size()) more.emplace_back();
    Held& held = at(count++);
    held.memory = memory, held.release = [](void* closure) { (*static_cast<Release*>(closure))(); };
    new (held.closure) Release(release);
  }

  void forget(const void* memory) {
    for (std::size_t i = count; i-- > 0;)
      if (at(i).memory == memory) return void(at(i) = at(--count));
  }

 private:
  struct Held {
    const void* memory;
    void (*release)(void* closure);
    void* closure[2];
  };

  static constexpr std::size_t room = 16;  // With this many entries inline, an iteration seldom needs the heap.
  Leftovers* const outer = current;
  std::size_t count = 0;
  Held first[room];
  std::vector<Held> more;

  Held& at(std::size_t i) { return i < room ? first[i] : more[i - room]; }
};

// Whether an exception that is thrown here will be caught.
inline bool may_throw() { return Leftovers::current && Leftovers::current->level == parallel_depth(); }

template <class Release>
void hold(const void* memory, Release release) {
  if (Leftovers* const all = Leftovers::current) all->hold(memory, release);
}

inline void forget(const void* memory) {
  if (Leftovers* const all = Leftovers::current) all->forget(memory);
}

// Runs a whole program. A failure ends it early, and its temporaries are then freed.
template <class Body>
void run(const void* program, Body body) {
  Leftovers leftovers;
  try {
    guarded(program, "in the program", body);
  } catch (const Stop&) {
  }
}

}  // namespace libnodes
#pragma GCC visibility pop

// These are weak, since the shared kernels that a program links include this header too.
extern "C" __attribute__((weak)) void libnodes_join(void* shared) { libnodes::process = static_cast<libnodes::Process*>(shared); }

// Returns and clears the failure of a program, as "ExceptionName message", or null if it has not failed.
extern "C" __attribute__((weak)) const char* libnodes_take_failure(const void* program) {
  using namespace libnodes;
  if (has_failed(program)) {
#pragma omp critical(libnodes_failure)
    {
      Failure& failure = *failure_of(program);
      of_caller = failure;
      failure.program = nullptr, --count_of_threads;
    }
  }
  if (of_caller.program != program) return nullptr;
  of_caller.program = nullptr;
  return of_caller.text;
}
