#include "core/secrets.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

constexpr auto kNone = std::string_view::npos;

bool is_secret_name(std::string_view name) {
  const std::vector<std::string> words = split(to_lower(name), "_-.");
  if (words.empty()) return false;
  const std::string before = words.size() > 1 ? words[words.size() - 2] : "";
  if (words.back() == "token")  // as against one of a text
    return !is_among(before,
                     "eos bos eot pad unk sep cls mask image start end stop special concat per");
  if (words.back() == "key")
    return is_among(before, "api access secret private auth wandb hf openai");
  return is_among(words.back(), "secret password passwd pass apikey credentials pat") ||
         before == "webhook";
}

// A Hub token is hf_ and 34 letters of both cases. GitHub's and most others have a prefix too.
bool looks_like_secret(std::string_view word) {
  constexpr std::size_t kShortest = 10;
  for (const std::string_view prefix :
       {"hf_", "api_org_", "ghp_", "github_pat_", "glpat-", "sk-", "wandb_v1_"}) {
    if (!word.starts_with(prefix)) continue;
    const std::string_view rest = word.substr(prefix.size());
    const std::string_view run = rest.substr(0, rest.find_first_of("_-."));
    return (run.size() >= kShortest && to_lower(run) != run) || run.size() >= 3 * kShortest ||
           (prefix != "hf_" && rest.size() >= 3 * kShortest);
  }
  return false;
}

class Masker {
 public:
  explicit Masker(std::string_view text) : rest_(text) {}

  std::string run() {
    bool after_login = false;
    while (!rest_.empty()) {
      if (rest_.starts_with("://")) mask_user();
      const std::size_t size =
          std::ranges::find_if_not(
              rest_, [](char c) { return is_name_character(c) || c == '-' || c == '.'; }) -
          rest_.begin();
      const std::string_view word = rest_.substr(0, std::max<std::size_t>(size, 1));
      // `wandb login KEY`, and a header's "Bearer KEY".
      const bool follows = after_login && size >= kShortestKey && !word.starts_with('-');
      follows || looks_like_secret(word) ? hide(size) : keep(word.size());
      after_login =
          word == "login" || word == "Bearer" || (after_login && word.find_first_of(" -") == 0);
      if (size > 0 && is_secret_name(word)) mask_value(word.starts_with("--"));
    }
    return std::move(shown_);
  }

 private:
  static constexpr std::size_t kShortestKey = 12;

  void keep(std::size_t count) {
    shown_ += rest_.substr(0, count);
    rest_.remove_prefix(std::min(count, rest_.size()));
  }
  void hide(std::size_t count) {
    shown_ += kMask;
    rest_.remove_prefix(std::min(count, rest_.size()));
  }
  void keep_all_of(std::string_view characters) { keep(rest_.find_first_not_of(characters)); }

  // The user:password@ of an address.
  void mask_user() {
    const std::size_t end = rest_.find_first_of("@/ \t\r\n", 3);
    if (end == kNone || rest_[end] != '@') return;
    keep(3);
    hide(end - 3);
  }

  void mask_value(bool after_flag) {
    // A name in quotes, as JSON has it, ends before the colon.
    const std::size_t sign = rest_.find_first_not_of("\"' \t");
    if (sign != kNone && (rest_[sign] == '=' || rest_[sign] == ':')) {
      const bool spaced = rest_[sign] == ':' || sign > 0;  // in a shell, "A= b" sets nothing
      keep(sign + (rest_.substr(sign).starts_with(":-") ? 2 : 1));
      if (spaced) keep_all_of(" \t");
    } else if (after_flag && !rest_.empty()) {
      keep_all_of(" \t");
      while (rest_.substr(0, 1).find_first_of("\\`^") == 0 &&
             rest_.substr(0, 2).find_first_of("\r\n") == 1) {
        keep(1);
        keep_all_of(" \t\r\n");
      }
    } else {
      return;
    }
    const bool quoted = rest_.starts_with('"') || rest_.starts_with('\'');
    const std::string ends = quoted ? std::string{rest_.front(), '\n'} : " \t\r\n;&|,})\"'";
    if (quoted) keep(1);
    std::string_view value = rest_.substr(0, rest_.find_first_of(ends));
    if (const std::size_t fallback = value.find(":-");
        value.starts_with("${") && fallback != kNone) {
      keep(fallback + 2);
      value = value.substr(fallback + 2, value.find('}') - fallback - 2);
    }
    const bool tells_nothing = value.empty() || value.starts_with('$') || value.starts_with("--") ||
                               parse_boolean(value) || is_among(to_lower(value), "null none");
    if (!tells_nothing) hide(value.size());
  }

  std::string_view rest_;
  std::string shown_;
};

}  // namespace

std::string masked(std::string_view text) { return Masker(text).run(); }

}  // namespace dryfit
