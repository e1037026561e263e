// Multiply-adds with nothing else to wait for. The benchmark times them to find a core's peak.
#pragma once

#include "vectors.h"

// Returns how many floating-point operations it did. `sink` takes one float.
extern "C" double jaxrl_apdac_multiply_adds(int64_t turns, float factor, float* sink) {
  Vector sums[kSums], total = {};
  UNROLL for (int i = 0; i < kSums; i++) sums[i] = Vector{} + i * factor;
  for (int64_t turn = 0; turn < turns; turn++) {
    UNROLL for (int i = 0; i < kSums; i++) sums[i] = sums[i] * factor + factor;
  }
  UNROLL for (int i = 0; i < kSums; i++) total += sums[i];
  *sink = sum_of_lanes<kLanes>(total);
  return 2.0 * turns * kSums * kLanes;
}
