// A stand-in for TensorRT under the real host code. ONNX Runtime runs the model that TensorRT was
// given, and each launch is held to TensorRT's rules. TRTMC_STAND_IN describes the machine:
// "<SM> <TensorRT's version> <free bytes>".

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>

#include "cpu/ort.h"
#include "tensorrt/session.h"
#include "trtmc/error.h"

namespace trtmc::tensorrt {
namespace {

struct Machine {
  int sm = 0;
  std::string version;
  std::size_t free_bytes = 0;
};

Machine machine() {
  const char* text = std::getenv("TRTMC_STAND_IN");
  std::istringstream words(text != nullptr ? text : "");
  Machine found;
  if (!(words >> found.sm >> found.version >> found.free_bytes)) fail("TRTMC_STAND_IN is not set");
  return found;
}

/// The size of each block of every session, by its address.
struct Blocks {
  std::mutex mutex;
  std::map<Address, std::size_t> sizes;
};

Blocks& blocks() {
  static auto* const shared = new Blocks;  // a session may outlive static destructors
  return *shared;
}

class OnnxSession final : public Session {
 public:
  explicit OnnxSession(const Network& network) : network_(network) {}
  OnnxSession(const OnnxSession&) = delete;
  OnnxSession& operator=(const OnnxSession&) = delete;
  ~OnnxSession() override {
    const std::scoped_lock lock(blocks().mutex);
    for (const auto& [address, block] : owned_) blocks().sizes.erase(address);
  }

  std::size_t free_bytes() const override { return machine().free_bytes; }

  // New memory holds NaN, so that relying on what was never written fails a test.
  Address allocate(std::size_t bytes, const char* /*purpose*/) override {
    std::vector<unsigned char> block(bytes + kAlignment, 0xff);
    const Address address = (reinterpret_cast<Address>(block.data()) / kAlignment + 1) * kAlignment;
    owned_[address] = std::move(block);
    const std::scoped_lock lock(blocks().mutex);
    blocks().sizes[address] = bytes;
    return address;
  }

  void clear(Address to, std::size_t bytes) override { std::memset(host(to, bytes), 0, bytes); }
  void copy(Address to, Address from, std::size_t bytes) override {
    std::memcpy(host(to, bytes), host(from, bytes), bytes);
  }
  void upload(Address to, std::span<const std::byte> from) override {
    std::memcpy(host(to, from.size()), from.data(), from.size());
  }
  // What is downloaded arrives only with `wait`.
  void download(std::span<std::byte> to, Address from) override {
    std::ranges::fill(to, std::byte{0xff});
    downloads_.emplace_back(to, host(from, to.size()));
  }
  void wait() override {
    for (const auto& [to, from] : downloads_) std::memcpy(to.data(), from, to.size());
    downloads_.clear();
    running_ = false;
  }

  void enqueue(const Launch& launch) override {
    check_rules(launch);
    if (!session_) load();
    std::vector<ort::OwnedValue> owned;
    std::vector<const char*> names[2];  // outputs, inputs
    std::vector<ort::Value*> values[2];
    for (std::size_t i = 0; i < network_.tensors.size(); ++i) {
      const Tensor& tensor = network_.tensors[i];
      const Shape shape = tensor.shape(launch.extent);
      const std::size_t bytes = tensor.bytes(launch.extent);
      if (tensor.dtype.ends_with("16")) fail("the stand-in runs only fp32");
      owned.push_back(ort::make<ort::OwnedValue>(ort::CreateTensorWithDataAsOrtValue, memory_.get(),
                                                 host(launch.addresses[i], bytes), bytes,
                                                 shape.data(), shape.size(),
                                                 tensor.dtype == "int32"   ? ort::Type::kInt32
                                                 : tensor.dtype == "uint8" ? ort::Type::kUint8
                                                                           : ort::Type::kFloat));
      names[tensor.input ? 1 : 0].push_back(tensor.name.c_str());
      values[tensor.input ? 1 : 0].push_back(owned.back().get());
    }
    // Its TensorScatter refuses to write past the end, where TensorRT's would drop the rows.
    ort::Run(session_.get(), nullptr, names[1].data(), values[1].data(), names[1].size(),
             names[0].data(), names[0].size(), values[0].data());
    running_ = true;
  }

 private:
  void check_rules(const Launch& launch) const {
    if (running_) fail("a launch was bound before the last one was waited for");
    const Extent& most = network_.profiles.at(launch.profile);
    const auto& [sequences, rows, outputs] = launch.extent;
    if (std::min({sequences, rows, outputs}) < 1 || sequences > most.sequences ||
        rows > most.rows || outputs > most.outputs) {
      fail("a launch is outside its profile");
    }
    if (network_.description.limits.fixed_length && rows != most.rows) {
      fail("a launch changes an axis that is fixed");
    }
    std::map<std::string, Address> bound;
    for (std::size_t i = 0; i < network_.tensors.size(); ++i) {
      const Tensor& tensor = network_.tensors[i];
      const Address address = bound[tensor.name] = launch.addresses.at(i);
      if (address % kAlignment != 0) fail(tensor.name, " is not aligned");
      if (!tensor.alias.empty() && bound.at(tensor.alias) != address) {
        fail(tensor.name, " is not updated in place");
      }
    }
  }

  static void* host(Address address, std::size_t bytes) {
    const std::scoped_lock lock(blocks().mutex);
    auto block = blocks().sizes.upper_bound(address);
    if (block == blocks().sizes.begin()) fail("an address was never allocated");
    --block;
    if (address + bytes > block->first + block->second) fail("a tensor overruns its memory");
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void load() {
    static ort::Env* const env = [] {
      ort::Env* made = nullptr;
      ort::CreateEnv(4, "trtmc", &made);
      ort::DisableTelemetryEvents(made);
      return made;
    }();
    memory_ = ort::make<ort::OwnedMemoryInfo>(ort::CreateCpuMemoryInfo, 0, 0);
    const auto options = ort::make<ort::OwnedSessionOptions>(ort::CreateSessionOptions);
    ort::SetIntraOpNumThreads(options.get(), 1);
    const std::string_view weights = network_.bundle.text(network_.graph + ".weights");
    const char* name = "weights";
    const char* data = weights.data();
    const std::size_t size = weights.size();
    ort::AddExternalInitializersFromFilesInMemory(options.get(), &name, &data, &size, 1);
    const std::string_view model = network_.bundle.text(network_.graph + ".onnx");
    session_ = ort::make<ort::OwnedSession>(ort::CreateSessionFromArray, env, model.data(),
                                            model.size(), options.get());
  }

  const Network& network_;
  std::map<Address, std::vector<unsigned char>> owned_;
  std::vector<std::pair<std::span<std::byte>, const void*>> downloads_;
  bool running_ = false;
  ort::OwnedMemoryInfo memory_;
  ort::OwnedSession session_;
};

class StandIn final : public Product {
  std::string title() const override { return "TensorRT's stand-in"; }
  std::string version() const override { return machine().version; }
  cuda::Device::Identity identify(int /*ordinal*/) const override {
    return {.name = "CPU", .sm = machine().sm};
  }
  std::unique_ptr<Session> deserialise(const Network& network,
                                       const cuda::Device::Identity& /*gpu*/) const override {
    return std::make_unique<OnnxSession>(network);
  }
};

}  // namespace
}  // namespace trtmc::tensorrt

const trtmc::Backend* trtmc_backend() {
  static const trtmc::tensorrt::StandIn backend;
  return &backend;
}
