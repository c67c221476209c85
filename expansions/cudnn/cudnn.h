// Attention by cuDNN, checked and repaired by our own kernel. Include launch.h, plans.h and plan.h first.
#pragma once

#include <cfloat>
#include <mutex>

#include "../cuda/attention/call.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cudnn {

namespace own = generated::attention;

// A bias, or a mask that is converted to a bias by its copy. Its rows are the queries and its columns the keys. It is
// absent if its data is null.
struct Addend {
  own::Matrices matrices;
  Type type;  // After the copy.
  own::Copy copy;
};

// The run-time values of a SimpleScore in libnodes.extend.problems.
struct Score {
  Type type;
  double scale, fill;
  bool adds_fill;
  Index lower, upper;
  Addend bias, mask;
  own::Copy repack, unpack;  // The copies within `type`, and from `type` to the result's type.
};

// A program's handle and plans.
class Cudnn {
 public:
  explicit Cudnn(const char* path) : path(path) {}

  // Runs the attention with cuDNN, or with our kernel if cuDNN has no plan for it.
  __attribute__((noinline)) void run(own::Call& call, Score score) {
    if (!call.is_empty() && !try_run(call, score)) call.run();
  }

 private:
  // Maps our batch axes to cuDNN's two: the axes before `split` become its heads, and the others its batch.
  struct Axes {
    const own::Batch& batch;
    int split;

    // Returns an operand's layout over the batch axes from `first` on, or nothing if those cannot be merged into two.
    std::optional<TensorLayout> layout(Type type, const own::Matrices& x, int first = 0) const {
      TensorLayout found{type, {1, 1, x.rows, x.columns}, {0, 0, x.row, x.column}};
      for (int axis = first; axis < batch.axes; ++axis) {
        Index &extent = found.extents[axis < split], &stride = found.strides[axis < split];
        if (batch.extents[axis] == 1) continue;
        if (extent > 1 && x.batch[axis] != extent * stride) return {};
        stride = extent > 1 ? stride : x.batch[axis], extent *= batch.extents[axis];
      }
      return found;
    }

    // Returns the layout of q, k, v or the result, or nothing if it is broadcast or reversed, which cuDNN does not
    // allow.
    std::optional<TensorLayout> whole(Type type, const own::Matrices& x, int first = 0) const {
      const std::optional<TensorLayout> found = layout(type, x, first);
      for (int at = 0; found && at < 4; ++at)
        if (found->extents[at] > 1 && found->strides[at] <= 0) return {};
      return found ? std::optional(tidied(*found)) : found;
    }

    // Returns the layout of a bias or a mask, with the extent 1 where it is broadcast.
    std::optional<TensorLayout> broadcast(const Addend& x) const {
      if (!x.matrices.data) return TensorLayout{};
      std::optional<TensorLayout> found = layout(x.type, x.matrices);
      for (int at = 0; found && at < 4; ++at)
        if (found->strides[at] < 0) return {};
        else if (found->strides[at] == 0) found->extents[at] = 1;
      return found ? std::optional(tidied(*found)) : found;
    }

    // Gives each axis of extent 1 a dense stride, since cuDNN checks those strides too.
    static TensorLayout tidied(TensorLayout x) {
      Index span = 1;
      for (int at = 3; at >= 0; --at) {
        if (x.extents[at] == 1) x.strides[at] = span;
        span = std::max(span, x.extents[at] * x.strides[at]);
      }
      return x;
    }
  };

  // Lets this thread allocate memory while a stream is captured, as cuDNN does for a handle or a plan.
  struct Relaxed {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    Relaxed() { (void)cudaThreadExchangeStreamCaptureMode(&mode); }
    ~Relaxed() { (void)cudaThreadExchangeStreamCaptureMode(&mode); }
  };

  const char* const path;
  std::optional<Library> library;
  std::shared_ptr<void> handle;
  std::mutex in_use;  // The nodes of a parallel map share the handle.
  fourier::RecentPlans<Shape, Plan, 64> plans{0};
  std::vector<std::shared_ptr<Plan>> captured;  // A CUDA graph refers to their kernels, so they live as long as the program.

  // Returns the split that needs the fewest copies, and suits the bias and the mask. The group is always among the
  // heads.
  static std::optional<Axes> axes_for(const own::Job& job, const Score& score) {
    std::optional<Axes> best;
    for (int split = std::min(2, job.batch.axes), most = -1, tried = 0; tried < job.batch.axes; ++tried, split = split % job.batch.axes + 1) {
      const Axes x{job.batch, split};
      if (!x.broadcast(score.bias) || !x.broadcast(score.mask)) continue;
      const int fitting = !!x.whole(score.type, job.q) + !!x.whole(score.type, job.k, 1) + !!x.whole(score.type, job.v, 1) + !!x.whole(score.type, job.out);
      if (fitting > most) most = fitting, best.emplace(x);
    }
    return best;
  }

  // Turns the query rows into heads, since cuDNN's kernel for decoding takes one query, with heads that share their
  // keys.
  static void take_rows_as_heads(own::Job& job) {
    job.batch.extents[0] = job.q.rows;
    for (own::Matrices* x : {&job.q, &job.out}) x->batch[0] = x->row, x->rows = 1;
  }

