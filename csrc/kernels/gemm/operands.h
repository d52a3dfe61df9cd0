// The two sides of a product, as its kernels read them.
#pragma once

#include "kernels/gemm/tile.h"

namespace ep {

// The left-hand matrices.
struct RowSource {
  DType type;
  // Either they lie in memory, `pitch` elements from row to row...
  Ref ref = {};
  int64_t pitch = 0;
  Axes batch = {};
  // ...or this copies some rows of one of them to `out`, `pitch` elements from row to row.
  std::function<void(const Task&, int64_t batch, int64_t row, int64_t rows, std::byte* out,
                     int64_t pitch)>
      gather = {};
  // A source that gathers may also point to its rows, if they are in a few pieces of one length. It
  // fills a table of [pieces][pitch] pointers, and may use `spare_bytes` for pieces that it makes
  // up.
  struct Pieces {
    int64_t count;
    std::function<int64_t(int64_t rows)> spare_bytes;
    std::function<void(const Task&, int64_t batch, int64_t row, int64_t rows,
                       const std::byte** table, int64_t pitch, std::byte* spare)>
        point;
    bool skips_padding = false;  // the first spare piece adds nothing to any sum
  };
  std::optional<Pieces> pieces = {};
};

// The rows of the last `row_axes` axes before the depth, copied first if they are uneven.
RowSource rows_of(Planner& planner, Step& step, Tensor left, int64_t row_axes, const Dims& batch);

// Gives rows in the type that a problem's kernels take, padded to the depth that they read.
class LeftOperand {
 public:
  LeftOperand(RowSource source, const GemmProblem& problem, const Tuning& tuning);

  // Whether kernels could read the rows in pieces, where they lie, and an order to give them so.
  bool has_pieces() const;
  int64_t use_pieces();
  int64_t piece_words() const { return depth_ / source_.pieces->count * size_ / 4; }
  bool is_staged() const { return !points_ && (source_.gather || is_copied_); }
  void reserve(Step& step, int64_t most_rows);
  int64_t pitch() const { return pitch_; }  // in bytes; for pieces, once that is done

  const std::byte* padding(const Task& task) const {
    return points_ && source_.pieces->skips_padding ? task.scratch(copy_) : nullptr;
  }
  const std::byte* rows(const Task& task, int64_t batch, int64_t row, int64_t count) const;
  // The same for rows of the source's type and pitch that the caller has, and which may be shorter.
  const std::byte* fitted(const Task& task, const std::byte* rows, int64_t count,
                          int64_t depth) const;

 private:
  RowSource source_;
  simd::TileOp convert_;
  int64_t depth_, depth_multiple_, size_, pitch_;
  bool is_copied_, points_ = false;
  int64_t gathered_ = 0, copy_ = 0;
};

// A copy of a small constant that is held only packed, from the view that it was packed by.
Tensor unpacked(Planner& planner, const Weight& weight, const Dims& shape, const Matrices& source);

// Emits a step that packs a view of `tensor`, and returns the bytes.
Tensor plan_packing(Planner& planner, const Tensor& tensor, const WeightView& view);

// The right-hand matrices: a packed constant, or a tensor that a step packs or that is read in
// place.
class RightOperand {
 public:
  // `weight` is the constant, if there is one. Otherwise `view` is one of `tensor`.
  RightOperand(Planner& planner, const Weight* weight, const Tensor& tensor, const WeightView& view,
               int64_t batches, int64_t rows, bool in_steps = false);
  RightOperand(const Weight& weight, int64_t batches, int64_t rows);
  // For matrices that a step has packed.
  RightOperand(const WeightLayout& layout, const Tensor& packed, int64_t batches, int64_t rows);

  void declare(Planner& planner, Step& step);
  const std::byte* panel(const Task& task, int64_t matrix, int64_t column) const;
  // Gives a call what follows the panels of an int8 matrix.
  void describe_bytes(const Task& task, int64_t matrix, int64_t column, TileCall& call) const;

  GemmProblem problem;

 private:
  const std::byte* start(const Task& task) const { return constant_ ? constant_ : task.data(ref_); }

  const std::byte* constant_ = nullptr;
  Tensor computed_;
  Ref ref_;
  Axes matrix_offsets_;  // in bytes
  int64_t panel_pitch_;
};

}  // namespace ep
