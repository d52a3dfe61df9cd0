// The extension module. _native.pyi describes it.
#include "base/processor.h"
#include "kernels/load.h"
#include "program/verify.h"
#include "python/convert.h"

namespace ep {
namespace {

class NewArrays final : public Arguments {
 public:
  explicit NewArrays(int64_t most_elements) : most_elements_(most_elements) {}

  Input input(int) override { fail(Cause::Fault, "a constant Program has no inputs"); }
  void* output(int, DType type, const Dims& shape) override {
    require(element_count(shape) <= most_elements_, "the result is too large");
    return arrays.emplace_back(numpy_type(type), shape).mutable_data();
  }

  std::vector<py::array> arrays;

 private:
  int64_t most_elements_;
};

std::optional<std::vector<py::array>> evaluate(const py::handle& program,
                                               int64_t most_elements) try {
  const auto executable = load({program_from_python(program)}, {}).front();
  NewArrays results(most_elements);
  Workspace workspace;
  executable->run(results, workspace, {});
  return std::move(results.arrays);
} catch (const Error& error) {
  if (error.cause == Cause::Fault) throw;
  return std::nullopt;
}

std::vector<std::shared_ptr<Executable>> load_all(const py::list& sources, int threads,
                                                  bool winograd, bool measure) {
  std::vector<Program> programs;
  for (const py::handle source : sources) programs.push_back(program_from_python(source));
  LoadOptions options{
      .threads = std::clamp(threads, 1, kMaxThreads), .winograd = winograd, .measure = measure};
  apply_overrides(options);
  const py::gil_scoped_release other_threads_may_run;
  return load(std::move(programs), options);
}

// Any other Error becomes a RuntimeError, which a caller may take for a fault and work round.
void translate_lack_of_memory(std::exception_ptr thrown) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  if (error.cause != Cause::OutOfMemory) throw;
  py::set_error(PyExc_MemoryError, error.what());
}

py::list measurements(const Executable& executable) {
  py::list result;
  for (const Executable::Measurement& one : executable.measurements()) {
    result.append(py::make_tuple(one.kernel.load(), one.nanoseconds.load(), one.flops.load(),
                                 one.spread_nanoseconds.load()));
  }
  return result;
}

}  // namespace
}  // namespace ep

PYBIND11_MODULE(_native, module) {
  using namespace ep;
  py::register_local_exception_translator(translate_lack_of_memory);
  module.attr("VERSION") = EP_VERSION;
  module.attr("PROVIDER_NAME") = kProviderName;
  module.attr("ONEDNN_VERSION") = onednn_version();
  py::class_<Processor>(module, "Processor", py::module_local())
      .def_readonly("supported", &Processor::supported)
      .def_readonly("vnni", &Processor::vnni)
      .def_readonly("bf16", &Processor::bf16)
      .def_readonly("amx", &Processor::amx)
      .def_readonly("l2_bytes", &Processor::l2_bytes)
      .def_readonly("instruction_set", &Processor::instruction_set);
  py::class_<Executable, std::shared_ptr<Executable>>(module, "Executable", py::module_local())
      .def_property_readonly("runs", &Executable::runs)
      .def("measurements", &measurements);
  bind_signatures(module);
  module.def("verify", [](const py::handle& program) { verify(program_from_python(program)); });
  module.def("processor", &processor);
  module.def("physical_cores", &physical_cores);
  module.def("evaluate", &evaluate, py::arg("program"), py::arg("most_elements"));
  module.def("load", &load_all, py::arg("programs"), py::kw_only(), py::arg("threads"),
             py::arg("winograd"), py::arg("measure"));
  bind_testing(module);
}
