"""Jobs on checkpoints that are already quantised, on experts, and with PEFT's rarer targets."""

from conformance.jobs import Case, catalog_config

QWEN, LLAMA, GEMMA = (
    "Qwen/Qwen2.5-1.5B-Instruct",
    "meta-llama/Llama-2-7b-hf",
    "google/gemma-3-4b-it",
)
MIXTRAL, QWEN_MOE = "mistralai/Mixtral-8x7B-v0.1", "Qwen/Qwen3-30B-A3B"

BF16 = {"dtype": "bf16", "bf16": True}
FP16 = {"dtype": "fp16", "fp16": True}
CHECKPOINTED = {"gradient_checkpointing": True}
SEVEN = "q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj"

NF4 = {
    "quant_method": "bitsandbytes",
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_compute_dtype": "bfloat16",
    "bnb_4bit_use_double_quant": True,
}
DYNAMIC = NF4 | {"llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp", r".*\.0\..*o_proj"]}
PLAIN_NF4 = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
INT8 = {"quant_method": "bitsandbytes", "load_in_8bit": True}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
MXFP4 = {"quant_method": "mxfp4"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm", "zero_point": True}


def lora(targets="all-linear"):
    return {"lora_r": 16, "lora_target_modules": targets}


def case(name, model, gpu, settings, stored=None, same_events=True):
    config = catalog_config(model, layers=2) | ({"quantization_config": stored} if stored else {})
    usual = {"per_device_train_batch_size": 1, "max_length": 1024, "optim": "adamw_torch_fused"}
    return Case(f"{name}-{model.split('/')[1]}", config, gpu, usual | settings, same_events)


def with_pinned_libraries():
    # Where PyTorch or Transformers loops over experts, dryfit takes cuBLAS's workspace only once.
    looped = {"same_events": False}
    bare = {"lora_target_parameters": "mlp.experts.down_proj"}
    regex = lora(r".*language_model\..*\.(q_proj|[ud]\w+_proj)")
    return [
        case("nf4", QWEN, "a100-80gb", BF16 | lora(), NF4),
        case("nf4-dynamic", LLAMA, "rtx4090", BF16 | lora() | CHECKPOINTED, DYNAMIC),
        case("nf4-fp32-compute", LLAMA, "t4", FP16 | lora("q_proj,up_proj"), PLAIN_NF4),
        case("nf4-trl", QWEN, "h100", {"framework": "trl", "dtype": "bf16"} | lora(), NF4, False),
        case("int8", QWEN, "a100-80gb", BF16 | lora(), INT8),
        case("fp8-dequantised", QWEN, "a100-80gb", BF16 | lora(), FP8),
        case("fp8-dequantised-full", LLAMA, "a100-80gb", BF16, FP8),
        case("mxfp4", "openai/gpt-oss-20b", "h100", BF16 | lora("q_proj,v_proj"), MXFP4, False),
        case("experts", MIXTRAL, "h100", BF16 | {"max_length": 2048}),
        case("experts-lora", MIXTRAL, "h100", BF16 | lora() | CHECKPOINTED),
        case("experts-chunks", QWEN_MOE, "h100", {"dtype": "bf16", "max_length": 9000} | lora()),
        case("experts-one", QWEN_MOE, "h100", BF16 | {"lora_r": 8} | bare),
        case("experts-regex", QWEN_MOE, "h100", BF16 | lora(r".*\.(v|gate|up)_proj")),
        case("experts-fallback", MIXTRAL, "t4", FP16 | lora("q_proj,v_proj"), **looped),
        case(
            "experts-4bit", QWEN_MOE, "a100-80gb", BF16 | lora() | {"load_in_4bit": True}, **looped
        ),
        case("regex", GEMMA, "a100-80gb", BF16 | regex | {"lora_exclude_modules": "up_proj"}),
        case("saved-mlp", QWEN, "h100", BF16 | lora() | {"lora_modules_to_save": "1.mlp,norm"}),
    ]


def with_other_packages():
    """docs/quantised.md says what `--packages` must hold. Triton's tuning is left out of plans."""
    return [
        case("gptq", QWEN, "a100-80gb", FP16 | lora(SEVEN), GPTQ, False),
        case(
            "gptq-8", LLAMA, "rtx4090", BF16 | lora(SEVEN) | CHECKPOINTED, GPTQ | {"bits": 8}, False
        ),
        case("awq", QWEN, "a100-80gb", FP16 | lora(SEVEN) | {"kbit_upcast": "none"}, AWQ),
        case("awq-upcast", LLAMA, "rtx4090", BF16 | lora("q_proj,v_proj") | CHECKPOINTED, AWQ),
        case("fp8", QWEN, "h100", BF16 | lora() | {"kbit_upcast": "none"}, FP8, False),
    ]


SETS = {"quantised": with_pinned_libraries, "packed": with_other_packages}
