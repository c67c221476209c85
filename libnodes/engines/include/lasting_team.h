// A team of threads that lives from one eager call to the next. Eager calls alternate with NumPy's calls, whose BLAS keeps
// its threads spinning for a tenth of a second. OpenMP's threads would then land on one core, and each of their barriers
// would wait for a time slice. A team has no barrier.
#pragma once

#include <exception>

#include "team.h"

#pragma GCC visibility push(hidden)
namespace libnodes {

class LastingTeam {
 public:
  // Runs the body as the team's leader. If another thread leads now, or the user has bound OpenMP's threads to cores, the
  // body uses OpenMP instead.
  // `points` counts the iterations of the body's longest loop nest.
  static void lead(double points, Callback<> body) {
    if (points < fewest_shared) return body();
    const int threads = omp_get_max_threads();
    if (threads < 2 || threads > Team::most_threads || omp_get_level() > 0 || omp_get_proc_bind() != omp_proc_bind_false) return body();
    const bool leads = points >= worth_waking;
    if (leads && is_led.exchange(true, std::memory_order_acquire)) return body();
    std::exception_ptr failure;
    // `parallel_depth` counts on a region around a team. Without a team, the region keeps the body on this thread.
#pragma omp parallel num_threads(1)
    try {
      if (leads) of(threads).join();
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    if (leads) Team::current = nullptr, is_led.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  // No kernel starts threads for fewer than `fewest_shared` points. Below `worth_waking`, the body is kept on one thread.
  static constexpr double fewest_shared = 1 << 11, worth_waking = 1 << 16;
  static inline std::atomic<bool> is_led;
  static inline LastingTeam* teams[Team::most_threads + 1];  // Indexed by size. They sleep when idle, and are never freed.

  Team team;
  std::atomic<int> leaders_core{-1}, started{0};

  // The leader takes the parts of a thread that could not be started.
  explicit LastingTeam(int threads) : team(threads) {
    team.size = threads;
    const auto start = [](void* self) { return static_cast<LastingTeam*>(self)->serve(), self; };
    for (pthread_t thread; --threads;)
      if (pthread_create(&thread, nullptr, start, this) == 0) pthread_detach(thread);
  }

  static LastingTeam& of(int threads) {
    [[maybe_unused]] static const int forgets_in_a_child = pthread_atfork(nullptr, nullptr, [] {
      for (LastingTeam*& team : teams) team = nullptr;
      is_led = false;
    });
    if (!teams[threads]) teams[threads] = new LastingTeam(threads);
    return *teams[threads];
  }

  void join() { leaders_core.store(sched_getcpu(), std::memory_order_relaxed), Team::current = &team; }

  void serve() {
#pragma omp parallel num_threads(1)
    team.serve(++started, [this] { leave(leaders_core.load(std::memory_order_relaxed)); });
  }

  // Moves this thread off the leader's core. If no core is idle the system wakes it there, although a core on which
  // another library's thread only spins is a better place.
  static void leave(int core) {
    cpu_set_t allowed;
    if (core < 0 || sched_getcpu() != core || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
  }
};

}  // namespace libnodes
#pragma GCC visibility pop
