// Constants as the kernels read them, and the store that holds each once for the whole process.
#pragma once

#include <functional>
#include <mutex>
#include <span>

#include "base/cache.h"
#include "base/coding.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "base/threads.h"

namespace ep {

// A stack of matrices, each cut into panels of `block` columns. A panel is laid out as
// [depth / interleave][block][interleave], padded with zeros. A stack for int8 products, whose
// interleave is 4, ends with the sum of each column, and then the risks: a byte for each word down
// each panel, with a bit for every eight columns in which two neighbours' products may pass 16
// bits.
struct WeightLayout {
  DType type;
  int64_t matrices, depth, columns;
  int64_t block;
  int64_t interleave = 1;
  int64_t depth_multiple = 1;
  bool rounded = false;  // f32 values that are rounded to bf16
  // F16 or BF16, if those hold every value of a matrix of f32 exactly.
  std::optional<DType> narrow = {};
  Coding coding = {};

  // Elements in row-major order.
  static WeightLayout plain(DType type, int64_t count);

  bool operator==(const WeightLayout&) const = default;

  bool is_int8() const { return interleave == 4; }
  int64_t element_bytes() const { return size_of(narrow.value_or(type)); }
  int64_t panels() const { return ceil_div(columns, block); }  // of one matrix
  int64_t all_panels() const { return checked_multiply(matrices, panels()); }
  int64_t panel_bytes() const {
    if (coding) return checked_multiply(ceil_div(depth, coding.group), coding.group_bytes());
    return checked_multiply(round_up(depth, depth_multiple), block * element_bytes());
  }
  int64_t matrix_bytes() const { return checked_multiply(panels(), panel_bytes()); }
  int64_t bytes() const { return is_int8() ? risks_offset(all_panels()) : sums_offset(); }

  int64_t sums_offset() const { return checked_multiply(matrices, matrix_bytes()); }
  int64_t risks_offset(int64_t panel) const {
    return checked_add(sums_offset(),
                       all_panels() * block * 4 + panel * (panel_bytes() / block / 4));
  }
  // An element's index within its matrix is the sum of these two.
  int64_t index_of_row(int64_t k) const {
    return k / interleave * block * interleave + k % interleave;
  }
  int64_t index_of_column(int64_t column) const {
    return column / block * (panel_bytes() / element_bytes()) + column % block * interleave;
  }
};

// Where one panel is packed.
struct PanelTarget {
  std::byte* data;
  int32_t* sums = nullptr;
  uint8_t* risks = nullptr;

  static PanelTarget in(const WeightLayout& layout, std::byte* stack, int64_t panel);
};

// A tensor read as a stack of matrices.
struct Matrices {
  DType type;
  Axes batch, depth, columns;

  static Matrices of(const Tensor& tensor, int64_t depth_axes, int64_t column_axes);
  // Equal for those that name the same elements in the same order.
  CacheKey key() const;
};

// How a kernel wants a tensor.
struct WeightView {
  Matrices source;
  WeightLayout layout;
};

// It owns its bytes, or shares in a file's.
struct Weight {
  Weight(const WeightLayout& layout, Block storage);
  Weight(const WeightLayout& layout, const std::byte* data, std::shared_ptr<const void> owner);

  WeightLayout layout;
  const std::byte* data;
  int64_t serial;  // no other weight of the process ever has it
  bool may_saturate() const;
  // For one that is held as f32. Only the first call reads it.
  bool is_finite() const;

 private:
  Block storage_;
  std::shared_ptr<const void> owner_;
  mutable std::once_flag scanned_;
  mutable bool is_finite_ = false;
};

// Weights are matched by their packed contents, byte for byte, since neither a name nor an address
// lasts from one partition, branch or folded transpose to the next.
class WeightStore {
 public:
  using Pack = std::function<void(int64_t panel, const PanelTarget&)>;
  struct Request {
    WeightLayout layout;
    Pack pack;
    Block storage;
    std::shared_ptr<const Weight> weight = {};
  };

  static WeightStore& instance();

  // A weight that is alive and holds what `pack` would give, or null.
  std::shared_ptr<const Weight> find(const WeightLayout& layout, const Pack& pack) const;
  // Gives each request that, or else a new one in its storage, packed on up to so many threads.
  void fulfil(std::span<Request> requests, int threads);
  // Another form of `source`, which lives only as long as a plan holds it.
  std::shared_ptr<const Weight> derive(const Weight& source, const WeightLayout& layout,
                                       const std::function<void(std::byte*)>& fill);

 private:
  // An equal weight that is alive, or else this one, which others can then find.
  std::shared_ptr<const Weight> intern(std::shared_ptr<const Weight> weight);

  WeakTable<Weight> weights_, derived_;
};

}  // namespace ep
