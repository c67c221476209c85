// cuDNN's backend API, opened by its path. The numbers are those of its binary interface. Include device.h first.
#pragma once

#include <vector>

#pragma GCC visibility push(hidden)
namespace libnodes::cudnn {

struct Library {
  const char* const path;
  int (*const create_handle)(void**) = named("cudnnCreate", create_handle);
  int (*const destroy_handle)(void*) = named("cudnnDestroy", destroy_handle);
  int (*const set_stream)(void*, void*) = named("cudnnSetStream", set_stream);
  int (*const create)(int, void**) = named("cudnnBackendCreateDescriptor", create);
  int (*const destroy)(void*) = named("cudnnBackendDestroyDescriptor", destroy);
  int (*const set)(void*, int, int, Index, const void*) = named("cudnnBackendSetAttribute", set);
  int (*const get)(void*, int, int, Index, Index*, void*) = named("cudnnBackendGetAttribute", get);
  int (*const finalise)(void*) = named("cudnnBackendFinalize", finalise);
  int (*const execute)(void*, void*, void*) = named("cudnnBackendExecute", execute);
  const char* (*const describe)(int) = named("cudnnGetErrorString", describe);

  template <class F>
  F named(const char* name, const F&) const { return reinterpret_cast<F>(cuda::find_symbol(path, name)); }

  void check(int status, const char* doing) const {
    if (status) throw std::runtime_error(std::string("cuDNN failed while ") + doing + ": " + describe(status));
  }
};

enum class Kind { pointwise = 0, configuration = 3, heuristics = 4, plan = 5, pointwise_operation = 13, graph = 15, pointers = 16,
                  tensor = 17, product = 18, product_operation = 19, reduction = 21, reduction_operation = 22 };
enum class Holds { handle = 0, type = 1, boolean = 2, integer = 3, pointer = 6, heuristic_mode = 8, pointwise_mode = 14,
                   descriptor = 15, reducer = 18 };
enum class Type { none = -1, float32 = 0, float16 = 2, int32 = 4, bfloat16 = 9, boolean = 11 };
enum class Mode { add = 0, multiply = 1, divide = 6, subtract = 9, exp = 13, log = 15, greater = 302, greater_equal = 303,
                  index = 501, select = 601 };
enum class Reducer { sum = 0, max = 3 };

struct Attribute {
  int name;
  Holds holds;
  const void* values;
  Index count = 1;
};

// Owns descriptors that refer to each other, and destroys them together. `status` keeps the first failure, after which
// every call does nothing.
class Descriptors {
 public:
  int status = 0;

  explicit Descriptors(const Library& library) : library(library) {}
  Descriptors(const Descriptors&) = delete;
  ~Descriptors() {
    for (; !all.empty(); all.pop_back()) library.destroy(all.back());
  }

  void* blank(Kind kind) {
    void* made = nullptr;
    if (!status && !(status = library.create(int(kind), &made))) all.push_back(made);
    return made;
  }

  // An attribute with a count of zero is left out.
  void* make(Kind kind, std::initializer_list<Attribute> attributes) {
    void* const made = blank(kind);
    for (const Attribute& x : attributes)
      if (!status && x.count) status = library.set(made, x.name, int(x.holds), x.count, x.values);
    if (!status) status = library.finalise(made);
    return made;
  }

  // Reads up to `room` values of an attribute, and returns how many it has read.
  Index read(void* descriptor, int name, Holds holds, void* values, Index room = 1) {
    Index count = 0;
    if (!status) status = library.get(descriptor, name, int(holds), room, &count, values);
    return status ? 0 : count < room ? count : room;
  }

 private:
  const Library& library;
  std::vector<void*> all;
};

struct TensorLayout {
  Type type = Type::none;
  Index extents[4] = {}, strides[4] = {};

  bool operator==(const TensorLayout&) const = default;
};

struct Tensor {
  void* descriptor = nullptr;
  TensorLayout layout;
};

// A graph of operations. Operands have numbers that the caller chooses, and inner tensors stay inside the fused kernel.
class Graph : public Descriptors {
 public:
  using Descriptors::Descriptors;

