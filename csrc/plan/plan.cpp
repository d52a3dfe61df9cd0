#include "plan/plan.h"

namespace ep {

void run_step(const Step& step, const Buffer* buffers, std::byte* const* bases,
              const ThreadPool& pool) {
  try {
    pool.parallel(step.tasks, [&](int64_t index, int worker) {
      Task task{index, nullptr, buffers, bases, pool};
      task.scratch_base = task.data({step.scratch_buffer, worker * step.scratch_bytes});
      step.body(task);
    });
  } catch (...) {
    blame(step.instruction->node);
  }
}

}  // namespace ep
