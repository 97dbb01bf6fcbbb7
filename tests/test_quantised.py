"""Checkpoints that are already quantised, and PEFT's targets. test_conformance has figures."""

import json
import random
import re

import pytest

import program
from conformance.jobs import catalog_config
from conformance.quantised_jobs import AWQ, FP8, GPTQ, INT8, MIXTRAL, NF4, QWEN, SEVEN

LORA = f"--lora_r 8 --lora_target_modules {SEVEN}"


@pytest.fixture
def plan(tmp_path):
    def planned(stored, line=LORA, model=QWEN, gpu="h100", **settings):
        config = catalog_config(model, layers=2) | {"quantization_config": stored}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return program.plan(line, model=tmp_path, gpu=gpu, max_length=256, **settings)

    return planned


def weights(planned):
    return program.share(planned, "weights")["bytes"]


def same_but_for_rounding(size):
    """Weights that load in another order get other blocks, with up to 1 MiB to spare in each."""
    return pytest.approx(size, abs=2 << 20)


def warnings(planned):
    return " ".join(planned["warnings"])


def test_a_bitsandbytes_checkpoint_trains_as_the_model_quantised_on_loading(plan):
    nested = plan(None, load_in_4bit=True, use_bnb_nested_quant=True)
    assert plan(NF4)["peak"]["allocated_bytes"] == same_but_for_rounding(
        nested["peak"]["allocated_bytes"]
    )


def test_the_checkpoint_overrules_the_job(plan):
    planned = plan(INT8, load_in_4bit=True)
    assert weights(planned) == weights(plan(INT8)) > weights(plan(NF4))
    assert "--load_in_4bit does nothing" in warnings(planned)


def test_skipped_modules_are_found_by_their_names_in_transformers_4(plan):
    def skipping(*names):
        stored = NF4 | {"llm_int8_skip_modules": ["lm_head", *names]}
        return weights(plan(stored, model="google/gemma-3-4b-it"))

    old, new = "language_model.model.layers.1.mlp", "model.language_model.layers.1.mlp"
    assert skipping() < skipping(old) == skipping(new) < skipping("mlp")


def test_fp8_stays_packed_only_with_adapters_on_a_card_that_has_it(plan):
    plain = weights(plan(None))
    assert weights(plan(FP8, kbit_upcast="none")) < 0.9 * plain
    assert weights(plan(FP8, gpu="a100-80gb")) == same_but_for_rounding(plain)
    assert "dequantize=True" in warnings(plan(FP8, ""))


@pytest.mark.parametrize(
    "stored, line, message",
    [
        ({"quant_method": "hqq"}, LORA, 'quant_method is "hqq", which is not modelled'),
        ({"bits": 4}, LORA, "quant_method is left at its default"),
        ("4bit", LORA, "quantization_config .* must be an object"),
        (NF4 | {"load_in_8bit": True}, LORA, "exactly one"),
        (NF4 | {"bnb_4bit_compute_dtype": "uint8"}, LORA, "bnb_4bit_compute_dtype"),
        (GPTQ | {"bits": 3}, LORA, "bits is 3, which is not modelled"),
        (GPTQ | {"dynamic": {"-:.*mlp.*": {}}}, LORA, "dynamic is .* not modelled"),
        (AWQ | {"version": "gemv"}, LORA, 'version is "gemv"'),
        (NF4, "", "without adapters"),
        (GPTQ, "", "without adapters"),
        (FP8, f"{LORA} --load_in_4bit", "will not quantise it again"),
        (AWQ, f"{LORA} --zero_stage 3", "sharded is not modelled"),
        (NF4, f"{LORA} --lora_modules_to_save mlp", "quantised and cannot be trained"),
        (None, "--lora_r 8 --lora_target_modules mlp", "PEFT has no LoRA for such a module"),
        (None, f"{LORA} --lora_target_parameters experts.up", "no layer of the model matches"),
        (None, f"{LORA} --lora_exclude_modules .*", "no layer is left"),
        (None, "--lora_r 8 --lora_target_modules '(?<=x)q'", "only Python knows"),
        (None, "--lora_r 8 --lora_target_modules '((.*)*)*(.*)*x'", "takes too long"),
        (None, "--lora_r 8 --lora_target_modules '(.?){9999}'", "counts above 9"),
    ],
)
def test_what_cannot_be_planned_is_refused(plan, stored, line, message):
    with pytest.raises(ValueError, match=message):
        plan(stored, line)


@pytest.mark.parametrize(
    "stored, model, line, message",
    [
        (GPTQ, QWEN, "--lora_target_modules all-linear", "all-linear finds no layer"),
        (None, MIXTRAL, "--lora_target_modules all-linear --lora_dropout 0.1", "refuses dropout"),
        (None, MIXTRAL, "--lora_target_modules q_proj,w1", "both or neither"),
        (NF4, QWEN, "--fsdp full_shard --num_processes 2", "FSDP needs 4-bit weights"),
    ],
)
def test_what_would_fail_is_foreseen(plan, stored, model, line, message):
    assert message in warnings(plan(stored, f"--lora_r 8 {line}", model))


def test_quantised_experts_are_never_promised(plan):
    for stored in (NF4, FP8):
        planned = plan(stored, "--lora_r 8", MIXTRAL)
        assert [doubt["setting"] for doubt in planned["unsure"]] == ["quantization_config"]


def test_a_regular_expression_takes_the_layers_that_python_matches(plan):
    sizes = {"self_attn.q_proj": 3072, "self_attn.v_proj": 1792, "mlp.up_proj": 10496}
    layers = {f"model.layers.{i}.{name}": size for i in (0, 1) for name, size in sizes.items()}
    rng = random.Random(0)
    for _ in range(20):
        start = rng.choice([".*", r"^model\..+", r"(?!.*\.0\.).*", r"model.layers.[0,2]\..*"])
        middle = rng.choice(["", r"\d{1,2}.*", "(?:attn|mlp).", r"\w+\."])
        pattern = start + middle + rng.choice(["(q|v|up)_proj", r"\.?[qv]_proj$", "(up_proj)"])
        matched = sum(size for name, size in layers.items() if re.fullmatch(pattern, name))
        if not matched:
            with pytest.raises(ValueError, match="no layer"):
                plan(None, "--lora_r 1", lora_target_modules=pattern)
            continue
        planned = plan(None, "--lora_r 1", lora_target_modules=pattern)
        assert planned["parameters"]["trainable"] == matched, pattern


def test_any_quantization_config_is_planned_or_refused(plan):
    keys = sorted({*NF4, *FP8, *GPTQ, *AWQ, "modules_to_not_convert", "llm_int8_skip_modules"})
    values = [None, 0, -1, 8, 1e30, True, "", "fp8", [], [0, 0], [""], ["(", "."], {}, "bfloat16"]
    rng = random.Random(0)
    for _ in range(60):
        stored = rng.choice([NF4, INT8, FP8, GPTQ, AWQ]) | {rng.choice(keys): rng.choice(values)}
        try:
            assert weights(plan(stored)) > 0
        except ValueError as error:
            assert str(error).startswith("dryfit: "), stored
