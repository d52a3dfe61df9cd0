// The extension module. _native.pyi describes it.
#include "base/processor.h"
#include "kernels/load.h"
#include "plugin/child.h"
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
  std::vector<Program> programs{program_from_python(program)};
  pack(programs, {});
  const auto executable = make_executables(std::move(programs), {}).front();
  NewArrays results(most_elements);
  Workspace workspace;
  executable->run(results, workspace, {});
  return std::move(results.arrays);
} catch (const Error& error) {
  if (error.cause == Cause::Fault) throw;
  return std::nullopt;
}

// Any other Error becomes a RuntimeError, which a caller may take for a fault and work round.
void translate_lack_of_memory(std::exception_ptr thrown) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  if (error.cause != Cause::OutOfMemory) throw;
  py::set_error(PyExc_MemoryError, error.what());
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
  bind_signatures(module);
  module.def("verify", [](const py::handle& program) { verify(program_from_python(program)); });
  module.def("processor", &processor);
  module.def("evaluate", &evaluate, py::arg("program"), py::arg("most_elements"));
  module.def("serve_host", &serve_host, py::arg("socket"));
  bind_testing(module);
  become_the_host();
}
