#include "kernels/image/mask_table.h"

#include "kernels/image/strips.h"

namespace ep {
namespace {

constexpr int64_t kMostTaps = 4096, kMostPlaces = 1 << 20;
// Less than a few microseconds do not repay making the table.
constexpr double kLeastSaving = 4096;

// Where something lies along the three axes of a window.
using Place = std::array<int64_t, 3>;

Place place_of(int64_t index, const Window& window, int64_t WindowAxis::* size) {
  const auto& [depth, height, width] = window.axes;
  return {index / (width.*size) / (height.*size), index / (width.*size) % (height.*size),
          index % (width.*size)};
}

int64_t offset_in_plane(const Window& window, const Place& place) {
  return (place[0] * window.axes[1].input + place[1]) * window.axes[2].input + place[2];
}

// The first tap of each of the windows from `pixel` on that start within one vector.
std::vector<Place> corners_of_run(const Window& window, int64_t pixel, int64_t lanes) {
  std::vector<Place> corners;
  for (; pixel < window.pixels(); ++pixel) {
    Place corner = place_of(pixel, window, &WindowAxis::output);
    for (int i = 0; i < 3; ++i) corner[i] = window.axes[i].start(corner[i]);
    const int64_t offset = offset_in_plane(window, corner);
    if (!corners.empty() && (offset <= offset_in_plane(window, corners.back()) ||
                             offset >= offset_in_plane(window, corners[0]) + lanes))
      break;
    corners.push_back(corner);
  }
  return corners;
}

// For each tap along an axis, the lanes in which it falls inside the image.
std::vector<uint32_t> masks_along(const Window& window, int axis, const std::vector<Place>& corners,
                                  const simd::MaskedRun& run) {
  const WindowAxis& along = window.axes[axis];
  std::vector<uint32_t> masks(along.kernel);
  for (int64_t tap = 0; tap < along.kernel; ++tap) {
    for (int i = 0; i < run.count; ++i) {
      const int64_t at = corners[i][axis] + tap * along.dilation;
      if (0 <= at && at < along.input) masks[tap] |= 1u << run.lanes[i];
    }
  }
  return masks;
}

void add_run(MaskTable& table, const Window& window, const std::vector<Place>& corners,
             bool skips_padding) {
  const int64_t start = offset_in_plane(window, corners[0]);
  simd::MaskedRun run{};
  for (const Place& corner : corners)
    run.lanes[run.count++] = static_cast<uint8_t>(offset_in_plane(window, corner) - start);
  std::vector<uint32_t> masks[3];
  for (int i = 0; i < 3; ++i) masks[i] = masks_along(window, i, corners, run);
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    Place shift = place_of(tap, window, &WindowAxis::kernel);
    const uint32_t mask = masks[0][shift[0]] & masks[1][shift[1]] & masks[2][shift[2]];
    const bool would_have_none = run.taps == 0 && tap + 1 == window.taps();
    if (!mask && skips_padding && !would_have_none) continue;
    for (int i = 0; i < 3; ++i) shift[i] *= window.axes[i].dilation;
    const int64_t offset = mask ? start + offset_in_plane(window, shift) : 0;
    table.taps.push_back({static_cast<int32_t>(offset), mask, tap});
    ++run.taps;
  }
  table.runs.push_back(run);
}

// Of a plane with its pads.
double padded_places(const Window& window) {
  double places = 1;
  for (const WindowAxis& axis : window.axes)
    places *= axis.input + std::max(0.0, 1.0 * axis.pad_begin + axis.pad_end);
  return places;
}

// Whether it is sure to be too large, or its offsets could overflow.
bool is_out_of_reach(const Window& window, int64_t lanes) {
  const auto is_far = [](const WindowAxis& axis) {
    return std::max(axis.stride, axis.extent()) > kMostTaps;
  };
  return padded_places(window) > kMostPlaces || std::ranges::any_of(window.axes, is_far) ||
         window.taps() * ceil_div(window.pixels(), lanes) > 2 * kMostTaps;
}

// A last convolution may turn a channels-last image of narrow pixels, where another kernel would
// turn the result.
bool may_take_layout(const Planner& planner, const Tensor& image, const MaskedLayer& layer) {
  return has_planes(image) ||
         (layer.kind == MaskedLayer::Filter && image.shape[1] <= planner.tuning().lanes &&
          !has_later_use_for_channels_last(planner));
}

// Estimates for one image, in loads of the masked kernel. The factors are those that chose best
// among random layers, so they count only what tells the kernels apart.
struct Costs {
  const Window& window;
  const Tensor& image;
  MaskedLayer layer;
  int64_t lanes;
  bool stays_channels_last;  // the result is better so, and is not turned back

