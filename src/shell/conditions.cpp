// `[ ]`, `[[ ]]` and the patterns of `case`. What cannot be known is left to Paths::decide.

#include <fnmatch.h>
#include <regex.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "shell/interpreter.h"

namespace dryfit::shell {
namespace {

// Back references and nested counts can make regcomp take hours.
bool is_tame(std::string_view regex) {
  int counts = 0;
  for (std::size_t i = 0; i + 1 < regex.size(); ++i) {
    if (regex[i] == '\\' && is_digit(regex[i + 1])) return false;
    if (regex[i] == '{' && (++counts > 2 || regex.find('}', i) > i + 4)) return false;
  }
  return regex.size() <= 128 && std::ranges::count(regex, '+') <= 8;
}

}  // namespace

// Operands are expanded only when they are reached, as `[[ ]]` does it.
class Interpreter::Tester {
 public:
  Tester(Interpreter& shell, std::span<const Word> words, bool doubled)
      : shell_(shell), words_(words), doubled_(doubled) {}

  bool whole() {
    const bool result = either(true, 0);
    return result && at_ == words_.size();
  }

 private:
  std::string sign(std::size_t ahead) const {
    if (at_ + ahead >= words_.size() || words_[at_ + ahead].parts.size() != 1) return "";
    const Part& part = words_[at_ + ahead].parts[0];
    return part.kind == Part::Kind::Literal && !(doubled_ && part.quoted)
               ? known(part.text).value_or("")
               : "";
  }

  bool take(std::string_view token) {
    const bool is_next = sign(0) == token;
    at_ += is_next ? 1 : 0;
    return is_next;
  }

  bool either(bool live, int depth) {
    bool result = both(live, depth);
    while (take(doubled_ ? "||" : "-o")) result = both(live && !result, depth) || result;
    return result;
  }

  bool both(bool live, int depth) {
    bool result = term(live, depth);
    while (take(doubled_ ? "&&" : "-a")) result = term(live && result, depth) && result;
    return result;
  }

  bool term(bool live, int depth) {
    if (depth > 64) throw TooMuchWork();
    if (at_ >= words_.size()) return false;
    const std::size_t left = words_.size() - at_;
    if (left >= 3 && is_among(sign(1), "= == != =~ < > -eq -ne -lt -le -gt -ge -nt -ot -ef")) {
      const std::string operation = sign(1);
      at_ += 3;
      return live && compare(words_[at_ - 3], operation, words_[at_ - 1]);
    }
    if (left > 1 && take("!")) return !term(live, depth + 1);
    if (left > 1 && take("(")) {
      const bool result = either(live, depth + 1);
      return take(")") && result;
    }
    const std::string operation = sign(0);
    const bool is_unary = left > 1 && operation.size() == 2 && operation[0] == '-';
    at_ += is_unary ? 2 : 1;
    return live && check(is_unary ? operation : "-n", shell_.expand_text(words_[at_ - 1]));
  }

  bool check(const std::string& operation, const Text& operand) {
    if (operation == "-n" || operation == "-z")
      return shell_.is_empty(operand) == (operation == "-z");
    if (const std::string name = known(operand).value_or("");
        operation == "-v" && is_variable_name(name)) {
      const Value value = shell_.paths_.get(name);
      return value.state == Value::State::Inherited
                 ? !shell_.is_empty(text_of('$' + name, kUnknown | kAbsent))
                 : value.is_set();
    }
    // The job may run on another machine, and the script may make files.
    return !operand.empty() && shell_.paths_.decide(shell_.here(operation + identity_of(operand)));
  }

