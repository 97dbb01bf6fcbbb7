#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "core/text.h"
#include "fit/text_edits.h"
#include "job/settings.h"

namespace dryfit {
namespace {

using Json = nlohmann::ordered_json;
using Path = std::span<const std::string>;
constexpr std::size_t kNone = std::string::npos;

bool is_key(std::string_view written, const std::string& name) {
  std::string key = as_name(written);
  std::erase_if(key, [](char c) { return c == '"' || c == '\''; });

  return key == name;
}

// On one line. It is YAML too.
std::string as_json(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::string inner;
  for (const auto& [key, item] : value.items())
    inner += (inner.empty() ? "" : ", ") + (value.is_object() ? Json(key).dump() + ": " : "") +
             as_json(item);
  return value.is_object() ? '{' + inner + '}' : '[' + inner + ']';
}

std::string as_yaml(const Json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  const bool plain =
      !text.empty() && !parse_boolean(text) && text.find_first_of(":#,[]{}'\"&*!|>%@`\n") == kNone;
  return plain ? text : as_json(value);
}

Json nested(Path path, const Json& value) {
  return path.empty() ? value : Json::object({{path.front(), nested(path.subspan(1), value)}});
}

class Editor {
 public:
  Editor(std::string text, const Json& value)
      : text_(std::move(text)),
        newline_(text_.find("\r\n") == kNone ? "\n" : "\r\n"),
        value_(value) {}

  std::string set(Path path) && {
    const std::size_t start = skip_blanks(0);
    at(start) == '{' ? set_in_flow(start, path) : set_in_block(0, text_.size(), path, 0);
    return std::move(text_);
  }

 private:
  char at(std::size_t place) const { return place < text_.size() ? text_[place] : '\0'; }
  std::size_t find(std::string_view any, std::size_t from) const {
    return std::min(text_.find_first_of(any, from), text_.size());
  }
  std::size_t next_line(std::size_t from) const {
    return std::min(find("\n", from) + 1, text_.size());
  }
  std::size_t indent_at(std::size_t line) const {
    return std::min(text_.find_first_not_of(' ', line), text_.size()) - line;
  }
  bool starts_comment(std::size_t place) const {
    return at(place) == '#' || (at(place) == '/' && (at(place + 1) == '/' || at(place + 1) == '*'));
  }

  std::size_t skip_blanks(std::size_t place) const {
    while (true) {
      place = std::min(text_.find_first_not_of(" \t\r\n", place), text_.size());
      if (!starts_comment(place)) return place;
      place = at(place + 1) == '*' && at(place) == '/'
                  ? std::min(text_.find("*/", place), text_.size() - 2) + 2
                  : next_line(place);
    }
  }

  // The end of the string, list, map or word at `place`. A word ends at any of `stops`.
  std::size_t skip_value(std::size_t place, std::string_view stops) const {
    const char first = at(place);
    if (first == '"' || first == '\'') {
      for (++place; place < text_.size() && at(place) != first;)
        place += first == '"' && at(place) == '\\' ? 2 : 1;
      return std::min(place + 1, text_.size());
    }
    if (first == '[' || first == '{') {
      for (place = skip_blanks(place + 1);
           place < text_.size() && at(place) != ']' && at(place) != '}';)
        place = skip_blanks(std::max(skip_value(place, ",:]}\r\n"), place + 1));
      return std::min(place + 1, text_.size());
    }
    std::size_t end = place;
    for (const std::size_t stop = find(stops, place); place < stop; ++place) {
      if (starts_comment(place) &&
          (place > end || at(place + 1) == '*' || text_[end > 0 ? end - 1 : 0] == ' '))
        break;
      if (at(place) != ' ' && at(place) != '\t') end = place + 1;
    }
    return end;
  }

