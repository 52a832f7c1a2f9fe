#pragma once

#include "arguments.h"
#include "item.h"

namespace trtmc::cli {

inline constexpr Flag kTextFlag{"--text", "TEXT", "a text; repeatable", true};
inline constexpr Flag kImageFlag{"--image", "FILE", "an image; repeatable", true, true};
inline constexpr Flag kInputFlag{"--input", "PATH",
                                 "a file of inputs, a folder, or - for standard input; repeatable",
                                 true, true};
inline constexpr Flag kLinesOutputFlag{"--output", "FILE", "write the results to a .jsonl file"};
inline constexpr Flag kArrayOutputFlag{"--output", "FILE",
                                       "write the results to a .jsonl or .npy file"};
inline constexpr Flag kJsonLinesFlag{"--json", "", "print a line of JSON for each input"};
inline constexpr Flag kEitherJsonFlag{"--json", "",
                                      "print one JSON object; with --input, a line each"};

/// What a result is written as.
enum class Form : std::uint8_t { kText, kJson, kArray };

/// Where a command's inputs come from and where its results go, as its flags say.
struct Plan {
  std::vector<Item> given;
  std::vector<std::string> paths;
  std::string output;  ///< empty for standard output
  Form form = Form::kText;
  bool has_json_flag = false;
  bool has_headings = true;  ///< text results follow the names of their inputs

  /// Whether all inputs are values of flags, and the results are printed.
  bool is_inline() const { return paths.empty() && output.empty(); }
};

/// An input for each value of `flag`, which becomes the schema's first field.
std::vector<Item> items_of(const Arguments& arguments, std::string_view flag, const Schema& schema);

/// The inputs are `given`, or the paths of `flag`, or else piped. `remedy` says how to give one.
Plan plan_inputs(const Arguments& arguments, std::vector<Item> given, std::string_view remedy,
                 std::string_view flag = "--input");
/// Reads --output, whose name may end in .jsonl, .json or one of `suffixes`.
void plan_output(const Arguments& arguments, Plan& plan, std::string_view suffixes = "");

/// Both, for a command that takes --text.
Plan plan_texts(const Arguments& arguments, std::string_view suffixes = "");
Schema text_schema(bool with_pairs);

}  // namespace trtmc::cli
