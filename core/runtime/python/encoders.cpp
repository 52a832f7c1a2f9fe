#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "trtmc/load.h"

namespace trtmc::python {
namespace {

// In Python, this check of a large batch would take a good part of the time that a GPU needs for
// it.
bool are_token_ids(const nb::list& values) {
  for (const nb::handle value : values) {
    Token token = 0;
    if (!PyLong_CheckExact(value.ptr()) || !nb::try_cast(value, token, false)) return false;
  }
  return true;
}

nb::tuple embed(const Model& model, const std::vector<TextInput>& inputs) {
  const auto task = as_task<TextEmbedding>(model.bundle, model.tasks);
  Embeddings result = without_gil([&] { return task->embed(inputs); });
  return nb::make_tuple(to_numpy(std::move(result.vectors)), result.truncated);
}

nb::list encode(const Model& model, const std::vector<TextInput>& inputs) {
  const auto task = as_task<TextEncoding>(model.bundle, model.tasks);
  nb::list results;
  for (EncodedText& text : without_gil([&] { return task->encode(inputs); })) {
    results.append(nb::make_tuple(text.token_ids, to_numpy(std::move(text.hidden_states))));
  }
  return results;
}

}  // namespace

void bind_encoders(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<TextPair>(module, "TextPair")
      .def(nb::init<std::string, std::string>(), "first"_a, "second"_a);
  module.def("are_token_ids", &are_token_ids, "values"_a);
  module.def("embed", &embed, "model"_a, "inputs"_a);
  module.def("encode", &encode, "model"_a, "inputs"_a);
}

}  // namespace trtmc::python
