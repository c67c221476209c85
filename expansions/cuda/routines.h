// The host's interface to our GPU routines. A routine is a template instantiation, built into a library of its own so
// that programs need not go through nvcc. Include steps.h and device.h first, and in a program also engine.h.
#pragma once

#include <cstring>
#include <mutex>

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// The arguments of a scan, reduction, selection or sort, which runs over `inner` for each point of `outer`. A loop's
// strides are those of the output, the source and the mask.
struct Traversal {
  using Result = void;
  Loops outer, inner;
  void* out;
  const void* source;
  const void* mask = nullptr;  // This and the rest are for selections.
  Index step = 0, capacity = 0;
  void* count = nullptr;
  const void* bound = nullptr;
};

// The arguments of a histogram or of order statistics. The strides are those of the output, the source and `second`,
// which is the weights or the ranks. `across` runs over a line's bins or ranks, with the edges' stride in place of the
// source's.
struct Counting {
  using Result = void;
  Loops outer;
  Loop along, across;
  void* out;
  const void *source, *second, *edges = nullptr;
};

template <class Job>
using Routine = typename Job::Result(const Job&, Device&, void* stream);

#if !defined(__CUDACC__) && !defined(__HIPCC__)
inline std::mutex opening;  // The nodes of a parallel map share the device and the routines.

inline Kernels open_kernels(void* runtime, void* stream) {
  const std::lock_guard lock(opening);
  return Kernels(runtime, stream);
}

// An engine that also has routines for contractions. `run` tries each routine, and the general kernel is the fallback.
template <class Base, class Run>
class Contracting : public Base {
 public:
  Contracting(Base&& base, Run run) : Base(std::move(base)), run(run) {}

  template <class T, class Out, class A, class B>
  void contract(const char*, T alpha, T beta, LoopList loops, LoopList sums, Out* out,
                Input<A> a, Input<B> b) const {
    run_or_fall_back(Base::step(alpha, beta, loops, sums, out, a, b));
  }

  template <class T, class Out, class A, class B>
  void contract(const char*, T alpha, T beta, LoopList loops, LoopList sums, Out* out,
                Input<A> a, Input<B> b, const Epilogue<Out>& epilogue) const {
    run_or_fall_back(Base::finished(Base::step(alpha, beta, loops, sums, out, a, b), epilogue));
  }

 private:
  Run run;

  void run_or_fall_back(const Direct& step) const {
    if (!run(step)) Base::device.run(step, Base::stream);
  }
};

// A program's routines. Each is loaded on first use, where a failure can be reported.
class Routines {
 public:
  struct Library {
    const char *name, *path;
    void* routine = nullptr;
  };

  // A std::map would add a quarter to the time that a program takes to compile.
  explicit Routines(std::initializer_list<Library> given) : libraries(new Library[given.size()]), end(libraries) {
    for (const Library& library : given) *end++ = library;
  }
  Routines(const Routines&) = delete;
  ~Routines() { delete[] libraries; }

  template <class Job = Traversal>
  auto run(const char* name, void* runtime, void* stream, const Job& job) {
    std::unique_lock lock(opening);
    Device& device = static_cast<Runtime*>(runtime)->device();
    Library& library = named(name);
    if (!library.routine) library.routine = find_symbol(library.path, "libnodes_routine");
    lock.unlock();
    return reinterpret_cast<Routine<Job>*>(library.routine)(job, device, stream);
  }

 private:
  Library *const libraries, *end;

  Library& named(const char* name) const {
    for (Library* library = libraries; library != end; ++library)
      if (std::strcmp(library->name, name) == 0) return *library;
    throw std::logic_error("the program was built without a routine that it calls");
  }
};
#endif

}  // namespace libnodes::cuda
#pragma GCC visibility pop
