// The engine through which tasklets call our GPU kernels. Include DaCe's headers, steps.h and device.h first.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

template <class T>
constexpr Type type_of() {
  constexpr int width = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
  if constexpr (std::is_same_v<T, bool>) return Type::boolean;
  else if constexpr (std::is_integral_v<T>) return Type(int(std::is_signed_v<T> ? Type::int8 : Type::uint8) + width);
  else if constexpr (is_half<T>) return std::is_same_v<T, dace::float16> ? Type::float16 : Type::bfloat16;
  else if constexpr (is_complex<T>) return sizeof(T) == 8 ? Type::complex64 : Type::complex128;
  else return sizeof(T) == 4 ? Type::float32 : Type::float64;
}

// A program's device. It is opened on first use, where a failure can be reported.
struct Runtime {
  // The paths of cuda_device.h's library and of each Part's. A Part's path is null if the program never calls it.
  const char *const path, *const parts[part_count];
  Process* const shared;
  Device* opened = nullptr;

  ~Runtime() { delete opened; }

  Device& device() {
    if (!opened) opened = reinterpret_cast<Device* (*)(Process*, const char* const*)>(find_symbol(path, "libnodes_open_device"))(shared, parts);
    return *opened;
  }
};

// The base of the GPU engines. It has everything except `gemm`.
class Kernels {
 public:
  Kernels(void* runtime, void* stream) : device(static_cast<Runtime*>(runtime)->device()), stream(stream) {}

  template <class T>
  auto scratch(Index count) const {
    const auto release = [this](T* memory) { device.release(memory, stream); };
    return std::unique_ptr<T, decltype(release)>(static_cast<T*>(device.allocate(count, sizeof(T), stream)), release);
  }

  template <class T, class Out, class... In>
  void direct(T alpha, T beta, LoopList loops, LoopList sums, Out* out,
              Input<In>... inputs) const {
    device.run(step(alpha, beta, loops, sums, out, inputs...), stream);
  }

  // Applies an epilogue in a separate pass.
  template <class T>
  void finish(const Epilogue<T>& e) const {
    using Wide = typename Gemm<T>::Scalar;
    device.run(finished(step(Wide(1), Wide(0), {{e.size, 1, 1}}, {}, e.out, input(e.out, false)), e), stream);
  }

 protected:
  Device& device;
  void* stream;

  template <class T, class Out, class... In>
  static Direct step(T alpha, T beta, LoopList loops, LoopList sums, Out* out,
                     Input<In>... inputs) {
    const Operand found[3] = {Operand{inputs.data, type_of<In>(), inputs.conjugate}...};
    return {type_of<T>(), alpha, beta, loops, sums, {out, type_of<Out>()}, found[0], found[1]};
  }

  template <class T>
  static Direct finished(Direct step, const Epilogue<T>& e) {
    step.finish = {e.activation, e.out, {e.bias, type_of<T>()}, e.run, e.length, e.stride};
    return step;
  }
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
