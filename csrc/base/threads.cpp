#include "base/threads.h"

#include <pmmintrin.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "base/types.h"

namespace ep {
namespace {

// Each worker starts on its own stretch of the tasks, so that it tends to meet the same rows from
// one step to the next, and then helps with the others', so that a late thread holds nobody up.
struct Job {
  struct alignas(kCacheLine) Stretch {
    int64_t next, end;
  };

  Stretch* stretches;
  int workers;
  const void* context;
  void (*body)(const void*, int64_t, int);
  bool flush_denormals;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void work(int worker) noexcept {
    const DenormalScope denormals(flush_denormals);
    try {
      for (int turn = 0; turn < workers; ++turn) {
        Stretch& stretch = stretches[(worker + turn) % workers];
        const std::atomic_ref next(stretch.next);
        while (next.load(std::memory_order_relaxed) < stretch.end) {
          const int64_t task = next.fetch_add(1, std::memory_order_relaxed);
          if (task < stretch.end) body(context, task, worker);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

}  // namespace

void ThreadPool::share(int64_t tasks, const void* context,
                       void (*body)(const void*, int64_t, int)) const {
  const int workers = static_cast<int>(std::min<int64_t>(tasks, threads));
  Job::Stretch stretches[kMaxThreads];
  for (int worker = 0; worker < workers; ++worker) {
    stretches[worker] = {tasks * worker / workers, tasks * (worker + 1) / workers};
  }
  Job job{stretches, workers, context, body, flush_denormals};
  dispatch(
      host, [](void* data, size_t i) { static_cast<Job*>(data)->work(static_cast<int>(i)); },
      workers, &job);
  if (job.error) std::rethrow_exception(job.error);
}

ThreadPool temporary_threads(int count) {
  const auto dispatch = [](const void*, void (*body)(void*, size_t), size_t workers, void* data) {
    std::vector<std::jthread> started;
    try {
      for (size_t worker = 1; worker < workers; ++worker) started.emplace_back(body, data, worker);
    } catch (const std::system_error&) {  // the workers that did start take the others' tasks
    }
    body(data, 0);
  };
  return {dispatch, nullptr, count};
}

DenormalScope::DenormalScope(bool flush) {
  if (!flush) return;
  saved_ = _mm_getcsr();
  _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

DenormalScope::~DenormalScope() {
  if (saved_) _mm_setcsr(saved_);
}

}  // namespace ep
