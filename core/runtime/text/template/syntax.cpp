#include "syntax.h"

#include <algorithm>

#include "json.h"
#include "operators.h"

namespace trtmc::jinja {
namespace {

constexpr std::int64_t kVersion = 1;

// Roles: e expression, s statement, b block, t target, a argument, p pair, o operand, r branch,
// m parameter, w binding, v variable.
constexpr Form kForms[] = {
    {"undefined", Op::kUndefined, 'e', true, ""},
    {"name", Op::kName, 'e', true, ""},
    {"attribute", Op::kAttribute, 'e', true, "e"},
    {"item", Op::kItem, 'e', false, "ee"},
    {"slice", Op::kSlice, 'e', false, "eeee"},
    {"list", Op::kList, 'e', false, "", 'e'},
    {"tuple", Op::kTuple, 'e', false, "", 'e'},
    {"dict", Op::kDict, 'e', false, "", 'p'},
    {"not", Op::kNot, 'e', false, "e"},
    {"negative", Op::kNegative, 'e', false, "e"},
    {"positive", Op::kPositive, 'e', false, "e"},
    {"and", Op::kAnd, 'e', false, "ee"},
    {"or", Op::kOr, 'e', false, "ee"},
    {"choice", Op::kChoice, 'e', false, "eee"},
    {"concat", Op::kConcat, 'e', false, "", 'e'},
    {"arithmetic", Op::kArithmetic, 'e', true, "ee"},
    {"compare", Op::kCompare, 'e', false, "eo", 'o'},
    {"call", Op::kCall, 'e', false, "e", 'a'},
    {"filter", Op::kFilter, 'e', true, "e", 'a'},
    {"test", Op::kTest, 'e', true, "e", 'a'},
    {"capture", Op::kCapture, 'e', false, "b"},
    {"block", Op::kBlock, 'b', false, "", 's'},
    {"declare", Op::kDeclare, 's', false, "", 'v'},
    {"set", Op::kSet, 's', false, "te"},
    {"if", Op::kIf, 's', false, "", 'r'},
    {"for", Op::kFor, 's', false, "teebb"},
    {"break", Op::kBreak, 's', false, ""},
    {"continue", Op::kContinue, 's', false, ""},
    {"macro", Op::kMacro, 's', true, "b", 'm'},
    {"with", Op::kWith, 's', false, "b", 'w'},
    {"pair", Op::kPair, 'p', false, "ee"},
    {"operand", Op::kOperand, 'o', true, "e"},
    {"keyword", Op::kKeyword, 'a', true, "e"},
    {"*", Op::kSpread, 'a', false, "e"},
    {"**", Op::kSpreadKeywords, 'a', false, "e"},
    {"branch", Op::kBranch, 'r', false, "eb"},
    {"parameter", Op::kParameter, 'm', true, "e"},
    {"binding", Op::kBinding, 'w', false, "te"},
    {"variable", Op::kVariable, 'v', true, ""},
    {"field", Op::kField, 't', true, "e"},
    {"unpack", Op::kUnpack, 't', false, "", 't'},
};

template <class... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
  fail("the bundle's chat template is damaged (", parts..., "); build the bundle again");
}

[[noreturn]] void unknown(std::string_view what, std::string_view name) {
  fail("the bundle's chat template uses the ", what, " '", name,
       "', which this runtime lacks; upgrade trtmc, or build the bundle again");
}

/// An expression also serves as an argument, and as a statement, which prints it.
bool fits(char role, char wanted) {
  return role == wanted || (role == 'e' && (wanted == 's' || wanted == 'a')) ||
         (role == 'v' && wanted == 't');
}

void resolve(Node& node) {
  if (node.op == Op::kFilter || node.op == Op::kTest) {
    const bool filter = node.op == Op::kFilter;
    node.native = filter ? find_filter(node.text) : find_builtin(tests(), node.text);
    if (node.native == nullptr) unknown(filter ? "filter" : "test", node.text);
  } else if ((node.op == Op::kArithmetic && std::ranges::count(kArithmetic, node.text) == 0) ||
             (node.op == Op::kOperand && std::ranges::count(kComparisons, node.text) == 0)) {
    unknown("operator", node.text);
  }
}

/// The JSON reader has bounded the depth.
Node read_node(const Value& stored, char role) {
  if (!stored.is(Kind::kList)) {
    if (fits('e', role)) {
      if (stored.is_string()) return {.op = Op::kString, .text = std::string(stored.text())};
      if (stored.is_number() || stored.is(Kind::kNone)) return {.scalar = stored};
    }
    damaged("a misplaced ", stored.type_name());
  }
  const Items& parts = stored.as_items();
  if (parts.empty() || !parts[0].is_string()) damaged("a node without a tag");
  const std::string_view tag = parts[0].text();
  const Form* form = std::ranges::find(kForms, tag, &Form::tag);
  if (form == std::end(kForms)) unknown("node", tag);
  const std::size_t first = form->named ? 2 : 1;
  const std::size_t needed = first + form->children.size();
  if (!fits(form->role, role)) damaged("a misplaced '", tag, "' node");
  if (parts.size() < needed || (parts.size() > needed && form->rest == 0) ||
      !parts[first - 1].is_string()) {
    damaged("a malformed '", tag, "' node");
  }
  Node node{.op = form->op, .text = std::string(form->named ? parts[1].text() : "")};
  node.children.reserve(parts.size() - first);
  for (std::size_t i = first; i < parts.size(); ++i) {
    node.children.push_back(
        read_node(parts[i], i < needed ? form->children[i - first] : form->rest));
  }
  resolve(node);
  return node;
}

const Value& member(const Value& object, std::string_view key, Kind kind) {
  const Value* found = object.is(Kind::kDict) ? object.as_dict().find(key) : nullptr;
  if (found == nullptr || !found->is(kind)) damaged("no valid '", key, "'");
  return *found;
}

}  // namespace

std::span<const Form> forms() { return kForms; }

Templates read_section(std::string_view section) {
  reset_budget(section.size());
  Value root;
  try {
    root = read_json(section);
  } catch (const JsonError& error) {
    damaged(error.what());
  }
  const std::int64_t version = member(root, "version", Kind::kInteger).as_integer();
  if (version != kVersion) {
    fail("the bundle's chat template has version ", version, " and this runtime reads version ",
         kVersion, "; upgrade trtmc, or build the bundle again");
  }
  Templates templates;
  const Value& variables = member(root, "variables", Kind::kDict);
  for (const auto& [name, value] : variables.as_dict()) {
    if (!value.is_string()) damaged("the variable '", name.text(), "' is not a string");
    templates.variables.emplace(name.text(), value.text());
  }
  for (const auto& [name, tree] : member(root, "templates", Kind::kDict).as_dict()) {
    templates.trees.emplace(name.text(), read_node(tree, 'b'));
  }
  if (templates.trees.empty()) damaged("no template");
  return templates;
}

}  // namespace trtmc::jinja
