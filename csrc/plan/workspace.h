// All that a run writes. A session keeps idle workspaces, so that a warm run allocates nothing and
// takes no lock.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "plan/plan.h"
#include "plan/stages.h"

namespace ep {

struct Workspace {
  struct RecentPlan {
    CacheKey key;
    std::shared_ptr<const Plan> plan;
  };

  // An output that overlaps an input is made here, and copied at the end.
  struct Staged {
    Block block;
    std::byte* target;
  };

  Block arena;
  CacheKey key;
  // By base.
  std::vector<Base> bases;
  std::vector<std::span<const int64_t>> shapes;
  std::vector<int64_t> bytes;  // of the inputs
  Dims grown_shape;
  std::vector<Staged> staged_outputs;
  std::vector<Block> handed;  // what a prologue gives the main stage
  // For each stage of each partition, the plans of its last run here.
  std::unordered_map<const Stage*, std::vector<RecentPlan>> recent_plans;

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
