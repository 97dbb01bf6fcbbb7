"""What may move memory and was not understood is never "fits", and nothing else is doubted."""

import ast
import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from program import dryfit, plan, report

MODEL = "Qwen/Qwen3-0.6B"
SIZES = "--per_device_train_batch_size 1 --max_length 256"
SCRIPT = f"python train.py --model_name_or_path {MODEL} --bf16"
LINE = f"{SCRIPT} {SIZES}"
TRAINER = f"model_name_or_path: {MODEL}\nper_device_train_batch_size: 1\nmax_length: 256\n"
AXOLOTL = f"base_model: {MODEL}\nadapter: lora\nlora_r: 8\n"
FACTORY = f"model_name_or_path: {MODEL}\ncutoff_len: 256\nper_device_train_batch_size: 1\n"
TORCHTUNE = "model:\n  _component_: torchtune.models.qwen3.qwen3_0_6b_base\nbatch_size: 1\n"


@pytest.fixture
def job(tmp_path):
    """Runs a command on a launch line, or on a recipe if it has several lines."""

    def run(text, flags="", command="plan"):
        (tmp_path / "job").write_text(text)
        source = "--recipe" if text.endswith("\n") else "--launch"
        words = ["--json", "--gpu", "h100", source, "job", *flags.split()]
        done = dryfit(command, *words, cwd=tmp_path)
        return json.loads(done.stdout or "{}") | {"status": done.returncode, "error": done.stderr}

    return run


def doubted(planned):
    return [doubt["setting"] for doubt in planned["unsure"]]


def package(name):
    return Path(find_spec(name).origin).parent


DOUBTS = [
    *(
        (f"{LINE} {more}", more.split()[0])
        for more in [
            "--torch_compile",
            "--torch_compile_backend inductor",
            "--do_predict",
            "--label_smoothing_factor 0.1",
            "--config_name other/model",
            "--model_revision v2",
            "--adam_offload",
            "--n_ctx 8192",
            "--dataset_max_length 8192",
            "--train_embeddings",
            "--val_batch_size 64",
            "-b 64",
            "--tuning_method ia3",
            "--bits 4",
            "--freeze_layers 4",
            "--lora_config lora.json",
            "--teacher_path /models/big",
            "--optimizer lion",
            "--use_lora",
            "--max_seq_len 8192",
            "--block_size 8192",
            "--max_target_length 512",
            "--image_size 896",
            "--gradient_accumulation_steps $STEPS",
            "--use_peft $PEFT",
        ]
    ),
    (f"{LINE} $EXTRA", "$EXTRA"),
    (f"{LINE} --output_dir out $MORE", "$MORE"),
    (f"{LINE} --do_train $MORE", "$MORE"),
    (f"{SCRIPT.replace('train.py', 'train.py 4096')} {SIZES}", "4096"),
    (f"{LINE} --do_eval --metric_for_best_model accuracy", "metric_for_best_model"),
    (f"{SCRIPT} --per_device_train_batch_size 1", "max_length"),
    (f"{SCRIPT} --packing", "max_length"),
    (f"trl sft --model_name_or_path {MODEL} --max_length None", "--max_length"),
    (f"model_name_or_path: {MODEL}\nper_device_train_batch_size: 1\n", "max_length"),
    (TRAINER.replace("256", "null") + "use_peft: true\n", "max_length"),
    (
        TRAINER + "activation_checkpointing_kwargs: {every_n_layers: 2}\n",
        "activation_checkpointing_kwargs.every_n_layers",
    ),
    (AXOLOTL + "eval_sequence_len: 8192\n", "eval_sequence_len"),
    (AXOLOTL + "plugins: [mine.Plugin]\n", "plugins"),
    (FACTORY + "use_badam: true\n", "use_badam"),
    (FACTORY + "dataset: my_video\n", "dataset"),
    (TORCHTUNE + "tokenizer:\n  max_seq_len: null\n", "tokenizer.max_seq_len"),
]


@pytest.mark.parametrize(("text", "key"), DOUBTS, ids=[key for _, key in DOUBTS])
def test_a_doubt_turns_fits_into_tight_until_the_user_vouches(job, text, key):
    planned = job(text)
    assert (planned["verdict"], planned["status"], doubted(planned)) == ("tight", 1, [key])
    vouched = job(text, f"--ignore={key}")
    assert (vouched["verdict"], vouched["status"], vouched["unsure"]) == ("fits", 0, [])
    assert ("ignore", key) in [(one["setting"], one["value"]) for one in vouched["assumptions"]]


