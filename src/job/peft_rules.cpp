#include "job/peft_rules.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/pattern.h"
#include "core/text.h"
#include "job/releases.h"

namespace dryfit {
namespace {

// From _MODEL_TO_CONVERSION_PATTERN in Transformers, and _MOE_TARGET_MODULE_MAPPING in PEFT.
constexpr std::string_view kNamedAsMixtral = "mixtral minimax minimax_m2";
constexpr std::string_view kNamedAsQwen2Moe =
    "afmoe beam cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5_moe exaone_moe "
    "flex_olmo glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa hunyuan_v1_moe longcat_flash mellum "
    "olmoe qwen2_moe qwen3_moe qwen3_next qwen3_omni_moe qwen3_omni_moe_text "
    "qwen3_omni_moe_thinker sarvam_mla solar_open";
constexpr ConvertedTarget kOfMixtral[] = {
    {"w1", "gate_up_proj"}, {"w3", "gate_up_proj"}, {"w2", "down_proj"}, {"gate", "gate.weight"}};
constexpr ConvertedTarget kOfQwen2Moe[] = {{"gate_proj", "gate_up_proj"},
                                           {"up_proj", "gate_up_proj"},
                                           {"down_proj", "down_proj"},
                                           {"gate", "gate.weight"}};

// From _check_lora_target_modules_mamba.
constexpr std::string_view kWithMambaMixers = "falcon_h1 falcon_mamba mamba mamba2 nemotron_h";

// By all-linear or by name. Which layers a regular expression matches is not known yet.
bool has_target(const Lora& lora, std::string_view layer) {
  if (lora.targets.empty()) return !lora.only_parameters;
  return std::ranges::any_of(lora.targets,
                             [&](const std::string& target) { return has_ending(target, layer); });
}

}  // namespace

Names names_or_regex(const Settings& settings, TypedKey<Names> key) {
  const Settings::Entry* entry = settings.find(key);
  if (entry == nullptr) return {};
  return is_regex(entry->text) ? Names{std::string(trim(entry->text))} : *settings.get(key);
}

void resolve_lora_targets(Defaults& defaults, Lora& lora) {
  const Job& job = defaults.job;
  const Settings& settings = defaults.settings;
  lora.parameters = settings.get<Names>("lora_target_parameters").value_or(Names{});
  lora.excluded = names_or_regex(settings, "lora_exclude_modules");
  lora.targets_linear = defaults.value<bool>("lora_target_linear");
  lora.from_file = !settings.is_flag("lora_target_modules");
  const bool keras = job.framework == Framework::Keras;
  if (keras && !(lora.parameters.empty() && lora.excluded.empty()))
    throw Error("--lora_target_parameters and --lora_exclude_modules are PEFT's, and not Keras's.");

  if (settings.has("lora_target_modules")) {
    defaults.value<Names>("lora_target_modules");
    lora.targets = names_or_regex(settings, "lora_target_modules");
    if (lora.targets.size() == 1 && as_name(lora.targets[0]) == "all_linear") lora.targets.clear();
    return;
  }
  if (lora.targets_linear) return;
  lora.targets = keras ? Names{"q_proj", "v_proj"} : job.model.lora_targets;
  lora.only_parameters = lora.targets.empty() && !lora.parameters.empty();
  if (!lora.targets.empty()) {
    defaults.assume("lora_target_modules", fmt::format("{}", fmt::join(lora.targets, ",")),
                    "PEFT's default for the model");
  } else if (lora.parameters.empty()) {
    defaults.assume("lora_target_modules", "all-linear",
                    "PEFT has no default for the model, so the job must name its targets");
  }
}

std::span<const ConvertedTarget> converted_targets(const Job& job) {
  if (job.transformers < transformers_since::kVersion5) return {};
  if (is_among(job.model.model_type, kNamedAsMixtral)) return kOfMixtral;
  if (is_among(job.model.model_type, kNamedAsQwen2Moe)) return kOfQwen2Moe;
  return {};
}

bool has_ending(std::string_view name, std::string_view target) {
  return name.ends_with(target) &&
         (name.size() == target.size() || name[name.size() - target.size() - 1] == '.');
}

Diagnostics peft_failures(const Job& job) {
  if (!job.lora || job.framework == Framework::Keras) return {};
  const Lora& lora = *job.lora;
  const bool all_linear = lora.targets.empty() && !lora.only_parameters;
  // Axolotl and its like spell all-linear out, as the names of the linear layers that they find.
  if (all_linear && !job.program.empty()) return {};

  Diagnostics found;
  const auto fails = [&](const char* key, std::string why) {
    found.push_back({Code::PeftRefuses, Severity::Failure, key, std::move(why)});
  };
  const std::span<const ConvertedTarget> converted = converted_targets(job);
  const auto is_target = [&](const ConvertedTarget& one) { return has_target(lora, one.layer); };
  if (lora.dropout > 0 && (!lora.parameters.empty() || std::ranges::any_of(converted, is_target))) {
    fails("lora_dropout",
          "PEFT refuses dropout with adapters on stacked experts or routers. Give --lora_dropout "
          "0, or target only attention.");
  }
  if (!converted.empty() && is_target(converted[0]) != is_target(converted[1])) {
    fails("lora_target_modules",
          fmt::format("The experts' {} and {} are one matrix, so PEFT wants both or neither in "
                      "--lora_target_modules.",
                      converted[0].layer, converted[1].layer));
  }
  if (is_among(job.model.model_type, kWithMambaMixers) &&
      (has_target(lora, "out_proj") || has_target(lora, "conv1d"))) {
    fails("lora_target_modules",
          "PEFT refuses adapters on a Mamba layer's out_proj and conv1d, which all-linear takes "
          "in. Name the other layers in --lora_target_modules.");
  }
  if (all_linear &&
      (job.quantisation == Quantisation::Gptq || job.quantisation == Quantisation::Awq)) {
    fails("lora_target_modules",
          "PEFT's all-linear finds no layer of a GPTQ or AWQ model. Name them in "
          "--lora_target_modules.");
  }
  return found;
}

}  // namespace dryfit
