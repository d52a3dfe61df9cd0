// What the tests and the benchmark need of the runtime, beyond what a session shows.
#include "kernels/gemm/operands.h"
#include "kernels/gemm/tiling.h"
#include "kernels/image/mask_table.h"
#include "plan/placement.h"
#include "program/file.h"
#include "python/convert.h"

namespace ep {
namespace {

std::string forced;
int imagined_threads = 0;
int64_t imagined_cache = 0;

void enable_self_checks() { use_guard_bytes = refuse_reference_kernels = true; }

// How a product by a constant would be run on a processor that this machine need not be.
py::dict describe_product(const Processor& processor, int threads, int type, int64_t batches,
                          int64_t rows, int64_t depth, int64_t columns) {
  const Tuning tuning = Tuning::of(processor);
  const bool is_bf16 = static_cast<DType>(type) == DType::BF16;
  const Tensor right{
      is_bf16 ? DType::F32 : static_cast<DType>(type), {depth, columns}, {columns, 1}};
  const WeightView view =
      product_view(Matrices::of(right, 1, 1), is_bf16 ? Precision::BF16 : Precision::F32, tuning);
  const GemmProblem problem{.right = view.layout,
                            .batches = batches,
                            .rows = rows,
                            .threads = threads,
                            .is_constant = true};
  const Tiling tiling = choose_tiling(problem, true, tuning, {threads, tuning.task_cost});
  const LeftOperand left({.type = problem.left_type(), .pitch = depth}, problem, tuning);
  using namespace py::literals;
  return py::dict("kernel"_a = choose_kernel(problem, tuning).name, "block"_a = view.layout.block,
                  "stack"_a = tiling.stack, "rows"_a = tiling.rows, "columns"_a = tiling.columns,
                  "tasks"_a = tiling.tasks(problem), "left_pitch"_a = left.pitch(),
                  "weight_bytes"_a = view.layout.bytes());
}

}  // namespace

void apply_overrides(LoadOptions& options) {
  options.tuning.forced_kernel = forced;
  if (imagined_cache > 0) options.tuning.l2 = imagined_cache;
  if (imagined_threads > 0)
    options.threads = std::min(imagined_threads, kMaxThreads), options.runs_serially = true;
}

void bind_testing(py::module_& module) {
  module.def("enable_self_checks", &enable_self_checks);
  module.def("planned_instructions", [] { return planned_instructions.load(); });
  module.def("force_kernel", [](const std::string& name) { forced = name; }, py::arg("name"));
  module.def(
      "know_only_lasting_kinds", [](bool on) { knows_only_lasting_kinds = on; }, py::arg("on"));
  module.def("avoid_masks", [](bool on) { avoids_masks = on; }, py::arg("on"));
  module.def("imagine_threads", [](int count) { imagined_threads = count; }, py::arg("count"));
  module.def("imagine_cache", [](int64_t bytes) { imagined_cache = bytes; }, py::arg("bytes"));
  module.def(
      "imagined_processor",
      [](bool avx512, bool vnni, bool bf16, bool amx, int64_t l2_bytes) {
        return Processor{true, avx512, vnni, bf16, amx, 0, l2_bytes, "imagined"};
      },
      py::kw_only(), py::arg("avx512") = false, py::arg("vnni") = false, py::arg("bf16") = false,
      py::arg("amx") = false, py::arg("l2_bytes") = 0);
  module.def("describe_product", &describe_product, py::arg("processor"), py::kw_only(),
             py::arg("threads"), py::arg("type"), py::arg("batches"), py::arg("rows"),
             py::arg("depth"), py::arg("columns"));
}

}  // namespace ep
