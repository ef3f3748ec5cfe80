// Short vectors of real or complex elements.
#pragma once

#include "vectors.h"

namespace spbench::SPBENCH_ISA {

// N elements of type T. A complex element takes two neighbouring lanes.
template <class T, int N>
struct Simd {
  using R = Real<T>;
  static constexpr int kParts = sizeof(T) / sizeof(R);
  static constexpr int kCount = N * kParts;
  using V = Vector<R, kCount>;

  static SPBENCH_INLINE V splat(T value) {
    if constexpr (kIsComplex<T>) {
      return shuffle<Blend<1, kCount>>(value.re - V{}, value.im - V{});
    } else {
      return value - V{};
    }
  }

  // sum + a * b, for a single element `a`.
  static SPBENCH_INLINE V add_scaled(V sum, T a, V b) {
    if constexpr (kIsComplex<T>) {
      return sum + a.re * b + a.im * times_i(b);
    } else {
      return sum + a * b;
    }
  }

  // sum + a * b, element by element.
  static SPBENCH_INLINE V add_product(V sum, V a, V b) {
    if constexpr (kIsComplex<T>) {
      return sum + shuffle<Duplicate<0>>(b, b) * a + shuffle<Duplicate<1>>(b, b) * times_i(a);
    } else {
      return sum + a * b;
    }
  }

  // Zeroes the elements whose bit is clear, even NaNs. The bits are counted from `first`.
  static SPBENCH_INLINE V keep(unsigned bits, V v, int first = 0) {
#if SPBENCH_VECTOR_BYTES == 64
    if constexpr (std::is_same_v<T, float> && N == 16) return _mm512_maskz_mov_ps(bits, v);
    if constexpr (std::is_same_v<T, double> && N == 8) return _mm512_maskz_mov_pd(bits >> first, v);
#endif
    if constexpr (kCount == 1) {
      return bits >> first & 1 ? v : V{};
    } else {
      return keep(bits, v, first, std::make_index_sequence<kCount>{});
    }
  }

  // x at N indices that are in range and kStride apart.
  template <int kStride = 1, class Index>
  static SPBENCH_INLINE V gather(const T* x, const Index* at) {
    if constexpr (std::is_same_v<T, Complex<float>>) {
      return (V)Simd<double, N>::template gather<kStride>(reinterpret_cast<const double*>(x), at);
    } else {
#if SPBENCH_VECTOR_BYTES == 64 && !defined(__SANITIZE_ADDRESS__)  // It sees only plain loads.
      if constexpr (sizeof(V) == 64 && !kIsComplex<T>) {
        if (has_fast_gather) {
          const auto from = Indices<N>::template read<kStride>(at);
          if constexpr (N == 16)
            return (V)_mm512_mask_i32gather_ps(V{}, 0xffff, (__m512i)from, x, 4);
          if constexpr (N == 8) return (V)_mm512_mask_i32gather_pd(V{}, 0xff, (__m256i)from, x, 8);
        }
      }
#endif
      return gather<kStride>(reinterpret_cast<const R*>(x), opaque(at),
                             std::make_index_sequence<kCount>{});
    }
  }

  // Whether there is `pick`, which needs an instruction that chooses among two whole registers.
  static constexpr bool kPicks = std::is_same_v<T, float> && N == 16;

  // As `gather`, but faster, if the indices lie within kWindow of the first and below `size`, which
  // is at least kWindow. Returns whether they do.
  template <int kWindow, class Index>
  static SPBENCH_INLINE bool pick(const T* x, uint32_t size, const Index* at, V& picked) {
    const uint32_t first = std::min(uint32_t(load<Index>(at)) / N * N, size - kWindow);
    const auto within = Indices<N>::read(at) - first;
    if (Indices<N>::below(within, kWindow) != Indices<N>::kAll) return false;
    picked = pick_among<kWindow>(x + first, within);
    return true;
  }

