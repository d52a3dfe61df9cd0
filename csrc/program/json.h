// JSON, and the descriptions in it.
#pragma once

#include <nlohmann/json.hpp>

#include "program/description.h"

namespace ep {

using Json = nlohmann::json;

// Bytes that are not UTF-8, as in a path, become a replacement character.
inline std::string json_text(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

// The names of these fields are part of the file format, and of the report.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeDescription, index, name, op_type, domain, inputs, outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InstructionDescription, kind, text, nodes, outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PartitionDescription, nodes, inputs, outputs, instructions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Description, partitions, reasons)

}  // namespace ep
