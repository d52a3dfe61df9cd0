#include "kernels/sequence/grouped_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/gemm/packing.h"
#include "simd/gemm.h"

namespace ep {
namespace {

constexpr int64_t kFloat = sizeof(float);
// A tile is some queries of all the heads of a group, and meets a block of keys at a time.
constexpr int64_t kTileRows = 144, kBlockKeys = 256;
// Up to so many rows, K is read as it lies. For more, each block is transposed first.
constexpr int64_t kMostDotRows = 16;
// A part with fewer keys would not repay its share of the merging.
constexpr int64_t kLeastPartKeys = 48;

using Zeroes = GroupedAttention::Zeroes;

// One part's share of a row's result is its state, followed by its weighted sum of values.
float* sums_after(simd::RunningSoftmax* state) { return reinterpret_cast<float*>(state + 1); }

void finish_row(const float* sums, float total, Zeroes zeroes, int64_t width, float* out) {
  const bool is_zero =
      zeroes == Zeroes::HiddenOrNan ? !(total > 0) : zeroes == Zeroes::Hidden && total == 0;
  if (is_zero)
    std::fill_n(out, width, 0.0f);
  else
    simd::normalise_row(sums, out, width, {0, 1 / total});
}

struct Sizes {
  int64_t batch, kv_heads, group, queries, depth, width;
  int64_t height, tiles, parts;  // a tile's queries, the tiles of a head, and the tasks of a tile

  Sizes(const Planner& planner, const GroupedAttention& a)
      : batch(a.q.shape[0]),
        kv_heads(a.k.shape[1]),
        group(a.q.shape[1] / kv_heads),
        queries(a.q.shape[2]),
        depth(a.q.shape[3]),
        width(a.v.shape[3]) {
    tiles = ceil_div(queries, std::max<int64_t>(kTileRows / group, 1));
    height = ceil_div(queries, tiles), tiles = ceil_div(queries, height);
    parts = parts_for(planner, batch * kv_heads * tiles);
    if (!planner.grows(a.k)) parts = std::clamp<int64_t>(a.k.shape[2] / kLeastPartKeys, 1, parts);
  }

  int64_t all_rows() const { return batch * kv_heads * group * queries; }
  int64_t share_bytes() const { return sizeof(simd::RunningSoftmax) + width * kFloat; }
};

class Attend {
 public:
  // With several parts, `out` is their shares.
  Attend(Planner& planner, Step& step, GroupedAttention attention, const Sizes& sizes,
         const Tensor& out);

  void operator()(const Task& task) const;

 private:
  // Its rows are the queries [first, first + count) of each head of the group in turn.
  struct Tile {
    int64_t batch, kv_head, first, count, rows;
    GroupedAttention::Span span;
  };
  struct Keys {
    int64_t first, end;
  };
  struct Rows {
    const std::byte* data;
    int64_t pitch;
  };

  int64_t head_of(const Tile& tile, int64_t row) const {
    return tile.kv_head * s_.group + row / tile.count;
  }
  Keys seen_by(const Tile& tile, int64_t query) const;
  Keys keys_of(const Tile& tile, int64_t part) const;
  void start(const Task& task, const Tile& tile, int64_t part) const;
  Rows as_floats(const Task& task, const HeadRows& cache, const Tile& tile, Keys block) const;
  void score(const Task& task, const Tile& tile, Keys block) const;
  void adjust(const Task& task, const Tile& tile, Keys block) const;
  void weigh(const Task& task, const Tile& tile, Keys block, const std::byte* next) const;
  void store(const Task& task, const Tile& tile, int64_t part) const;

