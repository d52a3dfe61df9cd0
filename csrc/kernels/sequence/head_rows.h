// A tensor of [batch, heads, rows, size] whose rows are contiguous, and which may grow.
#pragma once

#include <array>

#include "kernels/elementwise/elementwise.h"

namespace ep {

class HeadRows {
 public:
  HeadRows() = default;
  // An axis of size 1 is broadcast. Rows that are not contiguous are copied first.
  static HeadRows read(Planner& planner, Step& step, const Tensor& tensor);
  static HeadRows write(Planner& planner, Step& step, const Tensor& tensor);

  explicit operator bool() const { return bool(ref_); }
  DType type() const { return type_; }
  int64_t rows(const Task& task) const { return task.size(rows_); }
  int64_t size(const Task& task) const { return task.size(size_); }
  // From one row to the next, in bytes.
  int64_t pitch(const Task& task) const { return pitches_[2] * (size_.base ? size(task) : 1); }

  template <class T = std::byte>
  T* at(const Task& task, int64_t batch, int64_t head, int64_t row) const {
    const int64_t growth = size_.base ? size(task) : rows_.base ? rows(task) : 1;
    return reinterpret_cast<T*>(
        task.data(ref_) + (batch * pitches_[0] + head * pitches_[1]) * growth + row * pitch(task));
  }

 private:
  HeadRows(const Planner& planner, const Tensor& tensor, Ref ref);

  Ref ref_;
  DType type_ = DType::F32;
  Length rows_, size_;
  std::array<int64_t, 3> pitches_{};  // for a length of 1
};

// With leading axes added.
Tensor with_four_axes(Tensor tensor);

}  // namespace ep
