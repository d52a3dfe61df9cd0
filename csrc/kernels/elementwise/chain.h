// Runs a list of elementwise instructions in one pass over memory, a small block at a time. The
// same code serves a chain on its own and an epilogue on a product's tile.
#pragma once

#include "plan/planner.h"
#include "simd/gemm.h"

namespace ep {

using Ops = std::vector<const Instruction*>;

// A rectangle of a tensor that is read as a matrix.
struct Region {
  int64_t row, rows, column, columns;
};

class Chain {
 public:
  // The tensor is read as a matrix: its axes are taken in `order`, and the last of them, which hold
  // `columns` elements, are the columns. With 0, the chain chooses.
  struct Layout {
    Order order;
    int64_t columns = 0;
  };
  // A value that the caller hands over a tile at a time.
  struct Source {
    int value;
    DType type;
  };

  // Without ops, it copies the source. An `out` with no buffer stands for the source's tile.
  Chain(Planner& planner, Step& step, const Ops& ops, const Tensor& out, Layout layout,
        std::optional<Source> source);

  // Whether `operand` steps evenly through the columns, and so can be part of such a chain.
  static bool accepts(const Tensor& operand, const Layout& layout);

  int64_t rows() const { return element_count(row_shape_); }
  int64_t columns() const { return columns_; }
  // The rows that a block needs for its strided operands to use whole cache lines.
  int64_t least_rows() const;

  // If the chain only copies its tile into rows of one pitch: that pitch, in elements.
  std::optional<int64_t> plain_pitch() const;
  std::byte* output(const Task& task, int64_t row, int64_t column) const;

  // Fills in where a region starts in the output and in the operands that are as large. Returns
  // those that it has filled.
  std::span<simd::Upcoming> streams(const Task& task, const Region& region,
                                    std::span<simd::Upcoming> room) const;

  void run(const Task& task, const Region& region, std::byte* tile = nullptr,
           int64_t tile_pitch = 0) const;

 private:
  struct Operand {
    Ref ref;
    int64_t size;  // of an element
    Dims row_strides = {};
    int64_t column_stride = 0;
    int64_t staging = 0;          // in scratch memory
    bool is_read_as_rows = true;  // or else only as one number for each row
  };
  struct Op {
    simd::TileOp function;
    int inputs[simd::kMaxOperands];  // slots: the tile, then the operands, then the ops' results
    int input_count;
    float alpha, beta;
    int64_t size, result;  // of an element, and its place in scratch memory
    const Instruction* instruction;
    std::shared_ptr<const void> parameters;
    int slot;  // of its result
    // The same op where the inputs that these bits mark are one number for each row.
    simd::TileOp on_numbers = nullptr;
    unsigned numbers = 0;
  };
  struct Slot;

  void arrange_axes(const std::vector<Tensor>& tensors, const Layout& layout);
  void add_ops(Planner& planner, Step& step, const Ops& ops, std::vector<int> values,
               int64_t block);
  void join_products_to_sums();
  void find_numbers(const Planner& planner);
  bool is_number(int slot) const;
  bool needs_no_scratch() const;
  void run_block(const Task& task, Slot* slots, int64_t rows, int64_t columns) const;

  Dims shape_, row_shape_;
  int64_t columns_ = 1;
  int64_t source_size_ = 0;
  int64_t block_;  // the most elements that the ops take at a time
  bool transposes_ = false;
  bool takes_whole_rows_ = false;  // if they are not narrow, and however long
  std::vector<Operand> operands_;  // the output first
  std::vector<Op> ops_;
};

}  // namespace ep
