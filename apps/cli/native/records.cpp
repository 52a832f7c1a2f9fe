#include "records.h"

#include <algorithm>

#include "console.h"
#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kMostTitleRows = 20;

bool names(const Field& field, std::string_view key) {
  return key == field.name || is_among(key, field.aliases);
}

void check_text(std::string_view line) {
  if (std::min(utf8_prefix(line), line.find('\0')) < line.size()) {
    fail("it is not UTF-8 or UTF-16 text; save the file as UTF-8");
  }
}

}  // namespace

void require_one_field(const Schema& schema, const std::string& source) {
  for (const Field& field : std::span(schema.fields).subspan(1)) {
    if (!field.required || schema.defaults.contains(field.name)) continue;
    fail<UsageError>(source, " gives each ", schema.fields[0].name, " without a ", field.name,
                     "; add --", field.name, ", or give JSON Lines with both fields");
  }
}

Records::Records(std::unique_ptr<FileReader> file, Schema schema)
    : file_(std::move(file)), schema_(std::move(schema)) {
  if (is_binary(file_->head())) {
    fail(file_->name(), " is not a text file; give one with an input on each line");
  }
  const std::string suffix = suffix_of(file_->name());
  if (is_among(suffix, ".csv .tsv")) read_header();
  if (is_among(suffix, ".jsonl .ndjson")) format_ = Format::kJsonLines;
  if (suffix == ".json") read_array();
}

void Records::read_array() {
  format_ = Format::kJsonLines;
  const std::string_view head = file_->head();
  if (head.find('[') >= head.find('{')) return;
  std::string text;
  while (const auto line = file_->line()) {
    text.append(*line).append("\n");
    if (text.size() > kLargestText) {
      fail(file_->name(), " is an array of over ", kLargestText >> 20U,
           " MiB; save it as JSON Lines");
    }
  }
  array_ = json::parts(text, "array", file_->name());
  format_ = Format::kJsonArray;
}

// The header is the first row that names a field; those above it are titles.
void Records::read_header() {
  format_ = Format::kCsv;
  CsvReader& csv = csv_.emplace(*file_, false);
  std::string first;
  for (auto row = csv.next(); row && row->line <= kMostTitleRows; row = csv.next()) {
    if (first.empty()) first = excerpt(row->text, 60);
    header_.clear();
    for (const std::string& cell : row->cells) header_.push_back(lowered(trimmed(cell)));
    const auto is_main = [&](const std::string& key) { return names(schema_.fields[0], key); };
    if (std::ranges::any_of(header_, is_main)) return;
  }
  fail(file_->name(), " starts with '", first, "' and has no column called ",
       schema_.fields[0].name, "; name one so, or give a .txt file to read whole lines");
}

void Records::choose_format(std::string_view first_line) {
  const std::string_view text = trimmed(first_line);
  const bool is_object = text.starts_with('{') && trimmed(text.substr(1)).starts_with('"');
  format_ = is_object ? Format::kJsonLines : Format::kPlain;
  if (!is_object) require_one_field(schema_, file_->name());
}

void Records::locate(Item& item, std::size_t line, std::size_t blanks) {
  item.line = line;
  item.name = join(file_->name(), ", line ", line);
  blank_lines_ += blanks;
}

void Records::set_members(Item& item, const std::vector<json::Value>& members) const {
  const auto id = std::ranges::find(members, "id", &json::Value::key);
  if (id != members.end()) item.id = id->json;
  for (const Field& field : schema_.fields) {
    auto member = std::ranges::find(members, field.name, &json::Value::key);
    if (member == members.end()) {
      member = std::ranges::find_if(members, [&](const auto& it) { return names(field, it.key); });
    }
    if (member == members.end() || member->type == "null") continue;
    if (member->type != (field.is_array ? "array" : "string")) {
      fail("its \"", member->key, "\" is a JSON ", member->type, "; expected ",
           field.is_array ? "an array" : "a string");
    }
    item.fields[std::string(field.name)] = field.is_array ? member->json : member->text;
  }
}

bool Records::read_line(Item& item) {
  const std::string main(schema_.fields[0].name);
  if (format_ == Format::kJsonArray) {
    if (array_index_ == array_.size()) return false;
    const json::Value& value = array_[array_index_++];
    item.name = join(file_->name(), ", item ", array_index_);
    if (value.type == "string") {
      item.fields[main] = value.text;
    } else {
      set_members(item, json::parts(value.json, "object", "it"));
    }
    return true;
  }
  for (std::size_t blanks = 0;; ++blanks) {
    auto line = file_->line();
    if (!line) return false;
    if (trimmed(*line).empty()) continue;
    if (format_ == Format::kUnknown) choose_format(*line);
    locate(item, file_->line_number(), blanks);
    // A path need not be UTF-8.
    if (schema_.kind == Kind::kText || format_ != Format::kPlain) check_text(*line);
    if (format_ == Format::kPlain) {
      item.fields[main] = std::move(*line);
    } else {
      set_members(item, json::parts(*line, "object", "it"));
    }
    return true;
  }
}

bool Records::read_row(Item& item) {
  for (std::size_t blanks = 0;; ++blanks) {
    const auto row = csv_ ? csv_->next() : std::nullopt;
    if (!row) return false;
    if (is_blank(*row)) continue;
    locate(item, row->line, blanks);
    std::vector<json::Value> members;
    for (std::size_t i = 0; i < row->cells.size(); ++i) {
      const std::string& cell = row->cells[i];
      check_text(cell);
      if (i < header_.size()) {
        members.push_back({header_[i], json::string(cell), "string", cell});
      } else if (!trimmed(cell).empty()) {
        fail("it has ", row->cells.size(), " cells and the header has ", header_.size(),
             "; put quotes around text that holds the separator");
      }
    }
    set_members(item, members);
    return true;
  }
}

std::optional<Item> Records::next() {
  Item item{.fields = schema_.defaults, .list = file_->name()};
  try {
    if (!(format_ == Format::kCsv ? read_row(item) : read_line(item))) return {};
    for (const Field& field : schema_.fields) {
      if (field.required && !item.has(field.name)) fail("it has no \"", field.name, "\"; add one");
    }
    if (item.has("path")) item.path = resolve_path(item["path"], item.list);
  } catch (const Error& error) {
    if (item.name.empty()) throw;  // the file's fault, and not one line's
    item.error = error.what();
  }
  return item;
}

}  // namespace trtmc::cli
