// How ms-swift starts its processes, and the configs of DeepSpeed and FSDP that it knows by name.

#include "core/text.h"
#include "frameworks/ms_swift.h"

namespace dryfit {
namespace {

constexpr std::string_view kZeroNames = "zero0 zero1 zero2 zero2_offload zero3 zero3_offload";

// Of swift/config/NAME.json, what moves memory and what the Trainer fills in.
nlohmann::ordered_json shipped_zero_config(std::string_view name) {
  const int stage = name.at(4) - '0';
  const nlohmann::ordered_json offload = {{"device", name.ends_with("offload") ? "cpu" : "none"},
                                          {"pin_memory", true}};
  nlohmann::ordered_json zero = {{"stage", stage},
                                 {"overlap_comm", false},
                                 {"reduce_bucket_size", 200'000'000},
                                 {"offload_optimizer", offload}};
  if (stage == 3) {
    zero["offload_param"] = offload;
    zero["stage3_gather_16bit_weights_on_model_save"] = true;
    for (const char* size : {"reduce_bucket_size", "stage3_prefetch_bucket_size",
                             "stage3_param_persistence_threshold"})
      zero[size] = "auto";
  }
  return {{"train_micro_batch_size_per_gpu", "auto"},
          {"gradient_accumulation_steps", "auto"},
          {"gradient_clipping", "auto"},
          {"bf16", {{"enabled", "auto"}}},
          {"fp16", {{"enabled", "auto"}}},
          {"zero_optimization", zero}};
}

void name_zero_config(Reader& reader) {
  Settings& settings = reader.settings;
  reader.copy({{"deepspeed"}});
  const Settings::Entry* named = settings.find("deepspeed");
  if (named == nullptr || !is_among(named->text, kZeroNames)) return;
  settings.set("deepspeed", shipped_zero_config(named->text).dump(), Origin(named->origin));
}

// SftArguments._init_fsdp. Its `fsdp` holds both of the Trainer's arguments.
void unpack_fsdp_config(Reader& reader) {
  Document& document = reader.document;
  Document given = document.extract("fsdp.*", "fsdp.");
  const std::optional<Reader::Key> named = reader.take("fsdp");
  if (!named && given.keys.empty()) return;
  if (named && as_name(named->text) != "fsdp2")
    reader.doubt(*named, "names a file that is not read, and is planned as fsdp2");
  const Origin origin = named ? named->origin : given.keys.begin()->second.origin;
  document.drop("fsdp_config*");
  document.add("fsdp", "full_shard auto_wrap", origin);
  if (named) {
    document.add("fsdp_config",
                 R"({"cpu_ram_efficient_loading": true, "activation_checkpointing": true})",
                 origin);
  }
  given.drop("_*");  // its comments
  document.override_with(std::move(given));
  reader.settings.suggest("fsdp_version", "2", "ms-swift's default");
}

void doubt_device_map(Settings& settings, std::int64_t devices) {
  settings.doubt("NPROC_PER_NODE",
                 fmt::format("A process of ms-swift sees {} devices, and spreads the model's "
                             "layers over them. That is not modelled, and each device may need "
                             "less. Set NPROC_PER_NODE to the number of devices.",
                             devices),
                 Code::DeviceCount);
}

// A file's ENV counts where the shell has not set the same variable.
void read_processes_of_file(Reader& reader) {
  Settings& settings = reader.settings;
  const auto each = reader.take("env.nproc_per_node");
  const auto nodes = reader.take("env.nnodes");
  const auto visible = reader.take("env.cuda_visible_devices");
  const std::int64_t devices = visible ? std::ssize(split(visible->text, ",")) : 1;
  if (!each) {
    if (devices > 1 && !settings.is_given("num_processes")) doubt_device_map(settings, devices);
    return;
  }
  Settings counts;  // which checks them
  counts.set("num_processes", each->text, each->origin);
  if (nodes) counts.set("num_nodes", nodes->text, nodes->origin);
  const std::int64_t on_each = counts.get<std::int64_t>("num_processes").value_or(1);
  const std::int64_t all = on_each * counts.get<std::int64_t>("num_nodes").value_or(1);
  if (nodes) reader.set("num_nodes", nodes->text, *nodes);
  reader.set("num_processes", std::to_string(all), *each);
  if (all == 1) settings.suggest("ddp", "true", "the launcher starts a process group");
  std::erase_if(settings.diagnostics,
                [](const Diagnostic& one) { return one.code == Code::DeviceCount; });
  if (devices >= 2 * on_each) doubt_device_map(settings, devices / on_each);
}

}  // namespace

// swift/cli/main.py calls torchrun if either variable is set. is_mp() then looks for spare devices.
void launch_swift(Launching& line) {
  const Launching::Count visible = line.visible_devices();
  const bool has_each = line.variable("NPROC_PER_NODE") != nullptr;
  const Launching::Count each = has_each ? line.count_of("NPROC_PER_NODE") : 1;
  if (has_each || line.variable("NNODES") != nullptr) {
    line.start_group(each, line.count_of("NNODES"), "NPROC_PER_NODE");
    if (each && visible >= 2 * *each && !line.is_on("SWIFT_SINGLE_DEVICE_MODE", false))
      doubt_device_map(line.settings(), *visible / *each);
  } else if (const std::int64_t seen = visible.value_or(line.devices_by_flags().value_or(1));
             seen > 1) {
    doubt_device_map(line.settings(), seen);
  } else {
    line.start_one_process();
  }
}

void read_swift_engines(Reader& reader) {
  reader.refuse_splitting("sequence_parallel_size");
  read_processes_of_file(reader);
  name_zero_config(reader);
  unpack_fsdp_config(reader);
}

nlohmann::ordered_json swift_deepspeed_value(const std::string& config) {
  nlohmann::ordered_json value = typed_value("deepspeed", config);
  for (const std::string& name : split(kZeroNames, " ")) {
    if (value == shipped_zero_config(name)) return name;
  }
  return value;
}

}  // namespace dryfit
