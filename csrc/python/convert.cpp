#include "python/convert.h"

#include "program/verify.h"

namespace ep {
namespace {

py::tuple decoded(const std::vector<std::string>& names) {
  py::tuple result(names.size());
  for (size_t i = 0; i < names.size(); ++i) result[i] = ep::decoded(names[i]);
  return result;
}

struct AttributeToPython {
  py::object operator()(std::monostate) const { return py::none(); }
  py::object operator()(const std::string& word) const { return ep::decoded(word); }
  py::object operator()(const std::vector<std::string>& words) const {
    return py::list(decoded(words));
  }
  py::object operator()(const BorrowedTensor& tensor) const { return view_of(tensor); }
  py::object operator()(const auto& numbers) const { return py::cast(numbers); }
};

using SharedMapping = std::shared_ptr<const Mapping>;
constexpr const char* kMappingCapsule = "onednn mapping";

py::object owner_of(const BorrowedTensor& tensor) {
  if (!tensor.mapping) return py::none();
  return py::capsule(new SharedMapping(tensor.mapping), kMappingCapsule,
                     [](void* held) { delete static_cast<SharedMapping*>(held); });
}

SharedMapping mapping_under(py::object array) {
  while (array && py::isinstance<py::array>(array)) array = py::array(array).base();
  if (!array || !PyCapsule_IsValid(array.ptr(), kMappingCapsule)) return nullptr;
  return *py::capsule(array).get_pointer<SharedMapping>();
}

Constant borrowed(const py::handle& data, DType type) {
  ensure(py::isinstance<py::array>(data), "a constant must be an array");
  const auto array = py::reinterpret_borrow<py::array>(data);
  ensure(array.dtype().equal(numpy_type(type)), "a constant has the wrong type");
  Tensor tensor{type, Dims(array.shape(), array.shape() + array.ndim()), {}};
  for (int axis = 0; axis < array.ndim(); ++axis)
    tensor.strides.push_back(array.strides(axis) / size_of(type));
  return {std::move(tensor), static_cast<const std::byte*>(array.data()), mapping_under(array), {}};
}

Constant side_by_side(const py::tuple& matrices) {
  Constant whole;
  int64_t columns = 0;
  for (const py::handle matrix : matrices) {
    const Dims& shape = whole.parts.emplace_back(borrowed(matrix, DType::F32)).tensor.shape;
    ensure(shape.size() == 2 && shape[0] == whole.parts[0].tensor.shape[0],
           "a constant's parts must be matrices of one depth");
    columns += shape[1];
  }
  whole.tensor = {DType::F32, {whole.parts[0].tensor.shape[0], columns}, {columns, 1}};
  return whole;
}

class ProgramReader {
 public:
  Program read(const py::handle& program) {
    program_.inputs = values(program.attr("inputs"));
    program_.instructions = instructions(program.attr("instructions"));
    for (int line = 0; Instruction& instruction : program_.instructions) {
      instruction.line = line++;
      program_.output_count += instruction.is("output");
    }
    return std::move(program_);
  }

 private:
  int number(const py::handle& value) {
    if (value.is_none()) return kAbsent;
    const auto [entry, is_new] = numbers_.try_emplace(value.ptr(), numbers_.size());
    if (!is_new) return entry->second;
    const auto type = static_cast<DType>(value.attr("type").cast<int>());
    program_.types.push_back(type);
    if (const py::object data = value.attr("data"); !data.is_none()) {
      program_.constants[entry->second] = borrowed(data, type);
    } else if (const py::tuple parts = value.attr("parts"); !parts.empty()) {
      program_.constants[entry->second] = side_by_side(parts);
    }
    return entry->second;
  }

  std::vector<int> values(const py::handle& list) {
    std::vector<int> result;
    for (const py::handle value : list) result.push_back(number(value));
    return result;
  }

  static AttributeValue attribute(const py::handle& value) {
    if (py::isinstance<py::int_>(value)) return value.cast<int64_t>();
    if (py::isinstance<py::float_>(value)) return value.cast<double>();
    if (py::isinstance<py::str>(value)) return value.cast<std::string>();
    return value.cast<Dims>();
  }

  std::vector<Instruction> instructions(const py::handle& list) {
    std::vector<Instruction> result;
    for (const py::handle source : list) {
      Instruction& instruction = result.emplace_back();
      instruction.node = source.attr("label").cast<std::string>();
      const auto kind = source.attr("kind").cast<std::string>();
      instruction.kind = Kind::named(kind);
      expect(instruction.kind, instruction.node, ": no kind of instruction is called ", kind);
      instruction.inputs = values(source.attr("inputs"));
      instruction.outputs = values(source.attr("outputs"));
      for (const auto [name, value] : py::dict(source.attr("attributes"))) {
        const auto key = name.cast<std::string>();
        try {
          instruction.attributes[key] = attribute(value);
        } catch (const py::cast_error&) {
          fail(Cause::Fault, instruction.node, ": attribute '", key, "' is of no known type");
        }
      }
      instruction.epilogue = instructions(source.attr("epilogue"));
      instruction.body = instructions(source.attr("body"));
    }
    return result;
  }

  Program program_;
  std::unordered_map<PyObject*, int> numbers_;
};

}  // namespace

py::dtype numpy_type(DType type) {
  // Indexed by ONNX's numbers. NumPy takes its letters as numbers too, with no parsing.
  return py::dtype(int{" fBbHhil ?edIL  H"[static_cast<int>(type)]});
}

py::array view_of(const BorrowedTensor& tensor) {
  // An array with an owner does not copy its data.
  py::array view(numpy_type(tensor.type), tensor.shape, tensor.data, owner_of(tensor));
  view.attr("setflags")(false);
  return view;
}

py::str decoded(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

py::object graph_to_python(const GraphInfo& graph) {
  const py::module_ module = py::module_::import("onnxruntime_ep_onednn.graph");
  const py::object make_node = module.attr("Node"), make_tensor = module.attr("Tensor");
  py::list nodes;
  for (const GraphInfo::Node& node : graph.nodes) {
    py::dict attributes;
    for (const auto& [name, value] : node.attributes) {
      attributes[decoded(name)] = std::visit(AttributeToPython(), value);
    }
    nodes.append(make_node(node.index, decoded(node.name), decoded(node.op_type),
                           decoded(node.domain), node.version, decoded(node.inputs),
                           decoded(node.outputs), decoded(node.implicit_inputs), attributes,
                           node.provider));
  }
  py::dict tensors, opsets;
  for (const auto& [name, value] : graph.values) {
    tensors[decoded(name)] = make_tensor(
        value.type, value.shape, value.constant ? py::object(view_of(*value.constant)) : py::none(),
        value.is_shared, value.is_unreadable);
  }
  for (const auto& [domain, version] : graph.opsets) opsets[decoded(domain)] = version;
  return module.attr("Graph")(nodes, tensors, decoded(graph.inputs), decoded(graph.outputs),
                              decoded(graph.path), decoded(graph.owner), decoded(graph.model_path),
                              graph.ir_version, opsets);
}

Program program_from_python(const py::handle& program) { return ProgramReader().read(program); }

}  // namespace ep
