// A vector's lanes are columns, so nothing is summed across lanes.
#include "simd/codes.h"

#include <bit>

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/codes.cpp"
#include <hwy/foreach_target.h>

#include "simd/byte_dots-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kColumns = Coding::kColumns;
constexpr int kPanelVectors = kColumns / kLanes;
// A few rows wait for memory, and this far ahead it has time to answer.
constexpr int64_t kFetchDistance = 8192;

template <class Visitor>
HWY_INLINE void with_bits(int64_t bits, Visitor visit) {
  if (bits == 4) return visit(std::integral_constant<int, 4>());
  bits == 8 ? visit(std::integral_constant<int, 8>()) : visit(std::integral_constant<int, 2>());
}

HWY_INLINE VI load_words(const std::byte* step, int vector) {
  return hn::LoadU(DI(), reinterpret_cast<const int32_t*>(step) + vector * kLanes);
}

HWY_INLINE VI byte_zeros(const std::byte* zeros, int vector) {
  return load_widened(Whole(), reinterpret_cast<const uint8_t*>(zeros) + vector * kLanes);
}

HWY_INLINE void fetch(const std::byte* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(from + at, 0, 3);
}

// Stores [rows][kColumns] totals as the results from `row` and `column` on.
HWY_INLINE void store_totals(const float* totals, const Product& product, const BiasClip& finish,
                             int64_t row, int64_t rows, int64_t column) {
  const int64_t columns = std::min(kColumns, product.columns - column);
  for (const int64_t end = row + rows; row < end; ++row, totals += kColumns) {
    float* out = reinterpret_cast<float*>(product.out + row * product.out_pitch) + column;
    for_vectors(0, columns, [&](int64_t i, auto lanes) EP_LAMBDA {
      V y = hn::Load(D(), totals + i);
      if (finish.bias) y = y + lanes.load(finish.bias + column + i);
      if (finish.addend) y = y + lanes.load(finish.addend + row * finish.addend_pitch + column + i);
      lanes.store(clamp(y, all(finish.low), all(finish.high)), out + i);
    });
  }
}

// Floats

// Code `index` of each word, less its zero. Masking it where it lies spares a shift.
template <int bits>
HWY_INLINE V centred(VI words, int index, V zero) {
  const hn::RebindToUnsigned<D> wide;
  const int shift = index * bits;
  if (shift + bits == 32) {
    const auto code = hn::ShiftRight<32 - bits>(hn::BitCast(wide, words));
    return hn::ConvertTo(D(), hn::BitCast(DI(), code)) - zero;
  }
  const V raised = hn::ConvertTo(D(), words & hn::Set(DI(), ((1 << bits) - 1) << shift));
  return hn::MulSub(raised, all(1.0f / static_cast<float>(1 << shift)), zero);
}

HWY_INLINE V float_zeros(const Coding& coding, const std::byte* group, int vector) {
  if (coding.zeros == Coding::Zeros::Shared) return all(static_cast<float>(coding.shared_zero));
  const std::byte* zeros = group + coding.zeros_offset();
  if (coding.zeros == Coding::Zeros::Floats) return load_floats(DType::F32, zeros, vector);
  return hn::ConvertTo(D(), byte_zeros(zeros, vector));
}

template <int bits>
HWY_INLINE void add_group(const float* x, const std::byte* group, const Coding& coding, V* totals) {
  constexpr int kCodes = 32 / bits, kChains = 4 / kPanelVectors * kLanes / 8;
  V zeros[kPanelVectors], sums[kPanelVectors][kChains];
  EP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    zeros[v] = float_zeros(coding, group, v);
    for (V& sum : sums[v]) sum = zero();
  }
  const std::byte* const end = group + coding.group_bytes();
  for (group += coding.codes_offset(); group != end; group += Coding::kStepBytes, x += kCodes) {
    EP_UNROLL for (int i = 0; i < kCodes; ++i) {
      EP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        V& sum = sums[v][i % kChains];
        sum = hn::MulAdd(centred<bits>(load_words(group, v), i, zeros[v]), all(x[i]), sum);
      }
    }
  }
  EP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    EP_UNROLL for (int i = 1; i < kChains; ++i) sums[v][0] = sums[v][0] + sums[v][i];
    const V scales = load_floats(coding.scale_type, end - coding.group_bytes(), v);
    totals[v] = hn::MulAdd(sums[v][0], scales, totals[v]);
  }
}

