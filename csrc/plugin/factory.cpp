// The OrtEpFactory: offers the CPU as our device, and makes a provider for each session.
#include "plugin/ort.h"

namespace ep {
namespace {

OpenBackend open_backend = nullptr;

OrtStatus* get_supported_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                                 size_t device_count, OrtEpDevice** supported, size_t room,
                                 size_t* count) noexcept {
  *count = 0;
  for (size_t i = 0; i < device_count && room > 0; ++i) {
    if (Ort::GetApi().HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    *count = 1;
    return Ort::GetEpApi().CreateEpDevice(factory, devices[i], nullptr, nullptr, supported);
  }
  return nullptr;
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "onnxruntime-ep-onednn"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return EP_VERSION; };
  factory.GetSupportedDevices = get_supported_devices;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                        const OrtLogger*, OrtEp** provider) noexcept {
    return guarded([&] { *provider = create_provider(options, open_backend); });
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

OrtEpFactory* plugin_factory(OpenBackend open) {
  open_backend = open;
  static OrtEpFactory factory = make_factory();
  return &factory;
}

}  // namespace ep
