// Winograd's algorithm for 3x3 convolutions: tiles of the image become points, each point is a
// matrix product, and the products become tiles of the result.
//
// The transforms spread the rounding of a tile's largest input over all its results. So a tile in
// which one window is far fainter than the rest, beside an outlier or in a hole, is summed
// directly.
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
constexpr int64_t kLeastBlock = 24;
constexpr int64_t kMostBlock = 96;
constexpr int kMostPoints = 36, kMostPixels = 16, kTaps = 9;
// Floats between the points' matrices, which would otherwise compete for one set of the cache.
constexpr int64_t kStagger = 16;
constexpr int64_t kFloat = sizeof(float);

// The side of an output tile, or 0 to convolve directly.
int choose_tile(const Window& window, const WeightLayout& filters, int64_t images) {
  const auto& [depth, height, width] = window.axes;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (window.rank != 2 || !fits(height) || !fits(width) || filters.matrices > 1 ||
      filters.type != DType::F32 || filters.rounded ||
      std::min({filters.depth / kTaps, filters.columns, filters.block}) < kLeastChannels) {
    return 0;
  }
  for (const int m : {4, 2}) {
    const int64_t tiles = ceil_div(height.output, m) * ceil_div(width.output, m);
    const bool saves = 3 * tiles * (m + 2) * (m + 2) < 2 * kTaps * window.pixels();
    if (saves && images * tiles >= kLeastTiles) return m;
  }
  return 0;
}

const std::byte* bytes(const float* floats) { return reinterpret_cast<const std::byte*>(floats); }

// The filters at each point, one matrix of [channels][block] for each panel of them.
class PointFilters {
 public:
  struct Matrix {
    const float* data;
    const float* next;  // what to fetch while it is in use
  };

  PointFilters(int m, const Weight& direct)
      : m_(m), direct_(direct), size_(direct.layout.depth / kTaps * direct.layout.block) {}
  virtual ~PointFilters() = default;

  // To be called for a panel's points in order.
  virtual Matrix at(const Task& task, int64_t panel, int point) const = 0;

  const float* taps(int64_t panel) const {
    return reinterpret_cast<const float*>(direct_.data + panel * direct_.layout.panel_bytes());
  }

 protected:
  int side() const { return m_ + 2; }
  void transform_row(int64_t panel, int y, float* points, int64_t pitch) const {
    const DenormalScope flush(true);  // a denormal made from tiny weights would slow the products
    simd::winograd_filters(m_, y, taps(panel), size_, points, pitch);
  }

  int m_;
  const Weight& direct_;
  int64_t size_;
};

// Transformed once, and kept for as long as a plan holds them.
class KeptFilters final : public PointFilters {
 public:
  static WeightLayout layout(int m, const WeightLayout& direct) {
    return {DType::F32, direct.panels() * (m + 2) * (m + 2), direct.depth / kTaps, direct.block,
            direct.block};
  }

  KeptFilters(Step& step, int m, const Weight& direct) : PointFilters(m, direct) {
    points_ = WeightStore::instance().derive(direct, layout(m, direct.layout), [&](std::byte* out) {
      for (int64_t row = 0; row < direct.layout.panels() * side(); ++row) {
        transform_row(row / side(), static_cast<int>(row % side()),
                      reinterpret_cast<float*>(out) + row * side() * size_, size_);
      }
    });
    step.held.push_back({points_, points_->layout.bytes()});
  }

  Matrix at(const Task&, int64_t panel, int point) const override {
    const float* data =
        reinterpret_cast<const float*>(points_->data) + (panel * side() * side() + point) * size_;
    return {data, data + size_};
  }

 private:
  std::shared_ptr<const Weight> points_;
};

// Transformed in each task's cache, a row of points at a time.
class FreshFilters final : public PointFilters {
 public:
  FreshFilters(Step& step, int m, const Weight& direct)
      : PointFilters(m, direct), row_(step.reserve(side() * (size_ + kStagger) * kFloat)) {}

  Matrix at(const Task& task, int64_t panel, int point) const override {
    float* row = task.scratch<float>(row_);
    if (point % side() == 0) transform_row(panel, point / side(), row, size_ + kStagger);
    // The last nine products fetch the next panel's nine taps.
    const int tap = point - (side() * side() - kTaps);
    return {row + point % side() * (size_ + kStagger),
            tap < 0 ? nullptr : taps(panel + 1) + tap * size_};
  }

 private:
  int64_t row_;
};

class Winograd {
 public:
  Winograd(Planner& planner, Step& step, int m, const Window& window, const Tensor& image,
           const Weight& filters, Epilogue& epilogue);

  int64_t tasks() const { return ceil_div(tiles_, block_) * column_groups_; }
  void operator()(const Task& task) const;

 private:
  struct Place {
    int64_t image, y, x;  // of a tile's first output pixel
  };

