// 3×3 convolution by Winograd's F(4×4, 3×3), after Lavin and Gray (2016).
//
// Each 6×6 patch of the input is transformed into 36 points. At every point the channels are
// multiplied by a matrix of transformed weights, and a last transform gives a 4×4 tile of the
// output. That takes 36 products a tile in place of 144.
#pragma once

#include "filter.h"

class Winograd {
 public:
  static constexpr int kPoints = 36;
  static constexpr int kTiles = 16;  // at a time, which divides the tiles of most images

  // With few channels, the transforms cost more than they save.
  static bool suits(Filter f) {
    return f.size == 3 && f.stride == 1 && std::min(f.inputs, f.outputs) > kLanes / 2;
  }

  explicit Winograd(Filter filter)
      : f_(filter),
        in_vectors_(divide_up(f_.inputs, kLanes)),
        out_vectors_(divide_up(f_.outputs, kLanes)) {}

  // The sizes of the canvases that it reads and writes.
  Size input() const { return f_.input_for(output()); }
  Size output() const { return {round_up(f_.height, 4), round_up(f_.width, 4), f_.outputs}; }
  Index scratch_floats() const { return 2 * std::max(in_vectors_, out_vectors_) * kVectorStep; }
  Index gradient_floats() const { return kPoints * gradient_step(); }

  // Transformed weights, as [point][input][output].
  Floats pack(const float* weights) const {
    const Index width = out_vectors_ * kLanes, step = f_.inputs * width;
    Floats wide(9 * step), packed(kPoints * weight_step());
    for (Index row = 0; row < 9 * f_.inputs; row++)
      std::copy_n(weights + row * f_.outputs, f_.outputs, &wide[row * width]);
    for (Index i = 0; i < step; i += kLanes)
      transform<FromWeights>(&wide[i], 3 * step, step, &packed[i], 6 * weight_step(),
                             weight_step());
    return packed;
  }

  // Adds a gradient from `convolve` to `weights`, which here are laid out as [3][3][output][input].
  void unpack(const float* gradient, float* weights) const {
    const Index step = gradient_step();
    for (Index output = 0; output < f_.outputs; output++)
      for (Index input = 0; input < f_.inputs; input += kLanes) {
        float taps[9 * kLanes];
        transform<ToWeights>(gradient + output * in_vectors_ * kLanes + input, 6 * step, step, taps,
                             3 * kLanes, kLanes);
        for (Index tap = 0; tap < 9; tap++)
          add_to(weights + (tap * f_.outputs + output) * f_.inputs + input, taps + tap * kLanes,
                 std::min<Index>(kLanes, f_.inputs - input));
      }
  }

  // Given a `gradient`, it also adds to that the weights' gradient for the output's gradient
  // `dout`, since both need the same transformed input. `dout` must hold zeros beyond its edges.
  void convolve(View in, const float* packed, Index images, View out, float* scratch,
                Upcoming upcoming, View dout = {}, float* gradient = nullptr) const {
    // Each point's products overwrite the previous point's inputs, which saves cache.
    float *products = scratch, *inputs = scratch + kPointStep;
    float* douts = scratch + scratch_floats() / 2;
    const Index across = divide_up(f_.width, 4), down = divide_up(f_.height, 4);
    upcoming.spread_over(divide_up(images * down * across, kTiles) * kPoints);
    Tile next = {};
    for (Index left = images * down * across; left > 0; left -= kTiles) {
      const Index count = std::min<Index>(kTiles, left);
      Tile tiles[kTiles];
      for (Index t = 0; t < count; t++) {
        tiles[t] = next;
        if ((next.x += 4) >= f_.width) next = {next.image, next.y + 4, 0};
        if (next.y >= f_.height) next = {next.image + 1, 0, 0};
      }
      to_points<FromPatch>(in, f_.inputs, tiles, count, inputs);
      if (gradient) to_points<FromTile>(dout, f_.outputs, tiles, count, douts);
      for (Index point = 0; point < kPoints; point++) {
        const Index at = point * kPointStep;
        upcoming.fetch_some();
        if (gradient) correlate(douts + at, inputs + at, count, gradient + point * gradient_step());
        multiply(inputs + at, packed + point * weight_step(), count, products + at);
      }
      from_points(products, tiles, count, out);
    }
  }

 private:
  // The scratch is laid out as [vector of channels][point][tile][lane]. A spare tile keeps the
  // points out of each other's cache sets, and a spare point makes room for the products.
  static constexpr Index kPointStep = (kTiles + 1) * kLanes;
  static constexpr Index kVectorStep = (kPoints + 1) * kPointStep;

  struct Tile {
    Index image, y, x;
  };

  Index weight_step() const { return f_.inputs * out_vectors_ * kLanes + kLanes; }
  Index gradient_step() const { return out_vectors_ * kLanes * in_vectors_ * kLanes + kLanes; }

