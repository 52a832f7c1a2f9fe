#pragma once

#include <deque>
#include <optional>
#include <string_view>

#include "value.h"

// Attributes, items, slices and iteration, as jinja2's sandbox gives them.
namespace trtmc::jinja {

bool has_length(const Value& value);
std::int64_t length(const Value& value);

/// `value.name`: Python's attribute if there is one, else the item.
Value attribute(const Value& value, std::string_view name);

/// `value[key]`: the item if there is one, else Python's attribute.
Value item(const Value& value, const Value& key);

/// The bounds are integers or None.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

Cursor iterate(const Value& value);
Items collect(const Value& value);

/// Lazy, always true and good for one pass. `nesting` is the greatest of what `next` holds.
Value generator(Cursor next, int nesting);

/// A dict's keys, values or items.
Value view(const Value& dict, Kind kind);

/// The payload of the `loop` variable. It reads ahead only when asked, because a loop's filter may
/// depend on what the body does.
class Loop {
 public:
  explicit Loop(Cursor next) : next_(std::move(next)) {}

  std::optional<Value> advance();
  std::optional<Value> field(std::string_view name);
  std::int64_t index() const { return index_; }
  bool changed(const Value& value);
  /// Drops every reference. A template can keep `loop` in a namespace for longer than it runs.
  void close() noexcept;

 private:
  bool read_ahead();

  Cursor next_;
  std::deque<Value, Counted<Value>> ahead_;
  std::optional<Value> previous_, current_, last_changed_;
  std::int64_t index_ = -1;
};

}  // namespace trtmc::jinja
