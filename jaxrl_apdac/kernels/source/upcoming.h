// Memory that the next copies will touch. A convolution fetches it into the cache a little at a
// time while it computes, so that those copies need not wait.
#pragma once

#include <initializer_list>

#include "vectors.h"

class Upcoming {
 public:
  struct Range {
    const float* array;  // which may be null
    Index first, floats;
  };

  Upcoming(std::initializer_list<Range> ranges = {}) {
    for (Range range : ranges) {
      if (!range.array) continue;
      // A fetch beyond an array's end is harmless, but a pointer there is not allowed.
      next_[count_] = reinterpret_cast<uintptr_t>(range.array) + range.first * sizeof(float);
      lines_[count_++] = range.floats * sizeof(float) / kLine;
    }
  }

  // Plans for that many calls of `fetch_some`.
  void spread_over(Index calls) {
    for (int i = 0; i < count_; i++) lines_[i] = divide_up(lines_[i], calls);
  }

  INLINE void fetch_some() {
    for (int i = 0; i < count_; i++)
      for (Index line = 0; line < lines_[i]; line++, next_[i] += kLine)
        __builtin_prefetch(reinterpret_cast<const void*>(next_[i]), 0, 2);
  }

 private:
  static constexpr int kLine = 64, kMost = 3;
  int count_ = 0;
  uintptr_t next_[kMost];
  Index lines_[kMost];
};
