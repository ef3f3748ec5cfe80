// Short vectors on the compiler's vector extensions, and those of indices.
// Only isa_table.h may include this file, directly or not.
#pragma once

#define SPBENCH_UNROLL _Pragma("GCC unroll 16")

namespace spbench::SPBENCH_ISA {

template <class R, int N>
struct VectorOf {
  typedef R type __attribute__((vector_size(sizeof(R) * N)));
};
// Compilers keep a vector of one lane in memory, not in a register.
template <class R>
struct VectorOf<R, 1> {
  using type = R;
};
template <class R, int N>
using Vector = typename VectorOf<R, N>::type;

// How many elements fill a register.
template <class T>
inline constexpr int kWidth = SPBENCH_VECTOR_BYTES / sizeof(T);

// Whether to build the kernels that save loads. Complex products are bound by their arithmetic, and
// on x86 the portable code serves only narrow operands and old processors.
template <class T>
inline constexpr bool kIsTuned = !kIsComplex<T> && !(SPBENCH_VECTOR_BYTES == 16 && kIsX86);

// As read_as and write_as, since only a function of this instruction set may pass its vectors.
template <class V>
SPBENCH_INLINE V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
SPBENCH_INLINE void store(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// The same pointer, but one that the compiler cannot see into. It would add an index in every
// load, or extract from a vector what is quicker to load again.
template <class T>
SPBENCH_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// For a vector with several uses, for each of which the compiler would load it again.
template <class V>
SPBENCH_INLINE V load_once(const void* from) {
  V v = load<V>(from);
#if SPBENCH_VECTOR_BYTES >= 32
  asm("" : "+v"(v));
#endif
  return v;
}

// It reads nothing, so an index out of range does no harm.
template <class T>
SPBENCH_INLINE void prefetch(const T* array, uint64_t index) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(array) + index * sizeof(T)));
}

// An aligned store that need not fetch its cache line first. Others see it after finish_streaming.
template <class V>
SPBENCH_INLINE void stream(void* to, V v) {
#if SPBENCH_VECTOR_BYTES == 64
  if constexpr (sizeof v == 64) return _mm512_stream_ps(static_cast<float*>(to), (__m512)v);
#elif SPBENCH_VECTOR_BYTES == 32
  if constexpr (sizeof v == 32) return _mm256_stream_ps(static_cast<float*>(to), (__m256)v);
#endif
  store(to, v);
}

SPBENCH_INLINE void finish_streaming() {
#if SPBENCH_VECTOR_BYTES >= 32
  _mm_sfence();
#endif
}

// Lane i of the result is lane Map::at(i) of `a` followed by `b`.
template <class Map, class V, size_t... I>
SPBENCH_INLINE V shuffle(V a, V b, std::index_sequence<I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Map::at(I)...);
#else
  using Int = std::conditional_t<sizeof a[0] == 4, int32_t, int64_t>;
  return __builtin_shuffle(a, b, Vector<Int, sizeof...(I)>{Map::at(I)...});
#endif
}

template <class Map, class V>
SPBENCH_INLINE V shuffle(V a, V b) {
  return shuffle<Map>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>{});
}

template <int kBit>
struct Flip {
  static constexpr int at(int i) { return i ^ kBit; }
};
template <int kOdd>
struct Duplicate {
  static constexpr int at(int i) { return (i & ~1) | kOdd; }
};
template <int kBit, int kCount>
struct Blend {
  static constexpr int at(int i) { return i & kBit ? i + kCount : i; }
};

// The places of the set bits in each byte.
inline constexpr struct SetBits {
  uint32_t of[256][8] = {};
  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, count = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) of[byte][count++] = bit;
      }
    }
  }
} kSetBits;

// N 32-bit indices. Comparisons give a bit per lane.
template <int N>
struct Indices {
  using V = Vector<uint32_t, N>;

  static SPBENCH_INLINE unsigned below(V v, uint32_t limit) {
#if SPBENCH_VECTOR_BYTES == 64
    if constexpr (N == 16) return _mm512_cmplt_epu32_mask((__m512i)v, _mm512_set1_epi32(limit));
#endif
    return bits(v < limit);
  }

