#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/interrupt.h"
#include "trtmc/task.h"

namespace trtmc::python {

namespace nb = nanobind;

void bind_bundle(nb::module_& module);
void bind_engines(nb::module_& module);
void bind_text(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_encoders(nb::module_& module);

/// A loaded bundle, from which each area takes its task.
struct Model {
  Bundle bundle;
  std::shared_ptr<Task> tasks;
};

/// Hands the values to NumPy without copying them.
template <class T>
nb::object to_numpy(Array<T> array) {
  const std::vector<std::size_t> shape(array.shape.begin(), array.shape.end());
  auto values = std::make_unique<std::vector<T>>(std::move(array.values));
  const nb::capsule owner(
      values.get(), [](void* pointer) noexcept { delete static_cast<std::vector<T>*>(pointer); });
  T* data = values.release()->data();
  return nb::cast(nb::ndarray<nb::numpy, T>(data, shape.size(), shape.data(), owner));
}

/// Calls `work` without the GIL. Python's signal handlers still run between its engine steps.
template <class Work>
auto without_gil(const Work& work) {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL can cost a whole switch interval, which is longer than a GPU step.
  static constexpr std::chrono::milliseconds kInterval(100);
  const InterruptScope scope([next = Clock::now() + kInterval]() mutable {
    if (Clock::now() < next) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next = Clock::now() + kInterval;
  });
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace trtmc::python
