// Calls MKL's Fourier transforms, which are opened by the library's path. The numeric constants are those of its binary
// interface. Include cblas.h, plans.h and staging.h first.
#pragma once

#include <mutex>

#pragma GCC visibility push(hidden)
namespace libnodes::fourier {

// A program's cache of DFTI descriptors, and the Library that Staging (staging.h) calls. Several threads may compute
// with the same descriptor at once.
class Dfti {
 public:
  explicit Dfti(const char* path) : path(path) {}

  // The Cblas argument ensures that MKL has been opened, and its threading layer chosen.
  template <class T>
  void run(const Cblas&, const Transform& t) {
    Staging<T, Dfti&>::run(t, *this);
  }

  template <class E>
  std::unique_ptr<E, host::Free> scratch(Index count) const {
    return std::unique_ptr<E, host::Free>(count ? static_cast<E*>(host::allocate(count, sizeof(E))) : nullptr);
  }

  template <class E, class A>
  void copy(E alpha, E beta, const Loops& loops, E* out, Input<A> a) const {
    using T = decltype(std::real(alpha));
    if (static_cast<const void*>(out) == a.data)  // Scale a dense array in place.
      return host::share(loops.volume() * sizeof(E) / sizeof(T), loops.volume() >= host::parallel_elements, [&](Index i, Index last) {
        for (const T factor = std::real(alpha); i < last; ++i) reinterpret_cast<T*>(out)[i] *= factor;
      });
    if constexpr (std::is_same_v<E, A>)
      if (alpha == E(1) && beta == E(0)) return host::permute(merged(loops), out, a.data);
    host::elementwise(E(1), beta, merged(loops), out, [=](Index i, Index) { return host::load<E>(a, i) * std::real(alpha); });
  }

  template <class E>
  void clear(const Loops& loops, E* out) const {
    Cursor at(loops, 0);
    do out[at.out] = 0;
    while (at.next());
  }

  void transform(const Batch& batch, void* out, void* source) {
    const auto plan = plan_for({batch, out == source, parallel_depth() > 0 ? 1 : omp_get_max_threads()});
    const bool is_forward = batch.kind == Kind::fft || batch.kind == Kind::rfft;
    check(plan->compute[is_forward](plan->descriptor, source, out));
  }

 private:
  using Variadic = long(void*, void*, ...);
  enum Parameter {
    count = 7, conjugate_even_storage = 10, placement = 11, input_strides = 12, output_strides = 13,
    input_distance = 14, output_distance = 15, thread_limit = 27,
    signal_distance = 58, spectrum_distance = 59, signal_strides = 60, spectrum_strides = 61,
  };
  enum Value { complex_domain = 32, real_domain = 33, complex_complex = 39, in_place = 43, not_in_place = 44 };

  struct Key {
    Batch batch;
    bool is_in_place;
    int threads;

    bool operator==(const Key& x) const { return batch == x.batch && is_in_place == x.is_in_place && threads == x.threads; }
  };

  struct Plan {
    long (*free)(void**);
    Variadic* compute[2];
    Index bytes = 0;
    void* descriptor = nullptr;

    ~Plan() {
      if (descriptor) free(&descriptor);
    }
  };

  const char* const path;
  std::mutex lock;
  RecentPlans<Key, Plan, 32> plans{64 << 20};

  template <class Function>
  Function* find(const char* name) const {
    void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void* const function = library ? dlsym(library, name) : nullptr;
    if (!function) throw std::runtime_error(std::string("cannot load MKL: ") + dlerror());
    return reinterpret_cast<Function*>(function);
  }

  void check(long status) const {
    if (status == 1) throw OutOfMemory("MKL found no room for a transform");
    if (status) throw std::runtime_error(find<char*(long)>("DftiErrorMessage")(status));
  }

  std::shared_ptr<Plan> plan_for(const Key& key) {
    const std::lock_guard held(lock);
    if (auto plan = plans.find(key)) return plan;
    const auto plan = std::make_shared<Plan>();
    plan->free = find<long(void**)>("DftiFreeDescriptor");
    plan->compute[0] = find<Variadic>("DftiComputeBackward"), plan->compute[1] = find<Variadic>("DftiComputeForward");
    describe(*plan, key);
    plans.add(key, plan);
    return plan;
  }

  // Creates and commits the descriptor of a plan.
  void describe(Plan& plan, const Key& key) const {
    const Batch& b = key.batch;
    const int domain = b.is_real() ? real_domain : complex_domain;
    if (b.rank == 1)
      check(find<long(void**, int, long)>(b.is_double ? "DftiCreateDescriptor_d_1d" : "DftiCreateDescriptor_s_1d")(&plan.descriptor, domain, b.lengths[0]));
    else
      check(find<long(void**, int, long, const long*)>(b.is_double ? "DftiCreateDescriptor_d_md" : "DftiCreateDescriptor_s_md")(
          &plan.descriptor, domain, b.rank, b.lengths));
    const auto setter = find<long(void*, int, ...)>("DftiSetValue");
    const auto set = [&](Parameter name, auto value) { check(setter(plan.descriptor, name, value)); };
    set(count, long(b.count)), set(placement, int(key.is_in_place ? in_place : not_in_place)), set(thread_limit, long(key.threads));
    if (b.is_real()) set(conjugate_even_storage, int(complex_complex));
    for (const bool is_output : {false, true}) {
      const bool is_half = b.kind == (is_output ? Kind::rfft : Kind::irfft);
      long strides[1 + Transform::most_axes] = {}, size = b.is_interleaved ? b.count : 1;  // strides[0] is the offset.
      for (int i = b.rank; i > 0; --i) strides[i] = size, size *= is_half && i == b.rank ? b.lengths[i - 1] / 2 + 1 : b.lengths[i - 1];
      // New versions deprecate the parameters of the input and the output, and old ones lack those of the two domains.
      const bool is_spectrum = is_output == (b.kind == Kind::fft || b.kind == Kind::rfft);
      const long distance = b.is_interleaved ? 1 : size;
      if (setter(plan.descriptor, is_spectrum ? spectrum_strides : signal_strides, +strides) == 0)
        set(is_spectrum ? spectrum_distance : signal_distance, distance);
      else
        set(is_output ? output_strides : input_strides, +strides), set(is_output ? output_distance : input_distance, distance);
    }
    check(find<long(void*)>("DftiCommitDescriptor")(plan.descriptor));
    for (int i = 0; i < b.rank; ++i) plan.bytes += 32 * b.lengths[i];  // An estimate of the size of MKL's tables.
  }
};

}  // namespace libnodes::fourier
#pragma GCC visibility pop
