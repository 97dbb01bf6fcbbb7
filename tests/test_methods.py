"""Methods other than SFT: how they are read, reported and made to fit."""

import ast
import json

import pytest

from program import ROOT, dryfit, plan, report

MODEL = "Qwen/Qwen2.5-0.5B"
JOB = {"model": MODEL, "gpu": "a100-80gb", "dtype": "bf16", "fixed_length": True}
GRPO = JOB | {"method": "grpo"}
TRL = next((ROOT / ".venv").glob("lib/python*/site-packages/trl"))


def parts(planned):
    return {share["name"]: share["bytes"] for share in planned["breakdown"]}


def phases(planned):
    return {entry["phase"]: entry["allocated_bytes"] for entry in planned["phases"]}


def doubts(planned):
    return [doubt["setting"] for doubt in planned["unsure"]]


def assumed(planned):
    return {entry["setting"]: entry["value"] for entry in planned["assumptions"]}


def launched(line, *flags, cwd=None):
    words = ["plan", "--json", "--gpu", "h100", "--fixed_length", *flags, "--launch_line", line]
    done = dryfit(*words, cwd=cwd)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def refusal(*words, cwd=None):
    done = dryfit("plan", "--gpu", "h100", "--model", MODEL, *words, cwd=cwd)
    assert done.returncode == 2
    return " ".join(done.stderr.split())


def changes(fix):
    return {change["setting"]: change["to"] for change in fix["changes"]}


def test_a_reference_model_is_a_part_of_its_own_unless_adapters_or_precomputing_spare_it():
    whole = parts(plan(**JOB, method="dpo"))
    assert whole["reference model"] == pytest.approx(whole["weights"], rel=0.01)
    for sparing in ({"lora_r": 8}, {"precompute_ref_log_probs": True}):
        planned = plan(**JOB, method="dpo", **sparing)
        assert "reference model" not in parts(planned)
        assert "scoring" in phases(planned)
    named = plan(**JOB, method="dpo", lora_r=8, ref_model="Qwen/Qwen2.5-1.5B")
    assert parts(named)["reference model"] > 3 * whole["weights"]


def test_grpo_has_a_reference_only_with_a_kl_term():
    assert "reference model" not in parts(plan(**GRPO))
    assert "reference model" in parts(plan(**GRPO, beta=0.04))
    assert "reference model" in parts(plan(**GRPO, trl_version="0.17"))


def test_a_teacher_and_a_reward_model_are_parts_of_their_own():
    taught = plan(**JOB, method="distillation", teacher_model="Qwen/Qwen2.5-1.5B")
    assert parts(taught)["teacher model"] == pytest.approx(2 * 1_543_714_304, rel=1e-3)
    assert "reward model" in parts(plan(**GRPO, reward_model=MODEL))
    assert "--teacher_model" in refusal("--method", "distillation")


def test_a_head_inside_the_language_model_is_reached_too():
    job = JOB | {"model": "meta-llama/Llama-4-Scout-17B-16E-Instruct", "lora_r": 8}
    job |= {"per_device_train_batch_size": 1, "max_length": 8192, "suggest_fix": False}
    fused, whole = (parts(plan(**job, method=method)) for method in ("dpo", "orpo"))
    assert whole["logits"] > 2 * 8192 * 202_048 * 4 > 10 * fused.get("logits", 0)


def test_the_largest_phase_is_the_peak():
    for method in ("sft", "orpo", "grpo"):
        planned = plan(**JOB, method=method)
        assert planned["method"] == method
        assert max(phases(planned).values()) == pytest.approx(
            planned["peak"]["allocated_bytes"], rel=0.03
        )
        assert max(phases(planned), key=phases(planned).get) == planned["peak"]["phase"]


def test_the_kv_cache_holds_every_token_but_the_last():
    sizes = {"max_prompt_length": 100, "max_completion_length": 8000, "generation_batch_size": 256}
    planned = plan(**GRPO, **sizes, lora_r=8, per_device_train_batch_size=1)
    assert planned["peak"]["phase"] == "generation"
    layers, width = 24, 2 * 2 * 64
    assert parts(planned)["KV cache"] == pytest.approx(256 * 8099 * layers * width * 2, rel=1e-3)


def test_a_cache_that_only_just_fits_is_tight_unless_segments_expand():
    job = GRPO | {"model": "microsoft/phi-2", "lora_r": 8, "outside_memory": 0}
    job |= {"generation_batch_size": 64, "max_prompt_length": 64}
    job["capacity"] = f"{int(1.15 * plan(**job)['peak']['allocated_bytes'])}B"
    planned = plan(**job)
    assert (planned["verdict"], planned["oom"]["phase"]) == ("tight", "generation")
    assert plan(**job, alloc_conf="expandable_segments:True")["verdict"] == "fits"


