#include "plugin/graph.h"

#include "base/files.h"
#include "base/text.h"

namespace ep {
namespace {

namespace fs = std::filesystem;

// ONNX Runtime numbers UINT2, INT2 and FLOAT8E8M0 in another order than ONNX.
int onnx_number(ONNXTensorElementDataType type) {
  const int number = type;
  return number == 24 || number == 25 ? number + 1 : number == 26 ? 24 : number;
}

// Of ONNX's types UINT4, INT4, UINT2 and INT2; 0 for any other.
int64_t elements_per_byte(int type) {
  return type == 21 || type == 22 ? 2 : type == 25 || type == 26 ? 4 : 0;
}

// Elements of less than a byte are borrowed as a list of bytes.
std::optional<BorrowedTensor> describe(int type, const Dims& shape) {
  if (const int64_t count = elements_per_byte(type))
    return BorrowedTensor{DType::U8, {ceil_div(element_count(shape), count)}, nullptr};
  if (size_of(static_cast<DType>(type)) == 0) return std::nullopt;
  return BorrowedTensor{static_cast<DType>(type), shape, nullptr};
}

std::optional<BorrowedTensor> borrow(Ort::ConstValue value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  auto tensor = describe(onnx_number(info.GetElementType()), info.GetShape());
  if (tensor) tensor->data = value.GetTensorRawData();
  return tensor;
}

template <class T>
GraphInfo::Attribute read_one(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value).release());
  return value;
}

template <class T>
GraphInfo::Attribute read_list(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values).release());
  return values;
}

// Empty for a kind of attribute that no lowering takes.
GraphInfo::Attribute read_attribute(Ort::ConstOpAttr attribute, std::vector<Ort::Value>& keep) try {
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      return read_one<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT:
      return read_one<float>(attribute);
    case ORT_OP_ATTR_STRING:
      return read_one<std::string>(attribute);
    case ORT_OP_ATTR_INTS:
      return read_list<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS:
      return read_list<float>(attribute);
    case ORT_OP_ATTR_STRINGS:
      return read_list<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR:
      Ort::ThrowOnError(
          attribute.GetTensorAttributeAsOrtValue(keep.emplace_back(nullptr)).release());
      if (size_of(static_cast<DType>(keep.back().GetTensorTypeAndShapeInfo().GetElementType())) ==
          0)
        return {};
      return *borrow(keep.back().GetConst());
    default:
      return {};
  }
} catch (const Ort::Exception&) {
  return {};
}

// Our own mapping of a constant's external data, which outlives ONNX Runtime's.
std::optional<BorrowedTensor> map_external(Ort::ConstValueInfo info, const GraphInfo::Value& value,
                                           const fs::path& model) {
  Ort::ExternalInitializerInfo external(nullptr);
  if (!info.GetExternalInitializerInfo(external).IsOK() || !external || !value.shape ||
      model.empty())
    return std::nullopt;
  const auto file = beside_model(model, external.GetFilePath());
  if (!file) return std::nullopt;
  BorrowedTensor tensor = *describe(value.type, *value.shape);
  const int64_t bytes = checked_multiply(element_count(tensor.shape), size_of(tensor.type));
  if (bytes == 0 || bytes != static_cast<int64_t>(external.GetByteSize())) return std::nullopt;
  tensor.mapping = std::make_shared<const Mapping>(*file, external.GetFileOffset(), bytes);
  tensor.data = tensor.mapping->data();
  return tensor;
}

// ONNX Runtime cannot give a body the external data of a graph outside it. What neither of us can
// read stays with the CPU provider, which says what is wrong if anything is.
void read_constant(Ort::ConstValueInfo info, GraphInfo::Value& value, const fs::path& model) {
  Ort::ConstValue contents{nullptr};
  if (info.GetInitializer(contents).IsOK() && contents) {
    value.constant = borrow(contents);
    value.shape = contents.GetTensorTypeAndShapeInfo().GetShape();
  }
  try {
    if (!value.constant || element_count(value.constant->shape) * size_of(value.constant->type) >=
                               Mapping::kLeastBytes) {
      if (auto mapped = map_external(info, value, model)) value.constant = std::move(mapped);
    }
  } catch (...) {
    if (current_error().cause == Cause::OutOfMemory) throw;
  }
  value.is_unreadable = !value.constant;
}

