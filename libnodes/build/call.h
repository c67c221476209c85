// The entry point that jit adds to a program.
#pragma once

#include <cstdint>

#include "../sdfg/requests.h"

#pragma GCC visibility push(hidden)
namespace libnodes::call {

// The fields of a NumPy array that follow the object's header. They are read here, since Python would take a microsecond.
struct Array {
  void* data;
  int rank;
  const std::intptr_t *shape, *strides;
  void *base, *dtype;
  int flags;
};

template <int header_size>
const Array& array_at(const void* object) {
  return *reinterpret_cast<const Array*>(static_cast<const char*>(object) + header_size);
}

// What an argument must be for a call to repeat an earlier one: an array of this type, dtype and layout, or, if `dtype`
// is null, the very same object.
struct Expected {
  const void *type_or_object, *dtype;
  std::intptr_t flags, rank;  // In memory the shape and the strides follow.
};

// Whether any argument differs from what is expected. A null `type_or_object` ends the list.
template <int header_size>
bool any_differs(const Expected* form, void* const* objects) {
  for (; form && form->type_or_object; ++objects) {
    const auto* const sizes = reinterpret_cast<const std::intptr_t*>(form + 1);
    const void* const type = static_cast<void**>(*objects)[header_size / sizeof(void*) - 1];
    if (form->type_or_object != (form->dtype ? type : *objects)) return true;
    if (form->dtype) {
      const Array& array = array_at<header_size>(*objects);
      if (array.dtype != form->dtype || array.rank != form->rank || (array.flags & form->flags) != form->flags) return true;
      for (int i = 0; i < array.rank; ++i)
        if (array.shape[i] != sizes[i] || array.strides[i] != sizes[array.rank + i]) return true;
    }
    form = reinterpret_cast<const Expected*>(sizes + 2 * form->rank);
  }
  return false;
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

// All arguments of a call in one struct, since ctypes takes longer to pass each argument than a small product takes.
struct Frame {
  void* state;
  const Expected* expected;  // It is null if Python has checked the arguments.
  const Span* spans;
  void* stream;
  Caller caller;
  void* const* items;  // The items of a Python tuple. If this is null, the slots follow the frame in memory.

  void* const* slots() const { return items ? items : reinterpret_cast<void* const*>(this + 1); }
};

}  // namespace libnodes::call
#pragma GCC visibility pop
