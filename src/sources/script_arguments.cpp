#include "sources/script_arguments.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"

namespace dryfit {
namespace {

// As argparse has it: "-b" is one, and "-1" is a value.
bool is_flag_word(const ShellWord& word) {
  const std::string& text = word.text;
  return text.starts_with("--") || (text.size() > 1 && text[0] == '-' &&
                                    std::isalpha(static_cast<unsigned char>(text[1])) != 0);
}

// "key=value", as torchtune, Hydra and LLaMA-Factory take them.
bool is_override(const ShellWord& word) { return word.text.find('=') != std::string::npos; }

// An unknown variable at its start may stand for flags.
bool may_be_flags(const ShellWord& word) {
  return word.unresolved && word.text.find_first_of("$`%") == 0 &&
         word.text.find('/') == std::string::npos;
}

// Whether a variable after this flag is more likely further flags than its value.
bool ends_flag(const std::string& name, const ShellWord& next) {
  if (!may_be_flags(next) || !next.splits) return false;
  const Setting* setting = look_up_setting(name);
  const Names words = words_in(bare_key(next.text));
  const auto says_so = [](const std::string& word) {
    return is_among(word, "args arguments opts options flags params extra");
  };
  return std::ranges::any_of(words, says_so) ||
         (setting == nullptr &&
          matches_any(
              as_name(name),
              split("do_* no_* overwrite_* push_to_hub group_by_length tf32 plot_loss", " ")));
}

const Dialect* owner_of(const Document& flags) {
  for (const Dialect* dialect : all_dialects()) {
    if (dialect->owns_flags != nullptr && dialect->owns_flags(flags)) return dialect;
  }
  return nullptr;
}

class ArgumentReader {
 public:
  ArgumentReader(LaunchLine& line, const std::string& place, Settings& settings)
      : line_(line), rest_(line.arguments), place_(place), settings_(settings) {}

  ScriptArguments read(const Program& program) {
    result_.arguments.command = program.command;
    result_.arguments.is_run_as_module = !program.command.empty();
    if (!program.subcommands.empty()) expect(program);
    // Its first word is the recipe, whatever that is called.
    if (result_.arguments.command == "train" && !rest_.empty() && !is_flag_word(rest_.front()) &&
        !is_override(rest_.front()))
      result_.recipe = {next().text, origin("its argument")};
    while (!rest_.empty()) {
      const ShellWord word = next();
      if (word.text == "--") continue;
      is_flag_word(word) || (is_override(word) && !may_be_flags(word)) ? read_flag(word)
                                                                       : read_loose(word);
    }
    result_.dialect = program.dialect != nullptr ? program.dialect : owner_of(result_.arguments);
    return std::move(result_);
  }

 private:
  ShellWord next() {
    return rest_.empty() ? ShellWord{} : std::exchange(rest_, rest_.subspan(1)).front();
  }

  Origin origin(std::string key) const { return {Origin::Kind::Launch, place_, std::move(key)}; }

  void expect(const Program& program) {
    const std::string_view commands = program.subcommands;
    const std::string word = next().text;
    if (!is_among(word, commands)) {
      throw Error(
          "{0}: `{1} {2}` is not modelled. dryfit reads `{1} {3}`; for the rest, use `dryfit run`.",
          printable(place_), printable(line_.program), printable(word),
          fmt::join(split(commands, " "), "|"));
    }
    result_.arguments.command = word;
    if (program.dialect == &trainer_dialect()) settings_.set("method", word, origin("its command"));
  }

  void read_loose(const ShellWord& word) {
    if (names_a_config(word.text) && !result_.recipe) {
      result_.recipe = {word.text, origin("its argument")};
      return;
    }
    const std::string shown = printable(word.text);
    if (may_be_flags(word)) {
      return settings_.doubt(shown,
                             fmt::format("{} in {} is not set there, and may hold any flags.",
                                         shown, printable(place_)),
                             Code::Unresolved);
    }
    settings_.unknown.push_back(shown);
    const bool is_config =
        names_a_config(word.text) || word.text.ends_with(".py") || word.text.ends_with(".toml");
    if (is_config || parse_integer(word.text) || !other_training(to_lower(word.text)).empty()) {
      settings_.doubt(
          shown,
          fmt::format("The argument {} in {} is not known, and may set a size or a method.", shown,
                      printable(place_)),
          Code::UnknownKey);
    }
  }

  void read_flag(const ShellWord& flag) {
    const std::size_t equals = flag.text.find('=');
    const std::string spelling = flag.text.substr(0, equals);
    const std::string name =
        spelling.substr(std::min(spelling.find_first_not_of("-+"), spelling.size()));
    if (flag.unresolved && name.find('$') != std::string::npos)
      return read_loose({name.substr(name.find('$')), true, true});
    if (equals != std::string::npos)
      return add(name, {flag.text.substr(equals + 1), origin(spelling), flag.unresolved});

    Document::Key key = {"true", origin(spelling)};
    for (bool first = true; !rest_.empty() && !is_flag_word(rest_.front()); first = false) {
      const ShellWord& word = rest_.front();
      if (first ? ends_flag(name, word) : is_override(word) || may_be_flags(word)) break;
      key.text = first ? word.text : key.text + ',' + word.text;
      key.unresolved |= word.unresolved;
      next();
    }
    add(name, key);
  }

  void add(const std::string& name, const Document::Key& key) {
    if (is_among(name, "config config_file config-file")) {
      result_.recipe = key;
    } else if (name == "num_processes") {  // TRL's command passes this and the next to Accelerate
      line_.accelerate.add(name, key.text, key.origin, key.unresolved);
    } else if (name == "accelerate_config") {
      line_.accelerate_file = key;
    } else if (as_name(name).starts_with("no_") && name.size() > 3 &&
               (look_up_setting(name.substr(3)) != nullptr || is_lora_switch(name.substr(3)))) {
      result_.arguments.add(name.substr(3), "false", key.origin);
    } else {
      result_.arguments.add(name, key.text, key.origin, key.unresolved);
    }
  }

  LaunchLine& line_;
  std::span<const ShellWord> rest_;
  const std::string& place_;
  Settings& settings_;
  ScriptArguments result_;
};

}  // namespace

ScriptArguments read_flags(LaunchLine line, const std::string& place, Settings& settings) {
  return ArgumentReader(line, place, settings).read({});
}

ScriptArguments read_script(LaunchLine& line, const std::string& place, Files& files,
                            Settings& settings) {
  const Program program =
      recognise_program({Origin::Kind::Launch, place, line.program}, files, settings);
  return ArgumentReader(line, place, settings).read(program);
}

}  // namespace dryfit
