"""What a live model, its arguments or its trainer has that `plan` cannot be told.

Options are listed by what is harmless, so one that a later release adds is a doubt.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from dryfit.results import Doubt

HARMLESS_ARGUMENTS = re.compile(
    r"""(output|logging|log|save|hub|push_to_hub|trackio|lr|warmup|adam|dataloader|dataset|ray)(_.*)?
    |.*(_dir|seed|_token|learning_rate.*|_for_best_model|batch_sampler)
    |num_train_epochs|max_steps|weight_decay|average_tokens_across_devices|tf32|disable_tqdm|debug
    |report_to|run_name|project|include_(num_input_tokens_seen|tokens_per_second)|do_(train|eval)
    |eval_(strategy|steps|delay|on_start|packing|do_concat_batches)|enable_jit_checkpoint
    |load_best_model_at_end|greater_is_better|ignore_data_skip|restore_callback_states_from_checkpoint
    |accelerator_config|remove_unused_columns|label_names|length_column_name|group_by_length
    |train_sampling_strategy|sortish_sampler|ddp_(backend|timeout|broadcast_buffers)|local_rank
    |skip_memory_metrics|resume_from_checkpoint|torch_empty_cache_steps|use_cpu|_n_gpu
    |(activation|gradient)_checkpointing(_kwargs)?|fsdp(_config)?|half_precision_backend
    |model_init_kwargs|trust_remote_code|chat_template_path|truncation_mode|shuffle_dataset
    |packing_strategy|pad_to_multiple_of|(completion|assistant)_only_loss|prompts|router_mapping
    |generation_batch_size|temperature|top_k|min_p|epsilon(_high)?|(loss|reward)_weights
    |scale_rewards|mask_truncated_completions|vllm_(server|importance_sampling)_.*""",
    re.VERBOSE,
)
HARMLESS_IN_LORA = re.compile(
    r"""task_type|peft_(type|version)|auto_mapping|base_model_name_or_path|revision|inference_mode|r
    |target_modules|modules_to_save|lora_(alpha|dropout)|alpha_pattern|fan_in_fan_out|bias
    |use_rslora|init_lora_weights|(loftq|eva|corda)_config""",
    re.VERBOSE,
)
# These can only add to what is planned.
ONLY_ADD = {
    "label_smoothing_factor",
    "neftune_noise_alpha",
    "do_predict",
    "use_dora",
    "other_tensors",
    "trainable",
}
LIBRARIES = {
    *("torch", "transformers", "peft", "accelerate", "bitsandbytes", "deepspeed", "trl"),
    *("sentence_transformers", "dryfit"),
}
MODELLED_TRAINERS = {"Trainer", "Seq2SeqTrainer", "SFTTrainer", "SentenceTransformerTrainer"}


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or "torch").partition(".")[0]


def _changed(options: Any) -> Iterator[str]:
    """The fields that a library declares and that have left their defaults."""
    owners = [kind for kind in type(options).__mro__ if _package(kind) in LIBRARIES]
    for field in dataclasses.fields(owners[0]):
        made = field.default_factory
        default = field.default if made is dataclasses.MISSING else made()
        value = getattr(options, field.name, default)
        if value != default and (value or default):
            yield field.name


def about_arguments(args: Any, stated: list[str], method: str | None) -> Iterator[Doubt]:
    kinds = [kind.__name__ for kind in type(args).__mro__ if _package(kind) == "trl"]
    if kinds and kinds[0] != "SFTConfig" and not method:
        yield Doubt("method", f"{kinds[0]} is for another kind of training, and is planned as SFT.")
    for name in _changed(args):
        if name == "do_predict":
            yield Doubt(name, "do_predict keeps the logits of a test set whose size is not known.")
        elif name not in stated and not HARMLESS_ARGUMENTS.fullmatch(name):
            yield Doubt(name, f"{name} is not modelled.")


def about_model(wrapped: Any, model: Any, has_liger: bool) -> Iterator[Doubt]:
    for config in getattr(model, "peft_config", {}).values():
        changed = (name for name in _changed(config) if not HARMLESS_IN_LORA.fullmatch(name))
        yield from (
            Doubt(name, f"{name} is not modelled: the adapter is planned as plain LoRA.")
            for name in changed
        )
    if len(getattr(model, "peft_config", {})) > 1:
        yield Doubt("peft_config", "Only the first of several adapters is planned.")
    if "_loss_function" in vars(model):
        yield Doubt("loss_function", "The model has a loss_function of its own.")

    modules = [*wrapped.modules()]
    if any("_orig_mod" in x._modules or getattr(x, "_compiled_call_impl", None) for x in modules):
        yield Doubt("torch_compile", "torch.compile is not modelled.")
    known = LIBRARIES | ({"liger_kernel"} if has_liger else set())
    for module in modules:
        forward = getattr(
            module, "_original_forward", module.forward
        )  # before Accelerate's autocast
        if _package(getattr(forward, "func", forward)) not in known:
            yield Doubt("forward", f"{type(module).__name__} has a forward pass of its own.")
            break


def about_trainer(trainer: Any, evaluates: bool) -> Iterator[Doubt]:
    for method in ("compute_loss", "training_step", *["prediction_step"] * evaluates):
        owner = next(kind for kind in type(trainer).__mro__ if method in vars(kind))
        is_stock = owner.__name__ in MODELLED_TRAINERS and _package(owner) in LIBRARIES
        if method in vars(trainer) or not is_stock:
            yield Doubt("trainer", f"{type(trainer).__name__} has a {method} of its own.")
            break
    if getattr(trainer, "compute_loss_func", None):
        yield Doubt("compute_loss_func", "The trainer has a compute_loss_func of its own.")
    loss = type(getattr(trainer, "loss", None)).__name__
    if loss != "NoneType" and not loss.endswith("MultipleNegativesRankingLoss"):
        yield Doubt("loss", f"{loss} is planned as MultipleNegativesRankingLoss.")
