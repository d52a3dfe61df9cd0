#include "kernels/load.h"

#include <algorithm>

#include "kernels/gemm/codes.h"
#include "kernels/stored_weights.h"
#include "program/verify.h"

namespace ep {
namespace {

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
  if (std::ranges::count(widened, true)) verify(program);  // a file may have marked any cast
}

WeightStore::Pack packer(const WeightView& view, const Constant& constant) {
  return [view, &constant](int64_t panel, const PanelTarget& target) {
    pack_panel(view, constant, panel, target);
  };
}

void give_up_borrowed_memory(Program& program) {
  for (auto& [value, constant] : program.constants) {
    Tensor& tensor = constant.tensor;
    tensor.strides = dense_strides(tensor.shape, row_major(tensor.rank()));
    constant.data = constant.plain ? constant.plain->data : nullptr;
    constant.mapping = nullptr;
    constant.parts.clear();
  }
}

class Loader {
 public:
  explicit Loader(const LoadOptions& options) : options_(options), allowance_(options.most_bytes) {}

  void request_weights(Program& program) {
    for_each_constant_read(
        program, [&](Instruction& instruction, const Constant& constant, Role role) {
          require(constant.origin() ||
                      (instruction.weight && (role == Role::Weight || role == Role::Table)),
                  "a constant has no contents");
          if (role != Role::Weight || instruction.weight) return;
          if (instruction.is("matmul_codes")) return request_codes(program, instruction);
          auto view = instruction.kind->prepare(instruction, constant.tensor, options_.tuning);
          if (!view) return;
          if (may_narrow(instruction, view->layout, options_.tuning))
            view->layout.narrow = narrow_type(constant);
          request(*view, constant, instruction.weight);
        });
  }

  // All at once, so that each thread has weights of its own.
  void fulfil_requests() {
    WeightStore::instance().fulfil(std::span(requests_).subspan(fulfilled_), options_.threads);
    for (; fulfilled_ < requests_.size(); ++fulfilled_) requests_[fulfilled_].storage = {};
    for (const auto& [place, number] : std::exchange(waiting_, {}))
      *place = requests_[number].weight;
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
          table.bytes() >= Mapping::kLeastBytes && constant.is_row_major()) {
        constant.plain = std::make_shared<Weight>(WeightLayout::plain(table.type, table.count()),
                                                  constant.data, constant.mapping);
      }
      if (!constant.plain && instruction.is("gather") && narrow_table(instruction, constant))
        return;
      copy(constant);
    });
    give_up_borrowed_memory(program);
  }

  void make_dense(Program& program) {
    for (auto& [value, constant] : program.constants) {
      Tensor& tensor = constant.tensor;
      if (constant.is_row_major()) continue;
      copy(constant);
      constant.data = constant.plain->data;
      tensor.strides = dense_strides(tensor.shape, row_major(tensor.rank()));
    }
  }

  bool has_packed() const { return allowance_.is_used(); }

 private:
  using Place = std::shared_ptr<const Weight>;

  void request(const WeightView& view, const Constant& constant, Place& place) {
    const auto [entry, is_new] = requested_.try_emplace(
        joined({reinterpret_cast<intptr_t>(constant.origin())}, view.source.key()));
    if (is_new || requests_[entry->second].layout != view.layout)
      entry->second = add_request(view.layout, packer(view, constant));
    waiting_.emplace_back(&place, entry->second);
  }

  void request_codes(const Program& program, Instruction& matmul) {
    const bool is_requested = !waiting_.empty() && waiting_.back().first == &matmul.weight;
    const auto found = is_requested ? std::nullopt : ConstantCodes::of(program, matmul);
    if (!found) return;
    const WeightLayout layout = found->codes.layout(&found->data);
    waiting_.emplace_back(&matmul.weight, add_request(layout, found->packer(layout)));
  }

  size_t add_request(const WeightLayout& layout, WeightStore::Pack pack) {
    allowance_.take(std::max(layout.bytes(), layout.all_panels()));
    requests_.push_back({layout, std::move(pack), slab_.take(layout.bytes())});
    return requests_.size() - 1;
  }

  void copy(Constant& constant) {
    const Tensor& tensor = constant.tensor;
    if (constant.plain) return;
    const Dims& shape = tensor.shape;
    const WeightLayout layout =
        constant.parts.empty()
            ? WeightLayout::plain(tensor.type, tensor.count())
            : WeightLayout{tensor.type, 1, shape[0], shape[1], std::max<int64_t>(shape[1], 1)};
    request({Matrices::of(tensor, 0, tensor.rank()), layout}, constant, constant.plain);
    fulfil_requests();
  }

  // An embedding is often also the weight of a model's last product, and then its only copy.
  bool read_from_weight(Instruction& gather, const Constant& table) {
    const int64_t axis = gather.integer("axis");
    if (table.tensor.rank() != 2 || axis < -2 || axis > 1) return false;
    if (!(kF32 | kBytes).contains(table.tensor.type)) return false;
    for (const bool picks_columns : {true, false}) {
      gather.picks_columns = picks_columns;
      WeightView view =
          product_view(table_matrix(gather, table.tensor), Precision::F32, options_.tuning);
      if ((gather.weight = WeightStore::instance().find(view.layout, packer(view, table))))
        return true;
      if (!can_narrow(view.layout, options_.tuning)) continue;
      for (const DType type : kNarrowTypes) {
        view.layout.narrow = type;
        auto weight = WeightStore::instance().find(view.layout, packer(view, table));
        // A table may differ from it in the bits that narrowing drops.
        if (weight && narrow_type(table) == type) return gather.weight = weight, true;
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
    if (!(layout.narrow = narrow_type(table))) return false;
    gather.picks_columns = true;
    request({table_matrix(gather, rows), layout}, table, gather.weight);
    fulfil_requests();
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
  Allowance allowance_;
  Slab slab_;
  std::vector<WeightStore::Request> requests_;
  size_t fulfilled_ = 0;
  std::vector<std::pair<Place*, size_t>> waiting_;  // and for which request
  // By where they came from, which spares comparing the contents of one that many layers read.
  std::map<CacheKey, size_t> requested_;
};

}  // namespace

bool pack(std::vector<Program>& programs, const LoadOptions& options) {
  for (const Program& program : programs) verify(program);
  const auto unpacked = unpack_unsuitable(programs, options.tuning, Allowance(options.most_bytes));
  Loader loader(options);
  for (Program& program : programs) loader.request_weights(program);
  loader.fulfil_requests();
  for (Program& program : programs) loader.keep_other_constants(program);
  return loader.has_packed();
}

void make_dense(Program& program) { Loader({}).make_dense(program); }

std::vector<std::shared_ptr<Executable>> make_executables(std::vector<Program> programs,
                                                          const LoadOptions& options) {
  const PlanSettings settings{{options.threads, options.tuning.task_cost},
                              std::make_shared<Tuning>(options.tuning),
                              options.tuning.l2,
                              options.winograd,
                              options.measure,
                              options.runs_serially};
  std::vector<std::shared_ptr<Executable>> executables;
  for (Program& program : programs) {
    for_each_instruction(program, [](Instruction& one) {  // what only a file needs
      one.arrangement.reset();
      if (one.kind->form != Form::Fused) one.body.clear();
    });
    if (!options.tuning.bf16) widen_for_f32_products(program);
    executables.push_back(std::make_shared<Executable>(std::move(program), settings));
  }
  return executables;
}

}  // namespace ep
