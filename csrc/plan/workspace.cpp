#include "plan/workspace.h"

#include <cstring>

namespace ep {
namespace {

// An arena goes when a whole window of runs has needed less than a quarter of it. A huge input is
// then forgotten within two windows, while lengths that merely vary keep their arena.
constexpr int kWindow = 4;
constexpr int64_t kWasteFactor = 4;
constexpr int64_t kAlwaysKept = 16 << 20;
constexpr int64_t kMostHandedBytes = 1 << 20;  // more is a prompt's mask, which the next run lacks

}  // namespace

void Workspace::reserve(int64_t bytes, int64_t kept) {
  is_needed |= bytes >= arena.bytes() / kWasteFactor;
  if (arena.data() && bytes <= arena.bytes()) return;
  if (kept == 0) arena = Block();
  Block larger(bytes);
  if (kept > 0) std::memcpy(larger.data(), arena.data(), kept);
  arena = std::move(larger);
}

WorkspacePool::Lease::Lease(WorkspacePool& pool) : pool_(pool) {
  for (int slot = 0; slot < pool.slots_in_use_ && !held_; ++slot) held_ = pool.take(slot);
  if (!held_) held_ = std::make_unique<Workspace>();
}

WorkspacePool::Lease::~Lease() {
  held_->staged_outputs.clear();
  for (Block& handed : held_->handed) {
    if (handed.bytes() > kMostHandedBytes) handed = Block();
  }
  held_->last_leased = pool_.runs_.load(std::memory_order_relaxed);
  if (std::exchange(held_->is_needed, false)) held_->last_needed = held_->last_leased;
  pool_.keep(std::move(held_));
}

std::unique_ptr<Workspace> WorkspacePool::take(int slot) {
  return std::unique_ptr<Workspace>(
      idle_[slot].load(std::memory_order_relaxed) ? idle_[slot].exchange(nullptr) : nullptr);
}

void WorkspacePool::keep(std::unique_ptr<Workspace> workspace) {
  for (int slot = 0; slot < std::ssize(idle_); ++slot) {
    Workspace* empty = nullptr;
    if (!idle_[slot].compare_exchange_strong(empty, workspace.get())) continue;
    workspace.release();
    for (int seen = slots_in_use_;
         seen <= slot && !slots_in_use_.compare_exchange_weak(seen, slot + 1);) {
    }
    return;
  }
}

void WorkspacePool::trim() {
  const int64_t runs = ++runs_;
  const int slots = slots_in_use_;
  for (int slot = 0; slot < slots && runs % kWindow == 0; ++slot) {
    auto workspace = take(slot);
    if (!workspace) continue;
    // With runs side by side, each workspace sees only its share of them.
    const bool is_wasted = workspace->last_leased - workspace->last_needed >= kWindow ||
                           runs - workspace->last_needed > kWindow * slots;
    if (is_wasted && workspace->arena.bytes() > kAlwaysKept) workspace->arena = Block();
    keep(std::move(workspace));
  }
}

void WorkspacePool::clear() {
  for (int slot = 0; slot < slots_in_use_; ++slot) take(slot);
}

}  // namespace ep
