#include "job/setting.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"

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

std::optional<std::int64_t> parse_tokens(std::string_view text) {
  const std::string word = as_name(text);
  if (!word.ends_with('k')) return parse_integer(text);
  const std::optional<double> thousands = parse_number(word.substr(0, word.size() - 1));
  return thousands ? parse_integer(fmt::format("{}", *thousands * 1024)) : std::nullopt;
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
    case Setting::Type::Tokens:
      return in_range(
          setting, text,
          setting.type == Setting::Type::Tokens ? parse_tokens(text) : parse_integer(text),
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

Names Setting::choice_names() const {
  Names names = split(choices, " ");
  for (std::string& choice : names) choice = choice.substr(0, choice.find('='));
  return names;
}

}  // namespace dryfit
