#include "kernels/elementwise/chain.h"

#include <algorithm>
#include <numeric>

#include "kernels/elementwise/elementwise.h"
#include "kernels/elementwise/loop.h"
#include "simd/row_numbers.h"

namespace ep {
namespace {

// Elements in a block: a few blocks of floats fit in the first-level cache together.
constexpr int64_t kBlock = 1536, kBlockOfBytes = 4 * kBlock;
constexpr int64_t kTransposedRows = 32;
// Rows shorter than a vector are gathered, so that an op sees one long row.
constexpr int64_t kNarrow = 8;
// Setting a block up takes longer than so many elements do.
constexpr int64_t kTinyBlock = 64;
constexpr int kMaxSlots = 128;
constexpr int kTile = 0, kOut = 1;

simd::TileOp float_op(std::string_view name) { return simd::find_op(name, DType::F32, DType::F32); }

// One period of an operand that repeats along the outer axes.
Tensor period_of(Tensor operand, const Order& order) {
  for (const int64_t axis : order) {
    if (operand.strides[axis] != 0 && operand.shape[axis] > 1) break;
    operand.shape[axis] = 1;
  }
  return operand;
}

// The operand, or a copy of it where it would cut the chain's work into many tiny blocks.
Tensor laid_out(Planner& planner, const Tensor& operand, const Order& order) {
  constexpr int64_t kShortRow = 64, kShortPeriod = 512, kLeastPeriods = 16;
  const Order own = memory_order(operand);
  if (is_dense(operand, own) && turns_tiny_blocks(operand.shape, own, order))
    return dense(planner, operand, order);
  const Tensor period = period_of(operand, order);
  if (period.count() > kBlock || period.count() * kLeastPeriods > operand.count() ||
      operand.count() <= kBlock)
    return operand;
  const Axes runs = Axes::of(transposed(period, order), 0, period.rank());
  if (runs.shape.size() < 2 || (runs.shape.back() >= kShortRow && period.count() > kShortPeriod))
    return operand;
  return expanded(dense(planner, period, order), operand.shape);
}

// A row's index along each axis, kept without dividing. A stretch runs along the innermost.
class RowCounter {
 public:
  RowCounter(const Dims& shape, int64_t row) : shape_(shape) {
    for (size_t axis = shape.size(); --axis > 0; row /= shape[axis]) at_[axis] = row % shape[axis];
    at_[0] = row;
  }

  int64_t left_in_stretch() const { return shape_.back() - at_[shape_.size() - 1]; }
  int64_t offset(const Dims& strides) const {
    return std::inner_product(strides.begin(), strides.end(), at_, int64_t{0});
  }
  void next_stretch() {
    at_[shape_.size() - 1] = 0;
    for (size_t axis = shape_.size() - 1; axis-- > 0 && ++at_[axis] == shape_[axis];) at_[axis] = 0;
  }

