// The handlers of the direct solvers. Each takes a matrix's values and indices first.
//
// All but `factorize` then take the buffer that it made. That only saves work: if it belongs to
// another matrix, or had no room for the factors, they are computed again.
#include <limits>
#include <optional>
#include <string_view>

#include "../call.h"
#include "inverse.h"
#include "singularity.h"
#include "substitution.h"

namespace spbench {
namespace {

constexpr int64_t kCyclesPerEntry = 500;  // Of a factorisation, roughly.
constexpr int kPanel = 8;                 // Right sides that are solved together.
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// As for_each_item, whose threads must not throw.
void in_parallel(int64_t items, int64_t cycles_each, const Workers& workers,
                 const std::function<void(int64_t, const Workers&)>& body) {
  std::vector<std::exception_ptr> errors(items);
  for_each_item(items, cycles_each, workers, [&](int64_t item, const Workers& own, bool) {
    try {
      body(item, own);
    } catch (...) {
      errors[item] = std::current_exception();
    }
  });
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

// Eigen knows the standard library's complex numbers, and not ours.
template <class F>
void with_given_type(const Call& call, F&& f) {
  with_type_of(call.arg(0), [&](auto zero) {
    using R = Real<decltype(zero)>;
    f(std::conditional_t<kIsComplex<decltype(zero)>, std::complex<R>, R>{});
  });
}

// One matrix of a batch, whose type is `Given`. All the work is in double precision.
template <class Given>
class System {
 public:
  using T = std::conditional_t<std::is_floating_point_v<Given>, double, DoubleComplex>;
  static constexpr double kRounding = std::numeric_limits<decltype(std::abs(Given{}))>::epsilon();

  System(const Call& call, const BatchAxes& batch, int64_t item)
      : positions{call.attribute<int32_t>("size"), batch.size(call.arg(0), 0),
                  batch.item<int32_t>(call.arg(1), item)},
        is_hermitian_(call.attribute<bool>("hermitian")),
        is_strict_(call.attribute<bool>("strict")),
        most_entries_(call.attribute<int64_t>("most_entries")) {
    const Given* given = batch.item<Given>(call.arg(0), item);
    values.assign(given, given + positions.slots);
    const auto hash = [&](const void* array, size_t bytes_each) {
      const std::string_view bytes(static_cast<const char*>(array), positions.slots * bytes_each);
      return std::hash<std::string_view>()(bytes);
    };
    hash_ = 31 * hash(values.data(), sizeof(T)) + hash(positions.pairs, 8) + positions.size;
    hash_ = 8 * hash_ + 4 * is_strict_ + 2 * is_hermitian_ + 1;
  }

  // Into `buffer`, if the factors fit there.
  void factorize_into(void* buffer, int64_t room) {
    void* memory = nullptr;
    header = factorized<T>(positions, values.data(), is_hermitian_, kRounding, most_entries_,
                           [&](int64_t bytes) {
                             if (bytes > room) spare_.reset(new double[bytes / 8 + 1]);
                             return memory = bytes > room ? spare_.get() : buffer;
                           });
    if (header.has_factors) factors.emplace(memory, positions.size, is_hermitian_);
    if (factors && is_strict_ && is_nearly_singular(*factors)) {
      factors.reset(), header = {Fault::kSingular};
    }
    header.matrix_hash = hash_;
    if (buffer) (*static_cast<Header*>(buffer) = header).has_factors &= memory == buffer;
  }

  void restore(void* buffer, int64_t room, bool needs_factors) {
    header = *static_cast<Header*>(buffer);
    if (header.matrix_hash == hash_) {
      if (header.fault != Fault::kNone || !needs_factors) return;
      const int64_t entries = int64_t{header.lower_entries} + header.upper_entries;
      if (header.has_factors && Factors<T>::bytes_for(positions.size, entries) <= room &&
          factors.emplace(buffer, positions.size, is_hermitian_).has_indices_in_range()) {
        return;
      }
    }
    factors.reset();
    factorize_into(nullptr, 0);
  }

  Positions positions;
  std::vector<T> values;
  Header header;
  std::optional<Factors<T>> factors;  // Unless there is a fault.

 private:
  bool is_hermitian_, is_strict_;
  int64_t most_entries_;
  uint64_t hash_;
  std::unique_ptr<double[]> spare_;
};

// Checks the operands, and returns the bytes of each item's buffer of factors.
int64_t checked(const Call& call, const BatchAxes& batch, const Buffer& factors) {
  const int64_t slots = batch.size(call.arg(0), 0), words = batch.size(factors, 0);
  const int64_t size = call.attribute<int32_t>("size");
  // Eigen's orderings count their workspace in 32 bits.
  require(size > 0 && slots + 8 * size < INT32_MAX / 4, "the matrix is empty or too large");
  require(words % 4 == 0 && 4 * words >= int64_t{sizeof(Header)}, "the factors have no header");
  batch.check(call.arg(0), call.arg(0).element_type(), {slots});
  batch.check(call.arg(1), kIndexType, {slots, 2});
  batch.check(factors, kIndexType, {words});
  return 4 * words;
}

// Calls body(system, item, zero) for each item of a batch.
template <class F>
void for_each_system(const Call& call, const BatchAxes& batch, F&& body) {
  with_given_type(call, [&](auto zero) {
    const int64_t cycles = kCyclesPerEntry * batch.size(call.arg(0), 0);
    in_parallel(batch.count(), cycles, call.workers, [&](int64_t item, const Workers&) {
      System<decltype(zero)> system(call, batch, item);
      body(system, item, zero);
    });
  });
}

void factorize(const Call& call) {
  const BatchAxes batch(call.result(0), 1);
  const int64_t room = checked(call, batch, call.result(0));
  // What a user may keep and save must not show what the memory held before.
  if (call.attribute<bool>("is_kept")) {
    clear_bytes(call.result(0).untyped_data(), room * batch.count(), call.workers);
  }
  for_each_system(call, batch, [&](auto& system, int64_t item, auto) {
    system.factorize_into(batch.item<int32_t>(call.result(0), item), room);
  });
}

// The result has the sign, and then the logarithm.
void log_determinant(const Call& call) {
  const BatchAxes batch(call.result(0), 1);
  const int64_t room = checked(call, batch, call.arg(2));
  batch.check(call.result(0), call.arg(0).element_type(), {2});
  for_each_system(call, batch, [&](auto& system, int64_t item, auto zero) {
    using Given = decltype(zero);
    system.restore(batch.item<int32_t>(call.arg(2), item), room, false);
    const Header& header = system.header;
    Given* out = batch.item<Given>(call.result(0), item);
    if constexpr (!std::is_floating_point_v<Given>) {
      out[0] = Given(header.sign);
    } else {
      out[0] = header.sign.real();
    }
    out[1] = header.log_determinant;
    if (header.fault != Fault::kNone) out[0] = out[1] = kNan;
  });
}

void selected_inverse(const Call& call) {
  const BatchAxes batch(call.result(0), 1);
  const int64_t room = checked(call, batch, call.arg(2)), slots = batch.size(call.arg(0), 0);
  batch.check(call.result(0), call.arg(0).element_type(), {slots});
  for_each_system(call, batch, [&](auto& system, int64_t item, auto zero) {
    using Given = decltype(zero);
    system.restore(batch.item<int32_t>(call.arg(2), item), room, true);
    Given* out = batch.item<Given>(call.result(0), item);
    std::fill_n(out, slots, system.factors ? zero : Given(kNan));
    if (!system.factors) return;
    const SelectedInverse inverse(*system.factors);
    system.positions.for_each(
        [&](int64_t slot, int i, int j) { out[slot] = Given(inverse.at(i, j)); });
  });
}

// Solves for some columns, which are numbered through all the items of the batch.
template <int kWidth, class Given>
void solve_columns(const Call& call, const BatchAxes& batch, const System<Given>& system,
                   Range columns) {
  using T = typename System<Given>::T;
  const int64_t size = system.positions.size, width = batch.size(call.result(0), 1);
  const auto for_each = [&](const Buffer& buffer, auto&& f) {
    for (int64_t c = columns.begin; c < columns.end; ++c) {
      Given* column = batch.item<Given>(buffer, c / width) + c % width;
      for (int64_t i = 0; i < size; ++i) f(column[i * width], i * kWidth + c - columns.begin);
    }
  };
  std::vector<T> block(size * kWidth, system.factors ? 0 : kNan);
  if (system.factors) {
    for_each(call.arg(3), [&](Given b, int64_t at) { block[at] = b; });
    const bool transpose = call.attribute<bool>("transpose");
    block =
        Substitution<T, kWidth>(system.positions, system.values.data(), *system.factors, transpose)
            .solved(block, system.kRounding);
  }
  for_each(call.result(0), [&](Given& x, int64_t at) { x = Given(block[at]); });
}

void solve(const Call& call) {
  const BatchAxes batch(call.result(0), 2);
  const int64_t room = checked(call, batch, call.arg(2)), width = batch.size(call.result(0), 1);
  for (const Buffer& buffer : {call.arg(3), call.result(0)}) {
    batch.check(buffer, call.arg(0).element_type(), {call.attribute<int32_t>("size"), width});
  }
  // Items that share one matrix are just more columns for it.
  const int64_t slots = batch.size(call.arg(0), 0);
  const bool is_shared = int64_t(call.arg(0).element_count()) == slots &&
                         int64_t(call.arg(1).element_count()) == 2 * slots;
  const int64_t matrices = is_shared ? std::min<int64_t>(batch.count(), 1) : batch.count();
  const int64_t each = is_shared ? batch.count() * width : width, cycles = 50 * slots;
  with_given_type(call, [&](auto zero) {
    in_parallel(matrices, cycles * each, call.workers, [&](int64_t item, const Workers& workers) {
      System<decltype(zero)> system(call, batch, item);
      system.restore(batch.item<int32_t>(call.arg(2), item), room, true);
      const int64_t panels = (each + kPanel - 1) / kPanel;
      in_parallel(panels, cycles, workers, [&](int64_t panel, const Workers&) {
        const int64_t first = item * each + panel * kPanel;
        const Range columns{first, std::min(first + kPanel, (item + 1) * each)};
        columns.end == first + 1 ? solve_columns<1>(call, batch, system, columns)
                                 : solve_columns<kPanel>(call, batch, system, columns);
      });
    });
  });
}

}  // namespace

SPBENCH_HANDLER(factorize)
SPBENCH_HANDLER(log_determinant)
SPBENCH_HANDLER(selected_inverse)
SPBENCH_HANDLER(solve)

// Analyses a pattern while tracing. Returns the entries that its factors will have, or -1.
SPBENCH_EXPORT int64_t spbench_count_factors(int64_t size, int64_t slots, const int32_t* pairs,
                                             int64_t hermitian, int64_t most_entries) {
  try {
    const Method method = hermitian ? Method::kCholesky : Method::kLu;
    return analysis_of({int32_t(size), slots, pairs}, method, most_entries)->factor_entries;
  } catch (const TooMuchFill& error) {
    return error.entries;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

}  // namespace spbench
