#include "frameworks/key_table.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

using Json = nlohmann::ordered_json;

// Absent where the row cannot say it.
std::optional<Json> value_in(const KeyRow& row, const Change& change) {
  if (row.setting != change.setting || row.use == KeyRow::Use::Read) return std::nullopt;
  if (row.values.empty()) return typed_value(change.setting, change.to);
  const auto found = std::ranges::find(row.values, change.to, &KeyRow::Spelling::ours);
  if (found == row.values.end()) return std::nullopt;
  const Json parsed = Json::parse(found->theirs, nullptr, false);
  return parsed.is_discarded() ? Json(found->theirs) : parsed;
}

Assignment appended(const Assignment& item, const Document& document) {
  const Document::Key* old = document.find(item.key);
  Names list = old != nullptr ? split(old->text, ",") : Names{};
  if (std::ranges::count(list, item.value.get<std::string>()) == 0) list.push_back(item.value);
  return {item.key, list};
}

Assignments assignments_by(const KeyRows& rows, const Change& change, const Document& document,
                           bool may_add) {
  for (const KeyRow& row : rows) {
    const std::optional<Json> value = value_in(row, change);
    if (!value) continue;
    const auto when =
        row.use == KeyRow::Use::Echo ? Assignment::When::IfThere : Assignment::When::Always;
    Assignments all;
    for (const std::string& name : row.names()) {
      if (document.has(name) || document.nulls.contains(name)) all.push_back({name, *value, when});
    }
    if (all.empty() && !may_add) continue;
    if (all.empty()) all.push_back({row.names().front(), *value, when});
    for (const Assignment& other : row.beside)
      all.push_back(other.when == Assignment::When::Append ? appended(other, document) : other);
    return all;
  }
  return {};
}

}  // namespace

Names KeyRow::names() const {
  if (!keys.empty()) return split(keys, " ");
  Names all = split(setting.setting().aliases, " ");
  all.emplace(all.begin(), setting.name());
  return all;
}

Assignments write_change(const KeyRows& rows, const Change& change, const Document& document) {
  return assignments_by(rows, change, document, true);
}

Assignments rewrite_change(const KeyRows& rows, const Change& change, const Document& document) {
  return assignments_by(rows, change, document, false);
}

Json typed_value(SettingKey setting, const std::string& text) {
  using enum Setting::Type;
  const Setting::Type type = setting.setting().type;
  if (text.empty()) return nullptr;
  if (const auto on = parse_boolean(text); on && type == Boolean) return *on;
  if (const auto number = parse_integer(text);
      number && (type == Integer || type == Tokens || type == Count))
    return *number;
  if (const auto number = parse_number(text); number && type == Number) return *number;
  if (setting == "deepspeed" && text.starts_with('{')) return Json::parse(text);
  return text;
}

}  // namespace dryfit
