#include "shell/slurm.h"

#include <algorithm>

#include "core/text.h"
#include "shell/paths.h"

namespace dryfit::shell {
namespace {

using Count = std::optional<Text>;  // absent where it was not asked for

// The number at the end of "a100:4", or the first of the range "2-4".
Count count_in(const Count& request) {
  if (!request || has_mark(*request, kUnknown)) return request;
  const std::string text = string_of(*request);
  const std::string last = text.substr(text.rfind(':') + 1);
  const Text count = text_of(last.substr(0, last.find('-')));
  const std::int64_t number = number_in(count).value_or(-1);
  return number >= 0 && number <= 1'000'000 ? count : with_marks(*request, kUnknown);
}

// --gres=gpu, gpu:4 or gpu:a100:4, among other resources.
Count gpus_in(const Count& resources) {
  if (!resources || has_mark(*resources, kUnknown)) return resources;
  for (const std::string& resource : split(string_of(*resources), ",")) {
    if (resource != "gpu" && !resource.starts_with("gpu:")) continue;
    const Text last = text_of(resource.substr(resource.rfind(':') + 1));
    return number_in(last) ? count_in(last) : text_of("1");
  }
  return std::nullopt;
}

Count combined(const Count& a, const Count& b, bool divides) {
  if (!a || !b) return std::nullopt;
  const std::int64_t x = number_in(*a).value_or(-1);
  const std::int64_t y = number_in(*b).value_or(-1);
  if (x < 0 || y <= 0 || std::max(x, y) > 1'000'000) return with_marks(x < 0 ? *a : *b, kUnknown);
  return text_of(std::to_string(divides ? (x + y - 1) / y : x * y));
}

Count first_of(std::initializer_list<Count> counts) {
  const auto* found =
      std::ranges::find_if(counts, [](const Count& count) { return count.has_value(); });
  return found == counts.end() ? std::nullopt : *found;
}

// What `options` leave open comes from the job around them.
Variables allocate(const Options& options, const Environment& job) {
  const auto asked = [&](std::string_view names) { return count_in(options.find(names)); };
  const Count per_node =
      first_of({asked("--ntasks-per-node --tasks-per-node"), job("SLURM_NTASKS_PER_NODE")});
  Count tasks = asked("-n --ntasks");
  Count nodes = first_of(
      {asked("-N --nodes"), job("SLURM_NNODES"), combined(tasks, per_node, true), text_of("1")});
  tasks = first_of({tasks, combined(nodes, per_node, false), job("SLURM_NTASKS")});
  if (tasks && nodes && number_in(*tasks) && number_in(*tasks) < number_in(*nodes)) nodes = tasks;
  const Count per_task = first_of({asked("--gpus-per-task"), job("SLURM_GPUS_PER_TASK")});
  const Count gpus =
      first_of({gpus_in(options.find("--gres")), asked("--gpus-per-node"),
                combined(asked("-G --gpus"), nodes, true), job("SLURM_GPUS_ON_NODE"),
                combined(per_task, combined(first_of({tasks, nodes}), nodes, true), false)});
  const std::pair<const char*, Count> values[] = {
      {"SLURM_NNODES", nodes},
      {"SLURM_JOB_NUM_NODES", first_of({job("SLURM_JOB_NUM_NODES"), nodes})},
      {"SLURM_NTASKS", tasks},
      {"SLURM_NPROCS", tasks},
      {"SLURM_NTASKS_PER_NODE", per_node},
      {"SLURM_GPUS_ON_NODE", gpus},
      {"SLURM_GPUS_PER_TASK", per_task},
      {"SLURM_GPUS_PER_NODE", options.find("--gpus-per-node")},
      {"SLURM_GPUS", options.find("-G --gpus")},
      {"SLURM_CPUS_PER_TASK", options.find("-c --cpus-per-task")}};
  Variables variables;
  for (const auto& [name, value] : values) {
    if (value) variables[name] = *value;
  }
  return variables;
}

}  // namespace

Texts batch_directives(std::string_view script) {
  Texts words;
  for (const std::string& line : split(script, "\n")) {
    if (!line.starts_with('#') && !line.starts_with("```")) break;
    if (!line.starts_with("#SBATCH")) continue;
    // A word that is no option and follows none would end the options.
    bool wants_value = false;
    for (std::string word : split(line.substr(7, line.find('#', 7) - 7), " \t")) {
      std::erase_if(word, [](char c) { return c == '"' || c == '\''; });
      if (word.starts_with('-') || wants_value) words.push_back(text_of(word));
      wants_value = word.starts_with('-') && word.find('=') == std::string::npos &&
                    (word.starts_with("--") || word.size() == 2) && !is_among(word, kSlurmSwitches);
    }
  }
  return words;
}

Variables job_variables(const Options& options) {
  return allocate(options, [](const std::string&) { return std::nullopt; });
}

Texts array_tasks(const Options& options) {
  const Count request = options.find("-a --array");
  if (!request) return {};
  Texts unknown = {text_of("$SLURM_ARRAY_TASK_ID", kUnknown)};
  const std::string text = string_of(*request);
  Texts tasks;
  for (const std::string& range : split(text.substr(0, text.find('%')), ",")) {
    std::vector<std::int64_t> ends;  // first, last, step
    for (const std::string& end : split(range, "-:"))
      ends.push_back(end.size() < 10 ? number_in(text_of(end)).value_or(-1) : -1);
    if (ends.empty() || std::ranges::min(ends) < 0) return unknown;
    for (std::int64_t i = ends[0]; i <= ends[ends.size() > 1 ? 1 : 0];
         i += ends.size() > 2 ? ends[2] : 1) {
      if (tasks.size() == kMostValues) return unknown;
      tasks.push_back(text_of(std::to_string(i)));
    }
  }
  return tasks;
}

Variables step_variables(const Options& options, const Environment& environment) {
  Variables variables = allocate(options, environment);
  variables.try_emplace("SLURM_NTASKS", variables["SLURM_NNODES"]);  // a task for each node
  variables["SLURM_STEP_NUM_TASKS"] = variables["SLURM_NTASKS"];
  // --export=ALL,A=1
  for (const std::string& item : split(string_of(options.find("--export").value_or(Text{})), ",")) {
    if (const std::size_t equals = item.find('='); equals != std::string::npos)
      variables[item.substr(0, equals)] =
          text_of(item.substr(equals + 1), item.find('$') == std::string::npos ? 0 : kUnknown);
  }
  return variables;
}

}  // namespace dryfit::shell
