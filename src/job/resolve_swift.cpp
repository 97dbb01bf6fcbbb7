#include "job/resolve_swift.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "job/releases.h"

namespace dryfit {
namespace {

constexpr const char* kSwiftsDefault = "ms-swift's default";

bool is_swift(const Job& job) { return job.objective.code == LossCode::Swift; }

// patch_output_normalizer, _patch_generative_reranker and _patch_sequence_classification each load
// a causal model, and replace what its head does.
void choose_swift_output(Defaults& defaults) {
  Job& job = defaults.job;
  Settings& settings = defaults.settings;
  SwiftOptions& swift = job.objective.swift;
  const std::optional<Task> task = settings.get<Task>("task");
  const bool embeds = task == Task::Embedding;
  const bool by_words = defaults.value<bool>("generative_reranker");
  if (embeds || settings.has("num_columns"))
    swift.texts = defaults.value<std::int64_t>("num_columns", "an anchor and a positive");
  const bool lacks_classifier = task == Task::SequenceClassification &&
                                settings.get<Method>("method") != Method::Reward &&
                                class_for(job.model, *task) == nullptr;
  if (!embeds && !by_words && !lacks_classifier) return;
  if (!job.model.decoder_only || class_for(job.model, Task::CausalLm) == nullptr) {
    throw Error(
        "This task of ms-swift is modelled for causal models, and {} is none. Use `dryfit "
        "run`.",
        printable(job.model.name));
  }
  swift.output = by_words ? SwiftOptions::Output::TwoWords : SwiftOptions::Output::LastState;
  settings.erase("task");
  settings.suggest(
      "task", "causal-lm",
      fmt::format("ms-swift loads it, and {}", by_words ? "scores a text by two words"
                                               : embeds ? "embeds a text by its last token"
                                                        : "classifies a text by its last token"));
  if (lacks_classifier && !by_words && !job.model.tied_embeddings) {
    job.diagnostics.push_back(note(
        Code::UpperBound, "The language model's head is counted, although ms-swift drops it."));
  }
}

// get_default_torch_dtype and ModelArguments._init_mixed_precision.
void choose_swift_precision(Defaults& defaults) {
  Settings& settings = defaults.settings;
  const std::optional<DType> stored = defaults.job.model.stored_dtype;
  if (settings.has("dtype") && as_name(settings.find("dtype")->text) == "auto")
    settings.erase("dtype");
  settings.suggest("dtype", name_of(stored.value_or(DType::BFloat16)),
                   stored ? "the checkpoint's own" : kSwiftsDefault);
  constexpr std::array kInOrder = {DType::Float32, DType::BFloat16, DType::Float16};
  const DType dtype = kInOrder.at(defaults.value<std::int64_t>("dtype"));
  const bool bf16 = dtype == DType::BFloat16;
  if (settings.get<bool>(bf16 ? TypedKey<bool>("fp16") : TypedKey<bool>("bf16")) != true)
    settings.suggest(autocast_key(bf16), "true", "ms-swift's default for that dtype");
  if (dtype == DType::Float16 && settings.has("lora_r"))
    settings.suggest("upcast_trainable", "true", "ms-swift casts what it trains from fp16");
}

// Its templates for Qwen's models resize with qwen_vl_utils. No other reads these limits.
void limit_swift_images(Defaults& defaults) {
  Settings& settings = defaults.settings;
  const ModelConfig& model = defaults.job.model;
  if (!model.has_vision_tower || !model.model_type.starts_with("qwen")) {
    for (const SettingKey key : {SettingKey("max_pixels"), SettingKey("min_pixels")}) {
      if (!settings.is_flag(key)) settings.erase(key);
    }
  } else if (const auto tokens = settings.get<std::int64_t>("image_max_token_num")) {
    const std::int64_t side = model.model_type.starts_with("qwen2") ? 28 : 32;
    const Origin origin = settings.find("image_max_token_num")->origin;
    if (!settings.is_flag("max_pixels")) settings.erase("max_pixels");
    settings.set("max_pixels", std::to_string(*tokens * side * side), origin);
  }
  if (!model.has_vision_tower) return;
  if (!generates(settings.get<Method>("method").value_or(Method::Sft)))
    settings.suggest("images", "1", "the model reads them");
}

// BaseArguments.__post_init__. A longer text is dropped or cut.
void limit_swift_length(Defaults& defaults) {
  Job& job = defaults.job;
  Settings& settings = defaults.settings;
  const Method method = job.objective.method;
  const bool samples = method == Method::Gkd && defaults.value<double>("lmbda") > 0;
  job.objective.swift.has_given_answers =
      !generates(method) && !(samples && defaults.value<double>("lmbda") == 1);
  const std::int64_t limit =
      settings.get<std::int64_t>("max_position_embeddings").value_or(job.model.max_positions);
  if (!settings.has("max_length") && job.objective.swift.has_given_answers && limit > 1) {
    settings.suggest("max_length", std::to_string(limit), "ms-swift's default, the model's limit");
    std::erase_if(settings.diagnostics,
                  [](const Diagnostic& one) { return one.code == Code::NoLength; });
    job.diagnostics.push_back(
        note(Code::UpperBound, fmt::format("With no max_length, ms-swift lets texts of {} tokens "
                                           "through. Give --max_length if yours are shorter.",
                                           with_commas(limit))));
  }
  if (!generates(method) && !samples) return;
  job.objective.generation.emplace();
  if (const auto prompt = settings.get<std::int64_t>("max_length")) {
    settings.suggest("max_prompt_length", std::to_string(*prompt),
                     "ms-swift's max_length is that of a prompt");
  }
}

// Its templates show the tower a small black image where a batch has none.
void check_swift_tower(Defaults& defaults) {
  Settings& settings = defaults.settings;
  if (!defaults.job.model.has_vision_tower || settings.get<std::int64_t>("images") > 0 ||
      (settings.get<bool>("freeze_vision_tower") == true &&
       settings.get<bool>("freeze_multi_modal_projector") == true))
    return;
  settings.doubt("images",
                 "ms-swift trains the tower on a small image where a batch has none, which is not "
                 "counted. Give --images 1 and --image_size.");
}

}  // namespace

void resolve_swift_model(Defaults& defaults) {
  if (!is_swift(defaults.job)) {
    for (const Setting& setting : setting_table::kSwiftRows) {
      if (defaults.settings.is_flag(setting))
        throw Error("--{} is for --framework ms-swift. Leave it out.", setting.name);
    }
    return;
  }
  choose_swift_output(defaults);
  choose_swift_precision(defaults);
  limit_swift_images(defaults);
}

void resolve_swift_trainer(Defaults& defaults) {
  Job& job = defaults.job;
  if (!is_swift(job)) return;
  Settings& settings = defaults.settings;
  SwiftOptions& swift = job.objective.swift;
  const Method method = job.objective.method;
  limit_swift_length(defaults);
  check_swift_tower(defaults);
  // SwiftMixin._fix_gradient_checkpointing.
  settings.suggest("use_reentrant", job.parallel.as<Ddp>() != nullptr ? "false" : "true",
                   kSwiftsDefault);
  // Its Trainer is never told of the checkpointing.
  settings.suggest("ddp_find_unused_parameters", "true", kSwiftsDefault);
  const bool is_left_off =
      job.model.has_vision_tower && job.transformers < transformers_since::kVersion5;
  swift.keeps_labelled_logits = defaults.flag_or("use_logits_to_keep", !is_left_off, "");
  swift.images_are_unlabelled = settings.is_given("image_size");
  swift.per_token_loss = defaults.value<bool>("per_token_loss");
  swift.measures_entropy = defaults.value<bool>("log_entropy");
  swift.weight_groups = settings.get<std::int64_t>("move_model_batches").value_or(0);
  swift.offloads_weights = defaults.value<bool>("offload_model");
  if (method == Method::Sft) return;
  job.trl =
      defaults.release("trl_version", {0, 29}, {0, 7}, kPinnedTrl, "the one checked with ms-swift");
  if (job.objective.generation && settings.get<bool>("use_liger_kernel") == true) {
    settings.doubt("use_liger_kernel",
                   fmt::format("Liger's loss for {} is not modelled.", title_of(method)));
  }
}

}  // namespace dryfit
