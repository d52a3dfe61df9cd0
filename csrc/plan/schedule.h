// Runs consecutive steps in one trip to the thread pool.
#pragma once

#include "base/threads.h"

namespace ep {

// Work in phases, each of which starts when all the tasks of the one before are done.
class Phases {
 public:
  virtual int64_t tasks(int phase) const = 0;
  // As with ThreadPool::parallel, `worker` is below both the tasks and the threads.
  virtual void run(int phase, int64_t task, int worker) const = 0;

 protected:
  ~Phases() = default;
};

// Runs the phases [first, end), and rethrows the first exception. A worker waits only for tasks
// that another has begun, so it does not matter how many the pool runs at once, or in what order.
void run_phases(const Phases& phases, int first, int end, const ThreadPool& pool);

}  // namespace ep