GraphInfo::Value read_type(Ort::ConstValueInfo info) {
  GraphInfo::Value value;
  const OrtTypeInfo* type_info = nullptr;
  const Ort::Status untyped(Ort::GetApi().GetValueInfoTypeInfo(info, &type_info));
  const Ort::ConstTypeInfo type(type_info);
  if (!untyped.IsOK() || !type_info || type.GetONNXType() != ONNX_TYPE_TENSOR) return value;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  value.type = onnx_number(tensor.GetElementType());
  if (tensor.HasShape()) value.shape = tensor.GetShape();
  return value;
}

GraphInfo::Value read_value(Ort::ConstValueInfo info, const fs::path& model) {
  GraphInfo::Value value = read_type(info);
  if (info.IsConstantInitializer() && describe(value.type, {})) read_constant(info, value, model);
  return value;
}

// Of what only bodies read, a constant's contents are not needed.
void add_implicit_values(GraphInfo& info, Ort::ConstGraph graph) {
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) {
      const auto [entry, is_new] = info.values.try_emplace(value.GetName(), read_type(value));
      if (is_new) entry->second.is_unreadable = value.IsConstantInitializer();
    }
  }
}

}  // namespace

std::string path_of(Ort::ConstGraph graph) {
  const Ort::ConstNode parent = graph.GetParentNode();
  if (!parent) return "";
  const std::string name = parent.GetName();
  return (name.empty() ? parent.GetOperatorType() + std::to_string(parent.GetId()) : name) + "/" +
         graph.GetName();
}

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo& value : values) names.push_back(value ? value.GetName() : "");
  return names;
}

GraphInfo::Node read_node(Ort::ConstNode node) {
  const char* provider = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &provider));
  return {static_cast<int64_t>(node.GetId()),
          node.GetName(),
          node.GetOperatorType(),
          node.GetDomain(),
          provider ? provider : "",
          node.GetSinceVersion(),
          names_of(node.GetInputs()),
          names_of(node.GetOutputs()),
          names_of(node.GetImplicitInputs()),
          {}};
}

Names valid_texts(Names names) {
  for (std::string& name : names) name = valid_text(name);
  return names;
}

NodeDescription description_of(const GraphInfo::Node& node) {
  NodeDescription description{node.index,
                              valid_text(node.name),
                              valid_text(node.op_type),
                              valid_text(node.domain),
                              valid_texts(node.inputs),
                              valid_texts(node.outputs)};
  if (node.name.empty()) description.name = description.key();
  return description;
}

// No call lists those, but adding one to a copy of the options fails if its name is taken.
void mark_shared_constants(GraphInfo& graph, const Ort::SessionOptions& options) {
  const Ort::SessionOptions copy = options.Clone();
  float number = 0;
  const Ort::Value probe = Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), &number, 1, nullptr, 0);
  for (auto& [name, value] : graph.values) {
    if (!value.constant) continue;
    value.is_shared = !Ort::Status(Ort::GetApi().AddInitializer(copy, name.c_str(), probe)).IsOK();
  }
}

GraphInfo read_graph(Ort::ConstGraph graph, std::vector<Ort::Value>& keep) {
  GraphInfo info;
  info.path = path_of(graph);
  if (const Ort::ConstNode parent = graph.GetParentNode()) info.owner = parent.GetOperatorType();
  info.model_path = graph.GetModelPath();
  info.outputs = names_of(graph.GetOutputs());
  info.ir_version = graph.GetOnnxIRVersion();
  for (const auto& [domain, version] : graph.GetOperatorSets()) info.opsets[domain] = version;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    const auto inputs = node.GetInputs(), outputs = node.GetOutputs();
    info.nodes.push_back(read_node(node));
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      info.nodes.back().attributes[attribute.GetName()] = read_attribute(attribute, keep);
    }
    for (const auto* values : {&inputs, &outputs}) {
      for (const Ort::ConstValueInfo& value : *values) {
        if (!value) continue;
        const auto [entry, is_new] = info.values.try_emplace(value.GetName());
        if (is_new) entry->second = read_value(value, info.model_path);
      }
    }
  }
  add_implicit_values(info, graph);
  return info;
}

}  // namespace ep
