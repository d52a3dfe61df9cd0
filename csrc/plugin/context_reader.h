// Opens the EPContext nodes of a compiled model, and the files that they name or hold.
#pragma once

#include "kernels/load.h"
#include "plugin/graph.h"
#include "program/file.h"

namespace ep {

bool is_our_context(Ort::ConstNode node);

class ContextReader {
 public:
  struct Context {
    std::shared_ptr<Executable> executable;
    PartitionDescription description;  // if that was wanted
    Names inputs, outputs;             // in the Program's order
    bool reads_initializers = false;   // which were inputs too in the original
  };

  // Every error names the file, and says what to do. `model` is empty if it came as bytes.
  ContextReader(const std::vector<Ort::ConstNode>& nodes, const std::filesystem::path& model);

  Entries options() const;
  // Makes the partitions ready to run.
  void load(const LoadOptions& options, bool describes);

  const Context& operator[](Ort::ConstNode node) const { return contexts_.at(node.GetId()); }
  const Entries& reasons() const { return reasons_; }

 private:
  struct Source {
    std::string label;
    File file;
    std::vector<Ort::ConstNode> nodes;
  };

  void load(const Source& source, LoadOptions options, bool describes);

  std::vector<Source> sources_;
  std::map<size_t, Context> contexts_;
  Entries reasons_;
};

}  // namespace ep
