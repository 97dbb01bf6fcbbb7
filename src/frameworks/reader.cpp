#include "frameworks/reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"

namespace dryfit {

namespace {

bool is_same_value(std::string_view one, std::string_view other) {
  return as_name(one) == as_name(other) ||
         (parse_boolean(one) && parse_boolean(one) == parse_boolean(other)) ||
         (parse_number(one) && parse_number(one) == parse_number(other));
}

void copy_key(Reader& reader, const Setting& setting, const std::string& name) {
  Settings& settings = reader.settings;
  // A file or a model that cannot be found gets a refusal later, unless a flag stands in.
  const bool as_written = setting.type == Setting::Type::Text || settings.is_flag(setting);
  const auto key = as_written ? reader.document.take(name) : reader.take(name);
  if (!key || (key->unresolved && settings.is_flag(setting))) return;
  const bool has_auto = setting.type == Setting::Type::Count || setting.name == "dtype";
  if (!has_auto && to_lower(trim(key->text)) == "auto") return;
  const Settings::Entry* other = settings.find(setting);
  if (other != nullptr && other->origin.kind == Origin::Kind::Launch &&
      key->origin.kind == Origin::Kind::Launch && other->text != trim(key->text) &&
      setting.type != Setting::Type::Boolean) {
    reader.doubt(
        *key,
        fmt::format("disagrees with {}, which is the one planned", printable(other->origin.key)),
        Code::UnknownKey);
  } else {
    reader.set(setting, key->text, *key);
  }
}

// A key whose values are spelled in several rows, each for another setting.
void copy_spelled_key(Reader& reader, const KeyRows& rows, const std::string& name) {
  const auto key = reader.take(name);
  if (!key) return;
  Names modelled;
  bool is_known = false;
  for (const KeyRow& row : rows) {
    if (row.use == KeyRow::Use::Write ||
        !is_among(name, row.keys.empty() ? row.setting.name() : row.keys))
      continue;
    for (const auto& [theirs, ours] : row.values) {
      if (std::ranges::count(modelled, theirs) == 0) modelled.emplace_back(theirs);
      if (!is_same_value(key->text, theirs)) continue;
      reader.set(row.setting, ours, *key);
      is_known = true;
      break;
    }
  }
  if (is_known || is_off(*key) || as_name(key->text) == "auto") return;
  reader.doubt(*key, fmt::format("is {}, and is modelled only as {}", printable(key->text),
                                 fmt::join(modelled, " or ")));
}

}  // namespace

std::optional<Document::Key> Reader::take(std::string_view name) {
  std::optional<Key> key = document.take(name);
  if (!key || !key->unresolved) return key;
  doubt(*key, fmt::format("is {}, whose value is not known", printable(key->text)),
        Code::Unresolved);
  return std::nullopt;
}

std::optional<bool> Reader::take_flag(std::string_view name) {
  const std::optional<Key> key = take(name);
  if (!key) return std::nullopt;
  if (const std::optional<bool> flag = parse_boolean(key->text)) return flag;
  throw Error("{}: {} cannot be '{}'. Give true or false.", printable(key->origin.place),
              printable(key->origin.key), printable(key->text));
}

std::optional<Document::Key> Reader::take_if_on(std::string_view name) {
  const Key* found = document.find(name);
  const std::optional<Key> key = found != nullptr ? std::optional(*found) : std::nullopt;
  return take_flag(name) == true ? key : std::nullopt;
}

void Reader::copy(const KeyRows& rows) {
  for (const KeyRow& row : rows) {
    if (row.use == KeyRow::Use::Write) continue;
    for (const std::string& name : row.names()) {
      if (!document.has(name)) continue;
      row.values.empty() ? copy_key(*this, row.setting.setting(), name)
                         : copy_spelled_key(*this, rows, name);
    }
  }
}

void refuse_value(const Document::Key& key, std::string_view modelled) {
  throw Error(
      "{}: {} is {}, which is not modelled. dryfit models {}; for the rest, use `dryfit run`.",
      printable(key.origin.place), printable(key.origin.key), printable(key.text), modelled);
}

void Reader::suggest(std::string_view whose, std::initializer_list<Suggestion> suggestions) {
  for (const auto& [name, value] : suggestions)
    settings.suggest(name, value, fmt::format("{}'s default", whose));
}

void Reader::doubt(const Key& key, std::string_view what, Code code) {
  settings.doubt(
      printable(key.origin.key),
      fmt::format("{} in {} {}.", printable(key.origin.key), printable(key.origin.place), what),
      code);
}

void Reader::doubt_all(std::string_view patterns, std::string_view what) {
  for (const auto& [name, key] : document.extract(patterns).keys) {
    if (!is_off(key)) doubt(key, what);
  }
}

void Reader::note_unused(const Key& key, std::string_view why) {
  settings.diagnostics.push_back(
      note(Code::Unused, fmt::format("{} in {} does nothing: {}.", printable(key.origin.key),
                                     printable(key.origin.place), why)));
}

void Reader::refuse(std::string_view patterns, std::string_view what) {
  for (const auto& [name, key] : document.extract(patterns).keys) {
    if (is_off(key) || settings.is_ignored(name)) continue;
    throw Error("{}: {} is {}, which asks for {}. That is not modelled: use `dryfit run`.",
                printable(key.origin.place), printable(key.origin.key), printable(key.text), what);
  }
}

void Reader::refuse_splitting(std::string_view patterns) {
  for (auto& [name, key] : document.extract(patterns).keys) {
    if (parse_integer(key.text) != 1) document.keys.emplace(name, std::move(key));
  }
  refuse(patterns, "tensor, pipeline, context or expert parallelism");
}

void Reader::sort_out(const KeyTable& table) {
  std::erase_if(document.keys,
                [&](const auto& key) { return is_among(key.first, table.harmless); });
  doubt_all(table.unsure);
  document.drop(table.harmless);
}

void Reader::finish() {
  for (const auto& [name, key] : std::exchange(document.keys, {})) {
    settings.unknown.push_back(printable(key.origin.key));
    if (may_move_memory(name, key))
      doubt(key, "is not known, and looks like a size or a method", Code::UnknownKey);
  }
}

}  // namespace dryfit