  Tensor operand(Index number, const TensorLayout& layout) { return tensor(number, layout, false, false); }
  Tensor scalar(Index number, Type type) { return tensor(number, dense(type, 1, 1, 1, 1), false, true); }
  Tensor inner(const TensorLayout& layout) { return tensor(++last_inner, layout, true, false); }

  Tensor like(const Tensor& x, Type type = Type::float32) {
    const Index* const n = x.layout.extents;
    return inner(dense(type, n[0], n[1], n[2], n[3]));
  }

  static TensorLayout dense(Type type, Index a, Index b, Index c, Index d) { return {type, {a, b, c, d}, {b * c * d, c * d, d, 1}}; }

  Tensor product(const Tensor& a, const Tensor& b, const Tensor& result) {
    void* const how = make(Kind::product, {{1500, Holds::type, &float32}});
    operations.push_back(make(Kind::product_operation, {of(1520, a), of(1521, b), of(1522, result), {1523, Holds::descriptor, &how}}));
    return result;
  }

  Tensor reduce(Reducer reducer, const Tensor& x, const Tensor& result) {
    void* const how = make(Kind::reduction, {{1600, Holds::reducer, &reducer}, {1601, Holds::type, &float32}});
    operations.push_back(make(Kind::reduction_operation, {of(1610, x), of(1611, result), {1612, Holds::descriptor, &how}}));
    return result;
  }

  // Adds an elementwise operation. Mode::select takes x where `condition` holds, and otherwise y.
  Tensor pointwise(Mode mode, const Tensor& result, const Tensor& x, const Tensor& y = {}, const Tensor& condition = {}, Index axis = -1) {
    const Type precision = mode == Mode::index || result.layout.type == Type::float16 || result.layout.type == Type::bfloat16 ? float32 : result.layout.type;
    void* const how = make(Kind::pointwise, {{0, Holds::pointwise_mode, &mode}, {1, Holds::type, &precision}, {9, Holds::integer, &axis, axis >= 0}});
    operations.push_back(make(Kind::pointwise_operation, {{750, Holds::descriptor, &how}, of(751, x), of(752, y), of(753, result), of(758, condition)}));
    return result;
  }

  Tensor apply(Mode mode, const Tensor& x, const Tensor& y = {}, const Tensor& condition = {}) {
    const bool is_test = mode == Mode::greater || mode == Mode::greater_equal;
    return pointwise(mode, like(x, is_test ? Type::boolean : x.layout.type), x, y, condition);
  }

  Tensor positions(const Tensor& x, Index axis) { return pointwise(Mode::index, like(x, Type::int32), x, {}, {}, axis); }

  // Returns the first execution plan that cuDNN proposes and can build, or null.
  void* plan(void* handle, Index& workspace_bytes) {
    constexpr int most = 8, quick = 3;
    void* const graph = make(Kind::graph, {{800, Holds::handle, &handle}, {801, Holds::descriptor, operations.data(), Index(operations.size())}});
    void* const heuristics = make(Kind::heuristics, {{201, Holds::descriptor, &graph}, {200, Holds::heuristic_mode, &quick}});
    void* configurations[most];
    for (void*& x : configurations) x = blank(Kind::configuration);
    for (Index at = 0, count = read(heuristics, 202, Holds::descriptor, configurations, most); at < count; ++at, status = 0) {
      void* const made = make(Kind::plan, {{400, Holds::handle, &handle}, {401, Holds::descriptor, configurations + at}});
      if (read(made, 402, Holds::integer, &workspace_bytes)) return made;
    }
    return nullptr;
  }

 private:
  static constexpr Type float32 = Type::float32;
  std::vector<void*> operations;
  Index last_inner = 100;

  static Attribute of(int name, const Tensor& x) { return {name, Holds::descriptor, &x.descriptor, x.descriptor != nullptr}; }

  Tensor tensor(Index number, const TensorLayout& x, bool is_inner, bool is_on_host) {
    const Index alignment = 16;
    return {make(Kind::tensor, {{901, Holds::type, &x.type}, {902, Holds::integer, x.extents, 4}, {903, Holds::integer, x.strides, 4},
                                {906, Holds::integer, &number}, {900, Holds::integer, &alignment}, {907, Holds::boolean, &is_inner},
                                {908, Holds::boolean, &is_on_host}}), x};
  }
};

}  // namespace libnodes::cudnn
#pragma GCC visibility pop
