// Takes a kernel's result a tile at a time, applies the instruction's epilogue, and stores it.
#pragma once

#include "kernels/elementwise/elementwise.h"

namespace ep {

// The start of an epilogue that a kernel applies in its registers.
struct Finishing {
  Ref bias;
  float low = -simd::kInfinity, high = simd::kInfinity;

  simd::BiasClip at(const Task& task, int64_t column) const {
    return {bias ? task.data<float>(bias) + column : nullptr, low, high};
  }
};

class TileSink {
 public:
  // `in_place` allows a kernel to write into the result itself, where nothing is left to apply.
  TileSink(Step& step, Chain chain, int64_t most_elements, bool in_place);

  // The pitch that `produce` gives a tile of so many columns, in elements.
  int64_t pitch(int64_t columns) const { return plain_pitch_.value_or(columns); }

  // Where to compute a region, in 4-byte elements: the result itself, or else `spare`.
  float* target(const Task& task, const Region& region, float* spare) const {
    if (!plain_pitch_) return spare;
    return reinterpret_cast<float*>(chain_.output(task, region.row, region.column));
  }
  void commit(const Task& task, const Region& region, float* tile) const {
    if (!plain_pitch_) chain_.run(task, region, reinterpret_cast<std::byte*>(tile), region.columns);
  }

  // Both of those, round fill(tile, pitch), with the sink's own spare tile.
  template <class Fill>
  void produce(const Task& task, const Region& region, Fill fill) const {
    float* tile = target(task, region, plain_pitch_ ? nullptr : task.scratch<float>(tile_));
    fill(tile, pitch(region.columns));
    commit(task, region, tile);
  }

 private:
  Chain chain_;
  std::optional<int64_t> plain_pitch_;
  int64_t tile_ = 0;
};

class Epilogue {
 public:
  // Allocates the instruction's result, in the order `stored` if that is given. The epilogue is
  // fused if it keeps the shape; otherwise the plain result is stored for `plan_rest`.
  Epilogue(Planner& planner, const Instruction& instruction, const Dims& shape,
           const Chain::Layout& layout, const Order* stored = nullptr);
  // A temporary result with no epilogue.
  Epilogue(Planner& planner, const Tensor& out, const Chain::Layout& layout);

  bool is_empty() const { return out_.count() == 0; }

  // Takes a leading bias along the columns, and then a clip, out of the epilogue.
  Finishing take_finishing(Step& step);
  TileSink bind(Step& step, int64_t most_elements, bool in_place = true);

  // Call after the kernel's step has been emitted, or instead if the result is empty.
  void plan_rest() { plan_chain(planner_, rest_); }

 private:
  bool leads_alone(std::string_view name) const;

  Planner& planner_;
  Chain::Layout layout_;
  Chain::Source source_;
  Ops fused_, rest_;
  Tensor out_;
};

// Whether `ops` keep the shape of `source`, and all their operands suit the layout.
bool can_fuse(Planner& planner, const Ops& ops, int source, const Dims& shape,
              const Chain::Layout& layout);

}  // namespace ep
