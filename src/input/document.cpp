#include "input/document.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

using nlohmann::json;

// An alias counts each time that it is used.
constexpr int kMostValues = 100'000;
constexpr int kDeepest = 32;

class YamlReader {
 public:
  explicit YamlReader(const std::string& file) : file_(file) {}

  json convert(const YAML::Node& node, int depth) {
    bytes_ += node.IsScalar() ? std::ssize(node.Scalar()) : 0;
    if (++values_ > kMostValues || depth > kDeepest || bytes_ > 4 * kLargestRecipe) {
      throw Error(
          "{} is too large once its aliases are expanded: a recipe has at most {} values, {} "
          "levels deep. Give the job's own config.",
          printable(file_), with_commas(kMostValues), kDeepest);
    }
    if (node.IsScalar()) return node.Scalar();
    json result = node.IsSequence() ? json::array() : node.IsMap() ? json::object() : json();
    for (const auto& item : node) {
      if (node.IsSequence()) {
        result.push_back(convert(item, depth + 1));
      } else if (item.first.Scalar() == "<<") {
        merge(convert(item.second, depth + 1), result);
      } else {
        bytes_ += std::ssize(item.first.Scalar());
        result[item.first.Scalar()] = convert(item.second, depth + 1);
      }
    }
    return result;
  }

 private:
  static void merge(const json& merged, json& into) {
    for (const json& source : merged.is_array() ? merged : json::array({merged})) {
      if (source.is_object()) into.insert(source.begin(), source.end());
    }
  }

  const std::string& file_;
  int values_ = 0;
  Bytes bytes_ = 0;
};

json parse_yaml(std::string_view text, const std::string& file) {
  try {
    return YamlReader(file).convert(YAML::Load(std::string(text)), 0);
  } catch (const YAML::Exception& error) {
    const std::size_t at = std::min<std::size_t>(std::max(error.mark.pos, 0), text.size());
    const std::string_view line = text.substr(at == 0 ? 0 : text.rfind('\n', at - 1) + 1);
    const char* advice = text.find("\n\t") != std::string_view::npos
                             ? "Indent with spaces, not tabs"
                         : line.starts_with("```") ? "Take the ``` lines out"
                                                   : "Correct it; a title needs a # before it";
    throw Error("{} is not valid YAML: line {}: {}. {}.", printable(file), error.mark.line + 1,
                printable(error.msg), advice);
  }
}

bool is_json(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return start != std::string_view::npos && (text[start] == '{' || text[start] == '/');
}

std::string spelled(const json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void flatten(const json& value, const std::string& name, const Origin& origin, Document& into) {
  constexpr std::size_t kLongestName = 512;
  if (name.size() > kLongestName)
    throw Error("{} has a key of over {} characters. Give the job's own config.",
                printable(origin.place), kLongestName);
  if (value.is_object()) {
    for (const auto& [key, inner] : value.items())
      flatten(inner, name.empty() ? key : fmt::format("{}.{}", name, key), origin, into);
    return;
  }
  std::string text;
  for (const json& item : value)
    text += (text.empty() ? "" : ",") + (item.is_structured() ? "..." : spelled(item));
  const std::string key = as_name(name);
  const std::string word = to_lower(trim(text));
  const bool unset = word.empty() || word == "null" || text == "None";
  const Origin spelling = {
      origin.kind, origin.place,
      origin.kind == Origin::Kind::Launch && !origin.key.empty() ? origin.key : name};
  into.keys.erase(key);
  into.nulls.erase(key);
  if (unset) {
    into.nulls[key] = spelling;
  } else {
    into.keys[key] = {text, spelling};
  }
}

}  // namespace

Document Document::parse(std::string_view text, const Origin& origin) {
  const json tree =
      is_json(text) ? parse_python_json(text, origin.place) : parse_yaml(text, origin.place);
  if (!tree.is_object())
    throw Error(
        "{} holds no keys and values. Give a recipe in JSON or YAML, or a launch line with "
        "--launch.",
        printable(origin.place));
  Document document;
  flatten(tree, "", origin, document);
  return document;
}

void Document::add(std::string_view name, std::string_view text, const Origin& origin,
                   bool unresolved) {
  const json nested =
      text.starts_with('{') ? json::parse(text.substr(0, 4096), nullptr, false) : json();
  flatten(nested.is_object() ? nested : json(text), std::string(name), origin, *this);
  if (const auto added = keys.find(as_name(name)); added != keys.end())
    added->second.unresolved = unresolved;
}

void Document::override_with(Document other) {
  for (const auto& [name, origin] : other.nulls) keys.erase(name);
  for (const auto& [name, key] : other.keys) nulls.erase(name);
  nulls.merge(other.nulls);
  if (!other.command.empty()) command = other.command;
  is_run_as_module |= other.is_run_as_module;
  other.keys.merge(keys);
  keys = std::move(other.keys);
}

const Document::Key* Document::find(std::string_view name) const {
  const auto found = keys.find(std::string(name));
  return found == keys.end() ? nullptr : &found->second;
}

bool Document::has_any(std::string_view patterns) const {
  const Names wanted = split(patterns, " ");
  return std::ranges::any_of(keys, [&](const auto& key) { return matches_any(key.first, wanted); });
}

std::optional<Document::Key> Document::take(std::string_view name) {
  auto node = keys.extract(std::string(name));
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

Document Document::extract(std::string_view patterns, std::string_view prefix) {
  const Names wanted = split(patterns, " ");
  Document part;
  std::erase_if(keys, [&](const auto& key) {
    if (!matches_any(key.first, wanted)) return false;
    part.keys.emplace(key.first.substr(key.first.starts_with(prefix) ? prefix.size() : 0),
                      key.second);
    return true;
  });
  return part;
}

}  // namespace dryfit
