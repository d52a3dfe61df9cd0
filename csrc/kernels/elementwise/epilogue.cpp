#include "kernels/elementwise/epilogue.h"

#include <algorithm>
#include <cmath>

namespace ep {
namespace {

bool columns_are_one_axis(const Dims& shape, const Chain::Layout& layout) {
  for (auto axis = layout.order.rbegin(); axis != layout.order.rend(); ++axis) {
    if (shape[*axis] != 1) return layout.columns == 1 || layout.columns == shape[*axis];
  }
  return true;
}

// If the tensor is a matrix whose last axes hold `columns` contiguous elements: its rows' pitch.
std::optional<int64_t> row_pitch(const Tensor& tensor, int64_t columns) {
  const auto matrix = reshaped(tensor, {tensor.count() / columns, columns});
  if (!matrix || (columns > 1 && matrix->strides[1] != 1)) return std::nullopt;
  return matrix->shape[0] > 1 ? matrix->strides[0] : 0;
}

bool has_room(const Instruction& clip) { return clip.real("alpha") < clip.real("beta"); }

}  // namespace

TileSink::TileSink(Step& step, Chain chain, int64_t most_elements, bool in_place)
    : chain_(std::move(chain)), plain_pitch_(in_place ? chain_.plain_pitch() : std::nullopt) {
  if (!plain_pitch_) tile_ = step.reserve(checked_multiply(most_elements, sizeof(float)));
}

bool can_fuse(Planner& planner, const Ops& ops, int source, const Dims& shape,
              const Chain::Layout& layout) {
  if (ops.empty()) return true;
  const std::vector<Dims> shapes = result_shapes(planner, ops, source, shape);
  if (shapes.back() != shape || element_count(shape) == 0) return false;
  if (columns_are_one_axis(shape, layout)) return true;
  // A hoisted result has no strides yet, so it cannot be vouched for.
  if (std::ranges::any_of(shapes,
                          [&](const Dims& s) { return element_count(s) < element_count(shape); })) {
    return false;
  }
  std::vector<int> inside{source};
  for (const Instruction* op : ops) {
    for (const int value : op->inputs) {
      if (std::ranges::count(inside, value)) continue;
      if (!Chain::accepts(expanded(planner.get(value), shape), layout)) return false;
    }
    inside.push_back(op->outputs[0]);
  }
  return true;
}

Epilogue::Epilogue(Planner& planner, const Instruction& instruction, const Dims& shape,
                   const Chain::Layout& layout, const Order* stored)
    : planner_(planner),
      layout_(layout),
      source_{instruction.outputs[0], planner.type_of(instruction.outputs[0])},
      rest_(pointers_to(instruction.epilogue)) {
  int value = source_.value;
  if (!rest_.empty() && can_fuse(planner, rest_, value, shape, layout)) {
    fused_ = hoist_small_ops(planner, rest_, result_shapes(planner, rest_, value, shape));
    value = rest_.back()->outputs[0];
    rest_.clear();
  }
  const Order order = stored ? planner.order_for(value, *stored) : layout.order;
  if (columns_are_one_axis(shape, layout)) {
    out_ = planner.allocate_result(value, shape, order);
  } else {
    planner.set(value, out_ = planner.allocate(planner.type_of(value), shape, order));
  }
}

Epilogue::Epilogue(Planner& planner, const Tensor& out, const Chain::Layout& layout)
    : planner_(planner), layout_(layout), source_{kAbsent, out.type}, out_(out) {}

// Whether the first op has that name and is the only reader of the kernel's result.
bool Epilogue::leads_alone(std::string_view name) const {
  const auto readings = [&](const Instruction* op) {
    return std::ranges::count(op->inputs, source_.value);
  };
  return source_.type == DType::F32 && !fused_.empty() && fused_[0]->is(name) &&
         readings(fused_[0]) == 1 && std::none_of(fused_.begin() + 1, fused_.end(), readings);
}

// The operand of the first op that is not the kernel's result, with its axes in the layout's order.
Tensor Epilogue::other_operand() const {
  const std::vector<int>& inputs = fused_[0]->inputs;
  return transposed(expanded(planner_.get(inputs[inputs[0] == source_.value]), out_.shape),
                    layout_.order);
}

void Epilogue::take_first() {
  const int value = fused_[0]->outputs[0];
  source_ = {value, planner_.type_of(value)};
  fused_.erase(fused_.begin());
}

void Epilogue::take_bias(Step& step, Finishing& finishing) {
  if (!leads_alone("add")) return;
  const Tensor bias = other_operand();
  if (row_pitch(bias, layout_.columns) != 0) return;
  finishing.bias = planner_.read(step, bias);
  take_first();
}

void Epilogue::take_addend(Step& step, Finishing& finishing) {
  const bool clips = leads_alone("add_clip") && has_room(*fused_[0]);
  if (!clips && !leads_alone("add")) return;
  Tensor addend = other_operand();
  const auto pitch = row_pitch(addend, layout_.columns);
  if (!pitch) return;
  finishing.addend = planner_.read(step, addend);
  finishing.addend_pitch = *pitch;
  const int buffer = std::exchange(addend.buffer, out_.buffer);
  if (out_.type == DType::F32 && same_view(addend, transposed(out_, layout_.order)))
    step.overwritable.push_back(buffer);
  if (clips) finishing.low = fused_[0]->real("alpha"), finishing.high = fused_[0]->real("beta");
  take_first();
}

void Epilogue::take_clip(Finishing& finishing) {
  const bool is_clipped = finishing.low != -simd::kInfinity || finishing.high != simd::kInfinity;
  if (is_clipped || !leads_alone("clip") || !has_room(*fused_[0])) return;
  finishing.low = fused_[0]->real("alpha"), finishing.high = fused_[0]->real("beta");
  take_first();
}

void Epilogue::take_quantize(Finishing& finishing) {
  if (finishing.addend || !leads_alone("quantize") || fused_[0]->inputs[0] != source_.value) return;
  const Tensor &scale = planner_.get(fused_[0]->inputs[1]),
               &zero = planner_.get(fused_[0]->inputs[2]);
  if (scale.count() != 1 || zero.count() != 1 || !planner_.is_known(scale) ||
      !planner_.is_known(zero))
    return;
  const float step = planner_.reals(scale)[0];
  const int64_t point = planner_.integers(zero)[0];
  const int64_t least = planner_.type_of(fused_[0]->outputs[0]) == DType::I8 ? -128 : 0;
  if (!(step > 0 && std::isnormal(step)) || point < least || point > least + 255) return;
  finishing.step = step, finishing.zero = static_cast<int32_t>(point);
  take_first();
}

Finishing Epilogue::take_finishing(Step& step, Fuses fuses) {
  Finishing finishing{source_.type};
  if (fuses >= Fuses::BiasClip) take_bias(step, finishing);
  if (fuses >= Fuses::Addend) take_addend(step, finishing);
  if (fuses >= Fuses::BiasClip) take_clip(finishing);
  if (fuses >= Fuses::Quantize) take_quantize(finishing);
  finishing.type = source_.type;
  return finishing;
}

bool Epilogue::leads_with_channel_bias() const {
  if (!leads_alone("add")) return false;
  const Tensor bias = other_operand();
  return std::ranges::all_of(row_major(bias.rank()), [&](int64_t axis) {
    return bias.shape[axis] == 1 || bias.strides[axis] == (layout_.order[axis] == 1);
  });
}

Finishing Epilogue::take_channel_finishing(Step& step) {
  Finishing finishing{DType::F32};
  if (leads_with_channel_bias()) {
    finishing.bias = planner_.read(step, other_operand()), finishing.channels = out_.shape[1];
    take_first();
  }
  take_clip(finishing);
  return finishing;
}

TileSink Epilogue::bind(Step& step, int64_t most_elements, bool in_place) {
  return {step, Chain(planner_, step, fused_, out_, layout_, source_), most_elements, in_place};
}

}  // namespace ep
