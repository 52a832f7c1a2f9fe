// The session on the NvInfer API. The headers decide the product: TensorRT or TensorRT-RTX.

#include <NvInferRuntime.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "tensorrt/library.h"
#include "tensorrt/session.h"
#include "trtmc/error.h"

namespace trtmc::tensorrt {
namespace {

namespace nv = nvinfer1;
using cuda::check;
using cuda::Device;
using cuda::driver;

#ifdef TRT_MAJOR_RTX
constexpr const char* kTitle = "TensorRT-RTX";
constexpr LibraryName kLibrary{"TRTMC_TENSORRT_RTX", "libtensorrt_rtx", "tensorrt_rtx_libs",
                               "tensorrt-rtx-cu13"};
// It keeps compiling better kernels as it runs, so it must capture its own graphs.
constexpr bool kCapturesItself = true;
#else
constexpr const char* kTitle = "TensorRT";
constexpr LibraryName kLibrary{"TRTMC_TENSORRT", "libnvinfer", "tensorrt_libs", "tensorrt"};
constexpr bool kCapturesItself = false;
#endif

const Library& library() {
  static const Library loaded(kLibrary, NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR);
  return loaded;
}

/// Keeps the last error for our own message. TensorRT may call it from any thread.
class Logger final : public nv::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity > Severity::kERROR) return;
    const std::scoped_lock lock(mutex_);
    error_ = message;
  }

  std::string take() {
    const std::scoped_lock lock(mutex_);
    return error_.empty() ? "it gave no reason" : std::exchange(error_, {});
  }

 private:
  std::mutex mutex_;
  std::string error_;
};

// TensorRT keeps a process's first logger for good, so this one is never destroyed.
Logger& logger() {
  static auto* const shared = new Logger;
  return *shared;
}

void require(bool succeeded, std::string_view doing) {
  if (!succeeded) fail(kTitle, " failed while ", doing, ": ", logger().take());
}

std::string_view name_of(nv::DataType type) {
  return type == nv::DataType::kINT32   ? "int32"
         : type == nv::DataType::kFLOAT ? "float32"
         : type == nv::DataType::kHALF  ? "float16"
         : type == nv::DataType::kUINT8 ? "uint8"
         : type == nv::DataType::kBF16  ? "bfloat16"
                                        : "";
}

bool same(const nv::Dims& dims, const Shape& shape) {
  return dims.nbDims == std::ssize(shape) && std::equal(shape.begin(), shape.end(), dims.d);
}

class NvInferSession final : public Session {
 public:
  NvInferSession(const Network& network, const Device::Identity& gpu)
      : network_(network), device_(gpu) {
    const Device::Scope scope(device_);  // the CUDA runtime inside TensorRT uses this context
    const auto create = reinterpret_cast<decltype(&createInferRuntime_INTERNAL)>(
        library().symbol("createInferRuntime_INTERNAL"));
    nv::ILogger* const log = &logger();
    runtime_ = own(static_cast<nv::IRuntime*>(create(log, NV_TENSORRT_VERSION)), "starting");
    const auto plan = network.bundle.bytes(network.graph + ".tensorrt");
    engine_ = own(runtime_->deserializeCudaEngine(plan.data(), plan.size()),
                  "loading " + network.bundle.path().string());
    check_engine();

    config_ = own(engine_->createRuntimeConfig(), "configuring the engine");
    config_->setExecutionContextAllocationStrategy(
        nv::ExecutionContextAllocationStrategy::kUSER_MANAGED);
#ifdef TRT_MAJOR_RTX
    require(config_->setCudaGraphStrategy(nv::CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE),
            "enabling CUDA graphs");
#endif
    // Switching a context's profile is slow, so each has its own. They take turns with one memory.
    const std::int64_t bytes = engine_->getDeviceMemorySizeV2();
    memory_.push_back(device_.allocate(bytes, "activations"));
    contexts_.resize(network.profiles.size());
    for (int profile = 0; profile < std::ssize(contexts_); ++profile) {
      auto& context = contexts_[profile].context;
      context = own(engine_->createExecutionContext(config_.get()), "creating a context");
      require(context->setOptimizationProfileAsync(profile, device_.stream()),
              "choosing a profile");
      context->setDeviceMemoryV2(memory_[0].owner.get(), bytes);
    }
    device_.synchronize();
  }

  NvInferSession(const NvInferSession&) = delete;
  NvInferSession& operator=(const NvInferSession&) = delete;
  // A call that threw may have left work on the stream.
  ~NvInferSession() override {
    const Device::Scope scope(device_);
    driver().cuStreamSynchronize(device_.stream());
  }

  std::size_t free_bytes() const override { return device_.free_bytes(); }

  Address allocate(std::size_t bytes, const char* purpose) override {
    return memory_.emplace_back(device_.allocate(bytes, purpose)).address();
  }

  void clear(Address to, std::size_t bytes) override {
    const Device::Scope scope(device_);
    check(driver().cuMemsetD8Async(to, 0, bytes, device_.stream()), "clearing the cache");
  }

  void copy(Address to, Address from, std::size_t bytes) override {
    const Device::Scope scope(device_);
    check(driver().cuMemcpyDtoDAsync(to, from, bytes, device_.stream()), "copying the cache");
  }

