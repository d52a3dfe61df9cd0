// What a compiled model says of itself in its metadata, where ONNX Runtime puts it for us.
#pragma once

#include <optional>

#include "plugin/options.h"
#include "plugin/ort.h"

namespace ep {

std::string compatibility_text(const Options& options);
OrtCompiledModelCompatibility judge_compatibility(const std::string& text);
// Those that the graph's model was compiled with, if it was. Unlike its file, a body can see them.
std::optional<Entries> options_compiled_with(Ort::ConstGraph graph);

}  // namespace ep
