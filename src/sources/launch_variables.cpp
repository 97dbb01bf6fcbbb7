#include "sources/launch_variables.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "frameworks/dialect.h"

namespace dryfit {
namespace {

// The first that is set counts.
constexpr const char* kDeviceLists[] = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                        "ROCR_VISIBLE_DEVICES", "HABANA_VISIBLE_MODULES",
                                        "NVIDIA_VISIBLE_DEVICES"};

constexpr std::string_view kAllocatorVariables =
    "PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF PYTORCH_HIP_ALLOC_CONF";

// Those that launch_line.cpp reads.
constexpr std::string_view kLauncherVariables =
    "ACCELERATE_MIXED_PRECISION LOCAL_RANK WORLD_SIZE "
    "OMPI_COMM_WORLD_SIZE SLURM_NNODES SLURM_STEP_NUM_TASKS SLURM_GPUS_ON_NODE SLURM_GPUS_PER_TASK";

struct UnmodelledVariables {
  std::string_view names;  // apart by spaces, and each may end with "*"
  std::string_view effect;
  std::string_view harmless = "0 false no off none";
};

constexpr UnmodelledVariables kUnmodelledVariables[] = {
    {"ACCELERATE_USE_FSDP FSDP_VERSION FSDP_SHARDING_STRATEGY FSDP_OFFLOAD_PARAMS "
     "FSDP_AUTO_WRAP_POLICY "
     "FSDP_MIN_NUM_PARAMS FSDP_TRANSFORMER_CLS_TO_WRAP FSDP_BACKWARD_PREFETCH "
     "FSDP_FORWARD_PREFETCH "
     "FSDP_CPU_RAM_EFFICIENT_LOADING FSDP_ACTIVATION_CHECKPOINTING* FSDP_IGNORED_MODULES",
     "sets up FSDP"},
    {"FSDP_RESHARD_AFTER_FORWARD", "sets up FSDP", "1 true"},
    {"ACCELERATE_USE_DEEPSPEED ACCELERATE_DEEPSPEED_*", "sets up DeepSpeed"},
    {"ACCELERATE_USE_MEGATRON_LM ACCELERATE_USE_PARALLELISM_CONFIG",
     "splits layers or sequences among devices"},
    {"ACCELERATE_DYNAMO_BACKEND", "compiles the model"},
    {"ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "accumulates gradients", "1"},
    {"ACCELERATE_USE_CPU", "trains with no accelerator"},
    {"USE_MCA USE_MEGATRON_BRIDGE USE_KT", "picks another of LLaMA-Factory's trainers"},
    {"USE_RAY", "leaves the devices to Ray"},
    {"PYTORCH_NO_CUDA_MEMORY_CACHING", "turns PyTorch's allocator off"},
    {"CUDA_MODULE_LOADING", "loads every CUDA kernel at the start", "lazy"},
    {"NCCL_BUFFSIZE", "sizes NCCL's buffers"},
    {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT XLA_PYTHON_CLIENT_MEM_FRACTION",
     "sets how much of a card may be used"},
    {"XLA_USE_BF16 XLA_DOWNCAST_BF16", "changes the type of every tensor"},
};

const UnmodelledVariables* unmodelled_row(std::string_view name) {
  static const std::vector<Names> kPatterns = [] {
    std::vector<Names> all;
    for (const UnmodelledVariables& row : kUnmodelledVariables)
      all.push_back(split(row.names, " "));
    return all;
  }();
  const auto found =
      std::ranges::find_if(kPatterns, [&](const Names& names) { return matches_any(name, names); });
  return found == kPatterns.end() ? nullptr : &kUnmodelledVariables[found - kPatterns.begin()];
}

}  // namespace

bool shapes_a_launch(std::string_view variable) {
  static const Names kRead =
      split(fmt::format("{} {}", kAllocatorVariables, kLauncherVariables), " ");
  return matches_any(variable, kRead) || std::ranges::count(kDeviceLists, variable) > 0 ||
         unmodelled_row(variable) != nullptr ||
         dialect_with(&Dialect::variables, variable) != nullptr ||
         dialect_with(&Dialect::variable_keys, variable) != nullptr;
}

const ShellWord* variable_of(const ShellCommand& command, const std::string& name) {
  const auto found = command.variables.find(name);
  return found == command.variables.end() || found->second.text.empty() ? nullptr : &found->second;
}

std::optional<VisibleDevices> visible_devices(const ShellCommand& command) {
  for (const char* name : kDeviceLists) {
    const ShellWord* list = variable_of(command, name);
    if (list == nullptr || list->text == "all") continue;
    if (list->unresolved) return std::nullopt;
    return VisibleDevices{std::max<std::int64_t>(std::ssize(split(list->text, ",")), 1), name};
  }
  const bool in_step = variable_of(command, "SLURM_STEP_NUM_TASKS") != nullptr;
  const char* name = in_step && variable_of(command, "SLURM_GPUS_PER_TASK") != nullptr
                         ? "SLURM_GPUS_PER_TASK"
                         : "SLURM_GPUS_ON_NODE";
  const ShellWord* count = variable_of(command, name);
  const std::int64_t number = count == nullptr ? 0 : parse_integer(count->text).value_or(0);
  return number > 0 && number <= 65536 ? std::optional(VisibleDevices{number, name}) : std::nullopt;
}

void read_memory_variables(const ShellCommand& command, const std::string& place,
                           Settings& settings) {
  for (const auto& [name, value] : command.variables) {
    const UnmodelledVariables* row = unmodelled_row(name);
    if (row != nullptr && !value.text.empty() && !is_among(to_lower(value.text), row->harmless)) {
      settings.doubt(name, fmt::format("{}={} {}, which is not counted.", name,
                                       printable(value.text), row->effect));
    } else if (!is_among(name, kAllocatorVariables)) {
      continue;
    } else if (!value.unresolved) {
      settings.set("alloc_conf", value.text, {Origin::Kind::Launch, place, name});
    } else if (!settings.is_flag("alloc_conf")) {
      settings.doubt(name,
                     fmt::format("{} is {}, which is not known. Give --alloc_conf.", name,
                                 printable(value.text)),
                     Code::Unresolved);
    }
  }
}

}  // namespace dryfit
