// A mock of HIP's runtime library, with the host's memory for the GPU's. It has what DaCe's and jit's code calls.
#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <cstring>

extern "C" {
int waits = 0;
}

hipError_t hipGetDeviceCount(int* count) { return *count = 1, hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
hipError_t hipSetDevice(int) { return hipSuccess; }
hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t) { return "an error"; }
hipError_t hipDeviceSynchronize() { return hipSuccess; }

hipError_t hipMalloc(void** memory, size_t bytes) { return *memory = std::memset(std::malloc(bytes), 0xff, bytes), hipSuccess; }
hipError_t hipFree(void* memory) { return std::free(memory), hipSuccess; }
hipError_t hipMemPoolCreate(hipMemPool_t*, const hipMemPoolProps*) { return hipSuccess; }
hipError_t hipMemPoolDestroy(hipMemPool_t) { return hipSuccess; }
hipError_t hipMemGetInfo(size_t* left, size_t* total) { return *left = *total = size_t(1) << 40, hipSuccess; }
hipError_t hipMemPoolGetAttribute(hipMemPool_t, hipMemPoolAttr, void*) { return hipSuccess; }
hipError_t hipMemPoolSetAttribute(hipMemPool_t, hipMemPoolAttr, void*) { return hipSuccess; }
hipError_t hipMallocFromPoolAsync(void** memory, size_t bytes, hipMemPool_t, hipStream_t) { return hipMalloc(memory, bytes); }
hipError_t hipFreeAsync(void* memory, hipStream_t) { return hipFree(memory); }

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind, hipStream_t) {
  return std::memcpy(to, from, bytes), hipSuccess;
}

hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                            hipMemcpyKind, hipStream_t) {
  for (size_t row = 0; row < height; ++row)
    std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
  return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { return *stream = hipStream_t(8), hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return ++waits, hipSuccess; }
hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) { return *status = {}, hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t) { return hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t*, unsigned) { return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t) { return hipSuccess; }
