#pragma once

// Several devices.

#include "job/rows/limits.h"

namespace dryfit::setting_table {

// clang-format off
inline constexpr Setting kEngineRows[] = {
  {.name = "num_processes", .type = Integer, .help = "devices in all, where --gpu gives no number", .fallback = "1", .least = 1, .most = 65536},
  {.name = "num_nodes", .type = Integer, .help = "machines among which they are shared", .fallback = "(one for every 8 devices)", .least = 1, .most = 65536},
  {.name = "rank", .type = Integer, .help = "the device to plan; they differ under ZeRO 1 and 2, and with cp_size", .fallback = "(the fullest)", .most = 65535},
  {.name = "ddp", .type = Boolean, .help = "wrap the model in DDP even on one device", .fallback = "false"},
  {.name = "gradient_as_bucket_view", .type = Boolean, .help = "DDP keeps a reduced gradient only in its bucket", .fallback = "false"},
  {.name = "ddp_find_unused_parameters", .type = Boolean, .help = "DDP looks for them, and returns a copy of the logits", .fallback = "(true in the Trainer, unless a model with no adapters is checkpointed)"},
  {.name = "no_sync", .type = Boolean, .help = "DDP and FSDP reduce only in a step's last micro-batch, and hold whole gradients until then; the opposite of Accelerate's sync_each_batch", .fallback = "(true, but for a plain loop)"},
  {.name = "deepspeed", .type = Text, .help = "DeepSpeed's JSON config, as a file or as text, which gives the settings below"},
  {.name = "zero_stage", .type = Integer, .help = "turns DeepSpeed on", .most = 3},
  {.name = "offload_optimizer", .type = Choice, .help = "where ZeRO keeps the optimizer's state", .fallback = "none", .aliases = "offload_optimizer_device", .choices = "none=false cpu=true"},
  {.name = "offload_param", .type = Choice, .help = "where stage 3 keeps the weights", .fallback = "none", .aliases = "offload_param_device", .choices = "none=false cpu=true"},
  {.name = "pin_optimizer", .type = Boolean, .help = "the offloaded optimizer's buffers are in pinned memory", .fallback = "(true from DeepSpeed 0.19)"},
  {.name = "pin_param", .type = Boolean, .help = "likewise the offloaded weights", .fallback = "(likewise)"},
  {.name = "deepspeed_optimizer", .type = Boolean, .help = "the config names an Adam of DeepSpeed's, which replaces --optim", .fallback = "false"},
  {.name = "overlap_comm", .type = Boolean, .help = "reduce while backward goes on, which doubles the bucket of stages 1 and 2", .fallback = "(true in stage 3)"},
  {.name = "contiguous_gradients", .type = Boolean, .help = "copy gradients into a bucket", .fallback = "true"},
  {.name = "reduce_scatter", .type = Boolean, .help = "as in DeepSpeed", .fallback = "true"},
  {.name = "grad_accum_dtype", .type = Choice, .help = "what gradients are summed in", .fallback = "model", .choices = "model=bf16=bfloat16=fp16=float16 fp32=float32"},
  {.name = "communication_data_type", .type = Choice, .help = "what gradients are reduced in", .fallback = "(the model's)", .choices = "fp32=float32 bf16=bfloat16=bfp16 fp16=float16"},
  {.name = "seq_parallel_communication_data_type", .type = Choice, .help = "the same with sp_size, in stage 3", .fallback = "fp32", .choices = "fp32=float32 bf16=bfloat16=bfp16 fp16=float16"},
  {.name = "reduce_bucket_size", .type = Count, .help = "in elements, as are the sizes below; or auto", .fallback = "5e8", .least = 1, .most = kMostElements},
  {.name = "stage3_prefetch_bucket_size", .type = Count, .help = "weights gathered ahead; or auto", .fallback = "5e7", .most = kMostElements},
  {.name = "stage3_param_persistence_threshold", .type = Count, .help = "tensors up to this stay gathered; or auto", .fallback = "1e5", .most = kMostElements},
  {.name = "stage3_max_live_parameters", .type = Integer, .help = "gathered weights at which prefetching stops", .fallback = "1e9", .most = kMostElements},
  {.name = "stage3_max_reuse_distance", .type = Integer, .help = "a weight that is needed again within this stays gathered", .fallback = "1e9", .most = kMostElements},
  {.name = "sub_group_size", .type = Integer, .help = "what stage 3's optimizer takes at a time", .fallback = "1e9", .most = kMostElements},
  {.name = "fsdp", .type = List, .help = "turns FSDP on: full_shard, shard_grad_op, hybrid_shard, hybrid_shard_zero2 or no_shard, and perhaps offload and auto_wrap"},
  {.name = "fsdp_config", .type = Text, .help = "the Trainer's JSON, as a file or as text, of the settings below"},
  {.name = "fsdp_version", .type = Integer, .help = "1 or 2", .fallback = "(2 from Transformers 5.10)", .least = 1, .most = 2},
  {.name = "fsdp_auto_wrap_policy", .type = Choice, .help = "a unit for each block, or one for the model", .fallback = "transformer_based_wrap", .choices = "transformer_based_wrap no_wrap"},
  {.name = "fsdp_wrap_embeddings", .type = Boolean, .help = "under FSDP2 the embedding and the head are units of their own, not part of the root", .fallback = "(true from Transformers 5.10)"},
  {.name = "fsdp_extra_units", .type = List, .help = "further units of a hand-written FSDP2: embedding and head, where they are not tied, and adapters"},
  {.name = "fsdp_reshard_root", .type = Boolean, .help = "FSDP2 frees the root unit's weights after forward too", .fallback = "false"},
  {.name = "fsdp_backward_prefetch", .type = Choice, .help = "when FSDP1 gathers the next unit in backward", .fallback = "backward_pre", .choices = "backward_pre backward_post no_prefetch"},
  {.name = "fsdp_forward_prefetch", .type = Boolean, .help = "FSDP1 gathers a unit ahead in forward", .fallback = "false"},
  {.name = "fsdp_offload_params", .type = Boolean, .help = "keep shards, gradients and the optimizer on the host", .fallback = "false"},
  {.name = "fsdp_cpu_ram_efficient_loading", .type = Boolean, .help = "one rank a machine loads the weights", .fallback = "false"},
  {.name = "fsdp_reduce_dtype", .type = Choice, .help = "what gradients are reduced in, as in a mixed precision policy", .fallback = "(that of --bf16 or --fp16)", .aliases = "reduce_dtype", .choices = "fp32=float32 bf16=bfloat16 fp16=float16"},
  {.name = "fsdp_autocast", .type = Boolean, .help = "the forward pass runs under autocast, beside FSDP's cast of the weights", .fallback = "(true, but for the Trainer's FSDP2 from Transformers 5.10)"},
  {.name = "fsdp_upcast", .type = Boolean, .help = "under mixed precision, the shards that are trained are kept in fp32, as by Accelerate", .fallback = "true"},
  {.name = "bnb_4bit_quant_storage", .type = Choice, .help = "what 4-bit weights are packed into; to be sharded, the model's dtype", .fallback = "(the model's dtype when sharded)", .choices = "fp32=float32 bf16=bfloat16 fp16=float16 uint8"},
  {.name = "cp_size", .type = Integer, .help = "devices that share each sequence by ring attention, under FSDP2", .fallback = "1", .aliases = "context_parallel_size", .least = 1, .most = 65536},
  {.name = "cp_comm_strategy", .type = Choice, .help = "how keys and values go round", .fallback = "allgather", .choices = "allgather alltoall"},
  {.name = "sp_size", .type = Integer, .help = "devices that share each sequence by DeepSpeed's Ulysses", .fallback = "1", .aliases = "sequence_parallel_size", .least = 1, .most = 65536},
  {.name = "sp_attn_implementation", .type = Text, .help = "the attention that Ulysses wraps, which must be the model's", .fallback = "(the model's)"},
  {.name = "tp_size", .type = Integer, .help = "devices that share each layer, by Transformers' tensor parallelism", .fallback = "1", .aliases = "tensor_parallel_size", .least = 1, .most = 65536},
  {.name = "autotp_size", .type = Integer, .help = "the same by DeepSpeed's AutoTP; 0 and 1 are off", .fallback = "0", .most = 65536},
  {.name = "dp_shard_size", .type = Integer, .help = "devices with different batches that share the weights", .fallback = "(all that the other sizes leave)", .least = 1, .most = 65536},
  {.name = "dp_replicate_size", .type = Integer, .help = "groups of those, each with a copy of the weights", .fallback = "1", .least = 1, .most = 65536},
};
// clang-format on

}  // namespace dryfit::setting_table
