#include "kernels/sequence/append.h"

#include <cstring>

#include "kernels/sequence/grouped_attention.h"

namespace ep {
namespace {

class Appender {
 public:
  Appender(Planner& planner, Step& step, Append append);

  int64_t tasks() const { return batch_ * heads_ * parts_; }
  void operator()(const Task& task) const;

 private:
  // The keys, or the values.
  struct Side {
    HeadRows past, added, present;
  };
  // Part `part` of one head of one of the batch.
  struct Share {
    int64_t batch, head, part, parts;

    int64_t begin(int64_t count) const { return count * part / parts; }
    int64_t end(int64_t count) const { return count * (part + 1) / parts; }
  };

  void carry(const Task& task, const Side& side, const Share& share, Append::Move move) const;
  void add(const Task& task, const Side& side, const Share& share, int64_t first, bool turns) const;
  void turn_queries(const Task& task, const Share& share) const;

  Append a_;
  int64_t batch_, heads_, parts_, count_;
  Side keys_, values_;
  HeadRows q_, turned_q_;
  simd::TileOp narrow_;
  int64_t turned_key_;
};

Appender::Appender(Planner& planner, Step& step, Append append)
    : a_(std::move(append)),
      batch_(a_.present.k.shape[0]),
      heads_(a_.present.k.shape[1]),
      parts_(a_.shifts ? 1 : parts_for(planner, batch_ * heads_)),
      count_(a_.added ? a_.added->k.shape[2] : 0),
      narrow_(simd::find_op("cast", DType::F32, a_.present.k.type)),
      turned_key_(step.reserve(a_.present.k.shape[3] * sizeof(float))) {
  for (const auto& [side, tensor] :
       {std::pair(&keys_, &KeysAndValues::k), std::pair(&values_, &KeysAndValues::v)}) {
    side->present = HeadRows::write(planner, step, a_.present.*tensor);
    if (a_.added) side->added = HeadRows::read(planner, step, *a_.added.*tensor);
    if (!a_.past) continue;
    const Tensor past = dense(planner, *a_.past.*tensor);
    side->past = HeadRows::read(planner, step, past);
    planner.allow_alias(step, past, a_.present.*tensor);
  }
  if (!a_.turn) return;
  q_ = HeadRows::read(planner, step, a_.turn->q),
  turned_q_ = HeadRows::write(planner, step, a_.turn->turned_q);
}

void Appender::carry(const Task& task, const Side& side, const Share& share,
                     Append::Move move) const {
  const int64_t row_bytes = side.present.size(task) * size_of(side.present.type());
  std::byte* const to = side.present.at(task, share.batch, share.head, 0);
  const std::byte* const from =
      side.past ? side.past.at(task, share.batch, share.head, 0) : nullptr;
  const bool is_in_place = side.past && side.past.rows(task) > 0 &&
                           side.past.at(task, 0, 0, 0) == side.present.at(task, 0, 0, 0);
  if (const int64_t first = share.begin(move.kept), rows = share.end(move.kept) - first;
      rows > 0 && !(is_in_place && move.from == 0))
    std::memmove(to + first * row_bytes, from + (move.from + first) * row_bytes, rows * row_bytes);
  const int64_t used = move.kept + count_, rest = side.present.rows(task) - used;
  if (!is_in_place && rest > 0)
    std::memset(to + (used + share.begin(rest)) * row_bytes, 0,
                (share.end(rest) - share.begin(rest)) * row_bytes);
}

void Appender::add(const Task& task, const Side& side, const Share& share, int64_t first,
                   bool turns) const {
  for (int64_t row = share.begin(count_); row < share.end(count_); ++row) {
    const std::byte* from = side.added.at(task, share.batch, share.head, row);
    if (turns) {
      a_.turn->rotation.apply(task, a_.turn->position(task, share.batch, row),
                              reinterpret_cast<const float*>(from),
                              task.scratch<float>(turned_key_));
      from = task.scratch(turned_key_);
    }
    narrow_({1,
             side.present.size(task),
             side.present.at(task, share.batch, share.head, first + row),
             0,
             {from}});
  }
}

void Appender::turn_queries(const Task& task, const Share& share) const {
  const int64_t group = a_.turn->q.shape[1] / heads_, queries = a_.turn->q.shape[2];
  for (int64_t row = share.begin(queries); row < share.end(queries); ++row) {
    const int64_t position = a_.turn->position(task, share.batch, row);
    for (int64_t head = share.head * group; head < (share.head + 1) * group; ++head) {
      a_.turn->rotation.apply(task, position, q_.at<float>(task, share.batch, head, row),
                              turned_q_.at<float>(task, share.batch, head, row));
    }
  }
}

void Appender::operator()(const Task& task) const {
  const Share share{task.index / parts_ / heads_, task.index / parts_ % heads_, task.index % parts_,
                    parts_};
  const Append::Move move = a_.move(task, share.batch);
  for (const Side* side : {&keys_, &values_}) {
    carry(task, *side, share, move);
    add(task, *side, share, move.kept, a_.turn && side == &keys_);
  }
  if (a_.turn) turn_queries(task, share);
}

}  // namespace

void plan_append(Planner& planner, Step step, Append append) {
  Appender appender(planner, step, std::move(append));
  const int64_t tasks = appender.tasks();
  planner.emit(std::move(step), tasks, std::move(appender));
}

}  // namespace ep
