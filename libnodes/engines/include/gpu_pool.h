// One pool of memory for each GPU, for jit's temporaries and the kernels' scratch space. A pool reserves address space
// of twice the GPU's memory, so a process cannot have many. Include the header of CUDA's or HIP's runtime first.
#pragma once

#include <cstddef>

#include "process.h"

#if defined(__HIPCC__) || defined(WITH_HIP)
#define LIBNODES_GPU(name) hip##name
#define LIBNODES_GPU_IS_FULL hipErrorOutOfMemory
#else
#define LIBNODES_GPU(name) cuda##name
#define LIBNODES_GPU_IS_FULL cudaErrorMemoryAllocation
#endif

#pragma GCC visibility push(hidden)
namespace libnodes::gpu {

using Status = LIBNODES_GPU(Error_t);
using Stream = LIBNODES_GPU(Stream_t);
using Pool = LIBNODES_GPU(MemPool_t);
constexpr Status success = LIBNODES_GPU(Success), out_of_memory = LIBNODES_GPU_IS_FULL;

inline bool is_captured(Stream stream) {
  LIBNODES_GPU(StreamCaptureStatus) capture;
  if (LIBNODES_GPU(StreamIsCapturing)(stream, &capture) != success) return (void)LIBNODES_GPU(GetLastError)(), false;
  return capture != LIBNODES_GPU(StreamCaptureStatusNone);
}

// Finds or creates a device's pool. Mapping memory takes longer than most products, so the pool keeps what is freed.
// The driver can still take that memory back for another allocator.
inline Status pool_of(Process& shared, int device, Pool* pool) {
  if (device >= Process::most_gpus) return out_of_memory;
  void* known = shared.pools[device].load();
  if (known) return *pool = static_cast<Pool>(known), success;
  LIBNODES_GPU(MemPoolProps) properties{};
  properties.allocType = LIBNODES_GPU(MemAllocationTypePinned);
  properties.location.type = LIBNODES_GPU(MemLocationTypeDevice);
  properties.location.id = device;
  if (const Status status = LIBNODES_GPU(MemPoolCreate)(pool, &properties); status != success) return status;
  std::uint64_t keep = UINT64_MAX;
  (void)LIBNODES_GPU(MemPoolSetAttribute)(*pool, LIBNODES_GPU(MemPoolAttrReleaseThreshold), &keep);
  if (shared.pools[device].compare_exchange_strong(known, *pool)) return success;
  (void)LIBNODES_GPU(MemPoolDestroy)(*pool);  // Another thread was first.
  return *pool = static_cast<Pool>(known), success;
}

// Allocates from the pool in stream order, and retries once after CuPy and PyTorch have emptied their caches. During a
// capture the graph owns the memory.
inline Status allocate(Process& shared, int device, void** memory, std::size_t bytes, Stream stream) {
  Pool pool = nullptr;
  if (const Status status = pool_of(shared, device, &pool); status != success) return status;
  const auto attempt = [&] { return LIBNODES_GPU(MallocFromPoolAsync)(memory, bytes ? bytes : 1, pool, stream); };
  shared.lent.fetch_add(bytes, std::memory_order_relaxed);
  const Status status = attempt();
  if (status != out_of_memory || is_captured(stream)) return status;
  (void)LIBNODES_GPU(GetLastError)();
  return shared.make_room() ? attempt() : status;
}

}  // namespace libnodes::gpu
#pragma GCC visibility pop
