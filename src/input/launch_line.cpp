#include "input/launch_line.h"

#include <algorithm>
#include <functional>
#include <span>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

using Words = std::span<const std::string>;

std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }
bool is_python(const std::string& program) {
  return program.starts_with("python") &&
         program.find_first_not_of("0123456789.", 6) == std::string::npos;
}

bool is_launcher(const std::string& word) {
  const std::string program = base_name(word);
  return is_python(program) ||
         is_among(program,
                  "torchrun accelerate deepspeed ds tune trl axolotl llamafactory-cli lmf mpirun");
}

bool is_config_file(std::string_view word) {
  return word.ends_with(".yaml") || word.ends_with(".yml") || word.ends_with(".json");
}

// From the launcher on, past such words as nohup, srun and its options, or uv run.
Words from_launcher(const ShellCommand& command) {
  const Words words = command.words;
  if (words.empty() ||
      !(is_launcher(words[0]) ||
        is_among(base_name(words[0]),
                 "nohup srun time exec sudo uv poetry conda pixi timeout stdbuf numactl")))
    return {};
  return {std::ranges::find_if(words, is_launcher), words.end()};
}

bool starts_training(const ShellCommand& command) {
  return std::ranges::any_of(from_launcher(command), [](const std::string& word) {
    const std::string name = word.substr(0, word.find('='));
    return is_config_file(word) || name == "--config" ||
           (name.starts_with("--") && look_up_setting(name.substr(2)) != nullptr);
  });
}

class LineReader {
 public:
  LineReader(const ShellCommand& command, const std::string& place, Settings& settings)
      : rest_(from_launcher(command)),
        variables_(command.variables),
        place_(place),
        settings_(settings) {}

  LaunchLine read() {
    if (rest_.empty()) {
      throw Error(
          "{} starts with no launcher that dryfit knows. Begin it with python, torchrun, "
          "accelerate launch, deepspeed, tune, trl, axolotl or llamafactory-cli.",
          printable(place_));
    }
    read_variables();
    line_.program = next();
    bool only_python = is_python(base_name(line_.program));
    for (int depth = 0; run(base_name(line_.program)); ++depth) {
      only_python &= depth == 0;
      line_.program = next();
    }
    if (only_python) settings_.suggest("num_processes", "1", "python starts one process");
    for (const std::string& word : rest_) {
      const bool unresolved = word.find('$') != std::string::npos;
      line_.arguments.push_back({word, unresolved, unresolved});
    }
    return std::move(line_);
  }

 private:
  std::string next() {
    if (rest_.empty()) return {};
    return *std::exchange(rest_, rest_.subspan(1)).begin();
  }

  Origin origin(std::string key) const { return {Origin::Kind::Launch, place_, std::move(key)}; }

  void read_variables() {
    for (const auto& [name, value] : variables_) {
      if (is_among(name, "PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF PYTORCH_HIP_ALLOC_CONF"))
        settings_.set("alloc_conf", value, origin(name));
      if (is_among(name, "CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES HABANA_VISIBLE_MODULES") &&
          value.find('$') == std::string::npos)
        visible_ = std::ssize(split(value, ","));
    }
  }

  // A launcher's options, up to the script. `switches` take no value.
  Document read_options(std::string_view switches) {
    Document options;
    while (!rest_.empty() && rest_.front().starts_with('-')) {
      const std::string word = next();
      const std::size_t equals = word.find('=');
      std::string name = word.substr(0, equals);
      name.erase(0, name.find_first_not_of('-'));
      std::ranges::replace(name, '-', '_');
      const bool has_value = !is_among(name, switches) && !rest_.empty() &&
                             !rest_.front().starts_with("--") && !rest_.front().ends_with(".py");
      options.add(name,
                  equals != std::string::npos ? word.substr(equals + 1)
                  : has_value                 ? next()
                                              : "true",
                  origin(word.substr(0, equals)));
    }
    return options;
  }

  // Absent for "auto" and the like, which mean every device.
  std::optional<std::int64_t> count_in(Document& options, std::string_view name) const {
    const std::optional<Document::Key> key = options.take(name);
    if (!key || is_among(to_lower(key->text), "auto gpu -1")) return std::nullopt;
    const std::optional<std::int64_t> count =
        parse_integer(key->text.substr(0, key->text.find(':')));
    if (count > 0 && count <= 65536) return count;
    if (key->text.starts_with('$') && settings_.has("gpu")) return std::nullopt;
    throw Error("{}: {} cannot be '{}'. Give a number of processes or machines, up to 65,536.",
                printable(place_), printable(key->origin.key), printable(key->text));
  }

