// Reads an OrtGraph into plain data.
#pragma once

#include "plugin/backend.h"
#include "plugin/ort.h"

namespace ep {

// The borrowed tensors in a GraphInfo need `keep` to live as long as it does.
GraphInfo read_graph(Ort::ConstGraph graph, std::vector<Ort::Value>& keep);
// A graph shows the model's own initializer even where the session options replace it.
void mark_shared_constants(GraphInfo& graph, const Ort::SessionOptions& options);
// Without its attributes.
GraphInfo::Node read_node(Ort::ConstNode node);
// Names the body of an If, Loop or Scan node; empty for the main graph.
std::string path_of(Ort::ConstGraph graph);
Names names_of(const std::vector<Ort::ConstValueInfo>& values);

Names valid_texts(Names names);
NodeDescription description_of(const GraphInfo::Node& node);

}  // namespace ep
