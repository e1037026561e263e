// The maximum over 3×3 pixels at stride 2, and its gradient. A winner is a place from 0 to 8.
#pragma once

#include "images.h"

inline Size pooled(Size size) {
  return {(size.height + 1) / 2, (size.width + 1) / 2, size.channels};
}

// The pixels of one window that lie inside the image. Most windows are known to be Whole.
template <bool Whole>
struct Window {
  float* centre;
  Index down, right;
  bool at_top, at_bottom, at_left, at_right;

  // Calls `run(place, pixel)` for each.
  template <class Run>
  INLINE void for_pixels(Run run) const {
    UNROLL for (int y = -1; y <= 1; y++) {
      if (!Whole && (y < 0 ? at_top : y > 0 && at_bottom)) continue;
      UNROLL for (int x = -1; x <= 1; x++) {
        if (!Whole && (x < 0 ? at_left : x > 0 && at_right)) continue;
        run(3 * y + x + 4, centre + y * down + x * right);
      }
    }
  }
};

// Calls `run(lanes, window, channel, offset in the pooled image)` for every vector of the output.
template <class Run>
INLINE void for_windows(View image, Size size, Run run) {
  with_lanes_dividing(size.channels, [=](auto lanes) {
    const Size small = pooled(size);
    for (Index y = 0; y < small.height; y++)
      for (Index c = 0; c < size.channels; c += lanes.count) {
        const bool at_top = y == 0, at_bottom = 2 * y + 1 == size.height;
        float* centre = image.row(0, 2 * y) + c;
        Index at = y * small.row() + c;
        for (Index x = 0; x < small.width; x++, at += size.channels, centre += 2 * size.channels) {
          const bool at_left = x == 0, at_right = 2 * x + 1 == size.width;
          if (at_top || at_bottom || at_left || at_right)
            run(lanes,
                Window<false>{centre, image.row_step, size.channels, at_top, at_bottom, at_left,
                              at_right},
                c, at);
          else
            run(lanes, Window<true>{centre, image.row_step, size.channels}, c, at);
        }
      }
  });
}

// Converts between Ints and Bytes in two steps. GCC would take a single step one lane at a time.
template <class L, class To, class From>
INLINE To by_way_of_shorts(From from) {
  return __builtin_convertvector(__builtin_convertvector(from, typename L::Shorts), To);
}

// A tie goes to the first pixel in reading order.
template <bool WithWinners>
OUTLINE void pool(View image, Size size, const float* bias, float* out, int8_t* winners) {
  for_windows(image, size, [=](auto lanes, auto window, Index channel, Index at) ALWAYS {
    using L = decltype(lanes);
    using V = typename L::Floats;
    V best = V{} - __builtin_inff(), total = {};
    auto winner = typename L::Ints{} + 4;
    window.for_pixels([&](int place, const float* pixel) ALWAYS {
      V value = load<V>(pixel);
      winner = value > best ? typename L::Ints{} + place : winner;
      best = value > best ? value : best;
      total += value;  // Comparisons would drop a NaN, and the total keeps it.
    });
    store(out + at, (total == total ? best : total) + load<V>(bias + channel));
    if (WithWinners) store(winners + at, by_way_of_shorts<L, typename L::Bytes>(winner));
  });
}

// Adds each window's gradient to the pixel that won it.
OUTLINE inline void unpool(const float* dy, const int8_t* winners, Size size, View image) {
  for_windows(image, size, [=](auto lanes, auto window, Index, Index at) ALWAYS {
    using L = decltype(lanes);
    using V = typename L::Floats;
    V gradient = load<V>(dy + at);
    auto winner = by_way_of_shorts<L, typename L::Ints>(load<typename L::Bytes>(winners + at));
    window.for_pixels([&](int place, float* pixel) ALWAYS {
      V before = load<V>(pixel);
      store(pixel, winner == place ? before + gradient : before);
    });
  });
}
