#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"
#include "job/settings.h"

namespace dryfit {
namespace {

[[noreturn]] void refuse(const Setting& setting, std::string_view text, std::string_view advice) {
  throw Error("--{} cannot be '{}'. {}", setting.name, printable(text), advice);
}

std::int64_t parse_choice(const Setting& setting, std::string_view text) {
  const Names choices = split(as_name(setting.choices), " ");
  const std::string word = as_name(text);
  for (std::size_t place = 0; place < choices.size(); ++place) {
    if (std::ranges::count(split(choices[place], "="), word) > 0) {
      return static_cast<std::int64_t>(place);
    }
  }
  const Names names = setting.choice_names();
  refuse(setting, text,
         fmt::format("Did you mean {}? dryfit models {}.", nearest(text, names),
                     fmt::join(names, ", ")));
}

// "5", "4.57", "v4.57.6", "2.6.0+cu124". A lone major release has a minor of -1.
Version parse_release(const Setting& setting, std::string_view text) {
  const std::string word = as_name(text);
  const Names parts = split(word.substr(word.starts_with('v') ? 1 : 0), ".");
  const auto number = [&](std::size_t place) {
    const bool digits = place < parts.size() && parts[place].size() <= 3 &&
                        parts[place].find_first_not_of("0123456789") == std::string::npos;
    if (!digits) refuse(setting, text, "Give a release such as 4.57 or 2.8.0.");
    return std::stoi(parts[place]);
  };
  return {number(0), parts.size() == 1 || parts[1] == "x" ? -1 : number(1)};
}

template <typename T>
T in_range(const Setting& setting, std::string_view text, std::optional<T> number,
           std::string_view advice) {
  if (!number || *number < setting.least || *number > setting.most) refuse(setting, text, advice);
  return *number;
}

// Values that have no model of their own, and the one that keeps as much or more.
struct StandIn {
  std::string_view setting;
  std::string_view values;
  std::string_view planned_as;
  std::string_view why;
};
constexpr StandIn kStandIns[] = {
    {"optim", "adamw_torch_8bit adamw_torch_4bit", "adamw_8bit", "its state is no larger"},
    {"attn_implementation", "xformers flex_attention", "sdpa", "neither keeps the scores"},
    {"attn_implementation",
     "flash_attention_3 kernels_community/flash_attn3 kernels_community/vllm_flash_attn3",
     "flash_attention_2", "both keep the same tensors"}};

const StandIn* stand_in_for(const Setting& setting, std::string_view text) {
  const auto* found = std::ranges::find_if(kStandIns, [&](const StandIn& row) {
    return row.setting == setting.name && is_among(as_name(text), row.values);
  });
  return found == std::end(kStandIns) ? nullptr : found;
}

}  // namespace

Value parse_value(const Setting& setting, std::string_view text) {
  if (text.size() > kLongestValue) {
    refuse(setting, text, fmt::format("A value has at most {} characters.", kLongestValue));
  }
  switch (setting.type) {
    case Setting::Type::Boolean:
      if (const std::optional<bool> value = parse_boolean(text)) return *value;
      refuse(setting, text, "Give true or false.");
    case Setting::Type::Count:
      if (as_name(text) == "auto" || as_name(text) == "all") return kAuto;
      [[fallthrough]];
    case Setting::Type::Integer:
      return in_range(setting, text, parse_integer(text),
                      fmt::format("Give a whole number from {} to {}.", setting.least,
                                  with_commas(static_cast<std::int64_t>(setting.most))));
    case Setting::Type::Number:
      return in_range(setting, text, parse_number(text),
                      fmt::format("Give a number from {} to {}, with a point for decimals.",
                                  setting.least, setting.most));
    case Setting::Type::Choice:
      return parse_choice(setting, text);
    case Setting::Type::List:
      // Brackets and quotes come along when a list is pasted from Python or JSON.
      if (Names names = split(text, ", []\"'"); !names.empty()) return names;
      refuse(setting, text, "Give names apart by commas.");
    case Setting::Type::Size:
      if (const std::optional<Bytes> bytes = parse_size(text)) return *bytes;
      refuse(setting, text, "Give a size with its unit, such as 1.5GiB or 800MiB.");
    case Setting::Type::Release:
      return parse_release(setting, text);
    case Setting::Type::Repeated:
      return Names{std::string(text)};
    case Setting::Type::Text:
      break;
  }
  return std::string(trim(text));
}

void Settings::set(const Setting& setting, std::string_view text, const Origin& origin) {
  Entry entry = {{}, std::string(trim(text)), origin};
  const StandIn* stand_in = stand_in_for(setting, text);
  try {
    entry.value = parse_value(setting, stand_in != nullptr ? stand_in->planned_as : text);
  } catch (const Error& error) {
    if (origin.kind == Origin::Kind::Flag) throw;
    const std::string_view problem = std::string_view(error.what()).substr(2 + setting.name.size());
    throw Error("{}: {}{}", printable(origin.place), printable(origin.key), problem);
  }
  const Entry* earlier = find(setting.name);
  if (earlier != nullptr && earlier->origin.kind > origin.kind) return;
  if (earlier != nullptr && origin.kind == Origin::Kind::Recipe &&
      earlier->origin.kind == origin.kind && earlier->value != entry.value &&
      (earlier->origin.place != origin.place || earlier->origin.key != origin.key)) {
    throw Error("{} is {}, but {} in {} is {}. Make them agree, or settle it with --{}.",
                spelling(setting.name), printable(earlier->text), printable(origin.key),
                printable(origin.place), printable(entry.text), setting.name);
  }
  if (earlier != nullptr && setting.type == Setting::Type::Repeated) {
    Names all = std::get<Names>(earlier->value);
    all.emplace_back(text);
    entry.value = std::move(all);
  }
  if (stand_in != nullptr) {
    notes.push_back(fmt::format("{} is not modelled. It is planned as {}: {}.", entry.text,
                                stand_in->planned_as, stand_in->why));
  }
  entries_[setting.name] = std::move(entry);
}

void Settings::suggest(std::string_view name, std::string_view text, std::string why) {
  if (!has(name)) set(name, text, {Origin::Kind::Default, std::move(why)});
}

const Settings::Entry* Settings::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

std::string Settings::spelling(std::string_view name) const {
  const Entry* entry = find(name);
  if (entry == nullptr || entry->origin.key.empty()) return fmt::format("--{}", name);
  return fmt::format("{} in {}", printable(entry->origin.key), printable(entry->origin.place));
}

}  // namespace dryfit
