// append_attention and padded_attention: decoding as the standard ops spell it.
#include <algorithm>
#include <cmath>

#include "kernels/sequence/append.h"
#include "kernels/sequence/grouped_attention.h"
#include "program/verify.h"

namespace ep {
namespace {

using Zeroes = GroupedAttention::Zeroes;

bool continues(const Tensor& past, const Tensor& added) {
  return past.rank() == 4 && part(past.shape, 0, 2) == part(added.shape, 0, 2) &&
         past.shape[3] == added.shape[3];
}

void plan_appending(Planner& planner, const Instruction& instruction) {
  const auto input = [&](size_t index) -> const Tensor& {
    return planner.input(instruction, index);
  };
  const KeysAndValues added{input(1), input(2)}, past{input(3), input(4)};
  GroupedAttention attention{input(0), added.k, added.v, instruction.real("scale")};
  if (instruction.has_input(5)) attention.bias = with_four_axes(input(5));
  if (!attention.fits() || added.k.count() == 0 ||
      attention.q.shape[1] != added.k.shape[1] * instruction.integer("repeats") ||
      !continues(past.k, added.k) || !continues(past.v, added.v) ||
      (attention.bias && !attention.takes(*attention.bias))) {
    if (!planner.ask_for_sizes()) plan_apart(planner, instruction);
    return;
  }
  const Length keys = planner.length(past.k, 2), values = planner.length(past.v, 2);
  const Length columns = attention.bias ? planner.length(*attention.bias, 3) : Length{1};
  planner.settle(
      [=, count = added.k.shape[2], crops = instruction.integer("crops")](const Task& task) {
        const int64_t total = task.size(keys) + count, width = task.size(columns);
        require(task.size(keys) == task.size(values), "the past keys and values differ in length");
        require(width == 1 || width == total || (crops && width > total), "a mask for ", width,
                " keys does not suit ", total);
        return total;
      },
      {past.k.shape, past.v.shape});
  const KeysAndValues present{planner.get(instruction.outputs[1]),
                              planner.get(instruction.outputs[2])};
  plan_append(planner, {}, {past, added, present, [=](const Task& task, int64_t) {
                              return Append::Move{0, task.size(keys)};
                            }});
  attention.k = present.k, attention.v = present.v;
  attention.zeroes = instruction.integer("zeroes_nan") ? Zeroes::HiddenOrNan : Zeroes::None;
  planner.set(instruction.outputs[0], plan_grouped_attention(planner, {}, std::move(attention)));
}

void plan_padded(Planner& planner, const Instruction& instruction) {
  const auto input = [&](size_t index) -> const Tensor& {
    return planner.input(instruction, index);
  };
  GroupedAttention attention{input(0), input(1), input(2), instruction.real("scale")};
  const Tensor &q = attention.q, &v = attention.v;
  require(q.rank() == 4 && v.rank() == 4, "the queries and values should have four axes");
  if (const Dims shape = joined(part(q.shape, 0, 3), {v.shape[3]}); element_count(shape) == 0)
    return planner.set(instruction.outputs[0], planner.allocate(DType::F32, shape, row_major(4)));
  require(attention.fits(), "the queries, keys and values do not fit together");
  require(input(3).count() == q.shape[0], "it needs one length for each of the batch");
  const int64_t capacity = v.shape[2];
  if (instruction.has_input(4)) {
    const Tensor& bias = attention.bias.emplace(with_four_axes(input(4)));
    require(attention.takes(bias) && (bias.shape[3] == capacity || bias.shape[3] == 1),
            "the mask does not suit the scores");
  }
  if (attention.scale == 0) attention.scale = 1 / std::sqrt(static_cast<float>(q.shape[3]));
  attention.softcap = instruction.real("softcap"), attention.zeroes = Zeroes::Hidden;
  Step step;
  attention.span = [capacity, lengths = planner.read(step, dense(planner, input(3)))](
                       const Task& task, int64_t entry) {
    return GroupedAttention::Span{
        std::clamp<int64_t>(task.data<int64_t>(lengths)[entry], 0, capacity)};
  };
  planner.set(instruction.outputs[0],
              plan_grouped_attention(planner, std::move(step), std::move(attention)));
}

void check_padded(const Program& program, const Instruction& instruction) {
  expect(program.types[instruction.inputs[1]] == program.types[instruction.inputs[2]],
         "its caches differ in type");
}

constexpr Types kCacheTypes{DType::F32, DType::F16, DType::BF16};
Operand cache(const char* name) { return growing({name, kF32}, -2); }

const Kind kAppendAttention(
    {.name = "append_attention",
     .meaning = "Joins k and v to their pasts, and attends to those with each of their heads "
                "`repeats` times. With `crops`, the bias may be longer than the keys.",
     .inputs = {{"q", kF32},
                {"k", kF32},
                {"v", kF32},
                cache("past_k"),
                cache("past_v"),
                optional(growing({"bias", kF32}, -1))},
     .outputs = {{"y", kF32}, cache("present_k"), cache("present_v")},
     .attributes = {real("scale"), integer("repeats"), flag("crops"), flag("zeroes_nan")},
     .form = Form::Fused},
    plan_appending);
const Kind kPaddedAttention(
    {.name = "padded_attention",
     .meaning =
         "Attends to the first `lengths` rows of k and v, which may have fewer heads than q, "
         "and reads no others. A query that sees no key gives zeros. A `scale` of 0 means one over "
         "the root of the depth.",
     .inputs = {{"q", kF32},
                {"k", kCacheTypes},
                {"v", kCacheTypes},
                {"lengths", kI64},
                optional({"bias", kF32})},
     .outputs = {{"y", kF32}},
     .attributes = {real("scale", 0), real("softcap", 0)},
     .check = check_padded},
    plan_padded);

}  // namespace
}  // namespace ep
