#include "job/resolve.h"

#include <fmt/ranges.h>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"
#include "job/releases.h"
#include "job/warnings.h"

namespace dryfit {
namespace {

constexpr std::int64_t kUsualLength = 2048;

Version first_with_sdpa(Family family) {
  switch (family) {
    case Family::Mistral:
      return {4, 37};
    case Family::Gpt2:
      return {4, 42};
    case Family::Phi3:
      return {4, 45};
    case Family::Gemma2:
      return {4, 48};
    default:
      return {4, 36};
  }
}

// From PEFT's TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING, which lacks the others.
Names default_lora_targets(const ModelConfig& model) {
  if (model.family == Family::Gpt2) return {"c_attn"};
  if (model.family == Family::Phi3 || model.family == Family::Granite || model.vision) return {};
  return {"q_proj", "v_proj"};
}

class Resolver {
 public:
  Resolver(const Settings& settings, Job& job) : settings_(settings), job_(job) {}

  void run() {
    releases();
    loop();
    batches();
    precision();
    attention();
    adapters();
    optimizer();
    card();
  }

 private:
  void assume(std::string_view name, std::string value, std::string_view why) {
    job_.assumptions.push_back({std::string(name), std::move(value), std::string(why)});
  }

  // The user's value, or else the table's default. With a reason, that is noted as an assumption.
  template <typename T>
  T value(std::string_view name, std::string_view why = {}) {
    return value_or<T>(name, find_setting(name).fallback, why);
  }

  template <typename T>
  T value_or(std::string_view name, std::string_view fallback, std::string_view why) {
    using Held = std::conditional_t<std::is_enum_v<T>, std::int64_t, T>;
    if (const std::optional<Held> given = settings_.get<Held>(name)) return static_cast<T>(*given);
    if (!why.empty()) assume(name, std::string(fallback), why);
    return static_cast<T>(std::get<Held>(parse_value(find_setting(name), fallback)));
  }

  bool flag_or(std::string_view name, bool fallback, std::string_view why) {
    return value_or<bool>(name, fallback ? "true" : "false", why);
  }

  void forbid_together(std::string_view one, std::string_view other) {
    if (settings_.get<bool>(one) == true && settings_.get<bool>(other) == true) {
      throw Error("--{} and --{} contradict each other. Give one of them.", one, other);
    }
  }

  Version release(std::string_view name, Version fallback, Version oldest, Version pinned,
                  std::string_view why) {
    auto version = value_or<Version>(name, fallback.text(), why);
    if (version.minor < 0) {
      version =
          version.major == pinned.major ? pinned : Version{version.major, kLastTransformers4.minor};
    }
    if (version < oldest || version.major > pinned.major) {
      throw Error("--{} {} is not modelled. Give a release from {} to {}.", name, version.text(),
                  oldest.text(), pinned.text());
    }
    if (version > pinned) {
      job_.warnings.push_back(fmt::format("--{} {} is newer than dryfit knows; planned as {}.",
                                          name, version.text(), pinned.text()));
    }
    return std::min(version, pinned);
  }

  bool is_version_5() const { return job_.transformers >= transformers_since::kVersion5; }

  void releases() {
    job_.transformers = release("transformers_version", kPinnedTransformers, kOldestTransformers,
                                kPinnedTransformers, "the newest that dryfit is tested against");
    job_.torch = release("torch_version", torch_of_its_time(job_.transformers), kOldestTorch,
                         kPinnedTorch, "of the same time as that Transformers");
  }

