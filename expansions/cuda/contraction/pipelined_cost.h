// Chooses the configuration of the pipelined kernel, by a model of its time.
#pragma once

#include <cmath>
#include <map>

#include "pipelined_tiles.h"

namespace libnodes::cuda::contraction {

// What the search needs to know of the kernels that are compiled for a type.
struct Variants {
  std::vector<WarpTile> warp_tiles;
  int sum_bytes;
  double slowness;  // The time of a product on the matrix units, over that of a product of doubles.
};

// The cost model of one configuration. Times are in a multiprocessor's cycles. The constants are fitted to the cold
// times of 19,000 configurations of 168 contractions on an H200.
class PipelineCosts {
 public:
  bool fits = false;

  // Also sets the pipeline's numbers of stages and of resident blocks.
  PipelineCosts(const Problem& problem, const Variants& variants, Pipeline& pipeline, const Gpu& gpu)
      : problem(problem), processors(gpu.processors), each(variants.warp_tiles[pipeline.warp_tile]), warps(pipeline.warps[a] * pipeline.warps[b]) {
    int ragged = 0;
    for (int i = 0; i < problem.count(); ++i) {
      const Shape::Axis& axis = problem.axes[i];
      size[axis.role] *= pipeline.tile[i], count[axis.role] *= ceil_div(axis.extent, pipeline.tile[i]), ragged += axis.extent % pipeline.tile[i] != 0;
    }
    chunk_bytes = (size[row] + size[column]) * size[term] * problem.itemsize;
    // The padding is not known yet, so this leaves room for the usual amount.
    const auto room = [&](int stages) { return int(gpu.shared_bytes / (1.12 * stages * chunk_bytes + 7000)); };
    pipeline.stages = stages = room(most_stages) ? most_stages : 2;
    pipeline.resident = resident = lesser(room(stages), each.resident(variants.sum_bytes) / (warps + loader_warps));
    if (!resident || ragged > most_ragged_axes || tiles() * count[term] > INT_MAX / 64) return;
    per_warp = 0.114 * variants.slowness * each.rows * each.columns + (problem.itemsize < 8) * 0.42 * (each.rows + each.columns);
    fits = add_input(pipeline, a) && add_input(pipeline, b) && add_output(pipeline);
  }

  double tiles() const { return count[batch] * count[row] * count[column]; }
  double chunks() const { return count[term]; }

  // This is a smooth maximum of the times for arithmetic, latency, the cache and memory.
  double cycles(double parts, bool uses_scratch) const {
    const double items = tiles() * parts, own = std::ceil(items / processors), active = lesser<double>(resident, own);
    const double chunks = std::ceil(count[term] / parts), steps = size[term] / 4, results = problem.size[out] * problem.itemsize * parts;
    const double step = std::ceil(warps * active / 4) / active * per_warp + 0.31 * reads * warps;
    const double arithmetic = own * (chunks * steps * step + 0.071 * warps * each.rows * each.columns);
    const double latency = std::ceil(own / active) * (chunks * (645 + 317 * (stages == 2) + 14 * rounds + steps * (54 + 0.7 * per_warp)) + 540);
    const double cache = own / items * (cache_inputs + results * cache_result);
    const double memory = 0.0512 / processors * (memory_inputs + results * memory_result);
    const double ends = active * (0.019 * chunk_bytes + 0.41 * steps * step + 0.085 * cache_result * results / items);
    const double second_kernel = uses_scratch ? 6400 + 0.046 * results / processors * (1 + 1 / parts) + 24 * lesser(parts, 64.0) : 0;
    return 12800 + ends + std::sqrt(arithmetic * arithmetic + latency * latency + cache * cache + memory * memory) + second_kernel;
  }

