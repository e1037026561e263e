// `residual` and `residual_gradients` of plain.py. An image stays in cache through both layers.
#pragma once

#include "convolution.h"

inline Layer residual_layer(Size size, In kernel1, In kernel2) {
  for (In kernel : {kernel1, kernel2})
    checked("kernel", kernel, {3, 3, size.channels, size.channels});
  return Layer(size, 3, size.channels, 1, true);
}

// Calls `run(row of the first view, row of the second, offset in a dense array)` for every row.
template <class Run>
INLINE void for_row_pairs(View first, View second, Index images, Size size, Run run) {
  for (Index image = 0; image < images; image++)
    for (Index y = 0; y < size.height; y++)
      run(first.row(image, y), second.row(image, y), (image * size.height + y) * size.row());
}

inline void residual(ffi::ThreadPool threads, In x_array, In kernel1, In bias1, In kernel2,
                     In bias2, Out y_array, Out hidden_array) {
  const Batch batch = Batch::of(x_array);
  const Size size = batch.size;
  const Layer layer = residual_layer(size, kernel1, kernel2);
  const float* x = x_array.typed_data();
  float *y = batch.data("y", *y_array), *hidden = batch.optional("hidden", *hidden_array);
  const ChannelRow biases1 = batch.row_of("bias", bias1), biases2 = batch.row_of("bias", bias2);

  const Forward pass1(layer, kernel1.typed_data()), pass2(layer, kernel2.typed_data());
  const Tasks tasks = tasks_for(batch.images, layer, Tasks::kFine);
  tasks.share(threads, [&](Tasks::Queue& queue) {
    Forward::Worker one(pass1), two(pass2);
    for (Index task; queue.take(task);)
      tasks.for_turns(task, [&](Index first, Index images) {
        const Index at = first * size.floats();
        const float *b1 = biases1.data(), *b2 = biases2.data();
        copy_in(x + at, true, images, size, one.x());
        View out =
            one.run(images, {batch.part(hidden, first, images), batch.part(y, first, images)});
        for_row_pairs(out, two.x(), images, size, [=](float* from, float* to, Index offset) {
          for_floats(size.row(), [=](Index i, auto zero) {
            using V = decltype(zero);
            V value = load<V>(from + i) + load<V>(b1 + i);
            store(to + i, relu(value));
            if (hidden) store(hidden + at + offset + i, value);
          });
        });
        out = two.run(images, {batch.part(x, first + images, images)});
        for_row_pairs(out, one.x(), images, size, [=](float* from, float* skip, Index offset) {
          for_floats(size.row(), [=](Index i, auto zero) {
            using V = decltype(zero);
            store(y + at + offset + i, load<V>(skip + i) + (load<V>(from + i) + load<V>(b2 + i)));
          });
        });
      });
  });
}

inline void residual_gradients(ffi::ThreadPool threads, In x_array, In hidden_array, In dy_array,
                               In kernel1, In kernel2, Out dx_array, Out dkernel1, Out dbias1,
                               Out dkernel2, Out dbias2) {
  const Batch batch = Batch::of(x_array);
  const Size size = batch.size;
  const Layer layer = residual_layer(size, kernel1, kernel2);
  const float *x = x_array.typed_data(), *hidden = batch.data("hidden", hidden_array);
  const float* dy = batch.data("dy", dy_array);
  float* dx = batch.data("dx", *dx_array);
  residual_layer(size, *dkernel1, *dkernel2);
  for (In dbias : {*dbias1, *dbias2}) checked("dbias", dbias, {size.channels});

  const Backward pass1(layer, kernel1.typed_data(), true), pass2(layer, kernel2.typed_data(), true);
  const Tasks tasks = tasks_for(batch.images, layer, Tasks::kCoarse);
  const Index weights = layer.filter().weights();
  const Parts dkernels1(tasks, weights), dbiases1(tasks, size.channels);
  const Parts dkernels2(tasks, weights), dbiases2(tasks, size.channels);
  tasks.share(threads, [&](Tasks::Queue& queue) {
    Backward::Worker one(pass1), two(pass2);
    ChannelRow sums1(size), sums2(size);
    for (Index task; queue.take(task);) {
      tasks.for_turns(task, [&](Index first, Index images) {
        const Index at = first * size.floats();
        float* sums = sums1.data();
        copy_in(hidden + at, true, images, size, two.x());
        copy_in_and_sum(dy + at, images, size, two.dy(), sums2.data());
        View out = two.run(images, {batch.part(x, first, images), batch.part(dx, first, images)});
        for_row_pairs(out, one.dy(), images, size, [=](float* from, float* to, Index offset) {
          for_floats(size.row(), [=](Index i, auto zero) {
            using V = decltype(zero);
            V value = load<V>(hidden + at + offset + i) > 0.f ? load<V>(from + i) : zero;
            store(to + i, value), store(sums + i, load<V>(sums + i) + value);
          });
        });
        copy_in(x + at, true, images, size, one.x());
        const Index next = first + images;
        out = one.run(images, {batch.part(hidden, next, images), batch.part(dy, next, images)});
        for_row_pairs(out, two.dy(), images, size, [=](float* from, float* skip, Index offset) {
          for_floats(size.row(), [=](Index i, auto zero) {
            using V = decltype(zero);
            V value = load<V>(from + i) + load<V>(skip + i);
            store(dx + at + offset + i, load<V>(x + at + offset + i) > 0.f ? value : zero);
          });
        });
      });
      one.drain_into(dkernels1.of(task)), sums1.drain_into(dbiases1.of(task));
      two.drain_into(dkernels2.of(task)), sums2.drain_into(dbiases2.of(task));
    }
  });
  dkernels1.sum_into(dkernel1->typed_data()), dbiases1.sum_into(dbias1->typed_data());
  dkernels2.sum_into(dkernel2->typed_data()), dbiases2.sum_into(dbias2->typed_data());
}