  void upload(Address to, std::span<const std::byte> from) override {
    const Device::Scope scope(device_);
    check(driver().cuMemcpyHtoDAsync(to, from.data(), from.size(), device_.stream()),
          "copying inputs");
  }

  void download(std::span<std::byte> to, Address from) override {
    const Device::Scope scope(device_);
    check(driver().cuMemcpyDtoHAsync(to.data(), from, to.size(), device_.stream()),
          "copying results");
  }

  // A graph holds its context's shapes and addresses, so it lasts only until they change. It is
  // captured on the second such call, since TensorRT does deferred work in the first.
  void enqueue(const Launch& launch) override {
    const Device::Scope scope(device_);
    Context& state = contexts_[launch.profile];
    const auto run = [&] { require(state.context->enqueueV3(device_.stream()), "running"); };
    if (state.bound != launch) {
      state.graph.reset();
      state.bound = {};
      bind(*state.context, launch);
      run();
      state.bound = launch;
      return;
    }
    if (!state.graph && state.capturable) {
      try {
        state.graph = device_.capture(run);
      } catch (const Error&) {
        state.capturable = false;  // some kernels wait for the host; any other fault comes again
      }
    }
    if (!state.graph) return run();
    check(driver().cuGraphLaunch(state.graph.get(), device_.stream()), "replaying a graph");
  }

  void wait() override { device_.synchronize(); }

 private:
  struct Context {
    cuda::Owned<nv::IExecutionContext*> context;
    Launch bound;
    cuda::Owned<CUgraphExec> graph;
    bool capturable = !kCapturesItself;
  };

  template <class T>
  cuda::Owned<T*> own(T* object, std::string_view doing) const {
    require(object != nullptr, doing);
    return device_.own(object, std::default_delete<T>());
  }

  // The builder may still change a tensor after parsing, and a wrong binding is a wrong result.
  void check_engine() const {
    const auto expect = [&](bool holds, const std::string& what) {
      if (!holds) network_.bundle.damaged("its engine differs from its network in " + what);
    };
    expect(engine_->getNbIOTensors() == std::ssize(network_.tensors), "the number of tensors");
    expect(engine_->getNbOptimizationProfiles() == std::ssize(network_.profiles), "its profiles");
    for (const Tensor& tensor : network_.tensors) {
      const char* name = tensor.name.c_str();
      const auto mode = tensor.input ? nv::TensorIOMode::kINPUT : nv::TensorIOMode::kOUTPUT;
      expect(engine_->getTensorIOMode(name) == mode &&
                 name_of(engine_->getTensorDataType(name)) == tensor.dtype &&
                 engine_->getTensorLocation(name) == nv::TensorLocation::kDEVICE,
             tensor.name);
      for (int profile = 0; profile < std::ssize(network_.profiles); ++profile) {
        expect(engine_->getTensorFormat(name, profile) == nv::TensorFormat::kLINEAR,
               "the layout of " + tensor.name);
      }
      if (tensor.alias.empty()) continue;
      const char* alias = engine_->getAliasedInputTensor(name);
      expect(alias != nullptr && tensor.alias == alias, "the memory of " + tensor.name);
    }
  }

  void bind(nv::IExecutionContext& context, const Launch& launch) const {
    for (std::size_t i = 0; i < network_.tensors.size(); ++i) {
      const Tensor& tensor = network_.tensors[i];
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      auto* address = reinterpret_cast<void*>(launch.addresses[i]);
      require(context.setTensorAddress(tensor.name.c_str(), address), "binding a tensor");
      if (!tensor.input) continue;
      const Shape shape = tensor.shape(launch.extent);
      if (shape.size() > nv::Dims::MAX_DIMS) network_.bundle.damaged("a tensor has too many axes");
      nv::Dims dims{static_cast<std::int32_t>(shape.size()), {}};
      std::ranges::copy(shape, dims.d);
      require(context.setInputShape(tensor.name.c_str(), dims), "setting a shape");
    }
    // An output's shape is known once the inputs' are, and its memory was sized for ours.
    for (const Tensor& tensor : network_.tensors) {
      if (tensor.input) continue;
      require(same(context.getTensorShape(tensor.name.c_str()), tensor.shape(launch.extent)),
              "deriving an output's shape");
    }
  }

  // Each outlives those below it, as TensorRT requires.
  const Network& network_;
  Device device_;
  std::vector<cuda::Memory> memory_;
  cuda::Owned<nv::IRuntime*> runtime_;
  cuda::Owned<nv::ICudaEngine*> engine_;
  cuda::Owned<nv::IRuntimeConfig*> config_;
  std::vector<Context> contexts_;
};

class NvInferProduct final : public Product {
  std::string title() const override { return kTitle; }
  std::string version() const override { return library().version(); }
  Device::Identity identify(int ordinal) const override { return Device::identify(ordinal); }
  std::unique_ptr<Session> deserialise(const Network& network,
                                       const Device::Identity& gpu) const override {
    return std::make_unique<NvInferSession>(network, gpu);
  }
};

}  // namespace
}  // namespace trtmc::tensorrt

const trtmc::Backend* trtmc_backend() {
  static const trtmc::tensorrt::NvInferProduct backend;
  return &backend;
}
