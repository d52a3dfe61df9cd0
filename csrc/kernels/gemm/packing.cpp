#include "kernels/gemm/packing.h"

#include <algorithm>
#include <cstring>

#include "simd/gemm.h"

namespace ep {
namespace {

constexpr int64_t kChunkRows = 64;  // a multiple of every depth_multiple
constexpr int64_t kWidestBlock = 64;
// oneDNN's blocked layouts pad the depth to this many words.
constexpr int64_t kWordMultiple = 16;

// So few columns would leave most lanes empty, unless vectors run along the depth instead. Each
// result then costs a sum across lanes, which takes as long as about this many steps.
bool suits_dots(int64_t depth, int64_t columns, const Tuning& tuning) {
  constexpr int64_t kSumAcrossLanes = 8;
  if (!tuning.forced_kernel.empty()) return tuning.forced_kernel == "dots";
  if (columns == 1) return depth >= kSumAcrossLanes / 2;  // four share one, and are stored at once
  return 2 * columns <= tuning.lanes && columns * (depth / tuning.lanes + kSumAcrossLanes) < depth;
}

void interleave_pairs(const std::byte* plain, int64_t rows, int64_t block, std::byte* packed) {
  const auto* from = reinterpret_cast<const uint16_t*>(plain);
  auto* to = reinterpret_cast<uint32_t*>(packed);
  for (int64_t row = 0; row < rows; row += 2, from += 2 * block, to += block) {
    for (int64_t i = 0; i < block; ++i) to[i] = from[i] | uint32_t{from[block + i]} << 16;
  }
}

// Packs the first `depth` rows and `columns` columns of a panel, a chunk of rows at a time.
// fill(top, rows, to) copies the source's part of a chunk, as rows of `block` elements of `type`.
template <class Fill>
void pack_chunks(const WeightLayout& layout, DType type, int64_t depth, int64_t columns,
                 const PanelTarget& target, Fill fill) {
  static const auto round = simd::find_op("round_to_bf16", DType::F32, DType::F32);
  static const auto narrow = simd::find_op("cast", DType::F32, DType::BF16);
  static const auto flip = simd::find_op("flip_sign", DType::U8, DType::I8);
  const int64_t padded = round_up(depth, layout.depth_multiple), block = layout.block;
  const bool is_staged = layout.interleave > 1 || layout.narrow;
  const int64_t chunk =
      layout.interleave > 1 ? kChunkRows : std::max(kChunkRows, kChunkRows * kWidestBlock / block);
  alignas(kCacheLine) std::byte staged[kChunkRows * kWidestBlock * 4];
  alignas(kCacheLine) std::byte narrowed[kChunkRows * kWidestBlock * 2];
  for (int64_t top = 0; top < padded; top += chunk) {
    const int64_t rows = std::min(chunk, padded - top), count = rows * block;
    const int64_t filled = std::clamp<int64_t>(depth - top, 0, rows);
    std::byte* out = target.data + top * block * layout.element_bytes();
    std::byte* plain = is_staged ? staged : out;
    const int64_t whole = columns < block ? 0 : filled * block;
    if (whole < count && !layout.is_int8())
      std::memset(plain + whole * size_of(type), 0, (count - whole) * size_of(type));
    if (filled > 0) fill(top, filled, plain);
    if (layout.rounded) round({1, count, plain, 0, {plain}});
    if (layout.narrow) {
      simd::find_op("cast", DType::F32, *layout.narrow)({1, count, out, 0, {plain}});
    } else if (layout.interleave == 2) {
      narrow({1, count, narrowed, 0, {plain}});
      interleave_pairs(narrowed, rows, block, out);
    } else if (layout.is_int8()) {
      simd::interleave_bytes({plain, block, filled, columns, type == DType::U8}, rows / 4, block,
                             out, target.sums, target.risks ? target.risks + top / 4 : nullptr);
    } else if (type == DType::U8 && layout.type == DType::I8) {
      flip({filled, columns, plain, block, {plain}, {block}});
    }
  }
}

// Calls body(index, count) for the stretches of [begin, end) that have one stride.
template <class Body>
void for_stretches(const Axes& axes, int64_t begin, int64_t end, Body body) {
  while (begin < end) {
    const int64_t count = std::min(end - begin, axes.shape.back() - begin % axes.shape.back());
    body(begin, count);
    begin += count;
  }
}

// Calls body(offset, row, column, rows, columns) for each evenly spaced block of a part of a
// matrix. Its row and column count from the part's corner.
template <class Body>
void for_blocks(const Matrices& matrices, int64_t top, int64_t height, int64_t left, int64_t width,
                Body body) {
  for_stretches(matrices.depth, top, top + height, [&](int64_t k, int64_t rows) {
    for_stretches(matrices.columns, left, left + width, [&](int64_t n, int64_t columns) {
      body(matrices.depth.offset(k) + matrices.columns.offset(n), k - top, n - left, rows, columns);
    });
  });
}

bool is_exact_in(DType type, const Constant& constant) {
  if (!constant.parts.empty()) {
    return std::ranges::all_of(constant.parts,
                               [&](const Constant& part) { return is_exact_in(type, part); });
  }
  const Tensor& tensor = constant.tensor;
  return is_dense(tensor, memory_order(tensor)) &&
         simd::are_exact_in(type, reinterpret_cast<const float*>(constant.data), tensor.count());
}

}  // namespace

Precision precision_of(const Instruction& instruction, const Tuning& tuning) {
  const std::string_view asked = instruction.word("precision");
  if (asked == "emulated_bf16") return Precision::EmulatedBF16;
  return asked == "bf16" && tuning.bf16 ? Precision::BF16 : Precision::F32;
}

WeightView product_view(const Matrices& source, Precision precision, const Tuning& tuning) {
  const int64_t depth = source.depth.size(), columns = source.columns.size();
  const DType type = kBytes.contains(source.type)   ? DType::I8
                     : precision == Precision::BF16 ? DType::BF16
                                                    : DType::F32;
  // As wide as the registers, unless most of that would be padding.
  const int64_t block = columns <= 16 ? 16 : columns <= 32 ? 32 : tuning.widest_block();
  const int64_t interleave = 4 / size_of(type);
  // Only oneDNN needs the padding, and it takes no product that would mostly be that.
  const bool is_shallow = depth < kWordMultiple * (type == DType::I8 ? interleave : 1) &&
                          tuning.forced_kernel != "onednn";
  WeightLayout layout{type,
                      source.batch.size(),
                      depth,
                      columns,
                      block,
                      interleave,
                      (is_shallow ? 1 : kWordMultiple) * interleave,
                      type == DType::F32 && precision == Precision::EmulatedBF16};
  if (type == DType::F32 && suits_dots(depth, columns, tuning)) layout.block = 1;
  return {source, layout};
}

bool can_narrow(const WeightLayout& layout, const Tuning& tuning) {
  constexpr int64_t kLeastElements = 16384;  // fewer stay in cache, and gain nothing
  return layout.type == DType::F32 && !layout.rounded && layout.block > 1 &&
         layout.matrices * layout.depth * layout.columns >= kLeastElements &&
         tuning.forced_kernel != "onednn";
}

std::optional<DType> narrow_type(const Constant& constant) {
  for (const DType type : kNarrowTypes) {
    if (is_exact_in(type, constant)) return type;
  }
  return std::nullopt;
}

void pack_panel(const WeightView& view, const std::byte* data, int64_t panel,
                const PanelTarget& target) {
  const WeightLayout& layout = view.layout;
  const Matrices& source = view.source;
  const int64_t block = layout.block, size = size_of(source.type);
  // Divisions would be much of the time that a shallow panel takes.
  const int64_t index = layout.matrices > 1 ? panel / layout.panels() : 0;
  const int64_t left = (index ? panel - index * layout.panels() : panel) * block;
  const int64_t width = std::min(block, layout.columns - left);
  const std::byte* matrix = data + source.batch.offset(index) * size;
  if (target.sums) std::fill_n(target.sums, block, 0);
  const auto is_even = [](const Axes& axes) { return axes.shape.size() == 1; };
  if (layout.is_int8() && is_even(source.depth) && is_even(source.columns) &&
      source.columns.strides[0] == 1) {
    return simd::interleave_bytes(
        {matrix + left, source.depth.strides[0], layout.depth, width, source.type == DType::U8},
        round_up(layout.depth, layout.depth_multiple) / 4, block, target.data, target.sums,
        target.risks);
  }
  pack_chunks(layout, source.type, layout.depth, width, target,
              [&](int64_t top, int64_t filled, std::byte* to) {
                for_blocks(source, top, filled, left, width,
                           [&](int64_t offset, int64_t k, int64_t n, int64_t rows, int64_t count) {
                             simd::copy_block({to + (k * block + n) * size, block, 1},
                                              {matrix + offset * size, source.depth.strides.back(),
                                               source.columns.strides.back()},
                                              rows, count, size);
                           });
              });
}

void pack_panel(const WeightView& view, const Constant& constant, int64_t panel,
                const PanelTarget& target) {
  if (constant.parts.empty()) return pack_panel(view, constant.data, panel, target);
  constexpr int64_t kSize = sizeof(float);
  const WeightLayout& layout = view.layout;
  const int64_t left = panel * layout.block, width = std::min(layout.block, layout.columns - left);
  const auto fill = [&](int64_t top, int64_t rows, std::byte* to) {
    int64_t start = -left;  // of a part, counted from the panel's first column
    for (const Constant& part : constant.parts) {
      const Dims& strides = part.tensor.strides;
      const int64_t first = std::max<int64_t>(start, 0), end = start + part.tensor.shape[1];
      if (const int64_t count = std::min(end, width) - first; count > 0) {
        const int64_t from = top * strides[0] + (first - start) * strides[1];
        simd::copy_block({to + first * kSize, layout.block, 1},
                         {part.data + from * kSize, strides[0], strides[1]}, rows, count, kSize);
      }
      start = end;
    }
  };
  pack_chunks(layout, DType::F32, layout.depth, width, target, fill);
}

void pack_block(const WeightLayout& layout, simd::Strided<const std::byte> source, int64_t depth,
                int64_t columns, std::byte* out) {
  constexpr int64_t kSize = sizeof(float);
  for (int64_t left = 0; left < columns; left += layout.block, out += layout.panel_bytes()) {
    const int64_t width = std::min(columns - left, layout.block);
    pack_chunks(
        layout, DType::F32, depth, width, {out}, [&](int64_t top, int64_t rows, std::byte* to) {
          const int64_t from = top * source.row_stride + left * source.column_stride;
          simd::copy_block({to, layout.block, 1},
                           {source.data + from * kSize, source.row_stride, source.column_stride},
                           rows, width, kSize);
        });
  }
}

void unpack(const Weight& weight, const Matrices& target, std::byte* data) {
  const WeightLayout& layout = weight.layout;
  const DType held = layout.narrow.value_or(layout.type);
  const auto convert = simd::find_op(
      held == DType::I8 && held != target.type ? "flip_sign" : "cast", held, target.type);
  const int64_t held_size = size_of(held), size = size_of(target.type);
  const int64_t most = std::min(kChunkRows, layout.depth) * layout.block;
  const Block lines(most * held_size), converted(most * size);
  for (int64_t panel = 0; panel < layout.all_panels(); ++panel) {
    const int64_t left = panel % layout.panels() * layout.block;
    const int64_t width = std::min(layout.block, layout.columns - left);
    const std::byte* from = weight.data + panel * layout.panel_bytes();
    std::byte* matrix = data + target.batch.offset(panel / layout.panels()) * size;
    for (int64_t top = 0; top < layout.depth; top += kChunkRows) {
      const int64_t rows = std::min(kChunkRows, layout.depth - top);
      for (int64_t row = 0; row < rows; ++row) {
        simd::copy_block({lines.data() + row * width * held_size, width, 1},
                         {from + layout.index_of_row(top + row) * held_size, 0, layout.interleave},
                         1, width, held_size);
      }
      convert({1, rows * width, converted.data(), 0, {lines.data()}});
      for_blocks(target, top, rows, left, width,
                 [&](int64_t offset, int64_t k, int64_t n, int64_t height, int64_t count) {
                   simd::copy_block({matrix + offset * size, target.depth.strides.back(),
                                     target.columns.strides.back()},
                                    {converted.data() + (k * width + n) * size, width, 1}, height,
                                    count, size);
                 });
    }
  }
}

void unpack_line(const Weight& weight, bool is_column, int64_t index, DType type, std::byte* out,
                 std::byte* spare) {
  static const auto flip = simd::find_op("flip_sign", DType::I8, DType::U8);
  const WeightLayout& layout = weight.layout;
  const int64_t size = layout.element_bytes(), length = is_column ? layout.depth : layout.columns;
  std::byte* const line = layout.narrow ? spare : out;
  // A line is runs of evenly spaced elements: the words of a column, or the panels of a row.
  const int64_t run = is_column ? layout.interleave : layout.block;
  const int64_t pitch = is_column ? layout.index_of_row(run) : layout.index_of_column(run);
  const int64_t stride = is_column ? 1 : layout.interleave, runs = length / run;
  const std::byte* first =
      weight.data + (is_column ? layout.index_of_column(index) : layout.index_of_row(index)) * size;
  simd::copy_block({line, run, 1}, {first, pitch, stride}, runs, run, size);
  simd::copy_block({line + runs * run * size, run, 1}, {first + runs * pitch * size, pitch, stride},
                   1, length % run, size);
  if (layout.narrow) simd::find_op("cast", *layout.narrow, type)({1, length, out, 0, {line}});
  if (type != layout.type) flip({1, length, out, 0, {out}});
}

}  // namespace ep
