#include <nanobind/stl/filesystem.h>

#include "bindings.h"

namespace trtmc::python {
namespace {

// `Values` is the array that `from_values` takes; anything else is a file.
template <class Input, class Values, class Convert>
std::vector<Input> inputs_of(const nb::list& items, const Convert& from_values) {
  std::vector<Input> inputs;
  inputs.reserve(items.size());
  for (const nb::handle item : items) {
    if (nb::isinstance<nb::bytes>(item)) {
      const auto bytes = nb::borrow<nb::bytes>(item);
      inputs.emplace_back(FileBytes{.bytes = {bytes.c_str(), bytes.size()}});
    } else if (nb::ndarray_check(item)) {
      inputs.emplace_back(from_values(nb::cast<Values>(item, false)));
    } else {
      inputs.emplace_back(nb::cast<std::filesystem::path>(item));
    }
  }
  return inputs;
}

}  // namespace

std::vector<ImageInput> image_inputs(const nb::list& images, bool borrow) {
  using Pixels =
      nb::ndarray<const std::uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;
  return inputs_of<ImageInput, Pixels>(images, [&](const Pixels& pixels) -> ImageInput {
    const ImageView view{static_cast<std::int32_t>(pixels.shape(1)),
                         static_cast<std::int32_t>(pixels.shape(0)),
                         {pixels.data(), pixels.size()}};
    if (borrow) return view;
    return Image{view.width, view.height, {view.pixels.begin(), view.pixels.end()}};
  });
}

std::vector<AudioInput> audio_inputs(const nb::list& recordings, std::int32_t sample_rate) {
  using Samples = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  return inputs_of<AudioInput, Samples>(recordings, [&](const Samples& samples) {
    return Audio{sample_rate, {samples.data(), samples.data() + samples.size()}};
  });
}

}  // namespace trtmc::python
