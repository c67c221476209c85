// Asynchronous copies into shared memory, which complete as late as CUDA allows.
#pragma once

#include "cuda_runtime.h"

namespace emulator {
// For each thread, the groups that it has committed and then the one that is open.
using Group = std::vector<std::function<void()>>;
inline std::vector<std::vector<Group>> copies(most_threads, std::vector<Group>(1));
}  // namespace emulator

inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % bytes) emulator::fail("a copy is misaligned");
  emulator::copies[threadIdx.x].back().push_back([=] { std::memcpy(to, from, bytes); });
}

inline void __pipeline_commit() { emulator::copies[threadIdx.x].emplace_back(); }

inline void __pipeline_wait_prior(std::size_t left) {
  for (auto& groups = emulator::copies[threadIdx.x]; groups.size() > left + 1; groups.erase(groups.begin()))
    for (const auto& copy : groups.front()) copy();
}
