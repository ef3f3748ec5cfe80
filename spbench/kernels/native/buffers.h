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
using Output = ffi::Result<ffi::AnyBuffer>;
inline constexpr auto kIndexType = ffi::DataType::S32;

#define SPBENCH_HANDLER(name, function, binding)                \
  SPBENCH_EXPORT XLA_FFI_Error* name(XLA_FFI_CallFrame* frame); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, function, binding)

// Adds the attributes that describe a pattern, and a first operand.
template <class Binding>
auto with_pattern(Binding binding) {
  return std::move(binding)
      .template Attr<int32_t>("layout")
      .template Attr<int64_t>("rows")
      .template Attr<int64_t>("cols")
      .template Arg<Buffer>();
}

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

// A batch of patterns, from index arrays in the order that layouts.py gives.
class Patterns {
 public:
  Patterns(const BatchAxes& batch, const ffi::RemainingArgs& args, int32_t layout, int64_t rows,
           int64_t cols, int64_t slots)
      : Patterns(batch, buffers_of(args), layout, rows, cols, slots) {}

  Patterns(const BatchAxes& batch, std::vector<Buffer> arrays, int32_t layout, int64_t rows,
           int64_t cols, int64_t slots)
      : batch_(batch), arrays_(std::move(arrays)) {
    require(std::min(rows, cols) >= 0 && std::max({rows, cols, slots}) <= INT32_MAX - kLanes,
            "the matrix is too large for 32-bit indices");
    require(layout >= 0 && layout <= 2 && arrays_.size() == size_t{1} << layout,
            "the layout does not match its index arrays");
    shape_ = {Layout(layout), uint32_t(rows), uint32_t(cols), slots, slots, {}, {}, {}, {}};
    if (shape_.layout == Layout::kCoo) {
      batch.check(arrays_[0], kIndexType, {slots, 2});
      return;
    }
    shape_.units = shape_.layout == Layout::kCsr ? rows : batch.size(arrays_[2], 0);
    batch.check(arrays_[0], kIndexType, {slots});
    batch.check(arrays_[1], kIndexType, {shape_.units + 1});
    if (shape_.layout == Layout::kSliced) {
      batch.check(arrays_[2], kIndexType, {shape_.units, kLanes});
      batch.check(arrays_[3], kIndexType, {slots / kLanes});
    }
  }

  const Pattern& sizes() const { return shape_; }
  const std::vector<Buffer>& arrays() const { return arrays_; }

  Pattern operator[](int64_t item) const {
    Pattern a = shape_;
    const auto array = [&](int i) { return batch_.item<const int32_t>(arrays_[i], item); };
    if (a.layout == Layout::kCoo) {
      a.row = array(0), a.col = a.row + (a.slots > 0);
    } else {
      a.col = array(0), a.offsets = array(1);
      if (a.layout == Layout::kSliced) a.row = array(2), a.bases = array(3);
    }
    return a;
  }

 private:
  static std::vector<Buffer> buffers_of(const ffi::RemainingArgs& args) {
    std::vector<Buffer> buffers;
    buffers.reserve(args.size());
    for (size_t i = 0; i < args.size(); ++i) buffers.push_back(args.get<Buffer>(i).value());
    return buffers;
  }

  const BatchAxes& batch_;
  std::vector<ffi::AnyBuffer> arrays_;
  Pattern shape_;
};

// Checks the operands of out = a @ x, or of a's row sums if `x` is null.
inline Patterns check_product(const BatchAxes& batch, const Buffer& values, const Buffer* x,
                              const ffi::RemainingArgs& index, const Buffer& out, int32_t layout,
                              int64_t rows, int64_t cols, bool transpose) {
  const int64_t slots = batch.size(values, 0);
  Patterns patterns(batch, index, layout, rows, cols, slots);
  batch.check(values, out.element_type(), {slots});
  if (x) batch.check(*x, out.element_type(), {transpose ? rows : cols, batch.size(out, 1)});
  require(batch.size(out, 0) == (transpose ? cols : rows), "the result has the wrong shape");
  return patterns;
}

// Checks the operands of out = u @ v' at a pattern's positions.
inline Patterns check_sample(const BatchAxes& batch, const Buffer& u, const Buffer& v,
                             const ffi::RemainingArgs& index, const Buffer& out, int32_t layout,
                             int64_t rows, int64_t cols) {
  Patterns patterns(batch, index, layout, rows, cols, batch.size(out, 0));
  batch.check(u, out.element_type(), {rows, batch.size(u, 1)});
  batch.check(v, out.element_type(), {cols, batch.size(u, 1)});
  return patterns;
}

}  // namespace spbench
