// From words as written to the words that a command gets, in bash's order.

#include <algorithm>

#include "core/text.h"
#include "shell/interpreter.h"

namespace dryfit::shell {
namespace {

bool is_plain(Letter letter, char c) { return letter.marks == 0 && letter.c == c; }

// {1..4}, {01..10..2}
Texts count_out(const Text& range, Paths& paths) {
  const std::string text = string_of(range);
  const std::vector<std::string> ends = split(text, ".");
  if (has_mark(range, kQuoted | kExpanded) || text.find("..") == std::string::npos ||
      ends.size() < 2 || ends.size() > 3)
    return {};
  const auto number = [&](std::size_t i) {
    return ends[i].size() < 10 ? number_in(text_of(ends[i])) : std::nullopt;
  };
  const Number first = number(0);
  const Number last = number(1);
  const Number step = ends.size() == 3 ? number(2) : 1;
  if (!first || !last || !step) return {};
  const std::size_t width =
      ends[0].size() > 1 && ends[0][0] == '0' ? std::max(ends[0].size(), ends[1].size()) : 0;
  const std::int64_t stride = std::max<std::int64_t>(std::abs(*step), 1);
  Texts items;
  for (std::int64_t gone = 0; gone <= std::abs(*last - *first); gone += stride) {
    const std::string digits = std::to_string(*first + (*last < *first ? -gone : gone));
    paths.charge(64);
    items.push_back(text_of(std::string(width - std::min(width, digits.size()), '0') + digits));
  }
  return items;
}

// The words that the first a{b,c}d in `text` gives. None if it has no such braces.
Texts open_braces(const Text& text, Paths& paths) {
  for (std::size_t open = 0; open < text.size(); ++open) {
    if (!is_plain(text[open], '{')) continue;
    paths.charge(text.size() - open);
    Texts items;
    std::size_t start = open + 1;
    std::size_t close = start;
    for (int depth = 0; close < text.size() && (depth > 0 || !is_plain(text[close], '}'));
         ++close) {
      depth += (is_plain(text[close], '{') ? 1 : 0) - (is_plain(text[close], '}') ? 1 : 0);
      if (depth > 0 || !is_plain(text[close], ',')) continue;
      items.push_back(slice(text, start, close - start));
      start = close + 1;
    }
    if (close == text.size()) continue;
    items.push_back(slice(text, start, close - start));
    if (items.size() == 1) items = count_out(items[0], paths);
    for (Text& item : items) {
      paths.charge(text.size());
      item = join(Texts{slice(text, 0, open), item, slice(text, close + 1)}, "");
    }
    if (!items.empty()) return items;
  }
  return {};
}

}  // namespace

Texts Interpreter::expand_words(std::span<const Word> words) {
  Texts fields;
  for (const Word& word : words) {
    Texts left(1);
    expand_into(word, left[0]);
    while (!left.empty()) {
      const Text text = std::move(left.back());
      left.pop_back();
      const Texts several = open_braces(text, paths_);
      several.empty() ? split_fields(text, fields)
                      : void(left.insert(left.end(), several.rbegin(), several.rend()));
    }
  }
  return fields;
}

Text Interpreter::expand_text(const Word& word) {
  Text text;
  expand_into(word, text);
  std::erase_if(text, [](Letter letter) { return letter.has(kEmpty); });
  return with_marks(std::move(text), 0, kQuoted | kExpanded | kBreak | kSplits);
}

std::optional<std::string> Interpreter::expand_pattern(const Word& word, std::string_view special) {
  Text text;
  expand_into(word, text);
  std::string pattern;
  for (const Letter letter : text) {
    if (letter.has(kUnknown)) return std::nullopt;
    if (letter.has(kEmpty)) continue;
    if (letter.has(kQuoted) && special.find(letter.c) != std::string_view::npos) pattern += '\\';
    pattern += letter.c;
  }
  return pattern;
}

void Interpreter::expand_into(const Word& word, Text& out) {
  for (const Part& part : word.parts) {
    Text text;
    if (part.kind == Part::Kind::Parameter) {
      expand_parameter(part, out);
      continue;
    }
    if (part.kind == Part::Kind::Literal) {
      text = part.text;
    } else if (part.kind == Part::Kind::Command) {
      text = substitute(part);
    } else if (const Number value = part.kind == Part::Kind::Arithmetic
                                        ? evaluate(expand_text(part.operands[0]))
                                        : std::nullopt) {
      text = text_of(std::to_string(*value));
    } else {
      text = with_marks(part.text, kUnknown);
    }
    paths_.charge(text.size() + 1);
    const bool is_one_word = part.quoted || part.kind == Part::Kind::Arithmetic;
    if (is_one_word) out.push_back({' ', kEmpty});
    const bool is_literal = part.kind == Part::Kind::Literal;
    append(out, with_marks(std::move(text),
                           is_one_word  ? kQuoted
                           : is_literal ? 0
                                        : kExpanded,
                           kSplits));
  }
}

std::string Interpreter::separators() {
  const Value value = paths_.get("IFS");
  return value.is_set() ? known(value.first()).value_or(" \t\n") : " \t\n";
}

// The fields keep kQuoted, which tells a pattern of files from text.
void Interpreter::split_fields(const Text& text, Texts& fields) {
  const std::string gaps = has_mark(text, kExpanded) ? separators() : "";
  bool is_open = false;
  bool after_space = false;  // that ended a field, so a comma after it ends none
  for (Letter letter : text) {
    const bool is_gap =
        letter.has(kExpanded) && !letter.has(kUnknown) && gaps.find(letter.c) != std::string::npos;
    const bool is_space = letter.has(kBreak) || trim({&letter.c, 1}).empty();
    if (is_gap || letter.has(kBreak)) {
      if (!is_space && !is_open && !after_space) fields.emplace_back();
      after_space = is_space && (is_open || after_space);
      is_open = false;
      continue;
    }
    if (!is_open) fields.emplace_back();
    is_open = true;
    if (letter.has(kEmpty)) continue;
    if (letter.has(kUnknown) && !letter.has(kQuoted)) letter.marks |= kSplits;
    letter.marks &= static_cast<Marks>(~kExpanded);
    fields.back().push_back(letter);
  }
}

Text Interpreter::substitute(const Part& part) {
  Text output;
  const bool passed_arguments = passed_arguments_;
  keeping({kOutput}, [&] {
    paths_.set(kOutput, Value::of({}));
    ++capturing_;
    subshell([&] { run(part.body[0]); });
    --capturing_;
    output = paths_.get(kOutput).first();
  });
  passed_arguments_ = passed_arguments;
  substituted_ = true;
  while (!output.empty() && output.back().is('\n')) output.pop_back();
  return has_mark(output, kSplits) ? with_marks(part.text, kUnknown) : output;
}

Number Interpreter::evaluate(const Text& expression) {
  if (running_.size() > 1000) throw TooMuchWork();  // an index that names its own array
  running_.push_back(running_.back());
  paths_.charge(expression.size());
  const Number result = calculate(
      expression, {[&](const std::string& name, const std::optional<Text>& index) {
                     const Parameter found = look_up(name, index);
                     return found.state == Value::State::Inherited ? text_of("?", kUnknown)
                                                                   : join(found.items, " ");
                   },
                   [&](const std::string& name, const std::optional<Text>& index, Number value) {
                     assign(name,
                            value ? text_of(std::to_string(*value)) : text_of('$' + name, kUnknown),
                            index);
                   }});
  running_.pop_back();
  return result;
}

}  // namespace dryfit::shell
