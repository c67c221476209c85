// The entry point that jit adds to a program. failures.h comes before this header.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>

#pragma GCC visibility push(hidden)
namespace libnodes::call {

// A NumPy array's pointer lies right after the object's header. Python takes a microsecond to read it.
inline void* array_data(void* object, int header_size) {
  return *reinterpret_cast<void**>(static_cast<char*>(object) + header_size);
}

// The bytes that an array touches, counted from its pointer.
struct Span {
  std::int64_t argument, low, high, alignment, is_written;
};

// Whether an array is misaligned, or one that is written may overlap another. The last span has `argument` -1.
inline bool is_irregular(const Span* spans, void* const* data) {
  for (const Span* a = spans; a->argument >= 0; ++a) {
    const auto start = reinterpret_cast<std::intptr_t>(data[a->argument]);
    if (start % a->alignment) return true;
    for (const Span* b = spans; b != a; ++b) {
      const auto other = reinterpret_cast<std::intptr_t>(data[b->argument]);
      if ((a->is_written || b->is_written) && start + a->low < other + b->high && other + b->low < start + a->high)
        return true;
    }
  }
  return false;
}

inline thread_local void* const* slots;  // Those of the call in progress, if it has late results.

// The slot of a result whose shape only the run can tell holds a function that allocates it.
inline void* late_result(int slot, std::initializer_list<std::int64_t> shape) {
  void* memory = reinterpret_cast<void* (*)(const std::int64_t*)>(slots[slot])(shape.begin());
  if (!memory) throw std::bad_alloc();
  return memory;
}

#ifdef WITH_CUDA  // DaCe defines it for HIP too, and gives the names that start with `gpu`.
#ifdef WITH_HIP
#define LIBNODES_GPU(name) hip##name
#else
#define LIBNODES_GPU(name) cuda##name
#endif

inline const char* gpu_failure(gpuError_t error) {
  static thread_local char text[256];
  if (error == LIBNODES_GPU(Success)) return nullptr;
  std::snprintf(text, sizeof text, "%s the GPU reports: %s",
                error == LIBNODES_GPU(ErrorMemoryAllocation) ? "MemoryError" : "RuntimeError", gpuGetErrorString(error));
  return text;
}

// Temporaries in the order of a stream. The pool keeps its memory between calls.
inline LIBNODES_GPU(MemPool_t) pool() {
  static const LIBNODES_GPU(MemPool_t) made = [] {
    LIBNODES_GPU(MemPool_t) pool = nullptr;
    LIBNODES_GPU(MemPoolProps) properties{};
    properties.allocType = LIBNODES_GPU(MemAllocationTypePinned);
    properties.location.type = LIBNODES_GPU(MemLocationTypeDevice);
    std::uint64_t keep = UINT64_MAX;
    if (LIBNODES_GPU(MemPoolCreate)(&pool, &properties) == LIBNODES_GPU(Success))
      (void)LIBNODES_GPU(MemPoolSetAttribute)(pool, LIBNODES_GPU(MemPoolAttrReleaseThreshold), &keep);
    return pool;
  }();
  return made;
}

inline gpuError_t allocate(void** memory, std::size_t bytes, gpuStream_t stream) {
  const gpuError_t error = LIBNODES_GPU(MallocFromPoolAsync)(memory, bytes ? bytes : 1, pool(), stream);
  if (error != LIBNODES_GPU(ErrorMemoryAllocation)) return error;
  (void)gpuGetLastError();
  throw std::bad_alloc();
}
#endif

}  // namespace libnodes::call
#pragma GCC visibility pop
