#include "common/context_graph.h"

#include <algorithm>

#include "trtmc/error.h"

namespace trtmc {

ContextGraph::ContextGraph(const Bundle& bundle, const Description& decoder)
    : description_(bundle, decoder.name + ".context") {
  const auto is_table = [&](const char* name) {
    return std::ranges::any_of(description_.inputs, [&](const Port& port) {
      return port.name == name && port.is_int32() && port.rows == &Sizes::sequences &&
             port.row_shape == Shape{2};
    });
  };
  if (!is_table("sequences") || !is_table("contexts") ||
      description_.context_caches != decoder.context_caches ||
      description_.element_bytes != decoder.element_bytes) {
    bundle.damaged("its context graph does not match its decoder");
  }
}

Call ContextGraph::bind(std::span<const Slot> slots, std::span<const NamedInput> inputs) {
  const auto count = std::ssize(slots);
  if (const std::int32_t most = description_.limits.step_sequences; count < 1 || count > most) {
    fail("contexts were given for ", count, " slots at once; expected 1 to ", most);
  }
  std::vector<Slot> sorted(slots.begin(), slots.end());
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) fail("the contexts name one slot twice");
  const auto given = std::ranges::find(inputs, "sequences", &NamedInput::name);
  if (given != inputs.end() && !given->shape.empty() && given->shape[0] != count) {
    fail("the contexts have ", given->shape[0], " sequences for ", count,
         " slots; give one for each");
  }

  table_.assign(2 * slots.size(), 0);
  std::vector<NamedInput> all{{"contexts", {count, 2}, std::span<const std::int32_t>(table_)}};
  all.insert(all.end(), inputs.begin(), inputs.end());
  Call call = description_.bind(all);
  const auto* packing =
      static_cast<const std::int32_t*>(call.inputs[description_.input("sequences")]);
  lengths_.resize(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) table_[2 * i] = lengths_[i] = packing[2 * i + 1];
  return call;
}

void ContextGraph::check_new(Slot slot, std::int32_t context_length) {
  if (context_length > 0) {
    fail("slot ", slot, " already has a context; set it once, before the slot's first step");
  }
}

void ContextGraph::check_set(Slot slot, std::int32_t context_length) {
  if (context_length == 0) fail("slot ", slot, " has no context; set one before its first step");
}

}  // namespace trtmc
