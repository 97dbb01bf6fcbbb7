#include "sources/launch_line.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"
#include "job/device.h"
#include "sources/launch_variables.h"
#include "sources/launchers.h"
#include "sources/programs.h"

namespace dryfit {
namespace {

constexpr std::int64_t kMostProcesses = 65536;

class LineReader final : public Launching {
 public:
  LineReader(const ShellCommand& command, const std::string& place, Settings& settings)
      : command_(command),
        parts_(take_apart(command.words)),
        visible_(dryfit::visible_devices(command)),
        place_(place),
        settings_(settings) {}

  LaunchLine read() {
    if (parts_.program.text.empty()) {
      throw Error("{} starts no script. Give a line such as `torchrun train.py --bf16`.",
                  printable(place_));
    }
    const std::string program = program_name(parts_.program.text);
    if (program == "accelerate" || program == "tune") {
      throw Error(
          "{}: `{} {}` starts no training. dryfit reads `accelerate launch` and `tune run`.",
          printable(place_), program,
          parts_.arguments.empty() ? "" : printable(parts_.arguments[0].text));
    }
    read_doubts();
    read_memory_variables(command_, place_, settings_);
    read_processes(program);
    line_.program = parts_.program.text;
    for (const ShellWord& word : parts_.arguments) line_.arguments.push_back(in_its_folder(word));
    return std::move(line_);
  }

 private:
  using Option = Launcher::Option;

  Settings& settings() override { return settings_; }
  Origin origin(std::string key) const override {
    return {Origin::Kind::Launch, place_, std::move(key)};
  }
  const ShellWord* variable(const std::string& name) const override {
    return variable_of(command_, name);
  }
  Count visible_devices() const override {
    return visible_ ? Count(visible_->count) : std::nullopt;
  }
  void start_one_process() override { visible_ ? run_python() : set_processes({}, {}, ""); }
  void start_group(Count each, Count nodes, const std::string& key) override {
    set_processes(each, nodes, key);
    join_a_group();
  }

  void read_doubts() {
    for (const Doubt& doubt : command_.doubts)
      settings_.doubt(doubt.setting, doubt.why, Code::Unresolved);
    if (const std::string name = program_name(parts_.program.text);
        parts_.program.unresolved && name.find('$') != std::string::npos)
      settings_.doubt(
          name,
          fmt::format("The script is {}, so its kind of training is not known.", printable(name)),
          Code::Unresolved);
    for (const ShellWord& word : parts_.unread) {
      settings_.doubt(
          word.text,
          fmt::format(
              "{} stands before the script, and dryfit does not know what it does to the launch.",
              printable(word.text)),
          Code::Unresolved);
    }
  }

  // A config or a model that lies where the script has gone with `cd`.
  ShellWord in_its_folder(ShellWord word) const {
    const std::size_t start = word.text.starts_with('-') ? word.text.find('=') + 1 : 0;
    const std::string name = word.text.substr(start);
    for (const std::filesystem::path& folder : command_.folders) {
      const std::filesystem::path path = (folder / name).lexically_normal();
      if (std::error_code ignored;
          word.unresolved || name.empty() ||
          !std::filesystem::exists(names_a_config(name) ? path : path / "config.json", ignored))
        continue;
      return {word.text.substr(0, start) + path.string()};
    }
    return word;
  }

  Count devices_by_flags() const override {
    if (settings_.is_flag("num_processes")) return settings_.get<std::int64_t>("num_processes");
    const auto gpu = settings_.get<std::string>("gpu");
    if (!gpu) return std::nullopt;
    const Hardware hardware = parse_hardware(*gpu);
    return hardware.counted ? Count(hardware.count) : std::nullopt;
  }

  void doubt_count(const std::string& key, const std::string& text) {
    if (devices_by_flags()) return;
    settings_.doubt(key,
                    fmt::format("The number of devices depends on {} {}, which is not known. Give "
                                "it in --gpu, as in 8xh100.",
                                printable(key), printable(text)),
                    Code::Unresolved);
  }

  // Absent for "auto" and the like, which mean every device, and for what is not known.
  Count count_of(const std::string& key, const ShellWord* value) {
    if (value == nullptr || is_among(to_lower(value->text), "auto gpu -1")) return std::nullopt;
    if (value->unresolved) {
      doubt_count(key, value->text);
      return std::nullopt;
    }
    const Count count = parse_integer(value->text.substr(0, value->text.find(':')));
    if (count > 0 && count <= kMostProcesses) return count;
    throw Error("{}: {} cannot be '{}'. Give a number of processes or machines, up to 65,536.",
                printable(place_), printable(key), printable(value->text));
  }

  Count count_of(const Option* option) {
    return option == nullptr ? std::nullopt : count_of(option->spelling, &option->value);
  }
  Count count_of(const std::string& variable) override {
    return count_of(variable, variable_of(command_, variable));
  }

