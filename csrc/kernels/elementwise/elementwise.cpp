#include "kernels/elementwise/elementwise.h"

#include <algorithm>

#include "program/verify.h"

namespace ep {
namespace {

// The elements that a task takes at a time.
constexpr int64_t kUnit = 12288;

int64_t producer_of(const Ops& ops, int value) {
  return std::ranges::find(ops, value, [](const Instruction* op) { return op->outputs[0]; }) -
         ops.begin();
}

// The ops that ops[last] depends on and that have not been planned, and then itself.
Ops ancestry(Planner& planner, const Ops& ops, int64_t last) {
  Ops found{ops[last]};
  for (int64_t i = last; i-- > 0;) {
    const int value = ops[i]->outputs[0];
    const auto reads = [&](const Instruction* op) { return std::ranges::count(op->inputs, value); };
    if (!planner.has(value) && std::ranges::any_of(found, reads)) found.push_back(ops[i]);
  }
  std::ranges::reverse(found);
  return found;
}

// The layout of the largest operand, so that a chain keeps its neighbours' layout.
Order layout_for(Planner& planner, const Ops& ops, const Dims& shape) {
  Order order = row_major(std::ssize(shape));
  int64_t most = 1;
  for (const Instruction* op : ops) {
    for (const int value : op->inputs) {
      if (producer_of(ops, value) < std::ssize(ops)) continue;
      const Tensor operand = expanded(planner.get(value), shape);
      int64_t count = 1;
      for (int64_t axis = 0; axis < operand.rank(); ++axis) {
        if (operand.strides[axis] != 0) count *= shape[axis];
      }
      if (count > most) most = count, order = memory_order(operand);
    }
  }
  return order;
}

void emit_chain(Planner& planner, Step step, Chain chain, size_t ops) {
  const int64_t rows = chain.rows(), columns = chain.columns();
  const int64_t width = std::min(columns, kUnit / chain.least_rows());
  const int64_t height = std::min(rows, kUnit / width), across = ceil_div(columns, width);
  auto run = [=, chain = std::move(chain)](const Task& task, int64_t begin, int64_t end) {
    for (int64_t unit = begin; unit < end;) {
      // Units that follow on in memory are one region.
      const int64_t down = across == 1 ? end - unit : 1;
      const int64_t along = height == 1 ? std::min(end - unit, across - unit % across) : 1;
      const int64_t row = unit / across * height, column = unit % across * width;
      chain.run(task, {row, std::min(down * height, rows - row), column,
                       std::min(along * width, columns - column)});
      unit += down * along;
    }
  };
  planner.emit_ranges(std::move(step), ceil_div(rows, height) * across,
                      static_cast<double>(width * height * (ops + 1)), std::move(run));
}

void plan_body(Planner& planner, const Instruction& instruction) {
  plan_chain(planner, pointers_to(instruction.body));
}

void check_body(const Program&, const Instruction& instruction) {
  for (const Instruction& member : instruction.body) {
    expect(member.kind->form == Form::Elementwise, member.kind->name, " cannot be in a chain");
  }
}

const Kind kChain({.name = "chain",
                   .meaning = "Runs a body of elementwise instructions in one pass over memory.",
                   .outputs = {{"y", kAnyType}},
                   .form = Form::Fused,
                   .check = check_body},
                  plan_body);

}  // namespace

Ops pointers_to(std::span<const Instruction> instructions) {
  Ops ops;
  for (const Instruction& instruction : instructions) ops.push_back(&instruction);
  return ops;
}

std::vector<Dims> result_shapes(Planner& planner, const Ops& ops, int source,
                                const Dims& source_shape) {
  std::vector<Dims> shapes;
  for (const Instruction* op : ops) {
    const auto shape_of = [&](int value) -> const Dims& {
      const int64_t producer = producer_of(ops, value);
      if (producer < std::ssize(shapes)) return shapes[producer];
      return value == source ? source_shape : planner.get(value).shape;
    };
    try {
      const Dims& first = shape_of(op->inputs[0]);
      Dims shape = first;
      for (size_t i = 1; i < op->inputs.size(); ++i) {
        const Dims& other = shape_of(op->inputs[i]);
        shape = broadcast(shape, other);
        require(!op->integer("keeps_shape") || shape == first, "cannot broadcast ", other, " to ",
                first);
      }
      (void)element_count(shape);
      shapes.push_back(std::move(shape));
    } catch (...) {
      blame(op->node);
    }
  }
  return shapes;
}

Ops hoist_small_ops(Planner& planner, const Ops& ops, const std::vector<Dims>& shapes) {
  const auto is_small = [&](int64_t i) {
    return element_count(shapes[i]) < element_count(shapes.back());
  };
  Ops large;
  for (int64_t i = 0; i < std::ssize(ops); ++i) {
    if (is_small(i)) continue;
    large.push_back(ops[i]);
    for (const int value : ops[i]->inputs) {
      const int64_t producer = producer_of(ops, value);
      if (producer < i && is_small(producer) && !planner.has(value)) {
        plan_chain(planner, ancestry(planner, ops, producer));
      }
    }
  }
  return large;
}

void plan_chain(Planner& planner, const Ops& all_ops) {
  if (all_ops.empty()) return;
  const std::vector<Dims> shapes = result_shapes(planner, all_ops);
  const Dims& shape = shapes.back();
  const int value = all_ops.back()->outputs[0];
  if (element_count(shape) == 0) {
    planner.allocate_result(value, shape, row_major(std::ssize(shape)));
    return;
  }
  const Ops ops = hoist_small_ops(planner, all_ops, shapes);
  Order order = layout_for(planner, ops, shape);
  // The caller's layout spares a copy, but bytes are quicker to turn than what they are made from.
  if (const Order plain = row_major(std::ssize(shape)); planner.is_output(value) &&
                                                        size_of(planner.type_of(value)) > 1 &&
                                                        !turns_tiny_blocks(shape, order, plain))
    order = plain;
  Step step;
  Chain chain(planner, step, ops, planner.allocate_result(value, shape, order), {order}, {});
  emit_chain(planner, std::move(step), std::move(chain), ops.size());
}

void plan_apart(Planner& planner, const Instruction& fused) {
  planner.plan_all(fused.body);
  plan_chain(planner, pointers_to(fused.epilogue));
}

}  // namespace ep
