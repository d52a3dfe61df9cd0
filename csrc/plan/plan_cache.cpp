#include "plan/plan_cache.h"

namespace ep {
namespace {

// An allowance for a step with its closure.
constexpr int64_t kStepBytes = 1536;

std::string_view bytes_of(const CacheKey& key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
}

int64_t own_bytes(const Plan& plan) {
  int64_t bytes = (std::ssize(plan.steps) + 1) * kStepBytes;
  for (const Buffer& buffer : plan.buffers) {
    bytes += sizeof(Buffer) + (buffer.storage ? buffer.bytes + 2 * kCacheLine : 0);
  }
  return bytes + (plan.cut ? std::ssize(plan.cut->values) * 2 * sizeof(Tensor) : 0);
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::find(const CacheKey& key) {
  const std::lock_guard lock(cache_mutex());
  const auto found = index_.find(bytes_of(key));
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->plan;
}

void PlanCache::insert(const CacheKey& key, std::shared_ptr<const Plan> plan, int kept) {
  std::list<Entry> added, evicted;  // destroyed after the lock is released
  Entry& entry = added.emplace_back(key, plan, own_bytes(*plan) + std::ssize(bytes_of(key)));
  for (const Step& step : plan->steps) {
    for (const Held& held : step.held) entry.held[held.object.get()] = held.bytes;
  }

  const std::lock_guard lock(cache_mutex());
  if (!index_.emplace(bytes_of(entry.key), added.begin()).second) return;
  entries_.splice(entries_.begin(), added);
  charge(entry, 1);
  int64_t allowed = budget_;
  for (auto next = entries_.begin(); kept-- > 0 && next != entries_.end(); ++next) {
    allowed += next->own_bytes;
    for (const auto& [object, bytes] : next->held) allowed += bytes;
  }
  while (spent_ > allowed) {
    charge(entries_.back(), -1);
    index_.erase(bytes_of(entries_.back().key));
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  }
}

void PlanCache::charge(const Entry& entry, int sign) {
  spent_ += sign * entry.own_bytes;
  for (const auto& [object, bytes] : entry.held) {
    const int holders = holders_[object] += sign;
    if (holders == (sign > 0)) spent_ += sign * bytes;
    if (holders == 0) holders_.erase(object);
  }
}

}  // namespace ep
