// Winograd's algorithm for 3x3 convolutions: tiles of the image become points, each point is a
// matrix product, and the products become tiles of the result.
//
// The transforms spread the rounding of a tile's largest input over all its results. So a tile in
// which one window is far fainter than the rest, beside an outlier or in a hole, is summed
// directly.
#include "kernels/image/conv.h"
#include "kernels/image/winograd_filters.h"

namespace ep {
namespace {

using namespace winograd;

// With fewer channels the transforms cost more than the products save.
constexpr int64_t kLeastChannels = 16;
// Transforming one channel of a point costs about as much as so many products.
constexpr double kTransformCost = 16;
// With fewer tiles the weights cost more to fetch or transform than the products save.
constexpr int64_t kLeastTiles = 16;
// Transformed weights are up to four times as large. Past this size they are not kept, but made
// in cache as they are needed, which reads less memory too.
constexpr int64_t kMostKeptBytes = 3 << 20;
// So many channels of them are made at a time. With fewer, adding up the products costs too much.
constexpr int64_t kFreshChannels = 64;
constexpr int64_t kLeastBlock = 24;
constexpr int64_t kMostBlock = 96;
// Threads that share a group of a block each transform it. More than these work in stages instead.
constexpr int64_t kMostSharers = 2;
constexpr int kMostPoints = 36, kMostPixels = 16;
constexpr int64_t kFloat = sizeof(float);

// The side of an output tile, or 0 to convolve directly.
int choose_tile(const Window& window, const WeightLayout& filters, int64_t images) {
  const auto& [depth, height, width] = window.axes;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (window.rank != 2 || !fits(height) || !fits(width) || filters.type != DType::F32 ||
      filters.rounded ||
      std::min({filters.depth / kTaps, filters.columns, filters.block}) < kLeastChannels) {
    return 0;
  }
  const double inputs = static_cast<double>(filters.depth) / kTaps, outputs = filters.columns;
  const double point_cost = std::max(1.5, 1 + kTransformCost / inputs + kTransformCost / outputs);
  for (const int m : {4, 2}) {
    const int64_t tiles = ceil_div(height.output, m) * ceil_div(width.output, m);
    const bool saves = point_cost * tiles * (m + 2) * (m + 2) < kTaps * window.pixels();
    if (saves && images * tiles >= kLeastTiles) return m;
  }
  return 0;
}

const std::byte* bytes(const float* floats) { return reinterpret_cast<const std::byte*>(floats); }

// What one stage leaves for the next: in a task's scratch memory, or else in a buffer.
class Handover {
 public:
  Handover() = default;
  Handover(Planner& planner, Step& writer, Step& reader, int64_t bytes) {
    if (&writer == &reader) {
      scratch_ = writer.reserve(bytes);
      return;
    }
    const Tensor buffer = planner.allocate(DType::U8, {bytes}, {0});
    planner.write(writer, buffer);
    ref_ = planner.read(reader, buffer);
  }

  template <class T = float>
  T* at(const Task& task) const {
    return ref_ ? task.data<T>(ref_) : task.scratch<T>(scratch_);
  }

 private:
  Ref ref_;
  int64_t scratch_ = 0;
};

// How the tiles are shared out.
struct Blocks {
  int64_t across, down, tiles;
  int64_t size;     // of a block of tiles, whose points stay in cache while it meets all filters
  int64_t sharers;  // the threads that are left for each block
  bool keeps_filters;

  Blocks(const Planner& planner, int m, const Window& window, const Tensor& image,
         const WeightLayout& filters)
      : across(ceil_div(window.axes[2].output, m)),
        down(ceil_div(window.axes[1].output, m)),
        tiles(image.shape[0] * across * down),
        keeps_filters(KeptFilters::layout(m, filters).bytes() <= kMostKeptBytes) {
    const int64_t cache = std::clamp<int64_t>(planner.tuning().l2 / 2, 256 << 10, 512 << 10);
    const int64_t fitting = std::clamp(cache / ((m + 2) * (m + 2) * filters.depth / kTaps * kFloat),
                                       keeps_filters ? kLeastBlock : 2 * kLeastBlock, kMostBlock);
    int64_t wanted = std::max<int64_t>(1, (tiles + fitting / 2) / fitting);
    if (wanted > planner.threads()) wanted = round_up(wanted, planner.threads());
    size = ceil_div(tiles, wanted);
    sharers = ceil_div(planner.threads(), count());
  }