@pytest.mark.parametrize(
    "more",
    [
        "--output_dir $OUT --run_name $(date +%s) --logging_dir $HOME/logs",
        "--lora_lr 1e-4 --min_lr_ratio 0.1 --vision_tower_lr 2e-6 --adam_beta2 0.95",
        "--train_data_path a.json --prompt_template alpaca --val_set_size 2000 --num_workers 4",
        "--wandb_mode offline --log_batch_interval 5 --lora_output_dir out --model_type qwen",
        "--torch_compile false --label_smoothing_factor 0 --do_predict False --tp_size 1",
        "--task_type CAUSAL_LM --padding_side left --checkpointing_steps 9 --world_size 1",
        "--model_revision main --trust_remote_code --max_seq_len 256 --model_name mine",
        '--use_liger_kernel --liger_kernel_config \'{"rope": true, "cross_entropy": false}\'',
    ],
)
def test_paths_logging_and_rates_stay_quiet(job, more):
    planned = job(f"{LINE} {more}")
    assert (planned["verdict"], planned["unsure"]) == ("fits", [])


def test_a_length_is_not_asked_for_where_it_is_known(job):
    assert plan(model=MODEL, gpu="h100", batch_size=1)["unsure"] == []
    assert job(SCRIPT, "--max_length 4k")["unsure"] == []
    assert job(f"{SCRIPT} --max_length $LENGTH", "--max_length 64")["unsure"] == []
    assert job("python t.py --model_name_or_path google-bert/bert-base-uncased")["unsure"] == []
    assert job(f"trl sft --model_name_or_path {MODEL}")["unsure"] == []


def test_other_doubts_come_from_the_model_the_releases_and_the_devices(job):
    config = {"model_type": "llama", "num_hidden_layers": 1, "auto_map": {"AutoModel": "a.B"}}
    remote = plan(model=json.dumps(config), gpu="h100", batch_size=1, trust_remote_code=True)
    assert doubted(remote) == ["trust_remote_code"]
    assert doubted(job(LINE, "--transformers_version 5.99")) == ["transformers_version"]
    assert "DataParallel" in job(LINE, "--gpu 4xh100")["unsure"][0]["why"]
    assert job(LINE, "--unsure=mine:Why.")["unsure"] == [{"setting": "mine", "why": "Why."}]


def test_the_text_opens_with_the_reason_and_states_the_job():
    def text(card):
        done = dryfit("plan", "--gpu", card, "--suggest_fix=no", "--", f"{LINE} --torch_compile")
        return " ".join(done.stdout.split())

    assert text("h100").startswith("Cannot promise: --torch_compile in the launch line moves")
    assert f"Job: {MODEL}, SFT of all weights, bf16, 1 x 256 tokens, Trainer, 1 x H100" in text(
        "h100"
    )
    assert "Fits" not in text("h100")
    assert text("2GB").startswith("Does not fit")
    assert "It may need less" in text("2GB")


def test_with_a_doubt_no_card_is_said_to_take_the_job():
    assert plan(f"-- {LINE}")["cards"] != []
    assert plan(f"-- {LINE} --torch_compile")["cards"] == []


