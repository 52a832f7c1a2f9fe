#include "builtins.h"

#include <algorithm>

#include "operators.h"

namespace trtmc::jinja {
namespace {

// Python has these methods too. Their names matter because `value.name` prefers a method to a key,
// and templates test attributes such as `format` on values of any type.
constexpr std::string_view kOtherStringMethods[] = {
    "casefold",  "center",       "encode",    "expandtabs",  "format_map", "isascii",
    "isdecimal", "isidentifier", "isnumeric", "isprintable", "istitle",    "ljust",
    "maketrans", "rindex",       "rjust",     "swapcase",    "translate",  "zfill"};
/// The sandbox makes these undefined.
constexpr std::string_view kDictMutators[] = {"clear", "pop", "popitem", "setdefault", "update"};

Value unsupported_method(const Value& self, const Arguments& /*arguments*/) {
  fault("the method '", self.text(), "' is not supported");
}

}  // namespace

const Value& Argument::get() const {
  if (!given) fault("a call lacks the argument '", name, "'");
  return *given;
}

bool Argument::flag() const { return given && truth(*given); }

void Arguments::match(std::span<Argument> parameters) const {
  if (positional.size() > parameters.size()) {
    fault("a call has ", positional.size(), " arguments and takes at most ", parameters.size());
  }
  for (std::size_t i = 0; i < positional.size(); ++i) parameters[i].given = positional[i];
  for (const auto& [key, value] : keywords) {
    spend(parameters.size() * (1 + key.text().size() / 64));
    const auto found = std::ranges::find(parameters, key.text(), &Argument::name);
    if (found == parameters.end() || found->given) {
      fault("a call has the unexpected or repeated argument '", key.text(), "'");
    }
    found->given = value;
  }
}

int Arguments::nesting() const {
  int deepest = 0;
  for (const Value& value : positional) deepest = std::max(deepest, value.nesting());
  for (const auto& [key, value] : keywords) deepest = std::max(deepest, value.nesting());
  return deepest;
}

Native find_builtin(Builtins builtins, std::string_view name) {
  const auto found = std::ranges::find(builtins, name, &Builtin::name);
  return found == builtins.end() ? nullptr : found->call;
}

Native find_filter(std::string_view name) {
  const Native found = find_builtin(scalar_filters(), name);
  return found != nullptr ? found : find_builtin(sequence_filters(), name);
}

Value function(Native call, const Value& self) {
  return Value::object(Kind::kFunction, share<Function>(Function{call, self}), self.nesting());
}

std::optional<Value> bind_method(const Value& self, std::string_view name) {
  const Builtins methods = self.is_string()       ? string_methods()
                           : self.is_indexed()    ? list_methods()
                           : self.is(Kind::kDict) ? dict_methods()
                           : self.is(Kind::kLoop) ? loop_methods()
                                                  : Builtins();
  if (name == "copy" && self.is_indexed() && !self.is(Kind::kList)) return std::nullopt;
  if (const Native found = find_builtin(methods, name)) return function(found, self);
  if (self.is(Kind::kDict) && std::ranges::count(kDictMutators, name) != 0) {
    return Value::undefined(name);
  }
  if (self.is_string() && std::ranges::count(kOtherStringMethods, name) != 0) {
    return function(unsupported_method, Value::string(name));
  }
  return std::nullopt;
}

}  // namespace trtmc::jinja
