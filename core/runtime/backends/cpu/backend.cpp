#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/host_sampling.h"
#include "common/paged_decoder.h"
#include "cpu/host.h"
#include "cpu/session.h"
#include "trtmc/error.h"

namespace trtmc {
namespace {

int threads(const LoadOptions& options) {
  return options.threads > 0 ? options.threads : usable_cores();
}

class CpuEngine final : public Engine {
 public:
  CpuEngine(const Bundle& bundle, const std::string& name, const LoadOptions& options)
      : session_(bundle, name, threads(options)) {}

  const Limits& limits() const override { return session_.description().limits; }
  const std::vector<std::string>& inputs() const override {
    return session_.description().input_names;
  }

  std::vector<Array<float>> run(std::span<const NamedInput> inputs,
                                std::span<const std::string> outputs) override {
    const Description& description = session_.description();
    const Call call = description.bind(inputs);
    std::vector<Array<float>> results = description.allocate(outputs, call.sizes);
    std::vector<Session::Output> targets;
    targets.reserve(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      targets.push_back({description.output(outputs[i]), results[i].values.data()});
    }
    session_.run(call, targets);
    return results;
  }

 private:
  Session session_;
};

class HostPages final : public PageMemory {
 public:
  HostPages(std::int64_t page_bytes, float share)
      : bytes_(page_bytes),
        capacity_(static_cast<std::int64_t>(available_memory() * double{share}) / bytes_) {}

  std::int64_t capacity() const override { return capacity_; }
  std::int64_t idle_capacity() const override {
    return std::min(capacity_ / 4, kIdleBytes / bytes_);
  }

  Address allocate() override {
    // Zeroed, because attention multiplies whole vectors of keys, used or not.
    pages_.emplace_back(std::calloc(bytes_ + kCacheLine, 1));
    if (!pages_.back()) fail("out of memory for the cache; run fewer or shorter sequences at once");
    return (reinterpret_cast<Address>(pages_.back().get()) + kCacheLine - 1) / kCacheLine *
           kCacheLine;
  }

  void copy(Address to, Address from) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes_);
  }

 private:
  static constexpr std::size_t kCacheLine = 64;
  static constexpr std::int64_t kIdleBytes = 256 << 20;
  struct Free {
    void operator()(void* page) const { std::free(page); }
  };

  std::int64_t bytes_;
  std::int64_t capacity_;
  std::vector<std::unique_ptr<void, Free>> pages_;
};

class CpuDecoder final : public PagedDecoder {
 public:
  CpuDecoder(const Bundle& bundle, std::unique_ptr<Session> session,
             std::unique_ptr<Session> context, float cache_share)
      : PagedDecoder(bundle, session->description(),
                     std::make_unique<HostPages>(session->description().page_bytes(), cache_share)),
        session_(std::move(session)),
        context_(std::move(context)),
        logits_index_(session_->description().output("logits")) {}

 private:
  StepResult execute(const Step& step, const PackedStep& packed) override {
    const std::size_t width = vocabulary();
    logits_.resize(packed.call.sizes.outputs * width);
    const Session::Output target{logits_index_, logits_.data()};
    session_->run(packed.call, {&target, 1}, packed.pages);
    return sample_on_host(step, logits_, vocabulary());
  }

  void write_context(const Call& call, std::span<const PageMemory::Address> pages) override {
    context_->run(call, {}, pages);
  }

  std::unique_ptr<Session> session_;
  std::unique_ptr<Session> context_;
  std::size_t logits_index_;
  std::vector<float> logits_;
};

class CpuBackend final : public Backend {
  BackendStatus probe(const LoadOptions& options) const override {
    return {true, "ONNX Runtime " + ort::version() + " on " + std::to_string(threads(options)) +
                      " threads"};
  }

  std::unique_ptr<Engine> engine(const Bundle& bundle, const std::string& name,
                                 const LoadOptions& options) const override {
    return std::make_unique<CpuEngine>(bundle, name, options);
  }

  std::unique_ptr<Decoder> decoder(const Bundle& bundle, const std::string& name,
                                   const LoadOptions& options) const override {
    // The sessions come first, so that the cache's share is of the memory that the weights leave.
    auto session = std::make_unique<Session>(bundle, name, threads(options));
    std::unique_ptr<Session> context;
    if (!session->description().context_caches.empty()) {
      context = std::make_unique<Session>(bundle, name + ".context", threads(options));
    }
    return std::make_unique<CpuDecoder>(bundle, std::move(session), std::move(context),
                                        options.cache_share);
  }
};

}  // namespace
}  // namespace trtmc

const trtmc::Backend* trtmc_backend() {
  static const trtmc::CpuBackend backend;
  return &backend;
}
