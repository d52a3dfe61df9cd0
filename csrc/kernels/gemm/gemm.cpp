#include "kernels/gemm/gemm.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/gemm/tiling.h"

namespace ep {
namespace {

// oneDNN's int8 convolution passes its sums through f32, which holds integers up to this exactly.
constexpr int32_t kExactInFloat = 1 << 24;

void mend_large_sums(const WeightLayout& packing, const std::byte* left, const std::byte* right,
                     int64_t rows, int64_t columns, int32_t* sums) {
  if (simd::largest_magnitude(sums, rows * columns) < kExactInFloat) return;
  for (int64_t i = 0; i < rows * columns; ++i) {
    if (-kExactInFloat < sums[i] && sums[i] < kExactInFloat) continue;
    const auto* x = reinterpret_cast<const uint8_t*>(left) + i / columns * packing.depth;
    const auto* w = reinterpret_cast<const int8_t*>(right);
    int64_t sum = 0;
    for (int64_t k = 0; k < packing.depth; ++k) sum += x[k] * w[packing.index_of(k, i % columns)];
    sums[i] = static_cast<int32_t>(sum);
  }
}

class GemmStep {
 public:
  GemmStep(Planner& planner, Step& step, GemmProblem product, Epilogue& epilogue);

  int64_t tasks() const { return stacks() * row_tiles() * tiling_.column_groups; }
  void operator()(const Task& task) const;

 private:
  // Whole stacks of small matrices, then the batches that are left over, one by one.
  int64_t stacks() const { return p_.batches / tiling_.stack + p_.batches % tiling_.stack; }
  int64_t row_tiles() const { return ceil_div(p_.rows, tiling_.rows); }
  const std::byte* left_tile(const Task& task, int64_t batch, int64_t batches, int64_t row,
                             int64_t rows) const;

