#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/description.h"
#include "cuda/plan.h"
#include "gpu/driver.h"

namespace trtmc::cuda {

Variables variables_of(const Sizes& sizes);
std::vector<std::span<const std::byte>> bytes_of(std::span<const Port> ports, const Call& call);

/// A plan on a GPU: it loads the cubins and weights, and launches or replays each call.
class Executor {
 public:
  Executor(const Bundle& bundle, const std::string& graph, const std::vector<std::string>& inputs,
           int ordinal);

  const std::shared_ptr<const Device>& device() const { return device_; }

  /// Queues a call, after the last one has finished. The variables must decide the size of every
  /// input but the last, since a captured call keeps its addresses.
  void enqueue(const Variables& variables, std::span<const std::span<const std::byte>> inputs);
  /// Queues a copy of the start of an output.
  void download(const std::string& output, std::span<std::byte> to) const;

 private:
  struct Captured {
    Owned<CUgraphExec> graph;
    std::uint64_t last_call = 0;
  };

  void load_kernels();
  void upload(std::span<const std::span<const std::byte>> inputs);
  void launch_all(const Variables& variables) const;

  Bundle bundle_;
  Plan plan_;
  std::shared_ptr<const Device> device_;
  Memory weights_;
  Memory arena_;
  std::vector<Owned<CUmodule>> modules_;
  std::vector<CUfunction> functions_;

  // All inputs cross in one copy, from `staging_` to `inputs_`.
  Owned<void*> staging_;
  Memory inputs_;
  std::size_t input_capacity_ = 0;
  std::vector<std::size_t> input_offsets_;

  std::map<Variables, Captured> captured_;
  std::uint64_t calls_ = 0;
};

}  // namespace trtmc::cuda
