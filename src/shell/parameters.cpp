// Reading and setting variables, arrays and arguments: all that `${...}` and `=` do.

#include <fnmatch.h>

#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "shell/interpreter.h"

namespace dryfit::shell {
namespace {

using State = Value::State;

bool may_be_longer(const Texts& items) {
  return std::ranges::any_of(items, [](const Text& item) { return has_mark(item, kSplits); });
}

bool is_every(const Text& index) { return known(index) == "@" || known(index) == "*"; }

std::int64_t end_of(const Value& array) {
  return array.items.empty() ? 0 : number_in(text_of(array.items.rbegin()->first)).value_or(0) + 1;
}

// Removes or replaces what a pattern matches in a known text.
class Editor {
 public:
  Editor(const Text& text, std::string pattern, Paths& paths)
      : text_(text), string_(string_of(text)), pattern_(std::move(pattern)), paths_(paths) {}

  Text without_start(bool longest, const Text& instead = {}) {
    const std::optional<std::size_t> count = match_at(0, longest);
    return count ? join(Texts{instead, slice(text_, *count)}, "") : text_;
  }

  Text without_end(bool longest, const Text& instead = {}) {
    for (std::size_t i = 0; i <= text_.size(); ++i) {
      const std::size_t start = longest ? i : text_.size() - i;
      if (fits(start, text_.size() - start))
        return join(Texts{slice(text_, 0, start), instead}, "");
    }
    return text_;
  }

  Text replaced(const Text& instead, bool all) {
    Text result;
    bool goes_on = true;
    for (std::size_t i = 0; i < text_.size();) {
      const std::size_t count = goes_on ? match_at(i, true).value_or(0) : 0;
      paths_.charge(count > 0 ? instead.size() : 1);
      count > 0 ? append(result, instead) : result.push_back(text_[i]);
      goes_on &= all || count == 0;
      i += std::max<std::size_t>(count, 1);
    }
    return result;
  }

 private:
  bool fits(std::size_t start, std::size_t count) {
    paths_.charge(1 + count / 8);
    return fnmatch(pattern_.c_str(), string_.substr(start, count).c_str(), 0) == 0;
  }

  std::optional<std::size_t> match_at(std::size_t start, bool longest) {
    const std::size_t left = text_.size() - start;
    const std::size_t most =
        pattern_.find('*') == std::string::npos ? std::min(left, pattern_.size()) : left;
    for (std::size_t i = 0; i <= most; ++i) {
      if (const std::size_t count = longest ? most - i : i; fits(start, count)) return count;
    }
    return std::nullopt;
  }

