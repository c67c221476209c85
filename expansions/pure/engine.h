// Runs the steps of an eager call as plain loops. Include host_engine.h first.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::pure {

class Engine : public host::Engine<std::nullptr_t> {
 public:
  Engine() : host::Engine<std::nullptr_t>(nullptr, host::Threads::openmp) {}

  template <class T, class Stored>
  void contract(const char*, T alpha, T beta, LoopList nest, LoopList summed, Stored* out, Input<Stored> a, Input<Stored> b) const {
    const Loops loops(nest), sums(summed);
    host::share(loops.volume(), loops.volume() * sums.volume() >= host::parallel_elements, [&](Index first, Index last) {
      for (Cursor at(loops, first); first < last; ++first, at.next()) {
        host::Wrapping<T> total = 0;
        Cursor term(sums, 0);
        do total += host::times(host::load<T>(a, at.a + term.a), host::load<T>(b, at.b + term.b));
        while (term.next());
        host::update(out[at.out], alpha, T(total), beta);
      }
    });
  }
};

}  // namespace libnodes::pure
#pragma GCC visibility pop
