#include "kernels/gemm/codes.h"

#include <algorithm>
#include <cstring>

#include "program/verify.h"
#include "simd/codes.h"

namespace ep {
namespace {

constexpr int64_t kColumns = Coding::kColumns;
// A larger block is held as several groups, since the CPU provider rounds no more at once.
constexpr int64_t kLargestGroup = 256;

template <class T>
T element(const Tensor& matrix, const std::byte* data, int64_t row, int64_t column) {
  T value;
  std::memcpy(&value, data + (row * matrix.strides[0] + column * matrix.strides[1]) * sizeof(T),
              sizeof(T));
  return value;
}

// The code that starts `bit` bits into a row of which `byte` holds that bit.
int field(uint32_t byte, int64_t bit, int64_t bits) { return byte >> bit % 8 & ((1 << bits) - 1); }

// Exporters give a list, a matrix, or more axes.
Tensor as_rows(const Tensor& tensor, const char* what, int64_t rows, int64_t length) {
  const auto matrix = tensor.count() == checked_multiply(rows, length)
                          ? reshaped(tensor, {rows, length})
                          : std::nullopt;
  require(matrix && (tensor.rank() < 2 || tensor.shape[0] == rows || tensor.shape.back() == length),
          "the ", what, " have shape ", tensor.shape, ", but should have ", Dims{rows, length});
  return *matrix;
}

}  // namespace

std::vector<Operand> Codes::operands(Role role) {
  return {{"codes", {DType::U8}, Count::One, role},
          {"scales", kF32, Count::One, role},
          {"zeros", {DType::F32, DType::U8}, Count::Optional, role}};
}

Attributes Codes::attributes() {
  return {integer("bits"), integer("block"),     integer("zero", 0),
          flag("signed"),  integer("depth", -1), integer("columns", -1)};
}

void Codes::check(const Program&, const Instruction& instruction) {
  constexpr int64_t kLargestBlock = 1 << 16;
  const int64_t bits = instruction.integer("bits"), block = instruction.integer("block");
  expect(bits == 2 || bits == 4 || bits == 8, "codes must have 2, 4 or 8 bits");
  expect(0 < block && block <= kLargestBlock && block % 16 == 0, "a block of ", block,
         " is invalid");
  const int64_t least = instruction.integer("signed") ? -(1 << (bits - 1)) : 0,
                zero = instruction.integer("zero");
  expect(least <= zero && zero < least + (1 << bits), "the zero is out of range");
}

Codes::Codes(const Instruction& instruction, const Tensor& codes, const Tensor& scales,
             const Tensor* zeros)
    : block_(instruction.integer("block")),
      coding_{instruction.integer("bits"), block_ % kLargestGroup ? block_ : kLargestGroup},
      depth_(instruction.integer("depth")) {
  const int64_t bits = coding_.bits, per_byte = 8 / bits,
                sign = instruction.integer("signed") ? 1 << (bits - 1) : 0;
  sign_bits_ = static_cast<uint8_t>(sign * (255 / ((1 << bits) - 1)));
  require(codes.rank() > 0, "the codes are one number");
  int64_t columns = instruction.integer("columns");
  if (columns < 0) columns = element_count(codes.shape, 0, codes.rank() - 1);
  if (depth_ < 0) depth_ = checked_multiply(codes.shape.back(), per_byte);
  if (codes.count() == 0 && columns > 0) depth_ = 0;  // which stands for a weight of zeros
  const int64_t blocks = ceil_div(depth_, block_), exact = ceil_div(depth_, per_byte);
  const bool is_padded = codes.count() != checked_multiply(columns, exact);
  codes_ = as_rows(codes, "quantised weights", columns,
                   is_padded ? checked_multiply(blocks, block_ / per_byte) : exact);
  if (depth_ == 0) return;
  scales_ = as_rows(scales, "scales", columns, blocks);
  if (!zeros) {
    coding_.shared_zero = instruction.integer("zero") + sign;
    return;
  }
  const bool are_floats = zeros->type == DType::F32;
  coding_.zeros = are_floats ? Coding::Zeros::Floats : Coding::Zeros::Bytes;
  zeros_ =
      as_rows(*zeros, "zero points", columns, are_floats ? blocks : ceil_div(blocks, per_byte));
}

WeightLayout Codes::layout(const Data* data) const {
  WeightLayout layout{.type = DType::F32,
                      .matrices = 1,
                      .depth = depth_,
                      .columns = columns(),
                      .block = kColumns,
                      .coding = coding_};
  if (data && depth_ > 0)
    layout.coding.scale_type = narrow_type({scales_, data->scales, {}, {}}).value_or(DType::F32);
  return layout;
}

float Codes::scale(const Data& data, int64_t column, int64_t group) const {
  return element<float>(scales_, data.scales, column, block_of(group));
}

// Of the unsigned codes.
float Codes::zero(const Data& data, int64_t column, int64_t group) const {
  const int64_t bits = coding_.bits, block = block_of(group), bit = block * bits;
  if (coding_.zeros == Coding::Zeros::Shared) return static_cast<float>(coding_.shared_zero);
  if (coding_.zeros == Coding::Zeros::Floats)
    return element<float>(zeros_, data.zeros, column, block) +
           static_cast<float>(field(sign_bits_, 0, bits));
  return static_cast<float>(
      field(element<uint8_t>(zeros_, data.zeros, column, bit / 8) ^ sign_bits_, bit, bits));
}

void Codes::pack_words(const Data& data, int64_t left, int64_t width, int64_t group,
                       std::byte* out) const {
  const int64_t words = coding_.words(), first = group * words * 4;
  const int64_t bytes = std::min(words * 4, codes_.shape[1] - first);
  const int64_t pitch = codes_.strides[0], step = codes_.strides[1];
  const std::byte* from = data.codes + left * pitch + first * step;
  if (step == 1 && pitch % 4 == 0 && bytes % 4 == 0) {
    simd::copy_block({out, kColumns, 1}, {from, 1, pitch / 4}, bytes / 4, width, 4);
  } else {
    for (int64_t at = 0; at < bytes; at += 4) {
      simd::copy_block({out + at * kColumns, 4, 1}, {from + at * step, pitch, step}, width,
                       std::min<int64_t>(4, bytes - at), 1);
    }
  }
  if (!sign_bits_) return;
  auto* codes = reinterpret_cast<uint32_t*>(out);
  for (int64_t i = 0; i < words * kColumns; ++i) codes[i] ^= sign_bits_ * 0x01010101u;
}

void Codes::pack(const Data& data, const WeightLayout& layout, int64_t panel,
                 std::byte* out) const {
  const Coding& coding = layout.coding;
  const simd::TileOp narrow = simd::find_op("cast", DType::F32, coding.scale_type);
  const int64_t left = panel * kColumns, width = std::min(kColumns, columns() - left);
  std::memset(out, 0, layout.panel_bytes());
  for (int64_t group = 0; group * coding.group < depth_; ++group, out += coding.group_bytes()) {
    float scales[kColumns];
    for (int64_t i = 0; i < width; ++i) scales[i] = scale(data, left + i, group);
    narrow({1, width, out, 0, {reinterpret_cast<std::byte*>(scales)}});
    std::byte* zeros = out + coding.zeros_offset();
    for (int64_t i = 0; i < width && coding.zeros != Coding::Zeros::Shared; ++i) {
      const float value = zero(data, left + i, group);
      if (coding.zeros == Coding::Zeros::Floats)
        reinterpret_cast<float*>(zeros)[i] = value;
      else
        reinterpret_cast<uint8_t*>(zeros)[i] = static_cast<uint8_t>(value);
    }
    pack_words(data, left, width, group, out + coding.codes_offset());
  }
}

void Codes::widen_column(const Data& data, int64_t column, float* out) const {
  const int64_t bits = coding_.bits;
  for (int64_t group = 0, k = 0; k < depth_; ++group) {
    const float factor = scale(data, column, group), point = zero(data, column, group);
    for (const int64_t end = std::min(depth_, k + coding_.group); k < end; ++k) {
      const uint8_t byte = element<uint8_t>(codes_, data.codes, column, k * bits / 8) ^ sign_bits_;
      out[k] = (static_cast<float>(field(byte, k * bits, bits)) - point) * factor;
    }
  }
}

std::optional<ConstantCodes> ConstantCodes::of(const Program& program,
                                               const Instruction& instruction) try {
  const Constant* found[3] = {};
  for (size_t i = 0; i < 3 && instruction.has_input(Codes::kCodes + i); ++i) {
    const auto entry = program.constants.find(instruction.inputs[Codes::kCodes + i]);
    if (entry == program.constants.end()) return std::nullopt;
    found[i] = &entry->second;
  }
  const auto [codes, scales, zeros] = found;
  return ConstantCodes{
      {instruction, codes->tensor, scales->tensor, zeros ? &zeros->tensor : nullptr},
      {codes->data, scales->data, zeros ? zeros->data : nullptr}};
} catch (const Error& error) {
  if (error.cause != Cause::InvalidInput) throw;
  return std::nullopt;
}

WeightStore::Pack ConstantCodes::packer(const WeightLayout& layout) const {
  return [*this, layout](int64_t panel, const PanelTarget& target) {
    codes.pack(data, layout, panel, target.data);
  };
}

void widen_column(const Weight& weight, int64_t column, float* out) {
  constexpr int64_t kRows = 64;
  const WeightLayout& layout = weight.layout;
  const std::byte* panel = weight.data + column / kColumns * layout.panel_bytes();
  float rows[kRows * kColumns];
  for (int64_t top = 0; top < layout.depth; top += kRows) {
    const int64_t count = std::min(kRows, layout.depth - top);
    simd::widen_codes(panel, layout.coding, top, count, rows, kColumns);
    for (int64_t k = 0; k < count; ++k) out[top + k] = rows[k * kColumns + column % kColumns];
  }
}

}  // namespace ep
