"""How optimizers, adapters and kernels are asked for. The conformance sets check what they take."""

import json

import pytest

import program
from conformance import compare, recorded, sets

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_attention_heads": 8,
    "vocab_size": 8192,
    "dtype": "bfloat16",
}
SIZES = "--gpu a100 --per_device_train_batch_size 2 --max_length 512 --fixed_length"
TRAINER = "output_dir: out\n"
AXOLOTL = "sequence_len: 512\nflash_attention: true\n"
FACTORY = "finetuning_type: full\n"
TORCHTUNE = "model:\n  _component_: torchtune.models.llama3.llama3_8b\n"
LORA = "adapter: lora\nlora_r: 8\n"
LIGER = "plugins: [axolotl.integrations.liger.LigerPlugin]\n"
CUT = "plugins: [axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin]\n"
ONLY_LOSS = "--use_liger_kernel --liger_kernel_config rope=false,rms_norm=false,swiglu=false"
GALORE = "--optim galore_adamw --optim_target_modules attn,mlp"
OFFLOADS = "--framework trl --activation_offloading"


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))

    def run(flags="", recipe=None):
        if recipe:
            (tmp_path / "job").write_text(recipe)
        source = "--recipe job" if recipe else ""
        return program.plan(f"{SIZES} {source} {flags}", model=tmp_path, cwd=tmp_path)

    return run


def figures(planned):
    return planned["peak"]["allocated_bytes"], planned["parameters"]


@pytest.mark.parametrize(
    ("recipe", "keys", "flags"),
    [
        (
            TRAINER + "use_liger_kernel: true\n",
            "liger_kernel_config: {swiglu: False}",
            "--liger_kernel_config swiglu=false",
        ),
        (AXOLOTL + LIGER, "liger_fused_linear_cross_entropy: true", ONLY_LOSS),
        (AXOLOTL, CUT, "--cut_cross_entropy"),
        (AXOLOTL + LORA + "lora_mlp_kernel: false\n", "peft_use_dora: true", "--use_dora"),
        (
            AXOLOTL + LORA,
            "lora_rank_pattern: {'layers.[0-0].*q_proj': 4, '\\S*q_proj': 64}",
            "--lora_rank_pattern q_proj=64",
        ),
        (
            "peft_type: LORA\n",
            "use_dora: true\nrank_pattern: {v_proj: 32}",
            "--use_dora --lora_rank_pattern '{\"v_proj\": 32}'",
        ),
        (
            AXOLOTL,
            "optimizer: galore_adamw\noptim_args: {rank: 8}\noptim_target_modules: [attn, mlp]",
            f"{GALORE} --optim_args rank=8",
        ),
        (
            FACTORY,
            "use_galore: true\ngalore_rank: 8",
            f"{GALORE} --optim_args rank=8",
        ),
        (
            TORCHTUNE,
            "optimizer: {_component_: torchao.optim.AdamW4bit}",
            "--optim adamw_torch_4bit",
        ),
        (TRAINER + "packing: false\n", "padding_free: true", "--padding_free"),
        (TRAINER + "packing: false\n", "activation_offloading: true", "--activation_offloading"),
    ],
)
def test_a_recipes_keys_plan_as_their_flags(plan, recipe, keys, flags):
    # With eager attention and long texts, each of these moves the peak.
    usual = "--attn_implementation eager --gradient_checkpointing false --bf16 --dtype bf16"
    usual += " --lora_r 8" if "activation_offloading" in keys else ""
    usual += " --ignore attn_implementation"
    planned = plan(usual, f"{recipe}{keys}\n")
    assert planned["unsure"] == []
    assert figures(planned) == figures(plan(f"{usual} {flags}", recipe))
    assert figures(planned) != figures(plan(usual, recipe))


def test_axolotls_kernels_need_their_plugins(plan):
    stock = figures(plan(recipe=AXOLOTL))
    for keys in ("cut_cross_entropy: true", "liger_rms_norm: true"):
        planned = plan(recipe=f"{AXOLOTL}{keys}\n")
        assert figures(planned) == stock
        assert "plugins does not list" in " ".join(planned["warnings"])
    assert figures(plan(recipe=f"{AXOLOTL}{CUT}cut_cross_entropy: false\n")) == stock


def test_the_first_rank_pattern_that_matches_decides(plan):
    def trainable(pattern):
        planned = plan(f"--lora_r 8 --lora_rank_pattern {pattern}")
        return planned["parameters"]["trainable"] // (2 * CONFIG["hidden_size"])

    assert trainable("0.self_attn.q_proj=2,q_proj=64") == 2 + 64 + 8 + 8
    assert trainable("q_proj=64,0.self_attn.q_proj=2") == 64 + 64 + 8 + 8


@pytest.mark.parametrize("decay", ["0.1", "$DECAY"])
def test_weight_decay_counts_only_where_it_copies_the_gradients(plan, decay):
    def peak(optim, more=""):
        line = f"python train.py --optim {optim} {more}"
        planned = plan(f"--max_length 2 --launch_line '{line}'")
        assert planned["unsure"] == []
        return planned["peak"]["allocated_bytes"]

    assert peak("rmsprop", f"--weight_decay {decay}") > peak("rmsprop")
    assert peak("adamw_torch", f"--weight_decay {decay}") == peak("adamw_torch")


