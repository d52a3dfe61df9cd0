// Winograd's algorithm for 3x3 convolutions: tiles of the image become points, each point is a
// matrix product on oneDNN, and the products become tiles of the result.
#include <cmath>
#include <cstring>

#include "kernels/gemm/tiling.h"
#include "kernels/image/conv.h"

namespace ep {
namespace {

// With fewer channels the transforms cost more than the products save.
constexpr int64_t kLeastChannels = 16;
// With fewer tiles the weights cost more to fetch or transform than the products save.
constexpr int64_t kLeastTiles = 16;
// Transformed weights are up to four times as large. Past this size they are not kept, but made
// in cache as they are needed, which reads less memory too.
constexpr int64_t kMostKeptBytes = 3 << 20;
// A task takes a block of tiles whose points fill about half of the second-level cache.
constexpr int64_t kPointBytes = 256 << 10;
constexpr int64_t kLeastBlock = 24;
constexpr int64_t kMostBlock = 96;
constexpr int64_t kMostPoints = 36;
// Floats between the points' matrices, which would otherwise compete for one set of the cache.
constexpr int64_t kStagger = 16;

// The side of an output tile, or 0 to convolve directly.
int choose_tile(const Window& window, const WeightLayout& packing, int64_t images) {
  const auto& [depth, height, width] = window.axes;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (window.rank != 2 || !fits(height) || !fits(width) ||
      packing.format.arithmetic != Arithmetic::F32 ||
      std::min(packing.depth / 9, packing.columns) < kLeastChannels) {
    return 0;
  }
  for (const int m : {4, 2}) {
    const int64_t tiles = ceil_div(height.output, m) * ceil_div(width.output, m);
    const bool saves = 3 * tiles * (m + 2) * (m + 2) < 2 * 9 * window.pixels();
    if (saves && images * tiles >= kLeastTiles) return m;
  }
  return 0;
}

const float* taps_of(const Weight& direct, int64_t panel) {
  return reinterpret_cast<const float*>(direct.storage.data() +
                                        panel * direct.packing.panel_bytes());
}

// A denormal made from tiny weights would slow the products.
void transform_row(int m, int y, const float* taps, int64_t count, float* points, int64_t pitch) {
  const DenormalScope flush(true);
  simd::winograd_filters(m, y, taps, count, points, pitch);
}

// [panel][point][channels][block], so that a task's columns are one stack of matrices.
std::shared_ptr<const Weight> transform_weights(int m, const Weight& direct) {
  const int64_t n = m + 2, channels = direct.packing.depth / 9, block = direct.packing.format.block;
  const WeightLayout panel{direct.packing.format, channels, block};
  Block storage(panel.bytes() * n * n * direct.packing.panels());
  const int64_t pitch = panel.bytes() / sizeof(float), count = channels * block;
  for (int64_t p = 0; p < direct.packing.panels(); ++p) {
    float* out = reinterpret_cast<float*>(storage.data()) + p * n * n * pitch;
    for (int y = 0; y < n; ++y)
      transform_row(m, y, taps_of(direct, p), count, out + y * n * pitch, pitch);
    for (int point = 0; point < n * n; ++point)
      std::fill(out + point * pitch + count, out + (point + 1) * pitch, 0.0f);
  }
  return std::make_shared<Weight>(panel, std::move(storage));
}

std::shared_ptr<const Weight> winograd_weights(int m, ConvWeights& weights) {
  std::unique_lock lock(cache_mutex());
  auto& held = weights.winograd[m == 4];
  if (held) return held;
  lock.unlock();
  auto made = transform_weights(m, *weights.packed);
  lock.lock();
  return held ? held : held = made;
}

class Winograd {
 public:
  Winograd(Planner& planner, Step& step, int m, const Window& window, const Tensor& image,
           ConvWeights& weights, Epilogue& epilogue);

  int64_t tasks() const { return ceil_div(tiles_, block_) * column_groups_; }
  void operator()(const Task& task) const;

 private:
  struct Place {
    int64_t image, y, x;  // of a tile's first output pixel
  };
  Place place_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * m_, tile % across_ * m_};
  }
  const float* input_pixel(const Task& task, int64_t image, int64_t y, int64_t x) const;
  void multiply(const Task& task, int64_t count, int64_t panel) const;
  void store_tile(const Task& task, int64_t tile, const float* points, int64_t column,
                  int64_t columns, float* const* pixels) const;
  void store_row(const Task& task, int64_t tile, int64_t count, const float* points, int64_t column,
                 int64_t columns) const;

