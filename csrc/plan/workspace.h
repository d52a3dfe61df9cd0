// All that a run writes. A session keeps idle workspaces so that a warm run allocates nothing.
#pragma once

#include <list>
#include <vector>

#include "base/cache.h"
#include "base/memory.h"

namespace ep {

struct Workspace {
  Block arena;
  CacheKey key;
  std::vector<std::byte*> bases;
  std::vector<Block> staged_outputs;
  int64_t recent_peak = 0;

  // Grows the arena to `bytes`, keeping its first `kept` bytes.
  void reserve(int64_t bytes, int64_t kept);
};

class WorkspacePool {
 public:
  class Lease {
   public:
    explicit Lease(WorkspacePool& pool);
    Lease(const Lease&) = delete;
    ~Lease();
    Workspace& operator*() { return held_.front(); }

   private:
    WorkspacePool& pool_;
    std::list<Workspace> held_;
  };

  // Call after each run of the session. Frees the arenas that recent runs have had little use for.
  void trim();
  void clear();

 private:
  std::list<Workspace> idle_;
  int runs_ = 0;
};

}  // namespace ep
