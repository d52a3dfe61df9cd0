#include "kernels/elementwise/epilogue.h"

#include <algorithm>

namespace ep {
namespace {

bool columns_are_one_axis(const Dims& shape, const Chain::Layout& layout) {
  for (auto axis = layout.order.rbegin(); axis != layout.order.rend(); ++axis) {
    if (shape[*axis] != 1) return layout.columns == 1 || layout.columns == shape[*axis];
  }
  return true;
}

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
  const Order& order = stored ? *stored : layout.order;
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

Finishing Epilogue::take_finishing(Step& step) {
  const auto take = [&] {
    source_.value = fused_[0]->outputs[0];
    fused_.erase(fused_.begin());
  };
  Finishing finishing;
  if (leads_alone("add")) {
    const std::vector<int>& inputs = fused_[0]->inputs;
    const Tensor bias = expanded(planner_.get(inputs[inputs[0] == source_.value]), out_.shape);
    bool is_bias = true;
    int64_t columns = 1;
    for (auto axis = layout_.order.rbegin(); axis != layout_.order.rend(); ++axis) {
      if (bias.shape[*axis] == 1) continue;
      is_bias &= bias.strides[*axis] == (columns < layout_.columns ? columns : 0);
      columns *= bias.shape[*axis];
    }
    if (is_bias) {
      finishing.bias = planner_.read(step, bias);
      take();
    }
  }
  if (leads_alone("clip") && fused_[0]->real("alpha") < fused_[0]->real("beta")) {
    finishing.low = fused_[0]->real("alpha");
    finishing.high = fused_[0]->real("beta");
    take();
  }
  return finishing;
}

TileSink Epilogue::bind(Step& step, int64_t most_elements, bool in_place) {
  return {step, Chain(planner_, step, fused_, out_, layout_, source_), most_elements, in_place};
}

}  // namespace ep
