// attention: softmax(ops(scale * Q x K)) x V, a block of queries and keys at a time, so that the
// scores never leave the cache.
#include <algorithm>
#include <cmath>

#include "kernels/gemm/operands.h"
#include "kernels/sequence/grouped_attention.h"
#include "program/verify.h"

namespace ep {
namespace {

constexpr int64_t kMostQueries = 96, kQueryBlock = 12;  // whole blocks of every kernel's rows
constexpr int64_t kMostKeys = 256;
constexpr int64_t kFloat = sizeof(float);

// One matrix for each head.
struct Heads {
  Ref ref;
  Axes batch;
  int64_t row_stride, column_stride;

  simd::Strided<const std::byte> at(const Task& task, int64_t head, int64_t row,
                                    int64_t column) const {
    const int64_t offset = batch.offset(head) + row * row_stride + column * column_stride;
    return {task.data(ref) + offset * int64_t{sizeof(float)}, row_stride, column_stride};
  }

  void fetch(const Task& task, int64_t head, int64_t rows, int64_t columns) const {
    if (row_stride != 1 && column_stride != 1) return;
    const bool is_by_rows = column_stride == 1;
    int64_t lines = is_by_rows ? rows : columns, bytes = (is_by_rows ? columns : rows) * kFloat;
    const int64_t pitch = (is_by_rows ? row_stride : column_stride) * kFloat;
    if (pitch == bytes) bytes *= std::exchange(lines, 1);
    for (const std::byte* line = at(task, head, 0, 0).data; lines > 0; --lines, line += pitch) {
      for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(line + i);
    }
  }
};

// Exporters reshape K and V to repeat or merge heads, which copies them. Reading through to the
// copy's source leaves that copy with no reader, and the planner drops it.
Tensor uncopied(const Planner& planner, const Tensor& operand, const Dims& batch) {
  const Tensor view =
      expanded(operand, joined(batch, part(operand.shape, operand.rank() - 2, operand.rank())));
  const Tensor* source = planner.source_of(view);
  if (!source || source->rank() <= 2 || source->count() != view.count()) return view;
  for (const bool flip : {false, true}) {
    const Tensor copy = flip ? flipped(view) : view;
    if (is_dense(copy, row_major(view.rank())) &&
        std::equal(copy.shape.end() - 2, copy.shape.end(), source->shape.end() - 2))
      return flip ? flipped(*source) : *source;
  }
  return view;
}

Heads heads_of(Planner& planner, Step& step, const Tensor& operand, const Dims& batch) {
  const Tensor view = uncopied(planner, operand, batch);
  return {planner.read(step, view), Axes::of(view, 0, view.rank() - 2), view.strides.end()[-2],
          view.strides.back()};
}

// [batch, heads, length, size], with each head once where the operand repeats them.
Tensor distinct_heads(const Planner& planner, const Tensor& operand, const Dims& batch) {
  const Tensor view = uncopied(planner, operand, batch);
  const auto has_repeats = [&](int axis) {
    return view.shape[0] == batch[0] && view.strides[axis] == 0;
  };
  if (view.rank() == 5 && has_repeats(2)) return without_axis(view, 2);
  if (view.rank() == 4 && has_repeats(1)) return sliced(view, 1, 0, 1);
  return view;
}

struct Sizes {
  Dims batch;
  int64_t queries, keys, depth, width;  // `depth` is that of Q and K, and `width` that of V
};

// The part of the body from its first product up to its softmax.
std::span<const Instruction> scoring_of(const Instruction& attention) {
  const auto first = [&](const char* name) {
    return std::ranges::find_if(attention.body,
                                [&](const Instruction& one) { return one.is(name); });
  };
  return {first("matmul"), std::max(first("matmul"), first("softmax"))};
}

Chain score_chain(Planner& planner, Step& step, const Instruction& attention, const Sizes& sizes,
                  const Ops& ops) {
  const Dims shape = joined(sizes.batch, {sizes.queries, sizes.keys});
  return Chain(planner, step, ops, {DType::F32, shape, Dims(shape.size(), 0)},
               {row_major(std::ssize(shape)), sizes.keys},
               Chain::Source{scoring_of(attention)[0].outputs[0], DType::F32});
}

// A step of decoding waits for K and V, which the grouped kernel reads once and fetches ahead.
// Returns false, having planned nothing, for anything else.
bool plan_few_queries(Planner& planner, const Instruction& instruction, const Sizes& sizes,
                      const Ops& score_ops) {
  constexpr int64_t kMostFew = 4, kLeastKeys = 64;
  if (sizes.batch.size() != 2 || sizes.queries > kMostFew || sizes.keys < kLeastKeys ||
      !planner.tuning().forced_kernel.empty() ||
      precision_of(instruction, planner.tuning()) != Precision::F32)
    return false;
  GroupedAttention attention{
      expanded(planner.input(instruction, 0), joined(sizes.batch, {sizes.queries, sizes.depth})),
      distinct_heads(planner, flipped(planner.input(instruction, 1)), sizes.batch),
      distinct_heads(planner, planner.input(instruction, 2), sizes.batch),
      instruction.real("scale")};
  if (!attention.fits() || !attention.is_one_tile() || attention.k.strides[3] != 1 ||
      attention.v.strides[3] != 1)
    return false;
  if (instruction.integer("zeroes_nan")) attention.zeroes = GroupedAttention::Zeroes::HiddenOrNan;
  Step step;
  if (!score_ops.empty())
    attention.score_chain = score_chain(planner, step, instruction, sizes, score_ops);
  planner.set(instruction.outputs[0],
              plan_grouped_attention(planner, std::move(step), std::move(attention)));
  plan_chain(planner, pointers_to(instruction.epilogue));
  return true;
}

// One of attention's two products: rows of floats by a block of K or of V, which a task either
// packs once for its head or reads where it lies.
class BlockProduct {
 public:
  // A whole block is [depth, columns], and all the heads' queries meet it `height` at a time.
  struct Shape {
    int64_t depth, columns, blocks;
    int64_t heads, queries, height;
    int64_t left_pitch, out_pitch;
  };
  struct Block {
    int64_t index;
    simd::Strided<const std::byte> source;
    int64_t depth, columns;
  };

