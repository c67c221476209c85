// Allocates temporaries on the host. Touching fresh pages takes longer than computing what they hold, so the process
// keeps a few large blocks from call to call.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

#include "../engines/include/process.h"

#pragma GCC visibility push(hidden)
namespace libnodes::pages {

constexpr std::size_t alignment = 64, huge_page = 2 << 20;
// The range of sizes that are kept. glibc keeps smaller blocks itself.
constexpr std::size_t least_kept = 16 << 20, most_kept = 256 << 20;

struct alignas(alignment) Header {
  std::size_t bytes;
};

// Calls madvise on the whole huge pages within a block.
inline void advise(Header* block, [[maybe_unused]] int advice) {
  const auto start = reinterpret_cast<std::uintptr_t>(block + 1), first = (start + huge_page - 1) / huge_page * huge_page;
  madvise(reinterpret_cast<void*>(first), (start + block->bytes - first) / huge_page * huge_page, advice);
}

// Takes a kept block that is large enough. If there is none, it frees one, so that kept blocks add little to the peak.
inline Header* take_kept(std::size_t bytes) {
  for (auto& slot : process->blocks)
    if (auto* const block = static_cast<Header*>(slot.exchange(nullptr))) {
      if (bytes <= block->bytes && block->bytes / 2 <= bytes) return block;
      std::free(slot.exchange(block));
    }
  for (auto& slot : process->blocks)
    if (void* const block = slot.exchange(nullptr)) return std::free(block), nullptr;
  return nullptr;
}

__attribute__((noinline)) inline void* allocate(std::size_t count, std::size_t itemsize) {
  // Raise glibc's threshold for returning memory, by freeing one large block. Until then it returns freed memory at
  // once, and faults it in again at the next call.
  [[maybe_unused]] static const bool keeps_64_mib = [] {
    void* volatile block = std::malloc(31 << 20);
    return std::free(block), true;
  }();
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, itemsize, &bytes) || bytes > PTRDIFF_MAX) throw std::bad_alloc();
  if (Header* const kept = bytes >= least_kept ? take_kept(bytes) : nullptr) return kept + 1;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, sizeof(Header) + bytes)) {
    for (auto& slot : process->blocks) std::free(slot.exchange(nullptr));
    if (posix_memalign(&memory, alignment, sizeof(Header) + bytes)) throw std::bad_alloc();
  }
  Header* const block = new (memory) Header{bytes};
#ifdef MADV_HUGEPAGE
  if (bytes >= 2 * huge_page) advise(block, MADV_HUGEPAGE);
#endif
  return block + 1;
}

__attribute__((noinline)) inline void release(const void* memory) {
  if (!memory) return;
  Header* const block = static_cast<Header*>(const_cast<void*>(memory)) - 1;
#ifdef MADV_FREE
  if (least_kept <= block->bytes && block->bytes <= most_kept) {
    advise(block, MADV_FREE);  // The system takes the pages back when it runs short.
    for (auto& slot : process->blocks)
      if (void* empty = nullptr; slot.compare_exchange_strong(empty, block)) return;
  }
#endif
  std::free(block);
}

// These two replace DaCe's aligned_new_array and aligned_delete_array.
template <class T>
T* new_array(std::size_t count, std::size_t wanted_alignment) {
  if (!std::is_trivially_destructible_v<T> || wanted_alignment > alignment) return dace::aligned_new_array<T>(count, wanted_alignment);
  return static_cast<T*>(allocate(count, sizeof(T)));
}

template <class T>
void delete_array(T* array, std::size_t wanted_alignment) {
  if (!std::is_trivially_destructible_v<T> || wanted_alignment > alignment) dace::aligned_delete_array(array, wanted_alignment);
  else release(array);
}

}  // namespace libnodes::pages
#pragma GCC visibility pop