void multiply_row_by_codes(const Product& product, const Coding coding, const BiasClip& finish) {
  with_bits(coding.bits, [&](auto bits) EP_LAMBDA {
    const std::byte* group = product.right;
    for (int64_t column = 0; column < product.columns; column += kColumns) {
      V totals[kPanelVectors];
      for (V& total : totals) total = zero();
      for (int64_t k = 0; k < product.words; k += coding.group, group += coding.group_bytes()) {
        fetch(group + kFetchDistance, coding.group_bytes());
        add_group<bits>(reinterpret_cast<const float*>(product.left) + k, group, coding, totals);
      }
      HWY_ALIGN float results[kColumns];
      for (int v = 0; v < kPanelVectors; ++v) hn::Store(totals[v], D(), results + v * kLanes);
      store_totals(results, product, finish, 0, 1, column);
    }
  });
}

void widen_codes(const std::byte* panel, const Coding coding, int64_t top, int64_t count,
                 float* out, int64_t pitch) {
  with_bits(coding.bits, [&](auto bits) EP_LAMBDA {
    constexpr int kCodes = 32 / bits;
    const std::byte* group = panel + top / coding.group * coding.group_bytes();
    for (int64_t first = top % coding.group; count > 0; group += coding.group_bytes(), first = 0) {
      const int64_t rows = std::min(count, coding.group - first);
      for (int v = 0; v < kPanelVectors; ++v) {
        const V scales = load_floats(coding.scale_type, group, v);
        const V zeros = float_zeros(coding, group, v);
        const std::byte* step = group + coding.codes_offset() + first / kCodes * Coding::kStepBytes;
        for (int64_t k = 0; k < rows; k += kCodes, step += Coding::kStepBytes) {
          const VI words = load_words(step, v);
          EP_UNROLL for (int i = 0; i < kCodes; ++i) {
            hn::StoreU(centred<bits>(words, i, zeros) * scales, D(),
                       out + (k + i) * pitch + v * kLanes);
          }
        }
      }
      count -= rows, out += rows * pitch;
    }
  });
}

// Rounded rows

RoundedGroup round_group(const float* x, int64_t count, int8_t* out) {
  VI largest = hn::Zero(DI());  // as integers, among which NaN is larger than any number
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    largest = hn::Max(largest, hn::BitCast(DI(), hn::Abs(lanes.load(x + i))));
  });
  const float peak = std::bit_cast<float>(hn::ReduceMax(DI(), largest));
  const V factor = all(peak == 0 ? 0 : 127 / peak), limit = all(127);
  const hn::Rebind<int8_t, D> bytes;
  VI sum = hn::Zero(DI());
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    const V scaled = hn::Min(hn::Max(lanes.load(x + i) * factor, hn::Neg(limit)), limit);
    const VI steps = hn::NearestIntInRange(DI(), scaled);
    sum = sum + steps;
    hn::StoreU(hn::DemoteTo(bytes, steps), bytes, out + i);
  });
  return {peak / 127, -hn::ReduceSum(DI(), sum)};
}

// Each field of a word's four bytes meets four elements, which are brought together.
HWY_INLINE auto order_of_fields(int64_t bits) {
  const hn::Full128<int8_t> d;
  if (bits == 2)
    return hn::Dup128VecFromValues(d, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  if (bits == 4)
    return hn::Dup128VecFromValues(d, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  return hn::Iota(d, 0);
}

void round_row(const float* x, int64_t depth, const Coding coding, std::byte* out) {
  const int64_t size = coding.group, pitch = size + sizeof(RoundedGroup);
  auto* const first = reinterpret_cast<int8_t*>(out);
  int8_t* end = first;
  for (int64_t k = 0; k < depth; k += size, end += pitch) {
    if (depth - k < size) std::memset(end, 0, size);
    RoundedGroup group = round_group(x + k, std::min(size, depth - k), end);
    group.offset = coding.zeros == Coding::Zeros::Shared
                       ? static_cast<int32_t>(group.offset * coding.shared_zero)
                       : std::bit_cast<int32_t>(static_cast<float>(group.offset));
    std::memcpy(end + size, &group, sizeof group);
  }
  const hn::Full128<int8_t> d;
  const auto order = order_of_fields(coding.bits);
  for (int8_t* group = first; group != end; group += pitch) {
    for (int8_t* bytes = group; bytes != group + size; bytes += hn::Lanes(d))
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, bytes), order), d, bytes);
  }
}

// Sums of unsigned codes by signed bytes. A stretch of words is summed in parts, which are then
// widened to 32 bits.
template <int bits>
struct VnniSums {
  static constexpr int kBits = bits, kParts = 1, kFieldBits = bits;
  static constexpr int64_t kStretch = INT32_MAX;

  static HWY_INLINE VI start(VI offset) { return offset; }
  static HWY_INLINE VI add(VI sum, VI codes, VI x) { return VnniDot::add(sum, codes, x); }
  static HWY_INLINE VI widen(VI sum, int, VI) { return sum; }
};

// Without VNNI, 32 nibbles sum in 16 bits with no overflow. A code of 8 bits is two nibbles.
template <int bits>
struct ShortSums {
  static constexpr int kBits = bits, kParts = bits == 8 ? 2 : 1, kFieldBits = bits / kParts;
  static constexpr int64_t kStretch = bits;

