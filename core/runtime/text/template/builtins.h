#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "value.h"

// The filters, tests, methods and global functions. The builder has the same names, and refuses a
// template that uses any other.
namespace trtmc::jinja {

/// One parameter of a call, and its value if the call gave one.
struct Argument {
  std::string_view name;
  std::optional<Value> given;

  /// For a required parameter.
  const Value& get() const;
  Value get(const Value& otherwise) const { return given.value_or(otherwise); }
  /// False by default.
  bool flag() const;
  /// Given, and not None.
  bool is_set() const { return given && !given->is(Kind::kNone); }
};

struct Arguments {
  Items positional;
  Dict keywords;

  /// Matches the arguments with the parameters as Python does, and refuses any left over.
  void match(std::span<Argument> parameters) const;

  template <class... Names>
  std::array<Argument, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Argument, sizeof...(Names)> parameters{Argument{names}...};
    match(parameters);
    return parameters;
  }

  int nesting() const;
};

/// `self` is the value before the `|`, the `is` or the dot, and None for a global function.
using Native = Value (*)(const Value& self, const Arguments& arguments);

struct Builtin {
  std::string_view name;
  Native call;
};

using Builtins = std::span<const Builtin>;

/// The payload of a function value.
struct Function {
  Native call;
  Value self;
};

Builtins scalar_filters();
Builtins sequence_filters();
Builtins tests();
Builtins globals();
Builtins string_methods();
Builtins list_methods();
Builtins dict_methods();
Builtins loop_methods();

/// Null for an unknown name.
Native find_builtin(Builtins builtins, std::string_view name);
Native find_filter(std::string_view name);

Value function(Native call, const Value& self = {});

/// What Python finds under `self.name`, for the types that have methods.
std::optional<Value> bind_method(const Value& self, std::string_view name);

/// Adapts a function that takes no arguments besides `self`.
template <auto Body>
Value nullary(const Value& self, const Arguments& arguments) {
  arguments.bind();
  if constexpr (std::is_same_v<decltype(Body(self)), bool>) {
    return Value::boolean(Body(self));
  } else {
    return Body(self);
  }
}

}  // namespace trtmc::jinja