  const Text& text_;
  std::string string_;
  std::string pattern_;
  Paths& paths_;
};

Text with_case(Text text, const std::string& operation) {
  for (Letter& letter :
       std::span(text).first(operation.size() == 2 || text.empty() ? text.size() : 1)) {
    const auto c = static_cast<unsigned char>(letter.c);
    letter.c = static_cast<char>(operation[0] == '^' ? std::toupper(c) : std::tolower(c));
  }
  return text;
}

}  // namespace

std::optional<std::string> Interpreter::key_of(const std::string& name, const Value& array,
                                               const Text& index) {
  if (paths_.number(attribute('A', name)) != 0) {
    std::optional<std::string> key = known(index);
    if (key) std::erase_if(*key, [](char c) { return c == '"' || c == '\''; });
    return key;
  }
  const Number number = evaluate(index);
  if (!number || *number > 1'000'000'000 || (*number < 0 && may_be_longer(array.texts())))
    return std::nullopt;
  return std::to_string(*number < 0 ? *number + end_of(array) : *number);
}

// A result that is set and has no item stands for an unknown one, unless it is a list.
Interpreter::Parameter Interpreter::look_up(const std::string& name,
                                            const std::optional<Text>& index) {
  Parameter unknown = {.items = {text_of('$' + name, kUnknown)}};
  if (name == "?") return {.items = {text_of(std::to_string(paths_.number(kStatus)))}};
  if (name == "$" || name == "!" || name == "-") return unknown;
  if (name == "PWD") return {.items = {text_of(folder().string())}};
  if (name == "@" || name == "*" || name == "#" || (name != "0" && number_in(text_of(name)))) {
    const Texts all = paths_.get(kArguments).texts();
    const bool is_open = paths_.number(kOpenArguments) != 0;
    if (name == "#") {
      if (is_open) return {State::Inherited};
      return may_be_longer(all) ? unknown
                                : Parameter{.items = {text_of(std::to_string(all.size()))}};
    }
    const Number place = number_in(text_of(name));
    passed_arguments_ |= !place;
    if (!place) return {all.empty() ? State::Unset : State::Set, all, true};
    if (*place >= 1 && *place <= std::ssize(all)) return {.items = {all[*place - 1]}};
    return may_be_longer(all) ? unknown : Parameter{is_open ? State::Inherited : State::Unset};
  }
  const Value value = paths_.get(name);
  if (index && is_every(*index))
    return {value.is_set() && value.items.empty() ? State::Unset : value.state, value.texts(),
            true};
  if (!value.is_set()) return {value.state};
  const std::optional<std::string> key = index ? key_of(name, value, *index) : "0";
  if (!key) return unknown;
  if (const auto item = value.items.find(*key); item != value.items.end())
    return {.items = {item->second}};
  return may_be_longer(value.texts()) ? unknown : Parameter{State::Unset};
}

Interpreter::Parameter Interpreter::look_up(const Part& part) {
  const std::optional<Text> index =
      part.index.empty() ? std::nullopt : std::optional(expand_text(part.index[0]));
  Parameter found = look_up(part.name, index);
  const bool is_open_ended =
      found.state == State::Inherited || (found.is_list && may_be_longer(found.items));
  Parameter unknown = {.items = {with_marks(part.text, kUnknown | kSplits)},
                       .is_list = found.is_list};
  if (part.prefix == '#') {
    const Text text = join(found.items, "");
    if (is_open_ended || (!found.is_list && has_mark(text, kUnknown)))
      return {.items = unknown.items};
    return {.items = {text_of(std::to_string(found.is_list ? found.items.size() : text.size()))}};
  }
  if (part.prefix != '!') return found;
  if (is_open_ended) return unknown;
  if (!found.is_list) {
    const std::string target = known(join(found.items, "")).value_or("");
    return !target.empty() && std::ranges::all_of(target, is_name_character)
               ? look_up(target, std::nullopt)
               : unknown;
  }
  found.items.clear();
  for (const auto& [key, text] : paths_.get(part.name).items) found.items.push_back(text_of(key));
  return found;
}

void Interpreter::expand_parameter(const Part& part, Text& out) {
  Parameter found = look_up(part);
  if (expand_alternative(part, found, out)) return;
  const bool joins = part.name == "*" || (!part.index.empty() && part.text.size() > 3 &&
                                          string_of(part.text).find("[*]") != std::string::npos);
  const bool is_list = found.is_list && !(joins && part.quoted);
  const Text as_written =
      with_marks(part.text, kUnknown | kSplits | (found.state == State::Inherited ? kAbsent : 0));
  Texts items = transform(part, std::move(found)).value_or(Texts{as_written});
  if (!is_list) items = {join(items, items.size() > 1 ? separators().substr(0, 1) : "")};
  for (Text& item : items) {
    paths_.charge(item.size() + 1);
    if (&item != items.data()) out.push_back({' ', kBreak});
    if (part.quoted) out.push_back({' ', kEmpty});
    append(out,
           with_marks(std::move(item), part.quoted ? kQuoted : kExpanded, is_list ? 0 : kSplits));
  }
}

// ${A:-b} and its like. Returns whether the operand took the value's place.
bool Interpreter::expand_alternative(const Part& part, const Parameter& found, Text& out) {
  const char sign = part.operation.empty() ? '\0' : part.operation.back();
  if (sign != '-' && sign != '=' && sign != '+') return false;
  const Text value = found.state == State::Inherited ? text_of('$' + part.name, kUnknown | kAbsent)
                                                     : join(found.items, " ");
  const bool minds_empty = part.operation[0] == ':';
  bool is_missing = found.state != State::Set || (minds_empty && is_absent(value));
  if (sign == '+' && (found.state == State::Inherited || (minds_empty && !value.empty())))
    is_missing = is_empty(value);
  if (sign != '+' && !is_missing) return false;
  if (part.quoted && !found.is_list) out.push_back({' ', kEmpty});
  if (sign == '+' && is_missing) return true;
  Text operand;
  if (sign == '=') {
    operand = expand_text(part.operands[0]);
    assign(part.name, operand);
    operand = with_marks(std::move(operand), part.quoted ? kQuoted : 0);
  } else {
    expand_into(part.operands[0], operand);
  }
  for (Letter& letter : operand) letter.marks |= letter.has(kQuoted | kEmpty) ? 0 : kExpanded;
  append(out, operand);
  return true;
}

// Absent where the result is not known.
std::optional<Texts> Interpreter::transform(const Part& part, Parameter found) {
  const std::string& operation = part.operation;
  if (found.state == State::Inherited) return std::nullopt;
  if (operation.empty() || operation.find_first_of("-=?") != std::string::npos) return found.items;
  if (operation == ":") return take_range(part, std::move(found));
  const std::optional<std::string> pattern = expand_pattern(part.operands[0]);
  const Text instead = part.operands.size() > 1 ? expand_text(part.operands[1]) : Text{};
  if (!pattern || pattern->find('(') != std::string::npos) return std::nullopt;  // or is extended
  for (Text& item : found.items) {
    if (has_mark(item, kUnknown)) return std::nullopt;
    Editor editor(item, *pattern, paths_);
    const bool doubled = operation.size() == 2;
    item = operation[0] == '#'   ? editor.without_start(doubled)
           : operation[0] == '%' ? editor.without_end(doubled)
           : operation == "/#"   ? editor.without_start(true, instead)
           : operation == "/%"   ? editor.without_end(true, instead)
           : operation[0] == '/' ? editor.replaced(instead, doubled)
                                 : with_case(item, operation);
  }
  return found.items;
}

// ${A:offset:count}
std::optional<Texts> Interpreter::take_range(const Part& part, Parameter found) {
  if (found.is_list && part.index.empty())
    found.items.insert(found.items.begin(), paths_.get("0").first());
  const Text text = join(found.items, "");
  const std::int64_t size = found.is_list ? std::ssize(found.items) : std::ssize(text);
  Number offset = evaluate(expand_text(part.operands[0]));
  if (found.is_list && !part.index.empty() && offset > 0) {  // an index, and some may be missing
    const std::string index = std::to_string(offset.value_or(0));
    const Value array = paths_.get(part.name);
    offset = std::distance(array.items.begin(), array.items.lower_bound(index));
  }
  const Number count = part.operands.size() > 1 ? evaluate(expand_text(part.operands[1])) : size;
  if (!offset || !count || (found.is_list ? may_be_longer(found.items) : has_mark(text, kUnknown)))
    return std::nullopt;
  if (*offset < -size || *offset > size) return Texts{};
  const std::int64_t first = *offset < 0 ? size + *offset : *offset;
  const std::int64_t last =
      std::clamp(*count < 0 ? size + *count : first + std::min(*count, size), first, size);
  if (found.is_list) return Texts(found.items.begin() + first, found.items.begin() + last);
  return Texts{Text(text.begin() + first, text.begin() + last)};
}

Interpreter::Expanded Interpreter::expand_assignment(const Assignment& assignment) {
  Expanded made = {&assignment};
  const auto add = [&](const Assignment& one) {
    made.items.emplace_back(
        one.index.empty() ? std::nullopt : std::optional(expand_text(one.index[0])), Text{});
    made.items.back().second = expand_text(one.value);
  };
  if (!assignment.is_list) add(assignment);
  for (const Assignment& item : assignment.items) {
    if (!item.index.empty()) {
      add(item);
      continue;
    }
    for (Text& word : expand_words({&item.value, 1}))
      made.items.emplace_back(std::nullopt, with_marks(std::move(word), 0, kQuoted));
  }
  return made;
}

void Interpreter::assign(const Expanded& assignment) {
  const Assignment& written = *assignment.written;
  if (!written.is_list)
    return assign(written.name, assignment.items[0].second, assignment.items[0].first,
                  written.appends);
  Value array = written.appends ? paths_.get(written.name) : Value{};
  array.state = State::Set;
  for (const auto& [index, text] : assignment.items) {
    const auto key = index ? key_of(written.name, array, *index) : std::to_string(end_of(array));
    if (!key)
      return paths_.set(written.name, Value::of(text_of('$' + written.name, kUnknown | kSplits)));
    array.items[*key] = text;
  }
  paths_.set(written.name, std::move(array));
}

void Interpreter::assign(const std::string& name, const Text& text,
                         const std::optional<Text>& index, bool appends) {
  // Reading the old value would split the path, so it is read only where it shows in the new one.
  const std::vector<Value> olds =
      index || appends ? std::vector{paths_.get(name)} : paths_.possible(paths_.tree(name));
  Value value = olds.size() == 1 ? olds.front() : Value{};
  const std::optional<std::string> key = index ? key_of(name, value, *index) : "0";
  if (!key) return paths_.set(name, Value::of(text_of('$' + name, kUnknown | kSplits)));
  value.state = State::Set;
  Text& item = value.items[*key];
  if (paths_.number(attribute('i', name)) != 0) {
    const Number sum = evaluate(appends && !item.empty() ? join(Texts{item, text}, "+") : text);
    item = sum ? text_of(std::to_string(*sum)) : text_of('$' + name, kUnknown);
  } else {
    if (!appends) item.clear();
    append(item, text);
  }
  paths_.set(name, std::move(value));
  if (paths_.number("-a") != 0) paths_.set(attribute('x', name), Value::count(1));
}

void Interpreter::export_variable(const std::string& name, Text text) {
  paths_.set(name, Value::of(with_marks(std::move(text), 0, kSplits)));
  paths_.set(attribute('x', name), Value::count(1));
}

}  // namespace dryfit::shell
