// Reads XLA's buffers as checked views. Every operand has the same number of leading batch axes,
// and an axis of size 1 is shared by the whole batch.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "pattern.h"
#include "xla/ffi/api/ffi.h"

namespace spbench {

namespace ffi = xla::ffi;
using Buffer = ffi::AnyBuffer;
inline constexpr auto kIndexType = ffi::DataType::S32;

inline void require(bool condition, const char* fault) {
  if (!condition) throw std::invalid_argument(fault);
}

// Runs `body`, and turns what it throws into an error for XLA.
template <class F>
ffi::Error guarded(F&& body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(std::string("spbench: ") + error.what());
  }
}

template <class F>
void with_type_of(const Buffer& buffer, F&& f) {
  require(with_type(Dtype(buffer.element_type()), f), "no native kernel for this type");
}

class BatchAxes {
 public:
  // All but the last `own_axes` axes of `result`.
  BatchAxes(const Buffer& result, size_t own_axes) : sizes_(result.dimensions()) {
    require(sizes_.size() >= own_axes, "the result has too few axes");
    rank_ = sizes_.size() - own_axes;
  }

  int64_t count() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < rank_; ++axis) count *= sizes_[axis];
    return count;
  }

  // The size of an axis of `buffer`, counted from after the batch axes.
  int64_t size(const Buffer& buffer, size_t axis) const {
    require(rank_ + axis < buffer.dimensions().size(), "an operand has too few axes");
    return buffer.dimensions()[rank_ + axis];
  }

  void check(const Buffer& buffer, ffi::DataType dtype,
             std::initializer_list<int64_t> shape) const {
    const auto sizes = buffer.dimensions();
    require(buffer.element_type() == dtype, "an operand has the wrong type");
    require(sizes.size() == rank_ + shape.size() &&
                std::equal(shape.begin(), shape.end(), sizes.begin() + rank_),
            "an operand has the wrong shape");
    for (size_t axis = 0; axis < rank_; ++axis) {
      require(sizes[axis] == 1 || sizes[axis] == sizes_[axis], "the batch axes differ");
    }
  }

  // The part of a checked buffer that belongs to one item of the batch.
  template <class T>
  T* item(const Buffer& buffer, int64_t item) const {
    const auto sizes = buffer.dimensions();
    int64_t offset = 0, stride = 1;
    for (size_t axis = sizes.size(); axis-- > 0; stride *= sizes[axis]) {
      if (axis >= rank_) continue;
      if (sizes[axis] > 1) offset += item % sizes_[axis] * stride;
      item /= sizes_[axis];
    }
    return static_cast<T*>(buffer.untyped_data()) + offset;
  }

 private:
  ffi::AnyBuffer::Dimensions sizes_;
  size_t rank_;
};

inline std::vector<Buffer> buffers_of(const ffi::RemainingArgs& args) {
  std::vector<Buffer> buffers;
  buffers.reserve(args.size());
  for (size_t i = 0; i < args.size(); ++i) buffers.push_back(args.get<Buffer>(i).value());
  return buffers;
}

// A batch of patterns, from index arrays in the order that layouts.py gives.
class Patterns {
 public:
  Patterns(const BatchAxes& batch, std::vector<Buffer> arrays, int32_t layout, int64_t rows,
           int64_t cols, int64_t slots)
      : batch_(batch), arrays_(std::move(arrays)) {
    require(layout >= 0 && layout <= 2, "there is no such layout");
    own_ = size_t{1} << layout;
    require(arrays_.size() == own_ || (layout > 0 && arrays_.size() == own_ + 2),
            "the layout does not match its index arrays");
    const int64_t entries = Layout(layout) == Layout::kSliced ? batch.size(arrays_[0], 0) : slots;
    require(std::min(rows, cols) >= 0 && std::max({rows, cols, slots, entries}) <= kMaxSize,
            "the matrix is too large for 32-bit indices");
    shape_ = {Layout(layout), uint32_t(rows), uint32_t(cols),
              entries,        slots,          layout ? rows : slots};
    if (shape_.layout == Layout::kCoo) {
      batch.check(arrays_[0], kIndexType, {slots, 2});
      return;
    }
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const int64_t lengths[] = {entries, rows + 1, rows, batch.size(arrays_[i], 0)};
      batch.check(arrays_[i], kIndexType, {lengths[i < own_ ? i : 3]});
    }
  }

  const Pattern& sizes() const { return shape_; }
  const std::vector<Buffer>& arrays() const { return arrays_; }

  Pattern operator[](int64_t item) const {
    Pattern a = shape_;
    const auto array = [&](int i) { return batch_.item<const int32_t>(arrays_[i], item); };
    const auto words = [&](int i) { return Words{array(i), arrays_[i].dimensions().back()}; };
    if (a.layout == Layout::kCoo) return a.row = array(0), a.col = a.row + (a.slots > 0), a;
    a.col = array(0), a.offsets = array(1);
    if (a.layout == Layout::kSliced) a.starts = array(2), a.slices = words(3);
    if (arrays_.size() > own_) a.row_plan = words(own_), a.column_plan = words(own_ + 1);
    return a;
  }

 private:
  static constexpr int64_t kMaxSize = INT32_MAX - kLanes;

  const BatchAxes& batch_;
  std::vector<Buffer> arrays_;
  size_t own_;  // How many arrays come before the plans.
  Pattern shape_;
};

// Checks the operands of out = a @ x, or of a's row sums if `x` is null.
inline void check_product(const BatchAxes& batch, const Pattern& a, const Buffer& values,
                          const Buffer* x, const Buffer& out, bool transpose) {
  batch.check(values, out.element_type(), {a.slots});
  if (x) batch.check(*x, out.element_type(), {transpose ? a.rows : a.cols, batch.size(out, 1)});
  require(batch.size(out, 0) == (transpose ? a.cols : a.rows), "the result has the wrong shape");
}

// Checks the operands of out = u @ v' at a's positions.
inline void check_sample(const BatchAxes& batch, const Pattern& a, const Buffer& u, const Buffer& v,
                         const Buffer& out) {
  batch.check(u, out.element_type(), {a.rows, batch.size(u, 1)});
  batch.check(v, out.element_type(), {a.cols, batch.size(u, 1)});
}

}  // namespace spbench
