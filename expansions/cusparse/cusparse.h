// Calls cuSPARSE, which is opened by its path. The numeric constants are those of its binary interface.
#pragma once

#include <map>
#include <mutex>
#include <string_view>

#include "library.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// A program's handle. It is made on first use, where a failure can be reported.
class Cusparse final : public SparseLibrary {
 public:
  explicit Cusparse(const char* path) : path(path) {}

  // Descriptors are cheap to create, so they are not cached.
  void multiply(const CsrProduct& p, Device& device, void* stream) override {
    const std::lock_guard lock(in_use);
    if (!handle) open();
    call("cusparseSetStream", handle.get(), stream);
    const int type = number_of(p.type), index_type = p.index_type == Type::int32 ? 2 : 3;
    const Object a = create("cusparseCreateCsr", "cusparseDestroySpMat", p.rows, p.columns, p.entries, p.indptr, p.indices,
                            p.data, index_type, index_type, zero_based, type);
    const auto describe = [&](Index rows, const void* array) {
      if (p.width == 1) return create("cusparseCreateDnVec", "cusparseDestroyDnVec", rows, array, type);
      return create("cusparseCreateDnMat", "cusparseDestroyDnMat", rows, p.width, p.width, array, type, row_major);
    };
    const Object b = describe(p.columns, p.dense), c = describe(p.rows, p.out);
    alignas(16) static constexpr float single_one[2] = {1, 0};
    alignas(16) static constexpr double double_one[2] = {1, 0}, zeros[2] = {};
    const void *one = double_one, *zero = zeros;
    if (p.type == Type::float32 || p.type == Type::complex64) one = single_one;
    const auto run = [&](const char* by_vector, const char* by_matrix, void* last) {
      if (p.width == 1) call(by_vector, handle.get(), as_stored, one, a.get(), b.get(), zero, c.get(), type, spmv_csr_alg2, last);
      else call(by_matrix, handle.get(), as_stored, as_stored, one, a.get(), b.get(), zero, c.get(), type, spmm_csr_alg3, last);
    };
    std::size_t bytes = 0;
    run("cusparseSpMV_bufferSize", "cusparseSpMM_bufferSize", &bytes);
    const auto release = [&](void* memory) { device.release(memory, stream); };
    const std::unique_ptr<void, decltype(release)> workspace(device.allocate(bytes, 1, stream), release);
    run("cusparseSpMV", "cusparseSpMM", workspace.get());
  }

 private:
  using Object = std::unique_ptr<void, int (*)(void*)>;
  static constexpr int zero_based = 0, as_stored = 0, row_major = 2, spmv_csr_alg2 = 3, spmm_csr_alg3 = 12;

  const char* path;
  std::mutex in_use;  // The nodes of a parallel map share the handle, and its stream.
  std::map<std::string_view, void*> functions;
  Object handle{nullptr, nullptr};

  static int number_of(Type type) { return type == Type::float32 ? 0 : type == Type::float64 ? 1 : type == Type::complex64 ? 4 : 5; }

  void* function(const char* name) {
    void*& found = functions[name];
    return found ? found : found = find_symbol(path, name);
  }

  // The arguments must have the widths of the function's parameters.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    const int status = reinterpret_cast<int (*)(Arguments...)>(function(name))(arguments...);
    if (status == 2) throw OutOfMemory("cuSPARSE found no room on the GPU");
    if (status) throw std::runtime_error(std::string(name) + " failed with the status " + std::to_string(status));
  }

  template <class... Arguments>
  Object create(const char* name, const char* destroy, Arguments... arguments) {
    const auto deleter = reinterpret_cast<int (*)(void*)>(function(destroy));
    void* made = nullptr;
    call(name, &made, arguments...);
    return {made, deleter};
  }

  void open() {
    try {
      handle = create("cusparseCreate", "cusparseDestroy");
    // A handle needs GPU memory, and CuPy or PyTorch may be caching all that is free.
    } catch (const std::exception&) {
      process->make_room(), handle = create("cusparseCreate", "cusparseDestroy");
    }
  }
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
