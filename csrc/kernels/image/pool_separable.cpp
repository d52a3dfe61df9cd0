#include <cstring>

#include "kernels/image/pool.h"

namespace ep {
namespace {

// A band of half-pooled rows stays in the first-level cache.
constexpr int64_t kBandBytes = 16384;
// Half a vector of AVX-512: from here on, a vector for each pixel is well used.
constexpr int64_t kWideBytes = 32;
// Up to 3x3, a second pass costs more than the taps that it saves.
constexpr int64_t kFewTaps = 9;
// Finding the edges of each channel costs more than turning so few pixels to channels-last.
constexpr int64_t kSmallPlane = 400;

// The image is read as rows of pixels of `channels` elements, which is 1 if it is row-major.
class SeparablePool {
 public:
  SeparablePool(Planner& planner, Step& step, const Tensor& x, const Tensor& y, int64_t channels,
                const Window& window, Pooling pooling)
      : pooling_(pooling),
        type_(x.type),
        bytes_(size_of(x.type)),
        channels_(channels),
        width_(window.axes[2]),
        rows_(y.count() / (width_.output * channels)),
        down_(walk_down(planner, step, x, window, channels)),
        to_(planner.write(step, y)) {
    const int64_t pixels = std::max(kBandBytes / (channels * bytes_), 4 * width_.extent());
    across_ = ceil_div(width_.output, ceil_div(pixels, width_.stride));
    stretch_ = ceil_div(width_.output, across_);
    across_ = ceil_div(width_.output, stretch_);
    pitch_ = round_up(span(stretch_) * channels, kCacheLine / bytes_);
    height_ = std::clamp<int64_t>(kBandBytes / (pitch_ * bytes_), 1, rows_);
    band_ = step.reserve(height_ * pitch_ * bytes_);
    offsets_ = step.reserve(width_.kernel * sizeof(int64_t));
    const int64_t taps_down = std::min(window.axes[0].kernel, window.axes[0].input) *
                              std::min(window.axes[1].kernel, window.axes[1].input);
    weights_ = step.reserve(std::max(taps_down, width_.kernel) * sizeof(float));
    unit_cost_ = 0.5 * height_ * pitch_ * (taps_down + ceil_div(width_.kernel, width_.stride));
  }

  int64_t units() const { return ceil_div(rows_, height_) * across_; }
  double unit_cost() const { return unit_cost_; }

  void operator()(const Task& task, int64_t begin, int64_t end) const {
    for (int64_t tap = 0; tap < width_.kernel; ++tap) {
      task.scratch<int64_t>(offsets_)[tap] = tap * width_.dilation * channels_;
    }
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t top = unit / across_ * height_, left = unit % across_ * stretch_;
      const Region region{top, std::min(height_, rows_ - top), left,
                          std::min(stretch_, width_.output - left)};
      std::byte* out = task.data(to_) + (top * width_.output + left) * channels_ * bytes_;
      pool_down(task, region);
      pool_along(task, region, out);
      if (pooling_.averages) correct_edges(region, reinterpret_cast<float*>(out));
    }
  }

 private:
  // Each whole row is one pixel of an image with an axis fewer.
  static WindowWalk walk_down(Planner& planner, Step& step, Tensor x, const Window& window,
                              int64_t channels) {
    Window down{{WindowAxis(), window.axes[0], window.axes[1]}, 2};
    auto& [_, depth, height] = down.axes;
    const int64_t row = window.axes[2].input * channels;
    if (window.rank == 1) height.input = height.output = x.count() / row;
    x.shape = {x.count() / (depth.input * height.input * row), row, depth.input, height.input};
    x.strides = dense_strides(x.shape, channels_last(4));
    return {planner, step, down, x};
  }

  // The input pixels that so many windows cover.
  int64_t span(int64_t windows) const { return (windows - 1) * width_.stride + width_.extent(); }

  void fill_pad(std::byte* first, int64_t rows, int64_t pixels) const {
    const float neutral = pooling_.averages ? 0 : -simd::kInfinity;
    const uint8_t lowest = type_ == DType::I8 ? 0x80 : 0;
    const void* value = type_ == DType::F32 ? static_cast<const void*>(&neutral) : &lowest;
    simd::copy_block({first, pitch_, 1}, {static_cast<const std::byte*>(value), 0, 0}, rows,
                     pixels * channels_, bytes_);
  }

  void pool_down(const Task& task, const Region& region) const {
    const int64_t start = width_.start(region.column), end = start + span(region.columns);
    const int64_t low = std::max<int64_t>(start, 0), high = std::min(end, width_.input);
    const int64_t pixel_bytes = channels_ * bytes_;
    std::byte* band = task.scratch(band_);
    fill_pad(band, region.rows, low - start);
    fill_pad(band + (high - start) * pixel_bytes, region.rows, end - high);
    down_.walk(task, region.row, region.rows, [&](int64_t row, int64_t apart, simd::PixelRun& run) {
      run.source = static_cast<const std::byte*>(run.source) + low * pixel_bytes;
      run.channels = (high - low) * channels_;
      run.out = band + (row - region.row) * pitch_ * bytes_ + (low - start) * pixel_bytes;
      run.out_step = apart * pitch_;
      pooling_.pool(run, type_, down_.window(), row, task.scratch<float>(weights_));
    });
  }

