#include "sim/ops/table.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

constexpr std::size_t kMostParameters = 20;
constexpr std::size_t kUsualParameters = 6;

// Takes the next word off `text`.
std::string_view next_word(std::string_view& text, char separator) {
  const std::string_view word = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

bool has_keyword(std::string_view parameter, std::string_view keyword) {
  while (!parameter.empty()) {
    if (next_word(parameter, '|') == keyword) return true;
  }
  return false;
}

}  // namespace

std::vector<const Rule*> all_rules() {
  std::vector<const Rule*> rules;
  for (const auto family : kRuleFamilies) {
    for (const Rule& rule : family()) rules.push_back(&rule);
  }
  return rules;
}

const Rule* find_rule(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Rule*> rules(1024);
    for (const Rule* rule : all_rules()) {
      for (std::string_view names = rule->names; !names.empty();)
        rules.emplace(next_word(names, ' '), rule);
    }
    return rules;
  }();
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : nullptr;
}

Binding::Binding(const Rule& rule, std::span<const std::string_view> keywords) : rule_(&rule) {
  std::array<std::string_view, kMostParameters> names;
  for (std::string_view rest = rule.parameters; !rest.empty(); ++parameters_) {
    std::string_view& name = names.at(parameters_) = next_word(rest, ' ');
    if (!name.starts_with('*')) continue;
    name.remove_prefix(1);
    variadic_ = parameters_;
  }

  std::array<bool, kMostParameters> taken{};
  std::size_t next = 0;
  places_.reserve(keywords.size());
  for (const std::string_view keyword : keywords) {
    std::size_t place = 0;
    if (keyword.empty()) {
      place = next == variadic_ ? next : next++;
      if (place >= parameters_) throw Error("too many arguments: it takes {}", parameters_);
    } else {
      while (place < parameters_ && !has_keyword(names[place], keyword)) ++place;
      if (place == parameters_) throw Error("it takes no argument '{}'", keyword);
    }
    if (std::exchange(taken[place], true) && !(keyword.empty() && place == variadic_))
      throw Error("the argument '{}' is given twice", names[place]);
    places_.push_back(static_cast<std::uint8_t>(place));
  }
}

Value Binding::call(std::span<Value> given) const {
  std::array<Value, kUsualParameters> few;
  std::vector<Value> many(parameters_ > few.size() ? parameters_ : 0);
  const std::span<Value> arguments(many.empty() ? few.data() : many.data(), parameters_);
  for (std::size_t i = 0; i < places_.size(); ++i) {
    Value& argument = arguments[places_[i]];
    if (places_[i] != variadic_ || (argument.is_none() && given[i].as<List>() != nullptr)) {
      argument = std::move(given[i]);
      continue;
    }
    if (argument.is_none()) argument.emplace<List>().reserve(places_.size() - i);
    std::get<List>(argument).push_back(std::move(given[i]));
  }
  return rule_->run(arguments);
}

Value call_rule(std::string_view name, List positional) {
  const std::vector<std::string_view> keywords(positional.size());
  return Binding(*find_rule(name), keywords).call(positional);
}

}  // namespace dryfit::sim
