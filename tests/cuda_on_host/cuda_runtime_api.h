// Stands in for the host half of CUDA's runtime, as far as the kernels use it.
#pragma once

#include <cstddef>
#include <functional>

enum cudaError_t { cudaSuccess = 0 };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrComputeCapabilityMajor };
using cudaStream_t = struct CUstream_st*;

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace shim {

[[noreturn]] void fail(const char* fault);
// The only stream that work may be put on.
cudaStream_t stream();
// Runs `thread` for each thread of the grid, and returns when all have ended.
void run(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace shim

inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t stream);

template <class Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Argument),
                               const Argument& argument) {
  static_assert(sizeof(Argument) <= 4096, "a kernel's parameters must fit in 4 KiB");
  shim::run(*config, [&] { kernel(argument); });
  return cudaSuccess;
}
