"""Whole models for a card to themselves: at the edge of its memory, and to be timed."""

from conformance.jobs import Case, catalog_config

LORA = {"lora_r": 16, "lora_target_modules": "all-linear"}
HALF = {"dtype": "bf16", "bf16": True}
MIXED = {"dtype": "fp32", "bf16": True}
CHECKPOINTED = {"gradient_checkpointing": True}


def case(name, model, gpu, batch, **settings):
    return Case(name, catalog_config(model), gpu, {"per_device_train_batch_size": batch} | settings)


def edges(gpu):
    """Each with what `fit --maximize` is to raise."""
    llama, qwen = "meta-llama/Llama-3.2-1B", "Qwen/Qwen2.5-1.5B-Instruct"
    expandable = {"alloc_conf": "expandable_segments:True", "packing": True}
    by_length = [
        case("Llama-3.2-1B-full", llama, gpu, 4, **HALF),
        case("Qwen3-0.6B-lora-mixed", "Qwen/Qwen3-0.6B", gpu, 8, **MIXED, **LORA),
        case("Qwen2.5-1.5B-qlora", qwen, gpu, 8, **HALF, **LORA, **CHECKPOINTED, load_in_4bit=True),
        case("Llama-3.2-1B-liger", llama, gpu, 16, **HALF, **expandable, use_liger_kernel=True),
        case("gemma-2-2b-lora", "google/gemma-2-2b", gpu, 2, **HALF, **LORA),
        case("Qwen2.5-7B-full", "Qwen/Qwen2.5-7B-Instruct", gpu, 2, **HALF, **CHECKPOINTED),
    ]
    by_batch = [
        case(
            "bert", "google-bert/bert-base-uncased", gpu, 8, **MIXED, task="seq-cls", max_length=512
        ),
        case("vit", "google/vit-base-patch16-224", gpu, 8, **MIXED, task="image-cls"),
        case(
            "whisper",
            "openai/whisper-small",
            gpu,
            8,
            **MIXED,
            task="speech-to-text",
            max_length=448,
        ),
    ]
    return [(each, "length") for each in by_length] + [(each, "batch") for each in by_batch]


def timed(gpu):
    """A job named `base+lever` differs from `base` in that lever of `fit`."""
    one_at_a_time = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}
    shared = {"checkpointing": CHECKPOINTED, "batch": one_at_a_time}
    levers = {
        "lora": shared
        | {
            "4-bit": {"load_in_4bit": True},
            "8-bit": {"load_in_8bit": True},
            "chunked-loss": {"chunked_loss": True},
            "offload": {"offload_activations": True},
        },
        "full": shared
        | {"liger": {"use_liger_kernel": True}}
        | {name: {"optim": name} for name in ("adamw_torch", "adamw_8bit", "adafactor")},
    }
    for base, method in [("lora", LORA), ("full", {})]:
        settings = HALF | method | {"max_length": 2048, "optim": "adamw_torch_fused"}
        for lever, changes in {"": {}, **levers[base]}.items():
            name = f"{base}+{lever}".rstrip("+")
            yield case(name, "meta-llama/Llama-3.2-1B", gpu, 4, **settings | changes)
