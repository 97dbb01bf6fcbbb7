// The commands that change the shell's own state.

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "shell/interpreter.h"
#include "shell/utilities.h"

namespace dryfit::shell {
namespace {

const std::string kOptionLetter = "!letter";  // where getopts is, in a word such as -abc

// Takes "-ra NAME" and the like off the front. Those letters that are `valued` have a value.
std::map<char, Text> take_letters(Arguments& words, std::string_view valued) {
  std::map<char, Text> letters;
  while (!words.empty() && words[0].size() > 1 && words[0][0].is('-')) {
    const Text& word = words[0];
    words = words.subspan(1);
    if (word[1].is('-')) break;
    for (std::size_t i = 1; i < word.size(); ++i) {
      Text& value = letters[word[i].c];
      if (valued.find(word[i].c) == std::string_view::npos) continue;
      value = slice(word, i + 1);
      if (value.empty() && !words.empty()) {
        value = words[0];
        words = words.subspan(1);
      }
      break;
    }
  }
  return letters;
}

Text::const_iterator find_known(const Text& text, char c) {
  return std::ranges::find_if(text, [&](Letter letter) { return letter.is(c); });
}

// Unless `read` has -r.
Text without_backslashes(const Text& text) {
  Text plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escapes = text[i].is('\\') && i + 1 < text.size();
    i += escapes ? 1 : 0;
    if (!escapes || !text[i].is('\n')) plain.push_back(text[i]);
  }
  return plain;
}

}  // namespace

bool Interpreter::run_builtin(const std::string& name, Arguments words) {
  static const std::map<std::string_view, void (Interpreter::*)(Arguments)> kBuiltins = {
      {"shift", &Interpreter::shift},          {"set", &Interpreter::set_options},
      {"unset", &Interpreter::unset},          {"cd", &Interpreter::change_folder},
      {"%cd", &Interpreter::change_folder},    {"pushd", &Interpreter::change_folder},
      {"read", &Interpreter::read_line},       {"mapfile", &Interpreter::read_lines},
      {"readarray", &Interpreter::read_lines}, {"getopts", &Interpreter::get_options},
      {"source", &Interpreter::source},        {".", &Interpreter::source},
      {"eval", &Interpreter::evaluate_words}};
  static const std::map<std::string_view, Flow> kLeaving = {{"break", Flow::Break},
                                                            {"continue", Flow::Continue},
                                                            {"return", Flow::Return},
                                                            {"exit", Flow::Exit}};
  if (const auto builtin = kBuiltins.find(name); builtin != kBuiltins.end()) {
    (this->*builtin->second)(words);
  } else if (const auto leaving = kLeaving.find(name); leaving != kLeaving.end()) {
    leave(leaving->second, words);
  } else if (name == "true" || name == ":" || name == "false") {
    set_status(name != "false");
  } else if (name == "test" || (name == "[" && !words.empty())) {
    set_status(test(words.first(words.size() - (name == "[" ? 1 : 0))));
  } else if (name == "let") {
    const Number value = evaluate(join(words, ","));
    value ? set_status(*value != 0) : paths_.set_unknown_status(here("let"));
  } else if (name == "wait") {
    for (const std::string& job : paths_.names()) {
      if (job.starts_with(kRunningJob)) paths_.put(job, nullptr);
    }
    paths_.set_unknown_status(here("wait"));
  } else if (name == "popd") {
    change_folder(Texts{text_of("-")});
  } else if (name == "printf" && words.size() > 2 && known(words[0]) == "-v") {
    const std::string variable = string_of(words[1]);
    assign(variable,
           output_of(name, words.subspan(2), {}, {}).value_or(text_of('$' + variable, kUnknown)));
    set_status(true);
  } else if (name == "exec" && !words.empty()) {
    run_program(words);
    set_flow(Flow::Exit);
  } else if ((name == "command" || name == "builtin") && !words.empty() &&
             !string_of(words[0]).starts_with('-')) {
    const std::string next = string_of(words[0]);
    if (next == "command" || next == "builtin" || !run_builtin(next, words.subspan(1)))
      run_program(words);
  } else {
    return false;
  }
  return true;
}