  static HWY_INLINE VI start(VI) { return hn::Zero(DI()); }
  static HWY_INLINE VI add(VI sum, VI codes, VI x) {
    asm("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(pairs(codes, x).raw));
    return sum;
  }
  static HWY_INLINE VI widen(VI sum, int part, VI offset) {
    return offset + hn::WidenMulPairwiseAdd(DI(), hn::BitCast(Words(), sum),
                                            hn::Set(Words(), part ? 16 : 1));
  }
};

// Some rows' way down some vectors of one panel.
struct Descent {
  const std::byte* left;
  int64_t left_pitch;
  const std::byte *panel, *end;
  int vector;     // the first
  int64_t ahead;  // how far ahead to fetch; 0 for not at all
  float* totals;  // [rows][kColumns]
  DType scale_type;
  int64_t words, zeros_offset, codes_offset, group_bytes;
};

// Calls body(i) with each constant below `count`. The compiler unrolls a loop too late to keep the
// sums of an inner one in registers.
template <int count, class Body>
HWY_INLINE void unrolled(Body body) {
  [&]<int... i>(std::integer_sequence<int, i...>) EP_LAMBDA {
    (body(std::integral_constant<int, i>()), ...);
  }(std::make_integer_sequence<int, count>());
}

// The totals stay in memory, which leaves the registers to the sums.
template <class Sums, bool has_zeros, int rows, int vectors>
class CodedBlock {
 public:
  static HWY_NOINLINE void descend(const Descent& descent) {
    CodedBlock block(descent);
    for (const std::byte *group = descent.panel, *end = descent.end; group != end;
         group += block.d_.group_bytes) {
      if (block.d_.ahead) fetch(group + block.d_.ahead, block.d_.group_bytes);
      block.add_group(group);
    }
  }

 private:
  static constexpr int64_t kWordBytes = 32 / Sums::kBits;  // of a rounded row

  HWY_INLINE explicit CodedBlock(const Descent& descent) : d_(descent) {
    d_.totals += d_.vector * kLanes, d_.codes_offset += d_.vector * kVectorBytes;
    for_sums([&](auto r, auto v) EP_LAMBDA { hn::Store(zero(), D(), total(r, v)); });
  }

  template <class Body>
  static HWY_INLINE void for_sums(Body body) {
    unrolled<rows>([&](auto r)
                       EP_LAMBDA { unrolled<vectors>([&](auto v) EP_LAMBDA { body(r, v); }); });
  }
  HWY_INLINE float* total(int r, int v) const { return d_.totals + r * kColumns + v * kLanes; }
  HWY_INLINE VI left_word(const std::byte* at, int r) const {
    return broadcast_word(at + r * d_.left_pitch);
  }

  HWY_INLINE void add_group(const std::byte* group) {
    add_stretch<0, true>(group, 0);
    if constexpr (Sums::kStretch < INT32_MAX) {
      for (int64_t first = Sums::kStretch; first < d_.words; first += Sums::kStretch)
        add_stretch<0, false>(group, first);
      for (int64_t first = 0; Sums::kParts > 1 && first < d_.words; first += Sums::kStretch)
        add_stretch<1, false>(group, first);
    }
    d_.left += d_.words * kWordBytes + sizeof(RoundedGroup);
  }

  template <int part>
  HWY_INLINE void add_word(VI (&sums)[rows][vectors], const std::byte* left,
                           const std::byte* step) const {
    unrolled<8 / Sums::kBits>([&](auto field) EP_LAMBDA {
      constexpr int kShift = (field + part) * Sums::kFieldBits;
      VI codes[vectors];
      unrolled<vectors>([&](auto v) EP_LAMBDA {
        codes[v] = load_words(step, v);
        if constexpr (kShift > 0) codes[v] = hn::ShiftRight<kShift>(codes[v]);
        if constexpr (Sums::kFieldBits < 8)
          codes[v] = codes[v] & hn::Set(DI(), ((1 << Sums::kFieldBits) - 1) * 0x01010101);
      });
      unrolled<rows>([&](auto r) EP_LAMBDA {
        const VI x = left_word(left + field * kWord, r);
        unrolled<vectors>([&](auto v) EP_LAMBDA {
          VI sum = Sums::add(sums[r][v], codes[v], x);
          asm volatile("" : "+v"(sum.raw));
          sums[r][v] = sum;
        });
      });
    });
  }

