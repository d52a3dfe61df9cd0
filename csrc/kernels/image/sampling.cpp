#include "kernels/image/sampling.h"

#include <algorithm>
#include <cmath>

namespace ep {
namespace {

// The division that gives a position can miss a tie. The CPU provider forgives this much.
constexpr float kTieTolerance = 1e-6f;

template <class Enum>
Enum chosen(const Instruction& instruction, std::string_view name) {
  const auto& words = instruction.kind->attribute(name)->words;
  return static_cast<Enum>(std::ranges::find(words, instruction.word(name)) - words.begin());
}

int64_t taps_of(std::string_view mode) { return mode == "nearest" ? 1 : mode == "linear" ? 2 : 4; }

float cubic_weight(float distance, float a) {
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

}  // namespace

Attributes Sampling::attributes() {
  return {
      word("mode", {"nearest", "linear", "cubic"}),
      word("coordinates", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                           "align_corners", "asymmetric", "tf_half_pixel_for_nn"}),
      word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"}),
      real("cubic_coeff_a", -0.75), flag("exclude_outside")};
}

Sampling::Sampling(const Instruction& resize, const Stretch& axis)
    : axis_(axis),
      taps_(taps_of(resize.word("mode"))),
      coordinates_(chosen<Coordinates>(resize, "coordinates")),
      rounding_(chosen<Rounding>(resize, "nearest_mode")),
      cubic_coefficient_(resize.real("cubic_coeff_a")),
      excludes_outside_(resize.integer("exclude_outside")) {
  if (rounding_ == Rounding::Simple) rounding_ = axis.scale < 1 ? Rounding::Ceil : Rounding::Floor;
}

// In f32 and in this order, as on the CPU provider, since the last bit can decide a neighbour.
inline float Sampling::position(int64_t index) const {
  const auto x = static_cast<float>(index);
  const auto from = static_cast<float>(axis_.from), to = static_cast<float>(axis_.to);
  using enum Coordinates;
  if (coordinates_ == Asymmetric) return x / axis_.scale;
  if (coordinates_ == AlignCorners) return axis_.to == 1 ? 0 : x * (from - 1) / (to - 1);
  if (coordinates_ == TensorFlow) return (x + 0.5f) / axis_.scale;
  if (coordinates_ == PyTorch && axis_.to == 1) return 0;
  if (coordinates_ == Symmetric) {
    const float offset = from / 2 * (1 - to / (axis_.scale * from));
    return static_cast<float>(offset + (x + 0.5) / axis_.scale - 0.5);
  }
  return (x + 0.5f) / axis_.scale - 0.5f;
}

inline int64_t Sampling::nearest(int64_t index) const {
  const float centre = std::max(0.0f, position(index));
  const auto below = static_cast<int64_t>(centre);
  const float fraction = centre - static_cast<float>(below);
  using enum Rounding;
  const bool rounds_up = rounding_ == PreferFloor  ? fraction - 0.5f > kTieTolerance
                         : rounding_ == PreferCeil ? fraction - 0.5f >= -kTieTolerance
                                                   : rounding_ == Ceil && fraction > 0;
  return std::min(below + rounds_up, axis_.from - 1);
}

inline void Sampling::linear(int64_t index, int64_t* sources, float* weights) const {
  const float centre = std::clamp(position(index), 0.0f, static_cast<float>(axis_.from - 1));
  const auto below = static_cast<int64_t>(centre);
  sources[0] = std::min(below, axis_.from - 1);
  sources[1] = std::min(below + 1, axis_.from - 1);
  weights[1] = centre - static_cast<float>(below);
  weights[0] = 1 - weights[1];
}

void Sampling::cubic(int64_t index, int64_t* sources, float* weights) const {
  const float centre = position(index), below = std::floor(centre);
  float total = 0;
  for (int64_t tap = 0; tap < 4; ++tap) {
    const int64_t source = static_cast<int64_t>(below) + tap - 1;
    const float distance = std::abs(centre - below - static_cast<float>(tap - 1));
    sources[tap] = std::clamp<int64_t>(source, 0, axis_.from - 1);
    const bool is_dropped = excludes_outside_ && sources[tap] != source;
    total += weights[tap] = is_dropped ? 0 : cubic_weight(distance, cubic_coefficient_);
  }
  for (int64_t tap = 0; excludes_outside_ && tap < 4; ++tap) weights[tap] /= total;
}

void Sampling::fill(int64_t begin, int64_t end, int64_t* sources, float* weights) const {
  const Sampling local = *this;  // which the stores cannot alias
  for (int64_t i = begin; i < end; ++i) {
    if (local.taps_ == 1) sources[i] = local.nearest(i);
    if (local.taps_ == 2) local.linear(i, sources + 2 * i, weights + 2 * i);
    if (local.taps_ == 4) local.cubic(i, sources + 4 * i, weights + 4 * i);
  }
}

}  // namespace ep