  BlockProduct(Step& step, const Heads& operand, const Shape& shape, Precision precision,
               const Tuning& tuning)
      : problem_(problem_of(operand, shape, precision, tuning)),
        left_({.type = DType::F32, .pitch = shape.left_pitch}, problem_, tuning),
        tile_(choose_kernel(problem_, tuning)
                  .make(problem_,
                        {shape.height, shape.columns, left_.pitch(), shape.out_pitch * kFloat},
                        tuning, step)),
        packed_(step.reserve(
            problem_.pitch ? 0 : checked_multiply(shape.blocks, problem_.right.bytes()))),
        scratch_(step.reserve(tile_->scratch_bytes())) {
    left_.reserve(step, shape.height);
  }

  void pack(const Task& task, const Block& block) const {
    if (!problem_.pitch)
      pack_block(problem_.right, block.source, block.depth, block.columns, packed(task, block));
  }

  void multiply(const Task& task, const std::byte* left, int64_t rows, const Block& block,
                std::byte* out) const {
    tile_->run({rows, block.depth, block.columns, left_.fitted(task, left, rows, block.depth),
                problem_.pitch ? block.source.data : packed(task, block), out,
                task.scratch(scratch_)});
  }

 private:
  static GemmProblem problem_of(const Heads& operand, const Shape& shape, Precision precision,
                                const Tuning& tuning) {
    const Tensor block{
        DType::F32, {shape.depth, shape.columns}, {operand.row_stride, operand.column_stride}};
    return GemmProblem::of_computed(product_view(Matrices::of(block, 1, 1), precision, tuning),
                                    shape.heads * shape.blocks, shape.queries, tuning);
  }

  std::byte* packed(const Task& task, const Block& block) const {
    return task.scratch(packed_ + block.index * problem_.right.bytes());
  }

  GemmProblem problem_;
  LeftOperand left_;
  std::shared_ptr<const Tile> tile_;
  int64_t packed_, scratch_;
};

class Attention {
 public:
  Attention(Planner& planner, Step& step, const Instruction& instruction, const Sizes& sizes,
            const Ops& score_ops, Epilogue& epilogue);

  int64_t tasks() const { return tasks_; }
  void operator()(const Task& task) const;

 private:
  int64_t keys_in(int64_t block) const { return std::min(kMostKeys, s_.keys - block * kMostKeys); }
  BlockProduct::Block key_block(const Task& task, int64_t head, int64_t block) const {
    return {block, k_.at(task, head, 0, block * kMostKeys), s_.depth, keys_in(block)};
  }
  BlockProduct::Block value_block(const Task& task, int64_t head, int64_t block) const {
    return {block, v_.at(task, head, block * kMostKeys, 0), keys_in(block), s_.width};
  }
  void attend(const Task& task, int64_t head, int64_t query, int64_t rows) const;