 private:
  const Dims& shape_;
  int64_t at_[64];  // merged axes have two elements or more
};

}  // namespace

struct Chain::Slot {
  const std::byte* data;  // what the ops read
  int64_t pitch;
  std::byte* origin;  // an operand's first element in this block
  std::byte* start;   // and in this stretch of rows
  const std::byte* staged_from;
  int64_t staged_rows, staged_columns;
};

Chain::Chain(Planner& planner, Step& step, const Ops& ops, const Tensor& out, Layout layout,
             std::optional<Source> source)
    : shape_(out.shape), source_size_(source ? size_of(source->type) : 0), block_(kBlock) {
  std::vector<Tensor> tensors{out};
  std::vector<int> values{source ? source->value : kAbsent, kAbsent};  // by slot
  for (const Instruction* op : ops) {
    const Loop loop = choose_loop(planner, *op, ops, values[kTile]);
    for (const int value : loop.inputs) {
      const auto makes = [&](const Instruction* other) { return other->outputs[0] == value; };
      if (std::ranges::count(values, value) || std::ranges::any_of(ops, makes)) continue;
      values.push_back(value);
      const Tensor operand = expanded(planner.get(value), out.shape);
      tensors.push_back(layout.columns == 0 ? laid_out(planner, operand, layout.order) : operand);
    }
  }
  ensure(tensors.size() + ops.size() < kMaxSlots, "a chain is too long");

  operands_.push_back({out.buffer >= 0 ? planner.write(step, out) : Ref(), size_of(out.type)});
  for (size_t i = 1; i < tensors.size(); ++i) {
    Tensor tensor = tensors[i];
    operands_.push_back({planner.read(step, tensor), size_of(tensor.type)});
    const int buffer = std::exchange(tensor.buffer, out.buffer);
    if (size_of(tensor.type) == size_of(out.type) && same_view(tensor, out)) {
      step.overwritable.push_back(buffer);
    }
  }
  arrange_axes(tensors, layout);
  if (ops.empty()) return;
  const auto is_bytes = [&](int value) {
    return value == kAbsent || size_of(planner.type_of(value)) == 1;
  };
  const auto makes_bytes = [&](const Instruction* op) { return is_bytes(op->outputs[0]); };
  if (!transposes_ && std::ranges::all_of(values, is_bytes) &&
      std::ranges::all_of(ops, makes_bytes))
    block_ = kBlockOfBytes;
  const int64_t block = std::min(block_, out.count());
  for (size_t i = 1; i < operands_.size(); ++i) {
    operands_[i].staging = step.reserve(block * operands_[i].size);
  }
  add_ops(planner, step, ops, std::move(values), block);
  join_products_to_sums();
  find_numbers(planner);
  takes_whole_rows_ = needs_no_scratch();
}

bool Chain::accepts(const Tensor& operand, const Layout& layout) {
  int64_t columns = 1, stride = 0;
  for (auto axis = layout.order.rbegin(); columns < layout.columns; ++axis) {
    if (operand.shape[*axis] == 1) continue;
    if (columns == 1) stride = operand.strides[*axis];
    if (operand.strides[*axis] != stride * columns) return false;
    columns *= operand.shape[*axis];
  }
  return true;
}

// Merges neighbouring axes wherever every operand allows, from the innermost out.
void Chain::arrange_axes(const std::vector<Tensor>& tensors, const Layout& layout) {
  Dims sizes, innermost;  // of each merged axis, and the axis that gives it its strides
  if (layout.columns == 1) sizes = {1}, innermost = {-1};
  for (auto axis = layout.order.rbegin(); axis != layout.order.rend(); ++axis) {
    if (shape_[*axis] == 1) continue;
    const bool columns_are_full = sizes.size() == 1 && sizes[0] == layout.columns;
    if (!sizes.empty() && !columns_are_full && std::ranges::all_of(tensors, [&](const Tensor& t) {
          return t.strides[*axis] == t.strides[innermost.back()] * sizes.back();
        })) {
      sizes.back() *= shape_[*axis];
    } else {
      sizes.push_back(shape_[*axis]);
      innermost.push_back(*axis);
    }
  }
  while (sizes.size() < 2) sizes.push_back(1), innermost.push_back(-1);
  ensure(layout.columns == 0 || sizes[0] == layout.columns, "a chain's columns are uneven");

  const auto stride = [&](const Tensor& tensor, size_t merged) {
    return innermost[merged] < 0 ? merged == 0 : tensor.strides[innermost[merged]];
  };
  // An operand in another layout is read down the rows, so make its contiguous axis the next one.
  // One that repeats down the rows is gathered only once.
  for (const Tensor& tensor : tensors) {
    if (layout.columns != 0 || transposes_ || std::abs(stride(tensor, 0)) <= 1 ||
        stride(tensor, 1) == 0)
      continue;
    for (size_t merged = 1; merged < sizes.size() && !transposes_; ++merged) {
      if (stride(tensor, merged) != 1) continue;
      transposes_ = true;
      std::swap(sizes[1], sizes[merged]);
      std::swap(innermost[1], innermost[merged]);
    }
  }
  // Where the two innermost axes hold next to nothing, rows run along the longest.
  if (layout.columns == 0 && sizes[0] * sizes[1] < kTinyBlock) {
    const auto longest = std::max_element(sizes.begin() + 1, sizes.end()) - sizes.begin();
    std::swap(sizes[1], sizes[longest]);
    std::swap(innermost[1], innermost[longest]);
  }
  columns_ = sizes[0];
  row_shape_.assign(sizes.rbegin(), sizes.rend() - 1);
  for (size_t i = 0; i < tensors.size(); ++i) {
    operands_[i].column_stride = stride(tensors[i], 0);
    for (size_t merged = sizes.size(); --merged > 0;) {
      operands_[i].row_strides.push_back(stride(tensors[i], merged));
    }
  }
}

void Chain::add_ops(Planner& planner, Step& step, const Ops& ops, std::vector<int> values,
                    int64_t block) {
  const int first_result = static_cast<int>(values.size());
  std::vector<size_t> holders;  // the ops whose results still hold scratch memory
  for (size_t index = 0; index < ops.size(); ++index) {
    const Instruction& instruction = *ops[index];
    const DType type = planner.type_of(instruction.outputs[0]);
    const auto parameter = [&](const char* name) {
      return instruction.kind->attribute(name) ? instruction.real(name) : 0;
    };
    const Loop loop = choose_loop(planner, instruction, ops, values[kTile]);
    Op op{loop.function,
          {},
          static_cast<int>(loop.inputs.size()),
          parameter("alpha"),
          parameter("beta"),
          size_of(type),
          -1,
          &instruction,
          loop.parameters,
          static_cast<int>(values.size())};
    for (int i = 0; i < op.input_count; ++i) {
      op.inputs[i] =
          static_cast<int>(std::ranges::find(values, instruction.inputs[i]) - values.begin());
    }
    // Write over a result of the same size that no later op reads.
    const auto spare = std::ranges::find_if(holders, [&](size_t holder) {
      return ops_[holder].size == op.size &&
             std::none_of(ops.begin() + index + 1, ops.end(), [&](const Instruction* later) {
               return std::ranges::count(later->inputs, values[first_result + holder]);
             });
    });
    if (spare == holders.end()) {
      op.result = step.reserve(block * op.size);
      holders.push_back(index);
    } else {
      op.result = ops_[std::exchange(*spare, index)].result;
    }
    ops_.push_back(op);
    values.push_back(instruction.outputs[0]);
  }
}

bool Chain::is_number(int slot) const {
  return slot > kOut && slot - kOut < std::ssize(operands_) &&
         operands_[slot - kOut].column_stride == 0;
}

void Chain::join_products_to_sums() {
  const auto is = [](const Op& op, std::string_view name) { return op.function == float_op(name); };
  for (size_t i = 0; i + 1 < ops_.size(); ++i) {
    const Op product = ops_[i];
    if (!is(product, "mul") || !is(ops_[i + 1], "add")) continue;
    const auto readings = [&](const Op& op) {
      return std::count(op.inputs, op.inputs + op.input_count, product.slot);
    };
    Op& sum = ops_[i + 1];
    if (readings(sum) != 1 || std::any_of(ops_.begin() + i + 2, ops_.end(), readings)) continue;
    const bool swaps = is_number(product.inputs[0]);
    sum.inputs[2] = sum.inputs[sum.inputs[0] == product.slot];
    sum.inputs[0] = product.inputs[swaps], sum.inputs[1] = product.inputs[!swaps];
    sum.input_count = 3;
    sum.function = float_op("mul_add");
    ops_.erase(ops_.begin() + i);
  }
}

void Chain::find_numbers(const Planner& planner) {
  for (Operand& operand : operands_) operand.is_read_as_rows = false;
  for (Op& op : ops_) {
    const Instruction& instruction = *op.instruction;
    unsigned numbers = 0;
    for (int i = 0; i < op.input_count; ++i) numbers |= is_number(op.inputs[i]) << i;
    op.on_numbers = simd::find_op_on_numbers(
        op.function == float_op("mul_add") ? "mul_add" : instruction.kind->name,
        planner.type_of(instruction.inputs[0]), planner.type_of(instruction.outputs[0]), numbers,
        columns_);
    if (op.on_numbers) op.numbers = numbers;
    for (int i = 0; i < op.input_count; ++i) {
      const int operand = op.inputs[i] - kOut;
      if (operand > 0 && operand < std::ssize(operands_) && !(op.numbers >> i & 1)) {
        operands_[operand].is_read_as_rows = true;
      }
    }
  }
}

bool Chain::needs_no_scratch() const {
  const auto is_direct = [](const Operand& one) {
    return one.column_stride == 1 || (one.column_stride == 0 && !one.is_read_as_rows);
  };
  return ops_.size() == 1 && operands_[0].column_stride == 1 &&
         std::ranges::all_of(operands_, is_direct);
}

int64_t Chain::least_rows() const {
  return transposes_ ? std::min(kTransposedRows, row_shape_.back()) : 1;
}

std::optional<int64_t> Chain::plain_pitch() const {
  const Operand& out = operands_[0];
  if (!ops_.empty() || row_shape_.size() > 1 || out.column_stride != 1) return std::nullopt;
  return std::max(out.row_strides[0], columns_);
}

std::byte* Chain::output(const Task& task, int64_t row, int64_t column) const {
  const Operand& out = operands_[0];
  return task.data(out.ref) + (row * out.row_strides[0] + column) * out.size;
}

std::span<simd::Upcoming> Chain::streams(const Task& task, const Region& region,
                                         std::span<simd::Upcoming> room) const {
  size_t count = 0;
  for (const Operand& one : operands_) {
    if (count == room.size() || row_shape_.size() > 1) break;
    if (!one.ref || one.column_stride != 1 || one.row_strides[0] == 0) continue;
    const int64_t pitch = one.row_strides[0] * one.size;
    room[count++] = {task.data(one.ref) + region.row * pitch + region.column * one.size, pitch,
                     one.size};
  }
  return room.first(count);
}

void Chain::run(const Task& task, const Region& region, std::byte* tile, int64_t tile_pitch) const {
  const int64_t block = takes_whole_rows_ && region.columns >= kNarrow ? INT64_MAX / 2 : block_;
  const int64_t block_columns = std::min(region.columns, block / least_rows());
  const int64_t block_rows = block / block_columns, end = region.row + region.rows;
  Slot slots[kMaxSlots];
  Slot* const operand_slots = slots + kOut;
  for (size_t i = 0; i < operands_.size(); ++i) operand_slots[i].staged_from = nullptr;
  slots[kTile].pitch = tile_pitch * source_size_;

  RowCounter place(row_shape_, region.row);
  for (int64_t first = region.row, stretch; first < end; first += stretch, place.next_stretch()) {
    stretch = std::min(end - first, place.left_in_stretch());
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      const int64_t offset =
          place.offset(operand.row_strides) + region.column * operand.column_stride;
      operand_slots[i].start =
          operand.ref ? task.data(operand.ref) + offset * operand.size : nullptr;
    }
    for (int64_t row = 0; row < stretch; row += block_rows) {
      for (int64_t column = 0; column < region.columns; column += block_columns) {
        for (size_t i = 0; i < operands_.size(); ++i) {
          const Operand& operand = operands_[i];
          if (!operand.ref) continue;
          operand_slots[i].origin =
              operand_slots[i].start +
              (row * operand.row_strides.back() + column * operand.column_stride) * operand.size;
        }
        if (tile) {
          slots[kTile].data = slots[kTile].origin =
              tile + ((first - region.row + row) * tile_pitch + column) * source_size_;
        }
        run_block(task, slots, std::min(block_rows, stretch - row),
                  std::min(block_columns, region.columns - column));
      }
    }
  }
}