  GemmProblem p_;
  Tiling tiling_;
  Ref computed_right_;
  Finishing finishing_;
  std::optional<TileSink> sink_;
  bool stages_ = false, mends_ = false;
  simd::TileOp convert_ = nullptr;
  RowTiles whole_columns_, last_columns_;
  std::shared_ptr<const OneDnnTile> stacked_;
  int64_t staging_ = 0, converted_ = 0, scratchpad_ = 0;
};

GemmStep::GemmStep(Planner& planner, Step& step, GemmProblem product, Epilogue& epilogue)
    : p_(std::move(product)) {
  const auto& [format, depth, columns] = p_.right.packing;
  if (!p_.right.constant) computed_right_ = planner.read(step, p_.right.computed);
  stages_ = p_.left.gather || (format.as_convolution && p_.left.pitch != depth);
  convert_ = format.converter(p_.left.type);
  const bool can_stack = !p_.side_by_side && !format.as_convolution &&
                         p_.right_batch.shape.size() == 1 && p_.right_batch.strides[0] == 1;
  tiling_ = choose_tiling(planner, p_.right, p_.batches, p_.rows, stages_ || convert_, can_stack);
  stages_ |= tiling_.stack > 1;
  mends_ = format.as_convolution && !tiling_.streams && depth * 255 * 128 >= kExactInFloat;

  const int64_t tile_rows = tiling_.rows * tiling_.stack;
  if (depth > 0) finishing_ = epilogue.take_finishing(step);
  sink_ = epilogue.bind(step, tile_rows * tiling_.columns, !format.as_convolution);
  if (depth == 0) return;
  if (stages_) staging_ = step.reserve(checked_multiply(tile_rows * size_of(p_.left.type), depth));
  if (convert_) converted_ = step.reserve(checked_multiply(tile_rows * sizeof(float), depth));

  const auto shape = [&](int64_t width) {
    TileShape tile{format,
                   tiling_.rows,
                   depth,
                   width,
                   stages_ || convert_ ? depth : p_.left.pitch,
                   sink_->pitch(width)};
    tile.bias = bool(finishing_.bias), tile.low = finishing_.low, tile.high = finishing_.high;
    return tile;
  };
  whole_columns_ = RowTiles(shape(tiling_.columns), p_.rows, tiling_.streams);
  if (const int64_t rest = columns % tiling_.columns)
    last_columns_ = RowTiles(shape(rest), p_.rows, tiling_.streams);
  if (tiling_.stack > 1) {
    TileShape stack = shape(columns);
    stack.batch = tiling_.stack;
    stacked_ = OneDnnTile::get(stack);
  }
  scratchpad_ =
      step.reserve(std::max({whole_columns_.scratchpad_bytes(), last_columns_.scratchpad_bytes(),
                             stacked_ ? stacked_->scratchpad_bytes() : 0}));
  step.kernel = whole_columns_.kernel();
  step.flops = 2.0 * p_.batches * p_.rows * depth * columns;
}

const std::byte* GemmStep::left_tile(const Task& task, int64_t batch, int64_t batches, int64_t row,
                                     int64_t rows) const {
  const RowSource& left = p_.left;
  const int64_t depth = p_.right.packing.depth, size = size_of(left.type);
  const auto in_memory = [&](int64_t b) {
    return task.data(left.ref) + (left.batch.offset(b) + row * left.pitch) * size;
  };
  for (int64_t i = 0; stages_ && i < batches; ++i) {
    std::byte* to = task.scratch(staging_) + i * rows * depth * size;
    if (left.gather) {
      left.gather(task, batch + i, row, rows, to);
    } else {
      simd::copy_block({to, depth, 1}, {in_memory(batch + i), left.pitch, 1}, rows, depth, size);
    }
  }
  const std::byte* tile = stages_ ? task.scratch(staging_) : in_memory(batch);
  if (!convert_) return tile;
  convert_({batches * rows,
            depth,
            task.scratch(converted_),
            depth * size_of(p_.right.packing.format.left_type()),
            {tile},
            {(stages_ ? depth : left.pitch) * size}});
  return task.scratch(converted_);
}

void GemmStep::operator()(const Task& task) const {
  const WeightLayout& packing = p_.right.packing;
  const int64_t groups = tiling_.column_groups, group = task.index % groups;
  const int64_t row = task.index / groups % row_tiles() * tiling_.rows;
  const int64_t rows = std::min(tiling_.rows, p_.rows - row);
  const int64_t stack = task.index / groups / row_tiles(),
                whole_stacks = p_.batches / tiling_.stack;
  const int64_t batches = stack < whole_stacks ? tiling_.stack : 1;
  const int64_t batch = stack + std::min(stack, whole_stacks) * (tiling_.stack - 1);

  const std::byte* left = packing.depth ? left_tile(task, batch, batches, row, rows) : nullptr;
  const std::byte* matrix = (p_.right.constant ? p_.right.constant : task.data(computed_right_)) +
                            p_.right_batch.offset(batch) * packing.bytes();
  const int64_t tiles = ceil_div(packing.columns, tiling_.columns);
  for (int64_t tile = tiles * group / groups; tile < tiles * (group + 1) / groups; ++tile) {
    const int64_t column = tile * tiling_.columns;
    const int64_t columns = std::min(tiling_.columns, packing.columns - column);
    const Region region = p_.side_by_side
                              ? Region{row, rows, batch * packing.columns + column, columns}
                              : Region{batch * p_.rows + row, batches * rows, column, columns};
    sink_->produce(task, region, [&](float* out, int64_t pitch) {
      const std::byte* right = matrix + packing.offset_of_column(column);
      const float* bias = finishing_.at(task, region.column).bias;
      if (packing.depth == 0) {
        for (int64_t r = 0; r < region.rows; ++r) std::fill_n(out + r * pitch, columns, 0.0f);
      } else if (batches > 1) {
        stacked_->run(left, right, bias, out, task.scratch(scratchpad_));
      } else {
        (columns == tiling_.columns ? whole_columns_ : last_columns_)
            .run(rows, left, right, bias, out, task.scratch(scratchpad_));
      }
      if (mends_)
        mend_large_sums(packing, left, right, rows, columns, reinterpret_cast<int32_t*>(out));
    });
  }
}

}  // namespace

void plan_product(Planner& planner, Step step, GemmProblem product, Epilogue& epilogue) {
  GemmStep tiled(planner, step, std::move(product), epilogue);
  const int64_t tasks = tiled.tasks();
  const double cost = step.flops / kFlopsPerOperation;
  planner.emit_small_or_shared(std::move(step), tasks, cost, std::move(tiled));
}

}  // namespace ep