@pytest.mark.parametrize(
    ("release", "more", "flattens"),
    [
        ("1.14", "", True),
        ("1.14", "--packing_strategy wrapped", False),
        ("1.20", "", False),
        ("0.18", "", False),
    ],
)
def test_trls_packing_implies_padding_free_in_some_releases(plan, release, more, flattens):
    job = f"--framework trl --packing --trl_version {release} --attn_implementation eager {more}"
    assert (figures(plan(job)) == figures(plan(f"{job} --padding_free"))) == flattens


@pytest.mark.parametrize(
    ("flags", "recipe", "key"),
    [
        ("--optim lion_8bit --gpu 2xa100 --zero_stage 2 --bf16", None, "optim"),
        ("--optim muon --gpu 2xa100 --fsdp full_shard", None, "optim"),
        ("--optim adamw_torch_4bit --torch_version 2.8", None, "optim"),
        (f"{GALORE} --lora_r 8", None, "optim"),
        (f"{GALORE} --optim_args proj_type=full", None, "optim_args"),
        ("--lora_r 8 --use_dora --gpu 2xa100 --zero_stage 3 --bf16", None, "use_dora"),
        ("--cut_cross_entropy --gpu 2xa100 --zero_stage 3 --bf16", None, "cut_cross_entropy"),
        ("--cut_cross_entropy --use_liger_kernel", None, "cut_cross_entropy"),
        (f"{OFFLOADS} --gpu 2xa100 --zero_stage 2", None, "activation_offloading"),
        (f"{OFFLOADS} --trl_version 1.0", None, "activation_offloading"),
        ("", AXOLOTL + "optimizer: muon\n", "optimizer"),
        ("", AXOLOTL + "activation_offloading: legacy\n", "activation_offloading"),
        ("", TRAINER + "activation_offloading: true\n", "activation_offloading"),
        ("--use_liger_kernel", TRAINER + "liger_kernel_config: {x: 1}\n", "liger_kernel_config"),
    ],
)
def test_what_was_not_checked_is_unsure(plan, flags, recipe, key):
    planned = plan(flags, recipe)
    assert (planned["verdict"], [one["setting"] for one in planned["unsure"]]) == ("tight", [key])
    assert plan(f"{flags} --ignore {key}", recipe)["verdict"] == "fits"


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--optim galore_adamw", "needs --optim_target_modules"),
        (f"{GALORE} --optim galore_adamw_layerwise --gradient_accumulation_steps 2", "one device"),
        (f"{GALORE} --optim galore_adafactor_layerwise", "a rate that it refuses"),
        ("--use_liger_kernel --liger_kernel_config cross_entropy=true", "Liger refuses"),
        (
            "--framework trl --use_liger_kernel --liger_kernel_config fused_linear_cross_entropy=1",
            "TRL has a fused head",
        ),
        ("--cut_cross_entropy --dtype fp32 --bf16", "a head in 16 bits"),
        ("--method dpo --padding_free", "DPOTrainer turns it off"),
    ],
)
def test_what_the_libraries_refuse_or_pass_over_is_foreseen(plan, flags, warning):
    assert [text for text in plan(flags)["warnings"] if warning in text]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--liger_kernel_config rope=false", "needs --use_liger_kernel"),
        ("--use_liger_kernel --liger_kernel_config rop=false", "rop, which is none of"),
        ("--use_liger_kernel --liger_kernel_config rope=maybe", "'maybe'"),
        ("--use_liger_kernel --liger_kernel_config {rope", "neither JSON nor name=value"),
        ("--use_dora", "needs --lora_r"),
        ("--lora_r 8 --lora_rank_pattern q_proj=0", "the rank '0'"),
        ("--lora_r 8 --lora_rank_pattern k_proj=4", "no layer with an adapter matches 'k_proj'"),
        ("--optim galore_adamw --optim_target_modules atn", "matches 'atn'"),
        ("--cut_cross_entropy --framework trl", "this job has another"),
        ("--activation_offloading", "--framework trl"),
        ("--padding_free --task seq-cls", "SFT of a causal-lm"),
    ],
)
def test_a_slip_in_a_flag_is_an_error(plan, flags, error):
    with pytest.raises(ValueError, match=error):
        plan(flags)


# The peak of pinned memory in MiB, by seed, as PyTorch counted it on the virtual GPU.
@pytest.mark.parametrize(("seed", "pinned"), [(1, 991), (2, 160), (3, 1029), (8, 701), (10, 2089)])
def test_offloaded_activations_take_the_hosts_memory(tmp_path, seed, pinned):
    (case,) = sets.cases("offloading", [seed])
    settings = compare.settings_of(case, recorded.read("offloading")[0], tmp_path)
    least, process = (
        program.plan(**job)["host"]["range_bytes"][0] for job in (settings, {"model": tmp_path})
    )
    assert (least - process) / 2**20 == pytest.approx(pinned, rel=0.01)
