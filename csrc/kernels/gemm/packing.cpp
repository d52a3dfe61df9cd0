#include "kernels/gemm/packing.h"

#include <algorithm>
#include <cstring>

#include "base/processor.h"
#include "program/verify.h"

namespace ep {
namespace {

constexpr int64_t kChunkRows = 64;  // a multiple of every format's depth_multiple
constexpr int64_t kWidestBlock = 64;

template <class T, int interleave>
void interleave_rows(const std::byte* plain, int64_t rows, int64_t block, std::byte* packed) {
  const T* from = reinterpret_cast<const T*>(plain);
  T* to = reinterpret_cast<T*>(packed);
  for (int64_t row = 0; row < rows; row += interleave, from += interleave * block) {
    for (int64_t column = 0; column < block; ++column) {
      for (int i = 0; i < interleave; ++i) *to++ = from[i * block + column];
    }
  }
}

// Packs a panel a chunk of rows at a time. fill(top, rows, to) copies the source's part of a chunk,
// as rows of `block` elements of the source's type.
template <class Fill>
void pack_chunks(const WeightLayout& packing, DType type, int64_t depth, int64_t columns,
                 std::byte* out, Fill fill) {
  static const auto round = simd::find_op("round_to_bf16", DType::F32, DType::F32);
  static const auto narrow = simd::find_op("cast", DType::F32, DType::BF16);
  const Format& format = packing.format;
  const int64_t padded = round_up(packing.depth, format.depth_multiple);
  alignas(kCacheLine) std::byte staged[kChunkRows * kWidestBlock * 4];
  alignas(kCacheLine) std::byte narrowed[kChunkRows * kWidestBlock * 2];
  for (int64_t top = 0; top < padded; top += kChunkRows) {
    const int64_t rows = std::min(kChunkRows, padded - top), count = rows * format.block;
    const int64_t filled = std::clamp<int64_t>(depth - top, 0, rows);
    std::byte* target = out + top * format.block * size_of(format.right_type());
    std::byte* plain = format.interleave == 1 ? target : staged;
    if (filled < rows || columns < format.block) std::memset(plain, 0, count * size_of(type));
    if (filled > 0) fill(top, filled, plain);
    if (format.arithmetic == Arithmetic::EmulatedBF16) {
      round({1, count, target, 0, {plain}});
    } else if (format.arithmetic == Arithmetic::BF16) {
      narrow({1, count, narrowed, 0, {plain}});
      interleave_rows<uint16_t, 2>(narrowed, rows, format.block, target);
    } else if (format.arithmetic == Arithmetic::Int8) {
      interleave_rows<uint8_t, 4>(plain, rows, format.block, target);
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

WeightLayout packing_for(const Matrices& matrices, Arithmetic arithmetic) {
  const int64_t columns = matrices.columns.size();
  return {Format::choose(arithmetic, columns), matrices.depth.size(), columns};
}

// Packs the panels [begin, end) of the whole stack.
void pack_panels(const WeightLayout& packing, const Matrices& source, const std::byte* data,
                 int64_t begin, int64_t end, std::byte* out) {
  for (int64_t i = begin; i < end; ++i) {
    pack_panel(packing, source,
               data + source.batch.offset(i / packing.panels()) * size_of(source.type),
               i % packing.panels(), out + i * packing.panel_bytes());
  }
}

}  // namespace

void check_product(const Program& program, const Instruction& instruction) {
  const bool integers = program.types[instruction.inputs[1]] == DType::I8;
  expect((program.types[instruction.inputs[0]] == DType::U8) == integers &&
             (program.types[instruction.outputs[0]] == DType::I32) == integers,
         "it mixes integers and floats");
}

Arithmetic arithmetic_of(const Instruction& instruction, DType weights) {
  if (weights == DType::I8) return Arithmetic::Int8;
  const std::string_view precision = instruction.word("precision");
  if (precision == "f32") return Arithmetic::F32;
  return precision == "bf16" && processor().bf16 ? Arithmetic::BF16 : Arithmetic::EmulatedBF16;
}

int64_t WeightLayout::index_of(int64_t k, int64_t column) const {
  const int64_t v = format.interleave;
  return offset_of_column(column) / size_of(format.right_type()) +
         (k / v * format.block + column % format.block) * v + k % v;
}

Matrices Matrices::of(const Tensor& tensor, int64_t depth_axes, int64_t column_axes) {
  const int64_t columns = tensor.rank() - column_axes, depth = columns - depth_axes;
  return {tensor.type, Axes::of(tensor, 0, depth), Axes::of(tensor, depth, columns),
          Axes::of(tensor, columns, tensor.rank())};
}

void pack_panel(const WeightLayout& packing, const Matrices& source, const std::byte* matrix,
                int64_t panel, std::byte* out) {
  const int64_t block = packing.format.block, size = size_of(source.type), left = panel * block;
  const int64_t width = std::min(block, packing.columns - left);
  pack_chunks(packing, source.type, packing.depth, width, out,
              [&](int64_t top, int64_t filled, std::byte* to) {
                for_stretches(source.depth, top, top + filled, [&](int64_t k, int64_t rows) {
                  for_stretches(source.columns, left, left + width, [&](int64_t n, int64_t count) {
                    const int64_t from = source.depth.offset(k) + source.columns.offset(n);
                    simd::copy_block({to + ((k - top) * block + n - left) * size, block, 1},
                                     {matrix + from * size, source.depth.strides.back(),
                                      source.columns.strides.back()},
                                     rows, count, size);
                  });
                });
              });
}

void pack_block(const WeightLayout& packing, simd::Strided<const std::byte> source, DType type,
                int64_t depth, int64_t columns, std::byte* out) {
  const int64_t block = packing.format.block, size = size_of(type);
  for (int64_t left = 0; left < packing.columns; left += block, out += packing.panel_bytes()) {
    const int64_t width = std::clamp<int64_t>(columns - left, 0, block);
    pack_chunks(packing, type, depth, width, out, [&](int64_t top, int64_t rows, std::byte* to) {
      if (width == 0) return;
      const int64_t from = top * source.row_stride + left * source.column_stride;
      simd::copy_block({to, block, 1},
                       {source.data + from * size, source.row_stride, source.column_stride}, rows,
                       width, size);
    });
  }
}

std::shared_ptr<Weight> pack_constant(Program& program, int value, const Tensor& view,
                                      int64_t depth_axes, int64_t column_axes,
                                      Arithmetic arithmetic) {
  const Dims key = joined({value, depth_axes, column_axes, static_cast<int64_t>(arithmetic)},
                          joined(view.shape, view.strides));
  std::shared_ptr<void>& shared = program.packed[key];
  if (!shared) {
    const Matrices source = Matrices::of(view, depth_axes, column_axes);
    const WeightLayout packing = packing_for(source, arithmetic);
    Block storage(checked_multiply(packing.bytes(), source.batch.size()));
    pack_panels(packing, source, program.constants.at(value).data, 0,
                source.batch.size() * packing.panels(), storage.data());
    shared = std::make_shared<Weight>(packing, std::move(storage));
  }
  return std::static_pointer_cast<Weight>(shared);
}

RightOperand packed_operand(Planner& planner, const Weight* constant, const Tensor& view,
                            int64_t depth_axes, int64_t column_axes, Arithmetic arithmetic) {
  if (constant) return {constant->packing, constant->storage.data()};
  const Matrices source = Matrices::of(view, depth_axes, column_axes);
  const WeightLayout packing = packing_for(source, arithmetic);
  const Tensor packed = planner.allocate(DType::U8, {source.batch.size(), packing.bytes()}, {0, 1});
  Step step;
  const Ref from = planner.read(step, view), to = planner.write(step, packed);
  planner.emit_ranges(std::move(step), source.batch.size() * packing.panels(),
                      static_cast<double>(packing.depth * packing.format.block),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        pack_panels(packing, source, task.data(from), begin, end, task.data(to));
                      });
  return {packing, nullptr, packed};
}

}  // namespace ep
