// The extension module. _native.pyi describes it.
#include "base/processor.h"
#include "plan/placement.h"
#include "program/verify.h"
#include "python/convert.h"

namespace ep {
namespace {

class NewArrays final : public Arguments {
 public:
  explicit NewArrays(int64_t most_elements) : most_elements_(most_elements) {}

  Input input(int) override { fail(Cause::Fault, "a constant Program has no inputs"); }
  void* output(int, const Tensor& tensor) override {
    require(tensor.count() <= most_elements_, "the result is too large");
    return arrays.emplace_back(numpy_type(tensor.type), tensor.shape).mutable_data();
  }

  std::vector<py::array> arrays;

 private:
  int64_t most_elements_;
};

std::optional<std::vector<py::array>> evaluate(const py::handle& program,
                                               int64_t most_elements) try {
  Executable executable(program_from_python(program), {}, false);
  NewArrays results(most_elements);
  Workspace workspace;
  executable.run(results, workspace, {});
  return std::move(results.arrays);
} catch (const Error& error) {
  if (error.cause == Cause::Fault) throw;
  return std::nullopt;
}

std::shared_ptr<Executable> load(const py::handle& source, int threads, bool measure) {
  Program program = program_from_python(source);
  const py::gil_scoped_release other_threads_may_run;
  return std::make_shared<Executable>(std::move(program),
                                      PlanSettings{std::clamp(threads, 1, kMaxThreads)}, measure);
}

py::list measurements(const Executable& executable) {
  py::list result;
  for (const Executable::Measurement& one : executable.measurements()) {
    result.append(py::make_tuple(one.kernel.load(), one.nanoseconds.load(), one.flops.load()));
  }
  return result;
}

}  // namespace
}  // namespace ep

PYBIND11_MODULE(_native, module) {
  using namespace ep;
  module.attr("VERSION") = EP_VERSION;
  module.attr("PROVIDER_NAME") = kProviderName;
  module.attr("ONEDNN_VERSION") = onednn_version();
  py::class_<Processor>(module, "Processor", py::module_local())
      .def_readonly("supported", &Processor::supported)
      .def_readonly("vnni", &Processor::vnni)
      .def_readonly("bf16", &Processor::bf16)
      .def_readonly("instruction_set", &Processor::instruction_set);
  py::class_<Executable, std::shared_ptr<Executable>>(module, "Executable", py::module_local())
      .def(py::init(&load), py::arg("program"), py::arg("threads"), py::arg("measure"))
      .def_property_readonly("runs", &Executable::runs)
      .def("measurements", &measurements);
  bind_signatures(module);
  module.def("verify", [](const py::handle& program) { verify(program_from_python(program)); });
  module.def("processor", &processor);
  module.def("physical_cores", &physical_cores);
  module.def("evaluate", &evaluate, py::arg("program"), py::arg("most_elements"));
  module.def("set_guard_bytes", [](bool on) { use_guard_bytes = on; }, py::arg("on"));
}
