#include "kernels/load.h"

#include <algorithm>

#include "kernels/gemm/codes.h"
#include "program/verify.h"

namespace ep {
namespace {

template <class Visitor>
void for_each_instruction(Program& program, const Visitor& visitor) {
  for (Instruction& instruction : program.instructions) for_each_member(instruction, visitor);
}

// Calls visitor(instruction, constant, role) for each input that is a constant.
template <class Visitor>
void for_each_constant_read(Program& program, const Visitor& visitor) {
  for_each_instruction(program, [&](Instruction& instruction) {
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const auto found = program.constants.find(instruction.inputs[i]);
      if (found == program.constants.end()) continue;
      try {
        visitor(instruction, found->second, instruction.kind->input(i)->role);
      } catch (...) {
        blame(instruction.node);
      }
    }
  });
}

// Without bf16 instructions such products run in f32, so what was narrowed for them stays wide.
void widen_for_f32_products(Program& program) {
  std::vector<bool> widened(program.types.size());
  for_each_instruction(program, [&](const Instruction& instruction) {
    const bool narrows = instruction.is("cast") && instruction.word("precision") == "bf16";
    const bool follows = !instruction.inputs.empty() && widened[instruction.inputs[0]];
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      if (!narrows && !(follows && instruction.kind->output(i)->types == kLikeFirst)) continue;
      widened[instruction.outputs[i]] = true;
      program.types[instruction.outputs[i]] = DType::F32;
    }
  });
}

WeightStore::Pack packer(const WeightView& view, const Constant& constant) {
  return [&](int64_t panel, const PanelTarget& target) {
    pack_panel(view, constant.data, panel, target);
  };
}

// An instruction's codes, scales and zeros, if all are constants.
struct ConstantCodes {
  Codes codes;
  Codes::Data data;

  // None either if their shapes are invalid, which planning then reports.
  static std::optional<ConstantCodes> of(const Program& program,
                                         const Instruction& instruction) try {
    const Constant* found[3] = {};
    for (size_t i = 0; i < 3 && instruction.has_input(Codes::kCodes + i); ++i) {
      const auto entry = program.constants.find(instruction.inputs[Codes::kCodes + i]);
      if (entry == program.constants.end()) return std::nullopt;
      found[i] = &entry->second;
    }
    const auto [codes, scales, zeros] = found;
    return ConstantCodes{
        {instruction, codes->tensor, scales->tensor, zeros ? &zeros->tensor : nullptr},
        {codes->data, scales->data, zeros ? zeros->data : nullptr}};
  } catch (const Error& error) {
    if (error.cause != Cause::InvalidInput) throw;
    return std::nullopt;
  }

  WeightStore::Pack packer(const WeightLayout& layout) const {
    return [this, layout](int64_t panel, const PanelTarget& target) {
      codes.pack(data, layout, panel, target.data);
    };
  }
};

class Loader {
 public:
  explicit Loader(const LoadOptions& options) : options_(options) {}

  void pack_weights(Program& program) {
    for_each_constant_read(
        program, [&](Instruction& instruction, const Constant& constant, Role role) {
          if (role != Role::Weight || instruction.weight) return;
          if (instruction.is("matmul_codes")) return pack_codes(program, instruction);
          auto view = instruction.kind->prepare(instruction, constant.tensor, options_.tuning);
          if (!view) return;
          if (instruction.is("matmul") && can_narrow(view->layout, options_.tuning))
            view->layout.narrow = narrow_type(constant.tensor, constant.data);
          instruction.weight = pack(*view, constant);
        });
  }

  // After all the weights, since a table may be one of them.
  void keep_other_constants(Program& program) {
    for_each_constant_read(
        program, [&](const Instruction& instruction, Constant& constant, Role role) {
          if (role != Role::Table && !(role == Role::Weight && instruction.weight)) copy(constant);
        });
    for_each_constant_read(program, [&](Instruction& instruction, Constant& constant, Role role) {
      if (role != Role::Table || instruction.weight) return;
      if (instruction.is("gather_codes")
              ? read_from_codes(program, instruction)
              : !constant.plain && read_from_weight(instruction, constant))
        return;
      const Tensor& table = constant.tensor;
      if (!constant.plain && constant.mapping && constant.data == constant.mapping->data() &&
          table.bytes() >= Mapping::kLeastBytes && is_dense(table, row_major(table.rank()))) {
        constant.plain = std::make_shared<Weight>(WeightLayout::plain(table.type, table.count()),
                                                  constant.mapping);
      }
      if (!constant.plain && instruction.is("gather") && narrow_table(instruction, constant))
        return;
      copy(constant);
    });
    for (auto& [value, constant] : program.constants) {
      constant.tensor.strides =
          dense_strides(constant.tensor.shape, row_major(constant.tensor.rank()));
      constant.data = constant.plain ? constant.plain->data : nullptr;
      constant.mapping = nullptr;
    }
  }

