#pragma once

#include <span>

#include "input/launch_line.h"
#include "input/reader.h"

namespace dryfit {

// A job as flags, recipes and a launch line. Flags override the line, and the line the recipes.
class JobSources {
 public:
  struct Recipe {
    Dialect dialect;
    Document document;  // with the launch line's overrides
    std::string path;   // empty where it is no file
    std::string text;
  };

  struct Launch {
    std::string path;  // likewise
    std::string script;
    ShellCommand command;
  };

  // `command` is what followed "--".
  JobSources(Settings flags, const std::vector<std::string>& command);
  // Flags, and perhaps "--" and a launch line.
  static JobSources from_words(std::span<const std::string> words);

  // With `more` flags after the user's own. `recipes` gets each one, those that others name too.
  Settings read(const Settings& more = {}, std::vector<Recipe>* recipes = nullptr) const;
  // The same job as words for `dryfit plan`.
  Names words(const Settings& more) const;

  const std::optional<Launch>& launch() const { return launch_; }

 private:
  void add_launch(Launch launch);
  Document& recipe_for(const std::optional<Document::Key>& named, Dialect kind);

  Settings flags_;
  Settings settings_;  // the flags, and what the launcher says
  std::vector<Recipe> recipes_;
  std::optional<Launch> launch_;
};

// As against a config of an engine or of an adapter.
bool describes_training(Dialect dialect);

// The words before "--", and those after it.
std::pair<Names, Names> split_at_dashes(std::span<const std::string> words);

}  // namespace dryfit
