// Includes the CUDA runtime, or HIP's under CUDA's names, and turns its errors into exceptions. It has no device code.
#pragma once

#include <string>

#include "steps.h"

#ifndef __HIPCC__

#include <cuda_runtime.h>

#define LIBNODES_PLATFORM "CUDA"

#else

#include <hip/hip_runtime.h>

#define LIBNODES_PLATFORM "HIP"

#define cudaDevAttrMultiProcessorCount hipDeviceAttributeMultiprocessorCount
#define cudaDeviceGetAttribute hipDeviceGetAttribute
#define cudaErrorMemoryAllocation hipErrorOutOfMemory
#define cudaError_t hipError_t
#define cudaFreeAsync hipFreeAsync
#define cudaGetDevice hipGetDevice
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaMemcpyAsync hipMemcpyAsync
#define cudaMemcpyDeviceToHost hipMemcpyDeviceToHost
#define cudaMemsetAsync hipMemsetAsync
#define cudaOccupancyMaxActiveBlocksPerMultiprocessor hipOccupancyMaxActiveBlocksPerMultiprocessor
#define cudaStreamCaptureStatus hipStreamCaptureStatus
#define cudaStreamCaptureStatusNone hipStreamCaptureStatusNone
#define cudaStreamIsCapturing hipStreamIsCapturing
#define cudaStreamSynchronize hipStreamSynchronize
#define cudaStream_t hipStream_t
#define cudaSuccess hipSuccess

#endif

namespace libnodes::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  (void)cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory("no room for scratch space on the GPU");
  throw std::runtime_error(std::string(LIBNODES_PLATFORM " failed while ") + doing + ": " + cudaGetErrorString(status));
}

inline bool is_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus capture;
  check(cudaStreamIsCapturing(stream, &capture), "looking at a stream");
  return capture != cudaStreamCaptureStatusNone;
}

}  // namespace libnodes::cuda
