// The entry point of the attention library. It cuts the work into tasks, which threads take as they become free.
#pragma once

#include <mutex>
#include <set>

#include "few_rows.h"
#include "panels.h"

namespace libnodes::native::attention {

constexpr Index tasks_for_a_thread = 4, most_few_rows = 16, most_task_rows = 384;
constexpr Index task_bytes = 192 << 10;  // The budget for a task's queries and sums, which should stay in the L2 cache.
constexpr double least_parallel_work = 1 << 18, least_work_at_once = 1 << 18;  // Multiplications, roughly.

// If there are too few rows for the threads, each task takes only a part of the keys. This class stores the results of
// the parts, and merges them at the end.
template <class T, class S>
class Parts {
 public:
  Parts(const Job<T, S>& job, Index count) : job(job), count(count), rows(count > 1 ? job.batch.volume() * job.rows : 0) {}

  void keep(Index part, const Finished<T, S>& found) {
    for (Index i = 0; i < found.rows; ++i) {
      const Index at = (found.batch * job.rows + found.row + i) * count + part;
      maxima[at] = found.maxima[i], totals[at] = found.totals[i];
      std::copy_n(found.sums + i * found.pitch, job.width, sums + at * job.width);
    }
  }

  void finish() {
    for (Index row = 0; row < rows; ++row) {
      const Index first = row * count;
      const S maximum = *std::max_element(maxima + first, maxima + first + count);
      T total = 0, *const result = sums + first * job.width;
      for (Index at = first; at < first + count; ++at) {
        const T rescale = exponential<T>(splat(T(maxima[at] - shift_for(maximum))))[0];
        total += totals[at] * rescale;
        for (Index e = 0; e < job.width; ++e) result[e] = (at > first ? result[e] : 0) + sums[at * job.width + e] * rescale;
      }
      job.finish({row / job.rows, row % job.rows, 1, &maximum, &total, result, job.width});
    }
  }

 private:
  const Job<T, S>& job;
  const Index count, rows;
  Buffer<S> maxima{rows * count};
  Buffer<T> totals{rows * count}, sums{rows * count * job.width};
};

// Runs the job as tasks of a Kernel. A task takes its rows from a group of `group` consecutive matrices. It has at most
// `most_rows` rows, and a multiple of `unit` unless it is the last task of its group.
template <class Kernel, class T, class S>
void run_tasks(const Job<T, S>& job, Index group, Index unit, Index most_rows) {
  const Index groups = job.batch.volume() / group, rows = group * job.rows, tiles = ceil_div(job.keys, tile_keys);
  const double work = double(groups) * (rows + lanes<T>) * (job.keys + 4) * (job.depth + job.width + 16);
  const Index threads = work >= least_parallel_work && parallel_depth() == 0 ? omp_get_max_threads() : 1;
  const Index wanted = threads > 1 ? tasks_for_a_thread * threads : 1;
  const Index task_rows = round_up(ceil_div(rows, std::max(ceil_div(rows, most_rows), ceil_div(wanted, groups))), unit);
  const Index blocks = ceil_div(rows, task_rows);
  const Index part_keys = tile_keys * std::max<Index>(ceil_div(tiles, ceil_div(wanted, groups * blocks)), 4);
  const Index parts = std::max<Index>(ceil_div(job.keys, part_keys), 1), tasks = groups * blocks * parts;
  const Index chunk = std::clamp<Index>(least_work_at_once * tasks / work, 1, ceil_div(tasks, wanted));

  Parts<T, S> kept(job, parts);
  std::atomic<Index> next{0};
  host::share(std::min(threads, tasks), threads > 1, [&](Index, Index) {
    Kernel kernel(job, std::min(task_rows, rows));
    for (Index first; (first = next.fetch_add(chunk, std::memory_order_relaxed)) < tasks;)
      for (Index number = first; number < std::min(first + chunk, tasks); ++number) {
        // Under a causal mask the last rows take longest, so they come first.
        const Index part = number % parts, key = part * part_keys, row = (blocks - 1 - number / parts % blocks) * task_rows;
        const Task task{number / parts / blocks * group, row, std::min(task_rows, rows - row), key, std::min(key + part_keys, job.keys)};
        if (parts == 1) kernel.run(task, job.finish);
        else kernel.run(task, [&](const Finished<T, S>& found) { kept.keep(part, found); });
      }
  });
  kept.finish();
}

template <class T, class S>
void run_kernel(const Job<T, S>& job) {
  if (8 * job.rows <= 5 * lanes<T> || job.rows == 1)
    return run_tasks<FewRows<T, S>>(job, job.shared, std::min(job.shared * job.rows, most_few_rows), most_few_rows);
  const Index fitting = task_bytes / ((job.depth + job.width) * Index(sizeof(T)));
  run_tasks<Panels<T, S>>(job, 1, panel_rows<T>, std::clamp(fitting, 4 * panel_rows<T>, most_task_rows));
}

// Computes the given rows again, from values that are scaled down so that no sum over the keys can overflow.
template <class T, class S>
void repeat_scaled(const Job<T, S>& job, const std::set<Index>& rows) {
  struct Scaled {
    const Matrices<T>& values;
    T gain;
  } scaled{job.v, std::ldexp(T(4), std::ilogb(double(job.keys)))};
  const auto copy = [](const Matrices<T>& own, Index first, Index count, Index columns, T* to, Index pitch) {
    const auto& [values, gain] = *static_cast<const Scaled*>(own.data);
    values.copy(values, first, count, columns, to, pitch);
    for (Index i = 0; i < count; ++i)
      for (Index e = 0; e < columns; ++e) to[i * pitch + e] /= gain;
  };
  const auto finish = [&](const Finished<T, S>& x) {
    for (Index i = 0; i < x.rows; ++i)
      if (rows.count(x.batch * job.rows + x.row + i))
        job.finish({x.batch, x.row + i, 1, x.maxima + i, x.totals + i, x.sums + i * x.pitch, x.pitch, scaled.gain});
  };
  Job<T, S> again = job;
  again.v = {&scaled, job.v.row, job.v.column, false, copy}, again.finish = finish;
  run_kernel(again);
}

// Runs the job, and repeats the rows whose sums overflowed. A row is divided by its total last, so its sums can
// overflow where NumPy's, whose weights are already normalised, do not.
template <class T, class S>
void attend(const Job<T, S>& job) {
  if (job.batch.volume() == 0 || job.rows <= 0 || job.width <= 0) return;
  std::set<Index> overflowed;
  std::mutex in_use;
  const auto finish = [&](const Finished<T, S>& x) {
    job.finish(x);
    for (Index i = 0; i < x.rows; ++i) {
      Flag<T> faults = 0;
      for (Index e = 0; e < job.width; ++e) faults |= !(std::abs(x.sums[i * x.pitch + e]) < infinity<T>);
      if (!faults || !(x.totals[i] > 0)) continue;
      const std::lock_guard lock(in_use);
      overflowed.insert(x.batch * job.rows + x.row + i);
    }
  };
  Job<T, S> watched = job;
  watched.finish = finish;
  run_kernel(watched);
  if (!overflowed.empty()) repeat_scaled(job, overflowed);
}

}  // namespace libnodes::native::attention

// The library has its own thread-local variables, so the caller passes its team of threads.
#define LIBNODES_EXPORT_ATTENTION(T, S)                                                                                   \
  extern "C" __attribute__((visibility("default"))) void libnodes_attend(const libnodes::native::attention::Job<T, S>& job, \
                                                                         libnodes::Team* team) {                          \
    libnodes::Team::current = team;                                                                                       \
    libnodes::native::attention::attend(job);                                                                             \
  }