 private:
  std::shared_ptr<const Weight> pack(const WeightView& view, const Constant& constant) {
    Dims source{reinterpret_cast<intptr_t>(constant.data), static_cast<int64_t>(view.source.type)};
    for (const Axes& axes : {view.source.batch, view.source.depth, view.source.columns}) {
      source = joined(joined(joined(source, {std::ssize(axes.shape)}), axes.shape), axes.strides);
    }
    auto& weight = packed_[source];
    if (!weight || weight->layout != view.layout) {
      weight =
          WeightStore::instance().get(view.layout, packer(view, constant), slab_, options_.threads);
    }
    return weight;
  }

  void pack_codes(const Program& program, Instruction& matmul) {
    const auto found = ConstantCodes::of(program, matmul);
    if (!found) return;
    const WeightLayout layout = found->codes.layout(&found->data);
    matmul.weight =
        WeightStore::instance().get(layout, found->packer(layout), slab_, options_.threads);
  }

  void copy(Constant& constant) {
    const Tensor& tensor = constant.tensor;
    if (constant.plain) return;
    constant.plain = pack(
        {Matrices::of(tensor, 0, tensor.rank()), WeightLayout::plain(tensor.type, tensor.count())},
        constant);
  }

  // An embedding is often also the weight of a model's last product, and then its only copy.
  bool read_from_weight(Instruction& gather, const Constant& table) {
    const int64_t axis = gather.integer("axis");
    if (table.tensor.rank() != 2 || axis < -2 || axis > 1) return false;
    if (!(kF32 | kBytes).contains(table.tensor.type)) return false;
    for (const bool picks_columns : {true, false}) {
      const bool is_transposed = picks_columns == (resolve_axis(axis, 2) == 0);
      const Tensor matrix = is_transposed ? transposed(table.tensor, {1, 0}) : table.tensor;
      WeightView view = product_view(Matrices::of(matrix, 1, 1), Precision::F32, options_.tuning);
      gather.picks_columns = picks_columns;
      if ((gather.weight = WeightStore::instance().find(view.layout, packer(view, table))))
        return true;
      if (!can_narrow(view.layout, options_.tuning)) continue;
      for (const DType type : kNarrowTypes) {
        view.layout.narrow = type;
        auto weight = WeightStore::instance().find(view.layout, packer(view, table));
        // A table may differ from it in the bits that narrowing drops.
        if (weight && narrow_type(table.tensor, table.data) == type)
          return gather.weight = weight, true;
      }
    }
    return false;
  }

  // Long rows of floats that are exact in 16 bits are held so, each as a panel of one column.
  bool narrow_table(Instruction& gather, const Constant& table) {
    constexpr int64_t kLeastLength = 64;
    const Tensor& rows = table.tensor;
    if (rows.type != DType::F32 || rows.rank() != 2 || gather.integer("axis") != 0 ||
        rows.shape[1] < kLeastLength || rows.bytes() < Mapping::kLeastBytes)
      return false;
    WeightLayout layout{DType::F32, 1, rows.shape[1], rows.shape[0], 1};
    if (!(layout.narrow = narrow_type(rows, table.data))) return false;
    gather.picks_columns = true;
    gather.weight = pack({Matrices::of(transposed(rows, {1, 0}), 1, 1), layout}, table);
    return true;
  }

  bool read_from_codes(const Program& program, Instruction& gather) {
    if (const auto found = ConstantCodes::of(program, gather)) {
      const WeightLayout layout = found->codes.layout(&found->data);
      gather.weight = WeightStore::instance().find(layout, found->packer(layout));
    }
    return bool(gather.weight);
  }

  const LoadOptions& options_;
  Slab slab_;
  // By where they came from, which spares comparing the contents of one that many layers read.
  std::map<Dims, std::shared_ptr<const Weight>> packed_;
};

}  // namespace

std::vector<std::shared_ptr<Executable>> load(std::vector<Program> programs,
                                              const LoadOptions& options) {
  Loader loader(options);
  for (Program& program : programs) {
    verify(program);
    if (!options.tuning.bf16) widen_for_f32_products(program);
    loader.pack_weights(program);
  }
  const PlanSettings settings{{options.threads, options.tuning.task_cost},
                              std::make_shared<Tuning>(options.tuning),
                              options.tuning.l2,
                              options.winograd,
                              options.measure,
                              options.runs_serially};
  std::vector<std::shared_ptr<Executable>> executables;
  for (Program& program : programs) {
    loader.keep_other_constants(program);
    executables.push_back(std::make_shared<Executable>(std::move(program), settings));
  }
  return executables;
}

}  // namespace ep
