// Chooses the kernel with the shortest estimated time.
#pragma once

#include <optional>
#include <set>
#include <variant>

#include "fragments.cuh"
#include "tiled.cuh"

namespace libnodes::cuda::contraction {

// The cost model of the kernels that load straight from global memory. The first six figures are for one warp.
struct Demand {
  double rounds = 0, lines = 0, sectors = 0;  // The loads of one round touch this many lines and sectors.
  double stored = 0;                          // The sectors that it stores.
  double own = 0, each_round = 0;             // The cycles of its other instructions: once, and in each round.
  double warps = 0, bytes = 0;
  double resident = 1, bandwidth = 1;  // A multiprocessor holds this many warps, and moves this many bytes a cycle.
  bool has_second_launch = false;

  // Counts the distinct blocks of `unit` bytes that a warp's access touches. `at` gives each lane's offset.
  template <class At>
  static double touched(int itemsize, int unit, At at) {
    std::set<Index> units;
    for (int lane = 0; lane < 32; ++lane) units.insert((at(lane) * itemsize + (Index(1) << 40)) / unit);
    return units.size();
  }

  template <class At>
  void load(double times, int itemsize, At at) {
    lines += times * touched(itemsize, 128, at), sectors += times * touched(itemsize, 32, at);
  }

  // Estimates the kernel's time. The constants are fitted to 4,000 timings on an H100.
  double cycles(int processors) const {
    const double turns = std::max<double>(warps / processors, lesser<double>(warps, block_warps));
    const double issue = turns * (own + rounds * (each_round + 0.64 * lines + 0.05 * sectors) + 1.1 * stored);
    const double waiting = std::ceil(turns / resident) * 1570 * rounds, memory = bytes / bandwidth / processors;
    return std::sqrt(issue * issue + waiting * waiting + memory * memory) + 5860 * has_second_launch;
  }
};

inline Loop point(const Loops& loops, Index position) {
  const Cursor at(loops, position);
  return {1, at.out, at.a, at.b};
}

inline double bytes_of(const Direct& step, int itemsize) {
  return (size_in(step, &Loop::a) + size_in(step, &Loop::b) + step.loops.volume()) * itemsize;
}

inline Demand demand_of_teams(const Direct& given, int itemsize, int processors) {
  const Direct step = along_larger_input(given);
  const Teams teams(step, processors);
  const Loops layer = teams.first_layer(step.sums);
  const auto output = [&](int lane) { return point(step.loops, teams.spacing > 1 ? lane % teams.spacing : lane / teams.size); };
  const auto term = [&](int lane) { return point(layer, lane / teams.spacing % teams.size); };
  Demand demand;
  const Index layers = ceil_div(step.sums[teams.axis].extent, teams.thickness);
  demand.load(layers, itemsize, [&](int lane) { return output(lane).a + term(lane).a; });
  demand.load(layers, itemsize, [&](int lane) { return output(lane).b + term(lane).b; });
  demand.stored = Demand::touched(itemsize, 32, [&](int lane) { return output(lane).out; });
  demand.rounds = ceil_div(layer.volume(), teams.size * teams.parts);
  demand.warps = ceil_div(step.loops.volume() * teams.size, block_threads) * block_warps * teams.parts;
  demand.bytes = bytes_of(step, itemsize), demand.has_second_launch = teams.parts > 1;
  demand.resident = 40, demand.bandwidth = 10.5, demand.own = 17, demand.each_round = 40;
  return demand;
}

inline Demand demand_of_fragments(const Direct& step, Fragments fragments) {
  const Roles sides(step);
  const Loop sum = step.sums[0];
  const int side = fragments.side, steps = steps_of(side);
  const auto in = [&](Role role, int index) { return point(sides.loops[role], lesser<Index>(index, sides.loops[role].volume() - 1)); };
  Demand demand;
  demand.rounds = ceil_div(sum.extent, 4 * steps * fragments.sharing);
  const double used = ceil_div(sum.extent, 4) / demand.rounds / fragments.sharing;
  demand.load(2 * side * used, 8, [&](int lane) { return in(row, lane / 4).a + lane % 4 * sum.a; });
  demand.load(side * used, 8, [&](int lane) { return in(column, lane / 4).b + lane % 4 * sum.b; });
  demand.stored = 4.0 * side * side / fragments.sharing *
                  Demand::touched(8, 32, [&](int lane) { return in(row, lane / 4).out + in(column, lane % 4).out; });
  demand.warps = sides.tiles(side) * fragments.sharing, demand.bytes = bytes_of(step, 8);
  demand.resident = side == 1 ? 24 : 16, demand.bandwidth = 8.4;
  demand.own = 44 * (fragments.sharing > 1) * side * side, demand.each_round = 4.9 * side * side * used;
  return demand;
}

struct InTeams {};
using Choice = std::variant<TiledPlan, InTeams, Fragments>;

inline Choice quickest_kernel(const Direct& step, int itemsize, int processors, bool may_use_teams) {
  const bool may_use_matrix_units = has_matrix_units && step.type == Type::float64;
  const Shape shape(step.loops, step.sums, itemsize);
  Tile tile = choose_tile(shape, processors, may_use_matrix_units);
  double least = 1.14 * cycles(shape, tile, processors) + 3400;  // The tiled kernel takes longer to start.
  least += 1000 * (tile.parts > 1);
  std::optional<Choice> best;
  const auto consider = [&](const Choice& choice, const Demand& demand) {
    if (const double time = demand.cycles(processors); time < least) least = time, best = choice;
  };
  if (may_use_teams) consider(InTeams{}, demand_of_teams(step, itemsize, processors));
  if (may_use_teams && may_use_matrix_units && step.sums.count == 1) {
    const Direct turned = with_more_rows(step);
    for (const int side : {1, 2})
      for (int sharing = 1; sharing <= block_warps && 2 * steps_of(side) * (sharing & ~1) < step.sums[0].extent; sharing *= 2)
        consider(Fragments{side, sharing}, demand_of_fragments(turned, {side, sharing}));
  }
  return best ? *best : TiledPlan(Shape(tile.parts > 1 ? step.into_parts(nullptr).loops : step.loops, step.sums, itemsize), tile);
}

}  // namespace libnodes::cuda::contraction