void Interpreter::declare(const std::string& command, Arguments words,
                          const std::vector<Expanded>& made) {
  const std::map<char, Text> letters = take_letters(words, "");
  set_status(true);
  if (letters.contains('f') || letters.contains('F') || letters.contains('p')) return;
  const bool is_export = command == "export" || command == "%env";
  if (!is_export && (letters.contains('n') || letters.contains('l') || letters.contains('u'))) {
    doubt(command, fmt::format("{} has `{}` with -n, -l or -u, which dryfit does not follow.",
                               printable(file_), command));
  }
  const auto prepare = [&](const std::string& name) {
    if (!is_export && command != "readonly" && !letters.contains('g')) make_local(name);
    for (const char letter : {'A', 'i', 'x'}) {
      if (letters.contains(letter) || (letter == 'x' && is_export))
        paths_.set(attribute(letter, name),
                   Value::count(is_export && letters.contains('n') ? 0 : 1));
    }
    if ((letters.contains('a') || letters.contains('A')) && !paths_.tree(name))
      paths_.set(name, Value::list({}));
  };
  if (command == "%env" && words.size() == 2) return export_variable(string_of(words[0]), words[1]);
  for (const Text& word : words) {
    const auto equals = find_known(word, '=');
    const std::string name = string_of({word.begin(), equals});
    if (has_mark({word.begin(), equals}, kUnknown)) {
      doubt(command, fmt::format("{} has `{} {}`, which may set any variable.", printable(file_),
                                 command, printable(name)));
    }
    if (!is_variable_name(name)) continue;
    prepare(name);
    if (equals != word.end()) assign(name, with_marks({equals + 1, word.end()}, 0, kSplits));
  }
  for (const Expanded& assignment : made) {
    prepare(assignment.written->name);
    assign(assignment);
  }
}

void Interpreter::shift(Arguments words) {
  Texts all = paths_.get(kArguments).texts();
  const Number count = words.empty() ? 1 : number_in(words[0]);
  const bool is_within = count && *count >= 0 && *count <= std::ssize(all);
  if (!count || (!is_within && has_mark(join(all, ""), kSplits))) {
    all = {text_of("$@", kUnknown | kSplits)};
  } else if (is_within) {
    // What is left of an unknown list, such as getopt's, is an unknown list.
    const bool was_list = has_mark(join(all, ""), kSplits) && all.size() == 1;
    if (!was_list) all.erase(all.begin(), all.begin() + *count);
  }
  paths_.set(kArguments, Value::list(std::move(all)));
  set_status(is_within || paths_.number(kOpenArguments) != 0);
}

void Interpreter::set_options(Arguments words) {
  set_status(true);
  for (; !words.empty(); words = words.subspan(1)) {
    const std::string word = known(words[0]).value_or("");
    if (word == "--" || (!word.starts_with('-') && !word.starts_with('+'))) {
      if (!passed_arguments_) paths_.put(kOpenArguments, nullptr);
      return paths_.set(kArguments,
                        Value::list({words.begin() + (word == "--" ? 1 : 0), words.end()}));
    }
    const bool has_name = word.ends_with('o') && words.size() > 1;
    if (has_name) words = words.subspan(1);
    if (word.find('a') != std::string::npos || known(words[0]) == "allexport")
      paths_.set("-a", Value::count(word[0] == '-' ? 1 : 0));
  }
}

void Interpreter::unset(Arguments words) {
  const bool of_functions = take_letters(words, "").contains('f');
  for (const Text& word : words) {
    const std::string text = string_of(word);
    const std::string name = text.substr(0, text.find('['));
    if (!is_variable_name(name)) continue;
    if (of_functions) {
      paths_.put("() " + name, nullptr);
    } else if (name == text) {
      paths_.set(name, {.state = Value::State::Unset});
      for (const char letter : {'A', 'i', 'x'}) paths_.put(attribute(letter, name), nullptr);
    } else {
      Value array = paths_.get(name);
      const auto key =
          key_of(name, array, slice(word, name.size() + 1, text.size() - name.size() - 2));
      if (key) array.items.erase(*key);
      paths_.set(name, key ? array : Value::of(text_of('$' + name, kUnknown | kSplits)));
    }
  }
  set_status(true);
}

// A folder that is not on this machine changes nothing: files are then looked for as usual.
void Interpreter::change_folder(Arguments words) {
  take_letters(words, "");
  set_status(true);
  if (words.empty()) return;
  const Paths::Tree old = paths_.tree(kFolder);
  if (known(words[0]) == "-") {
    paths_.put(kFolder, paths_.tree("OLDPWD"));
  } else if (const auto path = locate(words[0])) {
    paths_.set(kFolder, Value::of(text_of(path->string())));
  } else if (capturing_ > 0) {
    print(text_of("?", kUnknown | kSplits));  // as in $(cd x && pwd)
  }
  paths_.put("OLDPWD", old);
}

std::optional<Text> Interpreter::input() {
  const Value value = paths_.get(kInput);
  return value.is_set() && !has_mark(value.first(), kSplits) ? std::optional(value.first())
                                                             : std::nullopt;
}

