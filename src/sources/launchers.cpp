#include "sources/launchers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/text.h"

namespace dryfit {
namespace {

using ShellWords = std::span<const ShellWord>;

// How many words ahead a script is looked for, behind what is not known.
constexpr std::size_t kFurthestScript = 64;

struct KnownLauncher {
  Launcher::Kind kind;
  std::string_view names;
  std::string_view subcommand;
  std::string_view switches;  // the options that have no value
};

constexpr std::string_view kTorchrunSwitches =
    "standalone m module no_python run_path use_env virtual_local_rank";

constexpr std::string_view kAccelerateSwitches =
    "multi_gpu cpu tpu use_deepspeed use_fsdp use_megatron_lm use_parallelism_config m module "
    "no_python debug q quiet same_network downcast_bf16 enable_cpu_affinity dynamo_use_fullgraph "
    "dynamo_use_dynamic dynamo_use_regional_compilation tpu_cluster no_tpu_cluster tpu_use_sudo "
    "fp8_use_autocast_during_eval";

constexpr KnownLauncher kLaunchers[] = {
    {Launcher::Kind::Python, "python py ipython %run", "", "u m um O OO B E s S I P q b v i 3"},
    {Launcher::Kind::Torchrun, "torchrun torch.distributed.run torch.distributed.launch", "",
     kTorchrunSwitches},
    {Launcher::Kind::Torchrun, "tune", "run", kTorchrunSwitches},
    {Launcher::Kind::Accelerate, "accelerate accelerate.commands.accelerate_cli", "launch",
     kAccelerateSwitches},
    {Launcher::Kind::Accelerate, "accelerate-launch accelerate.commands.launch", "",
     kAccelerateSwitches},
    {Launcher::Kind::DeepSpeed, "deepspeed ds deepspeed.launcher.runner", "",
     "module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid bind_cores_to_rank q "
     "quiet"},
    {Launcher::Kind::GaudiSpawn, "gaudi_spawn.py", "", "use_deepspeed use_mpi"},
};

const KnownLauncher* launcher_named(const ShellWord& word) {
  std::string name = program_name(word.text);
  if (name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos)
    name = "python";
  const auto* found = std::ranges::find_if(kLaunchers, [&](const KnownLauncher& known) {
    return known.names.find(name) != std::string_view::npos && is_among(name, known.names);
  });
  return found == std::end(kLaunchers) ? nullptr : found;
}

bool is_python_file(const ShellWord& word) { return word.text.ends_with(".py"); }

// Such as `$ARGS`, as against `$HOME/train.py` or `$MODULE.train`.
bool may_be_options(ShellWords words) {
  if (!words[0].unresolved || is_python_file(words[0]) || launcher_named(words[0]) != nullptr)
    return false;
  words = words.first(std::min(words.size(), kFurthestScript));
  const auto next = std::ranges::find_if(words.subspan(1), [](const ShellWord& word) {
    return is_python_file(word) || word.text == "-m" || word.text == "--module";
  });
  // The script's own options may name a file of Python too.
  return next != words.end() &&
         (next == words.begin() + 1 || !is_python_file(*next) || !next[-1].text.starts_with('-') ||
          next[-1].text == "-u" || next[-1].text.find('=') != std::string::npos);
}

// Takes the options off the front of `words`.
Launcher take_options(const KnownLauncher& known, ShellWords& words,
                      std::vector<ShellWord>& unread) {
  Launcher launcher = {known.kind};
  const auto next = [&] { return std::exchange(words, words.subspan(1)).front(); };
  while (!words.empty() && (words[0].text.starts_with('-') || may_be_options(words))) {
    ShellWord word = next();
    const std::size_t equals = word.text.find('=');
    const std::string spelling = word.text.substr(0, equals);
    if (!spelling.starts_with('-') || spelling.find('$') != std::string::npos) {
      unread.push_back(std::move(word));
      continue;
    }
    std::string name = spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size()));
    std::ranges::replace(name, '-', '_');
    if (name.empty()) break;
    const bool has_value = !is_among(name, known.switches) && !words.empty() &&
                           !words[0].text.starts_with("--") && !is_python_file(words[0]) &&
                           (known.kind != Launcher::Kind::Python || name.size() == 1);
    if (equals != std::string::npos) {
      word.text.erase(0, equals + 1);
    } else {
      word = has_value ? next() : ShellWord{"true"};
    }
    launcher.options.push_back({name, spelling, std::move(word)});
    if (known.kind == Launcher::Kind::Python && (name.ends_with('m') || name == "c")) break;
  }
  return launcher;
}

