#include "plan/bands.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace ep {
namespace {

// Shares of the second-level cache. An activation is banded if a thread's part of it is larger than
// the first, into bands of about the second, as long as the layers' weights fit the third.
constexpr double kSpillingShare = 0.25, kBandShare = 0.125, kWeightShare = 0.375;
// Products need about so many rows to run at their best.
constexpr int64_t kLeastBandPixels = 96;
// Each task computes its first window's lines anew, which must be few beside its own.
constexpr int64_t kLeastLinesPerTask = 10;

class JoinedLayers {
 public:
  struct Layer {
    Banding banding;
    const Instruction* instruction;
    std::shared_ptr<std::atomic<int64_t>> nanoseconds;
    int64_t pixel_bytes = 0, band = 0;  // of its result, and that one's place in scratch memory
  };

  JoinedLayers(std::vector<Layer> layers, Step& step, const PlanSettings& settings)
      : layers_(std::move(layers)) {
    const int64_t pixels = layers_.back().banding.pixels;
    int64_t line = 1, widest = 1;  // bytes of an activation for each pixel of the last layer's
    for (const Layer& layer : layers_) {
      if (layer.banding.needs) line = layer.banding.line;
      widest = std::max(widest, layer.pixel_bytes * layer.banding.pixels / pixels);
    }
    const int threads = settings.parallelism.threads;
    const int64_t lines = ceil_div(pixels, line),
                  rounds = lines / (threads * 4 * kLeastLinesPerTask);
    tasks_ = threads * (threads == 1 ? 1 : std::clamp<int64_t>(rounds, 1, 4));
    line_ = line;
    stride_ = round_up(std::max(kLeastBandPixels,
                                static_cast<int64_t>(kBandShare * settings.cache_bytes) / widest),
                       line);
    step.tasks = tasks_;

    int64_t most[kMostBands + 1] = {};
    for (int64_t task = 0; task < tasks_; ++task) {
      for_bands(task, [&](const Pixels* wanted) {
        for (size_t i = 0; i < layers_.size(); ++i)
          most[i] = std::max(most[i], wanted[i].end - wanted[i].first);
      });
    }
    for (size_t i = 0; i + 1 < layers_.size(); ++i)
      layers_[i].band = step.reserve(most[i] * layers_[i].pixel_bytes);
  }

  void operator()(Task task) const {
    Pixels held[kMostBands] = {};
    for_bands(task.index, [&](const Pixels* wanted) {
      for (size_t i = 0; i + 1 < layers_.size(); ++i) {
        run(layers_[i], task, slide(task, i, std::exchange(held[i], wanted[i]), wanted[i]));
      }
      run(layers_.back(), task, wanted[layers_.size() - 1]);
    });
  }

 private:
  // Calls body(wanted), with the pixels of each layer's result, for each band of the task.
  template <class Body>
  void for_bands(int64_t task, Body body) const {
    const int64_t pixels = layers_.back().banding.pixels, lines = ceil_div(pixels, line_);
    const int64_t end = std::min(pixels, lines * (task + 1) / tasks_ * line_);
    for (int64_t first = lines * task / tasks_ * line_; first < end; first += stride_) {
      Pixels wanted[kMostBands + 1], next{first, std::min(end, first + stride_)};
      for (size_t i = layers_.size(); i-- > 0;) {
        wanted[i] = next;
        if (i > 0 && layers_[i].banding.needs) next = layers_[i].banding.needs(next);
      }
      body(wanted);
    }
  }

  Pixels slide(Task& task, size_t index, Pixels held, Pixels wanted) const {
    const int64_t size = layers_[index].pixel_bytes;
    std::byte* band = task.scratch(layers_[index].band);
    task.bands[index] = reinterpret_cast<intptr_t>(band) - wanted.first * size;
    return slide_band(band, size, held, wanted);
  }

  static void run(const Layer& layer, const Task& task, Pixels pixels) try {
    using Clock = std::chrono::steady_clock;
    const auto start = layer.nanoseconds ? Clock::now() : Clock::time_point();
    if (pixels.first < pixels.end) layer.banding.body(task, pixels);
    if (layer.nanoseconds)
      *layer.nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
  } catch (...) {
    blame(layer.instruction->node);
  }

  std::vector<Layer> layers_;
  int64_t tasks_, line_, stride_;
};

class Joiner {
 public:
  Joiner(Plan& plan, const PlanSettings& settings)
      : plan_(plan), settings_(settings), uses_(plan.buffers.size()) {
    for (const Step& step : plan.steps) {
      for (const int buffer : step.reads) ++uses_[buffer];
      for (const int buffer : step.writes) ++uses_[buffer];
    }
    if (!plan.cut) return;
    for (const auto& [value, tensor] : plan.cut->values) ++uses_[tensor.buffer];
  }

