// A convolution layer's two passes, on canvases. Each takes Winograd's way where that suits.
//
// A pass is prepared once for a call and shared by its threads. Each thread has its own Worker.
#pragma once

#include <optional>
#include <vector>

#include "direct.h"
#include "winograd.h"

struct Layer {
  Size input, output;
  Index size, stride;
  Index top, left;  // the zeros before the input

  Layer(Size input, Index size, Index outputs, Index stride, bool same)
      : input(input), size(size), stride(stride) {
    auto after = [&](Index n) {
      return same ? divide_up(n, stride) : divide_up(n - size + 1, stride);
    };
    auto margin = [&](Index n) {
      return std::max<Index>((after(n) - 1) * stride + size - n, 0) / 2;
    };
    output = {after(input.height), after(input.width), outputs};
    top = margin(input.height), left = margin(input.width);
  }

  Filter filter() const {
    return {size, stride, input.channels, output.channels, output.height, output.width};
  }

  // How many images a worker takes at a time, so that small ones fill Winograd's blocks of tiles.
  Index images_at_once() const {
    return divide_up(Winograd::kTiles, divide_up(output.height, 4) * divide_up(output.width, 4));
  }
};

// The size of a canvas that covers `needed`, and `image` at an offset.
inline Size covering(Size needed, Size image, Index top, Index left) {
  return {std::max(needed.height, top + image.height), std::max(needed.width, left + image.width),
          image.channels};
}

class Forward {
 public:
  Forward(Layer layer, const float* weights) : layer_(layer), direct_(layer.filter()) {
    if (Winograd::suits(layer.filter())) winograd_.emplace(layer.filter());
    packed_ = winograd_ ? winograd_->pack(weights) : direct_.pack(weights);
  }

  class Worker {
   public:
    explicit Worker(const Forward& pass)
        : pass_(pass),
          x_(pass.layer_.images_at_once(),
             covering(pass.winograd_ ? pass.winograd_->input() : pass.direct_.input(),
                      pass.layer_.input, pass.layer_.top, pass.layer_.left)),
          y_(pass.layer_.images_at_once(),
             pass.winograd_ ? pass.winograd_->output() : pass.direct_.output()),
          scratch_(pass.winograd_ ? pass.winograd_->scratch_floats() : 0) {}

    // Where the input must be put.
    View x() const { return x_.at(pass_.layer_.top, pass_.layer_.left); }

    // The output, without bias.
    OUTLINE View run(Index images, Upcoming upcoming) {
      const View in = x_.at(0, 0), out = y_.at(0, 0);
      if (pass_.winograd_)
        pass_.winograd_->convolve(in, pass_.packed_.data(), images, out, scratch_.data(), upcoming);
      else
        pass_.direct_.convolve(in, pass_.packed_.data(), images, out, upcoming);
      return out;
    }

   private:
    const Forward& pass_;
    Canvas x_, y_;
    Floats scratch_;
  };

 private:
  Layer layer_;
  Direct direct_;
  std::optional<Winograd> winograd_;
  Floats packed_;
};

// The input's gradient is a stride-1 convolution of the output's gradient, with flipped weights.
// Under a stride s, each position of that convolution gives a block of s × s pixels, and each row
// of the block has weights of its own.
class Backward {
 public:
  Backward(Layer layer, const float* weights, bool of_input)
      : layer_(layer), flipped_(flipped(layer)), forward_(layer.filter()), backward_(flipped_) {
    if (Winograd::suits(layer.filter())) winograd_.emplace(flipped_);
    const Index taps = flipped_.size, s = layer.stride;
    dy_top_ = taps - 1 - layer.top / s, dy_left_ = taps - 1 - layer.left / s;
    for (Index row = 0; row < s && (of_input || winograd_); row++) {
      Floats own = flip(weights, row);
      packed_.push_back(winograd_ ? winograd_->pack(own.data()) : backward_.pack(own.data()));
    }
  }

