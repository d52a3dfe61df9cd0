#include "plugin/compatibility.h"

#include "kernels/tuning.h"
#include "plugin/backend.h"
#include "program/json.h"
#include "program/sections.h"

namespace ep {
namespace {

// All that a weight's layout owes to the processor.
std::string layouts(const Options& options) {
  const Tuning tuning = Tuning::of(processor());
  const bool has_bf16 = tuning.bf16 && options.word("precision") == "bf16";
  return text(tuning.lanes) + (has_bf16 ? " lanes, bf16" : " lanes");
}

}  // namespace

std::string compatibility_text(const Options& options) {
  return json_text(
      {{"format", kFormatVersion}, {"layouts", layouts(options)}, {"options", options.shaping()}});
}

OrtCompiledModelCompatibility judge_compatibility(const std::string& text) try {
  const Json json = Json::parse(text);
  if (json.at("format") > kFormatVersion) return OrtCompiledModelCompatibility_EP_UNSUPPORTED;
  return json.at("layouts") == layouts(Options(json.at("options").get<Entries>()))
             ? OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL
             : OrtCompiledModelCompatibility_EP_SUPPORTED_PREFER_RECOMPILATION;
} catch (const std::exception&) {
  return OrtCompiledModelCompatibility_EP_UNSUPPORTED;
}

std::optional<Entries> options_compiled_with(Ort::ConstGraph graph) try {
  const std::string key = std::string("ep_compatibility_info.") + kProviderName;
  const auto text = graph.GetModelMetadata().LookupCustomMetadataMapAllocated(
      key.c_str(), Ort::AllocatorWithDefaultOptions());
  if (!text) return std::nullopt;
  return Json::parse(text.get()).at("options").get<Entries>();
} catch (const Json::exception&) {  // the file has them too, and says what is wrong if anything is
  return std::nullopt;
}

}  // namespace ep
