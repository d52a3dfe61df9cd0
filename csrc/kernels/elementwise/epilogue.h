// Takes a kernel's result a tile at a time, applies the instruction's epilogue, and stores it.
#pragma once

#include "kernels/elementwise/elementwise.h"
#include "simd/gemm.h"

namespace ep {

// How much of an epilogue a kernel can apply in its registers. Each includes those before it.
enum class Fuses { Nothing, BiasClip, Addend, Quantize };

// That start of an epilogue: quantize(clip(sum + bias + addend)).
struct Finishing {
  DType type;  // of what the kernel stores
  Ref bias = {}, addend = {};
  int64_t addend_pitch = 0;
  int64_t channels = 0;  // if the bias is for each of so many, and not for each column
  float low = -simd::kInfinity, high = simd::kInfinity;
  float step = 1;
  int32_t zero = 0;

  // With `channels`, each row must be a whole one, and the region must lie in one image.
  simd::Rescale at(const Task& task, const Region& region) const {
    simd::Rescale result;
    result.type = type, result.step = step, result.zero = zero;
    result.finish = {
        bias && !channels ? task.data<float>(bias) + region.column : nullptr,
        low,
        high,
        addend ? task.data<float>(addend) + region.row * addend_pitch + region.column : nullptr,
        addend_pitch,
        channels ? task.data<float>(bias) + region.row % channels : nullptr};
    return result;
  }
};

class TileSink {
 public:
  // `in_place` allows a kernel to write into the result itself, where nothing is left to apply.
  TileSink(Step& step, Chain chain, int64_t most_elements, bool in_place);

  // The pitch that `produce` gives a tile of so many columns, in elements.
  int64_t pitch(int64_t columns) const { return plain_pitch_.value_or(columns); }

  bool is_in_place() const { return plain_pitch_.has_value(); }
  const Chain& chain() const { return chain_; }

  // Where to compute a region: the result itself, or else `spare`.
  template <class T>
  T* target(const Task& task, const Region& region, T* spare) const {
    if (!plain_pitch_) return spare;
    return reinterpret_cast<T*>(chain_.output(task, region.row, region.column));
  }
  void commit(const Task& task, const Region& region, void* tile, int64_t tile_pitch) const {
    if (!plain_pitch_) chain_.run(task, region, static_cast<std::byte*>(tile), tile_pitch);
  }
  void commit(const Task& task, const Region& region, void* tile) const {
    commit(task, region, tile, region.columns);
  }

  // Both of those, round fill(tile, pitch), with the sink's own spare tile.
  template <class T = float, class Fill>
  void produce(const Task& task, const Region& region, Fill fill) const {
    T* tile = target(task, region, plain_pitch_ ? nullptr : task.scratch<T>(tile_));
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

  bool fills_buffer() const { return planner_.fills_buffer(out_, layout_.order); }
  int64_t bytes() const { return out_.bytes(); }
  bool is_empty() const { return out_.count() == 0; }
  bool leads_with_channel_bias() const;

  // Takes out of the epilogue what the kernel will apply itself.
  Finishing take_finishing(Step& step, Fuses fuses);
  // The same for a kernel whose rows each lie in one channel: a bias for each channel, and a clip.
  Finishing take_channel_finishing(Step& step);
  TileSink bind(Step& step, int64_t most_elements, bool in_place = true);

  // Call after the kernel's step has been emitted, or instead if the result is empty.
  void plan_rest() { plan_chain(planner_, rest_); }

 private:
  bool leads_alone(std::string_view name) const;
  Tensor other_operand() const;
  void take_first();
  void take_bias(Step& step, Finishing& finishing);
  void take_addend(Step& step, Finishing& finishing);
  void take_clip(Finishing& finishing);
  void take_quantize(Finishing& finishing);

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