 private:
  const Problem& problem;
  int processors;
  WarpTile each;
  int warps, stages, resident;
  double size[4] = {1, 1, 1, 1}, count[4] = {1, 1, 1, 1};  // By role: a tile's size, and the number of tiles.
  double chunk_bytes, per_warp;                            // `per_warp` is the time of one warp's step.
  double rounds = 0, reads = 0;                            // A loader's copies in a chunk, and a warp's reads in a step.
  double cache_inputs = 0, memory_inputs = 0;
  double cache_result, memory_result;  // For each byte.

  bool has_narrow_offsets(const ByAxis& tile, Tensor tensor) const {
    double reach = 0;
    for (const int i : problem.order[tensor]) reach += (tile[i] - 1.0) * std::abs(problem.axes[i].stride[tensor]);
    return reach < INT_MAX / 4;
  }

  // Adds the costs of loading an input, and returns whether the kernel can load this tile of it.
  bool add_input(const Pipeline& pipeline, Tensor input) {
    const Role own = input == a ? row : column, other = input == a ? column : row;
    const int vector = problem.vector(pipeline.tile, input), bytes = vector * problem.itemsize, fastest = problem.order[input][0];
    const ThreadMap map(problem, pipeline.tile, input, loader_threads, vector);
    const Runs runs(problem, pipeline.tile, input);
    // Unless the lanes read along the dense axis, they all start at a whole vector, and so share banks.
    const int conflicts = fastest == pipeline.first[own] || fastest == pipeline.first[term] ? 1 : bytes / std::max(4, problem.itemsize);
    reads += (input == a ? each.rows : each.columns) / 8 * conflicts * std::max(1, problem.itemsize / 4);
    const double whole = problem.size[input] * problem.itemsize;
    memory_inputs += whole * (0.85 + 0.085 * runs.overfetch(64) + 0.066 * runs.overfetch(512));
    if (count[own] * count[batch] > 1 || stages % Index(count[term])) {
      rounds += ceil_div(map.rounds, ChunkCopy::unrolled) * ChunkCopy::unrolled;
      cache_inputs += whole * count[other] * (0.0228 * runs.overfetch(32) + 0.0047 * runs.overfetch(128) + 0.0117 * (16.0 / bytes - 1));
    }
    return bytes >= 4 && map.rounds <= most_rounds && has_narrow_offsets(pipeline.tile, input);
  }

  // Sets the costs of storing the output, and returns whether the tile's offsets fit an int.
  bool add_output(const Pipeline& pipeline) {
    const Runs runs(problem, pipeline.tile, out);
    const Role role = problem.axes[problem.order[out][0]].role;
    // One store covers at most eight rows or eight columns. Unless it takes pairs, it skips every other column.
    Runs stored = runs;
    stored.length = lesser(runs.length, 8.0 * problem.itemsize);
    int lanes = 1;
    for (const int i : problem.order[out]) {
      if (problem.axes[i].role != role) stored.length = lesser<double>(stored.length, lanes * problem.itemsize);
      lanes *= pipeline.tile[i];
    }
    const bool has_gaps = role == column && !problem.stores_pairs(pipeline);
    cache_result = 0.049 * std::max(stored.overfetch(32), has_gaps ? 2.0 : 1.0) + 0.0019 * runs.overfetch(128);
    memory_result = 0.975 + 2.67 * (runs.overfetch(32) - 1) + 0.17 * (runs.overfetch(128) - 1);
    return has_narrow_offsets(pipeline.tile, out);
  }
};

// Searches for the fastest configuration. For each arrangement of warps, it improves the terms, the rows and the
// columns of the tile in turn.
class PipelineSearch {
 public:
  Pipeline best{};
  double least = INFINITY;  // The estimated cycles of `best`.