  // The transforms along one axis. In the paper's notation they are Bᵀ, Aᵀ, A, G and Gᵀ.
  struct FromPatch {
    static constexpr int from = 6, to = 6;
    static INLINE void run(const Vector* d, Vector* o) {
      Vector a = d[4] - 4.f * d[2], b = d[3] - 4.f * d[1], c = d[4] - d[2], e = d[3] - d[1];
      o[0] = 4.f * (d[0] - d[2]) + c, o[1] = a + b, o[2] = a - b;
      o[3] = c + 2.f * e, o[4] = c - 2.f * e, o[5] = (d[5] - d[3]) - 4.f * e;
    }
  };
  struct ToTile {
    static constexpr int from = 6, to = 4;
    static INLINE void run(const Vector* m, Vector* o) {
      Vector a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
      o[0] = m[0] + a + c, o[1] = b + 2.f * e, o[2] = a + 4.f * c, o[3] = b + 8.f * e + m[5];
    }
  };
  struct FromTile {
    static constexpr int from = 4, to = 6;
    static INLINE void run(const Vector* y, Vector* o) {
      Vector a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4.f * y[2], e = y[1] + 4.f * y[3];
      o[0] = y[0], o[1] = a + b, o[2] = a - b, o[3] = c + 2.f * e, o[4] = c - 2.f * e, o[5] = y[3];
    }
  };
  struct FromWeights {
    static constexpr int from = 3, to = 6;
    static INLINE void run(const Vector* g, Vector* o) {
      Vector a = g[0] + g[2], c = g[0] + 4.f * g[2];
      o[0] = 0.25f * g[0], o[1] = (-1.f / 6) * (a + g[1]), o[2] = (-1.f / 6) * (a - g[1]);
      o[3] = (1.f / 24) * (c + 2.f * g[1]), o[4] = (1.f / 24) * (c - 2.f * g[1]), o[5] = g[2];
    }
  };
  struct ToWeights {
    static constexpr int from = 6, to = 3;
    static INLINE void run(const Vector* m, Vector* o) {
      Vector a = (-1.f / 6) * (m[1] + m[2]), c = (1.f / 24) * (m[3] + m[4]);
      o[0] = 0.25f * m[0] + a + c;
      o[1] = (1.f / 6) * (m[2] - m[1]) + (1.f / 12) * (m[3] - m[4]);
      o[2] = a + 4.f * c + m[5];
    }
  };

  // Applies a transform down the columns of a square of vectors, and then along its rows.
  template <class Along>
  static INLINE void transform(const float* in, Index in_down, Index in_right, float* out,
                               Index out_down, Index out_right) {
    Vector half[Along::to][Along::from], before[Along::from], after[Along::to];
    UNROLL for (int x = 0; x < Along::from; x++, advance(in, in_right)) {
      UNROLL for (int y = 0; y < Along::from; y++) before[y] = load(in + y * in_down);
      Along::run(before, after);
      UNROLL for (int y = 0; y < Along::to; y++) half[y][x] = after[y];
    }
    UNROLL for (int y = 0; y < Along::to; y++, advance(out, out_down)) {
      Along::run(half[y], after);
      UNROLL for (int x = 0; x < Along::to; x++) store(out + x * out_right, after[x]);
    }
  }

  template <class Along>
  OUTLINE void to_points(View image, Index channels, const Tile* tiles, Index count,
                         float* points) const {
    for (Index t = 0; t < count; t++) {
      const float* corner = image.row(tiles[t].image, tiles[t].y) + tiles[t].x * channels;
      for (Index c = 0; c < channels; c += kLanes)
        transform<Along>(corner + c, image.row_step, channels,
                         points + c / kLanes * kVectorStep + t * kLanes, 6 * kPointStep,
                         kPointStep);
    }
  }

  OUTLINE void from_points(const float* points, const Tile* tiles, Index count, View image) const {
    const Index channels = f_.outputs;
    for (Index t = 0; t < count; t++) {
      float* corner = image.row(tiles[t].image, tiles[t].y) + tiles[t].x * channels;
      for (Index c = (out_vectors_ - 1) * kLanes; c >= 0; c -= kLanes)
        transform<ToTile>(points + c / kLanes * kVectorStep + t * kLanes, 6 * kPointStep,
                          kPointStep, corner + c, image.row_step, channels);
    }
  }

  // For one point: products[tile][output] = Σ inputs[tile][input] × weights[input][output].
  OUTLINE void multiply(const float* inputs, const float* weights, Index count,
                        float* products) const {
    const Index channels = f_.inputs, width = out_vectors_ * kLanes;
    for_column_pairs(out_vectors_, [&](Index vector, auto columns) {
      constexpr int kRows = kSums / columns();
      // The last block has only as many rows as it needs, in fours.
      for (Index t = 0; t < count; t += kRows)
        with_constant<divide_up(kRows, 4)>(divide_up(count - t, 4), [&](auto fours) ALWAYS {
          Sums<std::min(4 * fours(), kRows), columns()> sums;
          const float* row = weights + vector * kLanes;
          for (Index first = 0; first < channels; first += kLanes) {
            const float* scalars = inputs + first / kLanes * kVectorStep + t * kLanes;
            const float* end = scalars + std::min<Index>(kLanes, channels - first);
            for (; scalars < end; scalars++, row += width) sums.add(scalars, kLanes, row, kLanes);
          }
          sums.write(products + vector * kVectorStep + t * kLanes, kLanes, kVectorStep);
        });
    });
  }

  // For one point: gradient[output][input] += Σ douts[tile][output] × inputs[tile][input].
  OUTLINE void correlate(const float* douts, const float* inputs, Index count,
                         float* gradient) const {
    const Index width = in_vectors_ * kLanes;
    for_column_pairs(in_vectors_, [&](Index vector, auto columns) {
      constexpr int kRows = kLanes * columns() <= kSums ? kLanes : kLanes / 2;
      for (Index output = 0; output < f_.outputs; output += kRows) {
        const float* scalars = douts + output / kLanes * kVectorStep + output % kLanes;
        const float* vectors = inputs + vector * kVectorStep;
        float* total = gradient + output * width + vector * kLanes;
        Sums<kRows, columns()> sums;
        sums.read(total, width, kLanes);
        for (Index t = 0; t < count; t++, scalars += kLanes, vectors += kLanes)
          sums.add(scalars, 1, vectors, kVectorStep);
        sums.write(total, width, kLanes);
      }
    });
  }

  Filter f_;
  Index in_vectors_, out_vectors_;
};