void Interpreter::read_line(Arguments words) {
  const std::map<char, Text> letters = take_letters(words, "adnNptu");
  Texts names = letters.contains('a') ? Texts{letters.at('a')} : Texts(words.begin(), words.end());
  if (names.empty()) names.push_back(text_of("REPLY"));
  std::optional<Text> all = input();
  if (!all || letters.contains('n') || letters.contains('N') || letters.contains('u')) {
    for (const Text& name : names)
      paths_.set(string_of(name), Value::of(text_of('$' + string_of(name), kUnknown | kSplits)));
    return paths_.set_unknown_status(here("read"));
  }
  if (!letters.contains('r')) all = without_backslashes(*all);
  const auto end = find_known(*all, letters.contains('d') ? string_of(letters.at('d'))[0] : '\n');
  Text line(all->cbegin(), end);
  set_status(end != all->end());
  paths_.set(kInput, Value::of(slice(*all, line.size() + 1)));
  if (letters.contains('a')) {
    Texts fields;
    split_fields(with_marks(line, kExpanded), fields);
    return paths_.set(string_of(names[0]), Value::list(std::move(fields)));
  }
  const std::string gaps = separators();
  const auto is_gap = [&](Letter letter) {
    return !letter.has(kUnknown) && gaps.find(letter.c) != std::string::npos;
  };
  const auto is_space = [&](Letter letter) {
    return is_gap(letter) && trim({&letter.c, 1}).empty();
  };
  while (!line.empty() && is_space(line.back())) line.pop_back();
  for (const Text& name : names) {
    line.erase(line.begin(), std::ranges::find_if_not(line, is_space));
    const auto gap = &name == &names.back() ? line.end() : std::ranges::find_if(line, is_gap);
    const Text field(line.begin(), gap);
    const bool is_blurred = has_mark(field, kUnknown) && names.size() > 1;
    assign(string_of(name), is_blurred ? with_marks(line, kUnknown) : field);
    if (!is_blurred) line = slice(line, field.size() + 1);
  }
}

void Interpreter::read_lines(Arguments words) {
  const std::map<char, Text> letters = take_letters(words, "dnOsuCc");
  const std::string name = words.empty() ? "MAPFILE" : string_of(words[0]);
  const std::optional<Text> all = input();
  set_status(true);
  if (!all || letters.size() != 1 || !letters.contains('t'))
    return paths_.set(name, Value::of(text_of('$' + name, kUnknown | kSplits)));
  Texts lines(1);
  for (const Letter letter : *all)
    letter.is('\n') ? void(lines.emplace_back()) : lines.back().push_back(letter);
  if (lines.back().empty()) lines.pop_back();
  paths_.set(name, Value::list(std::move(lines)));
}

void Interpreter::get_options(Arguments words) {
  if (words.size() < 2) return set_status(false);
  const std::string letters = string_of(words[0]);
  const std::string name = string_of(words[1]);
  const Texts all =
      words.size() > 2 ? Texts(words.begin() + 2, words.end()) : paths_.get(kArguments).texts();
  std::int64_t index =
      std::max<std::int64_t>(number_in(paths_.get("OPTIND").first()).value_or(1), 1);
  const Text word = index <= std::ssize(all) ? all[index - 1] : Text{};
  if (has_mark(slice(word, 0, 2), kUnknown)) {
    for (const std::string& variable : {name, std::string("OPTARG")})
      assign(variable, text_of('$' + variable, kUnknown));
    return paths_.set_unknown_status(here("getopts"));
  }
  const bool is_option = word.size() > 1 && word[0].is('-') && known(word) != "--";
  const std::size_t at = std::min<std::size_t>(1 + paths_.number(kOptionLetter), word.size() - 1);
  const std::size_t place =
      is_option && word[at].c != ':' ? letters.find(word[at].c) : std::string::npos;
  const bool valued = place != std::string::npos && letters[place + 1] == ':';
  const bool goes_on = is_option && !valued && at + 1 < word.size();
  index += (is_option && !goes_on) || known(word) == "--" ? 1 : 0;
  Text value = valued ? slice(word, at + 1) : Text{};
  const bool lacks_value = valued && value.empty() && index > std::ssize(all);
  if (valued && value.empty() && !lacks_value) value = all[index++ - 1];
  paths_.set(kOptionLetter, Value::count(goes_on ? static_cast<std::int64_t>(at) : 0));
  assign("OPTIND", text_of(std::to_string(index)));
  assign("OPTARG", value);
  assign(name, place == std::string::npos || lacks_value ? text_of("?") : slice(word, at, 1));
  set_status(is_option);
}

void Interpreter::print(const Text& text) {
  if (capturing_ == 0) return;
  paths_.explore([&] {
    paths_.set(kOutput, Value::of(join(Texts{paths_.get(kOutput).first(), text}, "")));
  });
}

}  // namespace dryfit::shell