def test_vllm_takes_its_share_unless_it_sleeps_or_is_on_a_server():
    awake = plan(**GRPO, use_vllm=True, vllm_gpu_memory_utilization=0.25)
    assert parts(awake)["vLLM"] == pytest.approx(0.25 * awake["capacity_bytes"], rel=1e-4)
    asleep = plan(**GRPO, use_vllm=True, vllm_enable_sleep_mode=True)
    assert (
        phases(asleep)["backward"] < 0.3 * asleep["capacity_bytes"] < phases(asleep)["generation"]
    )
    assert "vLLM" not in parts(plan(**GRPO, use_vllm=True, vllm_mode="server"))


def test_a_share_that_cannot_hold_the_model_and_one_sequence_never_fits():
    job = GRPO | {"model": "meta-llama/Llama-3.1-8B", "lora_r": 8, "use_vllm": True}
    planned = plan(**job)
    assert (planned["verdict"], doubts(planned)) == ("tight", ["vllm_gpu_memory_utilization"])
    fix = report("fit", "--lock gpu", **job)["fixes"][0]
    assert (fix["effect"], fix["unsure"]) == ("same-training", [])
    assert "vllm_max_model_length" in changes(fix)


def test_prompts_of_unknown_length_are_a_doubt_only_where_longer_ones_would_not_fit():
    line = f"trl grpo --model_name_or_path {MODEL} --dtype bfloat16"
    roomy = launched(line)
    assert (roomy["verdict"], assumed(roomy)["max_prompt_length"]) == ("fits", "512")
    capacity = f"--capacity={roomy['peak']['range_bytes'][1] + (100 << 20)}B"
    assert doubts(launched(line, capacity)) == ["max_prompt_length"]
    assert launched(line, capacity, "--max_prompt_length=512")["verdict"] == "fits"


@pytest.mark.parametrize(
    "command, method",
    [
        *((f"trl {name}", name) for name in ["sft", "dpo", "kto", "reward", "grpo", "rloo"]),
        ("python -m trl.scripts.kto", "kto"),
        ("accelerate launch examples/scripts/orpo.py", "orpo"),
        ("python examples/scripts/gspo.py", "grpo"),
    ],
)
def test_trls_commands_and_scripts_name_their_method(command, method):
    planned = launched(f"{command} --model_name_or_path {MODEL}")
    assert (planned["method"], planned["unsure"]) == (method, [])


def test_a_script_of_ones_own_is_known_by_its_trainer_and_only_guessed_by_its_name(tmp_path):
    line = f"python {{}} --model_name_or_path {MODEL} --max_length 512"
    guessed = launched(line.format("train_dpo.py"), cwd=tmp_path)
    assert (guessed["method"], doubts(guessed)) == ("dpo", ["method"])
    assert launched(line.format("train_dpo.py"), "--method=dpo", cwd=tmp_path)["unsure"] == []
    assert launched(line.format("train_dpo.py"), "--ignore=train_dpo.py")["method"] == "sft"
    (tmp_path / "train.py").write_text("from trl import KTOTrainer\nKTOTrainer(model).train()\n")
    known = launched(line.format("train.py"), cwd=tmp_path)
    assert (known["method"], known["unsure"]) == ("kto", [])
    (tmp_path / "train.py").write_text("from mine import KTOTrainer\nKTOTrainer(model).train()\n")
    assert "outside TRL" in refusal("--launch_line", line.format("train.py"), cwd=tmp_path)


@pytest.mark.parametrize(
    "path, keys, method, unsure",
    [
        ("orpo/config.yaml", "beta: 0.1", "orpo", []),
        ("config.yaml", "beta: 0.1", "dpo", ["method"]),
        ("config.yaml", "num_generations: 4", "grpo", []),
        ("config.yaml", "simpo_gamma: 0.5\nloss_type: simpo", "cpo", []),
        ("dpo.yaml", "loss_type: [sigmoid, bco_pair, sft]", "dpo", []),
        ("grpo.yaml", "cast_lm_head_to_fp32: true", "grpo", ["cast_lm_head_to_fp32"]),
    ],
)
def test_a_recipe_names_its_method_by_its_place_or_its_keys(tmp_path, path, keys, method, unsure):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text(f"model_name_or_path: {MODEL}\n{keys}\n")
    planned = json.loads(dryfit("plan", "--json", "--recipe", path, cwd=tmp_path).stdout)
    assert (planned["method"], doubts(planned)) == (method, unsure)


def test_a_key_that_only_older_releases_have_selects_one():
    line = f"trl dpo --model_name_or_path {MODEL} --max_length 1024"
    older = launched(f"{line} --max_prompt_length 512")
    assert assumed(older)["trl_version"] == "0.24"
    assert older["peak"]["allocated_bytes"] > 2 * launched(line)["peak"]["allocated_bytes"]


