#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "trtmc/bundle.h"

namespace trtmc::cuda {

inline constexpr int kPlanFormat = 1;

/// Everything that decides a call's launches: its `Sizes`, and which sampling passes it needs.
enum Variable : std::uint8_t {
  kTokens,
  kSequences,
  kOutputs,
  kLongest,
  kShaped,
  kTopK,
  kTopP,
  kVariables
};
using Variables = std::array<std::int32_t, kVariables>;

struct Expression {
  enum class Kind : std::uint8_t {
    kNumber,
    kVariable,
    kAdd,
    kMul,
    kCeilDiv,
    kMin,
    kAtMost,
    kAbove
  };

  Kind kind = Kind::kNumber;
  std::int64_t value = 0;  ///< a number, or a Variable
  std::vector<Expression> operands;

  std::int64_t operator()(const Variables& variables) const;
};

/// The section `<graph>.plan`.
struct Plan {
  struct Kernel {
    std::string entry;
    std::string_view cubin;
    unsigned threads = 0;
    unsigned shared_bytes = 0;
    std::size_t parameters = 0;  ///< those after a launch's arguments are null
  };

  struct Argument {
    enum class Base : std::uint8_t { kNone, kWeights, kArena, kInput };
    Base base = Base::kNone;
    std::size_t input = 0;  ///< index into the names that the plan was read with
    Expression value;       ///< the argument itself, or bytes from the base
  };

  struct Launch {
    std::size_t kernel = 0;
    Expression when;
    std::vector<Expression> grid;
    std::vector<Argument> arguments;
  };

  Plan(const Bundle& bundle, const std::string& graph, const std::vector<std::string>& inputs);

  int sm = 0;
  bool dependent_launch = false;
  std::size_t arena_bytes = 0;
  std::map<std::string, std::size_t> outputs;  ///< offsets in the arena
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
};

}  // namespace trtmc::cuda
