#include "kernels/stored_weights.h"

#include <algorithm>
#include <cstring>

#include "kernels/gemm/codes.h"

namespace ep {
namespace {

bool reads_codes(const Instruction& one) {
  return one.is("matmul_codes") || one.is("gather_codes");
}

// The one that the instruction's weight holds.
Constant& packed_constant(Program& program, const Instruction& instruction) {
  const auto& operands = instruction.kind->inputs;
  const auto operand = std::ranges::find_if(operands, [](const Operand& one) {
    return one.role == Role::Weight || one.role == Role::Table;
  });
  require(operand != operands.end(), "it takes no weight");
  const auto found = program.constants.find(instruction.inputs[operand - operands.begin()]);
  require(found != program.constants.end(), "its weight is of no constant");
  return found->second;
}

// So that unpacking stays inside both.
void check_arrangement(const Matrices& matrices, const WeightLayout& layout, const Tensor& tensor) {
  const Dims sizes{matrices.batch.size(), matrices.depth.size(), matrices.columns.size()};
  const bool holds_the_type =
      layout.type == DType::I8 ? kBytes.contains(tensor.type) : tensor.type == DType::F32;
  require(holds_the_type && !layout.coding && element_count(sizes) == tensor.count() &&
              sizes == Dims{layout.matrices, layout.depth, layout.columns},
          "its weight does not fit its constant");
  if (tensor.count() == 0) return;
  int64_t last = 0;
  for (const Axes& axes : {matrices.batch, matrices.depth, matrices.columns}) {
    for (size_t i = 0; i < axes.shape.size(); ++i)
      last = checked_add(last, checked_multiply(axes.shape[i] - 1, axes.strides[i]));
  }
  require(last < tensor.count(), "its weight reaches past its constant");
}

void check_codes(const Program& program, const Instruction& instruction) {
  const auto found = ConstantCodes::of(program, instruction);
  require(bool(found), "its weight is of no valid codes");
  WeightLayout layout = found->codes.layout();
  layout.coding.scale_type = instruction.weight->layout.coding.scale_type;
  require(layout == instruction.weight->layout, "its weight does not fit its codes");
}

bool is_exact(const WeightLayout& layout) { return layout.type != DType::BF16 && !layout.rounded; }

// Rows can be picked from panels of any width.
bool can_gather_from(Instruction& gather, const Tensor& table) {
  const int64_t axis = gather.integer("axis");
  if (table.rank() != 2 || axis < -2 || axis > 1 || !is_exact(gather.weight->layout)) return false;
  return std::ranges::any_of(std::array{true, false}, [&](bool picks_columns) {
    gather.picks_columns = picks_columns;
    return table_matrix(gather, table).key() == gather.arrangement->key();
  });
}

bool suits(Instruction& instruction, const Tensor& tensor, const Tuning& tuning) {
  if (instruction.is("gather")) return can_gather_from(instruction, tensor);
  auto view = instruction.kind->prepare(instruction, tensor, tuning);
  if (!view) return false;
  const WeightLayout& stored = instruction.weight->layout;
  if (may_narrow(instruction, view->layout, tuning)) view->layout.narrow = stored.narrow;
  return view->layout == stored && view->source.key() == instruction.arrangement->key();
}

struct Stored {
  std::shared_ptr<const Weight> weight;
  Matrices arrangement;
};

class Unpacker {
 public:
  Unpacker(const Tuning& tuning, Allowance allowance) : tuning_(tuning), allowance_(allowance) {}

  void visit(Program& program) {
    std::map<Constant*, Stored> best;
    std::vector<Constant*> wanted;
    for_each_instruction(program, [&](Instruction& one) {
      try {
        if (!one.weight) return;
        if (reads_codes(one)) return check_codes(program, one);
        Constant& constant = packed_constant(program, one);
        require(bool(one.arrangement), "its weight has no arrangement");
        one.arrangement->type = constant.tensor.type;
        check_arrangement(*one.arrangement, one.weight->layout, constant.tensor);
        if (!best.contains(&constant) || is_exact(one.weight->layout))
          best[&constant] = {one.weight, *one.arrangement};
        if (suits(one, constant.tensor, tuning_)) return;
        one.weight = nullptr;
        wanted.push_back(&constant);
      } catch (...) {
        blame(one.node);
      }
    });
    for (Constant* constant : wanted) {
      if (!constant->data) constant->data = contents(best[constant], constant->tensor.bytes());
    }
  }

  std::map<CacheKey, Block> blocks;

 private:
  const std::byte* contents(const Stored& form, int64_t bytes) {
    Block& block = blocks[joined({form.weight->serial}, form.arrangement.key())];
    if (block.data()) return block.data();
    allowance_.take(bytes);
    block = Block(bytes);
    std::memset(block.data(), 0, bytes);  // a false arrangement may leave gaps
    if (bytes > 0) unpack(*form.weight, form.arrangement, block.data());
    return block.data();
  }

  const Tuning& tuning_;
  Allowance allowance_;
};

}  // namespace

bool may_narrow(const Instruction& instruction, const WeightLayout& layout, const Tuning& tuning) {
  return instruction.is("matmul") && can_narrow(layout, tuning);
}

Matrices table_matrix(const Instruction& gather, const Tensor& table) {
  const bool is_transposed = gather.picks_columns == (resolve_axis(gather.integer("axis"), 2) == 0);
  return Matrices::of(is_transposed ? transposed(table, {1, 0}) : table, 1, 1);
}

void note_arrangements(Program& program, const Tuning& tuning) {
  for_each_instruction(program, [&](Instruction& one) {
    if (!one.weight || reads_codes(one)) return;
    const Tensor& tensor = packed_constant(program, one).tensor;
    one.arrangement = one.is("gather") ? table_matrix(one, tensor)
                                       : one.kind->prepare(one, tensor, tuning)->source;
  });
}

std::map<CacheKey, Block> unpack_unsuitable(std::vector<Program>& programs, const Tuning& tuning,
                                            Allowance allowance) {
  Unpacker unpacker(tuning, allowance);
  for (Program& program : programs) unpacker.visit(program);
  return std::move(unpacker.blocks);
}

}  // namespace ep
