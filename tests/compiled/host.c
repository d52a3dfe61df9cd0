// A program without Python that runs a model on the provider.
// Usage: host PLUGIN MODEL COLUMNS [KEY VALUE ...], where each pair is a session's entry.
//
// Its standard input holds the rows of the float input "x", and "y" goes to its standard output.
#include <onnxruntime_c_api.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static const OrtApi* api;

static void stop(const char* why) {
  fprintf(stderr, "%s\n", why);
  exit(1);
}

static void must(OrtStatus* status) {
  if (status) stop(api->GetErrorMessage(status));
}

static OrtSession* open_model(OrtEnv* env, const char* model, char** entries) {
  OrtSessionOptions* options;
  const OrtEpDevice* const* devices;
  size_t count;
  must(api->CreateSessionOptions(&options));
  for (; *entries; entries += 2) must(api->AddSessionConfigEntry(options, entries[0], entries[1]));
  must(api->GetEpDevices(env, &devices, &count));
  while (strcmp(api->EpDevice_EpName(*devices), "OneDnnExecutionProvider") != 0) ++devices;
  must(api->SessionOptionsAppendExecutionProvider_V2(options, env, devices, 1, NULL, NULL, 0));
  OrtSession* session;
  must(api->CreateSession(env, model, options, &session));
  return session;
}

static void run(OrtSession* session, int64_t columns) {
  static float x[1 << 16];
  size_t count = fread(x, sizeof *x, sizeof x / sizeof *x, stdin);
  const int64_t shape[] = {count / columns, columns};
  const char *input_name = "x", *output_name = "y";
  OrtMemoryInfo* memory;
  OrtValue *input, *output = NULL;
  must(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  must(api->CreateTensorWithDataAsOrtValue(memory, x, count * sizeof *x, shape, 2,
                                           ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  must(api->Run(session, NULL, &input_name, (const OrtValue**)&input, 1, &output_name, 1, &output));
  void* y;
  must(api->GetTensorMutableData(output, &y));
  must(api->GetTensorSizeInBytes(output, &count));
  fwrite(y, 1, count, stdout);
}

// It leaves the session open, as many programs do.
int main(int argc, char** argv) {
  if (argc < 4) stop("too few arguments");
  if (getenv("IGNORE_CHILDREN")) signal(SIGCHLD, SIG_IGN);
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* env;
  must(api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "host", &env));
  must(api->RegisterExecutionProviderLibrary(env, "onednn", argv[1]));
  OrtSession* session = open_model(env, argv[2], argv + 4);
  if (waitpid(-1, NULL, WNOHANG) != -1) stop("a child was left");
  run(session, atoll(argv[3]));
  return 0;
}
