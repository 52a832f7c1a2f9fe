#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "builtins.h"

// The syntax tree and the section that stores it. docs/chat-templates.md describes the format.
namespace trtmc::jinja {

enum class Op : std::uint8_t {
  // Expressions
  kScalar,
  kString,
  kUndefined,
  kName,
  kAttribute,
  kItem,
  kSlice,
  kList,
  kTuple,
  kDict,
  kNot,
  kNegative,
  kPositive,
  kAnd,
  kOr,
  kChoice,
  kConcat,
  kArithmetic,
  kCompare,
  kCall,
  kFilter,
  kTest,
  kCapture,
  // Statements
  kBlock,
  kDeclare,
  kSet,
  kIf,
  kFor,
  kBreak,
  kContinue,
  kMacro,
  kWith,
  // Parts of the above
  kPair,
  kOperand,
  kKeyword,
  kSpread,
  kSpreadKeywords,
  kBranch,
  kParameter,
  kBinding,
  kVariable,
  kField,
  kUnpack,
};

/// Has the children that its `Form` asks for. It outlives every rendering, so it holds nothing that
/// is counted against one.
struct Node {
  Op op = Op::kScalar;
  std::string text;  // a name, a symbol or a string literal
  Value scalar;      // None, a bool or a number
  Native native = nullptr;
  std::vector<Node> children;
};

/// How a node is stored: `[tag, text if named, children...]`. Each letter is a role that a node can
/// play: expression, statement, block, target, argument, or a part (see syntax.cpp).
struct Form {
  std::string_view tag;
  Op op;
  char role;
  bool named;
  std::string_view children;
  char rest = 0;  // the role of any number of further children
};

std::span<const Form> forms();

struct Templates {
  std::map<std::string, std::string, std::less<>> variables;
  std::map<std::string, Node, std::less<>> trees;
};

Templates read_section(std::string_view section);

}  // namespace trtmc::jinja
