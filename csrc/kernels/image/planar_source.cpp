#include "kernels/image/planar_source.h"

namespace ep {
namespace {

constexpr double kLargestSpread = 512;
// Shorter lines are quicker to clear whole than at their ends.
constexpr int64_t kLongLine = 64;

// Where the places of a padded axis lie in the image, or beside it.
struct Places {
  int64_t start, step = 1;

  bool operator==(const Places&) const = default;
};

// Takes all the pixels of a channel as one line, if the window leaves them as they are. A
// transposed convolution's output padding adds pixels even to a pointwise window.
void join_lines(Planner& planner, Window& window, Tensor& image) {
  const auto keeps_size = [](const WindowAxis& axis) { return axis.input == axis.output; };
  if (!window.is_pointwise() || !std::ranges::all_of(window.axes, keeps_size)) return;
  const int64_t pixels = window.pixels();
  image = *reshaped(dense(planner, image), {image.shape[0], image.shape[1], pixels});
  window = Window::line(pixels);
}

Dims padded_sides(Window window) {
  Dims sides;
  for (const WindowAxis& axis : window.used()) sides.push_back(Steps(axis).padded());
  return sides;
}

// Fills `target` from the image. Short lines have been cleared.
void copy_padded(Planner& planner, Tensor image, const Tensor& zero, std::span<const Places> places,
                 Tensor target) {
  const bool has_long_lines = target.shape.back() >= kLongLine;
  for (int64_t i = 2; const auto [start, step] : places) {
    const int64_t length = target.shape[i];
    const int64_t lead = std::clamp<int64_t>(ceil_div(-start, step), 0, length);
    const int64_t end = std::clamp(ceil_div(image.shape[i] - start, step), lead, length);
    if (has_long_lines) {
      plan_copy(planner, zero, sliced(target, i, 0, lead));
      plan_copy(planner, zero, sliced(target, i, end, length - end));
    }
    if (end == lead) return;
    image = sliced(image, i, start + lead * step, end - lead, step);
    target = sliced(target, i++, lead, end - lead);
  }
  plan_copy(planner, image, target);
}

// Gives [images, channels, phases, sides...], where `phases` has the places of each axis.
Tensor plan_padding(Planner& planner, const Tensor& image, const Tensor& zero, const Dims& sides,
                    const std::vector<std::vector<Places>>& phases) {
  const auto is_flush = [](Places one) { return one == Places{0}; };
  if (phases.size() == 1 && sides == part(image.shape, 2, image.rank()) &&
      std::ranges::all_of(phases[0], is_flush))
    return dense(planner, image);
  const Dims shape = joined({image.shape[0], image.shape[1], std::ssize(phases)}, sides);
  const Tensor padded = planner.allocate(image.type, shape, row_major(std::ssize(shape)));
  if (sides.back() < kLongLine) plan_copy(planner, zero, padded);
  for (int64_t phase = 0; const auto& places : phases)
    copy_padded(planner, image, zero, places, without_axis(sliced(padded, 2, phase++, 1), 2));
  return padded;
}

// How far along each axis a tap lies from the window's first.
Dims shifts_of(Window window, int64_t tap) {
  Dims shifts;
  for (int64_t inner_taps = window.taps(); const WindowAxis& axis : window.used())
    shifts.push_back(tap / (inner_taps /= axis.kernel) % axis.kernel * axis.dilation);
  return shifts;
}

}  // namespace

PlanarSource PlanarSource::of_transposed(Planner& planner, Window window, Tensor image,
                                         bool tap_has_channel) {
  join_lines(planner, window, image);
  const auto& [depth, height, width] = window.axes;
  std::vector<std::vector<simd::FilterTap>> taps(depth.stride * height.stride * width.stride);
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    int64_t phase = 0, offset = tap_has_channel ? tap : 0;
    for (int64_t i = 0; const int64_t shift : shifts_of(window, tap)) {
      const WindowAxis& axis = window.used()[i++];
      phase = phase * axis.stride + shift % axis.stride;
      offset = offset * Steps(axis).padded() + Steps(axis).reach - shift / axis.stride;
    }
    taps[phase].push_back({offset, tap});
  }
  std::vector<Places> places;
  for (const WindowAxis& axis : window.used())
    places.push_back({Steps(axis).first - Steps(axis).reach});
  const float nothing = 0;
  const Tensor zero = planner.known(DType::F32, {}, &nothing);
  return {window, plan_padding(planner, image, zero, padded_sides(window), {places}), zero,
          std::move(taps)};
}

PlanarSource PlanarSource::of_convolution(Planner& planner, Window window, Tensor image,
                                          const Tensor& zero) {
  join_lines(planner, window, image);
  Window steps = window;
  for (WindowAxis& axis : steps.used()) {
    const int64_t reach = Steps(axis).reach;
    axis = {.input = axis.output + reach,
            .output = axis.output,
            .kernel = reach + 1,
            .pad_begin = reach};
  }
  const Dims sides = padded_sides(steps);
  std::vector<std::vector<Places>> phases;  // only those that some tap reads
  std::vector<simd::FilterTap> taps;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    std::vector<Places> places;
    int64_t offset = 0;
    for (int64_t i = 0; const int64_t shift : shifts_of(window, tap)) {
      const WindowAxis& axis = window.used()[i];
      places.push_back({shift % axis.stride - axis.pad_begin, axis.stride});
      offset = offset * sides[i++] + shift / axis.stride;
    }
    const int64_t phase = std::ranges::find(phases, places) - phases.begin();
    if (phase == std::ssize(phases)) phases.push_back(std::move(places));
    taps.push_back({phase * element_count(sides) + offset, tap});
  }
  return {steps, plan_padding(planner, image, zero, sides, phases), zero, {std::move(taps)}};
}

bool has_planar_spread(const Instruction& instruction) {
  double spread = 1;
  for (const int64_t factor :
       joined(instruction.integers("strides"), instruction.integers("dilations"))) {
    spread *= static_cast<double>(factor);
  }
  return spread <= kLargestSpread;
}

}  // namespace ep
