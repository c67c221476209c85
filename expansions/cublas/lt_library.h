// Implements the LtHandle of vendors.h, and is built as a library. cuBLASLt is opened by its path, like cuBLAS in
// cublas.h.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string_view>

#include "steps.h"
//
#include "device.h"
#include "vendors.h"

namespace libnodes::cuda {
namespace {

class CublasLt final : public LtHandle {
 public:
  explicit CublasLt(const char* path) : path(path) {}

  bool run(const FinishedGemm& g, Device& device, void* stream) override {
    if (!handle) handle = create("cublasLtCreate", "cublasLtDestroy");
    const Key key{Index(g.type), Index(g.op_a), Index(g.op_b), g.m, g.n, g.k, g.lda, g.ldb, g.ldc, code(g),
                  alignment(g, g.a, g.lda), alignment(g, g.b, g.ldb), alignment(g, g.c, g.ldc), alignment(g, g.bias, 0)};
    if (known.size() == 256 && !known.count(key)) known.clear();
    auto found = known.find(key);
    if (found == known.end()) found = known.emplace(key, describe(g)).first;
    const auto& [operation, a, b, c, best] = found->second;
    if (!best) return false;

    if (g.bias) set("cublasLtMatmulDescSetAttribute", operation, bias_pointer, g.bias);
    const auto release = [&](void* memory) { device.release(memory, stream); };
    const std::unique_ptr<void, decltype(release)> workspace(best->bytes ? device.allocate(best->bytes, 1, stream) : nullptr, release);
    call("cublasLtMatmul", handle.get(), operation.get(), g.alpha, g.a, a.get(), g.b, b.get(), g.beta, g.c, c.get(), g.c, c.get(),
         best->algorithm, workspace.get(), best->bytes, stream);
    return true;
  }

 private:
  // The constants of cuBLASLt's binary interface.
  enum : int { not_supported = 15 };
  enum : int { transpose_a = 3, transpose_b = 4, epilogue = 7, bias_pointer = 8 };
  enum : int { most_workspace = 1, reductions = 3, alignment_a = 5, alignment_b = 6, alignment_c = 7, alignment_d = 8 };
  enum : std::uint32_t { with_bias = 4, with_gelu = 32, in_compute_type = 2 };

  struct Heuristic {
    std::uint64_t algorithm[8];
    std::size_t bytes;
    int status;
    float waves;
    int reserved[4];
  };

  using Object = std::shared_ptr<void>;
  using Key = std::array<Index, 14>;
  struct Problem {
    Object operation, a, b, c;
    std::optional<Heuristic> best;
  };

  const char* path;
  std::map<std::string_view, void*> functions;
  Object handle;
  std::map<Key, Problem> known;

  static std::uint32_t code(const FinishedGemm& g) {
    return (g.bias ? with_bias : 0u) | (g.has_gelu ? with_gelu : 0u);
  }

  // Returns the alignment that all columns have, in bytes. cuBLASLt's heuristic assumes 256 unless it is told
  // otherwise.
  static std::uint32_t alignment(const FinishedGemm& g, const void* first, Index leading) {
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(first) | leading * size_of(g.type) | 256;
    return bits & -bits;
  }

  // Creates the descriptors of a GEMM, and asks cuBLASLt's heuristic for an algorithm.
  Problem describe(const FinishedGemm& g) {
    const auto layout = [&](Op op, std::uint64_t rows, std::uint64_t columns, Index leading) {
      if (op != Op::N) std::swap(rows, columns);
      return create("cublasLtMatrixLayoutCreate", "cublasLtMatrixLayoutDestroy", Nvidia::data[g.type], rows, columns, leading);
    };
    const int compute = Nvidia::compute[g.type], scale = Nvidia::data[g.scalar_type];
    Problem p{create("cublasLtMatmulDescCreate", "cublasLtMatmulDescDestroy", compute, scale), layout(g.op_a, g.m, g.k, g.lda),
              layout(g.op_b, g.k, g.n, g.ldb), layout(Op::N, g.m, g.n, g.ldc), std::nullopt};
    const auto state = [&](int attribute, auto value) { set("cublasLtMatmulDescSetAttribute", p.operation, attribute, value); };
    state(transpose_a, Nvidia::operations[int(g.op_a)]), state(transpose_b, Nvidia::operations[int(g.op_b)]), state(epilogue, code(g));
    if (g.bias) state(bias_pointer, g.bias);  // The heuristic reads its alignment.

    const Object preference = create("cublasLtMatmulPreferenceCreate", "cublasLtMatmulPreferenceDestroy");
    const auto prefer = [&](int attribute, auto value) { set("cublasLtMatmulPreferenceSetAttribute", preference, attribute, value); };
    prefer(most_workspace, std::uint64_t(32) << 20), prefer(reductions, std::uint32_t(in_compute_type));
    prefer(alignment_a, alignment(g, g.a, g.lda)), prefer(alignment_b, alignment(g, g.b, g.ldb));
    prefer(alignment_c, alignment(g, g.c, g.ldc)), prefer(alignment_d, alignment(g, g.c, g.ldc));

    Heuristic best{};
    int count = 0;
    const char* const name = "cublasLtMatmulAlgoGetHeuristic";
    const int status = attempt(name, handle.get(), p.operation.get(), p.a.get(), p.b.get(), p.c.get(), p.c.get(), preference.get(), 1, &best, &count);
    if (status != not_supported) check(name, status);
    if (status == 0 && count > 0 && best.status == 0) p.best = best;
    return p;
  }

  template <class... Arguments>
  Object create(const char* maker, const char* destroyer, Arguments... arguments) {
    const auto destroy = reinterpret_cast<int (*)(void*)>(address(destroyer));
    void* made = nullptr;
    call(maker, &made, arguments...);
    return Object(made, destroy);
  }

  template <class Value>
  void set(const char* setter, const Object& object, int attribute, Value value) {
    call(setter, object.get(), attribute, &value, sizeof value);
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    check(name, attempt(name, arguments...));
  }

  // The arguments must have the widths of the function's parameters.
  template <class... Arguments>
  int attempt(const char* name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(address(name))(arguments...);
  }

  void check(const char* name, int status) {
    if (status == Nvidia::allocation_failed) throw OutOfMemory(Nvidia::no_room);
    if (status == 0) return;
    const auto text = reinterpret_cast<const char* (*)(int)>(address("cublasLtGetStatusString"));
    throw std::runtime_error(std::string(name) + " failed: " + text(status));
  }

  void* address(const char* name) {
    void*& found = functions[name];
    return found ? found : found = find_symbol(path, name);
  }
};

}  // namespace
}  // namespace libnodes::cuda

extern "C" __attribute__((visibility("default"))) libnodes::cuda::LtHandle* libnodes_open_lt(const char* path) {
  return new libnodes::cuda::CublasLt(path);
}
