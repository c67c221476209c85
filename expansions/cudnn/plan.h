// Attention as the graph that cuDNN fuses into one kernel. Include descriptors.h first.
#pragma once

#include <cmath>

#pragma GCC visibility push(hidden)
namespace libnodes::cudnn {

// The axes are the batch, the heads, the rows and the columns. k is transposed, and the mask is a second bias.
struct Shape {
  TensorLayout q, k, v, out, bias, mask;
  // A query i sees the keys from i + lower to i + upper.
  bool has_lower = false, has_upper = false;
  int lower = 0, upper = 0;

  bool operator==(const Shape&) const = default;
};

struct Pointers {
  void *q, *k, *v, *out, *logarithms, *bias, *mask;
};

class Plan {
 public:
  const Index bytes = 0;  // The size that RecentPlans counts. A plan holds little GPU memory.
  Index workspace_bytes = 0;
  bool is_captured = false;

  Plan(const Library& library, void* handle, const Shape& shape) : library(library), graph(library), shape(shape) {
    describe();
    built = graph.plan(handle, workspace_bytes);
  }

  bool is_refused() const { return !built; }

  void run(void* handle, const Pointers& x, float scale, void* workspace) const {
    const float hidden = -INFINITY, window = 1 - shape.lower;
    const int keys = shape.v.extents[2], queries = shape.q.extents[2];
    const void* const known[] = {x.q, x.k, x.v, x.out, x.logarithms, x.bias, x.mask, &scale, &hidden, &hidden, &window, &shape.upper, &keys, &queries};
    const void* addresses[count];
    for (std::size_t at = 0; at < used.size(); ++at) addresses[at] = known[used[at] - 1];
    Descriptors call(library);
    void* const pointers = call.make(Kind::pointers, {{1000, Holds::integer, used.data(), Index(used.size())},
                                                      {1001, Holds::pointer, addresses, Index(used.size())}, {1003, Holds::pointer, &workspace}});
    library.check(call.status ? call.status : library.execute(handle, built, pointers), "running attention");
  }

 private:
  enum Number { q = 1, k, v, out, logarithms, bias, mask, scale, below, above, window, upper, keys, queries, count = queries };

  const Library& library;
  Graph graph;
  const Shape shape;
  std::vector<Index> used;
  void *built = nullptr;

  Tensor operand(Number number, const TensorLayout& layout) { return used.push_back(number), graph.operand(number, layout); }
  Tensor scalar(Number number, Type type = Type::float32) { return used.push_back(number), graph.scalar(number, type); }

  // Hides the scores outside the band. cuDNN recognises a band, and skips the tiles outside it, only from exactly this
  // pattern of operations.
  Tensor within_band(Tensor s) {
    if (shape.has_upper) {
      Tensor last = graph.positions(s, 2);
      const Tensor key = graph.positions(s, 3);
      if (shape.upper && shape.upper == shape.v.extents[2] - shape.q.extents[2])
        last = graph.apply(Mode::add, last, scalar(keys, Type::int32)), last = graph.apply(Mode::subtract, last, scalar(queries, Type::int32));
      else if (shape.upper)
        last = graph.apply(Mode::add, last, scalar(upper, Type::int32));
      s = graph.apply(Mode::select, s, scalar(above), graph.apply(Mode::greater_equal, last, key));
    }
    if (shape.has_lower) {
      const Tensor query = graph.positions(s, 2), key = graph.positions(s, 3);
      const Tensor end = graph.pointwise(Mode::add, graph.like(key), key, scalar(window));
      s = graph.apply(Mode::select, s, scalar(below), graph.apply(Mode::greater, end, query));
    }
    return s;
  }

  void describe() {
    const Index* const n = shape.q.extents;
    const TensorLayout of_rows = Graph::dense(Type::float32, n[0], n[1], n[2], 1);
    Tensor s = graph.inner(Graph::dense(Type::float32, n[0], n[1], n[2], shape.v.extents[2]));
    s = graph.apply(Mode::multiply, graph.product(operand(q, shape.q), operand(k, shape.k), s), scalar(scale));
    if (shape.bias.type != Type::none) s = graph.apply(Mode::add, s, operand(bias, shape.bias));
    if (shape.mask.type != Type::none) s = graph.apply(Mode::add, s, operand(mask, shape.mask));
    s = within_band(s);
    const Tensor top = graph.reduce(Reducer::max, s, graph.inner(of_rows));
    const Tensor weights = graph.apply(Mode::exp, graph.apply(Mode::subtract, s, top));
    const Tensor total = graph.reduce(Reducer::sum, weights, graph.inner(of_rows));
    graph.pointwise(Mode::add, operand(logarithms, of_rows), top, graph.apply(Mode::log, total));
    const Tensor shares = graph.pointwise(Mode::divide, graph.like(weights, shape.q.type), weights, total);
    graph.product(shares, operand(v, shape.v), operand(out, shape.out));
  }
};

}  // namespace libnodes::cudnn
#pragma GCC visibility pop
