// The OrtEp of one session.
#include "plugin/ort.h"

namespace ep {
namespace {

// A graph shows the model's own initializer even where the session options replace it. No call
// lists those, but adding one to a copy of the options fails if its name is taken.
void mark_shared_constants(GraphInfo& graph, const Ort::SessionOptions& options) {
  const Ort::SessionOptions copy = options.Clone();
  float number = 0;
  const Ort::Value probe = Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), &number, 1, nullptr, 0);
  for (auto& [name, value] : graph.values) {
    if (!value.constant) continue;
    value.is_shared = !Ort::Status(Ort::GetApi().AddInitializer(copy, name.c_str(), probe)).IsOK();
  }
}

struct Provider : OrtEp {
  Ort::SessionOptions session_options{nullptr};
  std::shared_ptr<Session> session = std::make_shared<Session>();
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
    std::vector<std::vector<size_t>> groups;
    keeping_error([&] {
      std::vector<Ort::Value> keep;
      GraphInfo info;
      try {
        info = read_graph(graph, keep);
        mark_shared_constants(info, session_options);
      } catch (...) {
        const Error failure = current_error();
        if (failure.cause == Cause::OutOfMemory) throw;
        return session->backend->decline(std::string("its graph could not be read: ") +
                                         failure.what());
      }
      groups = session->backend->claim(info);
    });
    if (!error.empty() && !nodes.empty()) groups = {{0}};
    const OrtNodeFusionOptions options{ORT_API_VERSION, /*drop_constant_initializers=*/true};
    for (const std::vector<size_t>& group : groups) {
      std::vector<const OrtNode*> members;
      for (const size_t position : group) members.push_back(nodes.at(position));
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(
          support, members.data(), members.size(), &options));
    }
  }

  void compile(const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** results) {
    raise_error();
    std::vector<Ort::Value> keep;
    std::vector<GraphInfo> infos;
    for (size_t i = 0; i < count; ++i) {
      infos.push_back(read_graph(Ort::ConstGraph(graphs[i]), keep));
      infos.back().inputs = names_of(Ort::ConstNode(fused[i]).GetInputs());
      infos.back().outputs = names_of(Ort::ConstNode(fused[i]).GetOutputs());
    }
    for (Partition& partition : session->backend->compile(infos)) {
      *results++ = create_compute_info(session, std::move(partition));
    }
  }

  void end_run(const OrtRunOptions* options) {
    const char* shrink =
        Ort::GetApi().GetRunConfigEntry(options, "memory.enable_memory_arena_shrinkage");
    if (!session->settings.keeps_arena ||
        (shrink && std::string_view(shrink).find("cpu") != std::string_view::npos)) {
      session->workspaces.clear();
    } else {
      session->workspaces.trim();
    }
  }
};

Provider& self(OrtEp* provider) { return *static_cast<Provider*>(provider); }

std::map<std::string, std::string> configuration_of(const OrtSessionOptions* options) {
  OrtKeyValuePairs* pairs = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &pairs));
  const auto entries = Ort::KeyValuePairs(pairs).GetKeyValuePairs();
  return {entries.begin(), entries.end()};
}

}  // namespace

OrtEp* create_provider(const OrtSessionOptions* options, OpenBackend open) {
  auto provider = std::make_unique<Provider>();
  provider->keeping_error([&] {
    Session& session = *provider->session;
    provider->session_options = Ort::ConstSessionOptions(options).Clone();
    auto configuration = configuration_of(options);
    session.backend = open(configuration);
    session.settings = session.backend->settings();
    session.flush_denormals = configuration["session.set_denormal_as_zero"] == "1";
  });
  provider->ort_version_supported = ORT_API_VERSION;
  provider->GetName = [](const OrtEp*) noexcept { return kProviderName; };
  provider->GetCapability = [](OrtEp* ep, const OrtGraph* graph,
                               OrtEpGraphSupportInfo* support) noexcept {
    return guarded(self(ep).session->api,
                   [&] { self(ep).get_capability(Ort::ConstGraph(graph), support); });
  };
  provider->Compile = [](OrtEp* ep, const OrtGraph** graphs, const OrtNode** fused, size_t count,
                         OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return guarded(self(ep).session->api, [&] { self(ep).compile(graphs, fused, count, results); });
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
