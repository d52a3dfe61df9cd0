#include "plan/plan.h"

namespace ep {

void run_task(const Step& step, int64_t index, int worker, const Buffer* buffers, const Base* bases,
              const ThreadPool& pool) try {
  Task task{index, nullptr, buffers, bases, pool};
  task.scratch_base = task.data({step.scratch_buffer, worker * step.scratch_bytes});
  step.body(task);
} catch (...) {
  blame(step.instruction->node);
}

}  // namespace ep
