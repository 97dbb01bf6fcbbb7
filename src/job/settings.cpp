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

// clang-format off
constexpr Setting kSettings[] = {
  {.name = "model", .type = Text, .help = "Hub id, folder or config.json", .aliases = "model_name_or_path"},
  {.name = "gpu", .type = Text, .help = "a card or a size: h100, t4, A100-40GB, 8GB", .fallback = "(list the cards that fit)"},
  {.name = "outside_memory", .type = Size, .help = "memory in use outside PyTorch: the CUDA context, a desktop", .fallback = "(the card's usual range)"},
  {.name = "transformers_version", .type = Release, .help = "selects defaults and behaviour", .fallback = "(the pinned one)"},
  {.name = "torch_version", .type = Release, .help = "selects attention kernels and workspaces", .fallback = "(the one of that Transformers' time)"},
  {.name = "task", .type = Choice, .help = "the head and its loss", .fallback = "(from the config)", .aliases = "task_type",
   .choices = "causal-lm=clm seq-cls=sequence-classification qa=question-ans=question-answering"},
  {.name = "num_labels", .type = Integer, .help = "classes of a seq-cls head", .fallback = "(from the config)", .least = 1, .most = kLongest},
  {.name = "framework", .type = Choice, .help = "whose loop runs: the Trainer's, or a hand-written one", .fallback = "(transformers; plain with keep_outputs)",
   .choices = "transformers=trainer plain"},
  {.name = "keep_outputs", .type = Choice, .help = "how long a hand-written loop holds the model's output", .fallback = "no",
   .choices = "no=false backward next-step"},
  {.name = "per_device_train_batch_size", .type = Integer, .help = "sequences in a micro-batch", .fallback = "8", .aliases = "batch_size micro_batch_size", .least = 1, .most = kLargestBatch},
  {.name = "gradient_accumulation_steps", .type = Integer, .help = "micro-batches in an optimizer step", .fallback = "1", .least = 1, .most = kLargestBatch},
  {.name = "global_batch_size", .type = Integer, .help = "sequences in an optimizer step; sets whichever of the two above is not given", .least = 1, .most = kLargestBatch},
  {.name = "max_length", .type = Integer, .help = "tokens in the longest sequence", .fallback = "(2048, or the model's limit if lower)", .aliases = "max_seq_length model_max_length", .least = 2, .most = kLongest},
  {.name = "padded", .type = Boolean, .help = "batches hold padding, so attention needs a mask", .fallback = "(true for a batch above 1 that is not packed)"},
  {.name = "packing", .type = Boolean, .help = "texts are joined into full sequences, with no mask between them", .fallback = "false"},
  {.name = "dtype", .type = Choice, .help = "the weights as loaded; auto is the checkpoint's own", .fallback = "(auto; fp32 in Transformers 4)", .aliases = "torch_dtype",
   .choices = "fp32=float32=torch.float32=float bf16=bfloat16=torch.bfloat16 fp16=float16=torch.float16=half auto"},
  {.name = "bf16", .type = Boolean, .help = "autocast to bf16", .fallback = "false"},
  {.name = "fp16", .type = Boolean, .help = "autocast to fp16", .fallback = "false"},
  {.name = "attn_implementation", .type = Choice, .help = "the attention code", .fallback = "(sdpa where the model has it)",
   .choices = "eager sdpa flash_attention_2=fa2=flash2"},
  {.name = "sdpa_backend", .type = Choice, .help = "forces one of SDPA's kernels", .fallback = "(as PyTorch chooses)",
   .choices = "flash=flash_attention efficient=efficient_attention=mem_efficient=memory_efficient cudnn=cudnn_attention math"},
  {.name = "gradient_checkpointing", .type = Boolean, .help = "recompute each block in backward", .fallback = "false", .aliases = "activation_checkpointing"},
  {.name = "use_reentrant", .type = Boolean, .help = "the kind of checkpointing", .fallback = "(false; true in Transformers 4)"},
  {.name = "use_cache", .type = Boolean, .help = "build a KV cache while training", .fallback = "(false in the Trainer of Transformers 5; else the config's)"},
  {.name = "use_liger_kernel", .type = Boolean, .help = "Liger's fused loss, norms, rotation and gate", .fallback = "false"},
  {.name = "use_kernels", .type = Choice, .help = "kernels from the Hub, which are not modelled", .fallback = "false", .choices = "false=no=0"},
  {.name = "optim", .type = Choice, .help = "the optimizer", .fallback = "(adamw_torch_fused; adamw_torch in older releases and plain loops)",
   .choices = "adamw_torch=adamw adamw_torch_fused adamw_8bit=adamw_bnb_8bit paged_adamw_8bit paged_adamw_32bit adafactor sgd"},
  {.name = "max_grad_norm", .type = Number, .help = "clip gradients to this norm; 0 does not clip", .fallback = "1.0", .most = 1e30},
  {.name = "lora_r", .type = Integer, .help = "the rank; turns LoRA on", .aliases = "lora_rank", .least = 1, .most = kLargestRank},
  {.name = "lora_target_modules", .type = List, .help = "modules that get adapters, or all-linear", .fallback = "(PEFT's for the model)"},
  {.name = "lora_dropout", .type = Number, .help = "dropout before each adapter", .fallback = "0", .most = 0.999},
  {.name = "lora_modules_to_save", .type = List, .help = "modules that PEFT copies and trains in full"},
  {.name = "trainable_modules", .type = List, .help = "train in place the parameters whose names contain one of these, and freeze the rest"},
  {.name = "load_in_4bit", .type = Boolean, .help = "an nf4 base that computes in the weights' dtype", .fallback = "false"},
  {.name = "use_bnb_nested_quant", .type = Boolean, .help = "quantise the 4-bit scales too", .fallback = "false", .aliases = "bnb_4bit_use_double_quant"},
  {.name = "load_in_8bit", .type = Boolean, .help = "an int8 base", .fallback = "false"},
  {.name = "kbit_upcast", .type = Choice, .help = "what a quantised model holds in fp32: all the rest, as after prepare_model_for_kbit_training, or only norms and biases, as in TRL 0.13 with --bf16", .fallback = "all",
   .choices = "all norms none=no=false"},
  {.name = "alloc_conf", .type = Text, .help = "as PYTORCH_CUDA_ALLOC_CONF"},
  {.name = "deepspeed", .type = NotModelled},
  {.name = "fsdp", .type = NotModelled},
  {.name = "mini_batch_size", .type = NotModelled},
  {.name = "max_target_length", .type = NotModelled},
  {.name = "image_size", .type = NotModelled},
};
// clang-format on

}  // namespace

Names Setting::choice_names() const {
  Names names = split(choices, " ");
  for (std::string& choice : names) choice = choice.substr(0, choice.find('='));
  return names;
}

std::span<const Setting> all_settings() { return kSettings; }

const Setting& find_setting(std::string_view name, std::span<const Setting> table) {
  std::string key = to_lower(name);
  std::ranges::replace(key, '-', '_');
  if (const auto found = std::ranges::find(table, key, &Setting::name); found != table.end()) {
    return *found;
  }
  Names known;
  for (const Setting& setting : table) {
    if (std::ranges::count(split(setting.aliases, " "), key) > 0) return setting;
    known.emplace_back(setting.name);
  }
  throw Error("unknown flag --{}. Did you mean --{}? --help lists them all.", printable(name),
              nearest(key, known));
}

}  // namespace dryfit
