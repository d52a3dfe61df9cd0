// The library that ONNX Runtime loads. It needs no Python symbol, so that a program without Python
// gets an error that says so, where the extension itself would only fail to link.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <string>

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

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                             OrtEpFactory** factories, size_t, size_t* count) noexcept {
  const auto python_runs = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  if (!python_runs || !python_runs()) {
    return refuse(base,
                  "can only be hosted by a Python program: its partitioner is written in Python");
  }
  if (!base->GetApi(ORT_API_VERSION)) return refuse(base, "needs ONNX Runtime 1.25 or later");
  void* extension = dlopen(extension_path().c_str(), RTLD_NOW | RTLD_NODELETE);
  if (!extension) return refuse(base, std::string("cannot load its extension: ") + dlerror());
  using GetFactory = void* (*)(const void*);
  const auto get = reinterpret_cast<GetFactory>(dlsym(extension, "GetOneDnnEpFactory"));
  factories[0] = static_cast<OrtEpFactory*>(get(base));
  if (!factories[0]) return refuse(base, "needs a processor with AVX2 and FMA");
  *count = 1;
  return nullptr;
}

// The factory is static, since ONNX Runtime may release it before the providers that it made.
OrtStatus* ReleaseEpFactory(OrtEpFactory*) noexcept { return nullptr; }
}
#pragma GCC visibility pop
