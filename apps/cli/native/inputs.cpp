#include "inputs.h"

#include <algorithm>

#include "console.h"
#include "encoding.h"
#include "text_file.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestPipe = 1U << 30U;
constexpr std::string_view kJsonSuffixes = ".jsonl .ndjson .json";

struct KindOfFile {
  std::string_view noun;
  /// Formats that cannot be decoded are here too, so that such a file is named and not passed over.
  std::string_view suffixes;
};

KindOfFile kind_of_file(Kind kind) {
  switch (kind) {
    case Kind::kImage:
      return {"images",
              ".jpg .jpeg .jpe .jfif .png .webp .gif .bmp .tif .tiff .avif .heic .heif .jxl .jp2 "
              ".ppm .pgm .pbm .pnm"};
    case Kind::kAudio:
      return {
          "recordings",
          ".wav .wave .flac .mp3 .ogg .oga .opus .aif .aiff .aifc .au .caf .w64 .rf64 .sph .m4a "
          ".aac .wma .amr .mp4 .webm .mkv .mov"};
    case Kind::kTable:
      return {"tables", ".csv .tsv"};
    case Kind::kText:
      break;
  }
  return {"text files", ".txt .text .md .markdown .rst"};
}

struct Listing {
  std::vector<fs::path> files;
  std::vector<fs::path> others;
  std::map<fs::path, std::string> errors;
};

void list_folder(const fs::path& folder, std::string_view suffixes, Listing& listing) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    std::error_code ignored;
    if (path.filename().string().starts_with('.')) continue;
    if (entry->is_directory(ignored) && !entry->is_symlink(ignored)) {
      list_folder(path, suffixes, listing);
    } else {
      const bool is_file = entry->is_regular_file(ignored) || !entry->exists(ignored);
      (is_file && is_among(suffix_of(path), suffixes) ? listing.files : listing.others)
          .push_back(path);
    }
  }
  if (!error) return;
  listing.files.push_back(folder);
  listing.errors[folder] = join("cannot read ", folder.string(), ": ", error.message());
}

}  // namespace

Inputs::Inputs(const std::vector<Item>& given, const std::vector<std::string>& paths, Schema schema)
    : schema_(std::move(schema)), is_lone_(given.size() + paths.size() == 1) {
  for (const Item& item : given) sources_.push_back({.item = item});
  for (const std::string& path : paths) add_path(path);
  source_count_ = sources_.size();
}

void Inputs::add_path(const std::string& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (path != "-" && fs::is_directory(status)) return add_folder(path);

  add_file(path, fs::path(path).filename());
  Source& source = sources_.back();
  const std::string suffix = suffix_of(path);
  if (schema_.kind == Kind::kText) {
    source.is_list = true;
  } else if (path == "-" || fs::is_other(status)) {
    source.opened = std::make_unique<FileReader>(path);
    const std::string_view head = source.opened->head();
    source.is_list = head.empty() || (schema_.kind == Kind::kTable ? trimmed(head).starts_with('{')
                                                                   : !is_binary(head));
    if (!source.is_list) {
      source.item.piped = std::make_shared<const std::string>(source.opened->rest(kLargestPipe));
    }
  } else {
    source.is_list =
        is_among(suffix, kJsonSuffixes) ||
        (schema_.kind != Kind::kTable && is_among(suffix, ".txt .list .lst .csv .tsv"));
  }
  is_lone_ = is_lone_ && !source.is_list;
}

void Inputs::add_folder(const fs::path& root) {
  is_lone_ = false;
  if (schema_.kind == Kind::kText) require_one_field(schema_, root.string());
  const auto [noun, suffixes] = kind_of_file(schema_.kind);
  Listing listing;
  list_folder(root, suffixes, listing);
  if (listing.files.empty()) {
    fail(root.string(), " holds no ", noun, "; expected names that end in one of ", suffixes);
  }
  if (!listing.others.empty()) {
    note(join("reading the ", noun, " in ", root.string(), ", and passing over ",
              counted(listing.others.size(), "other file"), ", such as ",
              std::ranges::min(listing.others).string()));
  }
  std::ranges::sort(listing.files);
  for (const fs::path& file : listing.files) {
    add_file(file, file.lexically_relative(root));
    if (listing.errors.contains(file)) sources_.back().item.error = listing.errors[file];
  }
}

void Inputs::add_file(const fs::path& path, const fs::path& below) {
  sources_.push_back(
      {.item = {
           .name = name_of_path(path), .fields = schema_.defaults, .path = path, .below = below}});
}

std::vector<std::string> Inputs::files() const {
  std::vector<std::string> paths;
  for (const Source& source : sources_) {
    if (!source.item.path.empty()) paths.push_back(source.item.path);
  }
  return paths;
}

std::optional<Item> Inputs::next() {
  for (;;) {
    if (records_) {
      if (auto item = records_->next()) return item;
      blank_lines_ += records_->blank_lines();
      records_.reset();
    }
    if (sources_.empty()) return {};
    auto [item, is_list, opened] = std::move(sources_.front());
    sources_.pop_front();
    try {
      if (is_list) {
        records_.emplace(opened ? std::move(opened) : std::make_unique<FileReader>(item.path),
                         schema_);
        continue;
      }
      if (schema_.kind == Kind::kText && !item.path.empty() && item.error.empty()) {
        std::string text = TextFile(item.path).read();
        if (text.ends_with('\n')) text.pop_back();
        item.fields[std::string(schema_.fields[0].name)] = std::move(text);
      }
    } catch (const Error& error) {
      if (source_count_ == 1 && is_list) throw;
      item.error = error.what();
    }
    return std::move(item);
  }
}

std::optional<double> Inputs::share_read() const {
  const auto within = records_ ? records_->file().share_read() : 1.0;
  if (!within) return {};
  return (static_cast<double>(source_count_ - sources_.size()) - 1 + *within) /
         static_cast<double>(source_count_);
}

}  // namespace trtmc::cli
