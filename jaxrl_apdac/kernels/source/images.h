// Batches of images, and the scratch canvases on which the convolutions work.
//
// A convolution never touches XLA's arrays. Its input is first copied onto a canvas with zeros
// around it, and its output is copied off another. So its loops need no case for edges or odd
// sizes, and the ReLU, bias, skip and pool happen during those copies, while the data is in cache.
#pragma once

#include "vectors.h"

struct Size {
  Index height, width, channels;
  Index row() const { return width * channels; }
  Index floats() const { return height * row(); }
};

// Pixels follow each other within a row, but rows and images may lie further apart.
struct View {
  float* data;
  Index row_step, image_step;
  float* row(Index image, Index y) const { return data + image * image_step + y * row_step; }
  View image(Index i) const { return {row(i, 0), row_step, image_step}; }
};

// Each row has a spare vector at its end. Where channels do not fill whole vectors, loads and
// stores run over into the next pixel. Pixels are written from the left, so that this does no harm.
class Canvas {
 public:
  Canvas(Index images, Size size)
      : channels_(size.channels),
        row_step_(round_up(size.row(), kLanes) + kLanes),
        image_step_(size.height * row_step_),
        floats_(images * image_step_) {}

  View at(Index y, Index x) const {
    return {floats_.data() + y * row_step_ + x * channels_, row_step_, image_step_};
  }

 private:
  Index channels_, row_step_, image_step_;
  Floats floats_;
};

// Calls `run(row of the view, offset of that row in a dense array)` for every row.
template <class Run>
INLINE void for_rows(View view, Index images, Size size, Run run) {
  for (Index image = 0; image < images; image++)
    for (Index y = 0; y < size.height; y++)
      run(view.row(image, y), (image * size.height + y) * size.row());
}

inline void copy_in(const float* x, bool with_relu, Index images, Size size, View to) {
  for_rows(to, images, size, [=](float* row, Index offset) {
    for_floats(size.row(), [=](Index i, auto zero) {
      auto value = load<decltype(zero)>(x + offset + i);
      store(row + i, with_relu ? relu(value) : value);
    });
  });
}

// One number for each channel, repeated for every pixel of a row, so that loops can ignore pixels.
class ChannelRow {
 public:
  explicit ChannelRow(Size size) : size_(size), row_(size.row()) {}
  float* data() const { return row_.data(); }

  void fill(const float* channels, float scale = 1) {
    for (Index c = 0; c < size_.channels; c++) row_[c] = scale * channels[c];
    for (Index done = size_.channels; done < row_.size(); done *= 2)
      std::copy_n(data(), std::min(done, row_.size() - done), data() + done);
  }

  // Adds the sum over the row's pixels to `channels`, and starts again from zeros.
  void drain_into(float* channels) {
    for (Index x = 0; x < size_.width; x++)
      add_to(channels, data() + x * size_.channels, size_.channels);
    row_.clear();
  }

 private:
  Size size_;
  Floats row_;
};
