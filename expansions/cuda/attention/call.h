// Launches the kernels of one Attention node. Include generated/launch.h first.
#pragma once

#include <algorithm>
#include <optional>

#include "job.h"

#pragma GCC visibility push(hidden)
namespace libnodes::generated::attention {

// The name of a copy kernel, and whether it changes the type.
struct Copy {
  const char* name;
  bool converts;
};

// The names of the kernels of passes.cuh.
struct Passes {
  Copy q, k, v;
  const char *combine, *measure;
  bool may_skip;
  bool hidden_products_matter;  // True for an added mask, under which an infinite product gives NaN.
};

// An instance of `attend`, with the arguments of its tiling.
struct Instance {
  const char* name;
  int depth, width;
  bool is_deep, has_few_rows;
};

class Call {
 public:
  const Queue& queue;
  Job job;
  const int itemsize;
  Passes passes;

  // `arguments` has room for the job's address, and then the addresses of the members of the Score.
  Call(const Queue& queue, const Job& job, int itemsize, const Passes& passes, const Instance& instance, void** arguments)
      : queue(queue), job(job), itemsize(itemsize), passes(passes), name(instance.name), arguments(arguments),
        processors(attribute(cudaDevAttrMultiProcessorCount)), generation(attribute(cudaDevAttrComputeCapabilityMajor)),
        tiling(tiling_for(itemsize, instance.depth, instance.width, instance.is_deep, instance.has_few_rows, generation)) {
    arguments[0] = &this->job;
  }

  bool is_empty() const { return tiling.units(job) == 0; }

  __attribute__((noinline)) void run() {
    if (is_empty()) return;
    align();
    const Index units = tiling.units(job), rows = job.batch.groups() * job.rows();
    // Measure the operands' magnitudes first, unless the rows or keys are so few that the pass costs more than it
    // saves.
    if (passes.may_skip && job.rows() > 128 && job.k.rows > (passes.hidden_products_matter ? 128 : 256) && units * job.k.rows > 512 * processors)
      job.has_products = passes.hidden_products_matter, measure(job.has_products, job.has_products, true);
    job.section = tiles_of(job.batch.groups(), std::max<Index>(1, units / (8 * processors)));
    job.splits = splits_for(units, tiles_of(job.k.rows, tiling.keys));
    if (job.splits == 1) return launch(units);
    const Index count = rows * job.splits;
    job.summaries = static_cast<Summary*>(scratch(count, sizeof(Summary) + job.out.columns * std::max(4, itemsize)));
    job.sums = job.summaries + count, job.warps_in_row = job.splits > 8 ? pass_threads / 32 : 1;
    launch(units * job.splits);
    const Index blocks = tiles_of(rows * job.warps_in_row, pass_threads / 32) * tiles_of(job.out.columns, joined_columns);
    queue.launch_with(passes.combine, blocks, pass_threads, 0, arguments);
  }

  // Checks a library's result, and recomputes the groups that fail. It launches few blocks, since they nearly always
  // only check.
  void repair(Check check, bool is_captured) {
    const Index groups = job.batch.groups(), blocks = processors * tiling.blocks;
    check.groups = groups, check.groups_in_share = tiles_of(groups, blocks);
    check.blocks_in_share = std::max<Index>(1, least(blocks, tiling.units(job)) / groups);
    job.check = check;
    launch(tiles_of(groups, check.groups_in_share) * check.blocks_in_share, generation >= 9 && !is_captured);
  }

  // Finds the greatest magnitudes of the chosen operands in each group, and leaves them in the job.
  void measure(bool reads_q, bool reads_k, bool reads_v) {
    const Index groups = job.batch.groups();
    job.parts = std::clamp<Index>(least(job.k.rows / 128, tiles_of(8 * processors, groups)), 1, 128);
    job.magnitudes = static_cast<Magnitudes*>(scratch(groups * job.parts, sizeof(Magnitudes)));
    queue.launch(passes.measure, groups * job.parts, pass_threads, job, reads_q, reads_k, reads_v);
  }

  // The kernels read 16 bytes of a row at once. An operand that does not allow this is copied, and padded with zeros.
  void align() {
    align(job.q, passes.q, itemsize), align(job.k, passes.k, itemsize), align(job.v, passes.v, itemsize);
  }

  void align(Matrices& x, Copy& how, int size) {
    if (how.converts || !is_aligned(x, size)) x = packed(how.name, x, job.batch.axes, size), how.converts = false;
  }

  bool is_aligned(const Matrices& x, int size) const {
    Index bits = Index(x.data) | (x.rows > 1 ? x.row * size : 0) | x.columns * size;
    for (int axis = 0; axis < job.batch.axes; ++axis) bits |= job.batch.extents[axis] > 1 ? x.batch[axis] * size : 0;
    return bits % 16 == 0 && (x.column == 1 || !x.columns);
  }

  // Returns a dense copy of an operand. It stays broadcast along the first `kept` batch axes, and is expanded along the
  // others.
  Matrices packed(const char* kernel, const Matrices& x, int kept, int size) {
    Batch batch = job.batch;
    for (int axis = 0; axis < kept; ++axis)
      if (x.batch[axis] == 0) batch.extents[axis] = 1;
    const Matrices made = dense(x, batch, size);
    return copy(kernel, batch, made, x), made;
  }

  // Allocates dense matrices of the shape of x, with rows padded to 16 bytes.
  Matrices dense(Matrices x, const Batch& batch, int size) {
    x.columns = x.row = tiles_of(x.columns, 16 / size) * (16 / size), x.column = 1;
    Index count = x.rows * x.row;
    for (int axis = 0; axis < batch.axes; count *= batch.extents[axis++]) x.batch[axis] = batch.extents[axis] > 1 ? count : 0;
    return x.data = scratch(count, size), x;
  }

  void copy(const char* kernel, const Batch& batch, const Matrices& to, const Matrices& from) const {
    queue.launch(kernel, batch.extents[0] * batch.groups() * tiles_of(to.rows, 32) * tiles_of(to.columns, 32), pass_threads, batch, to, from);
  }

  // Allocates memory that lives as long as this Call.
  void* scratch(Index count, Index size) { return memory[used++].emplace(queue, count, size).memory; }

 private:
  const char* const name;
  void** const arguments;
  const int processors, generation;
  const Tiling tiling;
  std::optional<Scratch> memory[14];
  int used = 0;

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    return cudaDeviceGetAttribute(&value, which, queue.device), value;
  }

  // Returns the number of blocks among which each row's keys are split, to fill the GPU.
  Index splits_for(Index units, Index tiles) const {
    if (tiling.warps > 1) return std::max<Index>(1, tiles < 16 ? 1 : least(processors * tiling.blocks / units, tiles / 4));
    // About four warps on each multiprocessor keep the memory busy. Use one wave of blocks if that nearly fills the
    // GPU, and otherwise so many waves that the last, partial one does not matter.
    const Index at_once = processors * (tiling.shared_bytes() < 16 << 10 ? 10 : 5), in_one_wave = at_once / units;
    const bool fills = 4 * in_one_wave * units >= 3 * at_once;
    return std::max<Index>(1, fills ? least(in_one_wave, tiles / 2) : least(tiles_of(4 * at_once, units), tiles / 4));
  }

  void launch(Index blocks, bool starts_early = false) const {
    queue.launch_with(name, blocks, tiling.threads(), tiling.shared_bytes(), arguments, starts_early);
  }
};

}  // namespace libnodes::generated::attention
#pragma GCC visibility pop
