#pragma once

// Several devices.

#include "job/rows/limits.h"

namespace dryfit::setting_table {

// clang-format off
inline constexpr Setting kEngineRows[] = {
  {.name = "num_processes", .type = Integer, .help = "devices in all, where --gpu gives no number", .fallback = "1", .least = 1, .most = 65536,
   .keys = "accelerate:num_processes"},
  {.name = "num_nodes", .type = Integer, .help = "machines among which they are shared", .fallback = "(one for every 8 devices)", .least = 1, .most = 65536,
   .keys = "accelerate:num_machines donut:num_nodes"},
  {.name = "rank", .type = Integer, .help = "the device to plan; they differ under ZeRO 1 and 2", .fallback = "(the fullest)", .most = 65535},
  {.name = "ddp", .type = Boolean, .help = "wrap the model in DDP even on one device", .fallback = "false"},
  {.name = "deepspeed", .type = Text, .help = "DeepSpeed's JSON config, as a file or as text, which gives the settings below",
   .keys = "trainer accelerate:deepspeed_config_file"},
  {.name = "zero_stage", .type = Integer, .help = "turns DeepSpeed on", .most = 3,
   .keys = "deepspeed:zero_optimization.stage accelerate:zero_stage"},
  {.name = "offload_optimizer", .type = Choice, .help = "where ZeRO keeps the optimizer's state", .fallback = "none", .aliases = "offload_optimizer_device", .choices = "none=false cpu=true",
   .keys = "deepspeed:zero_optimization.offload_optimizer.device deepspeed:zero_optimization.cpu_offload accelerate:offload_optimizer_device"},
  {.name = "offload_param", .type = Choice, .help = "where stage 3 keeps the weights", .fallback = "none", .aliases = "offload_param_device", .choices = "none=false cpu=true",
   .keys = "deepspeed:zero_optimization.offload_param.device deepspeed:zero_optimization.cpu_offload_param accelerate:offload_param_device"},
  {.name = "pin_optimizer", .type = Boolean, .help = "the offloaded optimizer's buffers are in pinned memory", .fallback = "(true from DeepSpeed 0.19)",
   .keys = "deepspeed:zero_optimization.offload_optimizer.pin_memory deepspeed:zero_optimization.cpu_offload_use_pin_memory"},
  {.name = "pin_param", .type = Boolean, .help = "likewise the offloaded weights", .fallback = "(likewise)",
   .keys = "deepspeed:zero_optimization.offload_param.pin_memory"},
  {.name = "deepspeed_optimizer", .type = Boolean, .help = "the config names an Adam of DeepSpeed's, which replaces --optim", .fallback = "false"},
  {.name = "overlap_comm", .type = Boolean, .help = "reduce while backward goes on, which doubles the bucket of stages 1 and 2", .fallback = "(true in stage 3)",
   .keys = "deepspeed:zero_optimization.overlap_comm"},
  {.name = "contiguous_gradients", .type = Boolean, .help = "copy gradients into a bucket", .fallback = "true",
   .keys = "deepspeed:zero_optimization.contiguous_gradients"},
  {.name = "reduce_scatter", .type = Boolean, .help = "as in DeepSpeed", .fallback = "true",
   .keys = "deepspeed:zero_optimization.reduce_scatter"},
  {.name = "grad_accum_dtype", .type = Choice, .help = "what gradients are summed in", .fallback = "model", .choices = "model=bf16=bfloat16=fp16=float16 fp32=float32",
   .keys = "deepspeed:data_types.grad_accum_dtype"},
  {.name = "reduce_bucket_size", .type = Count, .help = "in elements, as are the sizes below; or auto", .fallback = "5e8", .least = 1, .most = kMostElements,
   .keys = "deepspeed:zero_optimization.reduce_bucket_size"},
  {.name = "stage3_prefetch_bucket_size", .type = Count, .help = "weights gathered ahead; or auto", .fallback = "5e7", .most = kMostElements,
   .keys = "deepspeed:zero_optimization.stage3_prefetch_bucket_size deepspeed:zero_optimization.prefetch_bucket_size"},
  {.name = "stage3_param_persistence_threshold", .type = Count, .help = "tensors up to this stay gathered; or auto", .fallback = "1e5", .most = kMostElements,
   .keys = "deepspeed:zero_optimization.stage3_param_persistence_threshold deepspeed:zero_optimization.param_persistence_threshold"},
  {.name = "stage3_max_live_parameters", .type = Integer, .help = "gathered weights at which prefetching stops", .fallback = "1e9", .most = kMostElements,
   .keys = "deepspeed:zero_optimization.stage3_max_live_parameters deepspeed:zero_optimization.max_live_parameters"},
  {.name = "stage3_max_reuse_distance", .type = Integer, .help = "a weight that is needed again within this stays gathered", .fallback = "1e9", .most = kMostElements,
   .keys = "deepspeed:zero_optimization.stage3_max_reuse_distance deepspeed:zero_optimization.max_reuse_distance"},
  {.name = "sub_group_size", .type = Integer, .help = "what stage 3's optimizer takes at a time", .fallback = "1e9", .most = kMostElements,
   .keys = "deepspeed:zero_optimization.sub_group_size"},
  {.name = "fsdp", .type = List, .help = "turns FSDP on: full_shard, shard_grad_op, hybrid_shard, hybrid_shard_zero2 or no_shard, and perhaps offload and auto_wrap"},
  {.name = "fsdp_config", .type = Text, .help = "the Trainer's JSON, as a file or as text, of the settings below",
   .keys = "trainer"},
  {.name = "fsdp_version", .type = Integer, .help = "1 or 2", .fallback = "(2 from Transformers 5.10)", .least = 1, .most = 2,
   .keys = "fsdp:version"},
  {.name = "fsdp_auto_wrap_policy", .type = Choice, .help = "a unit for each block, or one for the model", .fallback = "transformer_based_wrap", .choices = "transformer_based_wrap no_wrap",
   .keys = "fsdp:auto_wrap_policy"},
  {.name = "fsdp_wrap_embeddings", .type = Boolean, .help = "under FSDP2 the embedding and the head are units of their own, not part of the root", .fallback = "(true from Transformers 5.10)"},
  {.name = "fsdp_backward_prefetch", .type = Choice, .help = "when FSDP1 gathers the next unit in backward", .fallback = "backward_pre", .choices = "backward_pre backward_post no_prefetch",
   .keys = "fsdp:backward_prefetch fsdp:backward_prefetch_policy"},
  {.name = "fsdp_forward_prefetch", .type = Boolean, .help = "FSDP1 gathers a unit ahead in forward", .fallback = "false",
   .keys = "fsdp:forward_prefetch"},
  {.name = "fsdp_offload_params", .type = Boolean, .help = "keep shards, gradients and the optimizer on the host", .fallback = "false",
   .keys = "fsdp:cpu_offload fsdp:offload_params torchtune:fsdp_cpu_offload torchtune:fsdp.cpu_offload"},
  {.name = "fsdp_cpu_ram_efficient_loading", .type = Boolean, .help = "one rank a machine loads the weights", .fallback = "false",
   .keys = "fsdp:cpu_ram_efficient_loading"},
};
// clang-format on

}  // namespace dryfit::setting_table
