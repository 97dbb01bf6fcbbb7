// What is not built into the shell: other scripts, which are read in turn, and programs, which are
// noted.

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "shell/interpreter.h"
#include "shell/slurm.h"
#include "shell/utilities.h"
#include "shell/windows.h"

namespace dryfit::shell {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kWorkOfAProgram = 512;
constexpr std::size_t kWorkOfParsing = 8;  // for each character

// These set paths and load tools. What the user's own profile exports is part of the environment,
// which is not known in any case.
bool sets_up_tools(const std::string& path) {
  static const std::vector<std::string> kNames = split(
      "activate* *activate .bashrc bashrc .bash_profile .profile .zshrc conda.sh mamba.sh "
      "set_env.sh setvars.sh modules.sh lmod.sh",
      " ");
  static const std::vector<std::string> kPaths =
      split("/etc/* /usr/* *.cargo/env *.local/bin/env", " ");
  return matches_any(to_lower(base_name(path)), kNames) || matches_any(path, kPaths);
}

bool names_a_script(const std::string& name) {
  static const std::vector<std::string> kEndings =
      split("*.sh *.bash *.slurm *.sbatch *.ps1 *.bat *.cmd", " ");
  return matches_any(name, kEndings);
}

}  // namespace

ShellReading Interpreter::read(std::string_view script) && {
  const Node tree = parse(as_bash(script, file_, true), file_);
  running_ = {&tree};
  try {
    paths_.set("0", Value::of(text_of(file_)));
    paths_.put("BASH_SOURCE", paths_.tree("0"));
    paths_.set(kOpenArguments, Value::count(1));
    paths_.explore([&] { enter_job(script, {}, [&] { run(tree); }); });
    const bool exits =
        paths_.possible(paths_.tree(kFlow))[0].number == static_cast<std::int64_t>(Flow::Exit);
    if (exits && last_exit_ >= 0)
      reading_.exit_line = std::ranges::count(script.substr(0, last_exit_), '\n') + 1;
  } catch (const TooMuchWork&) {
    if (reading_.commands.empty())
      throw Error(
          "{} is too large once its variables and loops are expanded. Give the launch line alone.",
          printable(file_));
    const Doubt stopped = {
        "launch", fmt::format("{} takes too long to follow to its end, so it may start more jobs.",
                              printable(file_))};
    for (ShellCommand& command : reading_.commands) command.doubts.push_back(stopped);
  }
  reading_.statements.assign(statements_.begin(), statements_.end());
  return std::move(reading_);
}

void Interpreter::run_program(Arguments words) {
  paths_.charge(kWorkOfAProgram);
  const std::string name = known(words[0]).value_or("");
  const std::string program = base_name(name);
  const Arguments arguments = words.subspan(1);
  if (program == "echo" || program == "printf" || capturing_ > 0) {
    if (const auto output =
            capturing_ > 0 ? output_of(program, arguments, input(), folder()) : Text{}) {
      print(*output);
      return set_status(true);
    }
  }
  if (const auto wrapped =
          unwrap(words, [&](const std::string& variable) { return exported(variable); }))
    return run_wrapped(*wrapped);
  if (run_shell(words) || (names_a_script(name) && run_file(words[0], arguments, {}))) return;
  if (!arguments.empty() &&
      (is_among(program, "cp mv tee envsubst") ||
       (is_among(program, "sed yq perl") && std::ranges::any_of(arguments, [](const Text& word) {
          return string_of(word).starts_with("-i") || known(word) == "-pi";
        }))))
    note_written(arguments.back());
  string_of(words[0]).starts_with("--") ? doubt_lost_flag(words[0]) : record(words);
  print(text_of("?", kUnknown | kSplits));
  paths_.set_unknown_status(here("program"));
}

