// The entry points that ONNX Runtime calls. The back end that lowers models is in the extension,
// which is opened only once Python is known to run: without it, that would merely fail to link.
#include <dlfcn.h>

#include "base/processor.h"
#include "plugin/ort.h"

namespace {

OrtStatus* refuse(const OrtApiBase* base, const std::string& why) {
  return base->GetApi(1)->CreateStatus(ORT_FAIL, ("onnxruntime-ep-onednn " + why).c_str());
}

std::string extension_path() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&extension_path), &self);
  const std::string path = self.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + EXTENSION_FILE;
}

}  // namespace

extern "C" {

OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                             OrtEpFactory** factories, size_t, size_t* count) noexcept {
  const auto python_runs = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  if (!python_runs || !python_runs()) {
    return refuse(base,
                  "can only be hosted by a Python program: its partitioner is written in Python");
  }
  if (!base->GetApi(ORT_API_VERSION)) return refuse(base, "needs ONNX Runtime 1.25 or later");
  if (!ep::processor().supported) return refuse(base, "needs a processor with AVX2 and FMA");
  void* extension = dlopen(extension_path().c_str(), RTLD_NOW | RTLD_NODELETE);
  if (!extension) return refuse(base, std::string("cannot load its extension: ") + dlerror());
  const auto get = reinterpret_cast<ep::OpenBackend (*)()>(dlsym(extension, "GetOneDnnBackend"));
  factories[0] = ep::plugin_factory(base->GetApi(ORT_API_VERSION), get());
  *count = 1;
  return nullptr;
}

// The factory is static, since ONNX Runtime may release it before the providers that it made.
OrtStatus* ReleaseEpFactory(OrtEpFactory*) noexcept { return nullptr; }
}