  static SPBENCH_INLINE T total(V v) {
    if constexpr (N == 1) {
      return load<T>(&v);
#if defined(__x86_64__)
    } else if constexpr (std::is_same_v<T, float> && N == 4) {  // GCC's own shuffles are slower.
      v += _mm_movehl_ps(v, v);
      return v[0] + v[1];
#endif
    } else {
      using Half = Simd<T, N / 2>;
      const char* halves = reinterpret_cast<const char*>(&v);
      return Half::total(load<typename Half::V>(halves) +
                         load<typename Half::V>(halves + sizeof v / 2));
    }
  }

  // Element i of the result is total(v[i]), at a fraction of the cost of N calls.
  template <int kSpan = N>
  static SPBENCH_INLINE V totals(const V* v) {
    if constexpr (kSpan == 1) {
      return *v;
    } else {
      constexpr int kBit = kSpan / 2 * kParts;
      const V a = totals<kSpan / 2>(v), b = totals<kSpan / 2>(v + kSpan / 2);
      return shuffle<Blend<kBit, kCount>>(a, b) + shuffle<Crossed<kBit>>(a, b);
    }
  }

  // Exchanges the rows and columns of N vectors.
  template <int kHalf = N / 2>
  static SPBENCH_INLINE void transpose(V* v) {
    if constexpr (kHalf > 0) {
      SPBENCH_UNROLL for (int i = 0; i < N; ++i) {
        if (i & kHalf) continue;
        const V a = v[i], b = v[i + kHalf];
        v[i] = shuffle<Alternate<kHalf * kParts, false>>(a, b);
        v[i + kHalf] = shuffle<Alternate<kHalf * kParts, true>>(a, b);
      }
      transpose<kHalf / 2>(v);
    }
  }

 private:
  // The lower or the upper half of each pair of groups, from either vector in turn.
  template <int kBit, bool kUpper>
  struct Alternate {
    static constexpr int at(int i) {
      return (kUpper ? i | kBit : i & ~kBit) + (i & kBit ? kCount : 0);
    }
  };

  template <int kWindow>
  static SPBENCH_INLINE V pick_among(const T* x, typename Indices<N>::V at) {
    if constexpr (kWindow > 2 * N) {
      constexpr int kHalf = kWindow / 2;
      const V low = pick_among<kHalf>(x, at), high = pick_among<kHalf>(x + kHalf, at);
      return (at & kHalf) != 0 ? high : low;
    } else {
#if SPBENCH_VECTOR_BYTES == 64
      return _mm512_permutex2var_ps(load<V>(x), (__m512i)at, load<V>(x + N));
#endif
    }
  }

  template <int kBit>
  struct Crossed {
    static constexpr int at(int i) { return Blend<kBit, kCount>::at(i) ^ kBit; }
  };

  static SPBENCH_INLINE V times_i(V v) { return shuffle<Flip<1>>(v, v) * splat(T{-1, 1}); }

  template <size_t... I>
  static SPBENCH_INLINE V keep(unsigned bits, V v, int first, std::index_sequence<I...>) {
    using Int = std::conditional_t<sizeof(R) == 4, int32_t, int64_t>;
    const auto own = Vector<Int, kCount>{(1 << I / kParts)...} << first;
    return (V)((decltype(own))v & ((own & Int(bits)) == own));
  }

  // Loads limit a gather, so two indices share one.
  template <int kStride, class Index>
  static SPBENCH_INLINE size_t index_at(const Index* at, int i) {
    using Unsigned = std::make_unsigned_t<Index>;
    if constexpr (kStride > 1 || N == 1) return load<Unsigned>(at + i * kStride);
    auto pair = load<std::conditional_t<sizeof(Index) == 2, uint32_t, uint64_t>>(at + (i & ~1));
    asm("" : "+r"(pair));
    return i & 1 ? pair >> 8 * sizeof(Index) : Unsigned(pair);
  }

  template <int kStride, class Index, size_t... I>
  static SPBENCH_INLINE V gather(const R* x, const Index* at, std::index_sequence<I...>) {
    typedef R __attribute__((may_alias, aligned(4))) Any;
    const Any* from = x;
    return V{from[index_at<kStride>(at, I / kParts) * kParts + I % kParts]...};
  }
};

}  // namespace spbench::SPBENCH_ISA
