#include "run/notebook_command.h"

#include <algorithm>
#include <span>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "script/cells.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

using CommandWords = std::span<const std::string>;

constexpr std::string_view kNotebookRunners =
    "jupyter jupyter-nbconvert jupyter-execute jupyter-run nbconvert nbclient papermill ipython "
    "ipython3 IPython runipy";

bool is_notebook(std::string_view word) { return to_lower(word).ends_with(".ipynb"); }

bool is_python(const fs::path& word) {
  const std::string name = word.filename();
  return name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == name.npos;
}

// That of the environment which `runner` belongs to, or else the first on PATH.
std::string python_for(const fs::path& runner) {
  std::vector<std::string> folders = split(environment_variable("PATH"), ":");
  if (runner.has_parent_path()) folders.insert(folders.begin(), fs::absolute(runner).parent_path());
  for (const fs::path folder : folders) {
    for (const char* name : {"python", "python3"}) {
      if (std::error_code ignored; fs::exists(folder / name, ignored))
        return runner.has_parent_path() ? (folder / name).string() : name;
    }
  }
  return "python";
}

// As papermill's _resolve_type.
std::string parameter_value(const std::string& word) {
  if (is_among(word, "True False None")) return word;
  if (!parse_number(word) || word.find(',') != word.npos) return python_string(word);
  const bool is_whole = word.find_first_of(".eE") == word.npos;
  return fmt::format("{}({})", is_whole ? "int" : "float", python_string(word));
}

void read_runner_words(CommandWords words, bool is_papermill, NotebookCommand& command) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto next = [&]() -> const std::string& {
      if (++i == words.size()) throw Error("{} lacks a value. Give it one.", printable(word));
      return words[i];
    };
    if (is_papermill && is_among(word, "-p --parameters -r --parameters_raw")) {
      const std::string& name = next();
      const bool is_raw = is_among(word, "-r --parameters_raw");
      command.parameters.push_back(name + " = " +
                                   (is_raw ? python_string(next()) : parameter_value(next())));
    } else if (is_papermill && matches_any(word, {"-f", "-y", "-b", "--parameters_file*",
                                                  "--parameters_yaml*", "--parameters_base64*"})) {
      throw Error("papermill's {} is not read. Give each parameter as -p NAME VALUE.",
                  printable(word.substr(0, word.find('='))));
    } else if (word == "--cwd" || word.starts_with("--cwd=")) {
      command.folder = word == "--cwd" ? next() : word.substr(word.find('=') + 1);
    } else if (word == "--output") {
      next();
    } else if (word == "--allow-errors" || word.ends_with(".allow_errors=True")) {
      command.allows_errors = true;
    } else if (is_notebook(word) && !word.starts_with('-')) {
      if (command.file.empty()) {
        command.file = word.starts_with("%run ") ? trim(std::string_view(word).substr(5)) : word;
      } else if (!is_papermill) {  // whose second is its output
        throw Error("the command names two notebooks, {} and {}. Run one at a time.",
                    printable(command.file.string()), printable(word));
      }
    }
  }
}

}  // namespace

std::optional<NotebookCommand> notebook_command(const std::vector<std::string>& words) {
  if (std::ranges::none_of(words, is_notebook)) return std::nullopt;
  const auto start = std::ranges::find_if(words, [](const fs::path& word) {
    return is_notebook(word.string()) || is_python(word) || word.extension() == ".py" ||
           is_among(word.filename().string(), kNotebookRunners);
  });
  NotebookCommand command = {.python = {words.begin(), start}};
  auto runner = start;
  if (is_python(*start)) {
    command.python.push_back(start->find('/') != start->npos ? fs::absolute(*start).string()
                                                             : *start);
    runner = std::find_if(start + 1, words.end(),
                          [](const std::string& word) { return !word.starts_with('-'); });
    if (runner == words.end()) return std::nullopt;
  } else {
    command.python.push_back(python_for(is_notebook(*start) ? "" : *start));
  }

  const std::string name = fs::path(*runner).filename();
  if (is_notebook(name)) {
    // After any other program, such as a shell script, it is that program's argument.
    if (start != words.begin() && !is_python(*start) &&
        !is_among(words.front(), "env uv poetry pixi conda time nohup"))
      return std::nullopt;
    command.file = *runner;
  } else if (is_among(name, kNotebookRunners)) {
    read_runner_words({runner + 1, words.end()}, name == "papermill", command);
  }
  if (command.file.empty()) return std::nullopt;
  // Jupyter starts a kernel beside its notebook, and these stay where they are started.
  const bool stays = is_among(name, "papermill ipython ipython3 IPython");
  if (command.folder.empty() && !stays) command.folder = command.file.parent_path();
  if (command.folder.empty()) command.folder = ".";
  return command;
}

}  // namespace dryfit