  void set_in_flow(std::size_t open, Path path) {
    std::size_t last_end = open + 1;
    std::size_t last_key = kNone;
    std::pair<std::size_t, std::size_t> match = {kNone, kNone};  // the last one counts
    for (std::size_t place = skip_blanks(open + 1); place < text_.size() && at(place) != '}';) {
      const std::size_t colon = find(":", skip_value(place, ":"));
      const std::size_t begin = skip_blanks(colon + 1);
      last_key = place;
      last_end = skip_value(begin, ",}\r\n");
      if (is_key(text_.substr(place, colon - place), path.front())) match = {begin, last_end};
      place = skip_blanks(last_end);
      if (at(place) == ',') place = skip_blanks(place + 1);
    }
    const std::string rest = as_json(nested(path.subspan(1), value_));
    if (const auto [begin, end] = match; begin != kNone) {
      return path.size() > 1 && at(begin) == '{' ? set_in_flow(begin, path.subspan(1))
                                                 : void(text_.replace(begin, end - begin, rest));
    }
    const std::size_t line = last_key == kNone ? 0 : text_.rfind('\n', last_key) + 1;
    const std::string gap =
        last_key == kNone ? ""
        : line > open
            ? ',' + newline_ + text_.substr(line, text_.find_first_not_of(" \t", line) - line)
            : ", ";
    text_.insert(last_end, gap + Json(path.front()).dump() + ": " + rest);
  }

  bool has_content(std::size_t line) const {
    const std::size_t first = text_.find_first_not_of(" \t\r", line);
    return first != kNone && at(first) != '\n' && at(first) != '#' &&
           text_.compare(line, 3, "---") != 0 && text_.compare(line, 3, "...") != 0;
  }

  // Past the last line that belongs to the key on `line`.
  std::size_t end_of_entry(std::size_t line, std::size_t end) const {
    const std::size_t indent = indent_at(line);
    std::size_t last = next_line(line);
    for (std::size_t next = last; next < end; next = next_line(next)) {
      if (!has_content(next)) continue;
      if (indent_at(next) < indent || (indent_at(next) == indent && at(next + indent) != '-' &&
                                       at(next + indent) != ']' && at(next + indent) != '}'))
        break;
      last = next_line(next);
    }
    return last;
  }

  void set_in_block(std::size_t begin, std::size_t end, Path path, std::size_t indent) {
    std::size_t match = kNone;
    std::size_t last = begin;
    for (std::size_t line = begin; line < end; line = has_content(line) ? last : next_line(line)) {
      if (!has_content(line)) continue;
      indent = indent_at(line);
      last = end_of_entry(line, end);
      if (is_key(text_.substr(line, find(":\n", line) - line), path.front())) match = line;
    }
    if (match == kNone) return add_entry(last, path, indent);

    const std::size_t colon = find(":", match);
    const std::size_t entry_end = end_of_entry(match, end);
    std::size_t value = std::min(text_.find_first_not_of(" \t", colon + 1), text_.size());
    if (at(value) == '&')
      value = std::min(text_.find_first_not_of(' ', find(" \r\n", value)), text_.size());
    const std::size_t value_end = starts_comment(value) ? value : skip_value(value, "\r\n");
    if (path.size() > 1 && at(value) == '{') return set_in_flow(value, path.subspan(1));
    if (path.size() > 1 && value_end == value)
      return set_in_block(next_line(match), entry_end, path.subspan(1), indent + 2);

    const std::string written = as_yaml(nested(path.subspan(1), value_));
    if (value_end > value) return void(text_.replace(value, value_end - value, written));
    // The value stood on the lines below. Their comments stay.
    std::string kept;
    for (std::size_t line = next_line(match); line < entry_end; line = next_line(line)) {
      if (!has_content(line)) kept += text_.substr(line, next_line(line) - line);
    }
    text_.replace(next_line(match), entry_end - next_line(match), kept);
    text_.insert(colon + 1, ' ' + written);
  }

  void add_entry(std::size_t place, Path path, std::size_t indent) {
    std::string lines = place > 0 && at(place - 1) != '\n' ? newline_ : "";
    for (const std::string& key : path) {
      lines += std::string(indent, ' ') + key + ':' +
               (&key == &path.back() ? ' ' + as_yaml(value_) : "") + newline_;
      indent += 2;
    }
    text_.insert(place, lines);
  }

  std::string text_;
  std::string newline_;
  const Json& value_;
};

}  // namespace

std::string set_key(std::string text, std::string_view path, const Json& value) {
  return Editor(std::move(text), value).set(split(path, "."));
}

}  // namespace dryfit
