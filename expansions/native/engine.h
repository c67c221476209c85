// Runs a plan's steps with our own kernels. The contraction kernels are in a library for each type, which is built
// once.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "contraction/request.h"
#include "contraction/short_dot.h"
#include "contraction/small.h"
#include "epilogue.h"
#include "permute.h"
#include "runs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// The libraries that a program uses, by the name of the type of the arithmetic. Every program with a native node
// compiles this, so it does without the standard containers.
class Libraries {
 public:
  Libraries(std::initializer_list<std::pair<const char*, const char*>> names_and_paths) {
    for (const auto& [name, path] : names_and_paths) {
      // The library is never closed, since its code frees each thread's workspace when the thread ends.
      void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
      entries[count] = {name, library ? dlsym(library, "libnodes_contract") : nullptr};
      if (!entries[count++].function) std::snprintf(error, sizeof error, "cannot load the native kernels: %s", dlerror());
    }
  }

  // Runs a request. Returns false if the program has no such library, or the library declines the request.
  template <class T>
  bool run(const char* name, const Request<T>& request) const {
    if (*error) throw std::runtime_error(error);
    for (const Entry* entry = entries; entry < entries + count; ++entry)
      if (!std::strcmp(entry->name, name)) return reinterpret_cast<bool (*)(const Request<T>&)>(entry->function)(request);
    return false;
  }

 private:
  struct Entry {
    const char* name;
    void* function;
  } entries[20];  // More than the number of libraries that exist.
  int count = 0;
  char error[1024] = "";
};

// The type in which a product of T is computed. Integers wrap around, so a wider sum has the right low bits. Bools are
// summed as floats, and the result is true unless that sum is zero.
template <class T>
using Multiplied = std::conditional_t<std::is_same_v<T, bool>, float, host::Wrapping<T>>;

// Describes an input of a product whose arithmetic is in `Logical`.
template <class Logical, class Stored>
Operand<Multiplied<Logical>> operand(const Stored* data, bool conjugate) {
  using T = Multiplied<Logical>;
  constexpr bool is_plain = std::is_same_v<Stored, T> || (std::is_integral_v<Stored> && std::is_integral_v<T> && sizeof(Stored) == sizeof(T));
  const auto read = [](T* to, const void* from, Index at, Index stride, Index count) {
    read_run<T, Logical>(to, static_cast<const Stored*>(from) + at, stride, count);
  };
  return {const_cast<Stored*>(data), is_plain, conjugate, read, nullptr, std::is_same_v<Stored, dace::bfloat16>};
}

// Describes the output of such a product.
template <class Logical, class Stored>
Operand<Multiplied<Logical>> result(Stored* data) {
  using T = Multiplied<Logical>;
  auto made = operand<Logical>(data, false);
  made.is_plain &= sizeof(Logical) == sizeof(T);
  made.write = [](void* data, Index at, Index stride, const T* from, Index count) {
    Stored* const to = static_cast<Stored*>(data) + at;
    if constexpr (std::is_same_v<Logical, T> || std::is_same_v<Logical, Stored>) write_run(to, stride, from, count);
    else for (Index i = 0; i < count; ++i) to[i * stride] = through<Stored, Logical>(from[i]);
  };
  return made;
}

// Returns the name of the library that multiplies A by B without widening them first, or null. In a result of 8 bits,
// the signs of the operands make no difference.
template <class Logical, class A, class B>
constexpr const char* narrow_library() {
  if (std::is_same_v<A, dace::bfloat16> && std::is_same_v<B, A> && std::is_same_v<Logical, float>) return "narrow bfloat16";
  const bool are_bytes = std::is_integral_v<A> && std::is_integral_v<B> && sizeof(A) + sizeof(B) == 2;
  const bool are_signed = std::is_signed_v<A> && std::is_signed_v<B>;
  return std::is_same_v<Multiplied<Logical>, std::uint32_t> && are_bytes && (are_signed || sizeof(Logical) == 1) ? "narrow int8" : nullptr;
}

template <class OneGemm>
class Engine : public host::Engine<OneGemm> {
  using Base = host::Engine<OneGemm>;

 public:
  Engine(const void* libraries, const Base& base) : Base(base), libraries(static_cast<const Libraries*>(libraries)) {}

