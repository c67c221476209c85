// One parallel region for a whole run. The calling thread goes through the program, and hands parts of each large
// operation to the others, which spin in between. That takes a tenth of the time of opening a region of OpenMP's.
#pragma once

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>

#pragma GCC visibility push(hidden)
namespace libnodes {

// A borrowed callable. The loops that take one are compiled once, however many types a program uses.
template <class... Arguments>
struct Callback {
  const void* self;
  void (*call)(const void*, Arguments...);

  template <class F>
  Callback(const F& f) : self(&f), call([](const void* self, Arguments... x) { (*static_cast<const F*>(self))(x...); }) {}
  void operator()(Arguments... x) const { call(self, x...); }
};

class Team {
 public:
  using Job = Callback<std::int64_t, std::int64_t>;  // It takes the number of a part, and the number of parts.

  // The team that this thread leads, except while it works on a part.
  static inline thread_local Team* current;

  // Runs a body that throws nothing, as the leader of a team if it `is_wanted`.
  __attribute__((noinline)) static void lead(bool is_wanted, Callback<> body) {
    const int threads = is_wanted && omp_get_level() == 0 ? omp_get_max_threads() : 1;
    if (threads < 2 || threads > most_threads) return body();
    Team team(threads);
#pragma omp parallel
    if (const int thread = omp_get_thread_num()) {
      team.serve(thread, [] {});
    } else {
      team.size = omp_get_num_threads(), current = &team;
      body();
      current = nullptr, team.announce(dismissed);
    }
  }

  // Runs all parts of a job, and returns when they are done.
  // Each thread takes the part of its own number, which keeps its data in its cache from one step to the next.
  // The leader takes a part whose thread is late, so a busy machine never makes it wait for a thread that is not running.
  void run(Job work) {
    current = nullptr, job = &work;
    const Round now = ++rounds;
    announce(now);
    work(0, size);
    for (int part = 1, waited = 0; part < size; ++part)
      while (parts[part].state.load(std::memory_order_acquire) != 2 * now) {
        if (waited < patience) ++waited, relax();
        else if (!take(part, now)) waited < spins ? (++waited, relax()) : void(sched_yield());
      }
    current = this;
  }

 private:
  friend class LastingTeam;
  using Round = std::uint64_t;
  static constexpr Round dismissed = ~Round(0);
  static constexpr int most_threads = 256, patience = 64;

  // Each job is one round. A part's state is 2r - 1 while a thread works on it in round r, and 2r when it is done.
  struct alignas(64) Part {
    std::atomic<Round> state{0};
  };

  Round rounds = 0;
  std::atomic<int> sleepers{0};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t bell = PTHREAD_COND_INITIALIZER;
  alignas(64) std::atomic<Round> round{0};
  const Job* job = nullptr;
  int size = 1;
  const int spins;  // How long a waiting thread spins: about half a millisecond, or far less if threads share cores.
  Part parts[most_threads];

  explicit Team(int threads) : spins(threads > processors() ? 128 : 1 << 14) {}

  static int processors() {
    static const int count = omp_get_num_procs();  // It asks the system each time.
    return count;
  }

  static void relax() {
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  void announce(Round now) {
    round = now;
    if (sleepers == 0) return;
    pthread_mutex_lock(&mutex), pthread_cond_broadcast(&bell), pthread_mutex_unlock(&mutex);
  }

  // Runs a part unless another thread has claimed it. The job lives only until all its parts are done, so a thread must
  // claim one before it reads `job`.
  bool take(int part, Round now) {
    std::atomic<Round>& state = parts[part].state;
    Round free = 2 * now - 2;
    if (state.load(std::memory_order_relaxed) != free || !state.compare_exchange_strong(free, free + 1)) return false;
    (*job)(part, size);
    state.store(2 * now, std::memory_order_release);
    return true;
  }

  // The loop of each thread but the leader: spin and then sleep until a new round starts, and run this thread's part.
  void serve(int part, Callback<> before_a_part) {
    for (Round seen = 0;; before_a_part(), take(part, seen)) {
      for (int spun = 0; spun < spins && round.load(std::memory_order_relaxed) == seen; ++spun) relax();
      if (round == seen) {
        pthread_mutex_lock(&mutex), ++sleepers;
        while (round == seen) pthread_cond_wait(&bell, &mutex);
        --sleepers, pthread_mutex_unlock(&mutex);
      }
      if ((seen = round) == dismissed) return;
    }
  }
};

// The number of parallel regions around this code. At zero it may start threads, and throw.
inline int parallel_depth() { return omp_get_level() - (Team::current != nullptr); }

}  // namespace libnodes
#pragma GCC visibility pop
