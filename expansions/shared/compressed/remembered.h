// Caches what a library backend has derived from a matrix's pattern. Include failures.h and jobs.h first.
#pragma once

#include <array>
#include <list>
#include <memory>
#include <string_view>

#pragma GCC visibility push(hidden)
namespace libnodes::sparse {

// The cache entry for one pattern. If nothing writes the pattern, the entry lasts until the program returns, so an
// iterative solver checks its matrix once. It cannot last longer, since the caller may then change the arrays.
class Remembered {
 public:
  // Finds or adds the entry for the job's pattern. `kind` tells apart backends that store different data for it.
  Remembered(const Product& job, std::string_view kind) {
    // Only the calling thread's entries are cleared when the program returns.
    if (!job.has_fixed_pattern || !may_throw() || parallel_depth() > 0) return;
    const Matrix& m = job.matrix;
    const Key key{Index(m.indices.first), m.indices.row, Index(m.indptr.first), m.indptr.row, m.lines, m.line_length, m.entries, job.is_by_rows};
    for (Entry& entry : all)
      if (entry.key == key && entry.kind == kind) {
        kept = &entry.findings;
        return;
      }
    if (all.empty()) hold(&all, [] { all.clear(); });
    kept = &all.emplace_back(Entry{key, kind, nullptr}).findings;
  }

  // The backend's data for the pattern. It is null until the backend sets it.
  std::shared_ptr<void>& findings() { return kept ? *kept : own; }

 private:
  using Key = std::array<Index, 8>;
  struct Entry {
    Key key;
    std::string_view kind;
    std::shared_ptr<void> findings;
  };

  static inline thread_local std::list<Entry> all;
  std::shared_ptr<void> own, *kept = nullptr;
};

}  // namespace libnodes::sparse
#pragma GCC visibility pop
