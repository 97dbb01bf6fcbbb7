#pragma once

// Random jobs for property tests.

#include <rapidcheck.h>

#include "core/text.h"
#include "input/flags.h"
#include "input/model_catalog.h"
#include "job/resolve.h"

namespace dryfit {

inline std::string one_of(const Names& choices) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::elementOf(choices)) + ' ';
}

// A hand-written one from the catalog, cut to two layers.
inline ModelConfig any_model() {
  static const auto kModels = [] {
    std::array<std::vector<ModelConfig>, 2> by_kind;
    for (const CatalogEntry& entry : catalog_entries()) {
      if (!entry.config.program && !entry.config.quantised)
        by_kind.at(entry.config.decoder_only ? 1 : 0).push_back(entry.config);
    }
    return by_kind;
  }();
  const std::vector<ModelConfig>& models = kModels.at(*rc::gen::arbitrary<bool>() ? 1 : 0);
  ModelConfig model =
      models[*rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, models.size()))];
  model.sliding_layers.resize(model.layers = 2);
  model.decoder.layers = std::min<std::int64_t>(model.decoder.layers, 2);
  return model;
}

inline std::string any_loop(const ModelConfig& model) {
  Names loops = {"", "", "--do_eval --eval_samples 40"};
  if (model.task != Task::Embedding) {
    loops.insert(loops.end(),
                 {"--framework plain", "--keep_outputs next-step", "--framework lightning"});
  }
  if (model.task == Task::CausalLm) {
    loops.insert(loops.end(),
                 {"--use_liger_kernel", "--task qa", "--task seq-cls", "--framework trl",
                  "--loss_type chunked_nll", "--mini_batch_size 2"});
  }
  return one_of(loops);
}

// Its settings are each valid.
inline Job any_job(const Names& batches = {"1", "3"},
                   const Names& lengths = {"2", "77", "2048", "5000"}) {
  const ModelConfig model = any_model();
  const std::string strategy =
      *rc::gen::arbitrary<bool>()
          ? ""
          : one_of({"--ddp", "--zero_stage 1", "--zero_stage 2 --overlap_comm", "--zero_stage 3",
                    "--zero_stage 2 --offload_optimizer cpu", "--fsdp full_shard --fsdp_version 1",
                    "--fsdp full_shard --fsdp_version 2"});
  const std::string lora = "--lora_r 8 --lora_target_modules all-linear ";
  const std::string flags =
      "--batch_size " + one_of(batches) + "--max_length " + one_of(lengths) +
      "--gradient_accumulation_steps " + one_of({"1", "2", "1000"}) + "--optim " +
      one_of(find_setting("optim").choice_names()) + "--attn_implementation " +
      one_of({"eager", "sdpa", has_position_bias(model) ? "eager" : "flash_attention_2"}) +
      "--transformers_version " + one_of({"5", "5.8", "4", "4.48", "4.31"}) + "--dtype " +
      one_of({"bf16", "fp32"}) + one_of({"", "--bf16", "--fp16"}) + one_of({"", "--packing"}) +
      any_loop(model) + strategy +
      one_of({"", "--gradient_checkpointing", "--gradient_checkpointing --use_reentrant"}) +
      one_of({"", "--alloc_conf expandable_segments:True"}) +
      one_of({"", lora, lora + "--lora_dropout 0.1 --load_in_4bit",
              strategy.empty() ? lora + "--load_in_8bit" : ""});
  const Hardware hardware =
      parse_hardware((strategy.empty() ? "" : "4x") + one_of({"t4", "rtx4090", "h100", "2GB"}));
  RC_LOG() << model.name << " --gpu " << hardware.device.id << ' ' << flags;
  return resolve_job(parse_flags(split(flags, " ")), model, hardware.device, hardware.count);
}

}  // namespace dryfit
