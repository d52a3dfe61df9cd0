// All that a run writes. A session keeps idle workspaces, so that a warm run allocates nothing and
// takes no lock.
#pragma once

#include <array>
#include <atomic>

#include "plan/plan.h"

namespace ep {

struct Workspace {
  struct RecentPlan {
    CacheKey key;
    std::shared_ptr<const Plan> plan;
  };

  Block arena;
  CacheKey key;
  std::vector<std::byte*> bases;
  std::vector<Block> staged_outputs;
  // For each partition, the plans of its last run here.
  std::unordered_map<const Program*, std::vector<RecentPlan>> recent_plans;

  // Runs are counted for the whole session.
  bool is_needed = false;  // since it was leased, a plan has used a fair part of the arena
  int64_t last_leased = 0, last_needed = 0;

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
    Workspace& operator*() { return *held_; }

   private:
    WorkspacePool& pool_;
    std::unique_ptr<Workspace> held_;
  };

  ~WorkspacePool() { clear(); }

  // Call after each run of the session. Frees the arenas that recent runs have had little use for.
  void trim();
  void clear();

 private:
  std::unique_ptr<Workspace> take(int slot);
  void keep(std::unique_ptr<Workspace> workspace);

  std::atomic<int64_t> runs_ = 0;
  std::atomic<int> slots_in_use_ = 0;
  // Both ends work from the front, so a lone caller always meets the same workspace.
  std::array<std::atomic<Workspace*>, 256> idle_{};
};

}  // namespace ep
