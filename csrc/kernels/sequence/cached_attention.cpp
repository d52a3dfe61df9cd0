// cached_attention and windowed_attention: ONNX Runtime's GroupQueryAttention.
#include <algorithm>
#include <cmath>

#include "kernels/sequence/append.h"
#include "kernels/sequence/grouped_attention.h"
#include "program/verify.h"

namespace ep {
namespace {

enum Input { kQ, kK, kV, kPastK, kPastV, kLastRows, kTotal, kCos, kSin, kPositions, kBias, kSinks };

// Where each of the batch stands in its sequence.
struct Progress {
  Ref last_rows, total_length, positions;
  int64_t batch, queries, added, position_count;

  int64_t total(const Task& task) const { return *task.data<int64_t>(total_length); }
  // Its padding is on the right, and it has no past, whatever the cache holds.
  bool is_first_prompt(const Task& task) const { return total(task) == queries; }
  int64_t length(const Task& task, int64_t entry) const {
    return task.data<int64_t>(last_rows)[entry] + 1;
  }
  int64_t first_query(const Task& task, int64_t entry) const {
    return is_first_prompt(task) ? 0 : length(task, entry) - queries;
  }
  int64_t earlier(const Task& task, int64_t entry) const {
    return added ? first_query(task, entry) : length(task, entry);
  }
  int64_t keys(const Task& task, int64_t entry) const {
    return std::min(length(task, entry), earlier(task, entry) + added);
  }
  int64_t position(const Task& task, int64_t entry, int64_t row) const {
    if (!positions) return first_query(task, entry) + row;
    const int64_t* given = task.data<int64_t>(positions);
    return is_first_prompt(task) ? given[0] + row : given[entry * queries + row];
  }
};

// Throws unless the lengths fit, and returns the rows of the present.
struct LengthCheck {
  Progress progress;
  Length past;
  bool is_windowed;
  std::optional<Length> bias_columns;
  std::optional<Rotation> rotation;

  int64_t operator()(const Task& task) const {
    const int64_t total = progress.total(task), held = task.size(past), added = progress.added;
    require(total > 0 && total >= added, "a total length of ", total, " does not hold ", added,
            " new tokens");
    const bool is_first = progress.is_first_prompt(task);
    require(is_windowed || total <= held || (added && is_first) || total == held + added,
            "a total length of ", total, " does not fit a cache of ", held, " rows and ", added,
            " new ones");
    const int64_t rows = is_windowed ? total : std::max(held, total);
    for (int64_t entry = 0; entry < progress.batch; ++entry) {
      const int64_t last = task.data<int64_t>(progress.last_rows)[entry];
      require(0 <= last && last < rows, "seqlens_k is ", last, ", which does not fit a ",
              is_windowed ? "total length of " : "cache of ", rows);
      require(progress.first_query(task, entry) >= 0, "seqlens_k is ", last,
              ", which does not hold ", progress.queries, " new tokens");
      require(
          !bias_columns || task.size(*bias_columns) >= std::max(total, progress.keys(task, entry)),
          "the bias is too short for a total length of ", total);
      if (rotation) check_positions(task, entry);
    }
    return rows;
  }

  void check_positions(const Task& task, int64_t entry) const {
    const int64_t queries = progress.queries;
    const bool follow_on = !progress.positions || progress.is_first_prompt(task);
    rotation->check(0, progress.total(task));
    require(!progress.positions ||
                progress.position_count >= (follow_on ? 1 : progress.batch * queries),
            "there are too few position ids");
    for (int64_t row = 0; row < (follow_on ? 1 : queries); ++row)
      rotation->check(progress.position(task, entry, row), follow_on ? queries : 1);
  }
};

// A windowed cache holds the last rows, and drops several at once when it is full.
struct Residence {
  int64_t capacity, window;

  int64_t rows(int64_t length) const {
    return length <= capacity ? length
                              : length - round_up(length - capacity, capacity - window + 1);
  }
};

class CachedAttention {
 public:
  CachedAttention(Planner& planner, const Instruction& instruction);

  void plan_growing();
  void plan_windowed();

 private:
  const Tensor& input(Input index) const { return planner_.input(instruction_, index); }
  std::optional<Tensor> optional_input(Input index) const {
    return instruction_.has_input(index) ? std::optional(input(index)) : std::nullopt;
  }
  void describe_attention();
  Progress progress(Step& step) const;
  Dims cache_shape(int64_t rows) const {
    return {added_.k.shape[0], added_.k.shape[1], rows, added_.k.shape[3]};
  }
  KeysAndValues allocate_cache(int64_t rows) const;
  void settle(Step& step, bool is_windowed);
  void append(Step step, Append append);
  void attend(Step step, const KeysAndValues& cache);

