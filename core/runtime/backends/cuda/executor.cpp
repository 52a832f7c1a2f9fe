#include "cuda/executor.h"

#include <algorithm>

#include "trtmc/error.h"

namespace trtmc::cuda {
namespace {

constexpr std::size_t kInputAlignment = 128;
constexpr std::size_t kMostCaptured = 256;

}  // namespace

Variables variables_of(const Sizes& sizes) {
  return {sizes.tokens, sizes.sequences, sizes.outputs, sizes.longest};
}

std::vector<std::span<const std::byte>> bytes_of(std::span<const Port> ports, const Call& call) {
  std::vector<std::span<const std::byte>> inputs;
  inputs.reserve(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    inputs.emplace_back(static_cast<const std::byte*>(call.inputs[i]), ports[i].bytes(call.sizes));
  }
  return inputs;
}

Executor::Executor(const Bundle& bundle, const std::string& graph,
                   const std::vector<std::string>& inputs, int ordinal)
    : bundle_(bundle),
      plan_(bundle, graph, inputs),
      device_(open_device(bundle, plan_.sm, ordinal)) {
  const Device::Scope scope(*device_);
  const auto weights = bundle.bytes(graph + ".weights");
  weights_ = device_->allocate(weights.size(), "the weights");
  arena_ = device_->allocate(plan_.arena_bytes, "activations");
  load_kernels();
  const Driver& cu = driver();
  check(cu.cuMemsetD8Async(arena_.address(), 0, plan_.arena_bytes, device_->stream()),
        "clearing memory");
  check(cu.cuMemcpyHtoDAsync(weights_.address(), weights.data(), weights.size(), device_->stream()),
        "copying the weights");
  device_->synchronize();
}

void Executor::load_kernels() {
  const Driver& cu = driver();
  for (const Plan::Kernel& kernel : plan_.kernels) {
    CUmodule module = nullptr;
    check(cu.cuModuleLoadData(&module, kernel.cubin.data()),
          "loading a kernel (its driver may be older than the compiler that built the bundle)");
    modules_.push_back(device_->own(module, cu.cuModuleUnload));
    CUfunction function = nullptr;
    check(cu.cuModuleGetFunction(&function, module, kernel.entry.c_str()), "finding a kernel");
    check(cu.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                static_cast<int>(kernel.shared_bytes)),
          "reserving shared memory");
    functions_.push_back(function);
  }
}

void Executor::enqueue(const Variables& variables,
                       std::span<const std::span<const std::byte>> inputs) {
  const Device::Scope scope(*device_);
  upload(inputs);

  // A shape is captured when it comes a second time; most prompt lengths never do.
  const auto [entry, first_time] = captured_.try_emplace(variables);
  Captured& captured = entry->second;
  captured.last_call = ++calls_;
  if (first_time) {
    if (captured_.size() > kMostCaptured) {
      captured_.erase(std::ranges::min_element(
          captured_, {}, [](const auto& other) { return other.second.last_call; }));
    }
    return launch_all(variables);
  }
  if (!captured.graph) captured.graph = device_->capture([&] { launch_all(variables); });
  check(driver().cuGraphLaunch(captured.graph.get(), device_->stream()), "replaying a graph");
}

void Executor::upload(std::span<const std::span<const std::byte>> inputs) {
  std::size_t end = 0;
  input_offsets_.clear();
  for (const auto input : inputs) {
    input_offsets_.push_back((end + kInputAlignment - 1) / kInputAlignment * kInputAlignment);
    end = input_offsets_.back() + input.size();
  }
  if (end > input_capacity_) {
    captured_.clear();
    input_capacity_ = 0;
    const std::size_t capacity = std::max<std::size_t>(2 * end, 1U << 20U);
    staging_ = device_->allocate_pinned(capacity);
    inputs_ = device_->allocate(capacity, "inputs");
    input_capacity_ = capacity;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    std::ranges::copy(inputs[i], static_cast<std::byte*>(staging_.get()) + input_offsets_[i]);
  }
  check(driver().cuMemcpyHtoDAsync(inputs_.address(), staging_.get(), end, device_->stream()),
        "copying inputs");
}

void Executor::launch_all(const Variables& variables) const {
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  bool follows_kernel = false;
  // Every argument takes a 64-bit slot; a 32-bit one is read from its low half.
  std::vector<std::uint64_t> values;
  std::vector<void*> pointers;

  for (const Plan::Launch& launch : plan_.launches) {
    if (launch.when(variables) == 0) continue;
    const Plan::Kernel& kernel = plan_.kernels[launch.kernel];
    values.clear();
    for (const Plan::Argument& argument : launch.arguments) {
      using Base = Plan::Argument::Base;
      values.push_back(argument.value(variables));
      if (argument.base == Base::kWeights) values.back() += weights_.address();
      if (argument.base == Base::kArena) values.back() += arena_.address();
      if (argument.base == Base::kInput)
        values.back() += inputs_.address() + input_offsets_[argument.input];
    }
    values.resize(kernel.parameters);
    pointers.clear();
    for (std::uint64_t& value : values) pointers.push_back(&value);

    const auto size = [&](std::size_t axis) {
      return static_cast<unsigned>(axis < launch.grid.size() ? launch.grid[axis](variables) : 1);
    };
    const CUlaunchConfig config{.gridDimX = size(0),
                                .gridDimY = size(1),
                                .gridDimZ = size(2),
                                .blockDimX = kernel.threads,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = kernel.shared_bytes,
                                .hStream = device_->stream(),
                                .attrs = &overlap,
                                .numAttrs = plan_.dependent_launch && follows_kernel ? 1U : 0U};
    check(driver().cuLaunchKernelEx(&config, functions_[launch.kernel], pointers.data(), nullptr),
          "launching a kernel");
    follows_kernel = true;
  }
}

void Executor::download(const std::string& output, std::span<std::byte> to) const {
  const auto found = plan_.outputs.find(output);
  if (found == plan_.outputs.end() || to.size() > plan_.arena_bytes - found->second) {
    bundle_.damaged("its launch plan has no room for the output " + output);
  }
  if (to.empty()) return;
  const Device::Scope scope(*device_);
  check(driver().cuMemcpyDtoHAsync(to.data(), arena_.address() + found->second, to.size(),
                                   device_->stream()),
        "copying results");
}

}  // namespace trtmc::cuda
