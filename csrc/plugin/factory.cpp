// The OrtEpFactory: offers the CPU as our device, and makes a provider for each session.
#include "plugin/ort.h"

namespace ep {
namespace {

struct Factory : OrtEpFactory {
  const OrtApi* api;
  OpenBackend open_backend;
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

Factory make_factory(const OrtApi* api, OpenBackend open) {
  Factory factory{{}, api, open};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "onnxruntime-ep-onednn"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return EP_VERSION; };
  factory.GetSupportedDevices = get_supported_devices;
  factory.CreateEp = [](OrtEpFactory* own, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                        const OrtLogger*, OrtEp** provider) noexcept {
    return guarded(self(own).api,
                   [&] { *provider = create_provider(options, self(own).open_backend); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { release_provider(provider); };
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

}  // namespace

OrtEpFactory* plugin_factory(const OrtApi* api, OpenBackend open) {
  static auto* factories = new std::map<const OrtApi*, Factory>;  // which outlive every session
  const std::lock_guard lock(cache_mutex());
  return &factories->try_emplace(api, make_factory(api, open)).first->second;
}

}  // namespace ep
