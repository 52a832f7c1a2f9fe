// What can follow `is` in a template.

#include "access.h"
#include "builtins.h"
#include "operators.h"
#include "print.h"

namespace trtmc::jinja {
namespace {

template <Kind... Kinds>
bool is_any(const Value& self) {
  return (self.is(Kinds) || ...);
}

bool is_defined(const Value& self) { return !self.is(Kind::kUndefined); }

bool is_iterable(const Value& self) { return self.is_iterable() || self.is(Kind::kLoop); }

/// Whatever has a length and can be subscripted, which an undefined value claims too.
bool is_sequence(const Value& self) {
  return self.is_string() || self.is_indexed() || is_any<Kind::kDict, Kind::kUndefined>(self);
}

template <bool Truth>
bool is_exactly(const Value& self) {
  return self.is_same(Value::boolean(Truth));
}

template <bool Upper>
Value is_in_case(const Value& self, const Arguments& arguments) {
  return find_builtin(string_methods(), Upper ? "isupper" : "islower")(to_string(self), arguments);
}

bool leaves(const Value& self, const Value& divisor, std::int64_t rest) {
  return equal(arithmetic("%", self, divisor), Value::integer(rest));
}

template <int Rest>
bool has_parity(const Value& self) {
  return leaves(self, Value::integer(2), Rest);
}

Value is_divisible(const Value& self, const Arguments& arguments) {
  return Value::boolean(leaves(self, arguments.bind("num")[0].get(), 0));
}

Value is_same(const Value& self, const Arguments& arguments) {
  return Value::boolean(self.is_same(arguments.bind("other")[0].get()));
}

template <char... Symbol>
Value compared(const Value& self, const Arguments& arguments) {
  static constexpr char kSymbol[] = {Symbol..., '\0'};
  return Value::boolean(compare(kSymbol, self, arguments.bind("seq")[0].get()));
}

}  // namespace

Builtins tests() {
  using enum Kind;
  static constexpr Builtin kTests[] = {
      {"!=", compared<'!', '='>},
      {"<", compared<'<'>},
      {"<=", compared<'<', '='>},
      {"==", compared<'=', '='>},
      {">", compared<'>'>},
      {">=", compared<'>', '='>},
      {"boolean", nullary<is_any<kBool>>},
      {"callable", nullary<is_any<kFunction, kMacro, kLoop, kUndefined>>},
      {"defined", nullary<is_defined>},
      {"divisibleby", is_divisible},
      {"eq", compared<'=', '='>},
      {"equalto", compared<'=', '='>},
      {"even", nullary<has_parity<0>>},
      {"false", nullary<is_exactly<false>>},
      {"float", nullary<is_any<kFloat>>},
      {"ge", compared<'>', '='>},
      {"greaterthan", compared<'>'>},
      {"gt", compared<'>'>},
      {"in", compared<'i', 'n'>},
      {"integer", nullary<is_any<kInteger, kBigInteger>>},
      {"iterable", nullary<is_iterable>},
      {"le", compared<'<', '='>},
      {"lessthan", compared<'<'>},
      {"lower", is_in_case<false>},
      {"lt", compared<'<'>},
      {"mapping", nullary<is_any<kDict>>},
      {"ne", compared<'!', '='>},
      {"none", nullary<is_any<kNone>>},
      {"number", nullary<is_any<kBool, kInteger, kBigInteger, kFloat>>},
      {"odd", nullary<has_parity<1>>},
      {"sameas", is_same},
      {"sequence", nullary<is_sequence>},
      {"string", nullary<is_any<kString, kMarkup>>},
      {"true", nullary<is_exactly<true>>},
      {"undefined", nullary<is_any<kUndefined>>},
      {"upper", is_in_case<true>},
  };
  return kTests;
}

}  // namespace trtmc::jinja