  int m_;
  WindowAxis height_, width_;
  Ref image_;
  Dims strides_;
  const Weight& direct_;
  std::shared_ptr<const Weight> weights_;
  int64_t channels_, across_, down_, tiles_, block_, column_groups_;
  int64_t in_pitch_, out_pitch_;  // from one point's matrix to the next
  Finishing finishing_;
  std::optional<TileSink> sink_;
  std::shared_ptr<const OneDnnTile> whole_, last_;
  int64_t zeros_, inputs_, products_, pixels_, row_of_points_ = 0, scratchpad_ = 0;
};

Winograd::Winograd(Planner& planner, Step& step, int m, const Window& window, const Tensor& image,
                   ConvWeights& weights, Epilogue& epilogue)
    : m_(m),
      height_(window.axes[1]),
      width_(window.axes[2]),
      image_(planner.read(step, image)),
      strides_(image.strides),
      direct_(*weights.packed),
      channels_(image.shape[1]),
      across_(ceil_div(width_.output, m)),
      down_(ceil_div(height_.output, m)),
      tiles_(image.shape[0] * across_ * down_) {
  const int64_t points = (m + 2) * (m + 2), panels = direct_.packing.panels();
  const int64_t panel = direct_.packing.format.block, threads = planner.threads();
  const bool keeps =
      points * channels_ * panels * panel * 4 <= kMostKeptBytes || panel != simd::streamed_panel();
  if (keeps) weights_ = winograd_weights(m, weights);
  // Each block of tiles reads all the weights, and each group of columns transforms its block
  // again.
  const int64_t fitting = std::clamp(kPointBytes / (points * channels_ * 4),
                                     keeps ? kLeastBlock : 2 * kLeastBlock, kMostBlock);
  int64_t blocks = std::max<int64_t>(1, (tiles_ + fitting / 2) / fitting);
  if (blocks > threads) blocks = round_up(blocks, threads);
  block_ = std::min(tiles_, ceil_div(tiles_, blocks));
  column_groups_ = std::min(panels, ceil_div(threads, ceil_div(tiles_, block_)));

  in_pitch_ = round_up(block_ * channels_, 32) + kStagger;
  out_pitch_ = round_up(block_ * panel, 32) + kStagger;
  const auto product = [&](int64_t rows) {
    return OneDnnTile::get({direct_.packing.format, rows, channels_, panel, channels_, panel,
                            points, in_pitch_, out_pitch_});
  };
  if (!keeps) {
    row_of_points_ = step.reserve((m + 2) * (channels_ * panel + kStagger) * sizeof(float));
  } else if (!should_stream(weights_->packing, points * panels, block_)) {
    whole_ = product(block_);
    last_ = tiles_ % block_ ? product(tiles_ % block_) : whole_;
    scratchpad_ = step.reserve(std::max(whole_->scratchpad_bytes(), last_->scratchpad_bytes()));
  }

  finishing_ = epilogue.take_finishing(step);
  sink_ = epilogue.bind(step, 0);
  zeros_ = step.reserve(channels_ * sizeof(float));
  inputs_ = step.reserve(points * in_pitch_ * sizeof(float));
  products_ = step.reserve(points * out_pitch_ * sizeof(float));
  pixels_ = step.reserve(m * m * block_ * panel * sizeof(float));
  step.kernel = OneDnnTile::kernel_name(std::string(m == 2 ? "winograd2+" : "winograd4+") +
                                        (whole_ ? whole_->kernel() : kStreamedKernel));
  step.flops =
      2.0 * image.shape[0] * window.pixels() * direct_.packing.depth * direct_.packing.columns;
}

const float* Winograd::input_pixel(const Task& task, int64_t image, int64_t y, int64_t x) const {
  y -= height_.pad_begin, x -= width_.pad_begin;
  if (y < 0 || y >= height_.input || x < 0 || x >= width_.input) return task.scratch<float>(zeros_);
  return task.data<float>(image_) + image * strides_[0] + y * strides_[2] + x * strides_[3];
}

void Winograd::store_tile(const Task& task, int64_t tile, const float* points, int64_t column,
                          int64_t columns, float* const* pixels) const {
  const simd::BiasClip finish = finishing_.at(task, column);
  if (simd::winograd_output(m_, points, out_pitch_, columns, finish, pixels)) return;
  // The transforms smear an infinity or a NaN over the tile, so convolve it directly.
  const Place place = place_of(tile);
  const int64_t panel = direct_.packing.format.block;
  const float* weights = taps_of(direct_, column / panel);
  for (int i = 0; i < m_ * m_; ++i) {
    if (!pixels[i]) continue;
    float sums[64] = {}, tap_sums[64];
    for (int tap = 0; tap < 9; ++tap) {
      simd::weigh_rows(
          input_pixel(task, place.image, place.y + i / m_ + tap / 3, place.x + i % m_ + tap % 3),
          weights + tap * channels_ * panel, panel, channels_, columns, tap_sums);
      simd::accumulate(sums, tap_sums, columns, 1, 1);
    }
    for (int64_t c = 0; c < columns; ++c) {
      pixels[i][c] =
          std::clamp(sums[c] + (finish.bias ? finish.bias[c] : 0), finish.low, finish.high);
    }
  }
}

