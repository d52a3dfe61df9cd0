// Hands the plugin's questions to onnxruntime_ep_onednn.backend.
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

class PythonBackend final : public Backend {
 public:
  explicit PythonBackend(const std::map<std::string, std::string>& configuration) {
    in_python([&] {
      py::dict entries;
      for (const auto& [key, value] : configuration) entries[decoded(key)] = decoded(value);
      backend_ = py::module_::import("onnxruntime_ep_onednn.backend").attr("Backend")(entries);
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

  Settings settings() override {
    return in_python([&] {
      const auto dumps = backend_.attr("options").attr("dump_subgraphs").cast<std::string>();
      return Settings{backend_.attr("options").attr("use_arena").cast<bool>(),
                      dumps == "inputs" ? SavesInputs::Always
                      : dumps == "1"    ? SavesInputs::OnFailure
                                        : SavesInputs::Never};
    });
  }

  std::vector<std::vector<size_t>> claim(const GraphInfo& graph) override {
    return in_python([&] {
      return backend_.attr("claim")(graph_to_python(graph))
          .cast<std::vector<std::vector<size_t>>>();
    });
  }

  void decline(const std::string& reason) override {
    in_python([&] { backend_.attr("decline")(decoded(reason)); });
  }

  std::vector<Partition> compile(const std::vector<GraphInfo>& graphs) override {
    return in_python([&] {
      py::list given;
      for (const GraphInfo& graph : graphs) given.append(graph_to_python(graph));
      std::vector<Partition> partitions;
      for (const py::handle made : backend_.attr("compile")(given)) {
        auto [name, executable] = made.cast<std::pair<std::string, std::shared_ptr<Executable>>>();
        partitions.push_back({std::move(name), std::move(executable)});
      }
      return partitions;
    });
  }

  std::string save_inputs(const std::string& partition,
                          const std::vector<BorrowedTensor>& inputs) override {
    ensure(python_is_alive(), "Python has ended");
    return in_python([&] {
      py::list arrays;
      for (const BorrowedTensor& input : inputs) arrays.append(view_of(input));
      return backend_.attr("save_inputs")(partition, arrays).cast<std::string>();
    });
  }

 private:
  py::object backend_;
};

}  // namespace
}  // namespace ep

// Called by plugin/loader.cpp.
extern "C" [[gnu::visibility("default")]] ep::OpenBackend GetOneDnnBackend() {
  return [](const auto& configuration) -> std::unique_ptr<ep::Backend> {
    return std::make_unique<ep::PythonBackend>(configuration);
  };
}
