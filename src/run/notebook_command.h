#pragma once

// Recognises the commands that run a notebook. None of them needs Jupyter here.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace dryfit {

struct NotebookCommand {
  std::filesystem::path file;
  std::vector<std::string> python;      // with what starts it, such as `uv run`
  std::filesystem::path folder;         // in which its cells run
  std::vector<std::string> parameters;  // papermill's, as Python's assignments
  bool allows_errors = false;
};

// Nothing for any other command. Throws Error for options that cannot be honoured.
std::optional<NotebookCommand> notebook_command(const std::vector<std::string>& words);

}  // namespace dryfit