void Interpreter::run_wrapped(const Wrapped& wrapped) {
  if (running_.size() > 500) throw TooMuchWork();
  paths_.charge(join(wrapped.command, "").size());
  const std::vector<Doubt> earlier = reading_.doubts;
  for (const Text& word : wrapped.unread) {
    doubt(string_of(word),
          fmt::format("{} starts a program with {}, which may change its devices or its variables.",
                      printable(file_), printable(string_of(word))));
  }
  running_.push_back(running_.back());
  elsewhere_ += wrapped.is_elsewhere ? 1 : 0;
  subshell([&] {
    if (wrapped.starts_clean) forget_unexported(true);
    for (const std::string& name : wrapped.removed) paths_.put(attribute('x', name), nullptr);
    for (const auto& [name, value] : wrapped.variables) export_variable(name, value);
    if (wrapped.folder) change_folder(Texts{*wrapped.folder});
    run_program(wrapped.command);
  });
  if (!wrapped.unread.empty()) reading_.doubts = earlier;
  elsewhere_ -= wrapped.is_elsewhere ? 1 : 0;
  running_.pop_back();
}

// bash, sbatch and their like. Returns whether the script was at hand.
bool Interpreter::run_shell(Arguments words) {
  const std::string program = base_name(string_of(words[0]));
  const bool is_batch = program == "sbatch";
  if (!is_batch && !is_among(program, "bash sh zsh dash ksh $SHELL pwsh powershell")) return false;
  const Options options = is_batch
                              ? read_options(words.subspan(1), Listed::HaveNone, kSlurmSwitches)
                              : read_options(words.subspan(1), Listed::HaveValue,
                                             "-o -O -eo -euo -exo -euxo --rcfile -ExecutionPolicy");
  const Arguments rest = options.rest;
  const Arguments before =
      is_batch ? words.subspan(1, words.size() - 1 - rest.size()) : Arguments{};
  const bool has_text = !is_batch && std::ranges::any_of(options.given, [](const auto& option) {
    return option.first.size() < 6 && !option.first.starts_with("--") &&
           option.first.find('c') != std::string::npos;
  });
  if (!has_text && !rest.empty()) return run_file(rest[0], rest.subspan(1), before);
  const std::optional<Text> script = has_text && !rest.empty() ? rest[0]
                                     : options.find("--wrap")  ? options.find("--wrap")
                                                               : input();
  if (!script) return false;
  subshell([&] {
    enter_job(string_of(*script), before, [&] {
      run_child(*script, rest.size() > 1 ? string_of(rest[1]) : program,
                rest.subspan(std::min<std::size_t>(2, rest.size())), false);
    });
  });
  return true;
}

bool Interpreter::run_file(const Text& name, Arguments arguments, Arguments slurm_options) {
  const std::optional<fs::path> path = locate(name);
  if (std::error_code ignored; !path || !fs::is_regular_file(*path, ignored) ||
                               written_.contains(base_name(string_of(name))))
    return false;
  const std::string script = query_.read_file(*path);
  paths_.charge(script.size());
  scripts_.push_back(path->parent_path());
  subshell([&] {
    enter_job(script, slurm_options, [&] {
      run_child(as_bash(script, path->string(), false), path->string(), arguments, true);
    });
  });
  scripts_.pop_back();
  return true;
}

void Interpreter::run_child(const Text& script, const std::string& name, Arguments arguments,
                            bool is_file) {
  forget_unexported(false);
  paths_.set("0", Value::of(text_of(name)));
  paths_.put("BASH_SOURCE", paths_.tree("0"));
  paths_.set(kArguments, Value::list({arguments.begin(), arguments.end()}));
  paths_.set(kOpenArguments, Value::count(is_file && arguments.empty() ? 1 : 0));
  paths_.put("-a", nullptr);
  run_text(script, is_file ? name : "the text of " + name);
}

void Interpreter::run_text(const Text& script, const std::string& name) {
  paths_.charge(script.size() + parsed_.size());
  const auto found = std::ranges::find(parsed_, script, &std::pair<Text, Node>::first);
  if (found != parsed_.end()) return run(found->second);
  paths_.charge(kWorkOfParsing * script.size());
  try {
    parsed_.emplace_back(script, parse(script, name));
  } catch (const Error& error) {
    return doubt(
        name, fmt::format("{} runs what dryfit cannot read: {}", printable(file_), error.what()));
  }
  run(parsed_.back().second);
}

