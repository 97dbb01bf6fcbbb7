#include "job/resolve_splitting.h"

#include <algorithm>

#include "core/checked.h"
#include "core/error.h"
#include "core/text.h"
#include "job/releases.h"

namespace dryfit {
namespace {

// The setting that asks for a split, with what the job's report says of it.
class Asked {
 public:
  Asked(Defaults& defaults, SettingKey key)
      : spelling(defaults.settings.spelling(key)), key_(key.name()), job_(defaults.job) {}

  void fails(bool applies, std::string_view why) const {
    if (!applies) return;
    job_.diagnostics.push_back(
        {Code::EngineRefuses, Severity::Failure, key_, fmt::format("{} {}", spelling, why)});
  }
  void unchecked(bool applies, std::string_view with) const {
    if (!applies) return;
    job_.diagnostics.push_back(unsure(
        Code::NotModelled, key_, fmt::format("{} is not modelled exactly {}.", spelling, with)));
  }

  const std::string spelling;

 private:
  std::string key_;
  Job& job_;
};

SettingKey tensor_key(const Settings& settings) {
  return settings.get<std::int64_t>("autotp_size") > 1 ? SettingKey("autotp_size")
                                                       : SettingKey("tp_size");
}

// Whether its tp_plan is the usual one, which needs a matrix for each projection.
bool has_plain_blocks(const ModelConfig& model) {
  return is_decoder_only(model.family) && model.family != Family::Phi3 &&
         model.family != Family::Gpt2 && !model.has_experts && !model.has_vision_tower;
}

bool reaches_beyond_blocks(const Lora& lora) {
  return !lora.modules_to_save.empty() || !lora.parameters.empty() ||
         std::ranges::any_of(lora.targets,
                             [](const std::string& name) { return !name.ends_with("_proj"); });
}

Splitting::Layers split_of_layers(Defaults& defaults) {
  Job& job = defaults.job;
  const Settings& settings = defaults.settings;
  const std::int64_t size = job.parallel.split.tensor;
  if (size == 1) return Splitting::Layers::Whole;
  // Accelerator._prepare_tp splits nothing itself.
  if (tensor_key(settings) == "tp_size" && !settings.is_flag("tp_size")) {
    const std::string problem =
        fmt::format("{} splits only a model that was loaded with DistributedConfig(tp_size={})",
                    settings.spelling("tp_size"), size);
    if (job.framework == Framework::Trl) {
      job.diagnostics.push_back(note(
          Code::UpperBound,
          fmt::format("{}, and TRL does not load it so. If your script does, give --tp_size {}.",
                      problem, size)));
      return Splitting::Layers::Whole;
    }
    job.diagnostics.push_back(unsure(Code::NotModelled, "tp_size",
                                     problem + ". It is planned as if the script did that."));
  }
  return has_plain_blocks(job.model) && job.model.kv_heads % size == 0
             ? Splitting::Layers::ByHeads
             : Splitting::Layers::Gathered;
}

// ParallelismConfig._validate_accelerator.
void check_mesh(Defaults& defaults) {
  const Parallelism& parallel = defaults.job.parallel;
  const auto given = defaults.settings.get<std::int64_t>("dp_shard_size");
  const std::int64_t left =
      parallel.data_ranks() / defaults.value<std::int64_t>("dp_replicate_size");
  if (!given && !defaults.settings.has("dp_replicate_size")) return;
  const Asked mesh(defaults, given ? SettingKey("dp_shard_size") : SettingKey("dp_replicate_size"));
  const Fsdp* fsdp = parallel.as<Fsdp>();
  const bool is_empty = left == parallel.ranks && given == 1 && fsdp == nullptr;
  if (given && given != left && !is_empty) {
    const std::string text = fmt::format(
        "Accelerate refuses sizes whose product is not the {} devices. dp_shard_size is {}, and is "
        "planned as {}.",
        parallel.ranks, *given, left);
    defaults.job.diagnostics.push_back(unsure(Code::EngineRefuses, "dp_shard_size", text));
  }
  if (fsdp == nullptr || !fsdp->casts) return;
  mesh.fails(fsdp->version == 1, "needs FSDP2. Give --fsdp_version 2.");
  mesh.fails(left == 1 && parallel.split.context == 1,
             "leaves FSDP nothing to shard over, which Accelerate refuses.");
  mesh.fails(left == 1 && parallel.split.context > 1 && parallel.data_ranks() > 1,
             "makes copies with no sharding, which Accelerate refuses beside cp_size.");
}

void check_shared_sequences(Defaults& defaults, const Asked& asked) {
  const Job& job = defaults.job;
  const Method method = job.objective.method;
  if (method != Method::Sft) {
    throw Error("{} cuts sequences, which TRL's {} trainer cannot do: only SFT can. Make it 1.",
                asked.spelling, title_of(method));
  }
  if (job.task != Task::CausalLm || !job.model.decoder_only || job.images.count > 0) {
    throw Error(
        "{} is modelled for causal language models on text. Make it 1, or use `dryfit run`.",
        asked.spelling);
  }
  const std::int64_t multiple = length_multiple(job.parallel.split);
  const bool is_even =
      (job.varied_lengths ? defaults.value<std::int64_t>("pad_to_multiple_of") : job.length) %
          multiple ==
      0;
  asked.fails(!is_even,
              fmt::format("needs lengths that are multiples of {0}. Set pad_to_multiple_of to {0}.",
                          multiple));
  asked.fails(job.model.has_hybrid_layers, "is refused for a model with recurrent layers.");
  asked.unchecked(job.model.has_vision_tower || job.model.positions == Positions::Table,
                  "for a model with a vision tower or a table of positions");
  asked.unchecked(job.loss == Loss::Cut || job.kernels.activation_offloading,
                  "with cut cross-entropy or offloaded activations");
  asked.unchecked(job.model.latent_width > 0, "with latent attention");
  asked.unchecked(job.transformers < transformers_since::kVersion5, "before Transformers 5");
  asked.unchecked(job.evaluation && job.evaluation->kept != Evaluation::Kept::Loss,
                  "with compute_metrics");
}

void check_ring(Defaults& defaults) {
  const Job& job = defaults.job;
  const Asked asked(defaults, "cp_size");
  check_shared_sequences(defaults, asked);
  const Fsdp* fsdp = job.parallel.as<Fsdp>();
  if (fsdp == nullptr || fsdp->version != 2) {
    throw Error(
        "{} needs FSDP2. Give --fsdp full_shard --fsdp_version 2, or with DeepSpeed --sp_size.",
        asked.spelling);
  }
  if (job.attention != Attention::Sdpa) {
    throw Error(
        "{} needs SDPA, and the Trainer refuses any other attention. Give --attn_implementation "
        "sdpa.",
        asked.spelling);
  }
  asked.fails(std::ranges::count(job.model.sliding_layers, true) > 0,
              "is refused for a model with a sliding window. Use DeepSpeed's sp_size.");
  asked.fails(job.framework == Framework::Trl && defaults.value<bool>("packing"),
              "is refused by TRL beside packing. Turn packing off.");
  const bool by_flash_or_cudnn =
      is_half(job.autocast.value_or(job.dtype)) && job.device.capability >= 80 &&
      job.sdpa_backend != AttentionKernel::Math && job.sdpa_backend != AttentionKernel::Efficient;
  asked.unchecked(!by_flash_or_cudnn, "where SDPA has neither its flash nor its cuDNN kernel");
}

// UlyssesSPAttentionHF.
void check_ulysses(Defaults& defaults) {
  const Job& job = defaults.job;
  const Asked asked(defaults, "sp_size");
  check_shared_sequences(defaults, asked);
  if (job.parallel.as<Zero>() == nullptr)
    throw Error("{} needs DeepSpeed. Give --zero_stage 3, or with FSDP2 --cp_size.",
                asked.spelling);
  if (job.attention == Attention::Eager) {
    throw Error(
        "{} is refused with eager attention. Give --attn_implementation sdpa or flash_attention_2.",
        asked.spelling);
  }
  const std::int64_t size = job.parallel.split.ulysses;
  const ModelConfig& model = job.model;
  if (model.kv_heads <= 0 || model.heads % size != 0 ||
      (model.kv_heads % size != 0 && size % model.kv_heads != 0)) {
    throw Error(
        "{} is {}, among which {} heads with {} of keys cannot be shared. Give a size that divides "
        "both.",
        asked.spelling, size, model.heads, model.kv_heads);
  }
  if (const auto wrapped = defaults.settings.get<std::string>("sp_attn_implementation")) {
    const bool is_flash = wrapped->find("flash") != std::string::npos;
    asked.fails(
        is_flash != (job.attention == Attention::FlashAttention2),
        fmt::format("is refused unless attn_implementation is {}, as sp_attn_implementation is.",
                    printable(*wrapped)));
  }
}

void check_tensor_parallelism(Defaults& defaults) {
  const Job& job = defaults.job;
  const Splitting& split = job.parallel.split;
  const SettingKey key = tensor_key(defaults.settings);
  const Asked asked(defaults, key);
  const Zero* zero = job.parallel.as<Zero>();
  if (zero != nullptr && key == "tp_size")
    throw Error("{} does not go with DeepSpeed. Give --autotp_size.", asked.spelling);
  if (split.layers == Splitting::Layers::Whole)
    return asked.fails(job.parallel.as<Fsdp>() == nullptr,
                       "is refused for a model that was loaded whole.");
  if (job.quantisation != Quantisation::None)
    throw Error("{} is not modelled for quantised weights. Make it 1, or use `dryfit run`.",
                asked.spelling);
  const bool is_usual = has_plain_blocks(job.model);
  asked.fails(is_usual && split.layers != Splitting::Layers::ByHeads && zero == nullptr,
              fmt::format("does not divide the model's {} heads of keys.", job.model.kv_heads));
  asked.unchecked(
      split.layers != Splitting::Layers::ByHeads,
      "for this model: its blocks' linear layers are split, and its activations counted whole");
  asked.unchecked(job.task != Task::CausalLm || job.objective.method != Method::Sft,
                  "but for SFT of a causal language model");
  asked.unchecked(
      job.lora && (zero != nullptr || job.lora->dora || reaches_beyond_blocks(*job.lora)),
      "with these adapters");
  const bool has_checked_loss =
      job.loss == Loss::Whole || (job.loss == Loss::Tiled && zero == nullptr);
  asked.unchecked(job.liger || !has_checked_loss || job.applied.chunked_loss,
                  "with this fused or chunked loss");
  asked.unchecked(defaults.value<std::int64_t>("dp_replicate_size") > 1,
                  "beside dp_replicate_size");
  asked.unchecked(job.optimizer != Optimizer::AdamW && job.optimizer != Optimizer::FusedAdamW,
                  "with this optimizer");
  asked.unchecked(split.of_sequence() > 1, "beside cp_size or sp_size");
  asked.unchecked(job.transformers != kPinnedTransformers,
                  fmt::format("but in Transformers {}", kPinnedTransformers.text()));
  asked.unchecked(job.model.tied_embeddings && job.parallel.as<Fsdp>() != nullptr,
                  "with a tied head under FSDP, which gathers it twice");
  if (zero == nullptr) return;
  asked.unchecked(zero->stage == 3, "in ZeRO's stage 3");
  asked.unchecked(job.model.tied_embeddings, "with a tied head, whose loss DeepSpeed splits too");
}

}  // namespace

void resolve_splitting(Defaults& defaults) {
  Job& job = defaults.job;
  const Settings& settings = defaults.settings;
  Splitting& split = job.parallel.split;
  split.context = defaults.value<std::int64_t>("cp_size");
  split.ulysses = defaults.value<std::int64_t>("sp_size");
  split.tensor = std::max(defaults.value<std::int64_t>("tp_size"),
                          defaults.value<std::int64_t>("autotp_size"));
  split.ring_all_to_all = defaults.value<std::int64_t>("cp_comm_strategy") != 0;
  if (split.context > 1 && split.ulysses > 1) {
    throw Error("{} and {} contradict each other. Give one of them.", settings.spelling("cp_size"),
                settings.spelling("sp_size"));
  }
  const std::int64_t group =
      checked_mul(split.ranks(), defaults.value<std::int64_t>("dp_replicate_size"));
  if (job.parallel.ranks % group != 0) {
    throw Error(
        "The sizes of context, sequence and tensor parallelism and of the replicas need a multiple "
        "of {0} devices, not {1}. Give --gpu {0}x{2}.",
        group, job.parallel.ranks, job.device.id);
  }
  if (split.ranks() > 1 && (is_compiled_by_xla(job) || job.device.runtime == Runtime::Gaudi)) {
    throw Error(
        "Context, sequence and tensor parallelism are modelled for PyTorch on GPUs. Make their "
        "sizes 1.");
  }
  split.layers = split_of_layers(defaults);
}

void check_splitting(Defaults& defaults) {
  const Job& job = defaults.job;
  const Splitting& split = job.parallel.split;
  if (split.context > 1) check_ring(defaults);
  if (split.ulysses > 1) check_ulysses(defaults);
  if (split.tensor > 1) check_tensor_parallelism(defaults);
  check_mesh(defaults);
  if (split.ranks() == 1) return;
  const Asked asked(defaults, split.context > 1   ? SettingKey("cp_size")
                              : split.ulysses > 1 ? SettingKey("sp_size")
                                                  : tensor_key(defaults.settings));
  asked.unchecked(!job.uses_trainer(), "outside the Trainer and TRL");
}

}  // namespace dryfit
