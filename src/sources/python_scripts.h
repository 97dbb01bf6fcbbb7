#pragma once

// The Python scripts and notebooks of one job. Each is followed once for each kind of card, because
// a search asks hundreds of times. Threads may share it.

#include "input/files.h"
#include "sources/launch_line.h"
#include "sources/python_job.h"

namespace dryfit {

bool is_python_file(std::string_view path);

// How a launch line starts a script.
struct PythonStart {
  std::string path;
  std::string line;  // where the launch line is; empty for none
  std::vector<ShellWord> words;
  Document flags;  // those words, as keys
  const ShellCommand* command = nullptr;
  std::string_view shell_script;
};

class PythonScripts {
 public:
  using Jobs = std::shared_ptr<const std::vector<PythonJob>>;

  // Empty where no training is found in it. Throws Error.
  Jobs jobs_of(const PythonStart& start, Files& files, const Settings& settings);
  // Null unless the line starts a script of the user's own that is at hand and has a trainer, and
  // that reads no recipe. Otherwise the line's flags say what the job is.
  Jobs jobs_started_by(const LaunchLine& line, PythonStart start, Files& files, Settings& settings);

 private:
  std::mutex mutex_;
  // By the script, its line, the card and their number.
  std::map<std::tuple<std::string, const ShellCommand*, std::string, std::int64_t>, Jobs> known_;
};

}  // namespace dryfit
