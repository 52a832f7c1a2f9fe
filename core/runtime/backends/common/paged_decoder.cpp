#include "common/paged_decoder.h"

#include "trtmc/error.h"

namespace trtmc {

PagedDecoder::PagedDecoder(const Bundle& bundle, const Description& description,
                           std::unique_ptr<PageMemory> memory, bool device_results)
    : limits_(description.limits),
      table_(std::move(memory)),
      packer_(bundle, description),
      capabilities_{.paging = true,
                    .fork = true,
                    .rollback = true,
                    .mixed_steps = true,
                    .context = !description.context_caches.empty(),
                    .embeddings = packer_.takes_embeddings(),
                    .device_results = device_results,
                    .page_tokens = kPageTokens,
                    .reads_length = packer_.reads_length(),
                    .idle_tokens = table_.idle_tokens()} {
  if (capabilities_.context) context_.emplace(bundle, description);
}

const Description& PagedDecoder::context_description() const {
  if (!context_) fail("this decoder has no cross-attention context");
  return context_->description();
}

void PagedDecoder::write_context(const Call& /*call*/,
                                 std::span<const PageMemory::Address> /*pages*/) {
  fail("this backend cannot write a cross-attention context");
}

std::int32_t PagedDecoder::list(std::span<const PageMemory::Address> pages) {
  const auto first = static_cast<std::int32_t>(pages_.size());
  pages_.insert(pages_.end(), pages.begin(), pages.end());
  return first;
}

void PagedDecoder::set_contexts(std::span<const Slot> slots, std::span<const NamedInput> inputs) {
  if (!context_) return Decoder::set_contexts(slots, inputs);
  const Call call = context_->bind(slots, inputs);
  for (const Slot slot : slots) ContextGraph::check_new(slot, table_.context_length(slot));
  table_.add_contexts(slots, context_->lengths());
  try {
    pages_.clear();
    for (std::size_t i = 0; i < slots.size(); ++i) {
      context_->place(i, list(table_.context_pages(slots[i])));
    }
    write_context(call, pages_);
  } catch (...) {
    for (const Slot slot : slots) table_.drop_context(slot);
    throw;
  }
}

StepResult PagedDecoder::step(const Step& step) {
  packer_.check(step, *this, kept_outputs_);
  if (queued_ >= (step.stay_on_device ? kMostQueued : 1)) {
    fail("a step comes while the queue holds ", queued_, "; collect a result first");
  }
  const auto with_context = step.sequences.first(context_ ? step.sequences.size() : 0);
  for (const Sequence& sequence : with_context) {
    ContextGraph::check_set(sequence.slot, table_.context_length(sequence.slot));
  }
  table_.extend(step.sequences);
  packer_.clear();
  pages_.clear();
  std::size_t row = 0;
  for (const Sequence& sequence : step.sequences) {
    packer_.add(step, sequence, row, list(table_.pages(sequence.slot)));
    row += sequence.count;
  }
  for (const Sequence& sequence : with_context) {
    packer_.add_context(table_.context_length(sequence.slot),
                        list(table_.context_pages(sequence.slot)));
  }
  kept_outputs_ = 0;
  StepResult result = execute(step, {packer_.finish(), pages_, packer_.outputs()});
  if (step.stay_on_device) ++queued_;
  if (capabilities_.device_results) {
    kept_outputs_ = static_cast<std::int32_t>(packer_.outputs().size());
  }
  return result;
}

StepResult PagedDecoder::collect() {
  if (capabilities_.device_results) {
    if (queued_ == 0) fail("no step is queued, so there is none to collect");
    --queued_;
  }
  return receive();
}

}  // namespace trtmc
