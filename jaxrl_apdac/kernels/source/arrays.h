// XLA's arrays, and the checks that come before a kernel touches them.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "images.h"
#include "upcoming.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

using In = ffi::Buffer<ffi::F32>;
using Out = ffi::ResultBuffer<ffi::F32>;

inline void require(bool holds, const char* complaint) {
  if (!holds) throw std::invalid_argument(complaint);
}

// The array's data, once it is known to have this shape.
template <class Array>
auto* checked(const char* name, Array array, std::initializer_list<Index> shape) {
  auto actual = array.dimensions();
  if (!std::equal(shape.begin(), shape.end(), actual.begin(), actual.end()))
    throw std::invalid_argument(std::string(name) + " has the wrong shape");
  return array.typed_data();
}

struct Batch {
  Index images;
  Size size;

  static Batch of(In x) {
    auto shape = x.dimensions();
    require(shape.size() == 4 && shape[1] && shape[2] && shape[3], "x must be a batch of images");
    return {shape[0], {shape[1], shape[2], shape[3]}};
  }

  template <class Array>
  auto* data(const char* name, Array array) const {
    return checked(name, array, {images, size.height, size.width, size.channels});
  }

  // The same for an array that is left out, and then gives null, by having no columns.
  template <class Array>
  auto* optional(const char* name, Array array) const {
    return is_left_out(array) ? nullptr : data(name, array);
  }

  // Likewise for an array with one number for each image and channel.
  template <class Array>
  float* optional_channels(const char* name, Array array) const {
    return is_left_out(array) ? nullptr : checked(name, array, {images, size.channels});
  }

  Upcoming::Range part(const float* array, Index first, Index count) const {
    return {array, first * size.floats(), count * size.floats()};
  }

  // An array of one number for each channel, repeated along a row.
  ChannelRow row_of(const char* name, In array) const {
    ChannelRow row(size);
    row.fill(checked(name, array, {size.channels}));
    return row;
  }

  template <class Array>
  static bool is_left_out(Array array) {
    return array.dimensions().size() == 2 && array.dimensions()[1] == 0;
  }
};
