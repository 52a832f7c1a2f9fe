#include "bindings.h"

namespace trtmc::python {

void bind_text(nb::module_& /*module*/) {}

}  // namespace trtmc::python