  void pool_along(const Task& task, const Region& region, std::byte* out) const {
    float* weights = task.scratch<float>(weights_);
    std::fill_n(weights, width_.kernel, 1.0f / static_cast<float>(width_.kernel));
    const auto pool = [&](const std::byte* from, int64_t from_step, int64_t count, int64_t elements,
                          std::byte* to, int64_t to_step) {
      const simd::PixelRun run{
          from, from_step, task.scratch<int64_t>(offsets_), width_.kernel, count, elements,
          to,   to_step};
      pooling_.averages ? simd::weigh_taps(run, weights) : simd::max_pool(run, type_);
    };
    std::byte* band = task.scratch(band_);
    const int64_t out_pitch = width_.output * channels_, step = width_.stride * channels_;
    if (width_.stride == 1) {
      return pool(band, pitch_, region.rows, region.columns * channels_, out, out_pitch);
    }
    // Where the windows lie close, it is quicker to pool at every place, and then to pick.
    const bool picks = step * bytes_ < kWideBytes;
    if (picks)
      pool(band, pitch_, region.rows, (region.columns - 1) * step + channels_, band, pitch_);
    if (picks && channels_ == 1) {
      return simd::copy_block({out, out_pitch, 1}, {band, pitch_, step}, region.rows,
                              region.columns, bytes_);
    }
    for (int64_t row = 0; row < region.rows; ++row) {
      const std::byte* from = band + row * pitch_ * bytes_;
      std::byte* to = out + row * out_pitch * bytes_;
      picks
          ? simd::copy_block({to, channels_, 1}, {from, step, 1}, region.columns, channels_, bytes_)
          : pool(from, step, region.columns, channels_, to, channels_);
    }
  }

  // Every window has been divided by its whole width, which is too much at either end of a row.
  void correct_edges(const Region& region, float* out) const {
    const auto correct = [&](int64_t i) {
      const auto [first, last] = width_.taps(region.column + i);
      if (last - first == width_.kernel) return false;
      const float factor = static_cast<float>(width_.kernel) /
                           static_cast<float>(pooling_.divisor(width_, region.column + i));
      for (int64_t row = 0; row < region.rows; ++row) {
        float* pixel = out + (row * width_.output + i) * channels_;
        for (int64_t c = 0; c < channels_; ++c) pixel[c] *= factor;
      }
      return true;
    };
    int64_t left = 0, right = region.columns - 1;
    while (left <= right && correct(left)) ++left;
    while (right > left && correct(right)) --right;
  }

  Pooling pooling_;
  DType type_;
  int64_t bytes_, channels_;
  WindowAxis width_;
  int64_t rows_;  // of the result
  WindowWalk down_;
  Ref to_;
  int64_t stretch_, across_, height_, pitch_;  // a band's windows in a row, and so on
  int64_t band_, offsets_, weights_;
  double unit_cost_;
};

}  // namespace

bool suits_separable_pool(Tensor x, Window window) {
  drop_unit_axes(window, x);
  const WindowAxis& width = window.axes[2];
  // The band holds the pads, so they must not dwarf the row.
  if (x.count() == 0 || window.pixels() == 0 || width.extent() > 4 * width.input ||
      may_have_empty_windows(window)) {
    return false;
  }
  const bool is_planar = has_planes(x);
  const bool has_wide_pixels = x.shape[1] * size_of(x.type) >= kWideBytes;
  const bool has_short_rows = width.input * size_of(x.type) <= kWideBytes;
  const bool saves_taps =
      window.taps() > kFewTaps && window.taps() > width.kernel && width.stride < width.kernel;
  const bool suits_pixels = !saves_taps && (!is_planar || element_count(x.shape, 2) <= kSmallPlane);
  return !has_wide_pixels || !(suits_pixels || (is_planar && has_short_rows));
}

void plan_separable_pool(Planner& planner, Tensor x, int result, Window window, Pooling pooling) {
  const Dims shape = window.output_shape(x.shape[0], x.shape[1]);
  drop_unit_axes(window, x);
  const bool is_planar = has_planes(x);
  const auto layout = is_planar ? row_major : channels_last;
  const Tensor image = dense(planner, x, layout(x.rank()));
  const Tensor y = planner.allocate(x.type, shape, layout(std::ssize(shape)));
  planner.set(result, y);
  Step step;
  const SeparablePool pool(planner, step, image, y, is_planar ? 1 : x.shape[1], window, pooling);
  planner.emit_ranges(std::move(step), pool.units(), pool.unit_cost(), pool);
}

}  // namespace ep
