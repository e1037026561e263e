// `norm_relu` and `norm_relu_gradients` of plain.py.
//
// Statistics are taken over a group, which is one pixel or a whole image. A group consists of
// spans, which are that pixel or the image's rows, so that one set of loops serves both.
#pragma once

#include <cmath>

#include "arrays.h"
#include "tasks.h"

using Pair = std::pair<float, float>;

// Count is the type of the number of spans, which is a Constant for a pixel.
template <class L, class Count>
struct Group {
  using V = typename L::Floats;
  static constexpr float kEpsilon = 1e-6f;

  Count spans;
  Index span;
  Index floats() const { return spans * span; }

  // Calls `run(offset in the group, offset in the span)` for every vector.
  template <class Run>
  INLINE void for_vectors(Run run) const {
    for (Index start = 0; start < floats(); start += span)
      for (Index i = 0; i < span; i += L::count) run(start + i, i);
  }

  // The means of two quantities, which `run(offset, offset in the span, first, second)` adds to.
  template <class Run>
  INLINE Pair means(Run run) const {
    V first = {}, second = {};
    for (Index start = 0; start < floats(); start += span) {
      V a = {}, b = {};  // Summing each span apart keeps the rounding errors small.
      for (Index i = 0; i < span; i += L::count) run(start + i, i, a, b);
      first += a, second += b;
    }
    const float share = 1.f / floats();
    return {share * sum_of_lanes<L::count>(first), share * sum_of_lanes<L::count>(second)};
  }

  // The mean, and one over the deviation.
  INLINE Pair statistics(const float* x) const {
    auto [mean, square] = means([&](Index at, Index, V& sum, V& squares) {
      V value = load<V>(x + at);
      sum += value, squares += value * value;
    });
    return {mean, 1 / std::sqrt(relu(square - mean * mean) + kEpsilon)};
  }
};

template <class Run>
INLINE void with_group(Size size, bool local, Run run) {
  const Index span = local ? size.channels : size.row();
  with_lanes_dividing(span, [&](auto lanes) {
    if (local) return run(Group<decltype(lanes), Constant<1>>{{}, span});
    run(Group<decltype(lanes), Index>{size.height, span});
  });
}

// Each step is taken for several groups before the next, so that no pixel waits for its own sums.
constexpr Index kGroups = 16;

inline void normalize(Size size, bool local, const float* x, const float* scale, const float* bias,
                      float* y) {
  with_group(size, local, [=](auto group) {
    using V = typename decltype(group)::V;
    const Index floats = group.floats();
    for (Index first = 0; first < size.floats(); first += kGroups * floats) {
      const Index count = std::min((size.floats() - first) / floats, kGroups);
      Pair statistics[kGroups];
      for (Index g = 0; g < count; g++) statistics[g] = group.statistics(x + first + g * floats);
      for (Index g = 0, start = first; g < count; g++, start += floats)
        group.for_vectors([=, own = statistics[g]](Index at, Index i) ALWAYS {
          V unit = (load<V>(x + start + at) - own.first) * own.second;
          store(y + start + at, relu(unit * load<V>(scale + i) + load<V>(bias + i)));
        });
    }
  });
}

inline void normalize_backwards(Size size, bool local, const float* x, const float* dy,
                                const float* scale, const float* bias, float* dx, float* dscale,
                                float* dbias) {
  with_group(size, local, [=](auto group) {
    using V = typename decltype(group)::V;
    const Index floats = group.floats();
    for (Index first = 0; first < size.floats(); first += kGroups * floats) {
      const Index count = std::min((size.floats() - first) / floats, kGroups);
      Pair statistics[kGroups], means[kGroups];
      for (Index g = 0; g < count; g++) statistics[g] = group.statistics(x + first + g * floats);
      for (Index g = 0, start = first; g < count; g++, start += floats) {
        const Pair own = statistics[g];
        means[g] = group.means([=](Index at, Index i, V& sum, V& products) ALWAYS {
          V unit = (load<V>(x + start + at) - own.first) * own.second, gain = load<V>(scale + i);
          V passed = unit * gain + load<V>(bias + i) > 0.f ? load<V>(dy + start + at) : V{};
          store(dbias + i, load<V>(dbias + i) + passed);
          store(dscale + i, load<V>(dscale + i) + passed * unit);
          V dunit = passed * gain;
          store(dx + start + at, dunit);
          sum += dunit, products += dunit * unit;
        });
      }
      for (Index g = 0, start = first; g < count; g++, start += floats)
        group.for_vectors([=, own = statistics[g], mean = means[g]](Index at, Index) ALWAYS {
          V unit = (load<V>(x + start + at) - own.first) * own.second;
          V centred = load<V>(dx + start + at) - mean.first - unit * mean.second;
          store(dx + start + at, centred * own.second);
        });
    }
  });
}

inline void norm_relu(ffi::ThreadPool threads, In x_array, In scale, In bias, Out y_array,
                      int64_t local) {
  const Batch batch = Batch::of(x_array);
  const Size size = batch.size;
  const float* x = x_array.typed_data();
  float* y = batch.data("y", *y_array);
  const ChannelRow scales = batch.row_of("scale", scale), biases = batch.row_of("bias", bias);
  const Tasks tasks(batch.images, 1, size.floats(), Tasks::kFine);
  tasks.share(threads, [&](Tasks::Queue& queue) {
    for (Index task; queue.take(task);)
      tasks.for_turns(task, [&](Index image, Index) {
        const Index at = image * size.floats();
        normalize(size, local, x + at, scales.data(), biases.data(), y + at);
      });
  });
}

inline void norm_relu_gradients(ffi::ThreadPool threads, In x_array, In dy_array, In scale, In bias,
                                Out dx_array, Out dscale_array, Out dbias_array, int64_t local) {
  const Batch batch = Batch::of(x_array);
  const Size size = batch.size;
  const float *x = x_array.typed_data(), *dy = batch.data("dy", dy_array);
  float *dx = batch.data("dx", *dx_array), *dbias = checked("dbias", *dbias_array, {size.channels});
  float* dscale = checked("dscale", *dscale_array, {size.channels});
  const ChannelRow scales = batch.row_of("scale", scale), biases = batch.row_of("bias", bias);
  const Tasks tasks(batch.images, 1, size.floats(), Tasks::kCoarse);
  const Parts dscales(tasks, size.channels), dbiases(tasks, size.channels);
  tasks.share(threads, [&](Tasks::Queue& queue) {
    ChannelRow of_scale(size), of_bias(size);
    for (Index task; queue.take(task);) {
      tasks.for_turns(task, [&](Index image, Index) {
        const Index at = image * size.floats();
        normalize_backwards(size, local, x + at, dy + at, scales.data(), biases.data(), dx + at,
                            of_scale.data(), of_bias.data());
      });
      of_scale.drain_into(dscales.of(task)), of_bias.drain_into(dbiases.of(task));
    }
  });
  dscales.sum_into(dscale), dbiases.sum_into(dbias);
}
