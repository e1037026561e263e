// Shares a batch of images out among XLA's threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

// The tasks follow from the shapes alone, and each sums its own part of a gradient. So results do
// not depend on how many threads there are, or on which of them takes a task.
class Tasks {
 public:
  // About the least work in a task, in floats. A gradient's task ends with a costly sum.
  enum Grain : Index { kFine = 16'000, kCoarse = 64'000 };

  // A worker takes `at_once` images at a time, and each image has about that many `floats`.
  Tasks(Index images, Index at_once, Index floats, Grain grain)
      : images_(images),
        at_once_(at_once),
        size_(round_up(std::max(divide_up(grain, floats), divide_up(images, kMost)), at_once)) {}

  Index count() const { return divide_up(images_, size_); }

  // Calls `run(first image, images)` for each turn of one task.
  template <class Run>
  void for_turns(Index task, Run run) const {
    const Index end = std::min(images_, (task + 1) * size_);
    for (Index first = task * size_; first < end; first += at_once_)
      run(first, std::min(at_once_, end - first));
  }

  // Hands the tasks out, and counts the threads that are working on them.
  class Queue {
   public:
    explicit Queue(Index count) : count_(count) {}
    bool take(Index& task) { return (task = next_++) < count_; }

   private:
    friend class Tasks;

    void join(const std::function<void(Queue&)>* work) {
      if (std::lock_guard<std::mutex> lock(mutex_); next_ < count_)
        working_++;
      else
        return;  // The call may have ended, and `work` with it.
      try {
        (*work)(*this);
      } catch (const std::bad_alloc&) {
        failed_ = true, next_ = count_;
      }
      std::lock_guard<std::mutex> lock(mutex_);
      if (--working_ == 0) finished_.notify_all();
    }

    void wait() {
      // The others are about to finish, and waking from a sleep would take longer than they do.
      for (int i = 0; i < 200 && working_; i++) std::this_thread::yield();
      std::unique_lock<std::mutex> lock(mutex_);
      finished_.wait(lock, [&] { return working_ == 0; });
      if (failed_) throw std::bad_alloc();
    }

    const Index count_;
    std::atomic<Index> next_ = 0, working_ = 0;
    std::atomic<bool> failed_ = false;
    std::mutex mutex_;
    std::condition_variable finished_;
  };

  // Every thread that joins in calls `work`, which takes tasks until none is left. The caller works
  // too, and never waits for a thread that has not begun, since all of them may be busy.
  OUTLINE void share(xla::ffi::ThreadPool pool, const std::function<void(Queue&)>& work) const {
    auto queue = std::make_shared<Queue>(count());
    for (Index i = 1; i < std::min<Index>(count(), pool.num_threads()); i++)
      pool.Schedule([queue, shared = &work] { queue->join(shared); });
    queue->join(&work);
    queue->wait();
  }

 private:
  static constexpr Index kMost = 64;

  Index images_, at_once_, size_;
};

// An array for each task to fill, and their sum in a fixed order.
class Parts {
 public:
  Parts(const Tasks& tasks, Index size) : size_(size), floats_(tasks.count() * size) {}
  float* of(Index task) const { return &floats_[task * size_]; }

  void sum_into(float* total) const {
    std::fill_n(total, size_, 0.f);
    for (Index at = 0; at < floats_.size(); at += size_) add_to(total, &floats_[at], size_);
  }

 private:
  Index size_;
  Floats floats_;
};
