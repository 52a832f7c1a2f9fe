#pragma once

#include <string_view>

#include "value.h"

// Python's operators.
namespace trtmc::jinja {

inline constexpr std::string_view kArithmetic[] = {"+", "-", "*", "/", "//", "%", "**"};
inline constexpr std::string_view kComparisons[] = {
    "==", "!=", "<", "<=", ">", ">=", "in", "not in"};

bool truth(const Value& value);
bool is_hashable(const Value& value);
bool equal(const Value& left, const Value& right);

/// `symbol` is one of `kComparisons`.
bool compare(std::string_view symbol, const Value& left, const Value& right);

/// `symbol` is one of `kArithmetic`.
Value arithmetic(std::string_view symbol, const Value& left, const Value& right);

Value negate(const Value& value);

/// Rounds towards zero.
std::int64_t truncate(double value);

}  // namespace trtmc::jinja