  void loop() {
    const auto from_config = static_cast<std::size_t>(job_.model.task);
    job_.task = value_or<Task>("task", find_setting("task").choice_names().at(from_config),
                               "from the config");
    if (job_.task == Task::SequenceClassification) {
      job_.model.labels = value_or<std::int64_t>("num_labels", std::to_string(job_.model.labels),
                                                 "from the config");
    }
    job_.keep_outputs = value<KeepOutputs>("keep_outputs");
    job_.loop = value_or<Loop>("framework", "transformers",
                               job_.keep_outputs == KeepOutputs::No ? "the Trainer's loop" : "");
    if (job_.keep_outputs != KeepOutputs::No) job_.loop = Loop::Plain;

    if (value<bool>("gradient_checkpointing", "the Trainer's default")) {
      const bool reentrant =
          flag_or("use_reentrant", !is_version_5(), "this Transformers' default");
      job_.checkpointing = reentrant ? Checkpointing::Reentrant : Checkpointing::NonReentrant;
    } else if (job_.loop == Loop::Trainer && is_version_5() && !job_.model.vision) {
      // The Trainer's switch does not reach a text model nested in a multimodal one.
      job_.use_cache = flag_or("use_cache", false, "");
    } else {
      job_.use_cache = flag_or("use_cache", job_.model.use_cache, "from the config");
    }
    if (job_.transformers >= transformers_since::kHubKernels && job_.model.rotary_dim > 0) {
      value<std::int64_t>("use_kernels", "the rotary kernel from the Hub is not modelled");
    }
    job_.liger = value<bool>("use_liger_kernel");
    if (job_.liger && job_.task != Task::CausalLm) {
      throw Error("--use_liger_kernel patches only a causal-lm head. Leave it out for this task.");
    }
  }

  void batches() {
    constexpr std::string_view kBatch = "per_device_train_batch_size";
    constexpr std::string_view kAccumulation = "gradient_accumulation_steps";
    const auto global = settings_.get<std::int64_t>("global_batch_size");
    if (global && !settings_.has(kBatch)) {
      job_.accumulation = value<std::int64_t>(kAccumulation, "the Trainer's default");
      job_.batch = value_or<std::int64_t>(
          kBatch, std::to_string(ceil_div(*global, job_.accumulation)), "from global_batch_size");
    } else {
      job_.batch = value<std::int64_t>(kBatch, "the Trainer's default");
      job_.accumulation = value_or<std::int64_t>(
          kAccumulation, std::to_string(global ? ceil_div(*global, job_.batch) : 1),
          global ? "from global_batch_size" : "the Trainer's default");
    }
    if (global && *global != job_.batch * job_.accumulation) {
      throw Error(
          "--global_batch_size {} is not {} sequences times {} accumulation steps. Change one.",
          *global, job_.batch, job_.accumulation);
    }

    const std::int64_t limit = job_.model.max_positions;
    job_.length = value_or<std::int64_t>(
        "max_length", std::to_string(std::min(kUsualLength, limit)),
        limit < kUsualLength ? "the model's limit" : "not given; memory grows with it");
    const bool packed = value<bool>("packing");
    job_.padded = flag_or("padded", job_.batch > 1 && !packed,
                          packed           ? "packed sequences are full"
                          : job_.batch > 1 ? "a batch of several texts is padded, and needs a mask"
                                           : "a batch of one needs no padding");
  }

  void precision() {
    forbid_together("load_in_4bit", "load_in_8bit");
    if (value<bool>("load_in_8bit")) job_.quantisation = Quantisation::Int8;
    if (value<bool>("load_in_4bit")) {
      const bool nested = value<bool>("use_bnb_nested_quant", "bitsandbytes' default");
      job_.quantisation = nested ? Quantisation::NestedFourBit : Quantisation::FourBit;
    }
    const bool quantised = job_.quantisation != Quantisation::None;
    if (quantised) {
      job_.upcast =
          value<Upcast>("kbit_upcast", "PEFT casts the embeddings, norms and head to fp32");
    }

    enum class Loaded : std::uint8_t { Fp32, Bf16, Fp16, Auto };
    const Loaded loaded =
        is_version_5() ? value_or<Loaded>("dtype", "auto", "")
        : quantised    ? value_or<Loaded>("dtype", "fp16", "Transformers 4 with bitsandbytes")
                       : value_or<Loaded>("dtype", "fp32", "Transformers 4 loads in fp32");
    job_.dtype = loaded == Loaded::Bf16   ? DType::BFloat16
                 : loaded == Loaded::Fp16 ? DType::Float16
                                          : DType::Float32;
    if (loaded == Loaded::Auto) {
      job_.dtype = job_.model.stored_dtype.value_or(DType::Float32);
      assume("dtype", std::string(name_of(job_.dtype)),
             job_.model.stored_dtype ? "the checkpoint's own" : "the config names none");
    }

    forbid_together("bf16", "fp16");
    if (value<bool>("fp16")) job_.autocast = DType::Float16;
    if (value<bool>("bf16", settings_.has("fp16") ? "" : "no autocast"))
      job_.autocast = DType::BFloat16;
  }

