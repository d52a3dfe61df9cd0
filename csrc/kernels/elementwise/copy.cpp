// Plans a copy between any two views, as tiles of two axes that simd::copy_block is good at.
#include <algorithm>
#include <cstring>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

using simd::kSquareBytes;

// A tile and its copy fit in the first-level cache together.
constexpr int64_t kTileBytes = 16384;
// What a transposition reads of each source row at a time: two cache lines.
constexpr int64_t kTransposedBytes = 128;
// A smaller tile costs less than finding it and choosing its loop.
constexpr int64_t tiny_tile(int64_t bytes) { return std::max<int64_t>(256, 1024 / bytes); }
// Rows so many bytes apart miss the cache, which only a tile this small makes up for.
constexpr int64_t kFarRows = 1024, kTiniestTile = 32;
// A stem gains more from the layers behind it than from the copy of its few channels.
constexpr int64_t kLeastBandedChannels = 16;
// Every axis that is left after merging has two elements or more.
constexpr int kMostAxes = 64;

struct Axis {
  int64_t size, to, from;  // the strides count bytes
  int64_t tile = 1;
};

// From the innermost in the target out. There are at least three.
std::vector<Axis> merged_axes(const Tensor& from, const Tensor& to) {
  const int64_t bytes = size_of(to.type);
  const Order order = memory_order(to);
  std::vector<Axis> axes;
  for (auto i = order.rbegin(); i != order.rend(); ++i) {
    const Axis axis{to.shape[*i], to.strides[*i] * bytes, from.strides[*i] * bytes};
    if (axis.size == 1) continue;
    if (!axes.empty() && axis.to == axes.back().to * axes.back().size &&
        axis.from == axes.back().from * axes.back().size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 3) axes.push_back({1, 0, 0});
  return axes;
}

// Takes a short contiguous row as one word, if it can. Returns the size of an element.
int64_t widen(std::vector<Axis>& axes, int64_t bytes) {
  const int64_t word = axes[0].size * bytes;
  const auto keeps_step = [&](const Axis& a) { return a.to % word == 0 && a.from % word == 0; };
  if (axes[0].to != bytes || axes[0].from != bytes || (word != 2 && word != 4 && word != 8) ||
      !std::all_of(axes.begin() + 1, axes.end(), keeps_step)) {
    return bytes;
  }
  axes.erase(axes.begin());
  axes.push_back({1, 0, 0});
  return word;
}

// Where a transposition would read backwards, it writes backwards instead.
void read_forwards(Tensor& from, Tensor& to) {
  for (int64_t axis = 0; axis < to.rank(); ++axis) {
    const int64_t size = to.shape[axis];
    if (size < 2 || from.strides[axis] != -1 || to.strides[axis] == 1) continue;
    from = sliced(from, axis, size - 1, size, -1), to = sliced(to, axis, size - 1, size, -1);
  }
}

// The first axis gives a tile's columns. This gives its rows.
size_t choose_rows(const std::vector<Axis>& axes, int64_t bytes) {
  size_t rows = 1;
  for (size_t i = 1; i < axes.size() && std::abs(axes[0].from) > bytes; ++i) {
    if (axes[i].from == bytes) rows = i;
  }
  const auto fills_square = [&](const Axis& a) { return a.size * bytes >= kSquareBytes; };
  const auto is_few = [](const Axis& a) { return a.size <= simd::kMostInterleaved; };
  const bool has_dense_rows = axes[rows].to == axes[0].size * bytes;
  const bool has_squares = axes[rows].from == bytes &&
                           (fills_square(axes[0]) || (!is_few(axes[0]) && has_dense_rows)) &&
                           (fills_square(axes[rows]) || !is_few(axes[rows]));
  const bool interleaves =
      axes[rows].from == bytes && is_few(axes[0]) && has_dense_rows && fills_square(axes[rows]);
  const bool deinterleaves = axes[rows].from == bytes && axes[0].from == axes[rows].size * bytes &&
                             axes[0].size * bytes >= kCacheLine;
  if (has_squares || interleaves || deinterleaves) return rows;
  for (size_t i = 1; i < axes.size() && axes[0].size * axes[rows].size < tiny_tile(bytes); ++i) {
    const bool is_worth_it = axes[i].to < kFarRows || axes[0].size * axes[rows].size < kTiniestTile;
    if (axes[i].size > 2 * axes[rows].size && is_worth_it) rows = i;
  }
  return rows;
}

// Along this one, a tile may be several blocks.
size_t stack_axis(size_t row_axis) { return row_axis == 1 ? 2 : 1; }

// A stack of a few small blocks would not repay its call, so a longer axis behind it goes first.
void lengthen_stack(std::vector<Axis>& axes, size_t row_axis, int64_t bytes) {
  if (row_axis > 1 || axes.size() < 4) return;
  const bool is_tiny = axes[0].size * axes[1].size * axes[2].size < tiny_tile(bytes);
  if (is_tiny && axes[3].size > 2 * axes[2].size && axes[3].to < kFarRows)
    std::swap(axes[2], axes[3]);
}

// `share` is the number of elements that a task gets.
void choose_tile(std::vector<Axis>& axes, size_t row_axis, int64_t bytes, int64_t share) {
  Axis &columns = axes[0], &rows = axes[row_axis];
  const int64_t elements = kTileBytes / bytes;
  const bool transposes = std::abs(columns.from) > bytes && rows.from == bytes;
  const int64_t least_rows = transposes ? std::min(rows.size, kTransposedBytes / bytes) : 1;
  // memcpy is quickest over a long stretch.
  const bool is_contiguous = columns.from == bytes && columns.to == bytes;
  columns.tile =
      std::min(columns.size, is_contiguous ? std::max(elements, share) : elements / least_rows);
  // A last tile narrower than a square would go one element at a time.
  if (const int64_t rest = columns.size % columns.tile;
      transposes && rest > 0 && rest * bytes < kSquareBytes)
    columns.tile = std::min(columns.size, columns.tile + kCacheLine / bytes);
  // Tiles that lie between one another's rows share cache lines, so they share the room too.
  int64_t between = 1;
  for (size_t i = 1; i < row_axis && columns.tile * bytes < kCacheLine; ++i)
    between *= axes[i].size;
  const int64_t height =
      std::max({elements / columns.tile / between, least_rows, tiny_tile(bytes) / columns.tile});
  rows.tile = std::min(rows.size, height);
  if (Axis& stack = axes[stack_axis(row_axis)];
      columns.tile == columns.size && (row_axis > 1 || rows.tile == rows.size))
    stack.tile = std::clamp<int64_t>(elements / (columns.tile * rows.tile), 1, stack.size);
}

struct TiledCopy {
  Ref source, target;
  std::vector<Axis> axes;
  size_t row_axis;
  int64_t bytes;

  void operator()(const Task& task, int64_t begin, int64_t end) const {
    const size_t stacked = stack_axis(row_axis);
    const Axis &columns = axes[0], &rows = axes[row_axis], &stack = axes[stacked];
    const auto size = [&](size_t axis, const int64_t* at) {
      return std::min(axes[axis].tile, axes[axis].size - at[axis]);
    };
    simd::Stack blocks{0, stack.to / bytes, stack.from / bytes};
    simd::Strided<std::byte> to{nullptr, rows.to / bytes, columns.to / bytes};
    simd::Strided<const std::byte> from{nullptr, rows.from / bytes, columns.from / bytes};
    int64_t at[kMostAxes];
    for (int64_t i = 0, rest = begin; i < std::ssize(axes); ++i) {
      const int64_t tiles = ceil_div(axes[i].size, axes[i].tile);
      at[i] = rest % tiles * axes[i].tile;
      rest /= tiles;
    }
    for (int64_t tile = begin; tile < end; ++tile) {
      to.data = task.data(target), from.data = task.data(source);
      for (size_t i = 0; i < axes.size(); ++i) {
        to.data += at[i] * axes[i].to, from.data += at[i] * axes[i].from;
      }
      blocks.count = size(stacked, at);
      simd::copy_block(to, from, size(row_axis, at), size(0, at), bytes, blocks);
      for (size_t i = 0; i < axes.size() && (at[i] += axes[i].tile) >= axes[i].size; ++i) at[i] = 0;
    }
  }
};

// A copy between an image that is channels-last and one that is row-major, some pixels at a time.
struct BandCopy {
  Ref source, target;
  int64_t channels, pixels, bytes;
  bool to_row_major;

  void operator()(const Task& task, Pixels range) const {
    const int64_t most_channels = kTransposedBytes / bytes,
                  most_pixels = kTileBytes / bytes / std::min(channels, most_channels);
    for (int64_t channel = 0; channel < channels; channel += most_channels) {
      for (int64_t first = range.first, count; first < range.end; first += count) {
        count = std::min({most_pixels, range.end - first, pixels - first % pixels});
        copy(task, channel, std::min(most_channels, channels - channel), first, count);
      }
    }
  }

  void copy(const Task& task, int64_t channel, int64_t height, int64_t first, int64_t count) const {
    const int64_t last = (first * channels + channel) * bytes,
                  planar =
                      ((first / pixels * channels + channel) * pixels + first % pixels) * bytes;
    std::byte *to = task.data(target), *from = task.data(source);
    if (to_row_major) {
      simd::copy_block({to + planar, pixels, 1}, {from + last, 1, channels}, height, count, bytes);
    } else {
      simd::copy_block({to + last, 1, channels}, {from + planar, pixels, 1}, height, count, bytes);
    }
  }
};

// Lets the convolution before or after such a copy meet the image in cache.
std::optional<Banding> banding_of(const Planner& planner, const Tensor& from, const Tensor& to,
                                  const TiledCopy& copy) {
  if (to.rank() < 3 || to.shape[1] == 1) return std::nullopt;
  const int64_t channels = to.shape[1], pixels = element_count(to.shape, 2);
  const Order last = channels_last(to.rank()), first = row_major(to.rank());
  Banding banding;
  banding.pixels = to.shape[0] * pixels;
  if (planner.fills_buffer(from, last) && is_dense(to, first)) {
    banding.image = from.buffer, banding.image_pixels = banding.pixels;
  } else if (channels >= kLeastBandedChannels && is_dense(from, first) &&
             planner.fills_buffer(to, last)) {
    banding.is_dense = true;
  } else {
    return std::nullopt;
  }
  banding.body =
      BandCopy{copy.source, copy.target, channels, pixels, size_of(to.type), !banding.is_dense};
  return banding;
}

}  // namespace