// Where a launch starts behind a program that is not known, as in `profile python train.py`.
ShellWords behind_wrapper(ShellWords words) {
  const std::string first = program_name(words[0].text);
  if (is_among(
          first,
          "pip pip3 conda mamba micromamba uv poetry apt apt-get yum brew module which "
          "type command hash grep pgrep pkill killall ln ls cp mv rm cat chmod git trap alias man"))
    return {};
  const auto is_script_or_flag = [](const ShellWord& word) {
    return is_python_file(word) || word.text.starts_with('-');
  };
  for (std::size_t i = 1; i < std::min(words.size(), kFurthestScript); ++i) {
    const ShellWords rest = words.subspan(i);
    const bool has_more = rest.size() > 1;
    if (launcher_named(rest[0]) != nullptr && std::ranges::any_of(rest, is_script_or_flag))
      return rest;
    if (has_more && (rest[1].text == "train" || rest[1].text == "sft") && is_trainer(rest[0].text))
      return rest;
    if (is_python_file(rest[0]) &&
        (words[0].unresolved || (has_more && rest[1].text.starts_with("--"))))
      return rest;
  }
  return words[0].unresolved ? words : ShellWords{};
}

}  // namespace

const Launcher::Option* Launcher::find(std::string_view names) const {
  for (auto option = options.rbegin(); option != options.rend(); ++option) {
    if (is_among(option->name, names)) return &*option;
  }
  return nullptr;
}

LaunchParts take_apart(ShellWords words) {
  LaunchParts parts;
  if (launcher_named(words[0]) == nullptr && !is_trainer(program_name(words[0].text)) &&
      !is_python_file(words[0])) {
    const ShellWord& wrapper = words[0];
    words = behind_wrapper(words);
    parts.unread.push_back(wrapper);
  }
  while (!words.empty()) {
    const KnownLauncher* known = launcher_named(words[0]);
    const std::size_t length = known == nullptr || known->subcommand.empty() ? 1 : 2;
    if (known == nullptr ||
        (length == 2 && (words.size() < 2 || words[1].text != known->subcommand)))
      break;
    words = words.subspan(length);
    parts.launchers.push_back(take_options(*known, words, parts.unread));
    if (known->kind == Launcher::Kind::Python && parts.launchers.back().find("c") != nullptr)
      return parts;
  }
  if (words.empty()) return parts;
  parts.program = words[0];
  parts.arguments = words.subspan(1);
  const auto dashes = std::ranges::find(parts.arguments, "--", &ShellWord::text);
  if (program_name(parts.program.text) == "axolotl" && dashes != parts.arguments.end()) {
    ShellWords rest = {dashes + 1, parts.arguments.end()};
    parts.arguments = {parts.arguments.begin(), dashes};
    const bool is_torchrun = std::ranges::any_of(
        parts.arguments, [](const ShellWord& word) { return word.text.ends_with("torchrun"); });
    const KnownLauncher* known = launcher_named({is_torchrun ? "torchrun" : "accelerate"});
    if (known != nullptr) parts.launchers.push_back(take_options(*known, rest, parts.unread));
    parts.unread.insert(parts.unread.end(), rest.begin(), rest.end());
  }
  return parts;
}

std::string program_name(std::string_view path) {
  path.remove_prefix(path.find_last_of("/\\") + 1);
  if (path.ends_with(".exe")) path.remove_suffix(4);
  return std::string(path);
}

bool is_trainer(std::string_view name) {
  return is_among(
      name,
      "trl axolotl llamafactory-cli lmf swift megatron litgpt xtuner autotrain oumi composer "
      "lmflow unsloth nemo automodel fabric lightning colossalai");
}

}  // namespace dryfit
