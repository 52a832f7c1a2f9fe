#include "cpu/attention_op.h"

#include <algorithm>
#include <array>

#include "cpu/attention.h"
#include "trtmc/error.h"

namespace trtmc {
namespace {

using Index = std::int64_t;

// Below this many multiply-adds, handing work to other threads costs more than it saves.
constexpr Index kWorthThreads = 1 << 15;

template <class T>
struct Matrix {
  const T* values;
  Index rows;
};

template <class T>
Matrix<T> input(ort::KernelContext* context, std::size_t index, Index width) {
  const ort::Value* value = nullptr;
  ort::KernelContext_GetInput(context, index, &value);
  const auto info = ort::make<ort::OwnedTypeAndShape>(ort::GetTensorTypeAndShape, value);
  std::size_t rank = 0;
  std::array<Index, 2> shape{};
  ort::GetDimensionsCount(info.get(), &rank);
  if (rank == 2) ort::GetDimensions(info.get(), shape.data(), 2);
  if (shape[1] != width) fail("attention input ", index, " is not a matrix of width ", width);
  void* values = nullptr;
  ort::GetTensorMutableData(value, &values);
  return {static_cast<const T*>(values), shape[0]};
}

template <class Function>
void for_each(ort::KernelContext* context, bool threaded, std::size_t count, Function function) {
  const auto call = [](void* erased, std::size_t i) { (*static_cast<Function*>(erased))(i); };
  if (threaded) return ort::KernelContext_ParallelFor(context, call, count, 0, &function);
  for (std::size_t i = 0; i < count; ++i) function(i);
}

class Kernel {
 public:
  Kernel(const AttentionOp& op, const ort::KernelInfo* info) : state_(op.state) {
    const auto size = [&](const char* name, Index least) {
      Index value = 0;
      ort::KernelInfoGetAttribute_int64(info, name, &value);
      if (value < least || value > (1 << 16)) fail("attention has an impossible ", name);
      return value;
    };
    node_.shape = {size("kv_heads", 1), size("key_width", 1), size("value_width", 1)};
    node_.heads = size("heads", node_.shape.kv_heads);
    node_.causal = op.cached;
    ort::KernelInfoGetAttribute_float(info, "scale", &node_.scale);
    if (!op.cached) return;
    const Index cache = size("cache", 0);
    if (cache >= std::ssize(state_->caches) || state_->caches[cache] != node_.shape) {
      fail("attention does not match cache ", cache);
    }
    for (Index i = 0; i < cache; ++i)
      node_.offset += state_->caches[i].token_elements() * kPageTokens;
  }

  void compute(ort::KernelContext* context) {
    plan_jobs(context);
    const Index kv_heads = node_.shape.kv_heads;
    Index rows = 0;
    Index work = 0;
    for (const AttentionJob& job : jobs_) {
      rows += job.count;
      work += job.count * (job.start + job.count) * job.heads * job.shape.key_width;
    }
    for_each(context, rows * node_.shape.token_elements() > kWorthThreads, jobs_.size() * kv_heads,
             [&](std::size_t i) { append(jobs_[i / kv_heads], i % kv_heads); });

    // Enough tasks to balance the threads, and no more. Late rows cost most, so they go first.
    const Index share = rows * node_.heads / (2 * state_->threads);
    const Index size = share >= 4 ? std::min<Index>(share / 4 * 4, 32) : std::max<Index>(share, 1);
    tasks_.clear();
    for (const AttentionJob& job : jobs_) {
      for (Index head = 0; head < kv_heads; ++head) {
        for (Index last = job.queries(); last > 0; last -= size) {
          tasks_.push_back({&job, head, std::max<Index>(last - size, 0), last});
        }
      }
    }
    for_each(context, work > kWorthThreads, tasks_.size(), [&](std::size_t i) {
      attend(*tasks_[i].job, tasks_[i].kv_head, tasks_[i].first, tasks_[i].last);
    });
  }

 private:
  struct Task {
    const AttentionJob* job;
    Index kv_head, first, last;
  };