  bool is_on(const std::string& variable, bool otherwise) const override {
    const ShellWord* value = variable_of(command_, variable);
    return value == nullptr ? otherwise : is_among(to_lower(value->text), "true y 1");
  }

  // `each` is absent for a process on every device that is visible.
  void set_processes(Count each, Count nodes, const std::string& key) {
    // What #SBATCH asks for is often overridden when the job is submitted.
    if (each && visible_ && *each > visible_->count && !visible_->variable.starts_with("SLURM")) {
      throw Error(
          "{}: {} starts {} processes, but the line makes only {} devices visible. Make them "
          "agree.",
          printable(place_), key, *each, visible_->count);
    }
    if (nodes) settings_.set("num_nodes", std::to_string(*nodes), origin(key));
    if (each || visible_) {
      settings_.set("num_processes",
                    std::to_string((each ? *each : visible_->count) * nodes.value_or(1)),
                    origin(each ? key : "the visible devices"));
    } else if (nodes > 1) {
      doubt_count(key, fmt::format("on each of {} machines", *nodes));
    }
  }

  // One process that joins a group is still wrapped in DDP: accelerate's PartialState goes by
  // LOCAL_RANK, and Accelerator.prepare_model by what that says.
  void join_a_group() {
    if (devices_by_flags().value_or(settings_.get<std::int64_t>("num_processes").value_or(1)) == 1)
      settings_.suggest("ddp", "true", "the launcher starts a process group");
  }

  void read_processes(const std::string& program) {
    const auto outermost = std::ranges::find_if(parts_.launchers, [](const Launcher& launcher) {
      return launcher.kind != Launcher::Kind::Python;
    });
    const Launcher::Kind kind =
        outermost == parts_.launchers.end() ? Launcher::Kind::Python : outermost->kind;
    const Dialect* own = dialect_of_command(parts_.program.text);
    const bool launches = own != nullptr && own->launch != nullptr;
    // `accelerate launch` sets this variable anew, and the commands of TRL and Axolotl call it.
    if (const ShellWord* precision = variable_of(command_, "ACCELERATE_MIXED_PRECISION");
        precision != nullptr && kind != Launcher::Kind::Accelerate &&
        !is_among(program, "trl axolotl"))
      add_to_accelerate({"mixed_precision", "ACCELERATE_MIXED_PRECISION", *precision});
    if (kind == Launcher::Kind::Python && !launches && !is_trainer(program)) return run_python();
    doubt_copies();
    if (kind == Launcher::Kind::Torchrun) {
      run_torchrun(*outermost);
    } else if (kind == Launcher::Kind::Accelerate) {
      run_accelerate(*outermost);
    } else if (kind == Launcher::Kind::DeepSpeed) {
      run_deepspeed(*outermost);
      join_a_group();
    } else if (kind == Launcher::Kind::GaudiSpawn) {
      visible_.reset();
      set_processes(count_of(outermost->find("world_size")), {}, "--world_size");
    } else if (launches) {
      own->launch(*this);
    } else if (std::ranges::none_of(parts_.arguments, [](const ShellWord& word) {
                 return as_name(word.text).starts_with("__num_processes") ||
                        word.text.starts_with("--accelerate_config");
               })) {
      set_processes({}, {}, "");
    }
  }

  void doubt_copies() {
    const ShellWord* tasks = variable_of(command_, "SLURM_STEP_NUM_TASKS");
    const ShellWord* nodes = variable_of(command_, "SLURM_NNODES");
    if (tasks == nullptr || nodes == nullptr || tasks->text == nodes->text || tasks->text == "1")
      return;
    settings_.doubt("ntasks", fmt::format("srun starts the launcher {} times on {} machines, and "
                                          "the copies may share devices. Only one is counted.",
                                          printable(tasks->text), printable(nodes->text)));
  }

