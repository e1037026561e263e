// `convolution` and `convolution_gradients` of plain.py.
#pragma once

#include "arrays.h"
#include "layer.h"
#include "pool.h"
#include "tasks.h"

inline Layer layer_for(Size input, In kernel, Index stride, bool same) {
  auto shape = kernel.dimensions();
  require(shape.size() == 4 && shape[0] && shape[3], "kernel must have four axes, none empty");
  checked("kernel", kernel, {shape[0], shape[0], input.channels, shape[3]});
  require(stride > 0 && stride < 1 << 16, "stride must be positive, and below 65,536");
  require(same || shape[0] <= std::min(input.height, input.width), "kernel is larger than x");
  return Layer(input, shape[0], shape[3], stride, same);
}

inline Tasks tasks_for(Index images, Layer layer, Tasks::Grain grain) {
  return Tasks(images, layer.images_at_once(), layer.output.floats(), grain);
}

// Copies a gradient onto a canvas, and adds its rows to `sums`.
inline void copy_in_and_sum(const float* dy, Index images, Size size, View to, float* sums) {
  for_rows(to, images, size, [=](float* row, Index offset) {
    for_floats(size.row(), [=](Index i, auto zero) {
      using V = decltype(zero);
      V value = load<V>(dy + offset + i);
      store(row + i, value), store(sums + i, load<V>(sums + i) + value);
    });
  });
}

inline void convolution(ffi::ThreadPool threads, In x_array, In kernel, In bias_array, Out y_array,
                        Out means_array, ffi::ResultBuffer<ffi::S8> winners_array, int64_t stride,
                        int64_t same, int64_t with_relu, int64_t with_pool) {
  const Batch in = Batch::of(x_array);
  const Layer layer = layer_for(in.size, kernel, stride, same);
  const Size size = layer.output;
  const Batch out = {in.images, with_pool ? pooled(size) : size};
  const float *x = x_array.typed_data(), *bias = checked("bias", bias_array, {size.channels});
  float *y = out.data("y", *y_array), *means = out.optional_channels("means", *means_array);
  int8_t* winners = out.optional("winners", *winners_array);

  const Forward pass(layer, kernel.typed_data());
  ChannelRow biases(size);
  biases.fill(bias);
  const Tasks tasks = tasks_for(in.images, layer, Tasks::kFine);
  tasks.share(threads, [&](Tasks::Queue& queue) {
    Forward::Worker worker(pass);
    ChannelRow sums(size);

    auto take_means = [&](View image, float* to) {
      for_rows(image, 1, size, [&](float* row, Index) { add_to(sums.data(), row, size.row()); });
      std::fill_n(to, size.channels, 0.f);
      sums.drain_into(to);
      for (Index c = 0; c < size.channels; c++)
        to[c] = to[c] / (size.height * size.width) + bias[c];
    };
    auto add_bias = [&, more = biases.data()](View image, float* to) {
      for_rows(image, 1, size, [=](float* row, Index offset) {
        for_floats(size.row(), [=](Index i, auto zero) {
          using V = decltype(zero);
          store(to + offset + i, load<V>(row + i) + load<V>(more + i));
        });
      });
    };

    for (Index task; queue.take(task);)
      tasks.for_turns(task, [&](Index first, Index images) {
        copy_in(x + first * in.size.floats(), with_relu, images, in.size, worker.x());
        const View products =
            worker.run(images, {out.part(y, first, images), in.part(x, first + images, images)});
        for (Index i = 0; i < images; i++) {
          const View image = products.image(i);
          const Index at = (first + i) * out.size.floats();
          if (means) take_means(image, means + (first + i) * size.channels);
          if (with_pool)
            (winners ? pool<true> : pool<false>)(image, size, bias, y + at,
                                                 winners ? winners + at : nullptr);
          else
            add_bias(image, y + at);
        }
      });
  });
}

inline void convolution_gradients(ffi::ThreadPool threads, In x_array,
                                  ffi::Buffer<ffi::S8> winners_array, In dy_array, In dmeans_array,
                                  In kernel, Out dx_array, Out dkernel_array, Out dbias_array,
                                  int64_t stride, int64_t same, int64_t with_relu,
                                  int64_t with_pool) {
  const Batch in = Batch::of(x_array);
  const Layer layer = layer_for(in.size, kernel, stride, same);
  const Size size = layer.output;
  const Batch out = {in.images, with_pool ? pooled(size) : size};
  const float *x = x_array.typed_data(), *dy = out.data("dy", dy_array);
  const float* dmeans = out.optional_channels("dmeans", dmeans_array);
  const int8_t* winners = with_pool ? out.data("winners", winners_array) : nullptr;
  float* dx = in.optional("dx", *dx_array);
  float* dkernel =
      checked("dkernel", *dkernel_array, {layer.size, layer.size, in.size.channels, size.channels});
  float* dbias = checked("dbias", *dbias_array, {size.channels});

  const Backward pass(layer, kernel.typed_data(), dx != nullptr);
  const Tasks tasks = tasks_for(in.images, layer, Tasks::kCoarse);
  const Parts dkernels(tasks, layer.filter().weights()), dbiases(tasks, size.channels);
  tasks.share(threads, [&](Tasks::Queue& queue) {
    Backward::Worker worker(pass);
    ChannelRow sums(out.size), shares(size);

    // Puts one image's gradient from before the pool onto its canvas.
    auto put_dy = [&](Index image, View to) {
      const Index at = image * out.size.floats();
      if (dmeans) shares.fill(dmeans + image * size.channels, 1.f / (size.height * size.width));
      if (with_pool) {
        for_rows(to, 1, size,
                 [&](float* row, Index) { std::copy_n(shares.data(), size.row(), row); });
        unpool(dy + at, winners + at, size, to);
        for (Index y = 0; y < out.size.height; y++)
          add_to(sums.data(), dy + at + y * out.size.row(), out.size.row());
      } else {
        copy_in_and_sum(dy + at, 1, size, to, sums.data());
        if (dmeans)
          for_rows(to, 1, size, [&](float* row, Index) { add_to(row, shares.data(), size.row()); });
      }
      if (dmeans) add_to(sums.data(), dmeans + image * size.channels, size.channels);
    };

    for (Index task; queue.take(task);) {
      tasks.for_turns(task, [&](Index first, Index images) {
        const Index at = first * in.size.floats();
        copy_in(x + at, with_relu, images, in.size, worker.x());
        for (Index i = 0; i < images; i++) put_dy(first + i, worker.dy().image(i));
        const View gradient =
            worker.run(images, {in.part(dx, first, images), in.part(x, first + images, images),
                                out.part(dy, first + images, images)});
        if (!dx) return;
        for_rows(gradient, images, in.size, [=](float* row, Index offset) {
          for_floats(in.size.row(), [=](Index i, auto zero) {
            using V = decltype(zero);
            V value = load<V>(row + i);
            if (with_relu) value = load<V>(x + at + offset + i) > 0.f ? value : zero;
            store(dx + at + offset + i, value);
          });
        });
      });
      worker.drain_into(dkernels.of(task));
      sums.drain_into(dbiases.of(task));
    }
  });
  dkernels.sum_into(dkernel), dbiases.sum_into(dbias);
}