  // How many steps from `first` on to join. One of them slides a window, and one may be on each
  // side. A layer with no window joins only the copies beside it.
  size_t chain_at(size_t first) const {
    const std::span<const Step> steps = std::span(plan_.steps).subspan(first);
    size_t count = 1;
    const auto links = [&] { return count < steps.size() && can_link(steps.first(count + 1)); };
    const auto slides = [&](size_t i) { return bool(steps[i].banding->needs); };
    const auto copies = [&](size_t i) { return steps[i].banding->weight_bytes == 0; };
    if (links() && (slides(count) || copies(count - 1))) ++count;
    if (links() && !slides(count) && (slides(count - 1) || copies(count))) ++count;
    // A layer gains more beside the window that reads it than beside a copy.
    const bool yields =
        count == 2 && !slides(0) && !slides(1) && copies(0) && chain_at(first + 1) > 1;
    return yields ? 1 : count;
  }

  Step join(std::span<Step> steps) {
    Step joined;
    std::vector<JoinedLayers::Layer> layers;
    for (Step& step : steps) {
      const auto nanoseconds =
          settings_.measure ? std::make_shared<std::atomic<int64_t>>() : nullptr;
      joined.layers.push_back({step.position, step.kernel, step.flops, nanoseconds});
      joined.scratch_bytes = std::max(joined.scratch_bytes, step.scratch_bytes);
      joined.reads.insert(joined.reads.end(), step.reads.begin(), step.reads.end());
      joined.held.insert(joined.held.end(), step.held.begin(), step.held.end());
      auto& layer = layers.emplace_back(std::move(*step.banding), step.instruction, nanoseconds);
      if (&step == &steps.back()) break;
      Buffer& between = plan_.buffers[step.writes[0]];
      between.base = ~static_cast<int>(layers.size() - 1);
      layer.pixel_bytes = between.bytes / layer.banding.pixels;
    }
    joined.writes = steps.back().writes, joined.overwritable = steps.back().overwritable;
    joined.instruction = steps.back().instruction, joined.position = steps.back().position;
    joined.body = JoinedLayers(std::move(layers), joined, settings_);
    joined.scratch_buffer = static_cast<int>(plan_.buffers.size());
    plan_.buffers.push_back(
        {checked_multiply(joined.scratch_bytes, settings_.parallelism.threads)});
    return joined;
  }

 private:
  // Whether the last of the steps can and should take its image in bands from the one before.
  bool can_link(std::span<const Step> steps) const {
    const Step &maker = steps.end()[-2], &reader = steps.back();
    if (!maker.banding || !reader.banding || maker.writes != std::vector{reader.banding->image})
      return false;
    const Buffer& between = plan_.buffers[maker.writes[0]];
    if (between.base != kArenaBase || uses_[maker.writes[0]] != 2 || !maker.banding->is_dense ||
        maker.banding->pixels != reader.banding->image_pixels) {
      return false;
    }
    int64_t weight_bytes = 0;
    for (const Step& step : steps) weight_bytes += step.banding->weight_bytes;
    const Banding& sliding = *(reader.banding->needs ? reader : maker).banding;
    const int threads = settings_.parallelism.threads;
    const auto cache = static_cast<double>(settings_.cache_bytes);
    // A layer that has joined in front saves more than the one behind it could lose.
    const bool spills = steps.size() > 2 || between.bytes > kSpillingShare * cache * threads;
    return spills && weight_bytes <= kWeightShare * cache &&
           sliding.pixels >=
               threads * std::max(kLeastLinesPerTask * sliding.line, kLeastBandPixels);
  }

  Plan& plan_;
  const PlanSettings& settings_;
  std::vector<int> uses_;
};

}  // namespace

Pixels slide_band(std::byte* band, int64_t size, Pixels held, Pixels wanted) {
  const int64_t kept = std::min(held.end, wanted.end) - wanted.first;
  if (kept <= 0 || wanted.first < held.first) return wanted;
  std::memmove(band, band + (wanted.first - held.first) * size, kept * size);
  return {wanted.first + kept, wanted.end};
}

void join_layers(Plan& plan, const PlanSettings& settings) {
  Joiner joiner(plan, settings);
  std::vector<Step> steps;
  for (size_t first = 0, count; first < plan.steps.size(); first += count) {
    count = joiner.chain_at(first);
    steps.push_back(count > 1 ? joiner.join(std::span(plan.steps).subspan(first, count))
                              : std::move(plan.steps[first]));
    steps.back().banding.reset();
  }
  plan.steps = std::move(steps);
}

}  // namespace ep
