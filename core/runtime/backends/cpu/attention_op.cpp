// trtmc.CachedAttention and trtmc.PackedAttention: (q, k, v, sequences).

#include <algorithm>

#include "cpu/attention.h"
#include "cpu/operator.h"

namespace trtmc {
namespace {

using Index = std::int64_t;

template <bool kCached>
class Attention {
 public:
  Attention(OperatorState& state, const ort::KernelInfo* info) : state_(&state) {
    const auto size = [&](const char* name, Index least) {
      Index value = 0;
      ort::KernelInfoGetAttribute_int64(info, name, &value);
      if (value < least || value > (1 << 16)) fail("attention has an impossible ", name);
      return value;
    };
    node_.shape = {size("kv_heads", 1), size("key_width", 1), size("value_width", 1)};
    node_.heads = size("heads", node_.shape.kv_heads);
    node_.causal = kCached;
    ort::KernelInfoGetAttribute_float(info, "scale", &node_.scale);
    if (!kCached) return;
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
    for_each(context, rows * node_.shape.token_elements(), jobs_.size() * kv_heads,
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
    for_each(context, work, tasks_.size(), [&](std::size_t i) {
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

    const auto out = output(context, q.rows, node_.heads * shape.value_width);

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
      job.out = out.values + first * out.width;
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

  OperatorState* state_;
  AttentionJob node_;  // what all of this node's jobs have in common
  std::vector<AttentionJob> jobs_;
  std::vector<Task> tasks_;
  std::vector<PageMemory::Address> scratch_pages_;
};

template <bool kCached>
Operator attention_operator(const char* name, OperatorState& state) {
  using enum ort::Type;
  return make_operator<Attention<kCached>>(name, {kFloat, kFloat, kFloat, kInt32}, 4, state);
}

}  // namespace

Operator cached_attention_operator(OperatorState& state) {
  return attention_operator<true>("CachedAttention", state);
}

Operator packed_attention_operator(OperatorState& state) {
  return attention_operator<false>("PackedAttention", state);
}

}  // namespace trtmc