void plan_copy(Planner& planner, const Tensor& from, Tensor to) {
  if (to.count() == 0) return;
  Tensor source = expanded(from, to.shape);
  read_forwards(source, to);
  std::vector<Axis> axes = merged_axes(source, to);
  const int64_t bytes = widen(axes, size_of(to.type));
  const size_t row_axis = choose_rows(axes, bytes);
  lengthen_stack(axes, row_axis, bytes);
  choose_tile(axes, row_axis, bytes,
              ceil_div(to.bytes() / bytes, planner.tasks_for(static_cast<double>(to.count()))));
  int64_t tiles = 1;
  for (const Axis& axis : axes) tiles *= ceil_div(axis.size, axis.tile);
  Step step;
  TiledCopy copy{planner.read(step, source), planner.write(step, to), std::move(axes), row_axis,
                 bytes};
  step.banding = banding_of(planner, source, to, copy);
  planner.emit_ranges(std::move(step), tiles,
                      static_cast<double>(to.count()) / static_cast<double>(tiles),
                      std::move(copy));
}

bool turns_tiny_blocks(const Dims& shape, Order from, Order to) {
  constexpr int64_t kTinyBlock = 256;
  for (Order* order : {&from, &to})
    std::erase_if(*order, [&](int64_t axis) { return shape[axis] == 1; });
  if (from.empty() || from.back() == to.back()) return false;
  int64_t block = 1;
  for (auto axis = std::ranges::mismatch(from, to).in1; axis != from.end(); ++axis)
    block *= shape[*axis];
  return block < kTinyBlock && element_count(shape) > kTinyBlock;
}

Tensor copy_to_change(Planner& planner, const Tensor& tensor) {
  const Order order = row_major(tensor.rank());
  const Tensor copy = planner.allocate(tensor.type, tensor.shape, order);
  if (!planner.fills_buffer(tensor, order)) return plan_copy(planner, tensor, copy), copy;
  Step step;
  const Ref from = planner.read(step, tensor), to = planner.write(step, copy);
  step.overwritable.push_back(tensor.buffer);
  planner.allow_alias(step, tensor, copy);
  planner.emit_ranges(
      std::move(step), tensor.count(), 1,
      [=, size = size_of(tensor.type)](const Task& task, int64_t begin, int64_t end) {
        if (task.data(to) != task.data(from))
          std::memcpy(task.data(to) + begin * size, task.data(from) + begin * size,
                      (end - begin) * size);
      });
  return copy;
}

Tensor dense(Planner& planner, const Tensor& tensor, const Order& order) {
  if (is_dense(tensor, order)) return tensor;
  const Tensor copy = planner.allocate(tensor.type, tensor.shape, order);
  plan_copy(planner, tensor, copy);
  return copy;
}

}  // namespace ep