  Sizes s_;
  Heads q_, k_, v_;
  float scale_;
  bool zeroes_nan_;
  int64_t blocks_, height_, groups_, tasks_, score_pitch_;
  bool fetches_;  // the next head, since each is too small for the processor to foresee
  std::optional<BlockProduct> by_keys_, by_values_;
  std::optional<Chain> score_chain_;
  std::optional<TileSink> sink_;
  int64_t queries_, scores_, block_sums_, sums_;
};

// In simple operations on one element: the products, and an exponential for each score.
double cost_of(const Sizes& sizes, const Tuning& tuning) {
  const double rows = element_count(sizes.batch) * std::max<int64_t>(sizes.queries, 4);
  return rows *
         (sizes.keys * (2.0 * (sizes.depth + sizes.width) / tuning.flops_per_operation + 4) + 100);
}

Attention::Attention(Planner& planner, Step& step, const Instruction& instruction,
                     const Sizes& sizes, const Ops& score_ops, Epilogue& epilogue)
    : s_(sizes),
      q_(heads_of(planner, step, planner.input(instruction, 0), s_.batch)),
      k_(heads_of(planner, step, planner.input(instruction, 1), s_.batch)),
      v_(heads_of(planner, step, planner.input(instruction, 2), s_.batch)),
      scale_(instruction.real("scale")),
      zeroes_nan_(instruction.integer("zeroes_nan")),
      blocks_(ceil_div(s_.keys, kMostKeys)),
      score_pitch_(round_up(keys_in(0), kCacheLine / kFloat)) {
  const Tuning& tuning = planner.tuning();
  const int64_t heads = element_count(s_.batch);
  step.flops = 2.0 * heads * s_.queries * s_.keys * (s_.depth + s_.width);
  // Each task packs its head's K and V, so a head is split only to keep the threads busy.
  const int64_t wanted = ceil_div(planner.tasks_for(cost_of(s_, tuning)), heads);
  const int64_t tiles = std::max(ceil_div(s_.queries, kMostQueries),
                                 std::min(ceil_div(planner.threads(), heads), wanted));
  height_ = std::min(s_.queries, round_up(ceil_div(s_.queries, tiles),
                                          tuning.amx ? tuning.onednn_rows : kQueryBlock));
  groups_ = std::min(wanted, ceil_div(s_.queries, height_));
  tasks_ = heads * groups_;
  const int64_t head_bytes = (s_.queries * s_.depth + s_.keys * (s_.depth + s_.width)) * kFloat;
  fetches_ = groups_ == 1 && head_bytes <= tuning.l1 / 2 && heads * head_bytes > tuning.l2;

  const Precision precision = precision_of(instruction, tuning);
  by_keys_.emplace(step, k_,
                   BlockProduct::Shape{s_.depth, keys_in(0), blocks_, heads, s_.queries, height_,
                                       s_.depth, score_pitch_},
                   precision, tuning);
  by_values_.emplace(step, v_,
                     BlockProduct::Shape{keys_in(0), s_.width, blocks_, heads, s_.queries, height_,
                                         score_pitch_, s_.width},
                     precision, tuning);
  const auto floats = [&](int64_t columns) {
    return step.reserve(checked_multiply(height_ * kFloat, columns));
  };
  queries_ = floats(s_.depth), scores_ = floats(score_pitch_);
  block_sums_ = floats(s_.width), sums_ = floats(s_.width);
  sink_ = epilogue.bind(step, 0, false);
  if (!score_ops.empty()) {
    score_chain_ = score_chain(planner, step, instruction, s_, score_ops);
  }
}

void Attention::attend(const Task& task, int64_t head, int64_t query, int64_t rows) const {
  float *q = task.scratch<float>(queries_), *sums = task.scratch<float>(sums_);
  simd::copy_block({task.scratch(queries_), s_.depth, 1}, q_.at(task, head, query, 0), rows,
                   s_.depth, kFloat);
  simd::normalise_row(q, q, rows * s_.depth, {0, scale_});

  simd::RunningSoftmax states[kMostQueries];
  float keeps[kMostQueries], scales[kMostQueries];
  for (int64_t block = 0; block < blocks_; ++block) {
    by_keys_->multiply(task, task.scratch(queries_), rows, key_block(task, head, block),
                       task.scratch(scores_));
    if (score_chain_) {
      score_chain_->run(task, {head * s_.queries + query, rows, block * kMostKeys, keys_in(block)},
                        task.scratch(scores_), score_pitch_);
    }
    simd::softmax_block(task.scratch<float>(scores_), score_pitch_, rows, keys_in(block), states,
                        keeps);
    by_values_->multiply(task, task.scratch(scores_), rows, value_block(task, head, block),
                         task.scratch(block_sums_));
    for (int64_t r = 0; r < rows; ++r) scales[r] = block + 1 == blocks_ ? 1 / states[r].sum : 1;
    simd::accumulate(sums, task.scratch<float>(block_sums_), rows, s_.width,
                     block > 0 ? keeps : nullptr, scales);
  }
  for (int64_t r = 0; zeroes_nan_ && r < rows; ++r) {
    if (!(states[r].sum > 0)) std::fill_n(sums + r * s_.width, s_.width, 0.0f);
  }
  sink_->commit(task, {head * s_.queries + query, rows, 0, s_.width}, sums);
}

void Attention::operator()(const Task& task) const {
  const int64_t head = task.index / groups_, group = task.index % groups_;
  const int64_t tiles = ceil_div(s_.queries, height_);
  if (fetches_ && task.index + 1 < tasks_) {
    q_.fetch(task, head + 1, s_.queries, s_.depth);
    k_.fetch(task, head + 1, s_.depth, s_.keys);
    v_.fetch(task, head + 1, s_.keys, s_.width);
  }
  for (int64_t block = 0; block < blocks_; ++block) {
    by_keys_->pack(task, key_block(task, head, block));
    by_values_->pack(task, value_block(task, head, block));
  }
  for (int64_t tile = tiles * group / groups_; tile < tiles * (group + 1) / groups_; ++tile) {
    attend(task, head, tile * height_, std::min(height_, s_.queries - tile * height_));
  }
}

// The sizes, if the operands are non-empty stacks of matrices that fit together.
std::optional<Sizes> sizes_of(const Tensor& q, const Tensor& k, const Tensor& v) {
  const int64_t rank = q.rank();
  if (rank < 2 || k.rank() != rank || v.rank() != rank || !q.count() || !k.count() || !v.count() ||
      q.shape[rank - 1] != k.shape[rank - 2] || k.shape[rank - 1] != v.shape[rank - 2]) {
    return std::nullopt;
  }
  Sizes sizes{{}, q.shape[rank - 2], k.shape[rank - 1], q.shape[rank - 1], v.shape[rank - 1]};
  for (int64_t axis = 0; axis < rank - 2; ++axis) {
    sizes.batch.push_back(std::max(q.shape[axis], k.shape[axis]));
    for (const Tensor* operand : {&q, &k, &v}) {
      if (operand->shape[axis] != 1 && operand->shape[axis] != sizes.batch.back())
        return std::nullopt;
    }
  }
  return sizes;
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& q = planner.input(instruction, 0);
  const auto sizes = sizes_of(q, planner.input(instruction, 1), planner.input(instruction, 2));
  const int64_t rank = q.rank(), axis = instruction.integer("axis");
  const int scores = scoring_of(instruction)[0].outputs[0];
  const Dims score_shape = sizes ? joined(sizes->batch, {sizes->queries, sizes->keys}) : Dims();
  Ops score_ops = pointers_to(scoring_of(instruction).subspan(1));
  if (!sizes || (axis != -1 && axis != rank - 1) ||
      !can_fuse(planner, score_ops, scores, score_shape, {row_major(rank), sizes->keys})) {
    return plan_apart(planner, instruction);
  }
  score_ops =
      hoist_small_ops(planner, score_ops, result_shapes(planner, score_ops, scores, score_shape));
  if (plan_few_queries(planner, instruction, *sizes, score_ops)) return;

  // Stored with the heads inside the queries, so that merging the heads afterwards moves nothing.
  Order stored = row_major(rank);
  if (rank == 4) std::swap(stored[1], stored[2]);
  Epilogue epilogue(planner, instruction, joined(sizes->batch, {sizes->queries, sizes->width}),
                    {row_major(rank), sizes->width}, &stored);
  Step step;
  Attention attention(planner, step, instruction, *sizes, score_ops, epilogue);
  const int64_t tasks = attention.tasks();
  const double cost = cost_of(*sizes, planner.tuning());
  planner.emit_small_or_shared(std::move(step), tasks, cost, std::move(attention));
  epilogue.plan_rest();
}

void check(const Program& program, const Instruction& instruction) {
  const auto scoring = scoring_of(instruction);
  expect(
      !scoring.empty() && program.types[scoring.front().outputs[0]] == DType::F32 &&
          program.types[scoring.back().outputs[0]] == DType::F32 &&
          std::ranges::all_of(
              scoring.subspan(1),
              [](const Instruction& one) { return one.kind->form == Form::Elementwise; }),
      "its body must lead from a matmul of floats through elementwise instructions to a softmax");
}

const Kind kAttention(
    {.name = "attention",
     .meaning =
         "softmax(scale * q x k) x v, with the body's elementwise instructions on the scores. "
         "With `zeroes_nan`, weights that are NaN count as 0.",
     .inputs = {{"q", kF32}, {"k", kF32}, {"v", kF32}},
     .outputs = {{"y", kF32}},
     .attributes = {real("scale"), integer("axis"), flag("zeroes_nan"), precision_attribute()},
     .form = Form::Fused,
     .takes_epilogue = true,
     .check = check},
    plan);

}  // namespace
}  // namespace ep