void Interpreter::enter_job(std::string_view script, Arguments options, const Body& body) {
  Texts words = batch_directives(script);
  words.insert(words.end(), options.begin(), options.end());
  if (words.empty()) return body();
  const Options asked = read_options(words, Listed::HaveNone, kSlurmSwitches);
  for (const auto& [name, value] : job_variables(asked)) export_variable(name, value);
  const Texts tasks = array_tasks(asked);
  paths_.explore([&] {
    for (const Text& task : tasks) {
      if (&task == &tasks.back() || paths_.decide(here("task " + string_of(task))))
        return export_variable("SLURM_ARRAY_TASK_ID", task);
    }
  });
  body();
}

void Interpreter::source(Arguments words) {
  set_status(true);
  if (words.empty() || sets_up_tools(string_of(words[0]))) return;
  const std::string name = string_of(words[0]);
  const std::optional<fs::path> path = locate(words[0]);
  if (std::error_code ignored;
      !path || !fs::is_regular_file(*path, ignored) || written_.contains(base_name(name))) {
    return doubt(name, fmt::format("{} sources {}, which is not at hand and may set any variable.",
                                   printable(file_), printable(name)));
  }
  std::vector<std::string> kept = {"BASH_SOURCE"};
  if (words.size() > 1) kept.push_back(kArguments);
  keeping(kept, [&] {
    paths_.set("BASH_SOURCE", Value::of(text_of(path->string())));
    if (words.size() > 1) paths_.set(kArguments, Value::list({words.begin() + 1, words.end()}));
    run_text(as_bash(query_.read_file(*path), path->string(), false), name);
  });
  paths_.explore([&] {
    if (flow() == Flow::Return) set_flow(Flow::Onward);
  });
}

void Interpreter::evaluate_words(Arguments words) {
  const Text script = join(words, " ");
  const std::string text = string_of(script);
  set_status(true);
  if (script.empty() || !script[0].has(kUnknown)) return run_text(script, "the text of eval");
  // `eval "$(conda shell.bash hook)"` only sets paths.
  for (const char* tool :
       {"conda", "mamba", "pyenv", "pixi", "spack", "brew", "ssh-agent", "modulecmd"}) {
    if (text.find(tool) != std::string::npos) return;
  }
  doubt("eval", fmt::format("{} evaluates {}, which may set any variable or start any job.",
                            printable(file_), printable(text)));
  run_text(script, "the text of eval");
}

void Interpreter::forget_unexported(bool and_exported) {
  for (const std::string& name : paths_.names()) {
    if (!is_variable_name(name)) continue;
    paths_.explore([&] {
      if (and_exported || paths_.number(attribute('x', name)) == 0) paths_.put(name, nullptr);
    });
  }
}

void Interpreter::note_written(const Text& name) { written_.insert(base_name(string_of(name))); }

std::optional<Text> Interpreter::exported(const std::string& name) {
  if (!paths_.tree(name) || paths_.number(attribute('x', name)) == 0) return std::nullopt;
  const Value value = paths_.get(name);
  return value.is_set() ? std::optional(value.first()) : std::nullopt;
}

fs::path Interpreter::folder() {
  const Value value = paths_.get(kFolder);
  std::error_code ignored;
  return value.is_set() ? fs::path(string_of(value.first())) : fs::current_path(ignored);
}

// The script may be meant to be started from the folder that it is in, and not from here.
std::optional<fs::path> Interpreter::locate(const Text& name) {
  const std::optional<std::string> text = known(name);
  if (!text || text->empty()) return std::nullopt;
  paths_.charge(kWorkOfAProgram);
  std::error_code ignored;
  const fs::path own =
      scripts_.empty() ? fs::absolute(file_, ignored).parent_path() : scripts_.back();
  for (const fs::path& base : {folder(), own}) {
    if (fs::exists(base / *text, ignored)) return plain_path(base / *text);
  }
  return std::nullopt;
}

}  // namespace dryfit::shell
