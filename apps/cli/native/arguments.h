#pragma once

#include <charconv>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/error.h"

namespace trtmc::cli {

struct Flag {
  std::string_view name;
  std::string_view value;  ///< its name in the help; empty for a switch, [X] if optional
  std::string_view help;
  bool repeats = false;
  /// Further words that name files are its values too, as a shell pattern gives them.
  bool takes_files = false;
};

class Arguments;
using Action = std::function<void(const Bundle&)>;

struct Command {
  std::string_view name;
  std::string_view summary;
  std::vector<std::string_view> tasks;  ///< the bundle must have one, if there are any
  std::string_view details;             ///< for the help, with examples
  std::vector<Flag> flags;
  /// Checks all that needs no bundle. It has no effects, since a build may come before the action.
  Action (*prepare)(const Arguments&) = nullptr;
};

/// The words after a command's name, checked against its flags.
class Arguments {
 public:
  /// `words` must outlive this.
  Arguments(const Command& command, std::span<const std::string_view> words);

  bool wants_help() const { return wants_help_; }
  std::string_view model() const { return words_[*model_]; }
  std::size_t model_index() const { return *model_; }
  /// The words that are flags of `trtmc build`, or their values.
  const std::vector<std::size_t>& build_indices() const { return build_indices_; }

  bool has(std::string_view flag) const { return value(flag).has_value(); }
  std::optional<std::string_view> value(std::string_view flag) const;
  std::vector<std::string> values(std::string_view flag) const;
  /// Every value of the flag. Each must be UTF-8.
  std::vector<std::string> texts(std::string_view flag) const;
  std::optional<std::string> text(std::string_view flag) const;
  /// The index of the flag's value among `choices`.
  std::optional<std::size_t> choice(std::string_view flag,
                                    std::initializer_list<std::string_view> choices) const;
  /// Throws if both are given.
  void exclude(std::string_view first, std::string_view second) const;

  template <class T>
  std::optional<T> integer(std::string_view flag, T low,
                           T high = std::numeric_limits<T>::max()) const {
    return parsed<T>(flag, "an integer from " + std::to_string(low) + " to " + std::to_string(high),
                     [&](T number) { return number >= low && number <= high; });
  }

  /// A finite number. `range` says in words what `accepts` tests.
  std::optional<float> number(std::string_view flag, const std::string& range,
                              bool (*accepts)(float)) const;

 private:
  struct Given {
    std::string_view flag;
    std::string_view value;
  };

  /// Reads the flag at `index`, and gives the index of its last word.
  std::size_t read_flag(const Command& command, std::size_t index);

  template <class T, class Test>
  std::optional<T> parsed(std::string_view flag, const std::string& expected, Test accepts) const {
    const auto word = value(flag);
    if (!word) return {};
    T number{};
    const auto [end, error] = std::from_chars(word->begin(), word->end(), number);
    if (error != std::errc() || end != word->end() || !accepts(number)) {
      fail<UsageError>(flag, " is '", *word, "'; expected ", expected);
    }
    return number;
  }

  std::span<const std::string_view> words_;
  std::vector<Given> given_;
  std::optional<std::size_t> model_;
  std::vector<std::size_t> build_indices_;
  bool wants_help_ = false;
};

std::string help_of(const Command& command);

}  // namespace trtmc::cli
