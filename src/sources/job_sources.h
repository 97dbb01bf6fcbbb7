#pragma once

#include <memory>
#include <span>

#include "frameworks/reader.h"
#include "input/files.h"
#include "sources/launch_line.h"
#include "sources/python_scripts.h"

namespace dryfit {

// A job as flags, recipes and a launch line. Flags override the line, and the line the recipes.
class JobSources {
 public:
  struct Recipe {
    const Dialect* dialect;
    Document document;  // with the launch line's overrides
    std::string path;   // empty where it is no file
    std::string text;
    std::shared_ptr<const PythonJob> python;  // where it is a script

    bool is(Dialect::Role role) const { return dialect->role == role; }
    // As against a config of an engine or of an adapter.
    bool describes_training() const { return is(Dialect::Role::Training); }
  };

  struct Launch {
    std::string path;  // likewise
    std::string script;
    std::vector<ShellCommand> commands;
  };

  // Which of the launch's commands, and of that script's trainers.
  struct Choice {
    std::size_t command = 0;
    std::size_t trainer = 0;
  };

  // `command` is what followed "--".
  JobSources(Settings flags, const std::vector<std::string>& command);
  // Flags, and perhaps "--" and a launch line.
  static JobSources from_words(std::span<const std::string> words);

  // With `more` flags after the user's own. `recipes` gets each one, those that others name too.
  Settings read(const Settings& more = {}, std::vector<Recipe>* recipes = nullptr) const;
  // The same job as words for `dryfit plan`, with its secrets masked.
  Names words(const Settings& more) const;

  // A script may start several jobs. Until one is chosen from these, `read` gives the first.
  std::vector<JobSources> each_launch() const;
  JobSources with_flags(const Settings& more) const;
  // As if files held these texts, and `dropped` were not among the flags. An empty path stands for
  // a launch line that is no file.
  JobSources patched(Files::Texts texts, const Settings& dropped) const;
  void add(Diagnostic diagnostic) { flags_.diagnostics.push_back(std::move(diagnostic)); }

  const Launch* launch() const { return launch_.get(); }

 private:
  void find_commands(std::string path, std::string script);
  std::size_t count_trainers(std::size_t command) const;

  Settings flags_;
  std::shared_ptr<Files> files_ = std::make_shared<Files>();
  std::shared_ptr<const Launch> launch_;
  std::shared_ptr<PythonScripts> scripts_ = std::make_shared<PythonScripts>();
  std::string python_;  // a script or a notebook that is given with no line
  Choice chosen_;
};

// The words before "--", and those after it.
std::pair<Names, Names> split_at_dashes(std::span<const std::string> words);

}  // namespace dryfit
