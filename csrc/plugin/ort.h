// ONNX Runtime's C interface, and what the plugin's files share.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "plugin/backend.h"

namespace ep {

// Has this thread's calls go to one copy of ONNX Runtime while it lives. Each callback needs one.
class ApiScope {
 public:
  explicit ApiScope(const OrtApi* api) : outer_(Ort::detail::Global::Api()) { Ort::InitApi(api); }
  ApiScope(const ApiScope&) = delete;
  ~ApiScope() { Ort::InitApi(outer_); }

 private:
  const OrtApi* outer_;
};

// Runs the body of a callback. No exception may cross into ONNX Runtime.
template <class Body>
OrtStatus* guarded(const OrtApi* api, Body body) noexcept {
  const ApiScope scope(api);
  try {
    body();
    return nullptr;
  } catch (...) {
    return api->CreateStatus(ORT_FAIL, current_error().what());
  }
}

// The borrowed tensors in a GraphInfo need `keep` to live as long as it does.
GraphInfo read_graph(Ort::ConstGraph graph, std::vector<Ort::Value>& keep);
std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values);

// What all the partitions of a session share.
struct Session {
  const OrtApi* api = &Ort::GetApi();
  std::unique_ptr<Backend> backend;
  Backend::Settings settings;
  bool flush_denormals = false;
  WorkspacePool workspaces;
};

OrtNodeComputeInfo* create_compute_info(std::shared_ptr<Session> session, Partition partition);
void release_compute_info(OrtNodeComputeInfo* info);

// There is one for each copy of ONNX Runtime in the process.
OrtEpFactory* plugin_factory(const OrtApi* api, OpenBackend open);

OrtEp* create_provider(const OrtSessionOptions* options, OpenBackend open);
void release_provider(OrtEp* provider);

}  // namespace ep