  void attention() {
    const ModelConfig& model = job_.model;
    const bool has_sdpa = job_.transformers >= first_with_sdpa(model.family) &&
                          (model.family != Family::Gemma2 ||
                           job_.transformers < transformers_since::kSdpaRefusesSoftcap);
    const bool forced = settings_.has("sdpa_backend");
    job_.attention =
        model.attn_implementation.empty()
            ? value_or<Attention>("attn_implementation", has_sdpa || forced ? "sdpa" : "eager",
                                  "this Transformers' default for the model")
            : value_or<Attention>("attn_implementation", model.attn_implementation,
                                  "from the config");
    if (!forced) return;
    if (job_.attention != Attention::Sdpa) {
      throw Error("--sdpa_backend needs --attn_implementation sdpa. Leave one of them out.");
    }
    job_.sdpa_backend = value<AttentionKernel>("sdpa_backend");
  }

  void adapters() {
    job_.trainable_modules = settings_.get<Names>("trainable_modules").value_or(Names{});
    if (!settings_.has("lora_r")) {
      for (const char* name : {"lora_target_modules", "lora_dropout", "lora_modules_to_save"}) {
        if (settings_.has(name)) throw Error("--{} needs --lora_r, which turns LoRA on.", name);
      }
      if (job_.quantisation != Quantisation::None) {
        throw Error("a quantised model cannot be trained without adapters. Add --lora_r.");
      }
      return;
    }
    const Names usual = default_lora_targets(job_.model);
    if (usual.empty() && !settings_.has("lora_target_modules")) {
      throw Error(
          "PEFT has no default LoRA targets for {}. Name them, or give --lora_target_modules "
          "all-linear.",
          printable(job_.model.name));
    }
    Lora lora = {
        .rank = value<std::int64_t>("lora_r"),
        .targets = value_or<Names>("lora_target_modules", fmt::format("{}", fmt::join(usual, ",")),
                                   "PEFT's default for the model"),
        .dropout = value<double>("lora_dropout", "PEFT's default"),
        .modules_to_save = settings_.get<Names>("lora_modules_to_save").value_or(Names{}),
    };
    const std::string first = to_lower(lora.targets.front());
    if (lora.targets.size() == 1 && (first == "all-linear" || first == "all_linear"))
      lora.targets.clear();
    job_.lora = std::move(lora);
  }

  void optimizer() {
    const bool trainer = job_.loop == Loop::Trainer;
    const bool fused = trainer && job_.transformers >= transformers_since::kFusedAdamW &&
                       job_.torch >= torch_since::kFusedAdamWDefault;
    job_.optimizer =
        value_or<Optimizer>("optim", fused ? "adamw_torch_fused" : "adamw_torch",
                            trainer ? "the Trainer's default" : "torch.optim.AdamW's default");
    // The Trainer of Transformers 5 logs the norm even when it does not clip.
    job_.measures_grad_norm = value<double>("max_grad_norm") > 0 || (trainer && is_version_5());
  }

  void card() {
    job_.alloc_conf = settings_.get<std::string>("alloc_conf").value_or("");
    if (const auto assumed = settle_outside_memory(settings_, 1, job_.device)) {
      job_.assumptions.push_back(*assumed);
    }
  }

  const Settings& settings_;
  Job& job_;
};

}  // namespace

std::optional<Assumption> settle_outside_memory(const Settings& settings, int ranks, Device& card) {
  ByteRange& outside = card.outside;
  if (const auto given = settings.get<Bytes>("outside_memory")) {
    outside = {*given, *given, *given};
    return std::nullopt;
  }
  if (ranks > 1) {
    outside = {outside.low + kNcclMemory.low, outside.typical + kNcclMemory.typical,
               outside.high + kNcclMemory.high};
  }
  return Assumption{
      "outside_memory", format_bytes(outside.typical),
      fmt::format("the CUDA context{}: {} to {} on this card", ranks > 1 ? " and NCCL" : "",
                  format_bytes(outside.low), format_bytes(outside.high))};
}

Job resolve_job(const Settings& settings, ModelConfig model, Device device) {
  Job job{.model = std::move(model), .device = std::move(device)};
  Resolver(settings, job).run();
  for (std::string& warning : foreseeable_failures(job)) job.warnings.push_back(std::move(warning));
  return job;
}

}  // namespace dryfit
