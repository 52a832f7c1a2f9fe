#include "common/paged_decoder.h"

namespace trtmc {

PagedDecoder::PagedDecoder(const Bundle& bundle, const Description& description,
                           std::unique_ptr<PageMemory> memory)
    : limits_(description.limits), table_(std::move(memory)), packer_(bundle, description) {}

StepResult PagedDecoder::step(const Step& step) {
  packer_.check(step, *this);
  table_.extend(step.sequences);
  packer_.clear();
  pages_.clear();
  std::size_t row = 0;
  for (const Sequence& sequence : step.sequences) {
    packer_.add(step, sequence, row, static_cast<std::int32_t>(pages_.size()));
    const auto pages = table_.pages(sequence.slot);
    pages_.insert(pages_.end(), pages.begin(), pages.end());
    row += sequence.count;
  }
  return execute(step, {packer_.finish(), pages_, packer_.outputs()});
}

}  // namespace trtmc
