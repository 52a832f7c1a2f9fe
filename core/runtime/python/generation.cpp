#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "trtmc/load.h"

namespace trtmc::python {
namespace {

using namespace nb::literals;

struct Generator {
  std::shared_ptr<TextGeneration> task;
};

// One request, read piece by piece by one thread at a time.
struct Stream {
  std::shared_ptr<TextGeneration> task;  // outlives the generation
  std::unique_ptr<Generation> generation;
  std::size_t sent = 0;
  bool running = true;

  // Empty at the end.
  std::string read() {
    const auto text = [&]() -> const std::string& { return generation->result(0).text; };
    while (running && text().size() == sent) running = generation->advance();
    return text().substr(std::exchange(sent, text().size()));
  }
};

using PythonPrompt = std::variant<std::string, MessagesJson, std::vector<Token>>;

void bind_values(nb::module_& module) {
  nb::class_<MessagesJson>(module, "Messages").def(nb::init<std::string>(), "json"_a);

  using Options = GenerationOptions;
  nb::class_<Options>(module, "GenerationOptions")
      .def(nb::init<>())
      .def_rw("max_new_tokens", &Options::max_new_tokens)
      .def_rw("min_new_tokens", &Options::min_new_tokens)
      .def_rw("temperature", &Options::temperature)
      .def_rw("top_k", &Options::top_k)
      .def_rw("top_p", &Options::top_p)
      .def_rw("min_p", &Options::min_p)
      .def_rw("repetition_penalty", &Options::repetition_penalty)
      .def_rw("seed", &Options::seed)
      .def_rw("stop", &Options::stop)
      .def_rw("system", &Options::system)
      .def_rw("chat_template", &Options::chat_template)
      .def_rw("template_args", &Options::template_args)
      .def_rw("num_beams", &Options::num_beams)
      .def_rw("length_penalty", &Options::length_penalty);

  nb::class_<GenerationRequest>(module, "GenerationRequest")
      .def(
          "__init__",
          [](GenerationRequest* self, PythonPrompt prompt, const nb::list& images,
             Options options) {
            options.images = image_inputs(images);
            new (self) GenerationRequest{
                std::visit([](auto& value) { return Prompt(std::move(value)); }, prompt),
                std::move(options)};
          },
          "prompt"_a, "images"_a, "options"_a);

  using Result = GenerationResult;
  nb::class_<Result>(module, "GenerationResult")
      .def_ro("text", &Result::text)
      .def_ro("token_ids", &Result::token_ids)
      .def_ro("prompt_token_ids", &Result::prompt_token_ids)
      .def_prop_ro("finish_reason", [](const Result& it) { return to_string(it.finish_reason); })
      .def_ro("prefill_ms", &Result::prefill_ms)
      .def_ro("decode_ms", &Result::decode_ms)
      .def_ro("cached_tokens", &Result::cached_tokens);
}

}  // namespace

void bind_generation(nb::module_& module) {
  bind_values(module);

  nb::class_<Stream>(module, "Stream")
      .def("read", [](Stream& self) { return without_gil([&] { return self.read(); }); })
      .def("result", [](const Stream& self) { return self.generation->result(0); });

  nb::class_<Generator>(module, "TextGeneration")
      .def(
          "__init__",
          [](Generator* self, const Model& model) {
            new (self) Generator{as_task<TextGeneration>(model.bundle, model.tasks)};
          },
          "model"_a)
      .def(
          "generate",
          [](const Generator& self, const std::vector<GenerationRequest>& requests) {
            return without_gil([&] { return self.task->generate_batch(requests); });
          },
          "requests"_a)
      .def(
          "stream",
          [](const Generator& self, const GenerationRequest& request) {
            return Stream{self.task, without_gil([&] { return self.task->start({&request, 1}); })};
          },
          "request"_a)
      .def(
          "answer_logits",
          [](const Generator& self, const GenerationRequest& request,
             const std::vector<Token>& answer) {
            return to_numpy(without_gil([&] { return self.task->answer_logits(request, answer); }));
          },
          "request"_a, "answer"_a)
      .def(
          "logits",
          [](const Generator& self, const std::vector<Token>& tokens) {
            return to_numpy(without_gil([&] { return self.task->logits(tokens); }));
          },
          "tokens"_a);
}

}  // namespace trtmc::python
