#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "item.h"
#include "records.h"

namespace trtmc::cli {

/// The inputs of a command in order, read as they are needed.
class Inputs {
 public:
  /// `given` come from flags. Each of `paths` is a folder, a file of inputs, or one input's file.
  Inputs(const std::vector<Item>& given, const std::vector<std::string>& paths, Schema schema);

  /// Whether the user named exactly one input, as opposed to a collection of any size.
  bool is_lone() const { return is_lone_; }
  /// Those not yet read, with each folder's files in its place.
  std::vector<std::string> files() const;
  std::optional<Item> next();
  /// Whether `next` would wait for the writer of a pipe.
  bool is_idle() const { return records_ && records_->file().is_idle(); }
  /// From 0 to 1; nothing for a pipe.
  std::optional<double> share_read() const;
  /// Those between the inputs of a file.
  std::size_t blank_lines() const {
    return blank_lines_ + (records_ ? records_->blank_lines() : 0);
  }

 private:
  struct Source {
    Item item;
    bool is_list = false;
    std::unique_ptr<FileReader> opened;  ///< a pipe, whose start has been looked at
  };

  void add_path(const std::string& path);
  void add_folder(const std::filesystem::path& root);
  void add_file(const std::filesystem::path& path, const std::filesystem::path& below);

  Schema schema_;
  std::deque<Source> sources_;
  std::size_t source_count_ = 0;
  std::optional<Records> records_;
  std::size_t blank_lines_ = 0;
  bool is_lone_ = false;
};

}  // namespace trtmc::cli
