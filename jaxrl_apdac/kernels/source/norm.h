// `norm_relu` and `norm_relu_gradients` of plain.py.
//
// Statistics are taken over a group, which is one pixel or a whole image. A group consists of
// spans, which are that pixel or the image's rows, so that one set of loops serves both.
#pragma once

#include <cmath>

#include "arrays.h"
#include "tasks.h"

template <class L>
struct Group {
  using V = typename L::Floats;
  static constexpr float kEpsilon = 1e-6f;

  Index spans, span;
  Index floats() const { return spans * span; }

  // Calls `run(offset in the group, offset in the span)` for every vector.
  template <class Run>
  INLINE void for_vectors(Run run) const {
    for (Index start = 0; start < floats(); start += span)
      for (Index i = 0; i < span; i += L::count) run(start + i, i);
  }

  // The means of two quantities, which `run(offset, offset in the span, first, second)` adds to.
  template <class Run>
  INLINE std::pair<float, float> means(Run run) const {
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
  INLINE std::pair<float, float> statistics(const float* x) const {
    auto [mean, square] = means([&](Index at, Index, V& sum, V& squares) {
      V value = load<V>(x + at);
      sum += value, squares += value * value;
    });
    return {mean, 1 / std::sqrt(relu(square - mean * mean) + kEpsilon)};
  }
};

template <class Run>
INLINE void with_group(Size size, bool local, Run run) {
  const Index spans = local ? 1 : size.height, span = local ? size.channels : size.row();
  with_lanes_dividing(span, [&](auto lanes) { run(Group<decltype(lanes)>{spans, span}); });
}

inline void normalize(Size size, bool local, const float* x, const float* scale, const float* bias,
                      float* y) {
  with_group(size, local, [=](auto group) mutable {
    using V = typename decltype(group)::V;
    for (const float* end = x + size.floats(); x < end; x += group.floats(), y += group.floats()) {
      const auto statistics = group.statistics(x);
      group.for_vectors([&](Index at, Index i) {
        V unit = (load<V>(x + at) - statistics.first) * statistics.second;
        store(y + at, relu(unit * load<V>(scale + i) + load<V>(bias + i)));
      });
    }
  });
}

inline void normalize_backwards(Size size, bool local, const float* x, const float* dy,
                                const float* scale, const float* bias, float* dx, float* dscale,
                                float* dbias) {
  with_group(size, local, [=](auto group) {
    using V = typename decltype(group)::V;
    for (Index start = 0; start < size.floats(); start += group.floats()) {
      const auto statistics = group.statistics(x + start);
      auto unit_at = [&](Index at) {
        return (load<V>(x + start + at) - statistics.first) * statistics.second;
      };
      const auto means = group.means([&](Index at, Index i, V& sum, V& products) {
        V unit = unit_at(at), gain = load<V>(scale + i);
        V passed = unit * gain + load<V>(bias + i) > 0.f ? load<V>(dy + start + at) : V{};
        store(dbias + i, load<V>(dbias + i) + passed);
        store(dscale + i, load<V>(dscale + i) + passed * unit);
        V dunit = passed * gain;
        store(dx + start + at, dunit);
        sum += dunit, products += dunit * unit;
      });
      group.for_vectors([&](Index at, Index) {
        V centred = load<V>(dx + start + at) - means.first - unit_at(at) * means.second;
        store(dx + start + at, centred * statistics.second);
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
