#include "sources/python_scripts.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"
#include "job/device.h"
#include "script/notebook_file.h"
#include "sources/launch_variables.h"
#include "sources/script_arguments.h"

namespace dryfit {
namespace {

using script::Surroundings;

bool is_notebook(std::string_view path) { return to_lower(path).ends_with(".ipynb"); }

script::Source source_at(const std::string& path, Files& files) {
  if (!is_notebook(path)) return {path, files.text(path, "script")};
  script::Source notebook = source_of_notebook(path);
  if (const Files::Texts patched = files.texts(); patched.contains(path))
    notebook.text = patched.at(path);
  return notebook;
}

std::optional<Surroundings::Word> variable_at(const PythonStart& start, const std::string& name,
                                              std::optional<std::int64_t> devices) {
  const ShellWord* word = start.command != nullptr ? variable_of(*start.command, name) : nullptr;
  if (word != nullptr) return {{word->text, !word->unresolved}};
  // The first rank is the one that is followed.
  if (devices > 1 && is_among(name, "WORLD_SIZE RANK LOCAL_RANK"))
    return {{name == "WORLD_SIZE" ? std::to_string(*devices) : "0"}};
  // The shell's reader works out only the variables that shape a launch.
  if (start.shell_script.find(name + '=') != std::string_view::npos) return {{"", false}};
  return std::nullopt;
}

// Empty where it is not at hand.
std::string script_path(const std::string& program, const PythonStart& start) {
  std::error_code ignored;
  for (const std::filesystem::path& folder : start.command->folders) {
    if (std::filesystem::is_regular_file(folder / program, ignored))
      return (folder / program).lexically_normal().string();
  }
  const auto path = find_named_file(program, {Origin::Kind::Launch, start.line});
  return path && std::filesystem::is_regular_file(*path, ignored) ? path->string() : "";
}

void doubt_unread_flags(const PythonStart& start, const script::Execution& execution,
                        Settings& settings) {
  for (const auto& [name, key] : start.flags.keys) {
    if (std::ranges::count(execution.flags_read, key.origin.key) > 0) continue;
    settings.unknown.push_back(printable(key.origin.key));
    if (!may_move_memory(name, key)) continue;
    settings.doubt(printable(key.origin.key),
                   fmt::format("{} was not seen to read {}, so that is not planned.",
                               printable(start.path), printable(key.origin.key)),
                   Code::UnknownKey);
  }
}

}  // namespace

bool is_python_file(std::string_view path) {
  return to_lower(path).ends_with(".py") || is_notebook(path);
}

PythonScripts::Jobs PythonScripts::jobs_of(const PythonStart& start, Files& files,
                                           const Settings& settings) {
  Surroundings around;
  around.devices = settings.get<std::int64_t>("num_processes");
  const Hardware hardware = parse_hardware(settings.get<std::string>("gpu").value_or("a100"));
  if (hardware.counted || !around.devices) around.devices = hardware.count;
  if (hardware.device.runtime == Runtime::Cuda || hardware.device.runtime == Runtime::Rocm)
    around.capability = hardware.device.capability;
  around.memory = hardware.device.capacity;
  const std::scoped_lock lock(mutex_);
  Jobs& jobs = known_[{start.path, start.command, hardware.device.name, *around.devices}];
  if (jobs) return jobs;

  for (const ShellWord& word : start.words)
    around.arguments.push_back({word.text, !word.unresolved});
  for (const auto& [name, key] : start.flags.keys)
    around.flags.push_back({name, key.origin.key, {key.text, !key.unresolved}});
  for (const auto& [name, origin] : start.flags.nulls)
    around.flags.push_back({name, origin.key, {"None"}});
  around.variable = [&](const std::string& name) {
    return variable_at(start, name, around.devices);
  };
  around.module = [&](std::string name) -> std::optional<script::Source> {
    std::ranges::replace(name, '.', '/');
    const auto path = std::filesystem::path(start.path).parent_path() / (name + ".py");
    std::error_code ignored;
    if (name.starts_with('/') || !std::filesystem::is_regular_file(path, ignored) ||
        std::filesystem::equivalent(path, start.path, ignored))
      return std::nullopt;
    return source_at(path.string(), files);
  };
  jobs = std::make_shared<const std::vector<PythonJob>>(
      find_python_jobs(script::follow(source_at(start.path, files), around), start.line));
  return jobs;
}

PythonScripts::Jobs PythonScripts::jobs_started_by(const LaunchLine& line, PythonStart start,
                                                   Files& files, Settings& settings) {
  if (!line.program.ends_with(".py") || is_known_program(line.program)) return nullptr;
  start.path = script_path(line.program, start);
  const std::string name = std::filesystem::path(start.path).filename().string();
  if (start.path.empty() || settings.is_ignored(name)) return nullptr;
  Settings of_flags;
  ScriptArguments arguments = read_flags(line, start.line, of_flags);
  if (arguments.recipe || arguments.dialect != nullptr) return nullptr;
  start.words = line.arguments;
  start.flags = std::move(arguments.arguments);
  Jobs jobs;
  try {
    jobs = jobs_of(start, files, settings);
  } catch (const Error& error) {
    settings.doubt(printable(name),
                   fmt::format("Only the line's flags are planned: {}", error.what()));
    return nullptr;
  }
  if (jobs->empty()) return nullptr;
  if (!jobs->front().has_trainer) {
    if (!settings.is_flag("framework")) {
      settings.doubt("loop",
                     fmt::format("{} has a training loop of its own, and its flags are planned as "
                                 "the Trainer's. Give --framework plain, or use `dryfit run`.",
                                 printable(name)));
    }
    return nullptr;
  }
  // It takes its flags in a way that was not followed.
  const Document& found = jobs->front().document;
  const Document::Key* model =
      found.find(found.has("trainer.model") ? "trainer.model" : "from_pretrained.model_name");
  if (!start.flags.keys.empty() && jobs->front().execution->flags_read.empty() &&
      (model == nullptr || model->unresolved))
    return nullptr;
  for (const Diagnostic& doubt : of_flags.diagnostics) {
    if (doubt.code == Code::Unresolved) settings.diagnostics.push_back(doubt);
  }
  doubt_unread_flags(start, *jobs->front().execution, settings);
  return jobs;
}

}  // namespace dryfit
