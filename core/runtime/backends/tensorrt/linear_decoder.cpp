// Each cache is [slots, heads, length, width], and a call binds a range of its slots.
//
// A sequence with several rows has a call to itself, so its rows need no padding. Those with one
// row share a call over the slots from the lowest to the highest of them. An idle slot in between
// writes zeros at the sequence limit, where the cache has a spare place that no sequence reads.
//
// A context has caches of the same form, which the context graph's engine writes in place.

#include <algorithm>
#include <numeric>

#include "common/context_graph.h"
#include "common/host_sampling.h"
#include "common/step_packer.h"
#include "tensorrt/padder.h"
#include "tensorrt/runner.h"
#include "trtmc/error.h"

namespace trtmc::tensorrt {
namespace {

constexpr std::size_t kMebibyte = 1U << 20U;

class LinearDecoder final : public Decoder {
 public:
  LinearDecoder(Runner runner, std::optional<Runner> context, float cache_share)
      : runner_(std::move(runner)),
        limits_(runner_.network().description.limits),
        packer_(runner_.network().bundle, runner_.network().description),
        logits_index_(runner_.network().description.output("logits")) {
    std::size_t slot_bytes = 0;
    for (const Tensor* tensor : runner_.network().caches()) {
      caches_.push_back({.slot_bytes = tensor->bytes({})});
      slot_bytes += caches_.back().slot_bytes;
    }
    const Description& description = runner_.network().description;
    own_caches_ = 2 * description.caches.size();
    if (own_caches_ == 0) fail("this graph has no cache, so it is not a decoder");
    if (context) writer_.emplace(std::move(*context), description);
    capabilities_.context = writer_.has_value();
    capabilities_.embeddings = packer_.takes_embeddings();
    capabilities_.reads_length = packer_.reads_length();

    Session& session = runner_.session();
    const auto room = static_cast<std::size_t>(session.free_bytes() * double{cache_share});
    if (room < slot_bytes) {
      fail("the cache of one sequence of ", limits_.sequence_length, " tokens needs ",
           (slot_bytes + kMebibyte - 1) / kMebibyte, " MiB, and its share of the GPU is ",
           room / kMebibyte,
           " MiB; build the model again with a lower --max-sequence-length, or free some memory");
    }
    lengths_.resize(std::min<std::size_t>(limits_.step_sequences, room / slot_bytes), kClosed);
    limits_.step_sequences = static_cast<std::int32_t>(lengths_.size());
    contexts_.resize(lengths_.size());
    for (Cache& cache : caches_) {
      cache.address = session.allocate(lengths_.size() * cache.slot_bytes, "the cache");
      session.clear(cache.address, lengths_.size() * cache.slot_bytes);
    }
    session.wait();
  }

  const Limits& limits() const override { return limits_; }
  const Capabilities& capabilities() const override { return capabilities_; }
  std::int32_t vocabulary() const override { return packer_.vocabulary(); }
  std::int64_t free_tokens() const override {
    return std::ranges::count(lengths_, kClosed) > 0 ? limits_.sequence_length : 0;
  }

  // Attention multiplies masked values by zero, so an infinity left by an earlier sequence would
  // spoil the next one.
  Slot acquire() override {
    const Slot slot = closed_slot();
    for (const Cache& cache : caches_) runner_.session().clear(cache.at(slot), cache.slot_bytes);
    lengths_[slot] = 0;
    contexts_[slot] = {};
    return slot;
  }

  Slot fork(Slot slot) override {
    const std::int32_t tokens = length(slot);
    const Slot child = closed_slot();
    // Beams fork at every step, mostly into slots that still hold their context.
    const bool same = contexts_[child].serial == contexts_[slot].serial;
    for (const Cache& cache : std::span(caches_).first(same ? own_caches_ : caches_.size())) {
      runner_.session().copy(cache.at(child), cache.at(slot), cache.slot_bytes);
    }
    lengths_[child] = tokens;
    contexts_[child] = contexts_[slot];
    return child;
  }

  void release(Slot slot) noexcept override {
    if (slot >= 0 && slot < std::ssize(lengths_)) lengths_[slot] = kClosed;
  }

  std::int32_t length(Slot slot) const override {
    if (slot < 0 || slot >= std::ssize(lengths_) || lengths_[slot] == kClosed) {
      fail("slot ", slot, " is not open; take one with acquire");
    }
    return lengths_[slot];
  }

  const Limits& context_limits() const override {
    return writer_ ? writer_->graph.description().limits : Decoder::context_limits();
  }

  void set_contexts(std::span<const Slot> slots, std::span<const NamedInput> inputs) override {
    if (!writer_) return Decoder::set_contexts(slots, inputs);
    auto& [runner, graph, padder] = *writer_;
    const Call call = graph.bind(slots, inputs);
    for (const Slot slot : slots) {
      length(slot);  // which checks that it is open
      ContextGraph::check_new(slot, contexts_[slot].rows);
    }
    runner_.session().wait();  // for the slots to be cleared

    // A call binds a range of slots, so it takes sequences whose slots are neighbours.
    std::vector<std::int32_t> order(slots.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](auto i) { return slots[i]; });
    for (const Slot slot : slots) contexts_[slot].serial = ++serials_;
    padder.start(call);
    for (std::span<const std::int32_t> rest(order); !rest.empty();) {
      std::size_t near = 1;
      while (near < rest.size() && slots[rest[near]] == slots[rest[near - 1]] + 1) ++near;
      const Padder::Group group = padder.take(rest.first(near));
      locate(std::span(caches_).subspan(own_caches_), slots[rest[0]]);
      runner.enqueue(group.extent, padder.pad(call, group), addresses_);
      runner.session().wait();
      rest = rest.subspan(group.members.size());
    }
    for (std::size_t i = 0; i < slots.size(); ++i) contexts_[slots[i]].rows = graph.lengths()[i];
  }