@pytest.mark.parametrize(
    "words, says",
    [
        (["--method", "ppo"], "dryfit run --gpu h100"),
        (["--", "python", "ppo_tldr.py"], "looks like PPO"),
        (["--", "python", "online_dpo.py"], "online DPO"),
        (["--use_vllm"], "--use_vllm is for --method grpo"),
        (["--method", "dpo", "--loss_type", "nll"], "Give one of: sigmoid"),
        (["--method", "dpo", "--framework", "plain"], "as TRL runs it"),
        (["--method", "grpo", "--max_length", "512"], "leaves no prompt"),
        (["--", "trl", "sft", "--model_name_or_path", MODEL, "--beta", "0.1"], "another method"),
    ],
)
def test_what_cannot_be_planned_is_refused_by_name(words, says):
    assert says in refusal(*words)


def test_what_trl_would_refuse_is_foreseen():
    (odd,) = plan(**GRPO, per_device_train_batch_size=3)["warnings"]
    assert "multiple of num_generations" in odd
    (single,) = plan(**JOB, method="kto", per_device_train_batch_size=1)["warnings"]
    assert "batch of one" in single


@pytest.mark.parametrize(
    "method", ["dpo", "kto", "reward", "grpo", "rloo", "distillation", "orpo", "cpo"]
)
def test_every_argument_of_its_config_is_decided(method, tmp_path):
    folder = f"experimental/{method}" if method in ("orpo", "cpo") else "trainer"
    file = TRL / folder / f"{method}_config.py"
    names = {
        line.target.id
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef)
        for line in node.body
        if isinstance(line, ast.AnnAssign) and not line.target.id.startswith("_")
    }
    known = dryfit("plan", "--help").stdout.replace(",", " ").split()
    others = sorted(name for name in names if f"--{name}" not in known)
    assert len(others) > 4
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("".join(f"{name}: 1\n" for name in others))
    teacher = {"teacher_model": MODEL} if method == "distillation" else {}
    assert plan(**JOB, **teacher, method=method, recipe=recipe)["unknown_settings"] == []


@pytest.mark.parametrize(
    "job, capacity, lever",
    [
        ({"method": "dpo", "per_device_train_batch_size": 1}, 0.9, "precompute_ref_log_probs"),
        ({"method": "dpo", "trl_version": "1.14", "lora_r": 8}, 0.1, "use_liger_kernel"),
        (GRPO | {"lora_r": 8, "gradient_accumulation_steps": 32}, 0.3, "generation_batch_size"),
    ],
)
def test_fit_keeps_the_training_the_same_with_a_lever_of_the_method(job, capacity, lever):
    job = JOB | job | {"outside_memory": 0}
    room = int(capacity * plan(**job)["peak"]["allocated_bytes"])
    locked = "--lock gpu,deepspeed,per_device_train_batch_size,offload_activations"
    fix = report("fit", locked, **job, capacity=f"{room}B")["fixes"][0]
    assert fix["effect"] == "same-training"
    assert lever in changes(fix)


def test_the_longest_completion_leaves_the_prompt_as_it_is():
    job = GRPO | {"gpu": "rtx4090", "max_length": 812}
    found = report("fit", "--maximize length", **job)
    assert found["maximum"]["setting"] == "max_completion_length"
    planned = json.loads(dryfit("plan", "--json", *found["fixes"][0]["args"]).stdout)
    assert f"300 + {found['maximum']['value']:,} tokens" in planned["job"]
    assert planned["verdict"] == "fits"


def test_a_fix_is_spelled_in_the_launch_line():
    line = "trl grpo --model_name_or_path Qwen/Qwen3-4B --dtype bfloat16 --use_vllm --use_peft"
    words = [
        "fit",
        "--json",
        "--gpu",
        "l40s",
        "--fixed_length",
        "--lock",
        "gpu",
        "--",
        *line.split(),
    ]
    fix = json.loads(dryfit(*words).stdout)["fixes"][0]
    assert "--vllm_max_model_length" in fix["how"]


def test_a_share_is_a_number_wherever_a_fix_is_written(tmp_path):
    recipe = tmp_path / "grpo.yaml"
    recipe.write_text("use_vllm: true\nuse_peft: true\nlearning_rate: 1e-6\n")
    job = JOB | {"model": "Qwen/Qwen3-14B", "vllm_max_model_length": 1024}
    flags = {"method": "grpo", "use_vllm": True, "lora_r": 8}
    for source, form in (({"recipe": recipe}, "utilization: {}"), (flags, "utilization={}")):
        fix = report("fit", "--lock gpu", **job, **source)["fixes"][0]
        share = changes(fix)["vllm_gpu_memory_utilization"]
        assert 0.3 < share < 1
        assert form.format(share) in fix["how"]


def test_explain_knows_a_failure_in_generation(tmp_path):
    frames = [("grpo_trainer", "_generate_and_score_completions"), ("utils", "generate")]
    log = "Traceback (most recent call last):\n"
    log += "".join(f'  File "{file}.py", line 1, in {name}\n' for file, name in frames)
    example = (ROOT / "examples" / "oom.log").read_text()
    log += example[example.index("torch.OutOfMemoryError") :]
    (tmp_path / "log").write_text(log)
    explained = json.loads(dryfit("explain", "--json", tmp_path / "log").stdout)
    assert (explained["phase"], explained["cause"]) == ("generation", "generation")
