"""How Unsloth's scripts are read. test_frameworks.py holds the plans against Unsloth itself."""

import random

import pytest

import program
from frameworks import recorded, running
from frameworks.unsloth_jobs import LLAMA, QWEN3, REWARD, WHOLE, Code, job_of, with_keys

FLAGS = "--framework unsloth --lora_r 16 --fixed_length --gpu t4"


@pytest.fixture
def plan(tmp_path):
    return lambda *given, **more: job_of("job", LLAMA, "t4", *given, **more).report(
        "plan", tmp_path
    )


def peak(planned):
    return planned["peak"]["allocated_bytes"]


def doubts(planned):
    return [doubt["setting"] for doubt in planned["unsure"]]


def weights(model, more=""):
    return program.share(program.plan(f"{FLAGS} {more}", model=model), "weights")["bytes"]


def test_flags_give_the_plan_of_the_script(plan, tmp_path):
    of_script = plan()
    assert peak(program.plan(FLAGS, model=tmp_path / "model", batch_size=2)) == peak(of_script)
    assert not doubts(of_script)


def test_a_14b_model_trains_on_a_t4():
    planned = program.plan(FLAGS, model="unsloth/Qwen2.5-Coder-14B-Instruct", batch_size=1)
    assert planned["verdict"] == "fits"


@pytest.mark.parametrize(
    ("of_model", "train", "length"),
    [
        (1024, {"max_length": 4096}, 1024),
        (4096, {"max_length": 512}, 512),
        (4096, {"max_length": 1024}, 4096),  # TRL's default, which it takes for none
        (4096, {"max_length": None}, 4096),
        (4096, {"max_seq_length": 1024}, 1024),
    ],
)
def test_the_length_is_the_models_unless_the_trainer_has_a_shorter(plan, of_model, train, length):
    planned = plan(of_model, train=train)
    assert peak(planned) == peak(plan(length))
    assert not doubts(planned)


def test_get_peft_model_has_the_last_word_on_checkpointing(plan):
    off = {"use_gradient_checkpointing": False}
    assert peak(plan(load=off)) == peak(plan())
    assert peak(plan(lora=off)) == peak(plan(train={"gradient_checkpointing": False}))
    assert peak(plan(lora=off)) > peak(plan())


def test_offloaded_checkpoints_make_depth_cost_no_activations():
    def activations(offloads):
        line = f"{FLAGS} --gpu h100 --max_length 8192 --use_unsloth_gc {offloads}"
        return program.share(program.plan(line, model=LLAMA), "activations")["bytes"]

    one_input = 4 * 8192 * 4096 * 2
    assert activations("false") - activations("true") > 25 * one_input


def test_a_known_dynamic_copy_has_its_layers_in_16_bits():
    name = "meta-llama/Llama-3.2-3B-Instruct"
    more = weights(name) - weights(name, "--use_exact_model_name")
    assert more == pytest.approx(3 * 3072 * 8192 * 1.5, rel=0.02)
    assert weights("unsloth/Llama-3.2-3B-Instruct-unsloth-bnb-4bit") == weights(name)


def test_an_unknown_dynamic_copy_needs_room_for_them():
    line = f"{FLAGS} --model unsloth/Qwen3-14B --batch_size 2"
    assert program.plan(line)["verdict"] == "tight"
    assert program.plan(line, use_exact_model_name=True)["verdict"] == "fits"


def test_an_old_release_needs_room_for_whole_logits():
    line = f"{FLAGS} --model Qwen/Qwen2.5-7B --use_exact_model_name --max_length 4096"
    assert program.plan(line)["verdict"] == "fits"
    assert program.plan(line, transformers_version="4.53")["verdict"] == "tight"


def test_without_unsloth_such_a_copy_is_unsure():
    planned = program.plan("--model unsloth/Qwen3-14B-unsloth-bnb-4bit --gpu h100 --lora_r 8")
    assert doubts(planned) == ["quantization_config"]


def test_a_4_bit_name_loads_the_16_bit_copy_where_that_is_asked_for():
    whole = weights("meta-llama/Meta-Llama-3-8B", "--load_in_4bit false")
    assert weights("unsloth/llama-3-8b-bnb-4bit", "--load_in_4bit false") == whole


def test_its_copy_of_phi_4_has_llamas_projections():
    trained = [
        program.plan(FLAGS, model=name)["parameters"]["trainable"]
        for name in ("microsoft/phi-4", "unsloth/Phi-4")
    ]
    assert trained == [65_536_000] * 2  # as its notebook prints


def test_grpo_makes_room_for_a_whole_group(plan):
    def of_batch(size):
        train = {"per_device_train_batch_size": size, "num_generations": 8}
        return peak(plan(method="grpo", given=REWARD, train=train | {"max_prompt_length": 64}))

    assert of_batch(1) == of_batch(8) > of_batch(4)


@pytest.mark.parametrize(
    ("keys", "doubt"),
    [
        ({"load": {"fast_inference": True}}, "from_pretrained.fast_inference"),
        ({"load": {"unsloth_tiled_mlp": True}}, "from_pretrained.unsloth_tiled_mlp"),
        ({"load": {"max_seq_length": Code("int(input())")}}, "from_pretrained.max_seq_length"),
        ({"lora": {"bias": "all"}}, "get_peft_model.bias"),
        ({"lora": {"qat_scheme": "int4"}}, "get_peft_model.qat_scheme"),
        ({"lora": {"use_dora": True}}, "get_peft_model.use_dora"),
        ({"train": {"use_liger_kernel": True}}, "use_liger_kernel"),
    ],
)
def test_what_is_not_modelled_is_never_said_to_fit(plan, keys, doubt):
    planned = plan(**keys)
    assert doubt in doubts(planned)
    assert planned["verdict"] != "fits"


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        ("--model Qwen/Qwen3-30B-A3B", "model_type"),
        ("--model google/gemma-3-1b-it", "model_type"),
        (f"--model {QWEN3} --gpu 2xt4", "gpu"),
        (f"--model {QWEN3} --method rloo", "method"),
    ],
)
def test_nor_is_what_has_not_been_checked(line, doubt):
    assert doubt in doubts(program.plan(f"{FLAGS} {line}"))


def test_each_argument_of_its_two_calls_has_a_rule_of_its_own(tmp_path):
    keys = {key: row["value"] for key, row in recorded.read("unsloth", "keys")[1].items()}
    for key in ("from_pretrained.full_finetuning", "from_pretrained.load_in_8bit"):
        del keys[key]  # it would drop others, or disagree with them
    reasons = [doubt["why"] for doubt in with_keys(keys).report("plan", tmp_path)["unsure"]]
    assert reasons
    assert not [why for why in reasons if why.endswith(" is not modelled.") and "," not in why]


@pytest.mark.parametrize("seed", range(3))
def test_a_fix_is_a_diff_of_the_script_that_gives_its_plan(seed, tmp_path):
    chance = random.Random(seed)
    lora = {"use_gradient_checkpointing": chance.choice([True, False])}
    job = job_of("job", LLAMA, "t4", chance.choice([16384, 32768]), load=WHOLE, lora=lora)
    planned = job.report("plan", tmp_path)
    room = int(0.8 * min(peak(planned), planned["capacity_bytes"]))
    outside = f"--outside_memory={planned['capacity_bytes'] - room}B"
    fixes = job.report("fit", tmp_path, outside, "--lock=gpu")["fixes"]
    assert fixes
    for fix in fixes:
        fixed = running.with_fix(job, fix, tmp_path)
        assert fixed.files != job.files
        assert fixed.report("plan", tmp_path, outside)["verdict"] == "fits"