void Chain::run_block(const Task& task, Slot* slots, int64_t rows, int64_t columns) const {
  const Operand& out = operands_[0];
  const simd::Strided<std::byte> target =
      out.ref ? simd::Strided{slots[kOut].origin, out.row_strides.back(), out.column_stride}
              : simd::Strided{slots[kTile].origin, slots[kTile].pitch / source_size_, 1};
  if (ops_.empty()) {
    return simd::copy_block(target, {slots[kTile].data, slots[kTile].pitch / source_size_, 1}, rows,
                            columns, out.size);
  }

  const bool narrow = columns < kNarrow && rows > 1;
  const auto is_direct = [&](int64_t row_stride, int64_t column_stride) {
    return (column_stride == 1 || columns == 1) && (!narrow || row_stride == columns);
  };
  for (size_t i = 1; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    Slot& slot = slots[kOut + i];
    const int64_t row_stride = operand.row_strides.back();
    if (is_direct(row_stride, operand.column_stride) || (!narrow && !operand.is_read_as_rows)) {
      slot.data = slot.origin;
      slot.pitch = row_stride * operand.size;
      continue;
    }
    const bool one_row = row_stride == 0 && !narrow;
    const int64_t staged_rows = one_row ? 1 : rows;
    std::byte* staging = task.scratch(operand.staging);
    slot.data = staging;
    slot.pitch = one_row ? 0 : columns * operand.size;
    if (slot.staged_from == slot.origin && slot.staged_rows == staged_rows &&
        slot.staged_columns == columns) {
      continue;
    }
    simd::copy_block({staging, columns, 1}, {slot.origin, row_stride, operand.column_stride},
                     staged_rows, columns, operand.size);
    slot.staged_from = slot.origin, slot.staged_rows = staged_rows, slot.staged_columns = columns;
  }

  const bool stores_directly = is_direct(target.row_stride, target.column_stride);
  for (const Op& op : ops_) {
    simd::Tile block{rows, columns, task.scratch(op.result), columns * op.size};
    if (&op == &ops_.back() && stores_directly) {
      block.out = target.data;
      block.out_pitch = target.row_stride * op.size;
    }
    for (int i = 0; i < op.input_count; ++i) {
      block.in[i] = slots[op.inputs[i]].data;
      block.in_pitch[i] = slots[op.inputs[i]].pitch;
    }
    if (op.parameters)
      block.in[simd::kParameters] = static_cast<const std::byte*>(op.parameters.get());
    block.alpha = op.alpha, block.beta = op.beta;
    try {
      (op.on_numbers && !narrow ? op.on_numbers : op.function)(block);
    } catch (...) {
      blame(op.instruction->node, " in a result of shape " + text(shape_));
    }
    slots[op.slot].data = block.out;
    slots[op.slot].pitch = block.out_pitch;
  }
  if (!stores_directly)
    simd::copy_block(target, {slots[ops_.back().slot].data, columns, 1}, rows, columns, out.size);
}

}  // namespace ep