  void plan_jobs(ort::KernelContext* context) {
    const CacheShape& shape = node_.shape;
    const Index q_width = node_.heads * shape.key_width;
    const Index k_width = shape.kv_heads * shape.key_width;
    const Index v_width = shape.kv_heads * shape.value_width;
    const Index columns = node_.causal ? 4 : 2;
    const auto q = input<float>(context, 0, q_width);
    const auto k = input<float>(context, 1, k_width);
    const auto v = input<float>(context, 2, v_width);
    const auto table = input<std::int32_t>(context, 3, columns);
    const Index rows = std::min({q.rows, k.rows, v.rows});

    const std::array<Index, 2> out_shape{q.rows, node_.heads * shape.value_width};
    ort::Value* output = nullptr;
    void* out = nullptr;
    ort::KernelContext_GetOutput(context, 0, out_shape.data(), 2, &output);
    ort::GetTensorMutableData(output, &out);

    const auto pages =
        node_.causal ? state_->pages : scratch_pages(rows / kPageTokens + table.rows);
    jobs_.assign(table.rows, node_);
    const std::int32_t* entry = table.values;
    Index page = 0;
    for (AttentionJob& job : jobs_) {
      const Index first = entry[0];
      job.count = entry[1];
      if (node_.causal) {
        job.start = entry[2];
        page = entry[3];
      }
      const Index end = page + (job.start + job.count + kPageTokens - 1) / kPageTokens;
      if (std::min({first, job.count, job.start, page}) < 0 || first + job.count > rows ||
          end > std::ssize(pages)) {
        fail("a sequence lies outside the rows or pages of the step");
      }
      job.pages = pages.data() + page;
      job.q = q.values + first * q_width;
      job.k = k.values + first * k_width;
      job.v = v.values + first * v_width;
      job.out = static_cast<float*>(out) + first * out_shape[1];
      page = end;
      entry += columns;
    }
  }

  std::span<const PageMemory::Address> scratch_pages(Index count) {
    const Index elements = node_.shape.token_elements() * kPageTokens;
    std::vector<float>& scratch = state_->scratch;
    scratch.resize(std::max<std::size_t>(scratch.size(), count * elements));
    scratch_pages_.resize(count);
    for (Index i = 0; i < count; ++i) {
      scratch_pages_[i] = reinterpret_cast<PageMemory::Address>(&scratch[i * elements]);
    }
    return scratch_pages_;
  }

  AttentionState* state_;
  AttentionJob node_;  // what all of this node's jobs have in common
  std::vector<AttentionJob> jobs_;
  std::vector<Task> tasks_;
  std::vector<PageMemory::Address> scratch_pages_;
};

// No exception may cross the C interface.
template <class Function>
ort::Status* guarded(const Function& function) noexcept {
  try {
    function();
    return nullptr;
  } catch (const std::exception& error) {
    return ort::CreateStatus(1, error.what());
  }
}

}  // namespace

AttentionOp::AttentionOp(AttentionState& shared, bool with_cache)
    : state(&shared), cached(with_cache) {
  using Op = const ort::CustomOp*;
  name = [](Op op) {
    return static_cast<const AttentionOp*>(op)->cached ? "CachedAttention" : "PackedAttention";
  };
  provider = [](Op) -> const char* { return nullptr; };
  input_count = [](Op) -> std::size_t { return 4; };
  input_type = [](Op, std::size_t i) { return i < 3 ? ort::Type::kFloat : ort::Type::kInt32; };
  output_count = [](Op) -> std::size_t { return 1; };
  output_type = [](Op, std::size_t) { return ort::Type::kFloat; };
  // Zero means a required value in ordinary memory.
  input_characteristic = output_characteristic =
      input_memory_type = [](Op, std::size_t) { return 0; };
  create_kernel = [](Op op, const void*, const ort::KernelInfo* info, void** kernel) {
    return guarded([&] { *kernel = new Kernel(*static_cast<const AttentionOp*>(op), info); });
  };
  compute = [](void* kernel, ort::KernelContext* context) {
    return guarded([&] { static_cast<Kernel*>(kernel)->compute(context); });
  };
  destroy_kernel = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
}

}  // namespace trtmc
