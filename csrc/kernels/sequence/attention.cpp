// attention: softmax(ops(scale * Q x K)) x V, a block of queries and keys at a time, so that the
// scores never leave the cache.
#include <algorithm>
#include <cmath>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/tiling.h"
#include "program/verify.h"

namespace ep {
namespace {

// Queries and keys are padded to this, so that few primitives serve every length.
constexpr int64_t kPadding = 16;
constexpr int64_t kMostQueries = 128;
constexpr int64_t kMostKeys = 256;
// Up to this many queries, packing K and V costs more than the products: token-by-token decoding.
constexpr int64_t kFewQueries = 2;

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
};

// Exporters reshape K and V to repeat or merge heads, which copies them. Reading through to the
// copy's source leaves that copy with no reader, and the planner drops it.
Heads heads_of(Planner& planner, Step& step, const Tensor& operand, const Dims& batch) {
  const int64_t rank = std::ssize(batch);
  Tensor view =
      expanded(operand, joined(batch, part(operand.shape, operand.rank() - 2, operand.rank())));
  const Tensor* source = planner.source_of(view);
  if (source && source->rank() > 2 && source->count() == view.count()) {
    const auto flipped = [](const Tensor& tensor) {
      Order order = row_major(tensor.rank());
      std::swap(order.end()[-1], order.end()[-2]);
      return transposed(tensor, order);
    };
    for (const bool flip : {false, true}) {
      const Tensor copy = flip ? flipped(view) : view;
      if (is_dense(copy, row_major(rank + 2)) &&
          std::equal(copy.shape.end() - 2, copy.shape.end(), source->shape.end() - 2)) {
        view = flip ? flipped(*source) : *source;
        break;
      }
    }
  }
  return {planner.read(step, view), Axes::of(view, 0, view.rank() - 2), view.strides.end()[-2],
          view.strides.back()};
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

class Attention {
 public:
  Attention(Planner& planner, Step& step, const Instruction& instruction, const Sizes& sizes,
            const Ops& score_ops, Epilogue& epilogue);

  int64_t tasks() const { return element_count(s_.batch) * groups_; }
  void operator()(const Task& task) const;

 private:
  // The products for one length of key block.
  struct Block {
    int64_t keys;  // with their padding
    WeightLayout k, v;
    std::shared_ptr<const OneDnnTile> scores, values;
  };

  Block block_of(Arithmetic arithmetic, int64_t keys) const;
  const Block& block_at(int64_t key) const { return key + kMostKeys < s_.keys ? whole_ : last_; }
  void pack(const Task& task, int64_t head) const;
  const std::byte* operand(const Task& task, float* rows, int64_t count, int64_t narrowed) const;
  void attend(const Task& task, int64_t head, int64_t query, int64_t rows) const;

  Sizes s_;
  Heads q_, k_, v_;
  float scale_;
  bool zeroes_nan_, few_;
  int64_t height_, groups_;
  Block whole_, last_;
  simd::TileOp round_ = nullptr;
  std::optional<Chain> score_chain_;
  std::optional<TileSink> sink_;
  int64_t packed_k_ = 0, packed_v_ = 0, narrow_q_ = 0, narrow_scores_ = 0, scratchpad_ = 0;
  int64_t queries_, scores_, block_sums_, sums_;
};

Attention::Block Attention::block_of(Arithmetic arithmetic, int64_t keys) const {
  Block block{keys,
              {Format::choose(arithmetic, keys), s_.depth, keys},
              {Format::choose(arithmetic, s_.width), keys, s_.width},
              nullptr,
              nullptr};
  if (few_) return block;
  block.scores = OneDnnTile::get({block.k.format, height_, s_.depth, keys, s_.depth, keys});
  block.values = OneDnnTile::get({block.v.format, height_, keys, s_.width, keys, s_.width});
  return block;
}

Attention::Attention(Planner& planner, Step& step, const Instruction& instruction,
                     const Sizes& sizes, const Ops& score_ops, Epilogue& epilogue)
    : s_(sizes),
      q_(heads_of(planner, step, planner.input(instruction, 0), s_.batch)),
      k_(heads_of(planner, step, planner.input(instruction, 1), s_.batch)),
      v_(heads_of(planner, step, planner.input(instruction, 2), s_.batch)),
      scale_(instruction.real("scale")),
      zeroes_nan_(instruction.integer("zeroes_nan")) {
  const Arithmetic arithmetic = arithmetic_of(instruction, DType::F32);
  const int64_t heads = element_count(s_.batch), padded = round_up(s_.queries, kPadding);
  step.flops = 2.0 * heads * s_.queries * s_.keys * (s_.depth + s_.width);
  few_ = s_.queries <= kFewQueries && arithmetic == Arithmetic::F32 && k_.row_stride == 1 &&
         v_.column_stride == 1;
  // Each task packs its head's K and V, so a head is split only to keep the threads busy.
  const int64_t wanted = ceil_div(planner.tasks_for(step.flops / kFlopsPerOperation), heads);
  const int64_t least_tiles = std::min(ceil_div(planner.threads(), heads), wanted);
  const int64_t tiles = std::max(ceil_div(padded, kMostQueries), least_tiles);
  height_ = few_ ? s_.queries : round_up(ceil_div(padded, tiles), kRowGranule);
  groups_ = std::min(wanted, ceil_div(s_.queries, height_));

  const int64_t blocks = ceil_div(s_.keys, kMostKeys);
  last_ = block_of(arithmetic, round_up(s_.keys - (blocks - 1) * kMostKeys, kPadding));
  whole_ = blocks > 1 ? block_of(arithmetic, kMostKeys) : last_;
  step.kernel = few_ ? "dot products" : whole_.scores->kernel();

  const auto floats = [&](int64_t columns) {
    return step.reserve(checked_multiply(height_ * 4, columns));
  };
  queries_ = floats(s_.depth), scores_ = floats(whole_.keys);
  block_sums_ = floats(s_.width), sums_ = floats(s_.width);
  round_ = whole_.k.format.converter(DType::F32);
  if (round_) narrow_q_ = floats(s_.depth), narrow_scores_ = floats(whole_.keys);
  if (!few_) {
    packed_k_ = step.reserve(checked_multiply(blocks, whole_.k.bytes()));
    packed_v_ = step.reserve(checked_multiply(blocks, whole_.v.bytes()));
    scratchpad_ = step.reserve(
        std::max({whole_.scores->scratchpad_bytes(), whole_.values->scratchpad_bytes(),
                  last_.scores->scratchpad_bytes(), last_.values->scratchpad_bytes()}));
  }
  sink_ = epilogue.bind(step, 0, false);
  if (!score_ops.empty()) {
    const Dims shape = joined(s_.batch, {s_.queries, s_.keys});
    const Chain::Source source{scoring_of(instruction)[0].outputs[0], DType::F32};
    score_chain_.emplace(planner, step, score_ops, Tensor{DType::F32, shape, Dims(shape.size(), 0)},
                         Chain::Layout{row_major(std::ssize(shape)), s_.keys}, source);
  }
}

void Attention::pack(const Task& task, int64_t head) const {
  for (int64_t key = 0, i = 0; key < s_.keys; key += kMostKeys, ++i) {
    const int64_t keys = std::min(kMostKeys, s_.keys - key);
    pack_block(block_at(key).k, k_.at(task, head, 0, key), DType::F32, s_.depth, keys,
               task.scratch(packed_k_ + i * whole_.k.bytes()));
    pack_block(block_at(key).v, v_.at(task, head, key, 0), DType::F32, keys, s_.width,
               task.scratch(packed_v_ + i * whole_.v.bytes()));
  }
}

// A left operand in the type that the products take.
const std::byte* Attention::operand(const Task& task, float* rows, int64_t count,
                                    int64_t narrowed) const {
  const auto* plain = reinterpret_cast<const std::byte*>(rows);
  if (!round_) return plain;
  round_({1, count, task.scratch(narrowed), 0, {plain}});
  return task.scratch(narrowed);
}

void Attention::attend(const Task& task, int64_t head, int64_t query, int64_t rows) const {
  float *q = task.scratch<float>(queries_), *scores = task.scratch<float>(scores_);
  float *block_sums = task.scratch<float>(block_sums_), *sums = task.scratch<float>(sums_);
  simd::copy_block({task.scratch(queries_), s_.depth, 1}, q_.at(task, head, query, 0), rows,
                   s_.depth, 4);
  simd::normalise_row(q, q, rows * s_.depth, {0, scale_});
  std::fill(q + rows * s_.depth, q + height_ * s_.depth, 0.0f);
  const std::byte* left = operand(task, q, height_ * s_.depth, narrow_q_);
  std::fill_n(sums, rows * s_.width, 0.0f);

  simd::RunningSoftmax states[kMostQueries];
  float keeps[kMostQueries];
  for (int64_t key = 0, i = 0; key < s_.keys; key += kMostKeys, ++i) {
    const Block& block = block_at(key);
    const int64_t keys = std::min(kMostKeys, s_.keys - key);
    if (!few_) {
      block.scores->run(left, task.scratch(packed_k_ + i * whole_.k.bytes()), nullptr, scores,
                        task.scratch(scratchpad_));
    }
    for (int64_t r = 0; few_ && r < rows; ++r) {
      simd::dot_rows(q + r * s_.depth,
                     reinterpret_cast<const float*>(k_.at(task, head, 0, key).data),
                     k_.column_stride, keys, s_.depth, scores + r * block.keys);
    }
    if (score_chain_) {
      score_chain_->run(task, {head * s_.queries + query, rows, key, keys}, task.scratch(scores_),
                        block.keys);
    }
    for (int64_t r = 0; r < rows; ++r) {
      float* row = scores + r * block.keys;
      std::fill(row + keys, row + block.keys, -simd::kInfinity);
    }
    simd::softmax_block(scores, rows, block.keys, states, keeps);
    if (!few_) {
      block.values->run(operand(task, scores, height_ * block.keys, narrow_scores_),
                        task.scratch(packed_v_ + i * whole_.v.bytes()), nullptr, block_sums,
                        task.scratch(scratchpad_));
    }
    for (int64_t r = 0; r < rows; ++r) {
      float *sum = sums + r * s_.width, *block_sum = block_sums + r * s_.width;
      if (few_) {
        simd::weigh_rows(scores + r * block.keys,
                         reinterpret_cast<const float*>(v_.at(task, head, key, 0).data),
                         v_.row_stride, keys, s_.width, block_sum);
      }
      const bool is_last = key + keys == s_.keys;
      simd::accumulate(sum, block_sum, s_.width, keeps[r], is_last ? 1 / states[r].sum : 1);
      if (is_last && zeroes_nan_ && !(states[r].sum > 0)) std::fill_n(sum, s_.width, 0.0f);
    }
  }
  sink_->commit(task, {head * s_.queries + query, rows, 0, s_.width}, sums);
}

void Attention::operator()(const Task& task) const {
  const int64_t head = task.index / groups_, group = task.index % groups_;
  const int64_t tiles = ceil_div(s_.queries, height_);
  if (!few_) pack(task, head);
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

  // Stored with the heads inside the queries, so that merging the heads afterwards moves nothing.
  Order stored = row_major(rank);
  if (rank == 4) std::swap(stored[1], stored[2]);
  Epilogue epilogue(planner, instruction, joined(sizes->batch, {sizes->queries, sizes->width}),
                    {row_major(rank), sizes->width}, &stored);
  Step step;
  Attention attention(planner, step, instruction, *sizes, score_ops, epilogue);
  const int64_t tasks = attention.tasks();
  const double cost = step.flops / kFlopsPerOperation;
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
     .attributes = {real("scale"), integer("axis"), flag("zeroes_nan"), precision()},
     .form = Form::Fused,
     .takes_epilogue = true,
     .check = check},
    plan);

}  // namespace
}  // namespace ep
