#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trtmc/inputs.h"

namespace trtmc::cli {

using Fields = std::map<std::string, std::string, std::less<>>;

/// One input of a command.
struct Item {
  std::string name;  ///< for people: its file, its line or its place among the flags
  Fields fields;
  std::string path;                          ///< its own file, if it has one
  std::shared_ptr<const std::string> piped;  ///< that file's contents, if it was a pipe
  std::filesystem::path below;               ///< that file's place in the folder that was given
  std::string list;                          ///< the file that holds it among others
  std::size_t line = 0;                      ///< there, from 1
  std::string id;                            ///< as JSON; empty if it has none
  std::string error;                         ///< why it cannot be used

  const std::string& operator[](const std::string& field) const { return fields.at(field); }
  bool has(std::string_view field) const { return fields.contains(field); }

  /// Its file as an ImageInput or an AudioInput.
  template <class Input>
  Input media() const {
    return piped ? Input(FileBytes{*piped, name}) : Input(std::filesystem::path(path));
  }
};

enum class Kind : std::uint8_t { kText, kImage, kAudio, kTable };

struct Field {
  std::string_view name;
  /// Other names for it in a file, separated by spaces.
  std::string_view aliases;
  bool required = false;
  bool is_array = false;  ///< it is kept as JSON
};

/// What a command's inputs are made of.
struct Schema {
  Kind kind = Kind::kText;
  /// A plain line, or a whole text file, is the first. Of other kinds, the first is the path.
  std::vector<Field> fields;
  /// From flags, for the inputs that lack them.
  Fields defaults;
};

Schema media_schema(Kind kind);

/// In lower case, with its dot.
std::string suffix_of(const std::filesystem::path& path);
/// Throws if `path` is a URL.
void refuse_url(std::string_view path);
/// A path written in the file `list`: from the working folder if it is there, else from the file's.
std::string resolve_path(const std::string& path, const std::string& list);

}  // namespace trtmc::cli
