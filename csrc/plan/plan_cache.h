// The plans of one Program, bounded in bytes.
#pragma once

#include <list>
#include <string_view>

#include "plan/plan.h"

namespace ep {

// A plan is charged for its steps, its tables and what its steps hold. What several plans hold is
// charged once. A plan that is in use lives on through its shared_ptr.
class PlanCache {
 public:
  explicit PlanCache(int64_t budget) : budget_(budget) {}

  std::shared_ptr<const Plan> find(const CacheKey& key);
  // Drops the least recently used plans that pass the budget. The newest `kept`, which are those
  // of the run that is under way, do not count against it.
  void insert(const CacheKey& key, std::shared_ptr<const Plan> plan, int kept);

 private:
  struct Entry {
    CacheKey key;
    std::shared_ptr<const Plan> plan;
    int64_t own_bytes;
    std::unordered_map<const void*, int64_t> held;
  };

  void charge(const Entry& entry, int sign);

  const int64_t budget_;
  int64_t spent_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::unordered_map<const void*, int> holders_;
};

}  // namespace ep
