// Parallel loops on threads that the host lends us.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ep {

constexpr int kMaxThreads = 256;

struct ThreadPool {
  // Calls body(data, i) for each i below count, on any threads, and returns when all are done.
  using Dispatch = void (*)(const void* host, void (*body)(void*, size_t), size_t count,
                            void* data);

  Dispatch dispatch = nullptr;
  const void* host = nullptr;
  int threads = 1;  // a hint: results are right whatever the pool's true size
  bool flush_denormals = false;

  // Calls body(task, worker) for each task. `worker` is below min(tasks, threads), and no two tasks
  // with the same worker run at once, so it can index scratch memory. Rethrows the first exception.
  template <class Body>
  void parallel(int64_t tasks, const Body& body) const {
    if (tasks <= 1 || threads == 1) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    share(tasks, &body, [](const void* context, int64_t task, int worker) {
      (*static_cast<const Body*>(context))(task, worker);
    });
  }

 private:
  void share(int64_t tasks, const void* context, void (*body)(const void*, int64_t, int)) const;
};

// For loading, when the host lends no threads: each loop starts its own, and joins them.
ThreadPool temporary_threads(int count);

// Treats denormal numbers as zero on this thread while it lives, if asked to.
class DenormalScope {
 public:
  explicit DenormalScope(bool flush);
  DenormalScope(const DenormalScope&) = delete;
  ~DenormalScope();

 private:
  unsigned saved_ = 0;
};

}  // namespace ep
