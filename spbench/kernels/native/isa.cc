// Chooses the instruction set.
#include "isa.h"

#include <atomic>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace spbench {

namespace portable {
const InstructionSet& table();
}
namespace avx2 {
const InstructionSet& table();
}
namespace avx512 {
const InstructionSet& table();
}

namespace {

// Best first.
const std::vector<const InstructionSet*>& supported() {
  static const auto sets = [] {
    std::vector<const InstructionSet*> found;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi2");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      found.push_back(&avx512::table());
    }
    if (has_avx2) found.push_back(&avx2::table());
#endif
    found.push_back(&portable::table());
    return found;
  }();
  return sets;
}

std::atomic<int> chosen{0};

}  // namespace

#if defined(__x86_64__)
// Gathers are microcoded on AMD's processors, and on Intel's with the Downfall patch. Intel's with
// AVX512-FP16, from Sapphire Rapids on, do not need that patch.
const bool has_fast_gather = [] {
  unsigned a, b, c, d;
  const bool is_intel = __get_cpuid(0, &a, &b, &c, &d) && b == signature_INTEL_ebx;
  return is_intel && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d >> 23 & 1);
}();
#endif

const InstructionSet& instruction_set(int64_t row_bytes) {
  auto set = supported().begin() + chosen;
  while ((*set)->vector_bytes > row_bytes && *set != supported().back()) ++set;
  return **set;
}

// The name of this processor's `rank`th best instruction set, or null past the last.
SPBENCH_EXPORT const char* spbench_isa_name(int rank) {
  return size_t(rank) < supported().size() ? supported()[rank]->name : nullptr;
}

SPBENCH_EXPORT const char* spbench_compiler() {
#if defined(__clang__)
  return "Clang " __clang_version__;
#else
  return "GCC " __VERSION__;
#endif
}

SPBENCH_EXPORT void spbench_use_isa(int rank) {
  if (spbench_isa_name(rank)) chosen = rank;
}

}  // namespace spbench