  GroupedAttention a_;
  Sizes s_;
  HeadRows q_, k_, v_, bias_, y_;
  Ref sinks_, shares_;
  WeightLayout packing_;
  simd::TileOp widen_, add_, tanh_;
  int64_t queries_, scores_, sums_, states_, keeps_, packed_ = 0, wide_ = 0;
};

Attend::Attend(Planner& planner, Step& step, GroupedAttention attention, const Sizes& sizes,
               const Tensor& out)
    : a_(std::move(attention)),
      s_(sizes),
      q_(HeadRows::read(planner, step, a_.q)),
      k_(HeadRows::read(planner, step, a_.k)),
      v_(HeadRows::read(planner, step, a_.v)),
      packing_{DType::F32, 1, s_.depth, kBlockKeys, planner.tuning().widest_block()},
      widen_(simd::find_op("cast", k_.type(), DType::F32)),
      add_(simd::find_op("add", DType::F32, DType::F32)),
      tanh_(simd::find_op("tanh", DType::F32, DType::F32)) {
  if (a_.bias) bias_ = HeadRows::read(planner, step, *a_.bias);
  if (a_.sinks) sinks_ = planner.read(step, dense(planner, *a_.sinks));
  if (s_.parts > 1)
    shares_ = planner.write(step, out);
  else
    y_ = HeadRows::write(planner, step, out);
  const int64_t rows = s_.group * s_.height;
  const auto floats = [&](int64_t count, int64_t each) {
    return step.reserve(checked_multiply(count * kFloat, each));
  };
  queries_ = floats(rows, s_.depth), scores_ = floats(rows, kBlockKeys),
  sums_ = floats(rows, s_.width);
  states_ = step.reserve(rows * sizeof(simd::RunningSoftmax)), keeps_ = floats(rows, 1);
  if (rows > kMostDotRows) packed_ = step.reserve(packing_.bytes());
  if (k_.type() != DType::F32) wide_ = floats(kBlockKeys, std::max(s_.depth, s_.width));
}

Attend::Keys Attend::seen_by(const Tile& tile, int64_t query) const {
  const int64_t keys = tile.span.keys, after = tile.span.position + tile.first + query + 1;
  const int64_t end = a_.is_causal ? std::clamp<int64_t>(after, 0, keys) : keys;
  return {a_.window < 0 ? 0 : std::clamp<int64_t>(after - a_.window, 0, end), end};
}

Attend::Keys Attend::keys_of(const Tile& tile, int64_t part) const {
  const int64_t first = seen_by(tile, 0).first, count = seen_by(tile, tile.count - 1).end - first;
  const int64_t parts = std::clamp<int64_t>(count / kLeastPartKeys, 1, s_.parts);
  return {first + count * std::min(part, parts) / parts,
          first + count * std::min(part + 1, parts) / parts};
}

void Attend::start(const Task& task, const Tile& tile, int64_t part) const {
  const float scale = a_.softcap > 0 ? a_.scale / a_.softcap : a_.scale;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t head = head_of(tile, row);
    simd::normalise_row(q_.at<float>(task, tile.batch, head, tile.first + row % tile.count),
                        task.scratch<float>(queries_) + row * s_.depth, s_.depth, {0, scale});
    task.scratch<simd::RunningSoftmax>(states_)[row] =
        sinks_ && part == 0 ? simd::RunningSoftmax{task.data<float>(sinks_)[head], 1}
                            : simd::RunningSoftmax();
  }
  std::fill_n(task.scratch<float>(sums_), tile.rows * s_.width, 0.0f);
}

Attend::Rows Attend::as_floats(const Task& task, const HeadRows& cache, const Tile& tile,
                               Keys block) const {
  const Rows rows{cache.at(task, tile.batch, tile.kv_head, block.first), cache.pitch(task)};
  if (cache.type() == DType::F32) return rows;
  const int64_t size = cache.size(task);
  widen_({block.end - block.first,
          size,
          task.scratch(wide_),
          size * kFloat,
          {rows.data},
          {rows.pitch}});
  return {task.scratch(wide_), size * kFloat};
}

void Attend::score(const Task& task, const Tile& tile, Keys block) const {
  const Rows keys = as_floats(task, k_, tile, block);
  const int64_t count = block.end - block.first;
  simd::Product product{
      tile.rows, s_.depth, count,      task.scratch(queries_), s_.depth * kFloat,  keys.data,
      1,         kFloat,   keys.pitch, task.scratch(scores_),  kBlockKeys * kFloat};
  if (tile.rows <= kMostDotRows) {
    product.next = v_.at(task, tile.batch, tile.kv_head, block.first);
    return simd::multiply_by_dots(product);
  }
  pack_block(packing_, {keys.data, 1, keys.pitch / kFloat}, s_.depth, count, task.scratch(packed_));
  product.right = task.scratch(packed_), product.block = packing_.block;
  product.step_pitch = packing_.block * kFloat, product.panel_pitch = packing_.panel_bytes();
  simd::multiply_floats(product, {});
}

// In this order: the cap, the bias, and what each query may not see.
void Attend::adjust(const Task& task, const Tile& tile, Keys block) const {
  const int64_t count = block.end - block.first;
  if (a_.score_chain) {
    const int64_t first_row = (tile.batch * s_.kv_heads + tile.kv_head) * tile.rows;
    return a_.score_chain->run(task, {first_row, tile.rows, block.first, count},
                               task.scratch(scores_), kBlockKeys);
  }
  float* scores = task.scratch<float>(scores_);
  for (int64_t head = tile.kv_head * s_.group; head < (tile.kv_head + 1) * s_.group; ++head) {
    for (int64_t query = 0; query < tile.count; ++query, scores += kBlockKeys) {
      auto* const bytes = reinterpret_cast<std::byte*>(scores);
      if (a_.softcap > 0) {
        tanh_({1, count, bytes, 0, {bytes}});
        simd::normalise_row(scores, scores, count, {0, a_.softcap});
      }
      if (bias_) {
        const float* bias = bias_.at<float>(task, tile.batch, head, tile.first + query);
        if (bias_.size(task) == 1)
          simd::normalise_row(scores, scores, count, {-*bias, 1});
        else
          add_({1,
                count,
                bytes,
                0,
                {bytes,
                 reinterpret_cast<const std::byte*>(bias + tile.span.bias_column + block.first)}});
      }
      const Keys seen = seen_by(tile, query);
      std::fill_n(scores, std::clamp<int64_t>(seen.first - block.first, 0, count),
                  -simd::kInfinity);
      std::fill(scores + std::clamp<int64_t>(seen.end - block.first, 0, count), scores + count,
                -simd::kInfinity);
    }
  }
}

void Attend::weigh(const Task& task, const Tile& tile, Keys block, const std::byte* next) const {
  const int64_t count = block.end - block.first;
  float *const keeps = task.scratch<float>(keeps_), *const sums = task.scratch<float>(sums_);
  simd::softmax_block(task.scratch<float>(scores_), kBlockKeys, tile.rows, count,
                      task.scratch<simd::RunningSoftmax>(states_), keeps);
  for (int64_t row = 0; row < tile.rows; ++row) {
    float* sum = sums + row * s_.width;
    if (keeps[row] != 1) simd::normalise_row(sum, sum, s_.width, {0, keeps[row]});
  }
  const Rows values = as_floats(task, v_, tile, block);
  simd::multiply_floats({tile.rows, count, s_.width, task.scratch(scores_), kBlockKeys * kFloat,
                         values.data, packing_.block, values.pitch, packing_.block * kFloat,
                         task.scratch(sums_), s_.width * kFloat, next},
                        {.addend = sums, .addend_pitch = s_.width});
}

void Attend::store(const Task& task, const Tile& tile, int64_t part) const {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const simd::RunningSoftmax state = task.scratch<simd::RunningSoftmax>(states_)[row];
    const float* sums = task.scratch<float>(sums_) + row * s_.width;
    const int64_t head = head_of(tile, row), query = tile.first + row % tile.count;
    if (s_.parts == 1) {
      finish_row(sums, state.sum, a_.zeroes, s_.width, y_.at<float>(task, tile.batch, head, query));
      continue;
    }
    const int64_t number = (tile.batch * s_.queries + query) * s_.kv_heads * s_.group + head;
    auto* share = reinterpret_cast<simd::RunningSoftmax*>(
        task.data(shares_) + (number * s_.parts + part) * s_.share_bytes());
    *share = state;
    std::copy_n(sums, s_.width, sums_after(share));
  }
}

