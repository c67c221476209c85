// Touching a large temporary in small pages takes longer than computing it.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#pragma GCC visibility push(hidden)
namespace libnodes {

template <class T>
T* in_large_pages(T* memory, std::size_t bytes) {
  // glibc gives freed memory back at once, and faults it in again at the next call, until it has seen a larger block.
  [[maybe_unused]] static const bool keeps_64_mib = [] {
    void* volatile block = std::malloc(31 << 20);
    return std::free(block), true;
  }();
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t huge_page = 2 << 20;
  const auto start = reinterpret_cast<std::uintptr_t>(memory), first = (start + huge_page - 1) / huge_page * huge_page;
  if (bytes >= 2 * huge_page) madvise(reinterpret_cast<void*>(first), start + bytes - first, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace libnodes
#pragma GCC visibility pop