  // Allocates an intermediate result. It reuses the buffer that was released last if that is large enough, which avoids
  // page faults.
  template <class T>
  auto scratch(Index count) {
    if (count > spare_bytes / Index(sizeof(T))) spare.reset(), spare_bytes = 0;
    if (!spare) spare.reset(host::allocate(count, sizeof(T))), spare_bytes = count * sizeof(T);
    const auto keep = [this, bytes = std::exchange(spare_bytes, 0)](T* memory) { spare.reset(memory), spare_bytes = bytes; };
    return std::unique_ptr<T, decltype(keep)>(static_cast<T*>(spare.release()), keep);
  }

  template <class Logical, class Out, class A, class B>
  LIBNODES_INLINE void contract(const char* library, Logical alpha, Logical beta, LoopList loops,
                                LoopList sums, Out* out, Input<A> a, Input<B> b) const {
    if constexpr (std::is_floating_point_v<Logical> && std::is_same_v<Out, Logical> && std::is_same_v<A, Out> && std::is_same_v<B, Out>)
      if (loops.size() == 0 && sums.size() == 1 && sums.begin()->extent <= longest_short_dot)
        return host::update(*out, alpha, short_dot(*sums.begin(), a.data, b.data), beta);
    request(library, alpha, beta, loops, sums, out, a, b, nullptr);
  }

  template <class Logical, class Out, class A, class B>
  void contract(const char* library, Logical alpha, Logical beta, LoopList loops, LoopList sums,
                Out* out, Input<A> a, Input<B> b, const Epilogue<Out>& epilogue) const {
    const auto range = [&](Index first, Index end) { finish_range(epilogue, first, end); };
    const Finish finish(range);
    request(library, alpha, beta, loops, sums, out, a, b, &finish);
  }

  using Base::gemm;

  template <class T>
  void gemm(const Gemm<T>& first, LoopList batch, LoopList sums, const Epilogue<T>& epilogue) const {
    gemm(first, batch, sums), finish(epilogue);
  }

  // Applies an epilogue in a separate pass.
  template <class T>
  void finish(const Epilogue<T>& e) const {
    if (e.size > 0) share(e.size, e.size >= host::parallel_elements, [&](Index first, Index end) { finish_range(e, first, end); });
  }

  template <Index... shape, class T>
  void small(T alpha, T beta, LoopList nest, T* c, const T* a, const T* b) const {
    using S = FixedShape<shape...>;
    if (nest.size() == 0) return multiply_fixed<S>(Loop{}, alpha, beta, c, a, b);
    const Loops batch(nest);
    constexpr Index elements = S::m * S::k + S::k * S::n + S::m * S::n;
    share(batch.volume(), batch.volume() * elements >= host::parallel_elements, [=, &batch](Index first, Index last) {
      for_runs(batch, first, last, last, [&](Loop at, Index, Index length) {
        multiply_fixed<S>({length, batch[0].out, batch[0].a, batch[0].b}, alpha, beta, c + at.out, a + at.a, b + at.b);
        return true;
      });
    });
  }

  using Base::direct;

  template <class T, class Stored>
  void direct(T alpha, T beta, LoopList nest, LoopList sums, Stored* out, Input<Stored> a) const {
    if (sums.size() == 0 && alpha == T(1) && beta == T(0) && !a.conjugate) permute(nest, out, a.data);
    else Base::direct(alpha, beta, nest, sums, out, a);
  }

 private:
  template <class Logical, class Out, class A, class B>
  __attribute__((noinline)) void request(const char* library, Logical alpha, Logical beta, LoopList loops,
                                         LoopList sums, Out* out, Input<A> a, Input<B> b, const Finish* finish) const {
    using T = Multiplied<Logical>;
    const Request<T> r{T(alpha), T(beta), result<Logical>(out), operand<Logical>(a.data, a.conjugate),
                       operand<Logical>(b.data, b.conjugate), loops, sums, finish};
    constexpr const char* narrow = narrow_library<Logical, A, B>();
    if (!(narrow && libraries->run(narrow, r)) && !libraries->run(library, r)) throw std::logic_error("the program lacks a library of kernels");
  }

  const Libraries* libraries;
  std::unique_ptr<void, host::Free> spare;
  Index spare_bytes = 0;
};

}  // namespace libnodes::native
#pragma GCC visibility pop
