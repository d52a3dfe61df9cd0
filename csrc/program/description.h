// What the log and the report say of a partition. All of it is valid UTF-8.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ep {

using Names = std::vector<std::string>;
using Entries = std::map<std::string, std::string>;

struct NodeDescription {
  int64_t index = 0;
  std::string name = {}, op_type = {}, domain = {};
  Names inputs = {}, outputs = {};

  // Unlike its name, it is the same in every view of a graph, and no other node has it.
  std::string key() const {
    for (const std::string& output : outputs) {
      if (!output.empty()) return output;
    }
    return name;
  }
};

struct InstructionDescription {
  std::string kind, text;
  Names nodes, outputs;
};

struct PartitionDescription {
  std::vector<NodeDescription> nodes;
  Names inputs, outputs;
  std::vector<InstructionDescription> instructions;
};

struct Description {
  std::vector<PartitionDescription> partitions;
  Entries reasons;  // for which the other nodes were declined, by their keys
};

}  // namespace ep
