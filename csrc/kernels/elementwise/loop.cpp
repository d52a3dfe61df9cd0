#include "kernels/elementwise/loop.h"

#include <algorithm>

namespace ep {
namespace {

simd::Parameters table_of(const Instruction& op) {
  simd::Parameters parameters{.table = {}};
  std::ranges::transform(op.integers("table"), parameters.table.begin(),
                         [](int64_t entry) { return static_cast<uint8_t>(entry); });
  return parameters;
}

simd::Parameters reals_of(const Instruction& op) {
  simd::Parameters parameters{.reals = {}};
  size_t count = 0;
  for (const Attribute& attribute : op.kind->attributes) {
    if (attribute.type == Attribute::Real) parameters.reals.at(count++) = op.real(attribute.name);
  }
  return parameters;
}

}  // namespace

Loop choose_loop(Planner& planner, const Instruction& op, std::span<const Instruction* const> ops,
                 int source) {
  const DType in = planner.type_of(op.inputs[0]), out = planner.type_of(op.outputs[0]);
  const auto is_known_number = [&](int value) {
    const auto makes = [&](const Instruction* other) { return other->outputs[0] == value; };
    return value != source && std::ranges::none_of(ops, makes) && planner.get(value).count() == 1 &&
           planner.is_known(planner.get(value));
  };
  if ((op.is("quantize") || op.is("dequantize")) && is_known_number(op.inputs[1]) &&
      is_known_number(op.inputs[2])) {
    const simd::Grid grid{planner.reals(planner.get(op.inputs[1]))[0],
                          static_cast<int32_t>(planner.integers(planner.get(op.inputs[2]))[0])};
    return {simd::find_byte_op(std::string(op.kind->name) + "_uniform", in, out),
            std::span(op.inputs).first(1),
            std::make_shared<simd::Parameters>(simd::Parameters{.grid = grid})};
  }
  if (const simd::TileOp function = simd::find_byte_op(op.kind->name, in, out)) {
    return {function, op.inputs,
            std::make_shared<simd::Parameters>(op.is("look_up") ? table_of(op) : reals_of(op))};
  }
  return {simd::find_op(op.kind->name, in, out), op.inputs};
}

}  // namespace ep
