// The one lock of the provider, and a table of what sessions share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace ep {

// Held only to look in a cache or fill it. There is one for the process so that fork() can take
// it, and a child never inherits it locked.
std::mutex& cache_mutex();

using CacheKey = std::vector<int64_t>;

// Finds values for as long as somebody else keeps them alive.
template <class Value>
class WeakTable {
 public:
  // Up to so many of those whose keys start with `key`.
  std::vector<std::shared_ptr<const Value>> find_all(const CacheKey& key,
                                                     size_t most = SIZE_MAX) const {
    std::vector<std::shared_ptr<const Value>> found;
    const std::lock_guard lock(cache_mutex());
    for (auto entry = entries_.lower_bound(key); entry != entries_.end(); ++entry) {
      if (found.size() == most || std::ranges::mismatch(key, entry->first).in1 != key.end()) break;
      if (auto value = entry->second.lock()) found.push_back(std::move(value));
    }
    return found;
  }

  std::shared_ptr<const Value> find(const CacheKey& key) const {
    const auto found = find_all(key, 1);
    return found.empty() ? nullptr : found.front();
  }

  void insert(const CacheKey& key, const std::shared_ptr<const Value>& value) {
    const std::lock_guard lock(cache_mutex());
    entries_.emplace(key, value);
    if (entries_.size() < next_sweep_) return;
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * entries_.size() + 64;
  }

 private:
  std::multimap<CacheKey, std::weak_ptr<const Value>> entries_;
  size_t next_sweep_ = 0;
};

}  // namespace ep
