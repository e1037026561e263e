// Vectors of floats, and the one multiply-add loop that all convolutions share.
//
// The vector extensions of GCC and Clang turn this one source into AVX-512, AVX2 or NEON.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>

#define ALWAYS __attribute__((always_inline))
#define INLINE inline ALWAYS
#define OUTLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")

using Index = std::ptrdiff_t;
template <int N>
using Constant = std::integral_constant<int, N>;

// kSums is how many vectors of running sums fit in registers beside their operands.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kSums = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8, kSums = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kSums = 16;
#else
constexpr int kLanes = 4, kSums = 12;
#endif

template <int N>
struct Lanes {
  static constexpr int count = N;
  typedef float Floats __attribute__((vector_size(4 * N)));
  typedef int32_t Ints __attribute__((vector_size(4 * N)));
  typedef int16_t Shorts __attribute__((vector_size(2 * N)));
  typedef int8_t Bytes __attribute__((vector_size(N)));
};
using Vector = Lanes<kLanes>::Floats;

template <class V>
struct __attribute__((packed, may_alias)) Unaligned {
  V value;
};

template <class V = Vector>
INLINE V load(const void* from) {
  return static_cast<const Unaligned<V>*>(from)->value;
}

template <class V>
INLINE void store(void* to, V value) {
  static_cast<Unaligned<V>*>(to)->value = value;
}

// Moves a pointer on, and hides that from the compiler. It would otherwise work out all the
// addresses of an unrolled loop beforehand, and run out of registers to keep them in.
template <class T>
INLINE void advance(T*& pointer, Index step) {
  pointer += step;
  asm("" : "+r"(pointer));
}

// Makes the compiler keep a loaded vector in a register. Tuning for AMD's Zen, GCC would otherwise
// load it again for each product, and the loads would take longer than the arithmetic.
INLINE Vector in_register(Vector vector) {
#if defined(__AVX__)
  asm("" : "+v"(vector));
#endif
  return vector;
}

// A NaN stays a NaN, so that a diverged run is noticed.
template <class V>
INLINE V relu(V x) {
  return x < 0.f ? V{} : x;
}

template <int N, class V>
INLINE float sum_of_lanes(V vector) {
  if constexpr (N == 1) {
    return vector[0];
  } else {
    typename Lanes<N / 2>::Floats halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return sum_of_lanes<N / 2>(halves[0] + halves[1]);
  }
}

constexpr Index divide_up(Index n, Index unit) { return (n + unit - 1) / unit; }
constexpr Index round_up(Index n, Index unit) { return divide_up(n, unit) * unit; }

// Calls `run` with the widest Lanes whose count divides `channels`.
template <class Run>
INLINE void with_lanes_dividing(Index channels, Run run) {
  if (channels % kLanes == 0) return run(Lanes<kLanes>{});
  if (channels % 4 == 0) return run(Lanes<4>{});
  run(Lanes<1>{});
}

// Calls `run` with `n`, which lies between 1 and Most, as a constant that loops can unroll by.
template <int Most, class Run>
INLINE void with_constant(Index n, Run run) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, run);
  }
  run(Constant<Most>{});
}

// Floats that start as zeros, on a cache line of their own.
class Floats {
 public:
  OUTLINE explicit Floats(Index size = 0)
      : size_(size), data_(static_cast<float*>(::operator new(size * sizeof(float), kLine))) {
    clear();
  }
  float* data() const { return data_.get(); }
  float& operator[](Index i) const { return data_.get()[i]; }
  Index size() const { return size_; }
  void clear() { std::fill_n(data(), size_, 0.f); }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kLine); }
  };
  Index size_;
  std::unique_ptr<float, Free> data_;
};

// Calls `run(index, zero)` over `size` floats, where `zero` is a Vector or, at the end, a float.
template <class Run>
INLINE void for_floats(Index size, Run run) {
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes) run(i, Vector{});
  for (; i < size; i++) run(i, 0.f);
}

INLINE void add_to(float* total, const float* more, Index size) {
  for_floats(size, [=](Index i, auto zero) {
    using V = decltype(zero);
    store(total + i, load<V>(total + i) + load<V>(more + i));
  });
}

// A block of a matrix product that lives in registers: Rows scalars times Columns vectors.
template <int Rows, int Columns>
struct Sums {
  Vector at[Rows][Columns] = {};

  INLINE void add(const float* scalars, Index scalar_step, const float* vectors,
                  Index vector_step) {
    Vector factors[Columns];
    UNROLL for (int c = 0; c < Columns; c++) factors[c] =
        in_register(load(vectors + c * vector_step));
    UNROLL for (int r = 0; r < Rows; r++) {
      UNROLL for (int c = 0; c < Columns; c++) at[r][c] += scalars[r * scalar_step] * factors[c];
    }
  }

  INLINE void read(const float* from, Index row_step, Index column_step) {
    UNROLL for (int r = 0; r < Rows; r++) {
      UNROLL for (int c = 0; c < Columns; c++) at[r][c] =
          load(from + r * row_step + c * column_step);
    }
  }

  INLINE void write(float* to, Index row_step, Index column_step) const {
    UNROLL for (int r = 0; r < Rows; r++) {
      UNROLL for (int c = 0; c < Columns; c++) store(to + r * row_step + c * column_step, at[r][c]);
    }
  }
};

// Calls `run(first, columns)` over `vectors` vectors, two at a time where it can, from the last.
template <class Run>
INLINE void for_column_pairs(Index vectors, Run run) {
  if (vectors % 2) run(--vectors, Constant<1>{});
  while (vectors) run(vectors -= 2, Constant<2>{});
}
