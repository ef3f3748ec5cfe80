// The FFI entry points of the CUDA library.
#include "../buffers.h"
#include "job.h"

namespace spbench::cuda {
namespace {

using Output = ffi::Result<Buffer>;

// The batch axes of `out` that are longer than 1, last first.
std::vector<size_t> long_axes(const Buffer& out, size_t own_axes) {
  std::vector<size_t> axes;
  for (size_t axis = out.dimensions().size() - own_axes; axis-- > 0;) {
    if (out.dimensions()[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

Array array_of(const Buffer& buffer, const std::vector<size_t>& axes) {
  Array array{buffer.untyped_data(), int64_t(buffer.element_count()), 0};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = buffer.dimensions()[axes[i]];
    array.length /= size;
    array.varies |= uint32_t{size > 1} << i;
  }
  return array;
}

// For checked operands, and a result that is not empty.
Job job_of(const Patterns& patterns, const Buffer& first, const Buffer* second, const Buffer& out,
           size_t own_axes) {
  const int64_t items = BatchAxes(out, own_axes).count();
  require(items <= UINT32_MAX, "the batch has 2^32 items or more");
  const Pattern& a = patterns.sizes();
  require(a.layout != Layout::kSliced, "no CUDA kernel takes slices");
  const auto axes = long_axes(out, own_axes);
  Job job{};
  job.layout = a.layout;
  job.rows = a.rows, job.cols = a.cols, job.slots = a.slots, job.units = a.units;
  job.columns = second ? second->dimensions().back() : 1;
  job.items = items;
  for (size_t axis : axes) job.batch_sizes[job.batch_rank++] = out.dimensions()[axis];
  job.indices = array_of(patterns.arrays()[0], axes);
  if (a.layout != Layout::kCoo) job.offsets = array_of(patterns.arrays()[1], axes);
  job.first = array_of(first, axes);
  if (second) job.second = array_of(*second, axes);
  job.out = array_of(out, axes);
  return job;
}

Type type_of(const Buffer& out, bool or_half) {
  const auto dtype = out.element_type();
  if (or_half && dtype == ffi::DataType::BF16) return Type::kBfloat16;
  if (or_half && dtype == ffi::DataType::F16) return Type::kHalf;
  if (dtype == ffi::DataType::F64) return Type::kDouble;
  require(dtype == ffi::DataType::F32, "no CUDA kernel for this type");
  return Type::kFloat;
}

bool is_double(const Buffer& out) { return type_of(out, false) == Type::kDouble; }

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// `x` is null for a sum, whose result has no axis of columns.
void product(cudaStream_t stream, const Buffer& values, const Buffer* x,
             const ffi::RemainingArgs& index, const Buffer& out, int32_t layout, int64_t rows,
             int64_t cols, bool transpose) {
  const size_t own_axes = x ? 2 : 1;
  const BatchAxes batch(out, own_axes);
  const Patterns patterns(batch, buffers_of(index), layout, rows, cols, batch.size(values, 0));
  check_product(batch, patterns.sizes(), values, x, out, transpose);
  if (out.element_count() == 0) return;
  Job job = job_of(patterns, values, x, out, own_axes);
  job.transpose = transpose;
  check(is_double(out) ? multiply<double>(job, stream) : multiply<float>(job, stream));
}

ffi::Error matmul(cudaStream_t stream, int32_t layout, int64_t rows, int64_t cols, Buffer values,
                  Buffer x, ffi::RemainingArgs index, Output out, bool transpose) {
  return guarded([&] { product(stream, values, &x, index, *out, layout, rows, cols, transpose); });
}

ffi::Error sum(cudaStream_t stream, int32_t layout, int64_t rows, int64_t cols, Buffer values,
               ffi::RemainingArgs index, Output out, bool transpose) {
  return guarded(
      [&] { product(stream, values, nullptr, index, *out, layout, rows, cols, transpose); });
}

ffi::Error sampled_matmul(cudaStream_t stream, int32_t layout, int64_t rows, int64_t cols, Buffer u,
                          Buffer v, ffi::RemainingArgs index, Output out) {
  return guarded([&] {
    const BatchAxes batch(*out, 1);
    const Patterns patterns(batch, buffers_of(index), layout, rows, cols, batch.size(*out, 0));
    check_sample(batch, patterns.sizes(), u, v, *out);
    if (out->element_count() == 0) return;
    const Job job = job_of(patterns, u, &v, *out, 1);
    check(is_double(*out) ? sample<double>(job, stream) : sample<float>(job, stream));
  });
}

// `x` is null for a sum.
ffi::Error row_product(cudaStream_t stream, int32_t layout, int64_t rows, int64_t cols,
                       const Buffer& values, const Buffer* x, const Buffer& tiles,
                       const Buffer& piece_rows, const Buffer& order,
                       const ffi::RemainingArgs& index, const Buffer& out, const Buffer& scratch) {
  return guarded([&] {
    const size_t own_axes = x ? 2 : 1;
    const BatchAxes batch(out, own_axes);
    const Patterns patterns(batch, buffers_of(index), layout, rows, cols, batch.size(values, 0));
    check_product(batch, patterns.sizes(), values, x, out, false);
    const int64_t count = batch.size(tiles, 0) - 1, pieces = batch.size(piece_rows, 0) - 1;
    require(Layout(layout) == Layout::kCsr && 0 < count && count < INT32_MAX,
            "the rows are not in tiles");
    require(0 <= pieces && pieces <= count, "there are more pieces than tiles");
    batch.check(tiles, kIndexType, {count + 1, kTileFields});
    batch.check(piece_rows, kIndexType, {pieces + 1});
    batch.check(order, kIndexType, {batch.size(order, 0) ? patterns.sizes().slots : 0});
    if (out.element_count() == 0) return;

    const Type type = type_of(out, true);
    const size_t piece_bytes = out.element_count() / rows * (type == Type::kDouble ? 8 : 4);
    require(scratch.size_bytes() / piece_bytes >= size_t(pieces), "the workspace is too small");
    Job job = job_of(patterns, values, x, out, own_axes);
    const auto axes = long_axes(out, own_axes);
    job.row_tiles = array_of(tiles, axes), job.piece_rows = array_of(piece_rows, axes);
    job.order = array_of(order, axes), job.pieces = pieces, job.scratch = scratch.untyped_data();
    check(multiply_by_rows(type, job, stream));
  });
}

ffi::Error row_matmul(cudaStream_t stream, int32_t layout, int64_t rows, int64_t cols,
                      Buffer values, Buffer x, Buffer tiles, Buffer piece_rows, Buffer order,
                      ffi::RemainingArgs index, Output out, Output scratch) {
  return row_product(stream, layout, rows, cols, values, &x, tiles, piece_rows, order, index, *out,
                     *scratch);
}

ffi::Error row_sum(cudaStream_t stream, int32_t layout, int64_t rows, int64_t cols, Buffer values,
                   Buffer tiles, Buffer piece_rows, Buffer order, ffi::RemainingArgs index,
                   Output out, Output scratch) {
  return row_product(stream, layout, rows, cols, values, nullptr, tiles, piece_rows, order, index,
                     *out, *scratch);
}

template <class Binding>
auto with_tiles(Binding binding) {
  auto tiled = std::move(binding).template Arg<Buffer>().template Arg<Buffer>();
  return std::move(tiled)
      .template Arg<Buffer>()
      .RemainingArgs()
      .template Ret<Buffer>()
      .template Ret<Buffer>();
}

// With the attributes that describe a pattern, and a first operand.
auto on_stream() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<cudaStream_t>>()
      .Attr<int32_t>("layout")
      .Attr<int64_t>("rows")
      .Attr<int64_t>("cols")
      .Arg<Buffer>();
}

}  // namespace

// A call only enqueues work that depends on shapes and addresses, so XLA may record it in a graph.
#define SPBENCH_CUDA_HANDLER(name, function, binding)           \
  SPBENCH_EXPORT XLA_FFI_Error* name(XLA_FFI_CallFrame* frame); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, function, binding, {ffi::Traits::kCmdBufferCompatible})

SPBENCH_CUDA_HANDLER(
    spbench_cuda_matmul, matmul,
    on_stream().Arg<Buffer>().RemainingArgs().Ret<Buffer>().Attr<bool>("transpose"));
SPBENCH_CUDA_HANDLER(spbench_cuda_sum, sum,
                     on_stream().RemainingArgs().Ret<Buffer>().Attr<bool>("transpose"));
SPBENCH_CUDA_HANDLER(spbench_cuda_sampled_matmul, sampled_matmul,
                     on_stream().Arg<Buffer>().RemainingArgs().Ret<Buffer>());
SPBENCH_CUDA_HANDLER(spbench_cuda_row_matmul, row_matmul, with_tiles(on_stream().Arg<Buffer>()));
SPBENCH_CUDA_HANDLER(spbench_cuda_row_sum, row_sum, with_tiles(on_stream()));

}  // namespace spbench::cuda