void Attend::operator()(const Task& task) const {
  const int64_t part = task.index % s_.parts, number = task.index / s_.parts,
                head = number / s_.tiles;
  // Late queries see more keys, so they come first.
  Tile tile{
      head / s_.kv_heads, head % s_.kv_heads, (s_.tiles - 1 - number % s_.tiles) * s_.height, 0, 0,
      {k_.rows(task)}};
  tile.count = std::min(s_.height, s_.queries - tile.first), tile.rows = s_.group * tile.count;
  if (a_.span) tile.span = a_.span(task, tile.batch);
  start(task, tile, part);
  const Keys keys = keys_of(tile, part);
  for (int64_t first = keys.first; first < keys.end; first += kBlockKeys) {
    const Keys block{first, std::min(keys.end, first + kBlockKeys)};
    score(task, tile, block);
    adjust(task, tile, block);
    weigh(task, tile, block,
          block.end < keys.end ? k_.at(task, tile.batch, tile.kv_head, block.end) : nullptr);
  }
  store(task, tile, part);
}

void plan_merge(Planner& planner, const Sizes& s, Zeroes zeroes, const Tensor& shares,
                const Tensor& y) {
  Step step;
  const Ref from = planner.read(step, shares), to = planner.write(step, y);
  planner.emit_ranges(std::move(step), s.all_rows(), (s.width + 50.0) * s.parts,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        for (int64_t row = begin; row < end; ++row) {
                          const auto share = [&](int64_t part) {
                            return reinterpret_cast<simd::RunningSoftmax*>(
                                task.data(from) + (row * s.parts + part) * s.share_bytes());
                          };
                          float* const out = task.data<float>(to) + row * s.width;
                          simd::RunningSoftmax whole;
                          for (int64_t part = 0; part < s.parts; ++part)
                            whole.max = std::max(whole.max, share(part)->max);
                          std::fill_n(out, s.width, 0.0f);
                          for (int64_t part = 0; part < s.parts; ++part) {
                            const float max = share(part)->max,
                                        weight =
                                            max == -simd::kInfinity ? 0 : std::exp(max - whole.max);
                            whole.sum += share(part)->sum * weight;
                            const float* sums = sums_after(share(part));
                            simd::add_scaled(out, sums, s.width, weight);
                          }
                          finish_row(out, whole.sum, zeroes, s.width, out);
                        }
                      });
}

}  // namespace

