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
static const int64_t kFetchDistance = getenv("FD") ? atoi(getenv("FD")) : 4096;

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
            hn::StoreU(centred<bits>(words, i, zeros) * scales, D(), out + (k + i) * pitch + v * kLanes);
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
  if (bits == 2) return hn::Dup128VecFromValues(d, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  if (bits == 4) return hn::Dup128VecFromValues(d, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  return hn::Iota(d, 0);
}

void round_row(const float* x, int64_t depth, const Coding coding, std::byte* out) {
  const int64_t size = coding.group, pitch = size + sizeof(RoundedGroup);
  auto* const first = reinterpret_cast<int8_t*>(out);
  int8_t* end = first;
  for (int64_t k = 0; k < depth; k += size, end += pitch) {
    if (depth - k < size) std::memset(end, 0, size);
    RoundedGroup group = round_group(x + k, std::min(size, depth - k), end);
    group.offset = coding.zeros == Coding::Zeros::Shared ? static_cast<int32_t>(group.offset * coding.shared_zero)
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
    return offset + hn::WidenMulPairwiseAdd(DI(), hn::BitCast(Words(), sum), hn::Set(Words(), part ? 16 : 1));
  }
};

// Some rows' way down some vectors of one panel.
struct Descent {
  Coding coding;
  const std::byte* left;
  int64_t left_pitch;
  const std::byte *panel, *end;
  int vector;     // the first
  int64_t ahead;  // how far ahead to fetch; 0 for not at all
  float* totals;  // [rows][kColumns]
};

template <class Sums, int rows, int vectors>
HWY_INLINE void add_word(VI (&sums)[rows][vectors], const std::byte* const (&left)[rows],
                         int64_t at, const std::byte* step, int part) {
  EP_UNROLL for (int field = 0; field < 8 / Sums::kBits; ++field) {
    VI codes[vectors];
    EP_UNROLL for (int v = 0; v < vectors; ++v) {
      codes[v] = load_words(step, v);
      if (const int shift = (field + part) * Sums::kFieldBits)
        codes[v] = hn::ShiftRightSame(codes[v], shift);
      if constexpr (Sums::kFieldBits < 8)
        codes[v] = codes[v] & hn::Set(DI(), ((1 << Sums::kFieldBits) - 1) * 0x01010101);
    }
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      const VI x = broadcast_word(left[r] + at + field * kWord);
      EP_UNROLL for (int v = 0; v < vectors; ++v) {
        sums[r][v] = Sums::add(sums[r][v], codes[v], x);
        asm volatile("" : "+v"(sums[r][v].raw));
      }
    }
  }
}

// The totals stay in memory, which leaves the registers to the sums.
template <class Sums, bool has_zeros, int rows, int vectors>
HWY_NOINLINE void descend(const Descent& descent) {
  constexpr int64_t kWordBytes = 32 / Sums::kBits;  // of a rounded row
  const Coding coding = descent.coding;
  const int64_t words = coding.words(), group_bytes = coding.group_bytes(), ahead = descent.ahead;
  const int64_t zeros_offset = coding.zeros_offset();
  const int64_t codes_offset = coding.codes_offset() + descent.vector * kVectorBytes;
  const int vector = descent.vector;
  float* const totals = descent.totals + vector * kLanes;
  const std::byte* left[rows];
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    left[r] = descent.left + r * descent.left_pitch;
    EP_UNROLL for (int v = 0; v < vectors; ++v) hn::Store(zero(), D(), totals + r * kColumns + v * kLanes);
  }
  int64_t start = 0;
  for (const std::byte *group = descent.panel, *end = descent.end; group != end; group += group_bytes) {
    if (ahead) fetch(group + ahead, group_bytes);
    const int64_t tail = start + coding.group;
    // The zeros are taken off with the first stretch.
    const auto add_stretch = [&](int64_t first, int part, bool is_first) EP_LAMBDA {
      const auto offset = [&](int r) EP_LAMBDA { return broadcast_word(left[r] + tail + offsetof(RoundedGroup, offset)); };
      const auto shared_offset = [&](int r) EP_LAMBDA { return is_first && !has_zeros ? offset(r) : hn::Zero(DI()); };
      VI sums[rows][vectors];
      EP_UNROLL for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = Sums::start(shared_offset(i / vectors));
      const int64_t last = std::min(words, first + Sums::kStretch);
      do {
        add_word<Sums>(sums, left, start + first * kWordBytes,
                       group + codes_offset + first * Coding::kStepBytes, part);
      } while (++first < last);
      V scales[vectors], zeros[vectors];
      EP_UNROLL for (int v = 0; v < vectors; ++v) {
        scales[v] = load_floats(coding.scale_type, group, vector + v);
        if constexpr (has_zeros) zeros[v] = hn::ConvertTo(D(), byte_zeros(group + zeros_offset, vector + v));
      }
      EP_UNROLL for (int r = 0; r < rows; ++r) {
        const V scale = hn::BitCast(D(), broadcast_word(left[r] + tail));
        EP_UNROLL for (int v = 0; v < vectors; ++v) {
          float* total = totals + r * kColumns + v * kLanes;
          V sum = hn::ConvertTo(D(), Sums::widen(sums[r][v], part, shared_offset(r)));
          if (has_zeros && is_first) sum = hn::MulAdd(zeros[v], hn::BitCast(D(), offset(r)), sum);
          hn::Store(hn::MulAdd(sum, scale * scales[v], hn::Load(D(), total)), D(), total);
        }
      }
    };
    add_stretch(0, 0, true);
    if constexpr (Sums::kStretch < INT32_MAX) {
      for (int64_t first = Sums::kStretch; first < words; first += Sums::kStretch) add_stretch(first, 0, false);
      for (int64_t first = 0; Sums::kParts > 1 && first < words; first += Sums::kStretch) add_stretch(first, 1, false);
    }
    start = tail + sizeof(RoundedGroup);
  }
}

constexpr int kBlockRows = kRegisters / 4;
constexpr int vectors_for(int rows) { return rows == 1 ? kPanelVectors : 2; }

template <class Sums, bool has_zeros>
void multiply_panels(const Product& product, const Coding& coding, const BiasClip& finish) {
  static constexpr auto kDescents = []<int... i>(std::integer_sequence<int, i...>) {
    return std::array{descend<Sums, has_zeros, i + 1, vectors_for(i + 1)>...};
  }(std::make_integer_sequence<int, kBlockRows>());
  HWY_ALIGN float totals[kBlockRows * kColumns];
  Descent descent{coding, nullptr, product.left_pitch, nullptr, product.right, 0, 0, totals};
  for (int64_t column = 0; column < product.columns; column += kColumns) {
    descent.panel = descent.end, descent.end += product.panel_pitch;
    descent.ahead = product.rows > kBlockRows ? product.panel_pitch : kFetchDistance;
    for (int64_t row = 0; row < product.rows; row += kBlockRows) {
      const int rows = static_cast<int>(std::min<int64_t>(kBlockRows, product.rows - row));
      descent.left = product.left + row * product.left_pitch;
      for (descent.vector = 0; descent.vector < kPanelVectors; descent.vector += vectors_for(rows)) {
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
