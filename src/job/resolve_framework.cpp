// The task, whose loop runs it, and that framework's own defaults.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "job/defaults.h"
#include "job/model_class.h"
#include "job/releases.h"

namespace dryfit {
namespace {

std::string name_of(Task task) {
  return SettingKey("task").setting().choice_names().at(static_cast<std::size_t>(task));
}

// A class that the user names stands in for the config's.
void take_named_class(Defaults& defaults) {
  ModelConfig& model = defaults.job.model;
  const auto name = defaults.settings.get<std::string>("architecture");
  if (!name) return;
  if (!model.program) {
    throw Error("--architecture is for recorded types, and '{}' is none. Give --task.",
                model.model_type);
  }
  const ModelClass* named = class_named(model, *name);
  if (named == nullptr) {
    Names names;
    for (const ModelClass& one : model.classes) names.push_back(printable(one.name));
    throw Error("the class {} is not modelled for {}. Give --architecture {}.", printable(*name),
                printable(model.name), fmt::join(names, " or "));
  }
  if (defaults.settings.get<Task>("task").value_or(named->task) != named->task) {
    throw Error("{} is for the task {}. Leave out --architecture or {}.", printable(named->name),
                name_of(named->task), defaults.settings.spelling("task"));
  }
  model.architecture = named->name;
  model.task = named->task;
  model.unknown_class.clear();
}

void choose_task(Defaults& defaults) {
  Job& job = defaults.job;
  take_named_class(defaults);
  if (defaults.settings.get<Framework>("framework") == Framework::SentenceTransformers ||
      defaults.settings.has("mini_batch_size")) {
    defaults.settings.suggest("task", "embedding", "what sentence-transformers trains");
  }
  job.task = defaults.value_or<Task>("task", name_of(job.model.task), "from the config");
  const ModelClass* loaded = class_for(job.model, job.task);
  if (loaded == nullptr) {
    Names names;
    for (const ModelClass& one : job.model.classes) {
      if (std::ranges::count(names, name_of(one.task)) == 0) names.push_back(name_of(one.task));
    }
    throw Error("the task {} is not modelled for {}. Give --task {}.", name_of(job.task),
                printable(job.model.name), fmt::join(names, " or "));
  }
  job.model.architecture = loaded->name;
  if (std::ranges::count(job.model.classes, job.task, &ModelClass::task) > 1) {
    defaults.value_or<std::string>("architecture", loaded->name,
                                   "another class of the type may leave parts out");
    // A program lists the class that reads images first, and then that of the text model alone.
    job.model.has_vision_tower &=
        loaded == &*std::ranges::find(job.model.classes, job.task, &ModelClass::task);
  }
  if (job.task == Task::SequenceClassification || job.task == Task::ImageClassification) {
    job.model.labels = defaults.value_or<std::int64_t>(
        "num_labels", std::to_string(job.model.labels), "from the config");
  }
}

void choose_loop(Defaults& defaults) {
  Job& job = defaults.job;
  job.keep_outputs = defaults.value<KeepOutputs>("keep_outputs");
  const bool embeds = job.task == Task::Embedding;
  job.framework =
      job.keep_outputs != KeepOutputs::No ? Framework::Plain
      : embeds ? defaults.value_or<Framework>("framework", "sentence-transformers",
                                              "its trainer and its loss with in-batch negatives")
               : defaults.value_or<Framework>("framework", "transformers", "the Trainer's loop");
  if (embeds && job.framework == Framework::Transformers)
    job.framework = Framework::SentenceTransformers;
  if (embeds != (job.framework == Framework::SentenceTransformers)) {
    throw Error(
        "sentence-transformers is modelled for the task embedding, and that task under no other "
        "loop. Change --task or --framework.");
  }
  const Method method = job.objective.method;
  if (method != Method::Sft && job.framework != Framework::Trl &&
      job.objective.code == LossCode::Usual) {
    throw Error("{} is modelled as TRL runs it. Give --framework trl, or use `dryfit run`.",
                title_of(method));
  }
  const Task expected = method == Method::Reward && !job.objective.has_value_head()
                            ? Task::SequenceClassification
                            : Task::CausalLm;
  if (method != Method::Sft && job.task != expected) {
    throw Error("{} is modelled for the task {}, not {}. Change --task or the model.",
                title_of(method), name_of(expected), name_of(job.task));
  }
  if ((job.framework == Framework::Trl || job.framework == Framework::Keras) &&
      job.task != expected) {
    throw Error(
        "TRL and Keras are modelled for the task causal-lm, not {}. Change --task or --framework.",
        name_of(job.task));
  }
}

void choose_transformers(Defaults& defaults) {
  Job& job = defaults.job;
  const ModelConfig& model = job.model;
  const bool is_other = model.program && model.recorded_with != kPinnedTransformers;
  const Version usual = is_other ? model.recorded_with : kPinnedTransformers;
  job.transformers = defaults.release(
      "transformers_version", usual, kOldestTransformers, kPinnedTransformers,
      is_other ? "the model was recorded from it" : "the newest that dryfit is tested against");
}

// A program is of Transformers' code, as PyTorch runs it on a GPU.
void check_recorded_runtime(Job& job) {
  const std::string& type = job.model.model_type;
  if (job.framework == Framework::Keras) {
    throw Error(
        "Keras has models of its own, and none is modelled for '{}'. Change --framework, or use a "
        "type that is written by hand.",
        type);
  }
  if (job.device.runtime != Runtime::Gaudi && job.device.runtime != Runtime::Xla) return;
  job.diagnostics.push_back(
      unsure(Code::PortedModel, "gpu",
             fmt::format("'{}' was recorded as it runs on a GPU. {}", type,
                         job.device.runtime == Runtime::Gaudi
                             ? "optimum-habana may replace its layers, or lack them."
                             : "What XLA makes of its layers has not been checked.")));
}

// Whether the trainer calls prepare_model_for_kbit_training, and then peft_module_casting_to_bf16.
bool prepares_for_kbit_training(const Job& job) {
  const Method method = job.objective.method;
  return is_experimental(method) ||
         job.trl < (method == Method::Dpo   ? trl_since::kNewDpo
                    : method == Method::Kto ? trl_since::kKtoLeavesQuantisedUncast
                                            : trl_since::kLeavesQuantisedUncast);
}

void suggest_for_trl(Defaults& defaults) {
  Job& job = defaults.job;
  Settings& settings = defaults.settings;
  job.trl = defaults.release("trl_version", trl_of_its_time(job.transformers), {0, 7}, kPinnedTrl,
                             "of the same time as that Transformers");
  const auto suggest = [&](SettingKey key, const char* value) {
    settings.suggest(key, value, "TRL's default");
  };
  suggest_for_method(defaults);
  if (!generates(job.objective.method)) suggest("max_length", "1024");
  if (job.trl >= trl_since::kBf16 && settings.get<bool>("fp16") != true) suggest("bf16", "true");
  if (job.trl >= trl_since::kCheckpointing) suggest("gradient_checkpointing", "true");
  if (job.transformers >= transformers_since::kVersion5) suggest("dtype", "fp32");
  const bool bf16 = settings.get<bool>("bf16") == true;
  if (job.objective.method == Method::Sft && job.trl >= trl_since::kChunkedLoss &&
      job.trl < trl_since::kFusedHead && settings.get<bool>("use_liger_kernel") != true)
    suggest("loss_type", "chunked_nll");
  if (prepares_for_kbit_training(job)) return;
  suggest("kbit_upcast", "none");
  if (job.trl >= trl_since::kChunkedLoss && settings.get<std::int64_t>("zero_stage") == 3)
    suggest("lora_dtype", "model");
  if (bf16 &&
      (settings.get<bool>("load_in_4bit") == true || settings.get<bool>("load_in_8bit") == true))
    suggest("lora_dtype", "model");
}

void suggest_for_keras(Settings& settings) {
  const auto suggest = [&](SettingKey key, const char* value) {
    settings.suggest(key, value, "Keras's default");
  };
  suggest("dtype", "fp32");
  suggest("max_length", "1024");
  suggest("optim", "adamw_torch_fused");
  suggest("max_grad_norm", "0");
  suggest("attn_implementation", "eager");
  suggest("use_cache", "false");
  if (!settings.has("per_device_train_batch_size")) suggest("global_batch_size", "32");
}

}  // namespace

void resolve_framework(Defaults& defaults) {
  Job& job = defaults.job;
  choose_transformers(defaults);
  job.torch = defaults.release("torch_version", torch_of_its_time(job.transformers), kOldestTorch,
                               kPinnedTorch, "of the same time as that Transformers");
  choose_method(defaults);
  choose_task(defaults);
  choose_loop(defaults);
  if (job.model.program) check_recorded_runtime(job);
  if (job.device.runtime == Runtime::Gaudi) {
    defaults.settings.suggest("use_reentrant", "true", "optimum-habana's default");
    defaults.settings.suggest("deepspeed_version", "0.14", "the one that Intel's fork starts from");
  }
  if (job.framework == Framework::Trl) suggest_for_trl(defaults);
  if (job.framework == Framework::Lightning)
    defaults.settings.suggest("max_grad_norm", "0", "Lightning's default");
  if (job.framework == Framework::SentenceTransformers)
    defaults.settings.suggest("lora_dtype", "model", "as add_adapter leaves it");
  if (job.framework == Framework::Keras) {
    std::erase_if(job.assumptions,
                  [](const Assumption& assumed) { return assumed.setting.ends_with("_version"); });
    suggest_for_keras(defaults.settings);
  }
}

}  // namespace dryfit
