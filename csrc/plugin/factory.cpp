// The entry points that ONNX Runtime calls, and the OrtEpFactory that they give it. That offers the
// CPU as our device, and makes a provider for each session.
#include "base/processor.h"
#include "plugin/backend.h"
#include "plugin/compatibility.h"
#include "plugin/provider.h"
#include "plugin/python_process.h"

namespace ep {
namespace {

struct Factory : OrtEpFactory {
  const OrtApi* api;
};

Factory& self(OrtEpFactory* factory) { return *static_cast<Factory*>(factory); }

OrtStatus* get_supported_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                                 size_t device_count, OrtEpDevice** supported, size_t room,
                                 size_t* count) noexcept {
  const ApiScope scope(self(factory).api);
  *count = 0;
  for (size_t i = 0; i < device_count && room > 0; ++i) {
    if (Ort::GetApi().HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    *count = 1;
    return Ort::GetEpApi().CreateEpDevice(factory, devices[i], nullptr, nullptr, supported);
  }
  return nullptr;
}

Factory make_factory(const OrtApi* api) {
  Factory factory{{}, api};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "onnxruntime-ep-onednn"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return EP_VERSION; };
  factory.GetSupportedDevices = get_supported_devices;
  factory.CreateEp = [](OrtEpFactory* own, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                        const OrtLogger*, OrtEp** provider) noexcept {
    return guarded(self(own).api, [&] { *provider = create_provider(options); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { release_provider(provider); };
  factory.ValidateCompiledModelCompatibilityInfo =
      [](OrtEpFactory* own, const OrtHardwareDevice* const*, size_t, const char* text,
         OrtCompiledModelCompatibility* verdict) noexcept {
        return guarded(self(own).api, [&] { *verdict = judge_compatibility(text); });
      };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  // ONNX Runtime calls these whether or not they are set. We use its own memory.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  return factory;
}

// There is one for each copy of ONNX Runtime in the process.
OrtEpFactory* factory_for(const OrtApi* api) {
  static auto* factories = new std::map<const OrtApi*, Factory>;  // which outlive every session
  const std::lock_guard lock(cache_mutex());
  return &factories->try_emplace(api, make_factory(api)).first->second;
}

}  // namespace
}  // namespace ep

extern "C" {

OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                             OrtEpFactory** factories, size_t, size_t* count) noexcept {
  const auto refuse = [&](const std::string& why) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, ("onnxruntime-ep-onednn " + why).c_str());
  };
  if (!base->GetApi(ORT_API_VERSION)) return refuse("needs ONNX Runtime 1.25 or later");
  if (!ep::processor().supported) return refuse("needs a processor with AVX2 and FMA");
  ep::library_path();  // before the host changes its working folder
  factories[0] = ep::factory_for(base->GetApi(ORT_API_VERSION));
  *count = 1;
  return nullptr;
}

// The factory is static, since ONNX Runtime may release it before the providers that it made.
OrtStatus* ReleaseEpFactory(OrtEpFactory*) noexcept { return nullptr; }
}