// Stores `count` tiles that lie side by side.
void Winograd::store_row(const Task& task, int64_t tile, int64_t count, const float* points,
                         int64_t column, int64_t columns) const {
  const Place place = place_of(tile);
  const int64_t rows = std::min<int64_t>(m_, height_.output - place.y);
  const int64_t length = std::min(count * m_, width_.output - place.x),
                pitch = sink_->pitch(columns);
  const auto region = [&](int64_t y) {
    return Region{(place.image * height_.output + place.y + y) * width_.output + place.x, length,
                  column, columns};
  };
  float* lines[4];
  for (int64_t y = 0; y < rows; ++y) {
    lines[y] = sink_->target(task, region(y), task.scratch<float>(pixels_) + y * length * columns);
  }
  for (int64_t i = 0; i < count; ++i) {
    float* pixels[16] = {};
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < m_ && i * m_ + x < length; ++x) {
        pixels[y * m_ + x] = lines[y] + (i * m_ + x) * pitch;
      }
    }
    store_tile(task, tile + i, points + i * direct_.packing.format.block, column, columns, pixels);
  }
  for (int64_t y = 0; y < rows; ++y) sink_->commit(task, region(y), lines[y]);
}

// One product for each point, of `count` tiles with one panel of the weights.
void Winograd::multiply(const Task& task, int64_t count, int64_t panel) const {
  const int64_t n = m_ + 2, columns = direct_.packing.format.block, size = channels_ * columns;
  const int64_t pitch = weights_ ? weights_->packing.bytes() / sizeof(float) : size + kStagger;
  const float* kept =
      weights_ ? reinterpret_cast<const float*>(weights_->storage.data()) + panel * n * n * pitch
               : nullptr;
  float *inputs = task.scratch<float>(inputs_), *products = task.scratch<float>(products_);
  if (whole_) {
    return (count == block_ ? whole_ : last_)
        ->run(inputs, kept, nullptr, products, task.scratch(scratchpad_));
  }
  float* row = task.scratch<float>(row_of_points_);
  for (int64_t i = 0; i < n * n; ++i) {
    if (!kept && i % n == 0)
      transform_row(m_, static_cast<int>(i / n), taps_of(direct_, panel), size, row, pitch);
    // The last nine products fetch the next panel's nine taps.
    const int64_t tap = i - (n * n - 9);
    const float* next = kept ? nullptr : tap < 0 ? row : taps_of(direct_, panel + 1) + tap * size;
    simd::stream_product({count, channels_, columns, inputs + i * in_pitch_, channels_,
                          kept ? kept + i * pitch : row + i % n * pitch, pitch,
                          products + i * out_pitch_, columns, next},
                         {});
  }
}

void Winograd::operator()(const Task& task) const {
  const int64_t first = task.index / column_groups_ * block_, group = task.index % column_groups_;
  const int64_t count = std::min(block_, tiles_ - first), n = m_ + 2;
  float *inputs = task.scratch<float>(inputs_), *products = task.scratch<float>(products_);
  std::fill_n(task.scratch<float>(zeros_), channels_, 0.0f);
  for (int64_t i = 0; i < count; ++i) {
    const Place place = place_of(first + i);
    const float* pixels[kMostPoints];
    for (int y = 0; y < n; ++y) {
      for (int x = 0; x < n; ++x)
        pixels[y * n + x] = input_pixel(task, place.image, place.y + y, place.x + x);
    }
    simd::winograd_input(m_, pixels, channels_, inputs + i * channels_, in_pitch_);
  }
  const int64_t panels = direct_.packing.panels(), panel = direct_.packing.format.block;
  for (int64_t p = panels * group / column_groups_; p < panels * (group + 1) / column_groups_;
       ++p) {
    multiply(task, count, p);
    for (int64_t i = 0, length; i < count; i += length) {
      length = std::min(count - i, across_ - (first + i) % across_);
      store_row(task, first + i, length, products + i * panel, p * panel,
                std::min(panel, direct_.packing.columns - p * panel));
    }
  }
}

}  // namespace

bool plan_winograd(Planner& planner, const Window& window, const Tensor& image,
                   ConvWeights& weights, Epilogue& epilogue) {
  const int m =
      image.count() > 0 ? choose_tile(window, weights.packed->packing, image.shape[0]) : 0;
  if (m == 0) return false;
  Step step;
  Winograd winograd(planner, step, m, window, image, weights, epilogue);
  const int64_t tasks = winograd.tasks();
  planner.emit(std::move(step), tasks, std::move(winograd));
  return true;
}

}  // namespace ep
