#include "cuda/decoder.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/paged_decoder.h"
#include "cuda/executor.h"
#include "trtmc/generation/sampler.h"

namespace trtmc::cuda {
namespace {

class DevicePages final : public PageMemory {
 public:
  DevicePages(std::shared_ptr<const Device> device, std::int64_t page_bytes, double share)
      : device_(std::move(device)),
        bytes_(page_bytes),
        capacity_(static_cast<std::int64_t>(device_->free_bytes() * share) / bytes_) {}

  std::int64_t capacity() const override { return capacity_; }

  Address allocate() override {
    if (left_in_block_ == 0) {  // the driver is slow to allocate, so pages come in blocks
      const std::int64_t pages =
          std::clamp<std::int64_t>(kBlockBytes / bytes_, 1, capacity_ - made_);
      blocks_.push_back(device_->allocate(pages * bytes_, "the cache"));
      left_in_block_ = pages;
      made_ += pages;
    }
    return blocks_.back().address() + --left_in_block_ * bytes_;
  }

  void copy(Address to, Address from) override {
    const Device::Scope scope(*device_);
    check(driver().cuMemcpyDtoDAsync(to, from, bytes_, device_->stream()), "copying a cache page");
  }

 private:
  static constexpr std::int64_t kBlockBytes = 64 << 20;

  std::shared_ptr<const Device> device_;
  std::int64_t bytes_;
  std::int64_t capacity_;
  std::int64_t made_ = 0;
  std::int64_t left_in_block_ = 0;
  std::vector<Memory> blocks_;
};

/// A row of the plan's input `draws`.
struct Draw {
  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  float penalty = 1;
  std::int32_t top_k = 0;
  std::uint32_t key = 0;
  std::int32_t seen = -1;  // where its bits start in `tables`, in words
  std::int32_t allowed = -1;
};

/// A row of the plan's output `choices`.
struct Choice {
  Token token;
  float logprob;
};

class CudaDecoder final : public PagedDecoder {
 public:
  CudaDecoder(const Bundle& bundle, const Description& description,
              std::unique_ptr<Executor> executor, std::unique_ptr<Executor> context,
              float cache_share)
      : PagedDecoder(bundle, description,
                     std::make_unique<DevicePages>(executor->device(), description.page_bytes(),
                                                   cache_share)),
        ports_(description.inputs),
        executor_(std::move(executor)),
        context_(std::move(context)),
        choices_(executor_->device()->allocate_pinned(limits().step_outputs * sizeof(Choice))) {}

 private:
  StepResult execute(const Step& step, const PackedStep& packed) override {
    const Sizes sizes = padded(packed.call.sizes);
    Variables variables = variables_of(sizes);
    variables[kShaped] = step.logprobs ? 1 : 0;
    // `tables` holds the pages' addresses, and then the masks.
    tables_.resize(2 * packed.pages.size());
    std::memcpy(tables_.data(), packed.pages.data(), std::span(packed.pages).size_bytes());
    draws_.clear();
    for (const OutputRow& output : packed.outputs) add_draw(output, variables);
    draws_.resize(sizes.outputs);

    auto inputs = inputs_of(ports_, packed.call, sizes);
    inputs.push_back({std::as_bytes(std::span(draws_))});
    inputs.push_back({std::as_bytes(std::span(tables_))});
    executor_->enqueue(variables, inputs);

    StepResult result;
    const std::span choices(static_cast<Choice*>(choices_.get()), packed.outputs.size());
    executor_->download("choices", std::as_writable_bytes(choices));
    if (step.logits) {
      result.logits = {{std::ssize(choices), vocabulary()},
                       std::vector<float>(choices.size() * vocabulary())};
      executor_->download("logits", std::as_writable_bytes(std::span(result.logits.values)));
    }
    executor_->device()->synchronize();
    for (const Choice& choice : choices) {
      if (choice.token < 0) fail_invalid_logits();
      result.tokens.push_back(choice.token);
      if (step.logprobs) result.logprobs.push_back(choice.logprob);
    }
    return result;
  }

  void write_context(const Call& call, std::span<const PageMemory::Address> pages) override {
    auto inputs = inputs_of(context_description().inputs, call, call.sizes);
    inputs.push_back({std::as_bytes(pages)});
    executor_->device()->synchronize();  // it may still be reading pages that were released
    context_->enqueue(variables_of(call.sizes), inputs);
    context_->device()->synchronize();
  }

  /// Decoding takes one of a few batch sizes, so that a few graphs serve a batch that changes.
  /// The rows that it adds are zeros: sequences without tokens, which attention skips.
  Sizes padded(const Sizes& sizes) const {
    if (executor_->format() < 2 || sizes.longest > 1 || sizes.outputs != sizes.tokens) return sizes;
    const auto whole = static_cast<std::int32_t>(std::bit_ceil<std::uint32_t>(sizes.tokens));
    const std::int32_t unit = whole <= 32 ? whole : std::min(whole / 4, 64);
    const std::int32_t most = std::min(limits().step_sequences, limits().step_outputs);
    const std::int32_t rows = std::min((sizes.tokens + unit - 1) / unit * unit, most);
    return {.tokens = rows, .sequences = rows, .outputs = rows, .longest = 1};
  }

  void add_draw(const OutputRow& output, Variables& variables) {
    const Sequence& sequence = *output.sequence;
    const Sampling& sampling = sequence.sampling;
    Draw draw{.temperature = sampling.temperature,
              .top_p = sampling.top_p,
              .min_p = sampling.min_p,
              .penalty = sampling.repetition_penalty,
              .top_k = sampling.top_k < vocabulary() ? sampling.top_k : 0,
              .key = noise_key(sampling.seed, output.position)};
    if (draw.penalty != 1) {
      draw.seen = static_cast<std::int32_t>(tables_.size());
      tables_.resize(tables_.size() + (vocabulary() + 31) / 32);
      const auto known = std::min<std::size_t>(sequence.history.size(), output.position + 1);
      for (const Token token : sequence.history.first(known)) {
        if (token >= 0 && token < vocabulary())
          tables_[draw.seen + token / 32] |= 1U << (token % 32);
      }
    }
    if (!sequence.allowed.empty()) {
      draw.allowed = static_cast<std::int32_t>(tables_.size());
      tables_.insert(tables_.end(), sequence.allowed.begin(), sequence.allowed.end());
    }
    if (draw.temperature > 0 || draw.seen >= 0 || draw.allowed >= 0) variables[kShaped] = 1;
    if (draw.temperature > 0 && draw.top_k > 0) variables[kTopK] = 1;
    if (draw.temperature > 0 && draw.top_p < 1) variables[kTopP] = 1;
    draws_.push_back(draw);
  }

  std::vector<Port> ports_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Executor> context_;
  Owned<void*> choices_;
  std::vector<Draw> draws_;
  std::vector<std::uint32_t> tables_;
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(const Bundle& bundle, const std::string& graph,
                                      const LoadOptions& options) {
  const Description description(bundle, graph);
  using Names = std::vector<std::string>;
  auto executor =
      std::make_unique<Executor>(bundle, description, options.device, Names{"draws", "tables"});
  std::unique_ptr<Executor> context;
  if (!description.context_caches.empty()) {
    context = std::make_unique<Executor>(bundle, Description(bundle, graph + ".context"),
                                         options.device, Names{"tables"});
  }
  return std::make_unique<CudaDecoder>(bundle, description, std::move(executor), std::move(context),
                                       options.cache_share);
}

}  // namespace trtmc::cuda
