// Lets a running program ask its Python caller for memory or a callback. runtime/requests.py answers.
#pragma once

#include <cstdint>

#include "failures.h"

#pragma GCC visibility push(hidden)
namespace libnodes {

struct Caller {
  void (*send)(void* server, void* request);
  void* server;
};

inline thread_local Caller caller;  // jit's entry point sets it.

// Sends a request and returns the answer. The request is the array {answer, number, count of words, words...}.
template <class... Words>
std::intptr_t ask(const void* program, int number, Words... words) {
  const Caller own = caller;
  if (!own.send)
    fail(program, "NotImplementedError", "a graph that calls Python, or that computes a result's size from its data or "
                                         "its integer arguments, runs only through the jit function that made it");
  std::intptr_t request[] = {0, number, sizeof...(words), (std::intptr_t)words...};
  own.send(own.server, request);
  caller = own;                   // Python may have run another call meanwhile.
  if (!request[0]) throw Stop{};  // Python keeps the exception.
  return request[0];
}

}  // namespace libnodes
#pragma GCC visibility pop
