// What the two ways of convolving have in common.
#pragma once

#include "images.h"
#include "upcoming.h"

// An unpadded convolution, whose weights are laid out as [size][size][inputs][outputs].
struct Filter {
  Index size, stride, inputs, outputs;
  Index height, width;  // of the output

  Index weights() const { return size * size * inputs * outputs; }
  // The input that it reads if the output is `height` by `width`.
  Size input_for(Size output) const {
    return {(output.height - 1) * stride + size, (output.width - 1) * stride + size, inputs};
  }
};
