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
    for_weights(
        [&](Index plain, Index place) { add_to(weights + plain, packed + place, f_.outputs); });
  }

  void convolve(View in, const float* packed, Index images, View out, Upcoming upcoming) const {
    const Index in_step = pixels_ * f_.stride * f_.inputs, out_step = pixels_ * f_.outputs;
    upcoming.spread_over(images * f_.height);
    for_column_pairs(vectors_, [&](Index vector, auto columns) {
      const Split<Multiply> parts = multiplies<columns()>(in_step);
      for (Index image = 0; image < images; image++)
        for (Index y = 0; y < f_.height; y++) {
          if (vector == 0) upcoming.fetch_some();
          parts.for_each([&](Index first, Multiply multiply) {
            multiply(*this, in.row(image, y * f_.stride) + first * in_step, in.row_step,
                     packed + vector * kLanes,
                     out.row(image, y) + first * out_step + vector * kLanes);
          });
        }
    });
  }

  // Adds the gradient of the packed weights to `total`. `dy` must hold zeros beyond its width.
  void add_gradient(View in, View dy, Index images, float* total, Upcoming upcoming) const {
    // A band of rows is used many times, so it should stay in the first cache.
    const Index band = std::max<Index>(1, 4096 / (dy.row_step + f_.stride * in.row_step));
    upcoming.spread_over(images * divide_up(f_.height, band));
    const Split<Correlate> singles = correlates<1>(), pairs = correlates<2>();
    for (Index image = 0; image < images; image++)
      for (Index y = 0; y < f_.height; y += band) {
        upcoming.fetch_some();
        for (Index tap = 0; tap < f_.size; tap++)
          for_column_pairs(vectors_, [&](Index vector, int columns) {
            (columns == 1 ? singles : pairs).for_each([&](Index first, Correlate correlate) {
              correlate(*this, in.row(image, y * f_.stride + tap) + first, f_.stride * in.row_step,
                        dy.row(image, y) + vector * kLanes, dy.row_step,
                        std::min(band, f_.height - y),
                        total + ((tap * length_ + first) * vectors_ + vector) * kLanes);
            });
          });
      }
  }

 private:
  // How many input pixels of one row a position of that many pixels reads.
  Index span(Index pixels) const { return f_.size + (pixels - 1) * f_.stride; }

  // Calls `run` with the offsets of each run of output channels in the plain and the packed
  // weights.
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

  // A loop cut into parts of at most Most turns. They differ by at most one, so two functions that
  // keep their sums in registers serve them all.
  template <class Function>
  struct Split {
    Index count, size, longer;  // That many parts come first, and have one turn more.
    Function functions[2];

    template <int Most, class Pick>
    static Split of(Index turns, Pick pick) {
      const Index count = divide_up(turns, Most);
      Split parts = {count, turns / count, turns % count};
      for (int more : {0, 1})
        with_constant<Most>(parts.size + more,
                            [&](auto rows) { parts.functions[more] = pick(rows); });
      return parts;
    }

    template <class Run>
    INLINE void for_each(Run run) const {
      for (Index i = 0; i < count; i++) run(i * size + std::min(i, longer), functions[i < longer]);
    }
  };

  // Step is the distance between the inputs of neighbouring positions, or 0 if it is not a
  // constant.
  template <int Rows, int Columns, int Step>
  static void multiply(const Direct& d, const float* in, Index row_step, const float* weights,
                       float* out) {
    const Index step = Step ? Step : d.pixels_ * d.f_.stride * d.f_.inputs;
    Sums<Rows, Columns> sums;
    for (Index tap = 0; tap < d.f_.size; tap++, in += row_step)
      for (const float* next = in; next < in + d.length_; advance(next, 1)) {
        sums.add(next, step, weights, kLanes);
        weights += d.vectors_ * kLanes;
      }
    sums.write(out, d.pixels_ * d.f_.outputs, kLanes);
  }
  using Multiply = decltype(&multiply<1, 1, 0>);

  template <int Columns>
  Split<Multiply> multiplies(Index step) const {
    auto with_step = [&](auto known) {
      constexpr int kMost = Columns == 2 ? kSums / 2 : known() ? 12 : 10;
      return Split<Multiply>::template of<kMost>(
          positions_, [](auto rows) { return multiply<rows(), Columns, decltype(known)::value>; });
    };
    // With one column each product has a load of its own, which is cheaper at a constant offset.
    if constexpr (Columns == 1) {
      if (step == 3) return with_step(Constant<3>{});
      if (step == 8) return with_step(Constant<8>{});
      if (step == 16) return with_step(Constant<16>{});
    }
    return with_step(Constant<0>{});
  }

  template <int Rows, int Columns>
  static void correlate(const Direct& d, const float* in, Index in_row_step, const float* dy,
                        Index dy_row_step, Index height, float* total) {
    const Index in_step = d.pixels_ * d.f_.stride * d.f_.inputs, dy_step = d.pixels_ * d.f_.outputs;
    Sums<Rows, Columns> sums;
    sums.read(total, d.vectors_ * kLanes, kLanes);
    for (Index y = 0; y < height; y++, in += in_row_step, dy += dy_row_step) {
      const float* next = in;
      for (Index x = 0; x < d.positions_; x++, advance(next, in_step))
        sums.add(next, 1, dy + x * dy_step, kLanes);
    }
    sums.write(total, d.vectors_ * kLanes, kLanes);
  }
  using Correlate = decltype(&correlate<1, 1>);

  template <int Columns>
  Split<Correlate> correlates() const {
    return Split<Correlate>::template of<std::min(12, kSums / Columns)>(
        length_, [](auto rows) { return correlate<rows(), Columns>; });
  }

  Filter f_;
  Index pixels_ = 1;  // in a position
  Index positions_;   // in a row
  Index vectors_;     // that a position's outputs fill
  Index length_;      // of the floats that a position reads from one row
};