  Planner& planner_;
  const Instruction& instruction_;
  KeysAndValues added_;
  std::optional<KeysAndValues> past_;
  GroupedAttention attention_;
  std::optional<Rotation> rotation_;
};

CachedAttention::CachedAttention(Planner& planner, const Instruction& instruction)
    : planner_(planner),
      instruction_(instruction),
      added_{input(kK), input(kV)},
      attention_{input(kQ), input(kK), input(kV), instruction.real("scale")} {
  const Tensor& q = attention_.q;
  require(attention_.fits() && added_.v.shape == added_.k.shape &&
              (added_.k.shape[2] == q.shape[2] || added_.k.shape[2] == 0),
          "the queries, keys and values do not fit together");
  if (instruction.has_input(kPastK)) {
    past_ = {input(kPastK), input(kPastV)};
    require(past_->k.rank() == 4 && past_->k.shape == cache_shape(past_->k.shape[2]) &&
                past_->v.rank() == 4 && past_->v.shape == cache_shape(past_->v.shape[2]),
            "the cache does not suit keys of shape ", added_.k.shape);
  }
  require(input(kLastRows).count() == q.shape[0] && input(kTotal).count() == 1,
          "it needs one seqlens_k for each of the batch, and one total length");
  describe_attention();
}

void CachedAttention::describe_attention() {
  GroupedAttention& a = attention_;
  if (a.scale == 0) a.scale = 1 / std::sqrt(static_cast<float>(a.q.shape[3]));
  a.is_causal = instruction_.integer("causal"),
  a.window = std::max<int64_t>(instruction_.integer("window"), -1);
  a.softcap = instruction_.real("softcap"), a.zeroes = GroupedAttention::Zeroes::Hidden;
  a.bias = optional_input(kBias), a.sinks = optional_input(kSinks);
  require(!a.bias || a.takes(*a.bias), "the bias does not suit the scores");
  require(!a.sinks || a.sinks->shape == Dims{a.q.shape[1]}, "it needs one sink for each head");
}

Progress CachedAttention::progress(Step& step) const {
  const auto read = [&](Input index) {
    return instruction_.has_input(index)
               ? planner_.read(step, planner_.lengths(instruction_, index))
               : Ref();
  };
  return {read(kLastRows),
          read(kTotal),
          read(kPositions),
          attention_.q.shape[0],
          attention_.q.shape[2],
          added_.k.shape[2],
          instruction_.has_input(kPositions) ? input(kPositions).count() : 0};
}

KeysAndValues CachedAttention::allocate_cache(int64_t rows) const {
  const DType type = planner_.type_of(instruction_.outputs[1]);
  return {planner_.allocate(type, cache_shape(rows), row_major(4)),
          planner_.allocate(type, cache_shape(rows), row_major(4))};
}

// `step` is the one that appends.
void CachedAttention::settle(Step& step, bool is_windowed) {
  if (instruction_.has_input(kCos))
    rotation_.emplace(planner_, step, input(kCos), input(kSin), added_.k.shape[3], 0,
                      instruction_.integer("interleaved"));
  LengthCheck check{
      progress(step), past_ ? planner_.length(past_->k, 2) : Length(), is_windowed, {}, rotation_};
  if (attention_.bias) check.bias_columns = planner_.length(*attention_.bias, 3);
  const Length values = past_ ? planner_.length(past_->v, 2) : Length();
  planner_.settle(
      [check, values](const Task& task) {
        require(task.size(check.past) == task.size(values),
                "the past keys and values differ in length");
        return check(task);
      },
      {cache_shape(0), cache_shape(0)});
}

void CachedAttention::append(Step step, Append append) {
  if (rotation_) {
    const Tensor turned = planner_.allocate(DType::F32, attention_.q.shape, row_major(4));
    append.turn = {*rotation_, std::bind_front(&Progress::position, progress(step)),
                   std::exchange(attention_.q, turned), turned};
  }
  plan_append(planner_, std::move(step), std::move(append));
}

void CachedAttention::attend(Step step, const KeysAndValues& cache) {
  attention_.k = cache.k, attention_.v = cache.v;
  planner_.set(instruction_.outputs[0],
               plan_grouped_attention(planner_, std::move(step), attention_));
}

void CachedAttention::plan_growing() {
  Step appending, attending;
  settle(appending, false);
  const KeysAndValues present{planner_.get(instruction_.outputs[1]),
                              planner_.get(instruction_.outputs[2])};
  const auto move = [at = progress(appending)](const Task& task, int64_t entry) {
    return Append::Move{0, at.earlier(task, entry)};
  };
  append(std::move(appending), {past_, added_, present, move});
  attention_.span = [at = progress(attending)](const Task& task, int64_t entry) {
    return GroupedAttention::Span{at.keys(task, entry), at.first_query(task, entry)};
  };
  attend(std::move(attending), present);
}

// Several queries may need rows that the last of them drops, so those attend to a longer copy.
void CachedAttention::plan_windowed() {
  const int64_t queries = attention_.q.shape[2];
  const Residence cache{past_->k.shape[2], attention_.window};
  require(cache.window <= cache.capacity, "a window of ", cache.window, " does not fit a cache of ",
          cache.capacity);
  require(added_.k.shape[2] == queries, "a windowed cache needs new keys");
  Step appending, attending, trimming;
  settle(appending, true);
  const KeysAndValues present = allocate_cache(cache.capacity);
  planner_.set(instruction_.outputs[1], present.k),
      planner_.set(instruction_.outputs[2], present.v);
  const KeysAndValues attended = queries == 1 ? present : allocate_cache(cache.capacity + queries);
  const auto kept = [=](int64_t earlier) {
    return queries == 1 ? cache.rows(earlier + 1) - 1 : cache.rows(earlier);
  };
  const auto move = [=, at = progress(appending)](const Task& task, int64_t entry) {
    const int64_t earlier = at.earlier(task, entry);
    return Append::Move{cache.rows(earlier) - kept(earlier), kept(earlier)};
  };
  append(std::move(appending), {past_, added_, attended, move, queries == 1});
  attention_.span = [=, at = progress(attending)](const Task& task, int64_t entry) {
    const int64_t earlier = at.earlier(task, entry), dropped = earlier - kept(earlier);
    return GroupedAttention::Span{at.keys(task, entry) - dropped, kept(earlier), dropped};
  };
  attend(std::move(attending), attended);
  if (queries == 1) return;
  const auto trim = [=, at = progress(trimming)](const Task& task, int64_t entry) {
    const int64_t earlier = at.earlier(task, entry), length = at.keys(task, entry);
    return Append::Move{length - earlier + kept(earlier) - cache.rows(length), cache.rows(length)};
  };
  planner_.allow_alias(trimming, past_->k, present.k),
      planner_.allow_alias(trimming, past_->v, present.v);
  plan_append(planner_, std::move(trimming), {attended, {}, present, trim});
}

void check(const Program& program, const Instruction& instruction) {
  const auto both_or_neither = [&](Input a, Input b) {
    return instruction.has_input(a) == instruction.has_input(b);
  };
  expect(both_or_neither(kPastK, kPastV) && both_or_neither(kCos, kSin),
         "half of a pair of inputs is missing");
  const DType type = program.types[instruction.outputs[1]];
  const auto has_type = [&](Input index) {
    return !instruction.has_input(index) || program.types[instruction.inputs[index]] == type;
  };
  expect(has_type(kPastK) && has_type(kPastV) && program.types[instruction.outputs[2]] == type,
         "its caches differ in type");
  expect(!instruction.is("windowed_attention") ||
             (instruction.has_input(kPastK) && instruction.integer("window") > 0),
         "it needs a past and a window");
}

Signature signature(const char* name, const char* meaning, bool grows) {
  const auto cache = [=](const char* operand) {
    const Operand plain{operand, {DType::F32, DType::F16, DType::BF16}};
    return grows ? growing(plain, -2) : plain;
  };
  return {.name = name,
          .meaning = meaning,
          .inputs = {{"q", kF32},
                     {"k", kF32},
                     {"v", kF32},
                     optional(cache("past_k")),
                     optional(cache("past_v")),
                     length({"last_rows", kI64}),
                     length({"total", kI64}),
                     optional({"cos", kF32}),
                     optional({"sin", kF32}),
                     optional(length({"positions", kI64})),
                     optional(growing({"bias", kF32}, -1)),
                     optional({"sinks", kF32})},
          .outputs = {{"y", kF32}, cache("present_k"), cache("present_v")},
          .attributes = {real("scale", 0), integer("causal", 1), integer("window", -1),
                         real("softcap", 0), flag("interleaved")},
          .check = check};
}

const Kind kCached(
    signature(
        "cached_attention",
        "As com.microsoft's GroupQueryAttention, with q, k, v and y split into heads. A present "
        "that the caller binds to its past's memory is written in place.",
        true),
    [](Planner& planner, const Instruction& instruction) {
      CachedAttention(planner, instruction).plan_growing();
    });
const Kind kWindowed(signature("windowed_attention", "The same with `sliding_window_cache`.",
                               false),
                     [](Planner& planner, const Instruction& instruction) {
                       CachedAttention(planner, instruction).plan_windowed();
                     });

}  // namespace
}  // namespace ep
