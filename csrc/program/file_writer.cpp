#include <charconv>

#include "program/file.h"
#include "program/json.h"

namespace ep {
namespace {

Json attribute_json(const AttributeValue& value) {
  const double* real = std::get_if<double>(&value);
  if (!real) return std::visit([](const auto& one) { return Json(one); }, value);
  char digits[32];  // JSON's own numbers have no infinity
  return {{"real", std::string(digits, std::to_chars(digits, std::end(digits), *real).ptr)}};
}

Json axes_json(const Axes& axes) { return {{"shape", axes.shape}, {"strides", axes.strides}}; }

Json layout_json(const WeightLayout& layout) {
  Json json{{"type", name_of(layout.type)},
            {"matrices", layout.matrices},
            {"depth", layout.depth},
            {"columns", layout.columns},
            {"block", layout.block},
            {"interleave", layout.interleave},
            {"depth_multiple", layout.depth_multiple}};
  if (layout.rounded) json["rounded"] = true;
  if (layout.narrow) json["narrow"] = name_of(*layout.narrow);
  if (const Coding& coding = layout.coding) {
    json["coding"] = {{"bits", coding.bits},
                      {"group", coding.group},
                      {"scale_type", name_of(coding.scale_type)},
                      {"zeros", kZerosNames[static_cast<int>(coding.zeros)]},
                      {"shared_zero", coding.shared_zero}};
  }
  return json;
}

class Writer {
 public:
  Json program_json(const Program& program) {
    Json types = Json::array(), constants = Json::array();
    for (int value = 0; value < std::ssize(program.types); ++value) {
      types.push_back(name_of(program.types[value]));
      if (const auto found = program.constants.find(value); found != program.constants.end())
        constants.push_back(constant_json(value, found->second));
    }
    return {{"types", std::move(types)},
            {"inputs", program.inputs},
            {"constants", std::move(constants)},
            {"instructions", list_json(program.instructions)}};
  }

  Json weights = Json::array();
  Section data;

 private:
  int64_t offset_of(const std::byte* start, int64_t size) {
    const auto [entry, is_new] = offsets_.try_emplace({start, size});
    if (is_new) entry->second = data.add(Bytes(start, size));
    return entry->second;
  }

  size_t index_of(const Weight& weight) {
    const auto [entry, is_new] = indices_.try_emplace(&weight, weights.size());
    if (is_new) {
      weights.push_back(layout_json(weight.layout));
      weights.back()["offset"] = offset_of(weight.data, weight.layout.bytes());
    }
    return entry->second;
  }

  Json constant_json(int value, const Constant& constant) {
    Json json{{"value", value}, {"shape", constant.tensor.shape}};
    if (constant.data) json["offset"] = offset_of(constant.data, constant.tensor.bytes());
    return json;
  }

  Json instruction_json(const Instruction& instruction) {
    ensure(instruction.kind->lasting || !instruction.body.empty(), instruction.kind->name,
           " does not last, and has no body");
    Json json{{"kind", instruction.kind->name},
              {"node", instruction.node},
              {"inputs", instruction.inputs},
              {"outputs", instruction.outputs}};
    for (const auto& [name, value] : instruction.attributes)
      json["attributes"][name] = attribute_json(value);
    if (!instruction.body.empty()) json["body"] = list_json(instruction.body);
    if (!instruction.epilogue.empty()) json["epilogue"] = list_json(instruction.epilogue);
    if (instruction.weight) json["weight"] = index_of(*instruction.weight);
    if (const auto& matrices = instruction.arrangement) {
      json["arrangement"] = {{"batch", axes_json(matrices->batch)},
                             {"depth", axes_json(matrices->depth)},
                             {"columns", axes_json(matrices->columns)}};
    }
    return json;
  }

  Json list_json(const std::vector<Instruction>& instructions) {
    Json list = Json::array();
    for (const Instruction& one : instructions) list.push_back(instruction_json(one));
    return list;
  }

  std::map<std::pair<const std::byte*, int64_t>, int64_t> offsets_;
  std::map<const Weight*, size_t> indices_;
};

Section section_of(const std::string& text) {
  Section section;
  section.add(std::as_bytes(std::span(text)));
  return section;
}

}  // namespace

void write_file(const std::vector<Program>& programs, const Entries& options,
                const Description& description, const std::function<void(const FileImage&)>& use) {
  Writer writer;
  Json code{{"programs", Json::array()}};
  for (const Program& program : programs) code["programs"].push_back(writer.program_json(program));
  code["weights"] = std::move(writer.weights);
  const std::string texts[] = {json_text(options), json_text(code), json_text(description)};
  use(FileImage({{"options", section_of(texts[0])},
                 {"programs", section_of(texts[1])},
                 {"about", section_of(texts[2])},
                 {"data", std::move(writer.data)}}));
}

}  // namespace ep
