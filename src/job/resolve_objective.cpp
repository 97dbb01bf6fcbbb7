// The method, and the models that it runs beside the one that is trained.

#include <fmt/format.h>

#include "core/error.h"
#include "core/text.h"
#include "job/defaults.h"
#include "job/releases.h"

namespace dryfit {
namespace {

bool can_precompute(Method method) { return method == Method::Dpo || method == Method::Kto; }
bool is_policy_gradient(Method method) { return method == Method::Grpo || method == Method::Rloo; }

// A flag for another method is a slip, and the answer would be for another job than was meant.
void refuse_stray_flags(const Defaults& defaults) {
  const Method method = defaults.job.objective.method;
  const auto refuse = [&](bool applies, std::string_view names, std::string_view methods) {
    for (const std::string& name : split(applies ? "" : names, " ")) {
      const Settings::Entry* entry = defaults.settings.find(find_setting(name));
      if (entry == nullptr || entry->origin.kind != Origin::Kind::Flag ||
          parse_boolean(entry->text) == false)
        continue;
      throw Error("--{} is for --method {}, and this job is {}. Give the method, or leave it out.",
                  name, methods, title_of(method));
    }
  };
  refuse(generates(method) ||
             (method == Method::Gkd && defaults.job.objective.code == LossCode::Swift),
         "use_vllm vllm_mode vllm_gpu_memory_utilization vllm_enable_sleep_mode "
         "vllm_max_model_length vllm_tensor_parallel_size",
         "grpo, rloo or distillation");
  refuse(is_policy_gradient(method),
         "num_generations generation_batch_size steps_per_generation num_iterations reward_model",
         "grpo or rloo");
  refuse(can_precompute(method), "precompute_ref_log_probs precompute_ref_batch_size ref_model",
         "dpo or kto");
  refuse(has_teacher(method), "teacher_model", "distillation or gkd");
  refuse(method == Method::Gkd, "max_new_tokens lmbda seq_kd", "gkd");
  refuse(method != Method::Sft, "beta max_prompt_length max_completion_length", "dpo and the like");
  refuse(method == Method::Sft, "packing compute_metrics eval_samples chunked_loss", "sft");
}

// create_model_from_path, with the arguments that loaded the model itself.
Job frozen_job(Defaults& defaults, const ModelConfig& model, Task task) {
  Job frozen = defaults.job;
  const ModelClass* loaded = class_for(model, task);
  if (loaded == nullptr) {
    throw Error("{} is not modelled with a {} head. Use `dryfit run`.", printable(model.name),
                task == Task::CausalLm ? "language model's" : "classifier's");
  }
  const std::string architecture = loaded->name;
  frozen.model = model;
  frozen.model.architecture = architecture;
  frozen.model.labels = 1;
  frozen.task = task;
  frozen.objective = {};
  frozen.lora.reset();
  frozen.quantisation = Quantisation::None;
  frozen.checkpointing = Checkpointing::Off;
  frozen.applied = {};
  frozen.use_cache = false;
  if (!model.has_vision_tower) frozen.images = {};
  const bool lacks_kernel =
      frozen.attention == Attention::Sdpa ? !has_sdpa(frozen) : !loaded->flash;
  if (lacks_kernel) frozen.attention = Attention::Eager;
  if (std::exchange(frozen.model.quantised, {})) {
    defaults.job.diagnostics.push_back(note(
        Code::UpperBound,
        fmt::format("{} is quantised, and is counted as if it were not.", printable(model.name))));
  }
  return frozen;
}

// prepare_deepspeed, prepare_fsdp, or else Accelerator.prepare_model(evaluation_mode=True).
std::shared_ptr<const Job> placed(Job frozen, bool under_fsdp) {
  Parallelism& parallel = frozen.parallel;
  if (auto* fsdp = std::get_if<Fsdp>(&parallel.strategy); fsdp != nullptr && under_fsdp) {
    fsdp->autocasts = false;
    if (fsdp->version == 2) {  // fully_shard is called once, on the whole
      fsdp->wrap_blocks = fsdp->wrap_ends = false;
      fsdp->reshards_root = true;
    }
  } else if (parallel.as<Zero>() == nullptr || parallel.as<Zero>()->stage < 3) {
    parallel.strategy = Replicated{};
  }
  return std::make_shared<const Job>(std::move(frozen));
}

const ModelConfig* companion(const Job& job, SettingKey key) {
  const auto found = job.model.companions.find(key.name());
  return found == job.model.companions.end() ? nullptr : found->second.get();
}

void choose_reference(Defaults& defaults) {
  Job& job = defaults.job;
  ObjectiveOptions& objective = job.objective;
  const Method method = objective.method;
  const bool is_anchored = objective.token_weights == TokenWeights::Anchored;
  const bool needed =
      can_precompute(method) || is_anchored ||
      (is_policy_gradient(method) && defaults.value_or<double>("beta", "0", "") > 0);
  if (!needed) return;
  const ModelConfig* named =
      can_precompute(method) || is_anchored ? companion(job, "ref_model") : nullptr;
  if (can_precompute(method) && defaults.value<bool>("precompute_ref_log_probs")) {
    objective.precompute_batch =
        defaults.settings.get<std::int64_t>("precompute_ref_batch_size").value_or(job.batch);
  }
  const bool always_keeps = method == Method::Dpo && job.trl >= trl_since::kNewDpo &&
                            job.trl < trl_since::kDropsPrecomputedReference;
  objective.drops_reference = objective.precompute_batch > 0 && named == nullptr && !always_keeps;
  // Before it is trained, the model is its own reference. FSDP has not yet sharded it then.
  const bool own = objective.drops_reference && job.parallel.as<Fsdp>() == nullptr;
  if (named == nullptr && (job.lora || own)) {
    if (own && job.parallel.shards_weights()) {
      defaults.settings.doubt("precompute_ref_log_probs",
                              "To precompute under ZeRO-3, TRL puts a second engine's hooks on the "
                              "model, and they may keep some weights gathered.");
    }
    objective.reference = Reference::WithoutAdapters;
    return;
  }
  objective.reference = Reference::Model;
  objective.reference_model =
      placed(frozen_job(defaults, named != nullptr ? *named : job.model, Task::CausalLm), true);
}

void choose_teacher_and_reward(Defaults& defaults) {
  Job& job = defaults.job;
  ObjectiveOptions& objective = job.objective;
  if (const ModelConfig* reward = companion(job, "reward_model");
      reward != nullptr && is_policy_gradient(objective.method)) {
    Job frozen = frozen_job(defaults, *reward, Task::SequenceClassification);
    frozen.images = {};
    objective.reward_model = placed(std::move(frozen), false);
  }
  // ms-swift's GRPO may have one too, and its GKD may teach itself.
  const bool is_optional = objective.code == LossCode::Swift;
  if (!has_teacher(objective.method) && !(is_optional && generates(objective.method))) return;
  const ModelConfig* teacher = companion(job, "teacher_model");
  if (teacher == nullptr && is_optional) return;
  if (teacher == nullptr) throw Error("distillation needs a teacher. Give --teacher_model.");
  Job frozen = frozen_job(defaults, *teacher, Task::CausalLm);
  const bool by_trl = objective.code == LossCode::Usual;
  frozen.use_cache = by_trl && objective.method == Method::Gkd && teacher->use_cache;
  objective.teacher_model = placed(std::move(frozen), !by_trl);
}

// disable_dropout_in_model. Attention's dropout is a module only in GPT-2 and the encoders.
void disable_dropout(Job& job) {
  job.objective.disables_dropout = true;
  if (job.lora) job.lora->dropout = 0;
  ModelConfig& model = job.model;
  model.residual_dropout = model.embedding_dropout = 0;
  if (model.positions == Positions::Table) model.attention_dropout = 0;
}

// What TRL's trainers raise as they are made.
void foresee_refusals(Defaults& defaults) {
  Job& job = defaults.job;
  const ObjectiveOptions& objective = job.objective;
  const auto refused = [&](std::string_view key, std::string text) {
    job.diagnostics.push_back(
        {Code::TrlRefuses, Severity::Failure, std::string(key), std::move(text)});
  };
  if (objective.with_kl && job.batch == 1 && job.framework == Framework::Trl) {
    refused("per_device_train_batch_size",
            "TRL refuses KTO with a batch of one, which has no other completion to mismatch.");
  }
  if (objective.precompute_batch > 0 && job.images.count > 0)
    refused("precompute_ref_log_probs", "TRL cannot precompute log-probabilities for images.");
  if (objective.teacher_model && objective.teacher_model->model.vocab != job.model.vocab) {
    refused("teacher_model",
            fmt::format("TRL refuses a teacher with {} words for a student with {}.",
                        with_commas(objective.teacher_model->model.vocab),
                        with_commas(job.model.vocab)));
  }
  if (!defaults.value<bool>("sync_ref_model")) return;
  if (job.lora || objective.precompute_batch > 0 || objective.reference == Reference::None) {
    refused("sync_ref_model", "TRL refuses sync_ref_model where it keeps no reference model.");
  } else if (job.parallel.as<Zero>() != nullptr && job.parallel.shards_weights()) {
    defaults.settings.doubt("sync_ref_model",
                            "Under ZeRO-3, sync_ref_model gathers both models whole. That is not "
                            "modelled.");
  }
}

}  // namespace

void choose_method(Defaults& defaults) {
  Job& job = defaults.job;
  Settings& settings = defaults.settings;
  const Method method = job.objective.method = defaults.value_or<Method>("method", "sft", "");
  if (method == Method::Ppo) {
    throw Error("PPO is not modelled. Try: dryfit run --gpu {} -- python YOUR_SCRIPT.py",
                job.device.id);
  }
  refuse_stray_flags(defaults);
  if (method == Method::Sft) return;
  if (job.device.runtime == Runtime::Xla || job.device.runtime == Runtime::Gaudi)
    throw Error("{} is modelled on GPUs only. Give another --gpu.", title_of(method));
  settings.suggest("framework", "trl", fmt::format("whose {} is modelled", title_of(method)));
  if (method == Method::Reward && !job.objective.has_value_head()) {
    if (class_for(job.model, Task::SequenceClassification) == nullptr) {
      throw Error("a reward model is a classifier, and none is modelled for {}. Use `dryfit run`.",
                  printable(job.model.name));
    }
    settings.suggest("task", "seq-cls", "a reward model is a classifier");
    settings.suggest("num_labels", "1", "of one score");
  } else if (job.model.task != Task::CausalLm && class_for(job.model, Task::CausalLm) != nullptr) {
    settings.suggest("task", "causal-lm", "what is trained");
  }
}

void suggest_for_method(Defaults& defaults) {
  const Job& job = defaults.job;
  Settings& settings = defaults.settings;
  const Method method = job.objective.method;
  if (method == Method::Sft) return;
  const auto suggest = [&](SettingKey key, const char* value) {
    settings.suggest(key, value, "TRL's default");
  };
  if (method != Method::Gkd) settings.suggest("use_cache", "false", "TRL turns it off");
  if (!generates(method)) {
    suggest("disable_dropout", "true");
    const auto prompt = settings.get<std::int64_t>("max_prompt_length");
    const auto completion = settings.get<std::int64_t>("max_completion_length");
    if (prompt && completion && *prompt + *completion > 1024)
      settings.suggest("max_length", std::to_string(*prompt + *completion),
                       "a prompt and its completion");
  }
  if (method == Method::Gkd) suggest("beta", "0.5");
  if (method == Method::Simpo) suggest("cpo_alpha", "0");
  if (method == Method::Rloo) suggest("beta", "0.05");
  if (method == Method::Grpo) suggest("beta", job.trl >= trl_since::kNoKlInGrpo ? "0" : "0.04");
}

void resolve_objective(Defaults& defaults) {
  Job& job = defaults.job;
  if (job.objective.method == Method::Sft) return choose_reference(defaults);
  if (defaults.flag_or("disable_dropout", false, "")) disable_dropout(job);
  if (job.evaluation) job.evaluation = {.batch = job.evaluation->batch, .batches = 2};
  choose_reference(defaults);
  choose_teacher_and_reward(defaults);
  if (job.objective.code != LossCode::Swift) foresee_refusals(defaults);
}

}  // namespace dryfit
