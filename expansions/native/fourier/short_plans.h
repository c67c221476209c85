// The plan for lines that are transformed side by side, one in each lane, and the cache of all plans.
#pragma once

#include <pthread.h>

#include <mutex>

#include "plans.h"
#include "stages.h"

namespace libnodes::native::fourier {

// The lock is taken around a fork, so that the child does not inherit it from a thread that no longer exists.
inline std::mutex& cache_lock() {
  static std::mutex lock;
  [[maybe_unused]] static const int once = pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });
  return lock;
}

// Returns the cached plan for a length. Each thread also keeps a few small plans, which it finds without the lock.
template <class Plan>
std::shared_ptr<const Plan> plan_for(Index n) {
  constexpr Index small_bytes = 256 << 10;
  static auto& shared = *new libnodes::fourier::RecentPlans<Index, const Plan, 32>(64 << 20);  // It outlives all threads.
  static thread_local libnodes::fourier::RecentPlans<Index, const Plan, 4> own(small_bytes);
  if (auto plan = own.find(n)) return plan;
  std::unique_lock lock(cache_lock());
  auto plan = shared.find(n);
  if (!plan) {
    lock.unlock();  // Making a plan may request other plans.
    auto made = std::make_shared<const Plan>(n);
    lock.lock();
    if (!(plan = shared.find(n))) shared.add(n, plan = std::move(made));
  }
  lock.unlock();
  if (plan->bytes <= small_bytes) own.add(n, plan);
  return plan;
}

// A complex transform of any length. An inverse transform is a forward one whose input is reversed.
template <class T>
class ShortPlan {
 public:
  const Stages<T> stages;  // The stages for length n, or for Bluestein's convolution.
  const Index n, room, bytes;  // `room` is the number of packs that `run` needs.

  explicit ShortPlan(Index n)
      : stages(has_small_factors(n) ? n : smooth_length(2 * n - 1)), n(n),
        room(stages.n == n ? n : 2 * stages.n), bytes(room * (2 * sizeof(Complex<T>) + 8)), own_places(buffer<std::int32_t>(2 * n + 1)) {
    for (Index j = 0; j < n; ++j) own_places[j] = own_places[j ? 2 * n - j : n] = stages.n == n ? stages.place(j) : j;
    own_places[2 * n] = n;  // For the last element of half a spectrum.
    if (stages.n != n) prepare_convolution();
  }

  // Returns the table of the positions at which `run` expects the elements of its input.
  const std::int32_t* places(bool is_inverse) const { return own_places.get() + is_inverse * n; }

  void run(Pack<T>* x, const Lookahead& ahead) const { stages.n == n ? stages.run(x, ahead) : convolve(x, ahead); }

 private:
  Buffer<std::int32_t> own_places, padded_places;
  Buffer<Complex<T>> chirp, kernel;  // For Bluestein's algorithm.

  void prepare_convolution() {
    const Index padded = stages.n;
    chirp = chirp_of<T>(n), kernel = buffer<Complex<T>>(padded), padded_places = buffer<std::int32_t>(padded);
    const auto x = buffer<Pack<T>>(padded);
    for (Index j = 0; j < padded; ++j) {
      const Index distance = std::min(j, padded - j);
      const Complex<T> w = distance < n ? chirp[distance] : Complex<T>{};
      x[padded_places[j] = stages.place(j)] = {splat(w.re), splat(-w.im)};
    }
    stages.run(x.get());
    for (Index k = 0; k < padded; ++k) kernel[k] = {x[k].re[0] / T(padded), x[k].im[0] / T(padded)};
  }

  void convolve(Pack<T>* x, const Lookahead& ahead) const {
    const Index padded = stages.n;
    const std::int32_t* const at = padded_places.get();
    Pack<T>* const y = x + padded;
    for (Index j = 0; j < n; ++j) y[at[j]] = x[j] * chirp[j];
    for (Index j = n; j < padded; ++j) y[at[j]] = Pack<T>{};
    stages.run(y, ahead);
    for (Index k = 0; k < padded; ++k) x[at[k ? padded - k : 0]] = y[k] * kernel[k];
    stages.run(x);
    for (Index k = 0; k < n; ++k) x[k] = x[k] * chirp[k];
  }
};

// The twiddle factors that `untangle` needs for a real line of even length.
template <class T>
struct RealTwiddles {
  const Index bytes;
  const Buffer<Complex<T>> at;

  explicit RealTwiddles(Index n) : bytes(n / 4 * sizeof(Complex<T>)), at(buffer<Complex<T>>(n / 4 + 1)) {
    const Roots roots(n);
    for (Index k = 0; k <= n / 4; ++k) at[k] = Complex<T>{}.minus_i_times(roots.at<T>(k));
  }
};

}  // namespace libnodes::native::fourier
