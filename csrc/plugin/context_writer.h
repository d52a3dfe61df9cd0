// Writes a compiled model by ONNX Runtime's convention: an EPContext node for each partition, and
// one file for them all, beside the model or inside its first node. ONNX Runtime writes the model.
#pragma once

#include "plugin/graph.h"
#include "program/sections.h"

namespace ep {

class ContextWriter {
 public:
  explicit ContextWriter(Entries configuration);

  // The main graph, each time that it is offered.
  void note(Ort::ConstGraph graph, const Claim& claim);
  // The image holds a Program for each of the fused nodes.
  void write(const FileImage& image, std::span<const OrtNode*> fused, OrtNode** nodes);
  // Gives the side file its name, at the last moment before the model is saved.
  void publish();

 private:
  std::filesystem::path output_path() const;
  std::string write_beside(const FileImage& image);

  const bool embeds_;
  const std::string asked_path_;
  std::string source_path_;
  std::vector<Names> extra_inputs_;  // of each partition, which its Program does not read
  std::optional<PendingFile> file_;
};

}  // namespace ep
