// Failures in a generated program. They stop it and are kept, with the name of a Python exception, for the caller.
#pragma once

#include <omp.h>

#include <cstdarg>
#include <cstdio>
#include <functional>
#include <new>
#include <stdexcept>
#include <vector>

// Hidden, or the loader would share these statics among all programs and never unload one.
#pragma GCC visibility push(hidden)
namespace libnodes {

struct Stop {};

struct Failure {
  const void* program;  // Null while there is none.
  char text[4096];
};

inline Failure of_threads;               // From inside a parallel region, where no exception may be thrown.
inline thread_local Failure of_caller;

// Returns only inside a parallel region, where the caller must skip its work.
__attribute__((cold, format(printf, 3, 4))) inline void fail(const void* program, const char* kind, const char* format,
                                                             ...) {
  Failure failure{program, {}};
  const int used = std::snprintf(failure.text, sizeof failure.text, "%s ", kind);
  va_list values;
  va_start(values, format);
  std::vsnprintf(failure.text + used, sizeof failure.text - used, format, values);
  va_end(values);
  if (omp_get_level() == 0) {
    of_caller = failure;
    throw Stop{};
  }
#pragma omp critical(libnodes_failure)
  if (!of_threads.program) of_threads = failure;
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

// Runs the code of one node.
template <class Body>
void guarded(const void* program, const char* where, Body body) {
  if (of_threads.program == program) {  // An earlier result is missing.
    if (omp_get_level() == 0) throw Stop{};
    return;
  }
  try {
    body();
  } catch (const std::exception&) {
    fail_with_current_exception(program, where);
  }
}

// The temporaries that this thread has allocated during a run and not yet freed.
struct Leftovers {
  struct Held {
    const void* memory;
    std::function<void()> release;
  };
  static inline thread_local Leftovers* current;
  Leftovers* const outer = current;
  std::vector<Held> held;

  Leftovers() { current = this; }
  ~Leftovers() {
    current = outer;
    for (const Held& left : held) left.release();
  }
};

template <class Release>
void hold(const void* memory, Release release) {
  if (Leftovers* const all = Leftovers::current) all->held.push_back({memory, release});
}

inline void forget(const void* memory) {
  if (Leftovers* const all = Leftovers::current)
    for (auto at = all->held.end(); at != all->held.begin();)
      if ((--at)->memory == memory) return void(all->held.erase(at));
}

// Runs a whole program.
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

extern "C" const char* libnodes_take_failure(const void* program) {
  using namespace libnodes;
  if (of_threads.program == program) {
#pragma omp critical(libnodes_failure)
    {
      of_caller = of_threads;
      of_threads.program = nullptr;
    }
  }
  if (of_caller.program != program) return nullptr;
  of_caller.program = nullptr;
  return of_caller.text;
}
