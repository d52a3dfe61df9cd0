// ONNX Runtime's C interface.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "base/error.h"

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

}  // namespace ep
