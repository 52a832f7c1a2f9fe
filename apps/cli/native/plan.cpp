#include "plan.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "console.h"
#include "encoding.h"
#include "output_file.h"

namespace trtmc::cli {
namespace {

// Reads nothing, since the arguments are checked by another process than the one that runs.
bool may_have_piped_input() {
  struct stat status{};
  if (::fstat(STDIN_FILENO, &status) != 0) return false;
  return S_ISREG(status.st_mode) ? status.st_size > 0 : !S_ISCHR(status.st_mode);
}

}  // namespace

std::vector<Item> items_of(const Arguments& arguments, std::string_view flag,
                           const Schema& schema) {
  std::vector<Item> items;
  for (std::string& text : arguments.texts(flag)) {
    Item item{.name = join(flag.substr(2), " ", items.size() + 1), .fields = schema.defaults};
    item.fields[std::string(schema.fields[0].name)] = std::move(text);
    items.push_back(std::move(item));
  }
  return items;
}

Plan plan_inputs(const Arguments& arguments, std::vector<Item> given, std::string_view remedy,
                 std::string_view flag) {
  Plan plan{.given = std::move(given), .paths = arguments.values(flag)};
  if (!plan.given.empty() && !plan.paths.empty()) {
    fail<UsageError>(flag, " and inputs in other flags exclude each other; keep one");
  }
  if (plan.given.empty() && plan.paths.empty()) {
    if (!may_have_piped_input()) fail<UsageError>("there is no input; add ", remedy);
    plan.paths = {"-"};
  }
  if (std::ranges::count(plan.paths, "-") > 1) fail<UsageError>(flag, " is - twice; keep one");
  for (const std::string& path : plan.paths) {
    refuse_url(path);
    // Among several, a missing file fails on its own.
    if (plan.paths.size() == 1 && path != "-" && ::access(path.c_str(), R_OK) != 0) {
      const int error = errno;
      fail("cannot read ", path, ": ", std::strerror(error), "; give a file or a folder");
    }
  }
  plan.has_json_flag = arguments.has("--json");
  plan.form = plan.has_json_flag ? Form::kJson : Form::kText;
  return plan;
}

void plan_output(const Arguments& arguments, Plan& plan, std::string_view suffixes) {
  const auto output = arguments.value("--output");
  if (!output) return;
  plan.output = *output;
  const std::string suffix = suffix_of(plan.output);
  if (is_among(suffix, ".jsonl .ndjson .json")) {
    plan.form = Form::kJson;
  } else if (is_among(suffix, suffixes)) {
    plan.form = suffix == ".npy" ? Form::kArray : Form::kText;
  } else {
    fail<UsageError>("--output is '", plan.output, "'; expected a name that ends in ",
                     suffixes.empty() ? "" : "one of ", ".jsonl", suffixes.empty() ? "" : " ",
                     suffixes);
  }
  std::vector<std::string> inputs = plan.paths;
  inputs.emplace_back(arguments.model());
  for (const std::string& path : arguments.values("--context-file")) inputs.push_back(path);
  check_output(plan.output, inputs);
}

Schema text_schema(bool with_pairs) {
  Schema schema{.fields = {{"text", "", true}}};
  if (with_pairs) schema.fields.push_back({"text_pair"});
  return schema;
}

Plan plan_texts(const Arguments& arguments, std::string_view suffixes) {
  Plan plan = plan_inputs(arguments, items_of(arguments, "--text", text_schema(false)),
                          "--text TEXT, once for each, or --input FILE");
  plan_output(arguments, plan, suffixes);
  return plan;
}

}  // namespace trtmc::cli
