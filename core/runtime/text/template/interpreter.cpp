#include "interpreter.h"

#include "access.h"
#include "operators.h"
#include "print.h"

namespace trtmc::jinja {
namespace {

/// The variables of the template, or of one turn of a loop, macro call, `with` or captured block.
struct Scope {
  std::shared_ptr<const Scope> parent;
  std::map<std::string_view, Value, std::less<>, Counted<std::pair<const std::string_view, Value>>>
      variables;
};

using ScopePtr = std::shared_ptr<Scope>;

ScopePtr inside(const ScopePtr& parent) { return share<Scope>(Scope{parent}); }

/// The payload of a macro value.
struct Macro {
  const Node* node;
  ScopePtr scope;
};

enum class Flow : std::uint8_t { kNext, kBreak, kContinue };

std::span<const Node> after_first(const Node& node) { return std::span(node.children).subspan(1); }

// The helpers of `evaluate` and `execute` are not inlined, so that each level of recursion takes
// only the stack that its own kind of node needs.
class Interpreter {
 public:
  explicit Interpreter(const Dict& variables) : variables_(variables) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// Namespaces and the scopes of macros can form cycles and long chains. Keeping them all until
  /// now and emptying each in turn frees them without a leak or a deep recursion.
  ~Interpreter() {
    for (const Value& space : namespaces_) space.payload<Dict>() = Dict();
    for (const ScopePtr& scope : closures_) scope->variables.clear();
  }

  Text render(const Node& block, const ScopePtr& scope) {
    Text text;
    execute(block, scope, text);
    return text;
  }

