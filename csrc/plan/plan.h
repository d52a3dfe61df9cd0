// A plan is what follows from a Program and its input shapes: steps, and a place for each buffer.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "base/threads.h"
#include "program/program.h"

namespace ep {

// A buffer starts at an offset from one of a run's bases: none, the arena, then one for each input,
// one for each output, and one for each value that a prologue hands over.
// A buffer that only a band of exists at a time has the negative base ~i, for band i of its task.
constexpr int kMostBands = 2;
constexpr int kFixedBase = 0;
constexpr int kArenaBase = 1;
constexpr int kFirstInputBase = 2;

struct Base {
  std::byte* data = nullptr;
  int64_t length = 0;  // of the axis that grows, if one does
};

struct Buffer {
  int64_t bytes = 0;
  int base = kArenaBase;
  int64_t offset = 0;                   // for a fixed buffer, its address
  std::shared_ptr<Block> storage = {};  // for a value worked out while planning
  bool inherited = false;  // written, and so placed, by an earlier plan of the same run
  // An axis, counted from the end, whose size is the base's length. The plan gives it a size of 1.
  int growing_axis = 0;
  int alias = -1;  // the base of an input that may be this very output, as the steps allow for
};

// The size of an axis, which only the run may know.
struct Length {
  int64_t known = 0;
  int base = kFixedBase;  // or else the base that has it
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
  const Base* bases;
  const ThreadPool& pool;  // has more than the calling thread only if the step `uses_pool`
  intptr_t bands[kMostBands] = {};

  template <class T = std::byte>
  T* data(Ref ref) const {
    if (!ref) return nullptr;
    const Buffer& buffer = buffers[ref.buffer];
    const intptr_t base =
        buffer.base < 0 ? bands[~buffer.base] : reinterpret_cast<intptr_t>(bases[buffer.base].data);
    return reinterpret_cast<T*>(base + buffer.offset + ref.offset);
  }

  int64_t size(Length length) const { return length.known + bases[length.base].length; }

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

struct Pixels {
  int64_t first, end;
};

// What lets a layer run on a few pixels of its result at a time, which the next then finds in
// cache.
struct Banding {
  int64_t pixels = 0;
  int64_t line = 1;          // a band should be a multiple of so many
  bool is_dense = false;     // the result is its pixels in order, and nothing else
  int64_t weight_bytes = 0;  // a layer that only moves or adds has none
  // The buffer of the image, if it is dense in the same way, and its pixels.
  int image = -1;
  int64_t image_pixels = 0;
  // The image's pixels that some of the result's need. Empty if they need just their own.
  std::function<Pixels(Pixels)> needs;
  std::function<void(const Task&, Pixels)> body;
};

struct Step {
  std::vector<int> reads;  // a buffer appears once for each view of it
  std::vector<int> writes;
  // Buffers that the first written one may take the place of, if this step is their last use.
  std::vector<int> overwritable;
  // A buffer that it reads and one that it writes, which it allows to be the same memory.
  std::vector<std::pair<int, int>> aliases;

  int64_t tasks = 0;
  // It owns nothing that grows with a shape, but for what is in `held`. Tables are buffers.
  std::function<void(const Task&)> body;
  std::vector<Held> held;
  int64_t scratch_bytes = 0;  // for each worker
  int scratch_buffer = -1;
  bool uses_pool = false;  // its one task runs parallel loops of its own
  std::optional<Banding> banding;

  const Instruction* instruction = nullptr;
  int position = 0;  // of the outermost instruction in the Program
  const char* kernel = nullptr;
  double flops = 0;
  // If it runs several layers band by band: those, and the time in each while steps are measured.
  struct Layer {
    int position;
    const char* kernel;
    double flops;
    std::shared_ptr<std::atomic<int64_t>> nanoseconds;
  };
  std::vector<Layer> layers;

  // Sets aside scratch memory for each task, and returns its offset.
  int64_t reserve(int64_t bytes) {
    const int64_t offset = scratch_bytes;
    scratch_bytes = checked_add(offset, checked_multiply(ceil_div(bytes, kCacheLine), kCacheLine));
    return offset;
  }
};

// Runs before any step of its plan. It throws if the lengths do not fit, and returns that of the
// results that grow.
struct Check {
  std::function<int64_t(const Task&)> body;
  std::vector<Tensor> results;
  const Instruction* instruction;
};

// Where planning stopped because a shape depends on a value that only the run can give.
struct Cut {
  int position = 0;                            // the instruction to go on from
  std::vector<int> awaited;                    // values whose contents key the next plan
  std::vector<std::pair<int, Tensor>> values;  // all that later instructions read
};

// For the report. An axis that grows has the size -1.
struct InstructionShapes {
  std::vector<Dims> inputs, outputs;
};

struct Plan {
  int64_t serial = 0;
  bool needs_sizes = false;  // there is no plan that leaves the growing axes open
  std::vector<Check> checks;
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
  int64_t arena_bytes = 0;
  int64_t inherited_bytes = 0;  // the start of the arena that holds earlier plans' results
  std::optional<Cut> cut;
  std::vector<Tensor> outputs;              // those that it gives, where there is no cut
  std::map<int, InstructionShapes> shapes;  // by position, while steps are measured

  // The stretch of steps over which each arena buffer is in use; empty if it never is.
  struct Lifetime {
    int first = INT32_MAX, last = -1;
    int takes_over = -1;  // the buffer that it overwrites in place
  };
  std::vector<Lifetime> lifetimes;
  int64_t guard_bytes = 0;
};

void run_task(const Step& step, int64_t index, int worker, const Buffer* buffers, const Base* bases,
              const ThreadPool& pool);

}  // namespace ep
