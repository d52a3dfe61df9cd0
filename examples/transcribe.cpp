// Writes down speech of any length with wav2vec2, in a program that has no Python.
//
//   onednn-ep compile wav2vec2.onnx -o speech.onnx
//   c++ -std=c++20 -O2 transcribe.cpp -I $ORT/include -L $ORT/lib -lonnxruntime -o transcribe
//   ffmpeg -i talk.mp3 -f f32le -ar 16000 -ac 1 - |
//     ./transcribe $LIBRARIES/libonnxruntime_ep_onednn.so speech.onnx
//
// The model is an export of facebook/wav2vec2-base-960h, such as the one that `make corpus` builds.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <numeric>

namespace {

// For each of the model's classes. The first four stand for no letter.
constexpr std::string_view kLetters = "---- ETAONIHSRDLUMWCFGYPBVK'XJQZ";
// In samples. The model gives a frame of scores for every stride, and needs one whole frame.
constexpr size_t kStride = 320, kFrame = 400;
// Attention's time grows with the square of the length, so long speech goes in pieces. Each is
// heard with a margin on both sides, for the sake of the words that are cut.
constexpr size_t kPiece = 500 * kStride, kMargin = 50 * kStride;

Ort::Session open_model(Ort::Env& env, const char* library, const char* model) {
  env.RegisterExecutionProviderLibrary("onednn", library);
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](Ort::ConstEpDevice device) {
    return device.EpName() != std::string_view("OneDnnExecutionProvider");
  });
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(env, devices, Ort::KeyValuePairs());
  return {env, model, options};
}

// To a mean of 0 and a variance of 1, as in the model's training.
std::vector<float> normalised(std::vector<float> samples) {
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size();
  for (float& sample : samples) sample -= mean;
  const double squares = std::inner_product(samples.begin(), samples.end(), samples.begin(), 0.0);
  for (float& sample : samples) sample /= std::sqrt(squares / samples.size() + 1e-7);
  return samples;
}

// The likeliest letter in each frame.
std::string hear(Ort::Session& session, std::vector<float> samples) {
  const int64_t shape[] = {1, std::ssize(samples)};
  const Ort::Value input =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                               samples.data(), samples.size(), shape, 2);
  const char *input_name = "input_values", *output_name = "logits";
  const auto outputs = session.Run({}, &input_name, &input, 1, &output_name, 1);
  const std::vector<int64_t> sizes = outputs[0].GetTensorTypeAndShapeInfo().GetShape();
  const float* scores = outputs[0].GetTensorData<float>();
  std::string letters;
  for (int64_t frame = 0; frame < sizes.at(1); ++frame, scores += sizes.at(2))
    letters += kLetters.at(std::max_element(scores, scores + sizes.at(2)) - scores);
  return letters;
}

// Reads until there are so many samples. False if the input ends first.
bool fill(std::vector<float>& samples, size_t count) {
  const size_t held = samples.size();
  samples.resize(count);
  samples.resize(held + std::fread(samples.data() + held, sizeof(float), count - held, stdin));
  return samples.size() == count;
}

void transcribe(Ort::Session& session) {
  std::vector<float> samples;
  char previous = '-';
  for (size_t margin = 0;; margin = kMargin) {
    const bool goes_on = fill(samples, margin + kPiece + kMargin);
    if (samples.size() < kFrame) return;
    const std::string letters = hear(session, normalised(samples));
    for (const char letter : letters.substr(margin / kStride, goes_on ? kPiece / kStride : -1)) {
      if (letter != previous && letter != '-') std::cout << letter;
      previous = letter;
    }
    std::cout.flush();
    if (!goes_on) return;
    samples.erase(samples.begin(), samples.end() - 2 * kMargin);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: transcribe LIBRARY MODEL < 16 kHz of float32");
  Ort::Env env;
  Ort::Session session = open_model(env, argv[1], argv[2]);
  transcribe(session);
  std::cout << std::endl;
} catch (const std::exception& error) {
  std::cerr << error.what() << std::endl;
  return 1;
}
