#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "trtmc/bundle.h"

namespace trtmc {

/// The checkpoint's chat template, evaluated from the syntax tree that the builder stored. Safe to
/// share between threads.
class ChatTemplate {
 public:
  static constexpr std::string_view kSection = "chat_template";

  explicit ChatTemplate(const Bundle& bundle);
  /// From the contents of the section.
  explicit ChatTemplate(std::string_view section);

  /// As `apply_chat_template(tokenize=False)`. `messages` is a JSON array, and `arguments` is empty
  /// or a JSON object of further variables, such as `tools`. `add_generation_prompt` is true unless
  /// `arguments` sets it.
  std::string render(std::string_view messages, std::string_view arguments = {}) const;

 private:
  struct Program;
  std::shared_ptr<const Program> program_;
};

}  // namespace trtmc
