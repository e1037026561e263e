// The maximum over 3×3 pixels at stride 2, and its gradient. A winner is a place from 0 to 8.
#pragma once

#include "images.h"

inline Size pooled(Size size) { return {(size.height + 1) / 2, (size.width + 1) / 2, size.channels}; }

// Calls `run(place, pixel)` for the pixels of one window that lie inside the image.
template <class Run>
INLINE void for_window(View image, Size size, Index y, Index x, Index channel, Run run) {
  float* centre = image.row(0, 2 * y) + 2 * x * size.channels + channel;
  UNROLL for (int down = -1; down <= 1; down++) {
    if (down < 0 ? y == 0 : down > 0 && 2 * y + 1 == size.height) continue;
    UNROLL for (int right = -1; right <= 1; right++) {
      if (right < 0 ? x == 0 : right > 0 && 2 * x + 1 == size.width) continue;
      run(3 * down + right + 4, centre + down * image.row_step + right * size.channels);
    }
  }
}

// A tie goes to the first pixel in reading order. `winners` may be null.
inline void pool(View image, Size size, const float* bias, float* out, int8_t* winners) {
  with_lanes_dividing(size.channels, [=](auto lanes) mutable {
    using L = decltype(lanes);
    using V = typename L::Floats;
    const Size small = pooled(size);
    for (Index y = 0; y < small.height; y++)
      for (Index x = 0; x < small.width; x++)
        for (Index c = 0; c < size.channels; c += L::count, out += L::count) {
          V best = V{} - __builtin_inff(), total = {};
          auto winner = typename L::Ints{} + 4;
          for_window(image, size, y, x, c, [&](int place, const float* pixel) {
            V value = load<V>(pixel);
            if (winners) winner = value > best ? typename L::Ints{} + place : winner;
            best = value > best ? value : best;
            total += value;  // Comparisons would drop a NaN, and the total keeps it.
          });
          store(out, (total == total ? best : total) + load<V>(bias + c));
          if (!winners) continue;
          store(winners, __builtin_convertvector(winner, typename L::Bytes));
          winners += L::count;
        }
  });
}

// Adds each window's gradient to the pixel that won it.
inline void unpool(const float* dy, const int8_t* winners, Size size, View image) {
  with_lanes_dividing(size.channels, [=](auto lanes) mutable {
    using L = decltype(lanes);
    using V = typename L::Floats;
    const Size small = pooled(size);
    for (Index y = 0; y < small.height; y++)
      for (Index x = 0; x < small.width; x++)
        for (Index c = 0; c < size.channels; c += L::count, dy += L::count, winners += L::count) {
          V gradient = load<V>(dy);
          auto winner = __builtin_convertvector(load<typename L::Bytes>(winners), typename L::Ints);
          for_window(image, size, y, x, c, [&](int place, float* pixel) {
            V before = load<V>(pixel);
            store(pixel, winner == place ? before + gradient : before);
          });
        }
  });
}
