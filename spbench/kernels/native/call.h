// One call from XLA to a CPU handler. They all share one binding, since each takes seconds to
// build.
#pragma once

#include "buffers.h"
#include "workers.h"

namespace spbench {

struct Call {
  Workers workers;
  std::vector<Buffer> args, results;
  const ffi::Dictionary& attributes;

  const Buffer& arg(size_t i) const { return args.at(i); }
  const Buffer& result(size_t i) const { return results.at(i); }
  // For bool, int32_t and int64_t.
  template <class T>
  T attribute(const char* name) const;

  // The pattern that the attributes describe, whose index arrays are the arguments from `first`.
  Patterns patterns(const BatchAxes& batch, size_t first, int64_t slots) const;
};

// A handler that turns what `body` throws into an error for XLA.
const ffi::Ffi* bind(void (*body)(const Call&));

#define SPBENCH_HANDLER(body)                                              \
  SPBENCH_EXPORT XLA_FFI_Error* spbench_##body(XLA_FFI_CallFrame* frame) { \
    static const ffi::Ffi* handler = bind(body);                           \
    return handler->Call(frame);                                           \
  }

// Calls body(item, workers, alone) for each item. A large batch is shared out by items, which then
// get one thread each; otherwise each item in turn is `alone` with all the threads.
void for_each_item(int64_t items, int64_t cycles_each, const Workers& workers,
                   const std::function<void(int64_t, const Workers&, bool)>& body);

}  // namespace spbench
