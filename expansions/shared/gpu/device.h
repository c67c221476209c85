// The host's interface to our GPU kernels. The kernels are built once into libraries, so that programs need not go
// through nvcc, and this header needs no CUDA headers. Include steps.h first.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

enum class Type {
  none, boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
  float16, bfloat16, float32, float64, complex64, complex128,
};

constexpr int size_of(Type type) {
  return type == Type::complex128 ? 16 : type >= Type::float64 ? 8 : type == Type::float32 ? 4 : type >= Type::float16 ? 2
         : type >= Type::int8 ? 1 << (int(type) - int(Type::int8)) % 4 : int(type);
}

// A coefficient of any type.
struct Scalar {
  std::complex<double> number;
  std::uint64_t whole = 0;  // The exact value of an integer, which a double may not hold.

  template <class T>
  Scalar(T x) : number(x) {
    if constexpr (std::is_integral_v<T>) whole = x;
  }
};

struct Operand {
  const void* data = nullptr;
  Type type = Type::none;
  bool conjugate = false;
};

// An Epilogue with its element type erased.
struct Finish {
  Activation activation = Activation::none;
  const void* first = nullptr;  // The first element of the whole result, or null if there is no epilogue.
  Operand bias;
  Index run = 1, length = 1, stride = 0;
};

// out = alpha * sum(a * b) + beta * out, computed in `type`. Without b that factor is one, and without a the sum is zero.
struct Direct {
  using Result = bool;  // Whether the routine accepted the step.

  Type type;
  Scalar alpha, beta;
  Loops loops, sums;
  Operand out, a, b;
  Finish finish{};

  bool is_plain() const { return alpha.number == 1.0 && beta.number == 0.0 && !finish.first; }
  Direct merged() const { return {type, alpha, beta, libnodes::merged(loops), libnodes::merged(sums), out, a, b, finish}; }

  // A long sum is split in two steps: into_parts writes dense partial sums, and from_parts adds them up.
  Direct into_parts(void* memory) const { return {type, 1, 0, dense(&Loop::out), sums, {memory, type}, a, b}; }
  Direct from_parts(void* memory, Index parts) const {
    return {type, alpha, beta, dense(&Loop::a), {{parts, 0, loops.volume()}}, out, {memory, type}, {}, finish};
  }

 private:
  // Returns the loops with dense strides for one operand.
  Loops dense(Index Loop::*operand) const {
    Loops result(loops);
    for (Index i = 0, stride = 1; i < loops.count; stride *= loops.at[i++].extent) result.at[i].*operand = stride;
    return result;
  }
};

// Words in global memory through which the blocks of one launch communicate. A word is valid once its upper half equals
// `epoch`; at the start of the launch none does.
struct StatusWords {
  unsigned long long* words = nullptr;
  unsigned epoch = 1;
};

// All operations are ordered on the given stream, and throw on failure.
class Device {
 public:
  int processors = 1;

  virtual ~Device() = default;
  virtual void* allocate(Index count, std::size_t itemsize, void* stream) = 0;
  virtual void release(void* memory, void* stream) noexcept = 0;
  // The words need no clearing or release. They are null if none are available.
  virtual StatusWords status_words(Index words, void* stream) = 0;
  virtual void run(const Direct& step, void* stream) = 0;
};

// The libraries of kernels for a Direct: one for copies, one for each floating-point type, and one for all integers.
enum class Part { permute, float32, float64, complex64, complex128, integers };
constexpr int part_count = 6;
using PartFunction = void(const Direct&, Device&, void* stream);

// Libraries stay loaded, since CUDA cannot be unloaded safely.
inline void* find_symbol(const char* path, const char* name) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw std::runtime_error(std::string("cannot load a GPU library: ") + dlerror());
  return symbol;
}

}  // namespace libnodes::cuda
#pragma GCC visibility pop
