// A cache of the most recently used FFT plans. Include steps.h first.
#pragma once

#include <memory>

#pragma GCC visibility push(hidden)
namespace libnodes::fourier {

// A Plan must have the field `bytes`. An evicted plan stays alive while a call uses it. The caller does any locking.
template <class Key, class Plan, int most_plans>
class RecentPlans {
 public:
  explicit RecentPlans(Index most_bytes) : most_bytes(most_bytes) {}

  std::shared_ptr<Plan> find(const Key& key) {
    for (int i = 0; i < count; ++i)
      if (entries[i].key == key) return to_front(i), entries[0].plan;
    return nullptr;
  }

  // Evicts old plans beyond the limits, but always keeps the newest.
  void add(const Key& key, std::shared_ptr<Plan> plan) {
    count += count < most_plans;
    entries[count - 1] = {key, std::move(plan)};
    to_front(count - 1);
    Index bytes = entries[0].plan->bytes;
    int kept = 1;
    while (kept < count && (bytes += entries[kept].plan->bytes) <= most_bytes) ++kept;
    while (count > kept) entries[--count].plan.reset();
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<Plan> plan;
  } entries[most_plans];
  int count = 0;
  const Index most_bytes;

  void to_front(int i) {
    for (; i > 0; --i) std::swap(entries[i], entries[i - 1]);
  }
};

}  // namespace libnodes::fourier
#pragma GCC visibility pop
