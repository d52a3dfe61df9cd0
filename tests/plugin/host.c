// A program without Python that registers the plugin, and prints the error that it gets.
// Usage: host LIBONNXRUNTIME PLUGIN
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* runtime = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!runtime) return 2;
  const OrtApiBase* (*get_api_base)(void) = dlsym(runtime, "OrtGetApiBase");
  const OrtApi* api = get_api_base()->GetApi(ORT_API_VERSION);
  OrtEnv* env;
  if (api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "host", &env)) return 3;

  OrtStatus* status = api->RegisterExecutionProviderLibrary(env, "onednn", argv[2]);
  puts(status ? api->GetErrorMessage(status) : "registered");
  api->ReleaseStatus(status);
  api->ReleaseEnv(env);
  return 0;
}