  int64_t count() const { return ceil_div(tiles, size); }
};

// The three stages are one step, whose tasks each take a block of tiles through them all, or else
// three steps, over one block of all the tiles.
struct Stages {
  Step &transform, &multiply, &store;
};

class Winograd {
 public:
  Winograd(Planner& planner, const Stages& stages, int m, const Blocks& blocks,
           const Window& window, const Tensor& image, const Weight& filters, Epilogue& epilogue);

  // Each takes `count` tiles from `index` on, in the block that starts at tile `first`.
  void transform(const Task& task, int64_t first, int64_t index, int64_t count,
                 int64_t group) const;
  void multiply(const Task& task, int64_t index, int64_t count, int64_t panel, int first_row,
                int rows) const;
  void store(const Task& task, int64_t first, int64_t index, int64_t count, int64_t panel) const;

 private:
  struct Place {
    int64_t image, y, x;  // of a tile's first output pixel
  };

  Place place_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * m_, tile % across_ * m_};
  }
  // Panels count through all the groups.
  int64_t group_of(int64_t panel) const { return panel / layout_.panels(); }
  int64_t start_in_group(int64_t panel) const { return panel % layout_.panels() * layout_.block; }
  int64_t columns_of(int64_t panel) const {
    return std::min(layout_.block, layout_.columns - start_in_group(panel));
  }
  bool& is_even(const Task& task, int64_t index, int64_t group) const {
    return even_.at<bool>(task)[index * layout_.matrices + group];
  }
  float* inputs(const Task& task, int64_t group, int64_t index) const {
    return inputs_.at(task) + group * group_pitch_ + index * channels_;
  }
  float* products(const Task& task, int64_t panel, int64_t index) const {
    return products_.at(task) + panel * panel_pitch_ + index * layout_.block;
  }
  const float* input_pixel(const Task& task, int64_t image, int64_t y, int64_t x) const;
  bool transform_tile(const Task& task, int64_t tile, int64_t group, float* points) const;
  void sum_directly(const Task& task, int64_t tile, int64_t panel, const simd::BiasClip& finish,
                    float* const* pixels) const;
  void store_row(const Task& task, int64_t first, int64_t index, int64_t count,
                 int64_t panel) const;

  int m_;
  WindowAxis height_, width_;
  Ref image_, zeros_;
  Dims strides_;
  WeightLayout layout_;
  std::shared_ptr<const PointFilters> filters_;
  int64_t channels_;  // of a group
  int64_t across_, down_;
  int64_t in_pitch_, out_pitch_;  // from one point's matrix to the next
  // From one group's inputs to the next, and from one panel's products, if all are held.
  int64_t group_pitch_, panel_pitch_;
  Handover inputs_, products_, even_;
  Finishing finishing_;
  std::optional<TileSink> sink_;
  int64_t pixels_, windows_;
};

Winograd::Winograd(Planner& planner, const Stages& stages, int m, const Blocks& blocks,
                   const Window& window, const Tensor& image, const Weight& filters,
                   Epilogue& epilogue)
    : m_(m),
      height_(window.axes[1]),
      width_(window.axes[2]),
      image_(planner.read(stages.transform, image)),
      strides_(image.strides),
      layout_(filters.layout),
      channels_(layout_.depth / kTaps),
      across_(blocks.across),
      down_(blocks.down) {
  const bool are_apart = &stages.transform != &stages.store;
  const int64_t points = (m + 2) * (m + 2), block = are_apart ? blocks.tiles : blocks.size;
  if (are_apart) planner.read(stages.store, image);
  const std::vector<float> zeros(image.shape[1]);
  zeros_ = planner.read(stages.store, planner.known(DType::F32, {image.shape[1]}, zeros.data()));
  if (blocks.keeps_filters) {
    filters_ = std::make_shared<KeptFilters>(stages.multiply, m, filters);
  } else {
    filters_ = std::make_shared<FreshFilters>(stages.multiply, m, filters, kFreshChannels);
  }
  in_pitch_ = round_up(block * channels_, 32) + kStagger;
  out_pitch_ = round_up(block * layout_.block, 32) + kStagger;
  group_pitch_ = are_apart ? points * in_pitch_ : 0;
  panel_pitch_ = are_apart ? points * out_pitch_ : 0;

  finishing_ = epilogue.take_finishing(stages.store, Fuses::BiasClip);
  sink_ = epilogue.bind(stages.store, 0);
  inputs_ = {planner, stages.transform, stages.multiply,
             ((layout_.matrices - 1) * group_pitch_ + points * in_pitch_) * kFloat};
  products_ = {planner, stages.multiply, stages.store,
               ((layout_.all_panels() - 1) * panel_pitch_ + points * out_pitch_) * kFloat};
  even_ = {planner, stages.transform, stages.store, block * layout_.matrices};
  pixels_ = stages.store.reserve(m * m * std::min(block, across_) * layout_.block * kFloat);
  windows_ = stages.store.reserve(m * m * layout_.depth * kFloat);
  stages.multiply.kernel = m == 2 ? "winograd2" : "winograd4";
  stages.multiply.flops =
      2.0 * image.shape[0] * window.pixels() * layout_.depth * layout_.columns * layout_.matrices;
}

