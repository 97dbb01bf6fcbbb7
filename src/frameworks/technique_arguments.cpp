// The Trainer's and TRL's arguments for kernels, adapters and optimizers.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/pattern.h"
#include "core/text.h"
#include "frameworks/reader.h"

namespace dryfit {
namespace {

using Mapping = std::vector<std::pair<std::string, Document::Key>>;

// The keys under `name`. A file's keep their case, which a launch line's have lost.
Mapping take_mapping(Reader& reader, std::string_view name) {
  const std::string prefix = fmt::format("{}.", name);
  Mapping mapping;
  for (auto& [inner, key] : reader.document.extract(prefix + '*', prefix).keys) {
    const bool is_spelled = as_name(key.origin.key) == prefix + inner;
    mapping.emplace_back(is_spelled ? key.origin.key.substr(prefix.size()) : inner, key);
  }
  return mapping;
}

void set_mapping(Reader& reader, SettingKey setting, std::string_view name,
                 const Mapping& mapping) {
  if (mapping.empty()) return;
  nlohmann::ordered_json object;
  for (const auto& [inner, key] : mapping) object[inner] = key.text;
  Document::Key whole = mapping.front().second;
  whole.origin.key = name;
  whole.text = object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  if (whole.text.size() > kLongestValue) return reader.doubt(whole, "is too long to be read");
  reader.set(setting, whole.text, whole);
}

// Few optimizers depend on it, so a value that is not known is no doubt, and counts as above 0.
void read_weight_decay(Reader& reader) {
  const auto key = reader.document.take("weight_decay");
  if (!key || parse_number(key->text) == 0.0) return;
  const double rate = parse_number(key->text).value_or(0);
  reader.settings.suggest("weight_decay", rate > 0 && rate < 1 ? key->text : "1",
                          fmt::format("not 0 in {}", printable(key->origin.place)));
}

}  // namespace

// A document has lost the order that decides between patterns, so the largest rank comes first.
void read_rank_pattern(Reader& reader, std::string_view name) {
  Mapping ranks = take_mapping(reader, name);
  for (const auto& [pattern, key] : ranks) {
    if (!key.origin.key.ends_with(pattern) && is_regex(pattern))
      reader.doubt(key, "has a regular expression. Give it with --lora_rank_pattern");
  }
  std::ranges::stable_sort(ranks, std::greater(), [](const auto& entry) {
    return parse_integer(entry.second.text).value_or(0);
  });
  set_mapping(reader, "lora_rank_pattern", name, ranks);
}

void read_bits(Reader& reader, const Document::Key& bits) {
  const std::int64_t count = parse_integer(bits.text).value_or(0);
  if (count != 4 && count != 8) refuse_value(bits, "4 and 8");
  reader.set(count == 4 ? SettingKey("load_in_4bit") : SettingKey("load_in_8bit"), "true", bits);
}

void read_techniques(Reader& reader) {
  for (const SettingKey key : {SettingKey("liger_kernel_config"), SettingKey("optim_args")})
    set_mapping(reader, key, key.name(), take_mapping(reader, key.name()));
  read_rank_pattern(reader, "lora_rank_pattern");
  read_weight_decay(reader);
}

}  // namespace dryfit
