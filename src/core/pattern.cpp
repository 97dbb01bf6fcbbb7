#include "core/pattern.h"

#include <algorithm>
#include <regex>
#include <unordered_map>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

// std::regex recurses for each state that it passes, so the numbers of these are bounded.
constexpr std::size_t kLongestPattern = 2000;
constexpr std::size_t kLongestMatchedName = 400;
constexpr std::size_t kMostRememberedPatterns = 256;
constexpr int kMostStepsOfAMatch = 2'000'000;

struct TooManySteps {};

// A place in a name. It ends a match that backtracks without end, which std::regex never would.
struct CountingCursor {
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  CountingCursor& operator++() { return *this = {at + 1, steps}; }
  CountingCursor& operator--() { return *this = {at - 1, steps}; }
  CountingCursor operator++(int) { return std::exchange(*this, {at + 1, steps}); }
  CountingCursor operator--(int) { return std::exchange(*this, {at - 1, steps}); }
  bool operator==(const CountingCursor& other) const {
    if (steps != nullptr && ++*steps > kMostStepsOfAMatch) throw TooManySteps();
    return at == other.at;
  }

  const char* at = nullptr;
  int* steps = nullptr;
};

struct CompiledPattern {
  std::regex expression;
  std::unordered_map<std::string, bool> answers;  // `fit` asks the same in each of its trials
};

[[noreturn]] void refuse_pattern(const std::string& pattern, std::string_view why) {
  throw Error("the regular expression '{}' {}. Simplify it, or list the modules' names.",
              printable(pattern), why);
}

// Each of these multiplies the states.
bool has_large_counts(const std::string& pattern) {
  const std::size_t open = pattern.find('{');
  if (open == std::string::npos) return false;
  static const std::regex kSmall(R"((?:[^{]|[^{)]\{\d?,?\d\})*)");
  return !std::regex_match(pattern, kSmall) || pattern.find("}{") != std::string::npos;
}

CompiledPattern& compiled_pattern(const std::string& pattern) try {
  thread_local std::unordered_map<std::string, CompiledPattern> known;
  if (const auto found = known.find(pattern); found != known.end()) return found->second;
  if (pattern.size() > kLongestPattern) refuse_pattern(pattern, "is too long");
  if (has_large_counts(pattern)) refuse_pattern(pattern, "repeats a group, or counts above 9");
  if (known.size() >= kMostRememberedPatterns) known.clear();
  return known.emplace(pattern, CompiledPattern{std::regex(pattern, std::regex::nosubs)})
      .first->second;
} catch (const std::regex_error&) {
  refuse_pattern(pattern, "is malformed, or has syntax that only Python knows");
}

}  // namespace

bool matches_whole(const std::string& pattern, const std::string& name) try {
  auto& [expression, answers] = compiled_pattern(pattern);
  if (const auto found = answers.find(name); found != answers.end()) return found->second;
  if (name.size() > kLongestMatchedName) throw TooManySteps();
  int steps = 0;
  const bool matches = std::regex_match(CountingCursor{name.data(), &steps},
                                        {name.data() + name.size(), &steps}, expression);
  return answers[name] = matches;
} catch (const TooManySteps&) {
  refuse_pattern(pattern, "takes too long to match");
}

}  // namespace dryfit