  PipelineSearch(const Direct& step, bool needs_scratch, const Variants& variants, const Gpu& gpu)
      : variants(variants), gpu(gpu), needs_scratch(needs_scratch) {
    const Problem problems[] = {{step, false, needs_scratch}, {step, true, needs_scratch}};
    for (int capacity : {8, 16, 24, 32, 48, 4 * most_steps}) add_sides(problems[0], term, capacity, terms);
    if (terms.empty()) return;
    for (const bool swaps : {false, true})
      for (int number = 0; number < int(variants.warp_tiles.size()); ++number) {
        const WarpTile each = variants.warp_tiles[number];
        const int most = lesser(12, each.resident(variants.sum_bytes) - loader_warps);
        for (int down = 1; down <= most && down * each.rows <= most_lines; ++down)
          for (int across = 1; down * across <= most && across * each.columns <= most_lines; ++across) {
            const auto &rows = sides(problems[0], swaps ? column : row, down * each.rows), &columns = sides(problems[0], swaps ? row : column, across * each.columns);
            // Fewer warps would do as well.
            if (rows[0].size <= (down - 1) * each.rows || columns[0].size <= (across - 1) * each.columns) continue;
            Pipeline pipeline{};
            pipeline.swaps = swaps, pipeline.warp_tile = number;
            improve(problems[swaps], pipeline, {nullptr, &rows, &columns, &terms});
          }
      }
  }

 private:
  const Variants& variants;
  const Gpu& gpu;
  bool needs_scratch;
  std::vector<Side> terms;
  std::map<std::pair<Role, int>, std::vector<Side>> known;

  // Returns the candidate sides for a role and a capacity, with the largest first.
  const std::vector<Side>& sides(const Problem& problem, Role role, int capacity) {
    std::vector<Side>& found = known[{role, capacity}];
    if (!found.empty()) return found;
    add_sides(problem, role, capacity, found);
    std::swap(found[0], *std::max_element(found.begin(), found.end(), [](const Side& x, const Side& y) { return x.size < y.size; }));
    return found;
  }

  void improve(const Problem& problem, Pipeline pipeline, std::array<const std::vector<Side>*, 4> options) {
    const Side* taken[] = {nullptr, &options[row]->front(), &options[column]->front(), nullptr};
    double own_least = INFINITY;
    for (const Role role : {term, row, column, term}) {
      const Side *const before = taken[role], *chosen = before;
      for (const Side& side : *options[role]) {
        taken[role] = &side;
        if (const double time = &side == before ? INFINITY : attempt(problem, pipeline, taken); time < own_least) own_least = time, chosen = &side;
      }
      if (own_least > hopeless * least || !chosen) return;
      taken[role] = chosen;
    }
  }

  static constexpr double hopeless = 1.3;  // An arrangement that starts this much behind the best is dropped.

  // Returns the least time of a tile with these sides, over several numbers of parts, and updates `best`.
  double attempt(const Problem& problem, Pipeline& pipeline, const Side* const* taken) {
    const WarpTile each = variants.warp_tiles[pipeline.warp_tile];
    for (int i = 0; i < problem.count(); ++i) pipeline.tile[i] = taken[row]->extent[i] * taken[column]->extent[i] * taken[term]->extent[i];
    for (const Role role : {row, column, term}) pipeline.first[role] = taken[role]->first;
    pipeline.warps[a] = ceil_div(taken[row]->size, each.rows), pipeline.warps[b] = ceil_div(taken[column]->size, each.columns);
    const PipelineCosts costs(problem, variants, pipeline, gpu);
    double own_least = INFINITY;
    for (int waves = 0, last = 0; costs.fits && waves <= pipeline.resident + 1; ++waves) {
      const int parts = std::clamp(waves * gpu.processors / costs.tiles(), 1.0, costs.chunks());
      if (parts == last) continue;
      pipeline.parts = ceil_div(costs.chunks(), ceil_div(costs.chunks(), last = parts));  // So no part is empty.
      const double time = costs.cycles(pipeline.parts, needs_scratch || pipeline.parts > 1);
      own_least = lesser(own_least, time);
      if (time < least) least = time, best = pipeline;
    }
    return own_least;
  }
};

}  // namespace libnodes::cuda::contraction
