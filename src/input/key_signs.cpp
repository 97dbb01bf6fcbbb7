#include "input/key_signs.h"

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

// The first of these that has a word of the name decides. So lora_lr is quiet and lora_layers is
// not, and val_batch_size is not quiet, although val_size is.
constexpr std::string_view kQuietFirst =
    "wandb swanlab mlflow comet tensorboard trackio neptune clearml logging log hub save lr";
constexpr std::string_view kQuietLast =
    "lr rate alpha seed dropout decay eps epsilon beta1 beta2 betas momentum";
constexpr std::string_view kOfMemory =
    "len length lengths maxlen seqlen ctx batch batchsize bs bsz mbs microbatch pixels resolution "
    "frames beams negatives accum accumulate accumulation "
    "lora qlora dora adalora peft adapter adapters full freeze frozen unfreeze unfrozen trainable "
    "quant quantize quantized quantization quantisation bits 4bit 8bit int4 int8 nf4 fp4 fp8 fp16 "
    "bf16 fp32 float16 bfloat16 float32 dtype precision amp upcast "
    "teacher student ref reference ema vllm rollout contrastive "
    "optim optimizer galore apollo badam lisa muon sgd adafactor lion "
    "offload offloading checkpointing recompute compile attn attention flash liger unsloth packing "
    "fsdp zero deepspeed parallel parallelism tp pp cp sp ep moe experts vocab resize";
constexpr std::string_view kQuiet =
    "dir path file folder output out name log logs logging save report scheduler warmup seed epoch "
    "epochs steps interval freq workers proc data dataset datasets split splits val valid test "
    "samples shuffle buffer prompt template tokenizer format special metric metrics "
    "cache resume";
constexpr std::string_view kPerhapsOfMemory =
    "size sizes seq sequence context window tokens rank r dim hidden width depth layers layer "
    "embed embedding embeddings head "
    "heads "
    "image images img crop patch chunk memory "
    "method mode stage task type strategy algorithm algo objective loss trainer tuner finetune "
    "finetuning model arch backbone kernel kernels config cfg kwargs generate generation predict "
    "pad padding";

}  // namespace

Names words_in(std::string_view name) { return split(to_lower(name), "_-./\\+~ "); }

std::string_view other_training(std::string_view word) {
  static constexpr std::pair<std::string_view, std::string_view> kKinds[] = {
      {"dpo kto orpo cpo simpo ipo bco mpo tpo sdpo", "preference training"},
      {"ppo", "PPO"},
      {"onlinedpo", "online DPO"},
      {"grpo gspo dapo rloo xpo nash nashmd reinforce rl rlhf rlvr", "reinforcement training"},
      {"reward rm", "a reward model"},
      {"prm", "a process reward model"},
      {"distill distillation kd gkd minillm sdft", "distillation"},
      {"dreambooth controlnet diffusion sdxl flux", "a diffusion model"}};
  for (const auto& [words, kind] : kKinds) {
    if (is_among(word, words)) return kind;
  }
  return {};
}

std::optional<Method> method_named(std::string_view word) {
  static constexpr std::pair<std::string_view, Method> kNames[] = {
      {"dpo ipo mpo", Method::Dpo},
      {"kto", Method::Kto},
      {"orpo", Method::Orpo},
      {"cpo", Method::Cpo},
      {"simpo", Method::Simpo},
      {"grpo gspo dapo", Method::Grpo},
      {"rloo", Method::Rloo},
      {"reward rm", Method::Reward},
      {"distill distillation", Method::Distillation},
      {"gkd", Method::Gkd}};
  for (const auto& [words, method] : kNames) {
    if (is_among(word, words)) return method;
  }
  return std::nullopt;
}

bool is_off(const Document::Key& key) {
  const std::string word = to_lower(trim(key.text));
  return word == "none" || parse_boolean(word) == false || parse_number(word) == 0.0;
}

bool may_move_memory(std::string_view name, const Document::Key& key) {
  const Names words = words_in(name);
  if (words.empty() || is_off(key)) return false;
  const auto has = [&](std::string_view list) {
    return std::ranges::any_of(words,
                               [&](const std::string& word) { return is_among(word, list); });
  };
  if (is_among(words.front(), kQuietFirst) || is_among(words.back(), kQuietLast)) return false;
  if (has("output out save log cache") && has("dir path folder file")) return false;
  if (has("parallel parallelism tp pp cp sp ep") && parse_integer(key.text) == 1) return false;
  if (has(kOfMemory)) return true;
  if (has("config cfg") && names_a_config(key.text)) return !has("data dataset tokenizer");
  if (has(kQuiet)) return false;
  // A letter, as in -b 16, says nothing but that it takes a number.
  return has(kPerhapsOfMemory) || (name.size() == 1 && parse_integer(key.text) > 1);
}

bool is_lora_switch(std::string_view name) {
  std::string subject;
  for (const std::string& word : words_in(name)) {
    if (!is_among(word, "use using enable enabled with apply do is training tuning"))
      subject += word;
  }
  return is_among(subject, "lora peft peftlora lowrank");
}

bool has_sign_of_images(std::string_view name) {
  return std::ranges::any_of(split(to_lower(name), "_-./, "), [](const std::string& word) {
    return is_among(word, "vlm vl llava mllm multimodal vqa vsft docvqa chartqa textvqa cauldron");
  });
}

bool names_a_config(std::string_view word) {
  const std::string name = to_lower(word);
  return name.ends_with(".yaml") || name.ends_with(".yml") || name.ends_with(".json");
}

}  // namespace dryfit
