// Convolution by its definition, for any kernel size, stride and number of channels.
//
// A vector holds output channels. Where those are too few to fill it, it holds those of several
// neighbouring pixels, called a position, and the weights are spread out to match.
#pragma once

#include "filter.h"

class Direct {
 public:
  explicit Direct(Filter filter) : f_(filter) {
    auto cost = [&](Index pixels) {
      return divide_up(f_.width, pixels) * divide_up(pixels * f_.outputs, kLanes) * span(pixels);
    };
    for (Index pixels = 2; pixels <= kLanes; pixels *= 2)
      if (cost(pixels) < cost(pixels_)) pixels_ = pixels;
    positions_ = divide_up(f_.width, pixels_);
    vectors_ = divide_up(pixels_ * f_.outputs, kLanes);
    length_ = span(pixels_) * f_.inputs;
  }

  // The sizes of the canvases that it reads and writes.
  Size input() const { return f_.input_for(output()); }
  Size output() const { return {f_.height, positions_ * pixels_, f_.outputs}; }
  Index packed_floats() const { return f_.size * length_ * vectors_ * kLanes; }

  Floats pack(const float* weights) const {
    Floats packed(packed_floats());
    for_weights([&](Index plain, Index place) {
      std::copy_n(weights + plain, f_.outputs, &packed[place]);
    });
    return packed;
  }

  // The reverse of `pack` for a gradient, which it adds to `weights`.
  void unpack(const float* packed, float* weights) const {
    for_weights([&](Index plain, Index place) { add_to(weights + plain, packed + place, f_.outputs); });
  }

  void convolve(View in, const float* packed, Index images, View out) const {
    const Index in_step = pixels_ * f_.stride * f_.inputs, out_step = pixels_ * f_.outputs;
    for (Index image = 0; image < images; image++)
      for (Index y = 0; y < f_.height; y++)
        for_column_pairs(vectors_, [&](Index vector, auto columns) {
          for_even_parts<kSums / 2 + 2 / columns()>(positions_, [&](Index first, auto rows) {
            multiply<rows(), columns()>(
                in.row(image, y * f_.stride) + first * in_step, in_step, in.row_step,
                packed + vector * kLanes,
                out.row(image, y) + first * out_step + vector * kLanes, out_step);
          });
        });
  }

  // Adds the gradient of the packed weights to `total`. `dy` must hold zeros beyond its width.
  void add_gradient(View in, View dy, Index images, float* total) const {
    // A band of rows is used many times, so it should stay in the first cache.
    const Index band = std::max<Index>(1, 4096 / (dy.row_step + f_.stride * in.row_step));
    for (Index image = 0; image < images; image++)
      for (Index y = 0; y < f_.height; y += band)
        for (Index tap = 0; tap < f_.size; tap++)
          for_column_pairs(vectors_, [&](Index vector, auto columns) {
            for_even_parts<std::min(12, kSums / columns())>(length_, [&](Index first, auto rows) {
              correlate<rows(), columns()>(
                  in.row(image, y * f_.stride + tap) + first, f_.stride * in.row_step,
                  dy.row(image, y) + vector * kLanes, dy.row_step, std::min(band, f_.height - y),
                  total + ((tap * length_ + first) * vectors_ + vector) * kLanes);
            });
          });
  }

 private:
  // How many input pixels of one row a position of that many pixels reads.
  Index span(Index pixels) const { return f_.size + (pixels - 1) * f_.stride; }

  // Calls `run` with the offsets of each run of output channels in the plain and the packed weights.
  template <class Run>
  void for_weights(Run run) const {
    for (Index tap = 0; tap < f_.size; tap++)
      for (Index k = 0; k < f_.size * f_.inputs; k++)
        for (Index pixel = 0; pixel < pixels_; pixel++) {
          Index row = tap * length_ + pixel * f_.stride * f_.inputs + k;
          run((tap * f_.size * f_.inputs + k) * f_.outputs,
              row * vectors_ * kLanes + pixel * f_.outputs);
        }
  }

  // Calls `run(first, size)` over `count` things, in parts of at most Most and of nearly equal size.
  template <int Most, class Run>
  static INLINE void for_even_parts(Index count, Run run) {
    for (int first = 0, parts = divide_up(count, Most), size; parts; first += size, parts--) {
      size = (int(count) - first + parts - 1) / parts;
      with_constant<Most>(size, [&](auto constant) { run(first, constant); });
    }
  }

  template <int Rows, int Columns>
  OUTLINE void multiply(const float* in, Index in_step, Index row_step,
                                          const float* weights, float* out, Index out_step) const {
    Sums<Rows, Columns> sums;
    for (Index tap = 0; tap < f_.size; tap++, in += row_step)
      for (Index k = 0; k < length_; k++, weights += vectors_ * kLanes)
        sums.add(in + k, in_step, weights, kLanes);
    sums.write(out, out_step, kLanes);
  }

  template <int Rows, int Columns>
  OUTLINE void correlate(const float* in, Index in_row_step, const float* dy,
                                           Index dy_row_step, Index height, float* total) const {
    const Index in_step = pixels_ * f_.stride * f_.inputs, dy_step = pixels_ * f_.outputs;
    Sums<Rows, Columns> sums;
    sums.read(total, vectors_ * kLanes, kLanes);
    for (Index y = 0; y < height; y++, in += in_row_step, dy += dy_row_step)
      for (Index x = 0; x < positions_; x++) sums.add(in + x * in_step, 1, dy + x * dy_step, kLanes);
    sums.write(total, vectors_ * kLanes, kLanes);
  }

  Filter f_;
  Index pixels_ = 1;  // in a position
  Index positions_;   // in a row
  Index vectors_;     // that a position's outputs fill
  Index length_;      // of the floats that a position reads from one row
};