const float* Winograd::input_pixel(const Task& task, int64_t image, int64_t y, int64_t x) const {
  y -= height_.pad_begin, x -= width_.pad_begin;
  if (y < 0 || y >= height_.input || x < 0 || x >= width_.input) return task.data<float>(zeros_);
  return task.data<float>(image_) + image * strides_[0] + y * strides_[2] + x * strides_[3];
}

// Returns false if the tile must be summed directly.
bool Winograd::transform_tile(const Task& task, int64_t tile, int64_t group, float* points) const {
  const Place place = place_of(tile);
  const int n = m_ + 2;
  const float* pixels[kMostPoints];
  for (int y = 0; y < n; ++y) {
    for (int x = 0; x < n; ++x)
      pixels[y * n + x] =
          input_pixel(task, place.image, place.y + y, place.x + x) + group * channels_;
  }
  const auto wanted = [&](const WindowAxis& axis, int64_t at) {
    return static_cast<int>(std::min<int64_t>(m_, axis.output - at));
  };
  return simd::winograd_input(m_, pixels, channels_, wanted(height_, place.y),
                              wanted(width_, place.x), points, in_pitch_);
}

void Winograd::transform(const Task& task, int64_t first, int64_t index, int64_t count,
                         int64_t group) const {
  for (int64_t i = index; i < index + count; ++i)
    is_even(task, i, group) = transform_tile(task, first + i, group, inputs(task, group, i));
}

