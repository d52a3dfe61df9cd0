// Turns the graphs of one session into partitions. ONNX Runtime offers the bodies of If, Loop and
// Scan first and the main graph last, and has what we claim of each compiled before the next.
#pragma once

#include <set>

#include "plugin/compute.h"
#include "plugin/context_reader.h"
#include "plugin/context_writer.h"
#include "plugin/host.h"

namespace ep {

class Creation {
 public:
  struct Group {
    std::vector<size_t> positions;  // among the graph's nodes
    bool drops_initializers = true;
  };

  // Fills in the session's settings. Throws for a bad option.
  Creation(const OrtSessionOptions* options, Session& session);

  std::vector<Group> claim(Ort::ConstGraph graph);
  // `contexts` gets the EPContext nodes, if a compiled model is being written.
  std::vector<Partition> compile(std::span<const OrtGraph*> graphs, std::span<const OrtNode*> fused,
                                 OrtNode** contexts);
  // ONNX Runtime asks for this just before it saves a compiled model.
  const char* finish_writing();

 private:
  void fix_options(const Entries& stored);
  LoadOptions load_options() const;
  Backend& backend();

  std::vector<Group> claim_compiled(Ort::ConstGraph graph);
  std::vector<Group> claim_plain(Ort::ConstGraph graph);
  Claim ask_backend(Ort::ConstGraph graph, std::vector<GraphInfo::Node>& nodes);
  std::vector<Partition> open_contexts(std::span<const OrtGraph*> graphs,
                                       std::span<const OrtNode*> fused);
  std::vector<Partition> lower(std::span<const OrtGraph*> graphs, std::span<const OrtNode*> fused,
                               OrtNode** contexts);
  std::string next_name() { return name_ + "_" + text(partitions_++); }
  void warn_of_unmatched_names();
  void finish();

  Session& session_;
  Host& host_ = Host::current();
  const Ort::SessionOptions session_options_;
  const Entries configuration_;
  const Host::SessionFacts facts_ = host_.session_facts();
  Options options_;
  // Random, so that no two sessions, in any process, write to the same file.
  const std::string name_ = "OneDnn_" + random_name();
  int partitions_ = 0;

  std::unique_ptr<Backend> backend_;
  std::optional<NoPython> no_python_;
  std::optional<ContextReader> reader_;
  std::optional<ContextWriter> writer_;
  bool has_fixed_options_ = false, is_compiled_ = false;
  std::string compatibility_;

  std::string model_, offered_;  // the paths of the model and of the graph that was offered last
  int64_t awaited_ = 0;          // of that graph's partitions
  Entries reasons_;              // for which its other nodes were declined
  std::set<std::string> op_types_, node_names_;  // that have been seen, if an option names any
};

}  // namespace ep
