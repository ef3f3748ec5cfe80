#include "call.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace spbench {
namespace {

// A large result is freshly mapped on every call, and small pages fault for longer than the
// product takes. NumPy gives the same advice for its arrays.
void prefer_huge_pages([[maybe_unused]] const Buffer& buffer) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kPage = 4096, kWorthwhile = 4 << 20;
  if (buffer.size_bytes() < kWorthwhile) return;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(buffer.untyped_data());
  const uintptr_t aligned = (begin + kPage - 1) & ~(kPage - 1);
  madvise(reinterpret_cast<void*>(aligned), begin + buffer.size_bytes() - aligned, MADV_HUGEPAGE);
#endif
}

}  // namespace

template <class T>
T Call::attribute(const char* name) const {
  const auto value = attributes.get<T>(name);
  require(value.has_value(), "an attribute is missing");
  return value.value();
}
template bool Call::attribute(const char*) const;
template int32_t Call::attribute(const char*) const;
template int64_t Call::attribute(const char*) const;

Patterns Call::patterns(const BatchAxes& batch, size_t first, int64_t slots) const {
  const std::vector<Buffer> index(args.begin() + std::min(first, args.size()), args.end());
  const int64_t rows = attribute<int64_t>("rows"), cols = attribute<int64_t>("cols");
  return {batch, index, attribute<int32_t>("layout"), rows, cols, slots};
}

const ffi::Ffi* bind(void (*body)(const Call&)) {
  const auto handle = [body](ffi::ThreadPool pool, ffi::RemainingArgs args,
                             ffi::RemainingRets results, ffi::Dictionary attributes) {
    return guarded([&] {
      const auto schedule = [&pool](std::function<void()> f) { pool.Schedule(std::move(f)); };
      Call call{{pool.num_threads(), schedule}, buffers_of(args), {}, attributes};
      call.results.reserve(results.size());
      for (size_t i = 0; i < results.size(); ++i) {
        call.results.push_back(*results.get<Buffer>(i).value());
        prefer_huge_pages(call.results.back());
      }
      body(call);
    });
  };
  auto binding = ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs();
  return binding.To(handle).release();
}

void for_each_item(int64_t items, int64_t cycles_each, const Workers& workers,
                   const std::function<void(int64_t, const Workers&, bool)>& body) {
  const int64_t cycles = items * cycles_each;
  const int threads = workers.threads_for(cycles);
  if (items == 1 || (items < 4 * threads && workers.threads_for(cycles_each) > 1)) {
    for (int64_t item = 0; item < items; ++item) body(item, workers, true);
    return;
  }
  const int tasks = workers.tasks_for(cycles);
  workers.run(tasks, [&](int task) {
    const Workers serial;
    for (auto [item, end] = share(items, task, tasks); item < end; ++item) {
      body(item, serial, false);
    }
  });
}

}  // namespace spbench
