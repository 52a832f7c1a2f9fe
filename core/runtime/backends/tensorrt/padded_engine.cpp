// An engine takes packed sequences. TensorRT gets them in groups, each padded to its longest.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tensorrt/runner.h"

namespace trtmc::tensorrt {
namespace {

/// A row of the input `sequences`.
struct Packed {
  std::int32_t first;
  std::int32_t count;
};

std::size_t row_width(const Port& port) { return port.elements({1, 1, 1}); }

class PaddedEngine final : public Engine {
 public:
  explicit PaddedEngine(Runner runner)
      : runner_(std::move(runner)), description_(runner_.network().description) {
    const auto& inputs = description_.inputs;
    const auto table = std::ranges::find(inputs, "sequences", &Port::name);
    const auto has = [](const std::vector<Port>& ports, std::int32_t Sizes::* axis) {
      return std::ranges::count(ports, axis, &Port::rows) > 0;
    };
    table_ = table - inputs.begin();
    if (!description_.caches.empty()) return;  // `run` says to open it as a decoder
    if (table == inputs.end() || !table->is_int32() || table->rows != &Sizes::sequences ||
        table->row_shape != Shape{2} || has(inputs, &Sizes::outputs) ||
        has(description_.outputs, &Sizes::outputs)) {
      runner_.network().bundle.damaged("its graph is not over packed sequences");
    }
  }

  const Limits& limits() const override { return description_.limits; }
  const std::vector<std::string>& inputs() const override { return description_.input_names; }

  std::vector<Array<float>> run(std::span<const NamedInput> inputs,
                                std::span<const std::string> outputs) override {
    const Call call = description_.bind(inputs);
    std::vector<Array<float>> results = description_.allocate(outputs, call.sizes);
    packed_.resize(call.sizes.sequences);
    std::memcpy(packed_.data(), call.inputs[table_], std::span(packed_).size_bytes());

    // The longest first, so that a group's sequences are alike and its first sets its rows.
    std::vector<std::int32_t> order(packed_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](auto i) { return packed_[i].count; });
    for (std::span rest(order); !rest.empty();) {
      Extent extent{.rows = packed_[rest[0]].count};
      while (extent.sequences < std::ssize(rest) &&
             runner_.network().profile_for({extent.sequences + 1, extent.rows})) {
        ++extent.sequences;
      }
      const auto group = rest.first(extent.sequences);
      rest = rest.subspan(extent.sequences);
      runner_.enqueue(extent, pad(call, group, extent.rows));
      runner_.session().wait();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        unpad(description_.output(outputs[i]), group, extent.rows, results[i].values);
      }
    }
    return results;
  }

 private:
  // Padding repeats a sequence's last row. It then computes what that row does, and so cannot
  // overflow into a NaN that a mask would let through.
  std::vector<const void*> pad(const Call& call, std::span<const std::int32_t> group,
                               std::int32_t rows) {
    std::vector<const void*> inputs;
    padded_.resize(call.inputs.size());
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const Port& port = description_.inputs[i];
      std::vector<std::byte>& to = padded_[i];
      const auto append = [&, bytes = 4 * row_width(port)](const void* values, std::size_t row) {
        const auto* from = static_cast<const std::byte*>(values) + (row * bytes);
        to.insert(to.end(), from, from + bytes);
      };
      to.clear();
      for (std::int32_t member = 0; member < std::ssize(group); ++member) {
        const auto [first, count] = packed_[group[member]];
        if (i == table_) {
          const Packed moved{member * rows, count};
          append(&moved, 0);
        } else if (port.rows == &Sizes::sequences) {
          append(call.inputs[i], group[member]);
        } else {
          for (std::int32_t row = 0; row < rows; ++row) {
            append(call.inputs[i], first + std::min(row, count - 1));
          }
        }
      }
      inputs.push_back(to.data());
    }
    return inputs;
  }

  void unpad(std::size_t output, std::span<const std::int32_t> group, std::int32_t rows,
             std::vector<float>& to) {
    const Port& port = description_.outputs[output];
    const bool per_token = port.rows == &Sizes::tokens;
    const std::size_t width = row_width(port);
    const std::size_t stride = per_token ? rows * width : width;
    received_.resize(group.size() * stride);
    runner_.download(output, received_);
    runner_.session().wait();
    for (std::size_t member = 0; member < group.size(); ++member) {
      const auto [first, count] = per_token ? packed_[group[member]] : Packed{group[member], 1};
      std::copy_n(&received_[member * stride], count * width, &to[first * width]);
    }
  }

  Runner runner_;
  const Description& description_;
  std::size_t table_ = 0;  // the place of `sequences` among the inputs
  std::vector<Packed> packed_;
  std::vector<std::vector<std::byte>> padded_;
  std::vector<float> received_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(Runner runner) {
  return std::make_unique<PaddedEngine>(std::move(runner));
}

}  // namespace trtmc::tensorrt