  void run_python() {
    // The Trainer joins the processes of mpirun or srun if it finds torchrun's variables.
    const bool has_rank = variable_of(command_, "LOCAL_RANK") != nullptr;
    for (const std::string variable :
         {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
      if (variable_of(command_, variable) == nullptr || (variable == "WORLD_SIZE" && !has_rank))
        continue;
      const bool by_slurm = variable.starts_with("SLURM");
      const std::string key = by_slurm ? "srun" : variable == "WORLD_SIZE" ? variable : "mpirun";
      const Count count = count_of(key, variable_of(command_, variable));
      if (count == 1) break;
      visible_.reset();
      set_processes(count, {}, key);
      const ShellWord* nodes = variable_of(command_, "SLURM_NNODES");
      if (by_slurm && !nodes->unresolved) settings_.set("num_nodes", nodes->text, origin(key));
      if (by_slurm && !has_rank) {
        settings_.doubt("ntasks",
                        "srun starts several copies of the script. They are planned as one job "
                        "with a device for each, "
                        "which holds only if the script joins them itself, as Lightning does and "
                        "the Trainer does not.");
      }
      return;
    }
    if (has_rank) join_a_group();
    settings_.suggest("num_processes", "1", "python starts one process");
    // With several devices in --gpu, the plan says the same.
    if (!has_rank && visible_ && visible_->count > 1 && devices_by_flags().value_or(1) == 1) {
      settings_.doubt(
          visible_->variable,
          fmt::format("One process sees {} devices ({}), so the Trainer uses DataParallel. That is "
                      "not modelled, and needs more "
                      "on the first device. Launch it with torchrun, or show it one device.",
                      visible_->count, visible_->variable),
          Code::DeviceCount);
    }
  }

  void run_torchrun(const Launcher& torchrun) {
    const Option* each = torchrun.find("nproc_per_node nproc");
    set_processes(each != nullptr ? count_of(each) : 1, count_of(torchrun.find("nnodes nnode")),
                  "--nproc_per_node");
    if (program_name(command_.words[0].text) != "tune") join_a_group();
  }

  // deepspeed/launcher/runner.py: any of these options makes it drop CUDA_VISIBLE_DEVICES.
  void run_deepspeed(const Launcher& deepspeed) {
    const Option* included = deepspeed.find("include i");
    const Option* hosts = deepspeed.find("exclude e hostfile H");
    const Count each = count_of(deepspeed.find("num_gpus num_accelerators"));
    const Count nodes = count_of(deepspeed.find("num_nodes"));
    if (included != nullptr || hosts != nullptr || nodes > 1 ||
        deepspeed.find("num_gpus num_accelerators") != nullptr)
      visible_.reset();
    if (included == nullptr) {
      if (hosts != nullptr && !(each && nodes)) doubt_count(hosts->spelling, hosts->value.text);
      return set_processes(each, nodes, "--num_gpus");
    }
    // host1:0,1@host2:0,1. A host with no list gives all that it has.
    const Names listed = split(included->value.text, "@");
    std::int64_t total = 0;
    for (const std::string& host : listed) {
      const std::string slots = host.substr(host.rfind(':') + 1);
      if (slots == host || slots.find_first_not_of("0123456789, ") != std::string::npos)
        return doubt_count(included->spelling, included->value.text);
      total += std::ssize(split(slots, ","));
    }
    if (total == 0) return;
    set_processes(total, {}, included->spelling);
    settings_.set("num_nodes", std::to_string(listed.size()), origin(included->spelling));
  }

  void run_accelerate(const Launcher& accelerate) {
    for (const Option& option : accelerate.options) {
      if (option.name == "config_file") {
        line_.accelerate_file = {in_its_folder(option.value).text, origin(option.spelling)};
      } else if (option.name == "num_processes" && option.value.unresolved) {
        doubt_count(option.spelling, option.value.text);
      } else if (!is_among(option.name, "m module no_python q t r")) {
        add_to_accelerate(option);
      }
    }
    if (const Option* ids = accelerate.find("gpu_ids");
        ids != nullptr && !ids->value.unresolved && ids->value.text != "all")
      visible_ = {std::max<std::int64_t>(std::ssize(split(ids->value.text, ",")), 1),
                  ids->spelling};
    if (!line_.accelerate_file && !line_.accelerate.has("num_processes"))
      set_processes({}, {}, "accelerate");
  }

  void add_to_accelerate(const Option& option) {
    static const Names kHarmless = split(
        "main_* machine_rank rdzv_* num_machines gpu_ids role tee log_dir max_restarts "
        "monitor_interval "
        "num_cpu_threads_per_process deepspeed_hostfile deepspeed_multinode_launcher *_nvme_path",
        " ");
    if (!option.value.unresolved) {
      line_.accelerate.add(option.name, in_its_folder(option.value).text, origin(option.spelling));
    } else if (!matches_any(option.name, kHarmless)) {
      settings_.doubt(option.spelling,
                      fmt::format("{} is {}, which is not known.", printable(option.spelling),
                                  printable(option.value.text)),
                      Code::Unresolved);
    }
  }

  const ShellCommand& command_;
  LaunchParts parts_;
  std::optional<VisibleDevices> visible_;
  const std::string& place_;
  Settings& settings_;
  LaunchLine line_;
};

}  // namespace

LaunchLine read_launch(const ShellCommand& command, const std::string& place, Settings& settings) {
  constexpr std::size_t kMostWords = 10'000;
  if (command.words.size() > kMostWords)
    throw Error("{} has over {} words. Give the launch line alone.", printable(place),
                with_commas(kMostWords));
  return LineReader(command, place, settings).read();
}

}  // namespace dryfit
