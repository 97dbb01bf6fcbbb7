#include "shell/utilities.h"

#include <algorithm>

#include "core/text.h"
#include "shell/arithmetic.h"

namespace dryfit::shell {
namespace {

using Strings = std::vector<std::string>;
using Printed = std::optional<std::string>;

constexpr std::size_t kLongestOutput = 1 << 20;

// "\n" and "\t".
Text with_escapes(const Text& text) {
  Text result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    result.push_back(text[i]);
    if (!text[i].is('\\') || i + 1 == text.size()) continue;
    const char c = text[++i].c;
    result.back().c = c == 'n' ? '\n' : c == 't' ? '\t' : c;
    if (c != 'n' && c != 't' && c != '\\') result.back().marks |= kUnknown | kSplits;
  }
  return result;
}

Text echo(Arguments words) {
  std::string letters;
  for (; !words.empty() && is_among(string_of(words[0]), "-n -e -ne -en -E");
       words = words.subspan(1))
    letters += string_of(words[0]);
  Text line = join(words, " ");
  if (letters.find('e') != std::string::npos) line = with_escapes(line);
  if (letters.find('n') == std::string::npos) line.push_back({'\n'});
  return line;
}

// With %s and %d alone.
std::optional<Text> print_formatted(Arguments words) {
  if (!words.empty() && known(words[0]) == "--") words = words.subspan(1);
  if (words.empty() || !known(words[0])) return std::nullopt;
  const Text format = with_escapes(words[0]);
  Text result;
  std::size_t next = 1;
  do {
    for (std::size_t i = 0; i < format.size(); ++i) {
      const char kind = format[i].c == '%' && i + 1 < format.size() ? format[++i].c : '%';
      if (kind == '%') {
        result.push_back(format[i]);
      } else if (kind != 's' && kind != 'd') {
        return std::nullopt;
      } else if (next < words.size()) {
        append(result, words[next++]);
      }
    }
    if (result.size() > kLongestOutput) return std::nullopt;
  } while (next > 1 && next < words.size());
  return result;
}

Printed count_up(Strings words) {
  std::string gap = "\n";
  if (!words.empty() && words[0].starts_with("-s")) {
    const bool is_apart = words[0] == "-s" && words.size() > 1;
    gap = is_apart ? words[1] : words[0].substr(2);
    words.erase(words.begin(), words.begin() + (is_apart ? 2 : 1));
  }
  std::vector<std::int64_t> numbers;
  for (const std::string& word : words) {
    const Number number = word.size() < 10 ? number_in(text_of(word)) : std::nullopt;
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  if (numbers.empty() || numbers.size() > 3) return std::nullopt;
  const std::int64_t step = numbers.size() == 3 ? numbers[1] : 1;
  std::string result;
  for (std::int64_t i = numbers.size() > 1 ? numbers[0] : 1;
       step > 0 ? i <= numbers.back() : i >= numbers.back(); i += step) {
    result += (result.empty() ? "" : gap) + std::to_string(i);
    if (result.size() > kLongestOutput) return std::nullopt;
  }
  return result;
}

// Of whole numbers, on which expr and bc agree with the shell.
Printed sum(const std::string& expression) {
  if (expression.find_first_not_of("0123456789+-*/%() \n") != std::string::npos ||
      trim(expression).empty())
    return std::nullopt;
  const Number value = calculate(text_of(expression), {});
  return value ? Printed(std::to_string(*value)) : std::nullopt;
}

Printed about_path(const std::string& program, const Strings& words,
                   const std::filesystem::path& folder) {
  if (program == "pwd") return folder.string();
  const auto first =
      std::ranges::find_if(words, [](const std::string& word) { return !word.starts_with('-'); });
  if (first == words.end() || first->empty()) return std::nullopt;
  std::string path = *first;
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const std::size_t slash = path.rfind('/');
  if (program == "dirname")
    return slash == std::string::npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
  if (program != "basename") return plain_path(folder / path).string();
  path.erase(0, slash + 1);
  const std::string suffix = first + 1 == words.end() ? "" : first[1];
  return path.substr(0,
                     path.size() - (path.ends_with(suffix) && path != suffix ? suffix.size() : 0));
}

// As in `echo $CUDA_VISIBLE_DEVICES | tr ',' '\n' | wc -l`.
Printed filter(const std::string& program, const Strings& words, std::string input) {
  const auto letter = [&](std::size_t i) { return string_of(with_escapes(text_of(words[i]))); };
  if (program == "tr" && words.size() == 2 && letter(1).size() == 1 &&
      (words[0] == "-d" || letter(0).size() == 1)) {
    words[0] == "-d" ? void(std::erase(input, letter(1)[0]))
                     : void(std::ranges::replace(input, letter(0)[0], letter(1)[0]));
    return input;
  }
  const auto line = [](auto number) { return std::to_string(number) + '\n'; };
  if (program == "wc" && words == Strings{"-l"}) return line(std::ranges::count(input, '\n'));
  if (program == "wc" && words == Strings{"-w"}) return line(split(input, " \t\n").size());
  std::string all;
  for (const std::string& word : words) all += word;
  std::erase(all, ' ');
  if (program == "awk" && all == "-F,{printNF}" && split(input, "\n").size() == 1)
    return line(std::ranges::count(input, ',') + 1);
  const Printed value = program == "bc" && words.empty() ? sum(input) : std::nullopt;
  return value ? Printed(*value + '\n') : std::nullopt;
}

}  // namespace

std::optional<Text> output_of(const std::string& program, Arguments words,
                              const std::optional<Text>& input,
                              const std::filesystem::path& folder) {
  if (program == "echo") return echo(words);
  if (program == "printf") return print_formatted(words);
  if (program == "cat" && words.empty()) return input;
  if (has_mark(join(words, ""), kUnknown)) return std::nullopt;
  Strings strings;
  for (const Text& word : words) strings.push_back(string_of(word));
  Printed line;
  if (program == "seq") {
    line = count_up(strings);
  } else if (program == "expr") {
    line = sum(string_of(join(words, " ")));
  } else if (program == "getopt" && !strings.empty() && strings.back() == "--") {
    line = " --";  // for a script with no arguments
  } else if (program == "which" && strings.size() == 1) {
    line = strings[0];
  } else if (is_among(program, "pwd dirname basename realpath readlink")) {
    line = about_path(program, strings, folder);
  } else if (const Printed text = input ? known(*input) : std::nullopt) {
    if (const Printed filtered = filter(program, strings, *text)) return text_of(*filtered);
  }
  return line ? std::optional(text_of(line->empty() ? "" : *line + '\n')) : std::nullopt;
}

std::filesystem::path plain_path(const std::filesystem::path& path) {
  return (path / "").lexically_normal().parent_path();
}

}  // namespace dryfit::shell
