// An engine takes packed sequences. TensorRT gets them in groups, each padded to its longest.

#include <algorithm>
#include <numeric>

#include "tensorrt/padder.h"
#include "tensorrt/runner.h"
#include "trtmc/error.h"

namespace trtmc::tensorrt {
namespace {

class PaddedEngine final : public Engine {
 public:
  explicit PaddedEngine(Runner runner)
      : runner_(std::move(runner)),
        description_(runner_.network().description),
        padder_(runner_.network()) {}

  const Limits& limits() const override { return description_.limits; }
  const std::vector<std::string>& inputs() const override { return description_.input_names; }

  std::vector<Array<float>> run(std::span<const NamedInput> inputs,
                                std::span<const std::string> outputs) override {
    const Call call = description_.bind(inputs);
    if (!description_.context_caches.empty()) fail("this graph writes a context; open its decoder");
    std::vector<Array<float>> results = description_.allocate(outputs, call.sizes);
    packed_ = padder_.start(call);

    // The longest first, so that a group's sequences are alike.
    std::vector<std::int32_t> order(packed_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](auto i) { return packed_[i].count; });
    for (std::span rest(order); !rest.empty();) {
      const Padder::Group group = padder_.take(rest);
      rest = rest.subspan(group.members.size());
      runner_.enqueue(group.extent, padder_.pad(call, group));
      runner_.session().wait();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        unpad(description_.output(outputs[i]), group, results[i].values);
      }
    }
    return results;
  }

 private:
  void unpad(std::size_t output, const Padder::Group& group, std::vector<float>& to) {
    const Port& port = description_.outputs[output];
    const bool per_token = port.rows == &Sizes::tokens;
    const std::size_t width = port.elements({1, 1, 1});
    const std::size_t stride = per_token ? group.extent.rows * width : width;
    received_.resize(group.members.size() * stride);
    runner_.download(output, received_);
    runner_.session().wait();
    const float* from = received_.data();
    for (const std::int32_t member : group.members) {
      const auto [first, count] = per_token ? packed_[member] : Padder::Packed{member, 1};
      std::copy_n(from, count * width, &to[first * width]);
      from += stride;
    }
  }

  Runner runner_;
  const Description& description_;
  Padder padder_;
  std::span<const Padder::Packed> packed_;
  std::vector<float> received_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(Runner runner) {
  return std::make_unique<PaddedEngine>(std::move(runner));
}

}  // namespace trtmc::tensorrt
