// The host that is Python, which hands the plugin's questions to onnxruntime_ep_onednn.backend.
#include "plugin/host.h"
#include "plugin/options.h"
#include "python/convert.h"
#include "python/interruption.h"

namespace ep {
namespace {

bool python_is_alive() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsInitialized() && !Py_IsFinalizing();
#else
  return Py_IsInitialized() && !_Py_IsFinalizing();
#endif
}

[[noreturn]] void throw_as_message(const py::error_already_set& error) {
  if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
  throw std::runtime_error(
      error.matches(PyExc_ValueError) ? py::str(error.value()).cast<std::string>() : error.what());
}

// ONNX Runtime may or may not hold the GIL. A Python error leaves as its message alone, since the
// exception's traceback would keep borrowed arrays alive.
template <class Body>
auto in_python(Body body) {
  const py::gil_scoped_acquire gil;
  InterruptionScope scope;
  try {
    if (!scope.interrupted()) return body();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) scope.interrupt(error);
    if (!scope.interrupted()) throw_as_message(error);
  }
  fail(Cause::InvalidInput, "interrupted");  // no Fault, so nothing is retried
}

py::module_ own_module(const std::string& name) {
  return py::module_::import(("onnxruntime_ep_onednn." + name).c_str());
}

class PythonBackend final : public Backend {
 public:
  explicit PythonBackend(const Settings& settings) : settings_(settings) {
    in_python([&] {
      py::dict entries, options;
      for (const auto& [key, value] : settings.configuration)
        entries[decoded(key)] = decoded(value);
      const Options parsed(settings.options);
      for (const auto& [name, value] : parsed.values()) options[name.c_str()] = value;
      backend_ = own_module("backend").attr("Backend")(
          options, entries, settings.has_extended_optimisations, settings.stores,
          py::bytes(settings.dump_folder));
    });
  }

  // A session can be released after Python has finalised, and then the object is simply left.
  ~PythonBackend() override {
    const py::handle backend = backend_.release();
    if (!python_is_alive()) return;
    const py::gil_scoped_acquire gil;
    const py::error_scope pending_error;
    backend.dec_ref();
  }

  Claim claim(const GraphInfo& graph) override {
    return in_python([&] {
      Claim claim;
      std::tie(claim.groups, claim.awaited, claim.order, claim.reasons) =
          backend_.attr("claim")(graph_to_python(graph))
              .cast<std::tuple<decltype(claim.groups), decltype(claim.awaited),
                               decltype(claim.order), Names>>();
      return claim;
    });
  }

  void lower(const std::vector<GraphInfo>& graphs, const Names& names,
             const std::function<void(Lowered)>& use) override {
    in_python([&] {
      py::list programs;  // whose arrays are borrowed
      Lowered lowered;
      for (size_t i = 0; i < graphs.size(); ++i) {
        const py::object program = backend_.attr("lower")(names[i], graph_to_python(graphs[i]));
        programs.append(program);
        lowered.descriptions.push_back(settings_.describes ? describe(program)
                                                           : std::vector<InstructionDescription>());
        if (settings_.stores || settings_.is_child)
          own_module("bodies").attr("add_bodies")(program);
        lowered.programs.push_back(program_from_python(program));
      }
      {
        const py::gil_scoped_release other_threads_may_run;
        use(std::move(lowered));
      }
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    });
  }

  std::string save_inputs(const std::string& partition, const std::string& stem, const Names& names,
                          const std::vector<BorrowedTensor>& inputs) override {
    return in_python([&] {
      py::dict arrays;
      for (size_t i = 0; i < inputs.size(); ++i) arrays[decoded(names[i])] = view_of(inputs[i]);
      return backend_.attr("save_inputs")(partition, stem, arrays).cast<std::string>();
    });
  }

 private:
  static std::vector<InstructionDescription> describe(const py::object& program) {
    std::vector<InstructionDescription> lines;
    for (const py::handle line : program.attr("describe")()) {
      auto& [kind, text, nodes, outputs] = lines.emplace_back();
      std::tie(kind, text, nodes, outputs) =
          line.cast<std::tuple<std::string, std::string, Names, Names>>();
    }
    return lines;
  }

  const Settings settings_;
  py::object backend_;
};

class PythonHost final : public Host {
 public:
  SessionFacts session_facts() override {
    if (!python_is_alive()) return {};
    return in_python([] {
      const auto [threads, has_arena, is_extended] =
          own_module("host").attr("session_facts")().cast<std::tuple<int, bool, bool>>();
      return SessionFacts{threads, has_arena, is_extended};
    });
  }

  std::unique_ptr<Backend> open_backend(const Backend::Settings& settings) override {
    ensure(python_is_alive(), "Python has ended");
    return std::make_unique<PythonBackend>(settings);
  }

  void adjust(LoadOptions& options) override { apply_overrides(options); }

  // Through sys.stderr, which a notebook shows.
  void print(const std::string& text) override {
    if (!python_is_alive()) return Host::print(text);
    in_python([&] { own_module("debug.stderr").attr("write")(text); });
  }

 protected:
  void show_warning(const std::string& text) override {
    if (!python_is_alive()) return Host::show_warning(text);
    in_python([&] { own_module("debug.stderr").attr("show_warning")(text); });
  }
};

}  // namespace

void become_the_host() { Host::replace_with(*new PythonHost); }

}  // namespace ep