 private:
  Flow execute(const Node& node, const ScopePtr& scope, Text& out) {
    const Descent descent;
    switch (node.op) {
      case Op::kBlock:
        for (const Node& statement : node.children) {
          if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
      case Op::kIf:
        for (const Node& branch : node.children) {
          if (holds(branch.children[0], scope)) return execute(branch.children[1], scope, out);
        }
        return Flow::kNext;
      case Op::kFor:
        return run_loop(node, scope, out);
      case Op::kWith:
        return run_with(node, scope, out);
      case Op::kBreak:
        return Flow::kBreak;
      case Op::kContinue:
        return Flow::kContinue;
      case Op::kSet:
        assign(node.children[0], evaluate(node.children[1], scope), scope);
        return Flow::kNext;
      case Op::kDeclare:
      case Op::kMacro:
        define(node, scope);
        return Flow::kNext;
      default:
        append_str(out, evaluate(node, scope));
        if (out.size() > kMaxOutput) {
          fail("the chat template writes more than the limit of ", kMaxOutput >> 20,
               " MiB; shorten the conversation");
        }
        return Flow::kNext;
    }
  }

  [[gnu::noinline]] void define(const Node& node, const ScopePtr& scope) {
    if (node.op == Op::kDeclare) {
      for (const Node& name : node.children) assign(name, Value::undefined(name.text), scope);
      return;
    }
    scan(node.text.size());
    closures_.push_back(scope);
    scope->variables[node.text] = Value::object(Kind::kMacro, share<Macro>(Macro{&node, scope}));
  }

  [[gnu::noinline]] void assign(const Node& target, const Value& value, const ScopePtr& scope) {
    const Descent descent;
    scan(target.text.size());
    if (target.op == Op::kVariable) {
      scope->variables[target.text] = value;
    } else if (target.op == Op::kField) {
      const Value space = evaluate(target.children[0], scope);
      if (!space.is(Kind::kNamespace)) space.mismatch("a namespace to assign to");
      space.payload<Dict>().set(target.text, value);
    } else {
      const Items parts = collect(value);
      if (parts.size() != target.children.size()) {
        fault(parts.size(), " values are unpacked into ", target.children.size(), " variables");
      }
      for (std::size_t i = 0; i < parts.size(); ++i) assign(target.children[i], parts[i], scope);
    }
  }

  [[gnu::noinline]] Flow run_with(const Node& node, const ScopePtr& scope, Text& out) {
    const ScopePtr inner = inside(scope);
    for (const Node& binding : after_first(node)) {
      assign(binding.children[0], evaluate(binding.children[1], scope), inner);
    }
    return execute(node.children[0], inner, out);
  }

  /// The items of a `for` node that pass its filter.
  Cursor loop_items(const Node& node, const ScopePtr& scope) {
    Cursor next = iterate(evaluate(node.children[1], scope));
    const Node& filter = node.children[2];
    if (filter.op == Op::kScalar && truth(filter.scalar)) return next;
    return [this, &node, &filter, scope, next = std::move(next)]() -> std::optional<Value> {
      const Descent descent;
      while (auto value = next()) {
        const ScopePtr inner = inside(scope);
        assign(node.children[0], *value, inner);
        if (holds(filter, inner)) return value;
      }
      return std::nullopt;
    };
  }

  [[gnu::noinline]] Flow run_loop(const Node& node, const ScopePtr& scope, Text& out) {
    const Value variable = Value::object(Kind::kLoop, share<Loop>(loop_items(node, scope)));
    const auto close = [](Loop* loop) { loop->close(); };
    const std::unique_ptr<Loop, decltype(close)> loop(&variable.payload<Loop>());
    bool completed = false;  // jinja2 runs `else` unless some turn reached the end of the body
    while (const auto value = loop->advance()) {
      const ScopePtr inner = inside(scope);
      inner->variables["loop"] = variable;
      assign(node.children[0], *value, inner);
      const Flow flow = execute(node.children[3], inner, out);
      if (flow == Flow::kBreak) break;
      completed = completed || flow == Flow::kNext;
    }
    return completed ? Flow::kNext : execute(node.children[4], inside(scope), out);
  }

  [[gnu::noinline]] bool holds(const Node& node, const ScopePtr& scope) {
    return truth(evaluate(node, scope));
  }

  Value evaluate(const Node& node, const ScopePtr& scope) {
    const Descent descent;
    if (node.text.size() > 64) scan(node.text.size());
    const std::vector<Node>& children = node.children;
    switch (node.op) {
      case Op::kScalar:
        return node.scalar;
      case Op::kString:
        return Value::string(node.text);
      case Op::kUndefined:
        return Value::undefined(node.text);
      case Op::kName:
        return look_up(node.text, *scope);
      case Op::kNot:
        return Value::boolean(!holds(children[0], scope));
      case Op::kChoice:
        return evaluate(children[holds(children[0], scope) ? 1 : 2], scope);
      case Op::kCapture:
        return Value::string(render(children[0], inside(scope)));
      case Op::kList:
      case Op::kTuple:
      case Op::kDict:
      case Op::kConcat:
        return gather(node, scope);
      default:
        return apply(node, evaluate(children[0], scope), scope);
    }
  }

  /// The expressions that start from the value of their first child.
  [[gnu::noinline]] Value apply(const Node& node, Value first, const ScopePtr& scope) {
    const auto child = [&](std::size_t index) { return evaluate(node.children[index], scope); };
    switch (node.op) {
      case Op::kAttribute:
        return attribute(first, node.text);
      case Op::kItem:
        return item(first, child(1));
      case Op::kSlice: {
        const std::array bounds{child(1), child(2), child(3)};
        return slice(first, bounds[0], bounds[1], bounds[2]);
      }
      case Op::kNegative:
        return negate(first);
      case Op::kPositive:
        return first.is_integer() ? Value::integer(first.as_integer())
                                  : Value::real(first.as_real());
      case Op::kAnd:
      case Op::kOr:
        return truth(first) == (node.op == Op::kAnd) ? child(1) : first;
      case Op::kArithmetic:
        return arithmetic(node.text, first, child(1));
      case Op::kCompare:
        for (const Node& operand : after_first(node)) {
          Value second = evaluate(operand.children[0], scope);
          if (!compare(operand.text, first, second)) return Value::boolean(false);
          first = std::move(second);
        }
        return Value::boolean(true);
      default:
        return call(node, first, scope);
    }
  }

  [[gnu::noinline]] Value look_up(std::string_view name, const Scope& innermost) const {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent.get()) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
      scan(name.size());
    }
    if (const Value* found = variables_.find(name)) return *found;
    const Native global = find_builtin(globals(), name);
    return global != nullptr ? function(global) : Value::undefined(name);
  }