def test_fit_promises_no_fix_of_a_job_that_it_is_unsure_of(job):
    line = f"{SCRIPT} --per_device_train_batch_size 4 --max_length 256 --torch_compile"
    for flags in ("--gpu 7GB", "--maximize batch"):
        found = job(line, flags, "fit")
        assert found["status"] == 1
        assert {tuple(doubted(fix)) for fix in found["fixes"]} == {("--torch_compile",)}
    roomy = job(f"{line} --gradient_checkpointing", "", "fit")
    assert (roomy["status"], roomy["verdict"], roomy["speedups"]) == (1, "tight", [])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LINE.replace("train.py", "-m trl.scripts.bco"), "preference training"),
        (LINE.replace("train.py", "examples/rlhf/train.py"), "reinforcement training"),
        (LINE.replace("train.py", "PRM_Modeling.py"), "a process reward model"),
        (LINE.replace("train.py", "train_dreambooth_lora.py"), "a diffusion model"),
        (LINE.replace("train.py", "-m openrlhf.cli.train_sft"), "the framework openrlhf"),
        (f"{LINE} --training_type kto", "preference training"),
        (f"{LINE} --num_ppo_epochs 2", "reinforcement training"),
        (f"trl ppo --model_name_or_path {MODEL}", "`trl ppo` is not modelled"),
        (AXOLOTL + "kd_trainer: true\n", "distillation"),
        ("train:\n  micro_batch_size: 1\n", "LitGPT"),
    ],
)
def test_another_kind_of_training_is_refused(job, text, said):
    refused = job(text)
    assert refused["status"] == 2
    assert said in refused["error"]


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("from trl import PPOTrainer\ntrainer=PPOTrainer(model)\n", 2),
        ("from unsloth import FastLanguageModel\r\n", 2),
        ("import torch  # not DPOTrainer(\ntrainer = Trainer(model)\n", 0),
    ],
)
def test_a_script_at_hand_is_known_by_its_text(job, tmp_path, source, status):
    (tmp_path / "train.py").write_text(source)
    assert job(LINE)["status"] == status
    assert job(LINE, "--ignore train.py")["status"] == 0


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (
            f"{SCRIPT} --max_seq_len 300 --train_batch_size 2",
            "--bf16 --max_length 300 --batch_size 2",
        ),
        (f"{LINE} --use_lora False --lora_r 16", f"--bf16 {SIZES}"),
        (f"{LINE} --lora_r 0 --lora_alpha 16", f"--bf16 {SIZES}"),
        (f"{LINE} --lora_enable True --lora_dim 4", f"--bf16 {SIZES} --lora_r 4"),
        (f"{LINE} --pad_to_multiple_of 100", f"--bf16 {SIZES} --max_length 300"),
        (f"{LINE} --eval_on_start", f"--bf16 {SIZES} --do_eval"),
        (
            f"python t.py --base_model {MODEL} --batch_size 8 --micro_batch_size 2 --cutoff_len 64",
            "--batch_size 2 --gradient_accumulation_steps 4 --max_length 64",
        ),
        (f"python trl/scripts/sft.py --model_name_or_path {MODEL} --lora_r 4", "--framework trl"),
        (f"python -m trl.scripts.sft --model_name_or_path {MODEL}", "--framework trl"),
        (TRAINER + "fsdp_config: {version: 2}\n", SIZES),
        (TRAINER + "fsdp: true\nfsdp_config: {offload_params: true}\n", f"{SIZES} --fsdp true"),
    ],
)
def test_a_job_is_read_as_its_program_would(job, text, flags):
    planned, expected = job(text), plan(flags, model=MODEL, gpu="h100")
    assert (planned["peak"], planned["unsure"]) == (expected["peak"], [])


@pytest.mark.parametrize(
    ("text", "same"),
    [
        (
            f"python src/train.py --stage sft --template qwen --model_name_or_path {MODEL} "
            "--cutoff_len 256 --per_device_train_batch_size 1",
            FACTORY,
        ),
        (FACTORY + "gradient_checkpointing: false\nmax_length: 9\n", FACTORY),
        (AXOLOTL + "load_in_4bit: true\n", AXOLOTL),
        (AXOLOTL + "liger_fused_linear_cross_entropy: true\nliger_rms_norm: true\n", AXOLOTL),
    ],
)
def test_a_framework_passes_over_some_keys_and_takes_flags(job, text, same):
    assert job(text)["peak"] == job(same)["peak"]


def test_trls_own_accelerate_configs_are_known_by_name():
    configs = sorted((package("trl") / "accelerate_configs").glob("*.yaml"))
    assert configs
    line = f"--gpu 8xh100 -- trl sft --model_name_or_path {MODEL} --accelerate_config"
    for config in configs:
        assert plan(f"{line} {config.stem}")["peak"] == plan(f"{line} {config}")["peak"], config


def test_every_argument_of_the_trainer_and_of_trl_is_decided(job):
    files = [package("transformers") / f"training_args{kind}.py" for kind in ("", "_seq2seq")]
    files += [package("trl") / "trainer" / f"{kind}_config.py" for kind in ("sft", "model")]
    names = {
        line.target.id
        for file in files
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef) and node.name.endswith(("Arguments", "Config"))
        for line in node.body
        if isinstance(line, ast.AnnAssign) and not line.target.id.startswith("_")
    }
    settings = dryfit("plan", "--help").stdout
    others = sorted(name for name in names if f"--{name}" not in settings and name != "use_cpu")
    assert len(others) > 100
    planned = job(TRAINER + "".join(f"{name}: 1\n" for name in others))
    assert planned["unknown_settings"] == []


def test_a_file_is_read_once_so_a_pipe_will_do():
    config = json.dumps({"zero_optimization": {"stage": 2}, "bf16": {"enabled": True}})
    flags = f"--model {MODEL} --gpu 2xt4 --fixed_length --lock gpu,max_length,lora_r --deepspeed"
    piped = dryfit("fit", "--json", *flags.split(), "/dev/stdin", text=config)
    expected = report("fit", f"{flags} '{config}'")
    assert json.loads(piped.stdout)["fixes"][0]["peak"] == expected["fixes"][0]["peak"]
