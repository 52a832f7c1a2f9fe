#include "trtmc/engine.h"

#include "trtmc/error.h"

namespace trtmc {

Slot Decoder::fork(Slot /*slot*/) { fail("this decoder cannot fork a slot"); }

void Decoder::set_context(Slot slot, std::span<const NamedInput> inputs) {
  set_contexts({&slot, 1}, inputs);
}

void Decoder::set_contexts(std::span<const Slot> /*slots*/,
                           std::span<const NamedInput> /*inputs*/) {
  fail("this decoder has no cross-attention context");
}

const Limits& Decoder::context_limits() const {
  fail("this decoder has no cross-attention context");
}

void Decoder::snapshot(Slot /*slot*/) { fail("this decoder takes no snapshots"); }

void Decoder::restore(Slot /*slot*/) { fail("this decoder takes no snapshots"); }

StepResult Decoder::collect() { fail("this decoder does not keep results on the device"); }

}  // namespace trtmc