  void set_processes(std::optional<std::int64_t> each, std::optional<std::int64_t> nodes,
                     const char* key) {
    if (each && visible_ && each > visible_) {
      throw Error(
          "{}: {} starts {} processes, but the line makes only {} devices visible. Make them "
          "agree.",
          printable(place_), key, *each, *visible_);
    }
    if (nodes) settings_.set("num_nodes", std::to_string(*nodes), origin(key));
    if (const auto count = each ? each : visible_)
      settings_.set("num_processes", std::to_string(*count * nodes.value_or(1)),
                    origin(each ? key : "the visible devices"));
  }

  void run_torchrun() {
    Document options = read_options("standalone m module no_python run_path use_env");
    const bool counted = options.has("nproc_per_node");
    const auto each = count_in(options, "nproc_per_node");
    set_processes(counted ? each : 1, count_in(options, "nnodes"), "--nproc_per_node");
  }

  void run_deepspeed() {
    Document options = read_options(
        "module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid "
        "bind_cores_to_rank");
    std::optional<std::int64_t> each = count_in(options, "num_gpus");
    std::optional<std::int64_t> nodes = count_in(options, "num_nodes");
    if (const auto included = options.take("include");
        included && included->text.find(':') != std::string::npos) {
      const Names hosts = split(included->text, "@");
      nodes = std::ssize(hosts);
      each = std::ssize(split(hosts.front(), ","));
      visible_.reset();
    }
    set_processes(each, nodes, "--num_gpus");
  }

  void run_accelerate() {
    line_.accelerate = read_options(
        "multi_gpu cpu tpu use_deepspeed use_fsdp use_megatron_lm m module no_python debug q quiet "
        "same_network downcast_bf16 enable_cpu_affinity");
    line_.accelerate.drop("m module no_python q");
    line_.accelerate_file = line_.accelerate.take("config_file");
    if (visible_ && !line_.accelerate_file && !line_.accelerate.has("num_processes"))
      set_processes({}, {}, "accelerate");
  }

  void expect_training(std::string_view program, std::string_view command) {
    if (const std::string word = next(); word != command) {
      throw Error(
          "{}: `{} {}` is not modelled. dryfit reads `{} {}`; for the rest, use `dryfit run`.",
          printable(place_), program, printable(word), program, command);
    }
  }

  // Returns whether `program` starts another.
  bool run(const std::string& program) {
    if (is_python(program)) {
      read_options("u m O OO B E s S I q");
    } else if (is_among(program, "torchrun torch.distributed.run torch.distributed.launch")) {
      run_torchrun();
    } else if (is_among(program, "accelerate accelerate.commands.launch")) {
      if (program == "accelerate") expect_training(program, "launch");
      run_accelerate();
    } else if (is_among(program, "deepspeed ds")) {
      run_deepspeed();
    } else if (is_among(program, "gaudi_spawn.py mpirun")) {
      Document options = read_options("use_deepspeed use_mpi allow_run_as_root");
      set_processes(count_in(options, options.has("np")  ? "np"
                                      : options.has("n") ? "n"
                                                         : "world_size"),
                    {}, "--world_size");
    } else if (program == "tune") {
      expect_training(program, "run");
      run_torchrun();
    } else {
      run_script(program);
      return false;
    }
    return true;
  }

  void run_script(const std::string& script) {
    if (is_among(script, "trl axolotl llamafactory-cli lmf")) set_processes({}, {}, "");
  }

  Words rest_;
  const ShellVariables& variables_;
  const std::string& place_;
  Settings& settings_;
  std::optional<std::int64_t> visible_;
  LaunchLine line_;
};

}  // namespace

std::vector<ShellCommand> find_launches(std::string_view script, const std::string& file) {
  std::vector<ShellCommand> commands = split_script(script, file);
  std::erase_if(commands,
                [](const ShellCommand& command) { return from_launcher(command).empty(); });
  if (commands.size() > 1) std::erase_if(commands, std::not_fn(starts_training));
  if (!commands.empty()) return commands;
  throw Error(
      "{} holds no command that starts training. Give a file with one, such as `torchrun train.py "
      "--bf16`.",
      printable(file));
}

LaunchLine read_launch(const ShellCommand& command, const std::string& place, Settings& settings) {
  constexpr std::size_t kMostWords = 10'000;
  if (command.words.size() > kMostWords)
    throw Error("{} has over {} words. Give the launch line alone.", printable(place),
                with_commas(kMostWords));
  return LineReader(command, place, settings).read();
}

}  // namespace dryfit
