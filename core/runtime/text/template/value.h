#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "budget.h"

namespace trtmc::jinja {

/// The Python types that a template can tell apart. The order matters to the `is_...` predicates.
enum class Kind : std::uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kBigInteger,  // from JSON, beyond 64 bits: kept as digits, to print but not to compute with
  kString,
  kMarkup,  // a string marked `safe`, which escapes the HTML in whatever is added to it
  kList,
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kGenerator,
  kDict,
  kNamespace,
  kLoop,
  kMacro,
  kFunction,
};

class Value;
class Dict;
using Items = Vector<Value>;

/// A reference to a Python value. Only namespaces, generators and loops ever change.
class Value {
 public:
  Value() = default;  // None

  /// `name` is what was looked for, for the error if the value is used.
  static Value undefined(std::string_view name);
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value real(double value);
  static Value string(Text text, Kind kind = Kind::kString);
  static Value string(std::string_view text, Kind kind = Kind::kString);
  static Value sequence(Items items, Kind kind = Kind::kList);
  static Value dict(Dict entries);
  /// `nesting` is the greatest of the values that `payload` holds. Bounding it bounds the recursion
  /// of destructors.
  static Value object(Kind kind, std::shared_ptr<void> payload, int nesting = 0);

  Kind kind() const { return kind_; }
  int nesting() const { return nesting_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return within(Kind::kBool, Kind::kInteger); }
  bool is_number() const { return within(Kind::kBool, Kind::kFloat); }
  bool is_string() const { return within(Kind::kString, Kind::kMarkup); }
  bool is_indexed() const { return within(Kind::kList, Kind::kRange); }
  bool has_items() const { return within(Kind::kList, Kind::kItems); }
  bool is_iterable() const { return within(Kind::kString, Kind::kDict) || is(Kind::kUndefined); }
  bool is_same(const Value& other) const;
  std::string_view type_name() const;

  // These throw for a value of another kind.
  std::int64_t as_integer() const;
  double as_real() const;
  std::string_view as_string() const;
  const Items& as_items() const;
  const Dict& as_dict() const;
  [[noreturn]] void mismatch(std::string_view expected) const;

  /// Of a string, a big integer or an undefined name.
  std::string_view text() const { return payload<Characters>().text; }
  std::size_t code_points() const { return payload<Characters>().count; }
  /// A string of the same kind as this one.
  Value like(std::string_view text) const;

  template <class T>
  T& payload() const {
    return *static_cast<T*>(payload_.get());
  }

 private:
  struct Characters {
    Text text;
    std::size_t count;
  };

  bool within(Kind first, Kind last) const { return first <= kind_ && kind_ <= last; }

  Kind kind_ = Kind::kNone;
  int nesting_ = 0;
  std::int64_t bits_ = 0;
  std::shared_ptr<void> payload_;
};

/// Keeps the order of insertion, as Python's does.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Value* find(std::string_view key) const;
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value) { set(Value::string(key), std::move(value)); }

  std::size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::optional<std::size_t> position(std::string_view key) const;
  std::optional<std::size_t> position(const Value& key) const;

  Vector<Entry> entries_;
  /// The string keys, which point into `entries_`' shared strings.
  std::map<std::string_view, std::size_t, std::less<>,
           Counted<std::pair<const std::string_view, std::size_t>>>
      index_;
};

/// Gives the next item, or nothing at the end. The payload of a generator.
using Cursor = std::function<std::optional<Value>()>;

}  // namespace trtmc::jinja
