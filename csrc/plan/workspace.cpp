#include "plan/workspace.h"

#include <algorithm>
#include <cstring>

namespace ep {
namespace {

// An arena goes when a whole window of runs has needed less than a quarter of it. A huge input is
// then forgotten within two windows, while lengths that merely vary keep their arena.
constexpr int kWindow = 4;
constexpr int64_t kWasteFactor = 4;
constexpr int64_t kAlwaysKept = 16 << 20;

}  // namespace

void Workspace::reserve(int64_t bytes, int64_t kept) {
  recent_peak = std::max(recent_peak, bytes);
  if (arena.data() && bytes <= arena.bytes()) return;
  if (kept == 0) arena = Block();
  Block larger(bytes);
  if (kept > 0) std::memcpy(larger.data(), arena.data(), kept);
  arena = std::move(larger);
}

WorkspacePool::Lease::Lease(WorkspacePool& pool) : pool_(pool) {
  {
    const std::lock_guard lock(cache_mutex());
    if (!pool.idle_.empty()) held_.splice(held_.end(), pool.idle_, pool.idle_.begin());
  }
  if (held_.empty()) held_.emplace_back();
}

WorkspacePool::Lease::~Lease() {
  held_.front().staged_outputs.clear();
  const std::lock_guard lock(cache_mutex());
  pool_.idle_.splice(pool_.idle_.begin(), held_);
}

void WorkspacePool::trim() {
  std::list<Workspace> freed;  // destroyed after the lock is released
  const std::lock_guard lock(cache_mutex());
  if (++runs_ < kWindow * std::ssize(idle_)) return;
  runs_ = 0;
  for (auto next = idle_.begin(); next != idle_.end();) {
    const auto workspace = next++;
    const int64_t needed = std::exchange(workspace->recent_peak, 0);
    if (workspace->arena.bytes() > std::max(kAlwaysKept, needed * kWasteFactor)) {
      freed.splice(freed.end(), idle_, workspace);
    }
  }
}

void WorkspacePool::clear() {
  std::list<Workspace> freed;
  const std::lock_guard lock(cache_mutex());
  freed.swap(idle_);
}

}  // namespace ep
