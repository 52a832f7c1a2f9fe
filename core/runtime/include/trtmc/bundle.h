#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trtmc {

/// The newest bundle format that this runtime reads.
inline constexpr int kBundleFormat = 1;

struct Section {
  std::string name;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// A checked, read-only mapping of a bundle file. Copies share the mapping, and the bytes of a
/// section stay valid while any copy lives.
class Bundle {
 public:
  explicit Bundle(const std::filesystem::path& path);

  const std::filesystem::path& path() const;
  int format() const;
  const std::string& family() const;
  const std::string& backend() const;
  /// The default task comes first.
  const std::vector<std::string>& tasks() const;
  const std::vector<Section>& sections() const;
  /// The whole header as JSON, with the source and the build options.
  std::string_view header() const;

  bool has(std::string_view section) const;
  std::span<const std::byte> bytes(std::string_view section) const;
  std::string_view text(std::string_view section) const;

  /// Throws the error for contents that no builder writes.
  [[noreturn]] void damaged(std::string_view what) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace trtmc
