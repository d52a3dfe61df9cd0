// The bounded cache that holds plans and primitives, and the one lock of the provider.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace ep {

// Held only to look in a cache or fill it. There is one for the process so that fork() can take
// it, and a child never inherits it locked.
std::mutex& cache_mutex();

using CacheKey = std::vector<int64_t>;

// Drops the least recently used entries once their costs pass the budget. An entry that is in use
// lives on through its shared_ptr.
template <class Value>
class Cache {
 public:
  explicit Cache(int64_t budget) : budget_(budget) {}

  std::shared_ptr<const Value> find(const CacheKey& key) {
    const std::lock_guard lock(cache_mutex());
    const auto found = index_.find(bytes_of(key));
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void insert(const CacheKey& key, std::shared_ptr<const Value> value, int64_t cost) {
    std::list<Entry> evicted;  // destroyed after the lock is released
    const std::lock_guard lock(cache_mutex());
    if (index_.contains(bytes_of(key))) return;
    entries_.push_front({key, std::move(value), cost});
    index_.emplace(bytes_of(entries_.front().key), entries_.begin());
    for (spent_ += cost; spent_ > budget_ && entries_.size() > 1;) {
      spent_ -= entries_.back().cost;
      index_.erase(bytes_of(entries_.back().key));
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

 private:
  struct Entry {
    CacheKey key;
    std::shared_ptr<const Value> value;
    int64_t cost;
  };

  static std::string_view bytes_of(const CacheKey& key) {
    return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
  }

  const int64_t budget_;
  int64_t spent_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace ep
