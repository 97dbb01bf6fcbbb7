#include "input/model_hint.h"

#include <algorithm>
#include <cctype>

#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::size_t kShortestMisspelt = 4;

// "Qwen/Qwen2.5-7B" has "qwen", "2.5", "7" and "b".
std::vector<std::string> words_of_model(std::string_view id) {
  const std::string name = to_lower(id.substr(id.rfind('/') + 1));
  const auto in_number = [](char c) { return is_digit(c) || c == '.'; };
  std::string spaced;
  for (const char c : name) {
    if (!spaced.empty() && in_number(c) != in_number(spaced.back())) spaced += ' ';
    spaced += c;
  }
  return split(spaced, " -_");
}

// A letter dropped, added or swapped with the next, and not the first. One that is replaced is no
// slip, because Mistral and Mixtral, or BERT and BART, are that far apart.
bool is_slip_for(std::string_view typed, std::string_view word) {
  if (typed == word) return true;
  if (word.size() < kShortestMisspelt || std::isalpha(static_cast<unsigned char>(word[0])) == 0)
    return false;
  const auto same = std::ranges::mismatch(typed, word).in1 - typed.begin();
  if (same == 0) return false;
  typed.remove_prefix(same);
  word.remove_prefix(same);
  const bool swapped = typed.size() == word.size() && word.size() > 1 && typed[0] == word[1] &&
                       typed[1] == word[0] && typed.substr(2) == word.substr(2);
  return swapped || (!word.empty() && typed == word.substr(1)) ||
         (!typed.empty() && typed.substr(1) == word);
}

}  // namespace

std::optional<std::string> same_model(std::string_view typed, const std::vector<std::string>& ids) {
  const std::vector<std::string> wanted = words_of_model(typed);
  // One word, or a size alone, names no model.
  if (wanted.size() < 2 || is_digit(wanted.front().front())) return std::nullopt;
  std::optional<std::string> best;
  std::size_t fewest = 0;
  for (const std::string& id : ids) {
    const std::vector<std::string> words = words_of_model(id);
    const auto is_meant = [](const std::string& word, const std::string& as_typed) {
      return is_slip_for(as_typed, word);
    };
    const auto found =
        std::search(words.begin(), words.end(), wanted.begin(), wanted.end(), is_meant);
    if (found == words.end() || (best && words.size() >= fewest)) continue;
    best = id;
    fewest = words.size();
  }
  return best;
}

}  // namespace dryfit