  // Aligns a bias or a mask, copying it if needed. Returns false if that copy would exceed 512 MiB.
  static bool aligned(own::Call& call, Addend& addend) {
    own::Matrices& x = addend.matrices;
    if (!x.data) return true;
    const Index keys = x.columns, size = addend.type == Type::float32 ? 4 : 2;
    if (x.row == 0) x.rows = 1;
    Index bytes = x.rows * keys * size;
    for (int axis = 0; axis < call.job.batch.axes; ++axis) bytes *= x.batch[axis] ? call.job.batch.extents[axis] : 1;
    if (bytes > 512 << 20 && (addend.copy.converts || !call.is_aligned(x, size))) return false;
    return call.align(x, addend.copy, size), x.columns = keys, true;
  }

  // Runs cuDNN and then the check, or returns false if cuDNN cannot take this call.
  bool try_run(own::Call& call, Score& score) {
    own::Job& job = call.job;
    const bool is_plain = score.lower <= -job.q.rows && score.upper >= job.k.rows && !score.bias.matrices.data && !score.mask.matrices.data;
    if (is_plain && job.batch.extents[0] == 1 && job.q.rows <= 16) take_rows_as_heads(job);
    const Index queries = job.q.rows, keys = job.k.rows;
    const bool has_lower = score.lower > 1 - queries, has_upper = score.upper < keys - 1;
    // The scale must be positive, since cuDNN scales a row's maximum after finding it. A band must hold the diagonal,
    // and the length of a window must be exact as a float.
    if (!(score.scale >= FLT_MIN && score.scale <= FLT_MAX) || score.upper < 0 || score.lower > 0 || !job.q.columns || !keys) return false;
    if (std::max(queries, keys) >= 1 << 24 || job.batch.groups() * job.rows() > INT_MAX) return false;
    if (!aligned(call, score.bias) || !aligned(call, score.mask)) return false;
    call.align();
    const std::optional<Axes> axes = axes_for(job, score);
    if (!axes) return false;

    own::Matrices q = job.q, k = job.k, v = job.v, out = job.out;
    const char* const repack = score.repack.name;
    if (!axes->whole(score.type, q)) q = call.packed(repack, q, 0, 2);
    if (!axes->whole(score.type, k, 1)) k = call.packed(repack, k, 1, 2);
    if (!axes->whole(score.type, v, 1)) v = call.packed(repack, v, 1, 2);
    if (score.unpack.converts || !call.is_aligned(out, 2) || !axes->whole(score.type, out)) out = call.dense(out, job.batch, 2);
    Shape shape{*axes->whole(score.type, q), *axes->whole(score.type, k, 1), *axes->whole(score.type, v, 1), *axes->whole(score.type, out),
                *axes->broadcast(score.bias), *axes->broadcast(score.mask),
                has_lower, has_upper, has_lower ? int(score.lower) : 0, has_upper ? int(score.upper) : 0};
    std::swap(shape.k.extents[2], shape.k.extents[3]), std::swap(shape.k.strides[2], shape.k.strides[3]);

    const std::lock_guard held(in_use);
    const bool is_captured = gpu::is_captured(call.queue.stream);
    const std::shared_ptr<Plan> plan = plan_for(shape, is_captured);
    if (plan->is_refused()) return false;

    // Measure the operands before cuDNN runs, since that leaves them in the cache.
    const bool is_banded = has_lower || has_upper, last_row_sees_all = is_banded && !has_lower && score.upper >= keys - queries;
    const bool adds = score.adds_fill && (is_banded || std::isfinite(score.fill)), reads_v = is_banded && !last_row_sees_all;
    if (adds || reads_v) call.measure(adds && std::isfinite(score.fill), adds, reads_v);
    const Index bytes = own::tiles_of(job.batch.groups() * job.rows(), 64) * 256;
    char* const memory = static_cast<char*>(call.scratch(bytes + plan->workspace_bytes, 1));
    library->check(library->set_stream(handle.get(), call.queue.stream), "choosing a stream");
    plan->run(handle.get(), {q.data, k.data, v.data, out.data, memory, score.bias.matrices.data, score.mask.matrices.data}, score.scale, memory + bytes);
    if (out.data != job.out.data) call.copy(score.unpack.name, job.batch, job.out, out);
    own::Check check{reinterpret_cast<float*>(memory), float(score.fill), adds ? float(score.scale) : 0, score.bias.matrices.data ? -1000 : -1e30f};
    if (const Index members = job.batch.extents[0], *strides = shape.out.strides; last_row_sees_all)
      check.witnesses = {static_cast<char*>(out.data) + 2 * (queries - 1) * strides[2], 2 * strides[0], 2 * members * strides[1],
                         unsigned(shape.out.extents[1] / members), unsigned(out.columns / 8)};
    call.repair(check, is_captured);
    return true;
  }

  std::shared_ptr<Plan> plan_for(const Shape& shape, bool is_captured) {
    std::shared_ptr<Plan> plan = plans.find(shape);
    if (!plan) {
      const Relaxed relaxed;
      if (!library) library.emplace(path);
      if (void* made; !handle) library->check(library->create_handle(&made), "starting"), handle.reset(made, library->destroy_handle);
      plans.add(shape, plan = std::make_shared<Plan>(*library, handle.get(), shape));
    }
    if (is_captured && !plan->is_captured) captured.push_back(plan), plan->is_captured = true;
    return plan;
  }
};

}  // namespace libnodes::cudnn
#pragma GCC visibility pop