  StepResult step(const Step& step) override {
    packer_.check(step, *this);
    for (const Sequence& sequence : step.sequences) {
      if (writer_) ContextGraph::check_set(sequence.slot, contexts_[sequence.slot].rows);
    }
    members_.clear();
    std::size_t rows = 0;
    std::size_t outputs = 0;
    for (const Sequence& sequence : step.sequences) {
      members_.push_back({&sequence, rows, outputs});
      rows += sequence.count;
      outputs += sequence.outputs;
      lengths_[sequence.slot] = sequence.start + sequence.count;
    }
    logits_.resize(outputs * vocabulary());

    std::ranges::sort(members_, {}, [](const Member& member) {
      return std::pair(member.sequence->count > 1, member.sequence->slot);
    });
    const std::span<const Member> members(members_);
    const std::size_t single = std::ranges::count(step.sequences, 1, &Sequence::count);
    if (single > 0) run(step, members.first(single));
    for (std::size_t i = single; i < members.size(); ++i) run(step, members.subspan(i, 1));
    return sample_on_host(step, logits_, vocabulary());
  }

 private:
  static constexpr std::int32_t kClosed = -1;

  struct Cache {
    Address address = 0;
    std::size_t slot_bytes = 0;
    Address at(Slot slot) const { return address + (slot * slot_bytes); }
  };

  /// What a slot's context caches hold, which outlasts its release. Serial 0 is all zeros.
  struct Context {
    std::int32_t rows = 0;
    std::uint64_t serial = 0;
  };

  struct ContextWriter {
    ContextWriter(Runner context, const Description& decoder)
        : runner(std::move(context)),
          graph(runner.network().bundle, decoder),
          padder(runner.network()) {}

    Runner runner;
    ContextGraph graph;
    Padder padder;
  };

  /// A sequence, and where its rows and its outputs start in the step.
  struct Member {
    const Sequence* sequence;
    std::size_t first_row;
    std::size_t first_output;
  };

  Slot closed_slot() const {
    const auto slot = std::ranges::find(lengths_, kClosed) - lengths_.begin();
    if (slot == std::ssize(lengths_)) {
      fail("the cache is full at ", slot,
           " sequences; release one, or build the model again with a higher --max-batch-size");
    }
    return static_cast<Slot>(slot);
  }

  void locate(std::span<const Cache> caches, Slot first) {
    addresses_.clear();
    for (const Cache& cache : caches) addresses_.push_back(cache.at(first));
  }

  // The members have the same number of rows, and come in the order of their slots.
  void run(const Step& step, std::span<const Member> members) {
    const Slot lowest = members.front().sequence->slot;
    packer_.clear();
    Slot next = lowest;
    for (const Member& member : members) {
      while (next++ < member.sequence->slot) packer_.add_idle(limits_.sequence_length);
      packer_.add(step, *member.sequence, member.first_row, 0);
    }
    for (Slot slot = lowest; slot < next; ++slot) {
      packer_.add_context(std::max(contexts_[slot].rows, 1), 0);
    }
    const Call& call = packer_.finish();
    locate(caches_, lowest);
    runner_.enqueue({call.sizes.sequences, call.sizes.longest, call.sizes.outputs}, call.inputs,
                    addresses_);

    const std::size_t width = vocabulary();
    received_.resize(packer_.outputs().size() * width);
    runner_.download(logits_index_, received_);
    runner_.session().wait();
    const float* from = received_.data();
    for (const Member& member : members) {
      const std::size_t count = member.sequence->outputs * width;
      std::copy_n(from, count, logits_.data() + (member.first_output * width));
      from += count;
    }
  }

  Runner runner_;
  Limits limits_;
  StepPacker packer_;
  std::size_t logits_index_;
  Capabilities capabilities_{.fork = true, .rollback = true, .mixed_steps = true};
  std::optional<ContextWriter> writer_;
  std::vector<Cache> caches_;      // the keys and the values of each layer, and then of the context
  std::size_t own_caches_ = 0;     // how many come before the context's
  std::vector<Context> contexts_;  // of each slot
  std::uint64_t serials_ = 0;
  std::vector<std::int32_t> lengths_;  // of each slot
  // Kept between steps, to save allocations.
  std::vector<Member> members_;
  std::vector<Address> addresses_;
  std::vector<float> received_;  // a call's logits
  std::vector<float> logits_;    // the step's
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(Runner runner, std::optional<Runner> context,
                                      float cache_share) {
  return std::make_unique<LinearDecoder>(std::move(runner), std::move(context), cache_share);
}

}  // namespace trtmc::tensorrt