  // For indices that were read as this type. A narrow one needs no unsigned comparison.
  template <class Index>
  static SPBENCH_INLINE unsigned below(V v, uint32_t limit) {
    using Signed = Vector<int32_t, N>;
    if constexpr (sizeof(Index) == 2 && N < 16) return bits((Signed)v < int32_t(limit));
    return below(v, limit);
  }

  static SPBENCH_INLINE unsigned equal(V a, V b) {
#if SPBENCH_VECTOR_BYTES == 64
    if constexpr (N == 16) return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
#endif
    return bits(a == b);
  }

  static SPBENCH_INLINE bool are_consecutive(V v, uint32_t first) {
    return equal(v, counting(std::make_index_sequence<N>{}) + first) == kAll;
  }

  template <int kHalf = N / 2>
  static SPBENCH_INLINE uint32_t least(V v) {
    if constexpr (kHalf == 0) {
      return v[0];
    } else {
      const V other = shuffle<Flip<kHalf>>(v, v);
      return least<kHalf / 2>(other < v ? other : v);
    }
  }

  // Writes first + i for each set bit i, and returns their number. `to` needs room for N.
  static SPBENCH_INLINE int list(unsigned bits, uint32_t first, int32_t* to) {
#if SPBENCH_VECTOR_BYTES == 64
    if constexpr (N == 16) {
      const V all = counting(std::make_index_sequence<N>{}) + first;
      return store(to, _mm512_maskz_compress_epi32(bits, (__m512i)all)), __builtin_popcount(bits);
    }
#endif
    if constexpr (N <= 8) store(to, load<V>(kSetBits.of[bits]) + first);
    return __builtin_popcount(bits);
  }

  // The ints at from[0], from[2] and so on. Reads nothing past the last of them.
  static SPBENCH_INLINE V every_second(const int32_t* from) {
    if constexpr (N == 1) {
      return *from;
#if SPBENCH_VECTOR_BYTES >= 32
    } else if constexpr (N == 8) {
      const auto mixed = _mm256_shuffle_ps(load<__m256>(from), load<__m256>(from + N - 1), 0xd8);
      return (V)_mm256_permute4x64_pd((__m256d)mixed, 0xd8);
#endif
    } else {
      return shuffle<Staggered>(load<V>(from), load<V>(from + N - 1));
    }
  }

  // N indices of 16 or 32 bits, kStride apart.
  template <int kStride = 1, class Index>
  static SPBENCH_INLINE V read(const Index* from) {
    if constexpr (kStride == 2) {
      return every_second(from);
    } else if constexpr (N == 1 || sizeof(Index) == 4) {
      return (V)load<Vector<Index, N>>(from);
    } else {
      return widened(load<Vector<Index, N>>(from));
    }
  }

  static constexpr unsigned kAll = (1u << N) - 1;

 private:
  template <size_t... I>
  static SPBENCH_INLINE V counting(std::index_sequence<I...>) {
    return V{I...};
  }

  template <class Narrow>
  static SPBENCH_INLINE V widened(Narrow v) {
#if SPBENCH_VECTOR_BYTES == 64  // GCC would do it by halves.
    if constexpr (N == 16) return (V)_mm512_maskz_cvtepu16_epi32(kAll, (__m256i)v);
#endif
#if SPBENCH_VECTOR_BYTES >= 32
    if constexpr (N == 8) return (V)_mm256_cvtepu16_epi32((__m128i)v);
#endif
    return __builtin_convertvector(v, V);
  }

  struct Staggered {
    static constexpr int at(int i) { return 2 * i + (2 * i >= N); }
  };

  template <class M>
  static SPBENCH_INLINE unsigned bits(M mask) {
#if defined(__x86_64__)
    if constexpr (N == 4) return _mm_movemask_ps((__m128)mask);
#elif defined(__aarch64__)
    if constexpr (N == 4) return vaddvq_u32((uint32x4_t)mask & uint32x4_t{1, 2, 4, 8});
#endif
#if SPBENCH_VECTOR_BYTES >= 32
    if constexpr (N == 8) return _mm256_movemask_ps((__m256)mask);
#endif
    if constexpr (N == 1) {
      return mask;
    } else {
      unsigned result = 0;
      for (int i = 0; i < N; ++i) result |= mask[i] & (1u << i);
      return result;
    }
  }
};

}  // namespace spbench::SPBENCH_ISA
