#include "plugin/context_reader.h"

#include <charconv>
#include <climits>

#include "base/text.h"
#include "plugin/host.h"
#include "plugin/options.h"

namespace ep {
namespace {

namespace fs = std::filesystem;

// Packing again pads some weights, but none to so many times its size in the file.
constexpr int64_t kMostGrowth = 64;
constexpr const char* kContext = "ep_cache_context";

Ort::ConstOpAttr find_attribute(Ort::ConstNode node, const char* name) {
  Ort::ConstOpAttr attribute;
  return node.GetAttributeByName(name, attribute).IsOK() ? attribute : Ort::ConstOpAttr();
}

template <class T = std::string>
T attribute_of(Ort::ConstNode node, const char* name, T value = {}) {
  if (const Ort::ConstOpAttr found = find_attribute(node, name)) (void)found.GetValue(value);
  return value;
}

template <class Body>
auto blaming(const std::string& label, Body body) try {
  return body();
} catch (const std::exception& error) {
  if (current_error().cause == Cause::OutOfMemory) throw;
  fail(Cause::InvalidInput, "cannot open ", label, ": ", printable(reason_of(error)),
       ". Copy the model's files again, or compile the original again with `onednn-ep compile`");
}

File embedded_file(Ort::ConstNode node) {
  const Ort::ConstOpAttr attribute = find_attribute(node, kContext);
  require(attribute, "it is missing");
  const auto read = Ort::GetApi().ReadOpAttr;
  size_t size = 0;
  const Ort::Status too_small(read(attribute, ORT_OP_ATTR_STRING, nullptr, 0, &size));
  const auto block = std::make_shared<Block>(size);
  Ort::ThrowOnError(read(attribute, ORT_OP_ATTR_STRING, block->data(), size, &size));
  return {Bytes(block->data(), size), block};
}

File side_file(const fs::path& model, const fs::path& name) {
  require(!model.empty(), "the model came as bytes, so set ep.context_file_path to its path");
  const auto path = beside_model(model, name);
  require(path && std::ranges::count(name, "..") == 0, "it lies outside the model's folder");
  const auto mapping = std::make_shared<const Mapping>(*path);
  File file(Bytes(mapping->data(), mapping->bytes()), mapping);
  mapping->release_pages();  // the checksum has read them all, and a run may read few
  return file;
}

std::string label_of(Ort::ConstNode node, const fs::path& model, bool is_embedded) {
  const std::string whole = model.empty() ? "the model" : "'" + model.native() + "'";
  if (is_embedded) return printable("the compiled data in " + whole);
  const std::string name = attribute_of(node, kContext).substr(0, PATH_MAX);
  return printable("'" + name + "', the side file of " + whole);
}

size_t partition_of(Ort::ConstNode node, size_t count) {
  const std::string name = attribute_of(node, "partition_name");
  size_t index = count;
  std::from_chars(name.data(), name.data() + name.size(), index);
  require(index < count, "it has no partition '", name, "'");
  return index;
}

// Or else a kernel would read or write past the end of a tensor.
void check_type(Ort::ConstValueInfo value, DType type) {
  require(
      value && value.TypeInfo().GetONNXType() == ONNX_TYPE_TENSOR &&
          value.TypeInfo().GetTensorTypeAndShapeInfo().GetElementType() == static_cast<int>(type),
      "the model and it disagree on a tensor of ", name_of(type));
}

ContextReader::Context context_of(Ort::ConstNode node, std::shared_ptr<Executable> executable) {
  const Program& program = executable->program();
  auto inputs = node.GetInputs();
  const auto outputs = node.GetOutputs();
  require(inputs.size() >= program.inputs.size() && std::ssize(outputs) == program.output_count,
          "the model and it disagree on the inputs and outputs of a partition");
  inputs.resize(program.inputs.size());  // the others only keep an initializer, or an order
  for (size_t i = 0; i < inputs.size(); ++i)
    check_type(inputs[i], program.types[program.inputs[i]]);
  for (const Instruction& one : program.instructions) {
    if (one.is("output")) check_type(outputs[one.integer("index")], program.types[one.inputs[0]]);
  }
  return {std::move(executable),
          {},
          names_of(inputs),
          names_of(outputs),
          std::ranges::any_of(inputs, &Ort::ConstValueInfo::IsConstantInitializer)};
}

}  // namespace

bool is_our_context(Ort::ConstNode node) {
  return node.GetOperatorType() == "EPContext" && attribute_of(node, "source") == kProviderName;
}

// Each node has its file's checksum, by which those that only share a file find it.
ContextReader::ContextReader(const std::vector<Ort::ConstNode>& nodes, const fs::path& model) {
  std::map<std::string, std::vector<Ort::ConstNode>> by_file;
  for (const Ort::ConstNode& node : nodes) {
    if (is_our_context(node)) by_file[attribute_of(node, "notes")].push_back(node);
  }
  for (auto& [identity, members] : by_file) {
    const Ort::ConstNode main = std::ranges::max(members, {}, [](Ort::ConstNode node) {
      return attribute_of<int64_t>(node, "main_context", 1);
    });
    const bool is_embedded = attribute_of<int64_t>(main, "embed_mode", 1);
    const std::string label = label_of(main, model, is_embedded);
    blaming(label, [&] {
      File file =
          is_embedded ? embedded_file(main) : side_file(model, attribute_of(main, kContext));
      require(file.identity() == identity,
              "it was compiled from another model, or at another time");
      sources_.push_back({label, std::move(file), std::move(members)});
    });
  }
}

Entries ContextReader::options() const {
  const Source& first = sources_.front();
  return blaming(first.label, [&] { return Options(first.file.options()).given(); });
}

void ContextReader::load(const LoadOptions& options, bool describes) {
  for (const Source& source : sources_)
    blaming(source.label, [&] { load(source, options, describes); });
}

void ContextReader::load(const Source& source, LoadOptions options, bool describes) {
  std::vector<Program> programs = source.file.programs();
  options.most_bytes = kMostGrowth * source.file.size();
  const bool has_packed = pack(programs, options);
  const auto executables = make_executables(std::move(programs), options);
  Description description = describes ? source.file.description() : Description();
  description.partitions.resize(executables.size());
  reasons_.merge(description.reasons);
  for (const Ort::ConstNode& node : source.nodes) {
    const size_t index = partition_of(node, executables.size());
    (contexts_[node.GetId()] = context_of(node, executables[index])).description =
        description.partitions[index];
  }
  if (has_packed) {
    Host::current().warn(source.label +
                         " was packed for another kind of processor. It opens more slowly here, "
                         "and processes do not share its weights, until it is compiled here");
  }
}

}  // namespace ep