bool GroupedAttention::fits() const {
  return q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && q.count() > 0 &&
         part(k.shape, 0, 3) == part(v.shape, 0, 3) && k.shape[0] == q.shape[0] && k.shape[1] > 0 &&
         q.shape[1] % k.shape[1] == 0 && k.shape[3] == q.shape[3] && v.shape[3] > 0;
}

bool GroupedAttention::is_one_tile() const {
  return q.shape[1] / k.shape[1] * q.shape[2] <= kMostDotRows;
}

bool GroupedAttention::takes(const Tensor& given) const {
  const auto broadcasts = [&](int axis) {
    return given.shape[axis] == 1 || given.shape[axis] == q.shape[axis];
  };
  return given.rank() == 4 && broadcasts(0) && broadcasts(1) && broadcasts(2);
}

int64_t parts_for(const Planner& planner, int64_t pieces) {
  constexpr int64_t kEnoughForEach = 4;
  const int64_t threads = planner.threads();
  return std::min(threads / std::gcd(threads, pieces), ceil_div(kEnoughForEach * threads, pieces));
}

Tensor plan_grouped_attention(Planner& planner, Step step, GroupedAttention attention) {
  const Sizes s(planner, attention);
  const Tensor y = planner.allocate(DType::F32, {s.batch, s.kv_heads * s.group, s.queries, s.width},
                                    {0, 2, 1, 3});
  const Tensor out =
      s.parts == 1
          ? y
          : planner.allocate(DType::U8, {s.all_rows(), s.parts, s.share_bytes()}, {0, 1, 2});
  const Zeroes zeroes = attention.zeroes;
  // How many keys there are is not always known, and then they are taken to be many.
  const int64_t keys =
      planner.grows(attention.k) ? std::max(s.queries, kBlockKeys) : attention.k.shape[2];
  const double operations = 2.0 * s.all_rows() * keys * (s.depth + s.width);
  step.kernel = "grouped";
  if (!attention.span && !planner.grows(attention.k)) step.flops = operations;
  const double cost = operations / planner.tuning().flops_per_operation +
                      s.batch * s.kv_heads * keys * (s.depth + s.width);
  Attend attend(planner, step, std::move(attention), s, out);
  planner.emit_small_or_shared(std::move(step), s.batch * s.kv_heads * s.tiles * s.parts, cost,
                               std::move(attend));
  if (s.parts > 1) plan_merge(planner, s, zeroes, out, y);
  return y;
}

}  // namespace ep
