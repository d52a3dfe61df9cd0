#include "plan/schedule.h"

#include <immintrin.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/types.h"

namespace ep {
namespace {

// A worker that has waited for so many cycles, a fifth of a millisecond or so, goes back to the
// pool, which may have other work for it or let it sleep.
constexpr uint64_t kMostWait = 500'000;

// Each worker starts on its own stretch of a phase's tasks, so that it tends to meet the same rows
// from one phase to the next, and then helps with the others', so that a late one holds nobody up.
struct alignas(kCacheLine) Stretch {
  // The phase in the upper half, and how many tasks of it are claimed in the lower. So it needs no
  // reset between phases, and thus no barrier.
  uint64_t state;

  // The number of a task within the stretch, or `length` if none is left.
  int64_t claim(int phase, int64_t length) {
    const std::atomic_ref shared(state);
    const uint64_t start = static_cast<uint64_t>(phase) << 32;
    for (uint64_t seen = shared.load(std::memory_order_relaxed);;) {
      const uint64_t next = std::max(seen, start);
      if (next - start >= static_cast<uint64_t>(length)) return length;
      if (shared.compare_exchange_weak(seen, next + 1, std::memory_order_relaxed))
        return next - start;
    }
  }
};

class Trip {
 public:
  Trip(const Phases& phases, int first, int end, int workers, bool flush_denormals)
      : phases_(phases),
        first_(first),
        end_(end),
        workers_(workers),
        flush_denormals_(flush_denormals) {
    for (int worker = 0; worker < workers; ++worker) stretches_[worker].state = 0;
  }

  // Workers are numbered as they arrive, so that all those before one are at work too. Whoever
  // enters a phase stays until all its tasks are claimed, so none is left half done.
  void work() noexcept {
    const int worker = arrived_.fetch_add(1, std::memory_order_relaxed);
    const DenormalScope denormals(flush_denormals_);
    try {
      int64_t all_before = 0;
      for (int phase = first_; phase < end_; ++phase) {
        const int64_t tasks = phases_.tasks(phase);
        if (worker < tasks) {
          if (!wait_for(all_before)) return;
          if (const int64_t ran = run_tasks(phase, tasks, worker))
            done_.fetch_add(ran, std::memory_order_acq_rel);
        }
        all_before += tasks;
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      ends_early_ = true;
    }
  }

  // Once the workers have returned: the first phase that none of them has entered.
  int next_phase() const {
    if (error_) std::rethrow_exception(error_);
    int phase = first_;
    for (int64_t left = done_; left > 0; ++phase) left -= phases_.tasks(phase);
    return phase;
  }

 private:
  // False if the trip is over: a worker has left, and a new trip brings it back.
  bool wait_for(int64_t tasks) {
    if (tasks == 0) return true;
    for (uint64_t since = 0; !ends_early_.load(std::memory_order_relaxed); _mm_pause()) {
      if (done_.load(std::memory_order_acquire) >= tasks) return true;
      if (since == 0) since = __rdtsc();
      if (__rdtsc() - since > kMostWait) ends_early_ = true;
    }
    return false;
  }

  int64_t run_tasks(int phase, int64_t tasks, int worker) {
    if (tasks == 1) return phases_.run(phase, 0, 0), 1;
    const int sharers = static_cast<int>(std::min<int64_t>(tasks, workers_));
    int64_t ran = 0;
    for (int turn = 0; turn < sharers; ++turn) {
      const int owner = (worker + turn) % sharers;
      const int64_t begin = tasks * owner / sharers, length = tasks * (owner + 1) / sharers - begin;
      for (int64_t task; (task = stretches_[owner].claim(phase, length)) < length; ++ran) {
        phases_.run(phase, begin + task, worker);
      }
    }
    return ran;
  }

  const Phases& phases_;
  const int first_, end_, workers_;
  const bool flush_denormals_;
  std::atomic<int> arrived_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(kCacheLine) std::atomic<int64_t> done_ = 0;  // the tasks of all phases
  std::atomic<bool> ends_early_ = false;
  Stretch stretches_[kMaxThreads];
};

}  // namespace

void run_phases(const Phases& phases, int first, int end, const ThreadPool& pool) {
  for (int phase = first; phase < end;) {
    const int64_t tasks = phases.tasks(phase);
    if (tasks == 1 || pool.threads == 1) {
      for (int64_t task = 0; task < tasks; ++task) phases.run(phase, task, 0);
      ++phase;
      continue;
    }
    int64_t most = tasks;
    int last = phase;
    for (int later = phase + 1; later < end; ++later) {
      if (const int64_t count = phases.tasks(later); count > 1)
        last = later, most = std::max(most, count);
    }
    const int workers = static_cast<int>(std::min<int64_t>(most, pool.threads));
    Trip trip(phases, phase, last + 1, workers, pool.flush_denormals);
    pool.dispatch(
        pool.host, [](void* data, size_t) { static_cast<Trip*>(data)->work(); }, workers, &trip);
    phase = trip.next_phase();
  }
}

}  // namespace ep
