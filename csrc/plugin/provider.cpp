#include "plugin/provider.h"

#include "plugin/creation.h"

namespace ep {
namespace {

struct Provider : OrtEp {
  std::shared_ptr<Session> session = std::make_shared<Session>();
  std::optional<Creation> creation;
  // ONNX Runtime answers an error from CreateEp or GetCapability by going on without us. So it is
  // kept, and returned from Compile or, if there is nothing to compile, from the first run.
  std::string error;

  void raise_error() const {
    if (!error.empty()) throw std::runtime_error(error);
  }

  template <class Body>
  void keeping_error(Body body) {
    try {
      if (error.empty()) body();
    } catch (...) {
      error = std::string(kProviderName) + ": " + current_error().what();
    }
  }

  void get_capability(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
    const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
    std::vector<Creation::Group> groups;
    keeping_error([&] { groups = creation->claim(graph); });
    if (!error.empty() && !nodes.empty()) groups = {{{0}}};
    for (const Creation::Group& group : groups) {
      const OrtNodeFusionOptions options{ORT_API_VERSION, group.drops_initializers};
      std::vector<const OrtNode*> members;
      for (const size_t position : group.positions) members.push_back(nodes.at(position));
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(
          support, members.data(), members.size(), &options));
    }
  }

  void compile(const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** results, OrtNode** contexts) {
    raise_error();
    for (Partition& partition : creation->compile({graphs, count}, {fused, count}, contexts))
      *results++ = create_compute_info(session, std::move(partition));
  }

  // It cannot return an error.
  const char* compatibility() noexcept {
    const char* text = "";
    keeping_error([&] { text = creation->finish_writing(); });
    if (!error.empty()) Ort::Status(guarded(session->api, [&] { Host::current().warn(error); }));
    return text;
  }

  void end_run(const OrtRunOptions* options) {
    const char* shrink =
        Ort::GetApi().GetRunConfigEntry(options, "memory.enable_memory_arena_shrinkage");
    if (!session->keeps_arena ||
        (shrink && std::string_view(shrink).find("cpu") != std::string_view::npos)) {
      session->workspaces.clear();
    } else {
      session->workspaces.trim();
    }
  }
};

Provider& self(OrtEp* provider) { return *static_cast<Provider*>(provider); }

}  // namespace

OrtEp* create_provider(const OrtSessionOptions* options) {
  auto provider = std::make_unique<Provider>();
  provider->keeping_error([&] { provider->creation.emplace(options, *provider->session); });
  provider->ort_version_supported = ORT_API_VERSION;
  provider->GetName = [](const OrtEp*) noexcept { return kProviderName; };
  provider->GetCapability = [](OrtEp* ep, const OrtGraph* graph,
                               OrtEpGraphSupportInfo* support) noexcept {
    return guarded(self(ep).session->api,
                   [&] { self(ep).get_capability(Ort::ConstGraph(graph), support); });
  };
  provider->Compile = [](OrtEp* ep, const OrtGraph** graphs, const OrtNode** fused, size_t count,
                         OrtNodeComputeInfo** results, OrtNode** contexts) noexcept {
    return guarded(self(ep).session->api,
                   [&] { self(ep).compile(graphs, fused, count, results, contexts); });
  };
  provider->GetCompiledModelCompatibilityInfo = [](OrtEp* ep, const OrtGraph*) noexcept {
    const ApiScope scope(self(ep).session->api);
    return self(ep).compatibility();
  };
  provider->ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** infos,
                                         size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) release_compute_info(infos[i]);
  };
  provider->OnRunStart = [](OrtEp* ep, const OrtRunOptions*) noexcept {
    return guarded(self(ep).session->api, [&] { self(ep).raise_error(); });
  };
  provider->OnRunEnd = [](OrtEp* ep, const OrtRunOptions* run, bool) noexcept {
    return guarded(self(ep).session->api, [&] { self(ep).end_run(run); });
  };
  return provider.release();
}

void release_provider(OrtEp* provider) {
  const ApiScope scope(self(provider).session->api);
  delete &self(provider);
}

}  // namespace ep