  // The zeros are taken off with a group's first stretch.
  template <int part, bool is_first>
  HWY_INLINE void add_stretch(const std::byte* group, int64_t first) const {
    const std::byte* const tail = d_.left + d_.words * kWordBytes;
    const auto offset = [&](int r) EP_LAMBDA {
      return left_word(tail + offsetof(RoundedGroup, offset), r);
    };
    const auto shared_offset = [&](int r) EP_LAMBDA {
      return is_first && !has_zeros ? offset(r) : hn::Zero(DI());
    };
    VI sums[rows][vectors];
    for_sums([&](auto r, auto v) EP_LAMBDA { sums[r][v] = Sums::start(shared_offset(r)); });
    const std::byte *left = d_.left + first * kWordBytes,
                    *step = group + d_.codes_offset + first * Coding::kStepBytes;
    const std::byte* const end =
        Sums::kStretch < INT32_MAX ? std::min(tail, left + Sums::kStretch * kWordBytes) : tail;
    do {
      add_word<part>(sums, left, step);
      left += kWordBytes, step += Coding::kStepBytes;
    } while (left != end);
    V scales[vectors], zeros[vectors];
    unrolled<vectors>([&](auto v) EP_LAMBDA {
      scales[v] = load_floats(d_.scale_type, group, d_.vector + v);
      if constexpr (has_zeros)
        zeros[v] = hn::ConvertTo(D(), byte_zeros(group + d_.zeros_offset, d_.vector + v));
    });
    unrolled<rows>([&](auto r) EP_LAMBDA {
      const V scale = hn::BitCast(D(), left_word(tail, r));
      unrolled<vectors>([&](auto v) EP_LAMBDA {
        V sum = hn::ConvertTo(D(), Sums::widen(sums[r][v], part, shared_offset(r)));
        if constexpr (has_zeros && is_first)
          sum = hn::MulAdd(zeros[v], hn::BitCast(D(), offset(r)), sum);
        hn::Store(hn::MulAdd(sum, scale * scales[v], hn::Load(D(), total(r, v))), D(), total(r, v));
      });
    });
  }

  Descent d_;  // a copy, which the stores cannot alias
};

constexpr int kBlockRows = kRegisters / 4;
constexpr int vectors_for(int rows) { return rows == 1 ? kPanelVectors : 2; }

template <class Sums, bool has_zeros>
void multiply_panels(const Product& product, const Coding& coding, const BiasClip& finish) {
  static constexpr auto kDescents = []<int... i>(std::integer_sequence<int, i...>) {
    return std::array{CodedBlock<Sums, has_zeros, i + 1, vectors_for(i + 1)>::descend...};
  }(std::make_integer_sequence<int, kBlockRows>());
  HWY_ALIGN float totals[kBlockRows * kColumns];
  Descent descent{nullptr,
                  product.left_pitch,
                  nullptr,
                  product.right,
                  0,
                  0,
                  totals,
                  coding.scale_type,
                  coding.words(),
                  coding.zeros_offset(),
                  coding.codes_offset(),
                  coding.group_bytes()};
  for (int64_t column = 0; column < product.columns; column += kColumns) {
    descent.panel = descent.end, descent.end += product.panel_pitch;
    descent.ahead = product.rows > kBlockRows ? product.panel_pitch : kFetchDistance;
    for (int64_t row = 0; row < product.rows; row += kBlockRows) {
      const int rows = static_cast<int>(std::min<int64_t>(kBlockRows, product.rows - row));
      descent.left = product.left + row * product.left_pitch;
      for (descent.vector = 0; descent.vector < kPanelVectors;
           descent.vector += vectors_for(rows)) {
        kDescents[rows - 1](descent);
        descent.ahead = 0;
      }
      store_totals(totals, product, finish, row, rows, column);
    }
  }
}

void multiply_rounded_rows(const Product& product, const Coding& coding, bool vnni,
                           const BiasClip& finish) {
  with_bits(coding.bits, [&](auto bits) EP_LAMBDA {
    const auto multiply = [&]<class Sums>(Sums) EP_LAMBDA {
      coding.zeros == Coding::Zeros::Shared ? multiply_panels<Sums, false>(product, coding, finish)
                                            : multiply_panels<Sums, true>(product, coding, finish);
    };
    vnni ? multiply(VnniSums<bits>()) : multiply(ShortSums<bits>());
  });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void round_row(const float* x, int64_t depth, const Coding& coding, std::byte* out) {
  EP_DISPATCH(round_row)(x, depth, coding, out);
}

void multiply_rounded_rows(const Product& product, const Coding& coding, bool vnni,
                           const BiasClip& finish) {
  EP_DISPATCH(multiply_rounded_rows)(product, coding, vnni, finish);
}

void multiply_row_by_codes(const Product& product, const Coding& coding, const BiasClip& finish) {
  EP_DISPATCH(multiply_row_by_codes)(product, coding, finish);
}

void widen_codes(const std::byte* panel, const Coding& coding, int64_t top, int64_t count,
                 float* out, int64_t pitch) {
  EP_DISPATCH(widen_codes)(panel, coding, top, count, out, pitch);
}

}  // namespace ep::simd
#endif