  class Worker {
   public:
    explicit Worker(const Backward& pass)
        : pass_(pass),
          x_(pass.layer_.images_at_once(), pass.x_size()),
          dy_(pass.layer_.images_at_once(), pass.dy_size()),
          dx_(pass.packed_.empty() ? 0 : pass.layer_.images_at_once(), pass.dx_size()),
          scratch_(pass.winograd_ ? pass.winograd_->scratch_floats() : 0),
          gradient_(pass.winograd_ ? pass.winograd_->gradient_floats()
                                   : pass.forward_.packed_floats()) {}

    // Where the input and the output's gradient must be put.
    View x() const { return x_.at(pass_.layer_.top, pass_.layer_.left); }
    View dy() const { return dy_.at(pass_.dy_top_, pass_.dy_left_); }

    // Gives the input's gradient, if that was asked for, and keeps a sum of the weights' gradient.
    OUTLINE View run(Index images, Upcoming upcoming) {
      const Index s = pass_.layer_.stride;
      const View in = dy_.at(0, 0), out = dx_.at(0, 0);
      if (pass_.winograd_) {
        pass_.winograd_->convolve(in, pass_.packed_[0].data(), images, out, scratch_.data(),
                                  upcoming, x(), gradient_.data());
        return out;
      }
      pass_.forward_.add_gradient(x_.at(0, 0), dy(), images, gradient_.data(), upcoming);
      if (pass_.packed_.empty()) return {};
      for (Index row = 0; row < s; row++)
        pass_.backward_.convolve(in, pass_.packed_[row].data(), images,
                                 {out.row(0, row), s * out.row_step, out.image_step}, {});
      return dx_.at(pass_.layer_.top % s, pass_.layer_.left % s);
    }

    // Writes that sum to `dweights`, which must hold zeros, and starts a new one.
    void drain_into(float* dweights) {
      if (pass_.winograd_) {
        pass_.winograd_->unpack(gradient_.data(), dweights);
        const Index tap = pass_.layer_.filter().weights() / 9;
        for (Index i = 0; i < 4; i++)
          std::swap_ranges(dweights + i * tap, dweights + (i + 1) * tap, dweights + (8 - i) * tap);
      } else {
        pass_.forward_.unpack(gradient_.data(), dweights);
      }
      gradient_.clear();
    }

   private:
    const Backward& pass_;
    Canvas x_, dy_, dx_;
    Floats scratch_, gradient_;
  };

 private:
  static Filter flipped(Layer layer) {
    const Index s = layer.stride;
    return {divide_up(layer.size, s),
            1,
            layer.output.channels,
            s * layer.input.channels,
            divide_up(layer.top % s + layer.input.height, s),
            divide_up(layer.left % s + layer.input.width, s)};
  }

  // The weights that give one row of each block.
  Floats flip(const float* weights, Index row) const {
    const Index taps = flipped_.size, s = layer_.stride, size = layer_.size;
    const Index inputs = layer_.input.channels, outputs = layer_.output.channels;
    Floats result(flipped_.weights());
    for (Index y = row; y < size; y += s)
      for (Index x = 0; x < size; x++) {
        const float* from = weights + (y * size + x) * inputs * outputs;
        const Index tap = (taps - 1 - y / s) * taps + taps - 1 - x / s;
        float* to = &result[tap * outputs * flipped_.outputs + x % s * inputs];
        for (Index d = 0; d < outputs; d++)
          for (Index c = 0; c < inputs; c++) to[d * flipped_.outputs + c] = from[c * outputs + d];
      }
    return result;
  }

  Size x_size() const {
    if (!winograd_) return covering(forward_.input(), layer_.input, layer_.top, layer_.left);
    return covering({}, winograd_->output(), layer_.top, layer_.left);
  }

  Size dy_size() const {
    if (!winograd_) return covering(backward_.input(), forward_.output(), dy_top_, dy_left_);
    return covering(winograd_->input(), layer_.output, dy_top_, dy_left_);
  }

  Size dx_size() const {
    const Size blocks = winograd_ ? winograd_->output() : backward_.output();
    return {blocks.height * layer_.stride, blocks.width * layer_.stride, layer_.input.channels};
  }

  Layer layer_;
  Filter flipped_;
  Direct forward_, backward_;
  std::optional<Winograd> winograd_;
  Index dy_top_, dy_left_;
  std::vector<Floats> packed_;
};
