// trtmc.Linear(x, weight, bias?): Gemm with transB for a decoder. ONNX Runtime would copy each
// weight into a layout of its own at load, which doubles the memory and is slower for a few rows.

#include <algorithm>

#include "cpu/linear.h"
#include "cpu/operator.h"

namespace trtmc {
namespace {

using Index = std::int64_t;

// Beyond this many rows arithmetic is the limit, and ONNX Runtime's Gemm is better at it.
constexpr Index kFewRows = 16;
constexpr Index kLeastTaskElements = 1 << 17;

class Linear {
 public:
  Linear(const OperatorState& state, const ort::KernelInfo* info)
      : threads_(state.threads), info_(ort::make<ort::OwnedKernelInfo>(ort::CopyKernelInfo, info)) {
    ort::KernelInfo_GetInputCount(info, &inputs_);
    constexpr int kInteger = 1;
    constexpr int kGemmVersion = 13;
    const Index yes = 1;
    const Index no = 0;
    const auto attribute = [&](const char* name, const Index& value) {
      return ort::make<ort::OwnedAttribute>(ort::CreateOpAttr, name, &value, 1, kInteger);
    };
    constexpr int kFloat = 3;
    const float one = 1;
    const std::array owned{
        attribute("transA", no), attribute("transB", yes),
        ort::make<ort::OwnedAttribute>(ort::CreateOpAttr, "alpha", &one, 1, kFloat)};
    const std::array attributes{owned[0].get(), owned[1].get(), owned[2].get()};
    const char* type_name = "T";
    const ort::Type type = ort::Type::kFloat;
    gemm_ = ort::make<ort::OwnedOp>(
        ort::CreateOp, info_.get(), "Gemm", "", kGemmVersion, &type_name, &type, 1,
        attributes.data(), static_cast<int>(attributes.size()), static_cast<int>(inputs_), 1);
  }

  void compute(ort::KernelContext* context) const {
    const auto x = input<float>(context, 0);
    const auto weight = input<float>(context, 1, x.width);
    const auto bias = inputs_ > 2 ? input<float>(context, 2, weight.rows) : Matrix<const float>{};
    const auto out = output(context, x.rows, weight.rows);
    if (x.rows > kFewRows) {
      const std::array values{x.value, weight.value, bias.value};
      return ort::InvokeOp(context, gemm_.get(), values.data(), static_cast<int>(inputs_),
                           &out.value, 1);
    }
    const LinearJob job{x.rows,        x.width,     weight.rows, x.values,
                        weight.values, bias.values, out.values};
    const Index elements = weight.rows * weight.width;
    // Long runs of weights stream best; a few to each thread let a fast core help a slow one.
    const Index tasks =
        threads_ * std::clamp<Index>(elements / kLeastTaskElements / threads_, 1, 4);
    for_each(context, elements, tasks, [&](Index task) {
      multiply(job, job.outputs * task / tasks, job.outputs * (task + 1) / tasks);
    });
  }

 private:
  Index threads_;
  std::size_t inputs_ = 0;
  ort::OwnedKernelInfo info_;  // `gemm_` refers to it
  ort::OwnedOp gemm_;
};

}  // namespace

Operator linear_operator(OperatorState& state) {
  return make_operator<Linear>("Linear", std::vector(3, ort::Type::kFloat), 2, state);
}

}  // namespace trtmc
