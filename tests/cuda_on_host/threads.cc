// Runs a grid on one host thread, a block at a time, with a fiber for each thread of the block.
// A fiber runs until its next warp intrinsic, so a missing __syncwarp shows as a wrong result.
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx;

namespace shim {
namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 256;
constexpr size_t kStackBytes = 256 << 10;
constexpr int kEnded = -1;

struct Fiber {
  void* registers[5];
  const void* stack;
  size_t stack_bytes;
  int line;  // Where it waits.
  uint64_t bits;
};

Fiber host, fibers[kMaxThreads];
uint64_t exchanged[kMaxThreads];
const std::function<void()>* body;
int launches;

// swapcontext would make two system calls for each switch, so it only starts a fiber.
[[gnu::noinline, gnu::no_sanitize_address]] void jump(Fiber& to, ucontext_t* start) {
  if (start) setcontext(start);
  __builtin_longjmp(to.registers, 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void pass(Fiber& from, Fiber& to,
                                                      ucontext_t* start = nullptr) {
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (!__builtin_setjmp(from.registers)) jump(to, start);
  // XLA may call from any of its threads, so the host's stack is noted anew each time.
  const bool from_host = &from != &host;
  __sanitizer_finish_switch_fiber(fake_stack, from_host ? &host.stack : nullptr,
                                  from_host ? &host.stack_bytes : nullptr);
}

void serve() {
  __sanitizer_finish_switch_fiber(nullptr, &host.stack, &host.stack_bytes);
  for (Fiber& self = fibers[threadIdx.x];; pass(self, host)) {
    (*body)();
    self.line = kEnded;
  }
}

void resume(unsigned thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (fiber.stack) return pass(host, fiber);
  static ucontext_t start;
  getcontext(&start);
  fiber.stack = start.uc_stack.ss_sp = std::malloc(kStackBytes);
  fiber.stack_bytes = start.uc_stack.ss_size = kStackBytes;
  makecontext(&start, serve, 0);
  pass(host, fiber, &start);
}

// Takes a warp to its next intrinsic. Returns false if it ended instead.
bool step(unsigned first, bool backwards) {
  for (unsigned i = 0; i < kWarp; ++i) resume(first + (backwards ? kWarp - 1 - i : i));
  for (unsigned thread = first; thread < first + kWarp; ++thread) {
    if (fibers[thread].line != fibers[first].line) fail("divergent warp at an intrinsic");
    exchanged[thread] = fibers[thread].bits;
  }
  return fibers[first].line != kEnded;
}

}  // namespace

void fail(const char* fault) {
  std::fprintf(stderr, "CUDA on the host: %s (block %u, thread %u)\n", fault, blockIdx.x,
               threadIdx.x);
  std::abort();
}

const uint64_t* exchange(uint32_t mask, int line, uint64_t bits) {
  if (mask != ~0u) fail("partial masks are not emulated");
  Fiber& self = fibers[threadIdx.x];
  self.line = line, self.bits = bits;
  pass(self, host);
  return exchanged + threadIdx.x / kWarp * kWarp;
}

void run(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (config.stream != stream()) fail("a launch on another stream");
  if (!blocks || blocks > INT32_MAX || !threads || threads > kMaxThreads || threads % kWarp) {
    fail("invalid grid");
  }
  body = &thread, ++launches;
  // A GPU promises no order. Here blocks run from both ends inwards, and lanes in either order.
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = i % 2 ? blocks - 1 - i / 2 : i / 2;
    for (unsigned live = (1u << threads / kWarp) - 1; live;) {
      for (unsigned warp = 0; warp < threads / kWarp; ++warp) {
        if (live >> warp & 1 && !step(warp * kWarp, (i + warp) % 2)) live ^= 1u << warp;
      }
    }
  }
}

extern "C" int on_host_launches() { return launches; }

}  // namespace shim
