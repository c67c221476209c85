// A stand-in for CUDA's runtime with two GPUs, whose memory is the host's. It counts the calls that would be errors.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

namespace {
thread_local int current = 0;

// Streams, pools and memory all begin with the number of their device.
void* on_current_device(size_t bytes = 0) {
  auto* const block = static_cast<char*>(std::malloc(64 + bytes));
  *reinterpret_cast<int*>(block) = current;
  return block + 64;
}

int device_of(const void* object) { return *reinterpret_cast<const int*>(static_cast<const char*>(object) - 64); }
}  // namespace

extern "C" {
int misplaced = 0, pools = 0, copies = 0;

static cudaError_t use(const void* object) { return misplaced += object && device_of(object) != current, cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) { return *count = 2, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return current = device, cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = on_current_device(bytes), cudaSuccess; }
cudaError_t cudaFree(void* memory) { return use(memory); }
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) { return use(stream), use(memory); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  ++pools, misplaced += properties->location.id != current;
  return *pool = cudaMemPool_t(on_current_device()), cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return use(pool), use(stream), cudaMalloc(memory, bytes);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind != cudaMemcpyDeviceToHost) use(to);
  if (kind != cudaMemcpyHostToDevice) use(from);
  return ++copies, std::memcpy(to, from, bytes), use(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return *stream = cudaStream_t(on_current_device()), cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return use(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return use(stream); }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) { return *status = {}, use(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t, unsigned) { return use(stream); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t stream) { return use(stream); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
}