// One product for each point in those rows of points, with one panel of the filters.
void Winograd::multiply(const Task& task, int64_t index, int64_t count, int64_t panel,
                        int first_row, int rows) const {
  const int64_t row_bytes = layout_.block * kFloat;
  const float* own = inputs(task, group_of(panel), index);
  for (int64_t first = 0; first < channels_; first += filters_->stretch()) {
    const Channels some{first, std::min(filters_->stretch(), channels_ - first)};
    for (int point = first_row * (m_ + 2); point < (first_row + rows) * (m_ + 2); ++point) {
      const PointFilters::Matrix filters = filters_->at(task, panel, some, point);
      const float* left = own + point * in_pitch_ + first;
      float* sums = products(task, panel, index) + point * out_pitch_;
      simd::multiply_floats({count, some.count, columns_of(panel), bytes(left), channels_ * kFloat,
                             bytes(filters.data), layout_.block, row_bytes, some.count * row_bytes,
                             reinterpret_cast<std::byte*>(sums), row_bytes, bytes(filters.next)},
                            {.addend = first > 0 ? sums : nullptr, .addend_pitch = layout_.block});
    }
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
      const float* pixel =
          input_pixel(task, place.image, place.y + i / m_ + tap / 3, place.x + i % m_ + tap % 3);
      window = std::copy_n(pixel + group_of(panel) * channels_, channels_, window);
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

// For tiles that lie side by side.
void Winograd::store_row(const Task& task, int64_t first, int64_t index, int64_t count,
                         int64_t panel) const {
  const Place place = place_of(first + index);
  const int64_t rows = std::min<int64_t>(m_, height_.output - place.y),
                length = std::min(count * m_, width_.output - place.x);
  const int64_t columns = columns_of(panel), pitch = sink_->pitch(columns);
  const auto region = [&](int64_t y) {
    return Region{(place.image * height_.output + place.y + y) * width_.output + place.x, length,
                  group_of(panel) * layout_.columns + start_in_group(panel), columns};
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
    const float* points = products(task, panel, index + i);
    // The transforms also smear an infinity or a NaN of the filters' over the tile.
    if (!is_even(task, index + i, group_of(panel)) ||
        !simd::winograd_output(m_, points, out_pitch_, columns, finish, pixels)) {
      sum_directly(task, first + index + i, panel, finish, pixels);
    }
  }
  for (int64_t y = 0; y < rows; ++y) sink_->commit(task, region(y), lines[y]);
}

void Winograd::store(const Task& task, int64_t first, int64_t index, int64_t count,
                     int64_t panel) const {
  for (int64_t i = index, length; i < index + count; i += length) {
    length = std::min(index + count - i, across_ - (first + i) % across_);
    store_row(task, first, i, length, panel);
  }
}

using Make = std::function<std::shared_ptr<const Winograd>(const Stages&)>;

void plan_by_blocks(Planner& planner, int m, const Blocks& blocks, const WeightLayout& filters,
                    Make make) {
  Step step;
  const auto winograd = make({step, step, step});
  const int64_t panels = filters.all_panels(), in_group = filters.panels();
  const int64_t shares = std::min(panels, blocks.sharers);
  planner.emit(std::move(step), blocks.count() * shares, [=](const Task& task) {
    const int64_t first = task.index / shares * blocks.size, share = task.index % shares;
    const int64_t count = std::min(blocks.size, blocks.tiles - first),
                  begin = panels * share / shares;
    for (int64_t panel = begin; panel < panels * (share + 1) / shares; ++panel) {
      if (panel == begin || panel % in_group == 0)
        winograd->transform(task, first, 0, count, panel / in_group);
      winograd->multiply(task, 0, count, panel, 0, m + 2);
      winograd->store(task, first, 0, count, panel);
    }
  });
}

void plan_in_stages(Planner& planner, int m, int64_t tiles, const WeightLayout& filters,
                    Make make) {
  Step transform, multiply, store;
  const auto winograd = make({transform, multiply, store});
  const int64_t side = m + 2, panels = filters.all_panels();
  const double channel_cost = 3.0 * side * side;
  planner.emit_ranges(std::move(transform), tiles,
                      channel_cost * filters.matrices * filters.depth / kTaps,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        for (int64_t group = 0; group < filters.matrices; ++group)
                          winograd->transform(task, 0, begin, end - begin, group);
                      });
  const int64_t parts = std::clamp<int64_t>(ceil_div(planner.threads(), panels * side), 1,
                                            ceil_div(tiles, simd::kMostRows));
  planner.emit(std::move(multiply), panels * side * parts, [=](const Task& task) {
    const int64_t part = task.index % parts, row = task.index / parts, first = tiles * part / parts;
    winograd->multiply(task, first, tiles * (part + 1) / parts - first, row / side,
                       static_cast<int>(row % side), 1);
  });
  planner.emit_ranges(std::move(store), panels * tiles, channel_cost * filters.block,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        for (int64_t count; begin < end; begin += count) {
                          count = std::min(end - begin, tiles - begin % tiles);
                          winograd->store(task, 0, begin % tiles, count, begin / tiles);
                        }
                      });
}

}  // namespace

bool plan_winograd(Planner& planner, const Window& window, const Tensor& image,
                   const Weight& filters, Epilogue& epilogue) {
  const bool is_allowed = planner.settings().winograd && planner.tuning().forced_kernel.empty();
  const int m =
      is_allowed && image.count() > 0 ? choose_tile(window, filters.layout, image.shape[0]) : 0;
  if (m == 0) return false;
  const Blocks blocks(planner, m, window, image, filters.layout);
  const Make make = [&](const Stages& stages) {
    return std::make_shared<Winograd>(planner, stages, m, blocks, window, image, filters, epilogue);
  };
  if (blocks.sharers <= kMostSharers * filters.layout.matrices) {
    plan_by_blocks(planner, m, blocks, filters.layout, make);
  } else {
    plan_in_stages(planner, m, blocks.tiles, filters.layout, make);
  }
  return true;
}

}  // namespace ep