  bool has_weights() const { return layer.kind == MaskedLayer::Filter; }
  double inputs() const { return static_cast<double>(image.shape[1]) / layer.groups; }
  double results() const { return static_cast<double>(layer.outputs) * window.pixels(); }

  // A load that several planes share costs each of them less, and a maximum must look for NaN.
  double each_tap() const {
    const int64_t sharing = layer.outputs / layer.groups;
    if (sharing >= simd::kSharingPlanes) return 0.35;
    if (sharing >= simd::kMaskedPlanes) return 0.6;
    return layer.kind == MaskedLayer::Maximum ? 1.3 : 1;
  }

  double masked(const MaskTable& table) const {
    constexpr double kPlane = 8, kRun = 3;
    const double taps = table.taps.size() * inputs() * each_tap();
    return layer.outputs * (kPlane + kRun * table.runs.size() + taps) +
           results() * stays_channels_last;
  }

  // Small groups set up strips for each line and sum whole blocks of it, while a product finds
  // each tap for each pixel.
  double going_through_taps() const {
    constexpr double kStrip = 18, kTapOfBlock = 0.75, kTapOfPixel = 1.9, kSmallGroup = 8;
    constexpr double kTapOfStack = 0.6;
    if (!has_weights() || window.is_pointwise()) return 0;
    if (layer.groups == 1 || inputs() > kSmallGroup)
      return kTapOfPixel * window.pixels() * window.taps();
    if (stacks_images(window, image.shape[0], layer.outputs))
      return kTapOfStack * window.pixels() * window.taps() * inputs() *
             ceil_div(layer.outputs, lanes);
    const auto& [depth, height, width] = window.axes;
    const bool slides = width.dilation == 1 && simd::can_slide(width.kernel, width.stride);
    const double blocks =
        ceil_div(width.output, simd::kStripBlock) * ceil_div(layer.outputs, lanes);
    return depth.output * height.output * window.taps() * inputs() *
           (kStrip / (slides ? width.kernel : 1) + kTapOfBlock * blocks);
  }

  // For each element. A few channels leave the squares of a transposition partly empty.
  double turning(int64_t channels) const { return channels < lanes ? 0.65 : 0.4; }

  double channels_last() const {
    constexpr double kPixel = 5, kProduct = 0.05;
    const double products = window.taps() * inputs() * ceil_div(layer.outputs, lanes);
    // An image that is channels-last already has to be turned for the masks instead.
    const double image_turns = has_planes(image) ? 1 : -1;
    return image_turns * turning(image.shape[1]) * element_count(image.shape, 1) +
           turning(layer.outputs) * results() + going_through_taps() +
           window.pixels() * (kPixel + kProduct * products);
  }

  double by_lines() const {
    constexpr double kLine = 12, kPlace = 0.17, kProduct = 0.15, kResult = 0.4;
    const double lines = window.axes[0].input * window.axes[1].input;
    const WindowAxis& width = window.axes[2];
    const double padded = 1 + (width.extent() - 1.0) / width.stride / width.output;
    const double products = has_weights() ? padded * window.taps() * inputs() / lanes : 0;
    return image.shape[1] * (kLine * lines + kPlace * padded_places(window)) +
           results() * (kResult + kProduct * products + stays_channels_last);
  }
};

}  // namespace

std::atomic<bool> avoids_masks = false;

std::optional<MaskTable> table_if_quicker(const Planner& planner, Window window, Tensor image,
                                          MaskedLayer layer) {
  const Tuning& tuning = planner.tuning();
  if (avoids_masks || image.type != DType::F32 || image.count() == 0 || window.pixels() == 0 ||
      is_out_of_reach(window, tuning.lanes))
    return std::nullopt;
  const bool is_forced = tuning.forced_kernel == kMaskedKernel;
  if (!is_forced && (!tuning.forced_kernel.empty() || !may_take_layout(planner, image, layer)))
    return std::nullopt;
  drop_unit_axes(window, image);
  const Costs costs{window, image, layer, tuning.lanes,
                    2 * layer.outputs > tuning.lanes && has_later_use_for_channels_last(planner)};
  const double most = (layer.rival_goes_by_lines ? costs.by_lines() : costs.channels_last()) -
                      kLeastSaving / image.shape[0];
  const bool skips_padding = layer.skips_padding();
  MaskTable table;
  for (int64_t pixel = 0; pixel < window.pixels(); pixel += table.runs.back().count) {
    add_run(table, window, corners_of_run(window, pixel, tuning.lanes), skips_padding);
    if (std::ssize(table.taps) > kMostTaps || (!is_forced && costs.masked(table) > most))
      return std::nullopt;
  }
  return table;
}

}  // namespace ep