  Place place_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * m_, tile % across_ * m_};
  }
  int64_t columns_of(int64_t panel) const {
    return std::min(layout_.block, layout_.columns - panel * layout_.block);
  }
  const float* input_pixel(const Task& task, int64_t image, int64_t y, int64_t x) const;
  bool transform_tile(const Task& task, int64_t tile, float* points) const;
  void multiply(const Task& task, int64_t count, int64_t panel) const;
  void sum_directly(const Task& task, int64_t tile, int64_t panel, const simd::BiasClip& finish,
                    float* const* pixels) const;
  void store_row(const Task& task, int64_t first, int64_t index, int64_t count,
                 int64_t panel) const;

  int m_;
  WindowAxis height_, width_;
  Ref image_;
  Dims strides_;
  WeightLayout layout_;
  std::shared_ptr<const PointFilters> filters_;
  int64_t channels_, across_, down_, tiles_, block_, column_groups_;
  int64_t in_pitch_, out_pitch_;  // from one point's matrix to the next
  Finishing finishing_;
  std::optional<TileSink> sink_;
  int64_t zeros_, inputs_, products_, pixels_, even_, windows_;
};

Winograd::Winograd(Planner& planner, Step& step, int m, const Window& window, const Tensor& image,
                   const Weight& filters, Epilogue& epilogue)
    : m_(m),
      height_(window.axes[1]),
      width_(window.axes[2]),
      image_(planner.read(step, image)),
      strides_(image.strides),
      layout_(filters.layout),
      channels_(image.shape[1]),
      across_(ceil_div(width_.output, m)),
      down_(ceil_div(height_.output, m)),
      tiles_(image.shape[0] * across_ * down_) {
  const int64_t points = (m + 2) * (m + 2), threads = planner.threads();
  const bool keeps = KeptFilters::layout(m, layout_).bytes() <= kMostKeptBytes;
  if (keeps) filters_ = std::make_shared<KeptFilters>(step, m, filters);
  if (!keeps) filters_ = std::make_shared<FreshFilters>(step, m, filters);
  // A task takes a block of tiles whose points stay in cache. Each block reads all the weights, and
  // each group of columns transforms its block again.
  const int64_t cache = std::clamp<int64_t>(planner.tuning().l2 / 2, 256 << 10, 512 << 10);
  const int64_t fitting = std::clamp(cache / (points * channels_ * kFloat),
                                     keeps ? kLeastBlock : 2 * kLeastBlock, kMostBlock);
  int64_t blocks = std::max<int64_t>(1, (tiles_ + fitting / 2) / fitting);
  if (blocks > threads) blocks = round_up(blocks, threads);
  block_ = ceil_div(tiles_, blocks);
  column_groups_ = std::min(layout_.panels(), ceil_div(threads, ceil_div(tiles_, block_)));
  in_pitch_ = round_up(block_ * channels_, 32) + kStagger;
  out_pitch_ = round_up(block_ * layout_.block, 32) + kStagger;

  finishing_ = epilogue.take_finishing(step, Fuses::BiasClip);
  sink_ = epilogue.bind(step, 0);
  zeros_ = step.reserve(channels_ * kFloat);
  inputs_ = step.reserve(points * in_pitch_ * kFloat);
  products_ = step.reserve(points * out_pitch_ * kFloat);
  pixels_ = step.reserve(m * m * block_ * layout_.block * kFloat);
  even_ = step.reserve(block_ * sizeof(bool));
  windows_ = step.reserve(m * m * layout_.depth * kFloat);
  step.kernel = m == 2 ? "winograd2" : "winograd4";
  step.flops = 2.0 * image.shape[0] * window.pixels() * layout_.depth * layout_.columns;
}

const float* Winograd::input_pixel(const Task& task, int64_t image, int64_t y, int64_t x) const {
  y -= height_.pad_begin, x -= width_.pad_begin;
  if (y < 0 || y >= height_.input || x < 0 || x >= width_.input) return task.scratch<float>(zeros_);
  return task.data<float>(image_) + image * strides_[0] + y * strides_[2] + x * strides_[3];
}

// Returns false if the tile must be summed directly.
bool Winograd::transform_tile(const Task& task, int64_t tile, float* points) const {
  const Place place = place_of(tile);
  const int n = m_ + 2;
  const float* pixels[kMostPoints];
  for (int y = 0; y < n; ++y) {
    for (int x = 0; x < n; ++x)
      pixels[y * n + x] = input_pixel(task, place.image, place.y + y, place.x + x);
  }
  const auto wanted = [&](const WindowAxis& axis, int64_t at) {
    return static_cast<int>(std::min<int64_t>(m_, axis.output - at));
  };
  return simd::winograd_input(m_, pixels, channels_, wanted(height_, place.y),
                              wanted(width_, place.x), points, in_pitch_);
}