  bool compare(const Word& left, const std::string& operation, const Word& right) {
    const Text a = shell_.expand_text(left);
    if (operation == "=~") return shell_.matches_regex(a, right);
    if (operation.ends_with('='))
      return (doubled_ ? shell_.matches(a, right)
                       : shell_.are_equal(a, shell_.expand_text(right))) == (operation != "!=");
    const Text b = shell_.expand_text(right);
    const auto unknown = [&](std::string_view what) {
      return shell_.paths_.decide(identity_of(a).append(what) + identity_of(b));
    };
    if (operation == "<" || operation == ">") {
      if (!known(a) || !known(b)) return unknown(operation);
      return operation == "<" ? string_of(a) < string_of(b) : string_of(a) > string_of(b);
    }
    if (is_among(operation, "-nt -ot -ef")) return unknown(shell_.here(operation));
    const Number x = doubled_ ? shell_.evaluate(a) : number_in(a);
    const Number y = doubled_ ? shell_.evaluate(b) : number_in(b);
    if (!doubled_ && ((known(a) && !x) || (known(b) && !y))) return false;
    const bool negates = is_among(operation, "-ne -ge -le");
    const std::string_view plain = !negates             ? operation.c_str()
                                   : operation == "-ne" ? "-eq"
                                   : operation == "-ge" ? "-lt"
                                                        : "-gt";
    if (!x || !y) return unknown(shell_.round_ + plain.data()) != negates;
    return (plain == "-eq" ? *x == *y : plain == "-lt" ? *x < *y : *x > *y) != negates;
  }

  Interpreter& shell_;
  std::span<const Word> words_;
  bool doubled_;
  std::size_t at_ = 0;
};

bool Interpreter::test(Arguments words) {
  std::vector<Word> written;
  for (const Text& word : words) written.push_back({{Part{.quoted = true, .text = word}}});
  return Tester(*this, written, false).whole();
}

bool Interpreter::test(const Node& node) { return Tester(*this, node.words, true).whole(); }

bool Interpreter::is_empty(const Text& text) {
  if (!std::ranges::all_of(text, [](Letter letter) { return letter.has(kUnknown); })) return false;
  return text.empty() || paths_.decide(emptiness_of(text));
}

bool Interpreter::are_equal(const Text& a, const Text& b) {
  if (known(a) && known(b)) return known(a) == known(b);
  if (a.empty() || b.empty()) return is_empty(a.empty() ? b : a);
  return paths_.decide(identity_of(a) + " = " + identity_of(b));
}

bool Interpreter::matches(const Text& text, const Word& pattern) {
  const std::optional<std::string> glob = expand_pattern(pattern);
  if (glob == "*") return true;
  if (!glob || glob->find_first_of("*?[(") == std::string::npos)
    return are_equal(text, expand_text(pattern));
  // fnmatch's extended patterns are not portable.
  if (!known(text) || glob->find('(') != std::string::npos)
    return paths_.decide(identity_of(text) + " like " + *glob);
  paths_.charge(text.size() * glob->size() / 8);
  return fnmatch(glob->c_str(), string_of(text).c_str(), 0) == 0;
}

bool Interpreter::matches_regex(const Text& text, const Word& pattern) {
  const std::optional<std::string> source = expand_pattern(pattern, "\\.[]{}()*+?^$|");
  regex_t regex;
  if (!source || !known(text) || text.size() > 4096 || !is_tame(*source) ||
      regcomp(&regex, source->c_str(), REG_EXTENDED) != 0) {
    paths_.set("BASH_REMATCH", Value::of(text_of("$BASH_REMATCH", kUnknown | kSplits)));
    return paths_.decide(identity_of(text) + " =~ " + source.value_or(here("")));
  }
  std::array<regmatch_t, 10> groups{};
  const bool found = regexec(&regex, string_of(text).c_str(), groups.size(), groups.data(), 0) == 0;
  Texts matched;
  for (std::size_t i = 0; found && i <= regex.re_nsub && i < groups.size(); ++i)
    matched.push_back(groups[i].rm_so < 0
                          ? Text{}
                          : slice(text, groups[i].rm_so, groups[i].rm_eo - groups[i].rm_so));
  regfree(&regex);
  paths_.charge(4096 + text.size() * source->size());
  paths_.set("BASH_REMATCH", Value::list(std::move(matched)));
  return found;
}

}  // namespace dryfit::shell
