#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

// Dates and times as people write them.

namespace trtmc::cli {

inline constexpr std::int64_t kDayMs = 86'400'000;

/// For dates such as 01/02/03. The others are the same in each.
enum class DateOrder : std::uint8_t { kDayFirst, kMonthFirst, kYearFirst };
inline constexpr std::array kDateOrders{DateOrder::kDayFirst, DateOrder::kMonthFirst,
                                        DateOrder::kYearFirst};

struct Moment {
  std::int64_t ms = 0;         ///< since 1970, on the local clock
  std::int64_t offset_ms = 0;  ///< of that clock from UTC
  bool operator==(const Moment&) const = default;
};

/// A day, week, month or quarter, which is taken at its start, and perhaps a time of day.
std::optional<Moment> parse_date(std::string_view cell, DateOrder order);
/// In any order.
bool is_date(std::string_view cell);
bool is_time_of_day(std::string_view cell);

}  // namespace trtmc::cli
