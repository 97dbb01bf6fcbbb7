#include "job/failures.h"

#include <fmt/format.h>

#include <algorithm>

#include "job/peft_rules.h"
#include "job/releases.h"

namespace dryfit {
namespace {

bool adapts_bare_parameters(const Job& job, const Lora& lora) {
  const auto is_target = [&](const ConvertedTarget& one) {
    return lora.targets.empty() || std::ranges::any_of(lora.targets, [&](const std::string& name) {
             return has_ending(name, one.layer);
           });
  };
  return !lora.parameters.empty() || std::ranges::any_of(converted_targets(job), is_target);
}

}  // namespace

Diagnostics foreseeable_failures(const Job& job) {
  Diagnostics found;
  const auto fails = [&](Code code, std::string why) {
    found.push_back(failure(code, std::move(why)));
  };
  const std::string& card = job.device.name;
  const bool before_ampere = job.device.capability < 80;
  const DType unquantised = job.upcast == Upcast::All ? DType::Float32 : job.dtype;

  if (before_ampere && (job.autocast == DType::BFloat16 || job.dtype == DType::BFloat16)) {
    fails(Code::NoBf16,
          fmt::format("The {} has no bf16 hardware: bf16 is refused or slowly emulated. Use {}.",
                      card,
                      job.autocast == DType::BFloat16 ? "--fp16"
                                                      : "--dtype fp16 with LoRA, or --dtype fp32"));
  }
  if (job.attention == Attention::FlashAttention2) {
    if (before_ampere) {
      fails(Code::FlashOnOldCard,
            fmt::format("FlashAttention-2 does not run on the {}. Use --attn_implementation sdpa.",
                        card));
    }
    if (job.dtype == DType::Float32 && !job.autocast) {
      fails(Code::FlashInFp32,
            "FlashAttention-2 does not take fp32. Add --bf16, or load in 16 bits.");
    }
  }
  if (job.attention == Attention::Sdpa && job.model.family == Family::Gemma2 &&
      job.transformers >= transformers_since::kSdpaRefusesSoftcap) {
    fails(Code::SdpaRefused,
          fmt::format("Transformers {} refuses SDPA for Gemma 2. Use eager or flash_attention_2.",
                      job.transformers.text()));
  }
  if (job.hybrid_kernels && job.device.runtime != Runtime::Cuda &&
      job.device.runtime != Runtime::Rocm) {
    fails(Code::HybridKernelsRefused,
          fmt::format("The fused kernels of hybrid layers do not run on the {}. Leave out "
                      "--hybrid_kernels.",
                      card));
  }
  const bool trains_own_weights = !job.lora || !job.lora->modules_to_save.empty() ||
                                  !job.trainable_modules.empty() ||
                                  (!predicts_tokens(job.task) && job.task != Task::Embedding);
  if (job.autocast == DType::Float16 && is_half(unquantised) && trains_own_weights &&
      job.parallel.as<Fsdp>() == nullptr) {
    fails(Code::HalfGradients,
          fmt::format("--fp16's gradient scaler cannot unscale {} gradients. Use --dtype fp32.",
                      name_of(unquantised)));
  }
  if (job.parallel.as<Fsdp>() != nullptr && job.parallel.ranks == 1) {
    fails(Code::FsdpOnOneDevice,
          "FSDP on one device shards nothing, and needs a launcher such as torchrun. For several, "
          "give --gpu 8xNAME.");
  }
  if (job.parallel.as<Zero>() != nullptr && job.dtype == DType::Float32 &&
      is_half(job.loaded_dtype)) {
    fails(Code::DeepSpeedInFp32,
          "Neither bf16 nor fp16 is on, so DeepSpeed is planned in fp32. Add --bf16.");
  }
  const bool ends_are_units =
      job.parallel.as<Fsdp>() != nullptr && job.parallel.as<Fsdp>()->wrap_ends;
  if (ends_are_units && job.liger && job.kernels.liger.fused_linear_cross_entropy) {
    fails(Code::LigerUnderFsdp,
          "Liger's loss may find the head still sharded under FSDP2, and fail. Use ZeRO, or leave "
          "Liger out.");
  }
  if (ends_are_units && !job.model.decoder_only) {
    fails(Code::EmbeddingUnderFsdp,
          "Accelerate may fail on this model's embedding under FSDP2. Use ZeRO.");
  }
  if (job.loss == Loss::Cut && unquantised == DType::Float32) {
    fails(Code::TechniqueRefused,
          job.upcast == Upcast::All
              ? "Cut cross-entropy needs a head in 16 bits. Give --kbit_upcast none."
              : "Cut cross-entropy needs a head in 16 bits. Give --dtype bf16.");
  }
  if (job.lora && job.lora->dora && adapts_bare_parameters(job, *job.lora)) {
    fails(Code::TechniqueRefused,
          "PEFT refuses DoRA on stacked experts and routers. Target only attention, or leave out "
          "--use_dora.");
  }
  if (!class_for(job.model, job.task)->stock) {
    fails(Code::NoHead,
          "Transformers has no head for this task on this model. You must add your own.");
  }
  if (job.task == Task::QuestionAnswering && job.quantisation != Quantisation::None) {
    fails(Code::QuantisedHead,
          "PEFT cannot train a quantised QA head. Name qa_outputs in llm_int8_skip_modules.");
  }
  if (job.task == Task::QuestionAnswering && job.lora && job.lora->targets.empty()) {
    fails(Code::AllLinearHead,
          "PEFT refuses all-linear with a QA head. Name the layers in --lora_target_modules.");
  }
  if (job.liger && job.model.model_type == "gemma3" && job.images.count == 0 &&
      job.transformers == kPinnedTransformers) {
    fails(Code::LigerWithoutImages,
          "Liger 0.8.7 fails on a multimodal Gemma 3 when a batch has no image.");
  }
  const bool has_limit =
      job.model.positions == Positions::Table || job.model.positions == Positions::Rotary;
  if (has_limit && job.target_length > job.model.decoder.max_positions) {
    fails(Code::TargetTooLong,
          fmt::format("The decoder has {} positions, fewer than the {} of a target.",
                      job.model.decoder.max_positions, job.target_length));
  }
  if (has_limit && job.task != Task::SpeechToText && job.task != Task::ImageToText &&
      job.length > job.model.max_positions) {
    fails(Code::TooLong, fmt::format("The model has {} positions, fewer than max_length {}{}.",
                                     job.model.max_positions, job.length,
                                     job.model.positions == Positions::Table
                                         ? ": its position table would be overrun"
                                         : ""));
  }
  return found;
}

}  // namespace dryfit
