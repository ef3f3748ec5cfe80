// The element types of the kernels.
#pragma once

#include <cstdint>
#include <type_traits>

#define SPBENCH_EXPORT extern "C" __attribute__((visibility("default")))
#define SPBENCH_INLINE inline __attribute__((always_inline))
#define SPBENCH_INLINE_LAMBDA __attribute__((always_inline))
#define SPBENCH_LIKELY(condition) __builtin_expect(!!(condition), 1)
// For what slow cases do, which can better afford a jump out of the loop.
#define SPBENCH_ASIDE(condition) __builtin_expect(!!(condition), 0)
// So rare that registers should be saved only on its path.
#define SPBENCH_RARE(condition) __builtin_expect_with_probability(!!(condition), 1, 0.002)

namespace spbench {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "indices are read several at a time");

template <class V>
SPBENCH_INLINE V read_as(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
SPBENCH_INLINE void write_as(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// std::complex multiplies through a library call that rescues infinities, which NumPy does not.
template <class R>
struct Complex {
  R re, im;
  SPBENCH_INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  SPBENCH_INLINE Complex operator*(Complex b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
  SPBENCH_INLINE void operator+=(Complex b) { *this = *this + b; }
};

template <class T>
struct RealOf {
  using type = T;
};
template <class R>
struct RealOf<Complex<R>> {
  using type = R;
};
template <class T>
using Real = typename RealOf<T>::type;
template <class T>
inline constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

// A number whose real and imaginary parts are both `part`.
template <class T>
T filled(Real<T> part) {
  if constexpr (kIsComplex<T>) {
    return {part, part};
  } else {
    return part;
  }
}

// Moves partial sums into `totals`, and leaves in them what rounding would have lost.
template <class T>
void move_to_totals(T* partial, T* totals, int64_t count) {
  Real<T>*from = reinterpret_cast<Real<T>*>(partial), *to = reinterpret_cast<Real<T>*>(totals);
  for (int64_t i = 0; i < count * (1 + kIsComplex<T>); ++i) {
    const Real<T> sum = to[i] + from[i];
    from[i] = __builtin_isfinite(sum) ? from[i] - (sum - to[i]) : 0;
    to[i] = sum;
  }
}

// Element types, numbered as XLA numbers them.
enum class Dtype : int32_t { kFloat32 = 11, kFloat64 = 12, kComplex64 = 15, kComplex128 = 18 };

// Calls `f` with a zero of the named type. Returns false if there is no such type.
template <class F>
bool with_type(Dtype dtype, F&& f) {
  switch (dtype) {
    case Dtype::kFloat32:
      return f(float{}), true;
    case Dtype::kFloat64:
      return f(double{}), true;
    case Dtype::kComplex64:
      return f(Complex<float>{}), true;
    case Dtype::kComplex128:
      return f(Complex<double>{}), true;
  }
  return false;
}

}  // namespace spbench