  [[gnu::noinline]] Value gather(const Node& node, const ScopePtr& scope) {
    if (node.op == Op::kDict) {
      Dict entries;
      for (const Node& pair : node.children) {
        const Value key = evaluate(pair.children[0], scope);
        entries.set(key, evaluate(pair.children[1], scope));
      }
      return Value::dict(std::move(entries));
    }
    Items items;
    for (const Node& child : node.children) items.push_back(evaluate(child, scope));
    if (node.op != Op::kConcat) {
      return Value::sequence(std::move(items), node.op == Op::kList ? Kind::kList : Kind::kTuple);
    }
    Text text;
    for (const Value& part : items) append_str(text, part);
    return Value::string(std::move(text));
  }

  [[gnu::noinline]] void add_argument(Arguments& arguments, const Node& node,
                                      const ScopePtr& scope) {
    const auto add_keyword = [&](std::string_view name, const Value& value) {
      if (arguments.keywords.find(name) != nullptr)
        fault("a call repeats the argument '", name, "'");
      arguments.keywords.set(name, value);
    };
    if (node.op == Op::kKeyword) {
      add_keyword(node.text, evaluate(node.children[0], scope));
    } else if (node.op == Op::kSpreadKeywords) {
      const Value entries = evaluate(node.children[0], scope);
      for (const auto& [key, value] : entries.as_dict()) add_keyword(key.as_string(), value);
    } else if (node.op == Op::kSpread) {
      const Items items = collect(evaluate(node.children[0], scope));
      arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
    } else {
      arguments.positional.push_back(evaluate(node, scope));
    }
  }

  /// A filter or a test of `first`, or a call of it.
  [[gnu::noinline]] Value call(const Node& node, const Value& first, const ScopePtr& scope) {
    Arguments arguments;
    for (const Node& argument : after_first(node)) add_argument(arguments, argument, scope);
    if (node.op != Op::kCall) return node.native(first, arguments);
    if (first.is(Kind::kMacro)) return call_macro(first.payload<Macro>(), arguments);
    if (!first.is(Kind::kFunction)) first.mismatch("a function or a macro");
    const Function& callee = first.payload<Function>();
    Value result = callee.call(callee.self, arguments);
    const bool is_global = callee.self.is(Kind::kNone);
    if (is_global && result.is(Kind::kNamespace)) namespaces_.push_back(result);
    return result;
  }

  [[gnu::noinline]] Value call_macro(const Macro& macro, const Arguments& arguments) {
    const std::span<const Node> declared = after_first(*macro.node);
    Vector<Argument> parameters;
    for (const Node& parameter : declared) parameters.push_back({parameter.text});
    arguments.match(parameters);
    // A default sees every given argument, and the defaults before it.
    const ScopePtr scope = inside(macro.scope);
    for (const auto& [name, given] : parameters) {
      scan(name.size());
      scope->variables[name] = given ? *given : Value::undefined(name);
    }
    for (std::size_t i = 0; i < declared.size(); ++i) {
      if (parameters[i].given) continue;
      scope->variables[parameters[i].name] = evaluate(declared[i].children[0], scope);
    }
    return Value::string(render(macro.node->children[0], scope));
  }

  const Dict& variables_;
  Items namespaces_;
  Vector<ScopePtr> closures_;
};

}  // namespace

Text interpret(const Node& block, const Dict& variables) {
  return Interpreter(variables).render(block, inside(nullptr));
}

}  // namespace trtmc::jinja