// One product for each point, of `count` tiles with one panel of the filters.
void Winograd::multiply(const Task& task, int64_t count, int64_t panel) const {
  const int64_t row_bytes = layout_.block * kFloat;
  for (int point = 0; point < (m_ + 2) * (m_ + 2); ++point) {
    const PointFilters::Matrix filters = filters_->at(task, panel, point);
    simd::multiply_floats(
        {count, channels_, columns_of(panel), task.scratch(inputs_ + point * in_pitch_ * kFloat),
         channels_ * kFloat, bytes(filters.data), layout_.block, row_bytes, channels_ * row_bytes,
         task.scratch(products_ + point * out_pitch_ * kFloat), row_bytes, bytes(filters.next)},
        {});
  }
}

void Winograd::sum_directly(const Task& task, int64_t tile, int64_t panel,
                            const simd::BiasClip& finish, float* const* pixels) const {
  const Place place = place_of(tile);
  float *window = task.scratch<float>(windows_), *targets[kMostPixels];
  int count = 0;
  for (int i = 0; i < m_ * m_; ++i) {
    if (!pixels[i]) continue;
    targets[count++] = pixels[i];
    for (int tap = 0; tap < kTaps; ++tap) {
      window = std::copy_n(
          input_pixel(task, place.image, place.y + i / m_ + tap / 3, place.x + i % m_ + tap % 3),
          channels_, window);
    }
  }
  float sums[kMostPixels][64];
  simd::multiply_floats(
      {count, layout_.depth, columns_of(panel), task.scratch(windows_), layout_.depth * kFloat,
       bytes(filters_->taps(panel)), layout_.block, layout_.block * kFloat, layout_.panel_bytes(),
       reinterpret_cast<std::byte*>(sums), sizeof sums[0]},
      finish);
  for (int i = 0; i < count; ++i) std::copy_n(sums[i], columns_of(panel), targets[i]);
}

// Stores `count` tiles that lie side by side, from `index` on in the block that starts at `first`.
void Winograd::store_row(const Task& task, int64_t first, int64_t index, int64_t count,
                         int64_t panel) const {
  const Place place = place_of(first + index);
  const int64_t rows = std::min<int64_t>(m_, height_.output - place.y),
                length = std::min(count * m_, width_.output - place.x);
  const int64_t columns = columns_of(panel), pitch = sink_->pitch(columns);
  const auto region = [&](int64_t y) {
    return Region{(place.image * height_.output + place.y + y) * width_.output + place.x, length,
                  panel * layout_.block, columns};
  };
  const simd::BiasClip finish = finishing_.at(task, region(0)).finish;
  float* lines[4];
  for (int64_t y = 0; y < rows; ++y) {
    lines[y] = sink_->target(task, region(y), task.scratch<float>(pixels_) + y * length * columns);
  }
  for (int64_t i = 0; i < count; ++i) {
    float* pixels[kMostPixels] = {};
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < m_ && i * m_ + x < length; ++x)
        pixels[y * m_ + x] = lines[y] + (i * m_ + x) * pitch;
    }
    const float* points = task.scratch<float>(products_) + (index + i) * layout_.block;
    // The transforms also smear an infinity or a NaN of the filters' over the tile.
    if (!task.scratch<bool>(even_)[index + i] ||
        !simd::winograd_output(m_, points, out_pitch_, columns, finish, pixels)) {
      sum_directly(task, first + index + i, panel, finish, pixels);
    }
  }
  for (int64_t y = 0; y < rows; ++y) sink_->commit(task, region(y), lines[y]);
}

void Winograd::operator()(const Task& task) const {
  const int64_t first = task.index / column_groups_ * block_, group = task.index % column_groups_;
  const int64_t count = std::min(block_, tiles_ - first), panels = layout_.panels();
  std::fill_n(task.scratch<float>(zeros_), channels_, 0.0f);
  for (int64_t i = 0; i < count; ++i) {
    task.scratch<bool>(even_)[i] =
        transform_tile(task, first + i, task.scratch<float>(inputs_) + i * channels_);
  }
  for (int64_t panel = panels * group / column_groups_;
       panel < panels * (group + 1) / column_groups_; ++panel) {
    multiply(task, count, panel);
    for (int64_t i = 0, length; i < count; i += length) {
      length = std::min(count - i, across_ - (first + i) % across_);
      store_row(task, first, i, length, panel);
    }
  }
}

}  // namespace

bool plan_winograd(Planner& planner, const Window& window, const Tensor& image,
                   const Weight& filters, Epilogue& epilogue) {
  const bool is_allowed = planner.settings().winograd && planner.tuning().forced_kernel.empty();
  const int m =
      is_allowed && image.count() > 0 ? choose_tile(window, filters.layout, image.shape[0]) : 0;
  if (m == 0) return false;
  Step step;
  Winograd winograd(planner, step, m, window, image, filters, epilogue);
  const int64_t tasks = winograd.tasks();
  planner.emit(std::move(step), tasks, std::move(winograd));
  return true;
}

}  // namespace ep
