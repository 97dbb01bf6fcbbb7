#include "job/settings.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

using enum Setting::Type;

constexpr double kLargestBatch = 1 << 20;
constexpr double kLongest = 1 << 24;
constexpr double kLargestRank = 1 << 16;
constexpr double kMostElements = 1e15;

// clang-format off
constexpr Setting kSettings[] = {
  {.name = "model", .type = Text, .help = "Hub id, folder, config.json or its text", .aliases = "model_name_or_path",
   .keys = "trainer axolotl:base_model donut:pretrained_model_name_or_path"},
  {.name = "recipe", .type = Repeated, .help = "a config file of DeepSpeed, Accelerate, TRL, Axolotl, LLaMA-Factory, torchtune, Donut or PEFT; repeatable"},
  {.name = "launch", .type = Text, .help = "a file that holds the launch line, which is read and never run"},
  {.name = "launch_line", .type = Text, .help = "the line itself, as one word; the same as giving it after --"},
  {.name = "gpu", .type = Text, .help = "devices, by name or size: h100, 8xA100-40GB, 8xgaudi3, tpu-v3-8, 8GB", .fallback = "(list the cards that fit)"},
  {.name = "outside_memory", .type = Size, .help = "memory in use outside PyTorch: the CUDA context, a desktop", .fallback = "(the card's usual range)"},
  {.name = "host_memory", .type = Size, .help = "the RAM of one machine, to check the job against"},
  {.name = "suggest_fix", .type = Boolean, .help = "end the text report of a job that does not fit with the best fix, which takes a search", .fallback = "true"},
  {.name = "transformers_version", .type = Release, .help = "selects defaults and behaviour", .fallback = "(the pinned one)"},
  {.name = "torch_version", .type = Release, .help = "selects attention kernels and workspaces", .fallback = "(the one of that Transformers' time)"},
  {.name = "trl_version", .type = Release, .help = "selects TRL's defaults and its loss", .fallback = "(likewise)"},
  {.name = "deepspeed_version", .type = Release, .help = "selects when ZeRO makes its buffers", .fallback = "(likewise)"},
  {.name = "task", .type = Choice, .help = "the head and its loss", .fallback = "(from the config)", .aliases = "task_type",
   .choices = "causal-lm=clm seq-cls=sequence-classification qa=question-ans=question-answering masked-lm=mlm seq2seq=seq-2-seq-lm embedding=feature-extraction image-cls=image-classification image-to-text speech-to-text"},
  {.name = "num_labels", .type = Integer, .help = "classes of a seq-cls or image-cls head", .fallback = "(from the config)", .least = 1, .most = kLongest,
   .keys = "trainer"},
  {.name = "framework", .type = Choice, .help = "whose loop and defaults apply; plain is a hand-written loop", .fallback = "(transformers; sentence-transformers for embeddings; plain with keep_outputs)",
   .choices = "transformers=trainer trl sentence-transformers keras=jax lightning plain"},
  {.name = "keep_outputs", .type = Choice, .help = "how long a hand-written loop holds the model's output", .fallback = "no",
   .choices = "no=false backward next-step"},
  {.name = "per_device_train_batch_size", .type = Integer, .help = "sequences in a micro-batch", .fallback = "8", .aliases = "batch_size micro_batch_size", .least = 1, .most = kLargestBatch,
   .keys = "trainer deepspeed:train_micro_batch_size_per_gpu torchtune:batch_size"},
  {.name = "gradient_accumulation_steps", .type = Integer, .help = "micro-batches in an optimizer step", .fallback = "1", .least = 1, .most = kLargestBatch,
   .keys = "trainer deepspeed:gradient_accumulation_steps torchtune:gradient_accumulation_steps accelerate:gradient_accumulation_steps"},
  {.name = "global_batch_size", .type = Integer, .help = "sequences in an optimizer step, on all devices; sets whichever of the two above is not given", .least = 1, .most = kLargestBatch,
   .keys = "deepspeed:train_batch_size"},
  {.name = "max_length", .type = Integer, .help = "tokens in the longest sequence", .fallback = "(the framework's; else 2048, or the model's limit if lower)", .aliases = "max_seq_length model_max_length max_source_length block_size", .least = 2, .most = kLongest,
   .keys = "trainer axolotl:sequence_len llamafactory:cutoff_len torchtune:tokenizer.max_seq_len"},
  {.name = "max_target_length", .type = Integer, .help = "tokens in the longest text that an encoder-decoder writes", .fallback = "(max_length)", .least = 2, .most = kLongest,
   .keys = "trainer"},
  {.name = "max_position_embeddings", .type = Integer, .help = "positions of a model whose script resizes their table", .fallback = "(from the config)", .least = 2, .most = kLongest},
  {.name = "image_size", .type = Text, .help = "HEIGHTxWIDTH, or one side of a square", .fallback = "(from the config)",
   .keys = "trainer donut:input_size"},
  {.name = "mini_batch_size", .type = Integer, .help = "texts embedded at a time; turns a contrastive loss's gradient cache on", .least = 1, .most = kLargestBatch,
   .keys = "trainer"},
  {.name = "num_columns", .type = Integer, .help = "texts in a sample of an embedding job: an anchor, a positive and any negatives", .fallback = "2", .least = 2, .most = 1024},
  {.name = "pooling_mode", .type = Choice, .help = "how tokens become an embedding", .fallback = "(mean; lasttoken for a decoder)", .choices = "mean cls lasttoken"},
  {.name = "padded", .type = Boolean, .help = "batches hold padding, so attention needs a mask", .fallback = "(true for a batch above 1 that is not packed)"},
  {.name = "packing", .type = Boolean, .help = "texts are joined into full sequences, with no mask between them", .fallback = "false",
   .keys = "trainer axolotl:sample_packing torchtune:dataset.packed"},
  {.name = "dtype", .type = Choice, .help = "the weights as loaded; auto is the checkpoint's own", .fallback = "(auto; fp32 in Transformers 4)", .aliases = "torch_dtype",
   .choices = "fp32=float32=torch.float32=float bf16=bfloat16=torch.bfloat16 fp16=float16=torch.float16=half auto",
   .keys = "trainer trainer:model_init_kwargs.dtype trainer:model_init_kwargs.torch_dtype torchtune:dtype"},
  {.name = "bf16", .type = Boolean, .help = "autocast to bf16", .fallback = "false",
   .keys = "trainer deepspeed:bf16.enabled deepspeed:bfloat16.enabled"},
  {.name = "fp16", .type = Boolean, .help = "autocast to fp16", .fallback = "false",
   .keys = "trainer deepspeed:fp16.enabled"},
  {.name = "attn_implementation", .type = Choice, .help = "the attention code", .fallback = "(sdpa where the model has it)",
   .choices = "eager=disabled sdpa flash_attention_2=fa2=flash2=kernels-community/flash-attn=kernels-community/flash-attn2",
   .keys = "trainer trainer:model_init_kwargs.attn_implementation llamafactory:flash_attn"},
  {.name = "sdpa_backend", .type = Choice, .help = "forces one of SDPA's kernels", .fallback = "(as PyTorch chooses)",
   .choices = "flash=flash_attention efficient=efficient_attention=mem_efficient=memory_efficient cudnn=cudnn_attention math"},
  {.name = "gradient_checkpointing", .type = Boolean, .help = "recompute each block in backward", .fallback = "false", .aliases = "activation_checkpointing",
   .keys = "trainer torchtune:enable_activation_checkpointing"},
  {.name = "use_reentrant", .type = Boolean, .help = "the kind of checkpointing", .fallback = "(false; true in Transformers 4)",
   .keys = "trainer trainer:gradient_checkpointing_kwargs.use_reentrant trainer:activation_checkpointing_kwargs.use_reentrant llamafactory:use_reentrant_gc"},
  {.name = "use_cache", .type = Boolean, .help = "build a KV cache while training", .fallback = "(false in the Trainer of Transformers 5; else the config's)",
   .keys = "trainer"},
  {.name = "use_liger_kernel", .type = Boolean, .help = "Liger's fused loss, norms, rotation and gate", .fallback = "false",
   .keys = "trainer trainer:use_liger llamafactory:enable_liger_kernel"},
  {.name = "loss_type", .type = Choice, .help = "a causal model's loss: over all logits (fused in TRL from 1.15), in checkpointed chunks, or in torchtune's eight pieces", .fallback = "(nll; chunked_nll in TRL from 1.7)",
   .choices = "nll=dft chunked_nll split_nll",
   .keys = "trainer"},
  {.name = "checkpoint_blocks", .type = Count, .help = "dryfit.apply: checkpoint the first so many blocks, or all", .fallback = "0", .most = kLargestRank},
  {.name = "offload_activations", .type = Boolean, .help = "dryfit.apply: keep what is saved for backward on the host", .fallback = "false"},
  {.name = "chunked_loss", .type = Boolean, .help = "dryfit.apply: take a causal model's loss 512 tokens at a time", .fallback = "false"},
  {.name = "use_kernels", .type = Choice, .help = "kernels from the Hub, which are not modelled", .fallback = "false", .choices = "false=no=0"},
  {.name = "optim", .type = Choice, .help = "the optimizer", .fallback = "(adamw_torch_fused; adamw_torch in older releases and plain loops)",
   .choices = "adamw_torch=adamw=adam adamw_torch_fused=adamw_apex_fused adamw_8bit=adamw_bnb_8bit paged_adamw_8bit paged_adamw_32bit adafactor sgd",
   .keys = "trainer axolotl:optimizer"},
  {.name = "optimizer_in_bwd", .type = Boolean, .help = "a hand-written loop steps each parameter, and drops its gradient, as soon as backward has it", .fallback = "false",
   .keys = "torchtune:optimizer_in_bwd"},
  {.name = "max_grad_norm", .type = Number, .help = "clip gradients to this norm; 0 does not clip", .fallback = "1.0", .most = 1e30,
   .keys = "trainer deepspeed:gradient_clipping accelerate:gradient_clipping torchtune:clip_grad_norm donut:gradient_clip_val"},
  {.name = "lora_r", .type = Integer, .help = "the rank; turns LoRA on", .aliases = "lora_rank", .least = 1, .most = kLargestRank,
   .keys = "trainer peft:r torchtune:model.lora_rank"},
  {.name = "lora_target_modules", .type = List, .help = "modules that get adapters, or all-linear", .fallback = "(PEFT's for the model)",
   .keys = "trainer peft:target_modules llamafactory:lora_target"},
  {.name = "lora_dropout", .type = Number, .help = "dropout before each adapter", .fallback = "0", .most = 0.999,
   .keys = "trainer peft:lora_dropout torchtune:model.lora_dropout"},
  {.name = "lora_dtype", .type = Choice, .help = "the adapters: in fp32, as get_peft_model makes them, or in the dtype that the model computes in", .fallback = "fp32", .choices = "fp32=float32 model"},
  {.name = "lora_modules_to_save", .type = List, .help = "modules that PEFT copies and trains in full",
   .keys = "trainer peft:modules_to_save llamafactory:additional_target"},
  {.name = "trainable_modules", .type = List, .help = "train in place the parameters whose names contain one of these, and freeze the rest"},
  {.name = "load_in_4bit", .type = Boolean, .help = "an nf4 base that computes in the weights' dtype", .fallback = "false",
   .keys = "trainer"},
  {.name = "use_bnb_nested_quant", .type = Boolean, .help = "quantise the 4-bit scales too", .fallback = "false", .aliases = "bnb_4bit_use_double_quant",
   .keys = "trainer llamafactory:double_quantization"},
  {.name = "load_in_8bit", .type = Boolean, .help = "an int8 base", .fallback = "false",
   .keys = "trainer"},
  {.name = "kbit_upcast", .type = Choice, .help = "what a quantised model holds in fp32: all the rest, as after prepare_model_for_kbit_training, or only norms and biases, as in TRL 0.13 with --bf16", .fallback = "(all; none when sharded)",
   .choices = "all norms none=no=false"},
  {.name = "alloc_conf", .type = Text, .help = "as PYTORCH_CUDA_ALLOC_CONF",
   .keys = "trainer:env.pytorch_cuda_alloc_conf trainer:env.pytorch_alloc_conf"},
  {.name = "flash_attention_recompute", .type = Boolean, .help = "on Gaudi, fused attention recomputes its probabilities", .fallback = "false",
   .keys = "trainer"},

  {.name = "do_eval", .type = Boolean, .help = "plan an evaluation too", .fallback = "(true if a flag describes one)",
   .keys = "trainer"},
  {.name = "per_device_eval_batch_size", .type = Integer, .help = "sequences in an evaluation batch", .fallback = "8", .least = 1, .most = kLargestBatch,
   .keys = "trainer axolotl:eval_batch_size"},
  {.name = "compute_metrics", .type = Boolean, .help = "the Trainer has this function, so predictions pile up on the device", .fallback = "(true with eval_samples)"},
  {.name = "eval_samples", .type = Integer, .help = "samples in the evaluation set", .fallback = "1000", .aliases = "max_eval_samples", .least = 1, .most = 1e9,
   .keys = "trainer"},
  {.name = "preprocess_logits_for_metrics", .type = Boolean, .help = "only the argmax of the logits is kept", .fallback = "false"},
  {.name = "eval_accumulation_steps", .type = Integer, .help = "batches between moves of the predictions to the host", .least = 1, .most = 1e9,
   .keys = "trainer"},
  {.name = "batch_eval_metrics", .type = Boolean, .help = "each batch's predictions are scored and dropped", .fallback = "false",
   .keys = "trainer"},
  {.name = "prediction_loss_only", .type = Boolean, .help = "evaluation keeps no predictions", .fallback = "false",
   .keys = "trainer"},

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
  {.name = "fsdp_backward_prefetch", .type = Choice, .help = "when FSDP1 gathers the next unit in backward", .fallback = "backward_pre", .choices = "backward_pre backward_post no_prefetch",
   .keys = "fsdp:backward_prefetch fsdp:backward_prefetch_policy"},
  {.name = "fsdp_forward_prefetch", .type = Boolean, .help = "FSDP1 gathers a unit ahead in forward", .fallback = "false",
   .keys = "fsdp:forward_prefetch"},
  {.name = "fsdp_offload_params", .type = Boolean, .help = "keep shards, gradients and the optimizer on the host", .fallback = "false",
   .keys = "fsdp:offload_params fsdp:cpu_offload torchtune:fsdp_cpu_offload torchtune:fsdp.cpu_offload"},
  {.name = "fsdp_cpu_ram_efficient_loading", .type = Boolean, .help = "one rank a machine loads the weights", .fallback = "false",
   .keys = "fsdp:cpu_ram_efficient_loading"},
};
// clang-format on

}  // namespace

Names Setting::choice_names() const {
  Names names = split(choices, " ");
  for (std::string& choice : names) choice = choice.substr(0, choice.find('='));
  return names;
}

std::span<const Setting> all_settings() { return kSettings; }

const Setting* look_up_setting(std::string_view name, std::span<const Setting> table) {
  const std::string key = as_name(name);
  if (const auto found = std::ranges::find(table, key, &Setting::name); found != table.end())
    return &*found;
  const auto found = std::ranges::find_if(
      table, [&](const Setting& setting) { return is_among(key, setting.aliases); });
  return found == table.end() ? nullptr : &*found;
}

const Setting& find_setting(std::string_view name, std::span<const Setting> table) {
  if (const Setting* setting = look_up_setting(name, table)) return *setting;
  Names known;
  for (const Setting& setting : table) known.emplace_back(setting.name);
  throw Error("unknown flag --{}. Did you mean --{}? --help lists them all.", printable(name),
              nearest(name, known));
}

}  // namespace dryfit
