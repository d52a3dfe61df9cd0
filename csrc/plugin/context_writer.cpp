#include "plugin/context_writer.h"

#include <unistd.h>

#include <set>

#include "base/text.h"

namespace ep {
namespace {

namespace fs = std::filesystem;

// Protobuf cannot hold 2 GB. The margin is for the rest of the model.
constexpr int64_t kMostEmbeddedBytes = (int64_t{1} << 31) - (1 << 26);

Ort::OpAttr attribute(const char* name, std::string_view text) {
  return {name, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING};
}

Ort::OpAttr attribute(const char* name, int64_t number) {
  return {name, &number, 1, ORT_OP_ATTR_INT};
}

std::string as_one_string(const FileImage& image) {
  require(image.size() <= kMostEmbeddedBytes, "the compiled weights take ", image.size() >> 20,
          " MB, which is more than a model can embed: set ep.context_embed_mode to 0");
  std::string whole;
  whole.reserve(image.size());
  for (const Bytes piece : image.pieces())
    whole.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  return whole;
}

// ONNX Runtime saves only the initializers that a node of the main graph reads itself.
Names read_by_bodies(Ort::ConstGraph graph) {
  std::set<std::string> implicit;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    for (const std::string& name : names_of(node.GetImplicitInputs())) implicit.insert(name);
  }
  Names names;
  for (const Ort::ConstValueInfo& value : graph.GetInitializers()) {
    const auto type =
        static_cast<DType>(value.TypeInfo().GetTensorTypeAndShapeInfo().GetElementType());
    // An EPContext node takes no other types.
    if (implicit.contains(value.GetName()) && kAnyType.contains(type))
      names.push_back(value.GetName());
  }
  return names;
}

std::string first_output(Ort::ConstNode node) {
  return NodeDescription{.outputs = names_of(node.GetOutputs())}.key();
}

}  // namespace

ContextWriter::ContextWriter(Entries configuration)
    : embeds_(configuration["ep.context_embed_mode"] == "1"),
      asked_path_(configuration["ep.context_file_path"]) {}

void ContextWriter::note(Ort::ConstGraph graph, const Claim& claim) {
  source_path_ = graph.GetModelPath();
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  extra_inputs_.clear();
  for (const std::vector<size_t>& awaited : claim.awaited) {
    Names& names =
        extra_inputs_.emplace_back(extra_inputs_.empty() ? read_by_bodies(graph) : Names());
    for (const size_t at : awaited) names.push_back(first_output(nodes.at(at)));
  }
}

fs::path ContextWriter::output_path() const {
  if (!asked_path_.empty()) return asked_path_;
  require(!source_path_.empty(),
          "a compiled model needs a path for its side file: set ep.context_file_path, or else "
          "ep.context_embed_mode to 1");
  return source_path_.substr(0, source_path_.rfind('.')) + "_ctx.onnx";
}

std::string ContextWriter::write_beside(const FileImage& image) {
  const fs::path model = output_path(), path = model.native() + ".onednn";
  for (const fs::path& target : {model, path}) {  // whose failure we would hear of too late
    std::error_code error;
    const fs::file_status status = fs::status(target, error);
    if (status.type() == fs::file_type::not_found) continue;
    require(fs::is_regular_file(status) && access(target.c_str(), W_OK) == 0, "cannot write ",
            printable(target.native()), ": ", error ? error.message() : "it cannot be replaced");
  }
  try {
    file_.emplace(path, image.pieces());
  } catch (const std::runtime_error& error) {
    fail(Cause::InvalidInput, "cannot write ", printable(path.native()), ": ", reason_of(error));
  }
  return path.filename();
}

void ContextWriter::write(const FileImage& image, std::span<const OrtNode*> fused,
                          OrtNode** nodes) {
  const std::string context = embeds_ ? as_one_string(image) : write_beside(image);
  for (size_t i = 0; i < fused.size(); ++i) {
    const GraphInfo::Node node = read_node(Ort::ConstNode(fused[i]));
    std::vector<Ort::OpAttr> attributes;
    attributes.push_back(attribute("source", kProviderName));
    attributes.push_back(attribute("ep_sdk_version", EP_VERSION));
    attributes.push_back(attribute("notes", image.identity()));
    attributes.push_back(attribute("partition_name", text(i)));
    attributes.push_back(attribute("embed_mode", embeds_));
    attributes.push_back(attribute("main_context", i == 0 || !embeds_));
    if (i == 0 || !embeds_) attributes.push_back(attribute("ep_cache_context", context));
    const Names inputs = node.inputs + extra_inputs_.at(i);
    nodes[i] = Ort::Node("EPContext", "com.microsoft", node.name, inputs, node.outputs, attributes)
                   .release();
  }
}

void ContextWriter::publish() {
  if (file_) file_->publish();
  file_.reset();
}

}  // namespace ep
