// A plan is what follows from a Program and its input shapes: steps, and a place for each buffer.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/threads.h"
#include "program/program.h"

namespace ep {

// A buffer starts at an offset from one of a run's base addresses: none, the arena, then one for
// each input and one for each output.
constexpr int kFixedBase = 0;
constexpr int kArenaBase = 1;
constexpr int kFirstInputBase = 2;

struct Buffer {
  int64_t bytes = 0;
  int base = kArenaBase;
  int64_t offset = 0;                   // for a fixed buffer, its address
  std::shared_ptr<Block> storage = {};  // for a value worked out while planning
  bool inherited = false;  // written, and so placed, by an earlier plan of the same run
};

// Where a tensor's first element is. A kernel gets one only by telling the planner that it reads
// or writes the tensor.
struct Ref {
  int buffer = -1;
  int64_t offset = 0;  // in bytes

  explicit operator bool() const { return buffer >= 0; }
};

// One piece of a step's work, with the run's memory and scratch memory of its own.
struct Task {
  int64_t index;
  std::byte* scratch_base;
  const Buffer* buffers;
  std::byte* const* bases;
  const ThreadPool& pool;

  template <class T = std::byte>
  T* data(Ref ref) const {
    if (!ref) return nullptr;
    const Buffer& buffer = buffers[ref.buffer];
    return reinterpret_cast<T*>(reinterpret_cast<intptr_t>(bases[buffer.base]) + buffer.offset +
                                ref.offset);
  }

  template <class T = std::byte>
  T* scratch(int64_t offset) const {
    return reinterpret_cast<T*>(scratch_base + offset);
  }
};

// Something that a step keeps alive, and that other plans may share: a primitive or a derived
// weight.
struct Held {
  std::shared_ptr<const void> object;
  int64_t bytes;
};

struct Step {
  std::vector<int> reads;  // a buffer appears once for each view of it
  std::vector<int> writes;
  // Buffers that the first written one may take the place of, if this step is their last use.
  std::vector<int> overwritable;

  int64_t tasks = 0;
  // It owns nothing that grows with a shape, but for what is in `held`. Tables are buffers.
  std::function<void(const Task&)> body;
  std::vector<Held> held;
  int64_t scratch_bytes = 0;  // for each worker
  int scratch_buffer = -1;

  const Instruction* instruction = nullptr;
  int position = 0;  // of the outermost instruction in the Program
  const char* kernel = nullptr;
  double flops = 0;

  // Sets aside scratch memory for each task, and returns its offset.
  int64_t reserve(int64_t bytes) {
    const int64_t offset = scratch_bytes;
    scratch_bytes = checked_add(offset, checked_multiply(ceil_div(bytes, kCacheLine), kCacheLine));
    return offset;
  }
};

// Where planning stopped because a shape depends on a value that only the run can give.
struct Cut {
  int position = 0;                            // the instruction to go on from
  std::vector<int> awaited;                    // values whose contents key the next plan
  std::vector<std::pair<int, Tensor>> values;  // all that later instructions read
};

struct Plan {
  int64_t serial = 0;
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
  int64_t arena_bytes = 0;
  int64_t inherited_bytes = 0;  // the start of the arena that holds earlier plans' results
  std::optional<Cut> cut;
  std::vector<Tensor> outputs;                         // where there is no cut
  std::vector<std::pair<int, int64_t>> inputs_in_use;  // the base and size of each

  // The stretch of steps over which each arena buffer is in use; empty if it never is.
  struct Lifetime {
    int first = INT32_MAX, last = -1;
    int takes_over = -1;  // the buffer that it overwrites in place
  };
  std::vector<Lifetime> lifetimes;
  int64_t guard_bytes = 0;
};

// Runs all the tasks of a step.
void run_step(const Step& step, const Buffer* buffers, std::byte* const* bases,
              const ThreadPool& pool);

}  // namespace ep
