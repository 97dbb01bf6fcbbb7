"""Launch scripts are read as bash runs them, and their launchers as they start processes."""

import itertools
import json
import shlex
import subprocess

import pytest

from program import BUILD, plan
from sampling import thorough
from shell_scripts import ARGUMENTS, FLAGS, Writer, launches_in_bash

JOB = "train.py --model_name_or_path Qwen/Qwen3-0.6B --bf16 --max_length 64"


def show(*words):
    done = subprocess.run([BUILD / "tests/show_launches", *words], capture_output=True, check=True)
    return json.loads(done.stdout)


def seeds(quick, count):
    return [range(quick), pytest.param(range(quick, count), marks=thorough)]


def read_with_arguments(script):
    line = script.with_suffix(".line")
    line.write_text(shlex.join(["bash", script.name, *ARGUMENTS]))
    launches = show(line)
    assert not any(launch["doubts"] or launch["unresolved"] for launch in launches)
    return [(*one["words"][1:], one["variables"].get("NCCL_BUFFSIZE", "")) for one in launches]


@pytest.mark.parametrize("chosen", seeds(100, 2000), ids=str)
def test_random_scripts_give_the_launches_that_bash_makes(tmp_path, chosen):
    script = tmp_path / "job.sh"
    for seed in chosen:
        script.write_text(Writer(seed).script())
        read = list(dict.fromkeys(read_with_arguments(script)))
        assert read == launches_in_bash(script, ARGUMENTS), seed


@pytest.mark.parametrize("chosen", seeds(15, 300), ids=str)
def test_unknown_tests_give_the_launches_of_every_environment(tmp_path, chosen):
    script = tmp_path / "job.sh"
    for seed in chosen:
        script.write_text(Writer(seed, unknowns=True).script())
        real = set()
        for values in itertools.product("01", repeat=len(FLAGS)):
            real.update(
                launches_in_bash(script, ARGUMENTS, **dict(zip(FLAGS, values, strict=True)))
            )
        assert set(read_with_arguments(script)) == real, seed


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --x 1 {flag} --y 2",
        'A=(\n  --x 1\n  {flag}\n)\npython train.py "${{A[@]}}" --y 2',
        'C=(python train.py --x 1 {flag} --y 2)\n"${{C[@]}}"',
        'F="--x 1"\nF+=" {flag}"\npython train.py $F --y 2',
        "bash -c 'python train.py --x 1 {flag} --y 2' > /dev/null",
        'Y=2\nexport C="python train.py --x 1 \\\n {flag} --y $Y"\nnice bash -c "$C"',
        'C="python train.py --x 1 {flag} --y 2"\neval "$C"',
        "read -r -d '' F <<EOF\n--x 1 \\\n {flag}\nEOF\npython train.py $F --y 2",
        'go() {{ python train.py --x 1 "$@" --y 2; }}\ngo {flag}\ngo',
    ],
)
@pytest.mark.parametrize("flag", ["", "--key 8", "--key=${K:-8}"])
@pytest.mark.parametrize("value", ["4", '{"a b": "$c"}'])
def test_bash_passes_the_value_that_a_fix_wrote(tmp_path, text, flag, value):
    script = tmp_path / "job.sh"
    script.write_text(text.format(flag=flag))
    script.write_text(show("--set", "key", json.dumps(value), script))
    launches = launches_in_bash(script)
    assert launches
    for launch in launches:
        words = [part for word in launch[1:-1] for part in word.split("=")]
        flags = dict(zip(words[::2], words[1::2], strict=True))
        assert flags == {"--x": "1", "--key": value, "--y": "2"}, script.read_text()


def planned(tmp_path, script, flags="--gpu h100"):
    (tmp_path / "job.sh").write_text(script.replace("JOB", JOB))
    return plan(f"--launch job.sh {flags}", cwd=tmp_path)


def doubts(report):
    return [doubt["setting"] for doubt in report["unsure"]]


SLURM = "#!/bin/bash\n#SBATCH -N 2 # machines\n#SBATCH --gres=gpu:a100:4\n"


@pytest.mark.parametrize(
    ("script", "devices", "unsure"),
    [
        (SLURM + "srun torchrun --nnodes $SLURM_NNODES --nproc-per-node gpu JOB", 8, []),
        (
            SLURM + "srun bash -c 'accelerate launch --machine_rank $SLURM_PROCID "
            "--num_processes $((SLURM_NNODES * SLURM_GPUS_ON_NODE)) JOB'",
            8,
            [],
        ),
        ("#SBATCH --gpus=6\ntorchrun --nproc_per_node $SLURM_GPUS_ON_NODE JOB", 6, []),
        (SLURM + "srun --ntasks-per-node 4 python JOB", 8, ["ntasks"]),
        (SLURM + "srun -n8 bash -c 'LOCAL_RANK=$SLURM_LOCALID python JOB'", 8, []),
        (SLURM + "srun -n 8 torchrun --nnodes 2 --nproc_per_node 4 JOB", 8, ["ntasks"]),
        (SLURM + "python JOB", 1, ["SLURM_GPUS_ON_NODE"]),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 python JOB", 1, ["CUDA_VISIBLE_DEVICES"]),
        ("CUDA_VISIBLE_DEVICES=0,1\npython JOB", 1, []),
        ("CUDA_VISIBLE_DEVICES=0 deepspeed --num_gpus 4 JOB", 4, []),
        ("deepspeed -i a:0,1@b:0,1,2 JOB", 5, []),
        ("deepspeed --hostfile hosts --num_gpus 2 JOB", 2, ["--hostfile"]),
        ("mpirun -np 4 -x PATH --mca btl self python JOB", 4, []),
        ("docker run --gpus '\"device=1,2\"' image torchrun --nproc_per_node auto JOB", 2, []),
        ("docker run -e CUDA_VISIBLE_DEVICES=0,1,2 image accelerate launch JOB", 3, []),
        ("export CUDA_VISIBLE_DEVICES=0,1\ndocker run image python JOB", 1, []),
        ("torchrun --master_port $PORT --nproc_per_node 2 $HOME/JOB", 2, []),
        ("torchrun --nproc_per_node $(nvidia-smi -L | wc -l) JOB", 1, ["--nproc_per_node"]),
        ("torchrun --nnodes $N --nproc_per_node 8 JOB", 8, ["--nnodes"]),
        ("torchrun $DISTRIBUTED JOB", 1, ["$DISTRIBUTED"]),
        ("accelerate launch --mixed_precision $P JOB", 1, ["--mixed_precision"]),
        ("$LAUNCHER JOB", 1, ["$LAUNCHER"]),
        ("nsys profile -o out python JOB", 1, ["nsys"]),
        ("ACCELERATE_USE_FSDP=true torchrun --nproc_per_node 2 JOB", 2, ["ACCELERATE_USE_FSDP"]),
        ("ACCELERATE_USE_FSDP=false WANDB_MODE=$MODE uv run JOB", 1, []),
        ("PYTORCH_ALLOC_CONF=$CONF python JOB", 1, ["PYTORCH_ALLOC_CONF"]),
    ],
)
def test_the_launcher_gives_the_devices_or_a_doubt(tmp_path, script, devices, unsure):
    report = planned(tmp_path, script)
    assert report["devices"] == devices
    assert [name.strip("-$") for name in doubts(report)] == [name.strip("-$") for name in unsure]


def test_a_counted_gpu_settles_an_unknown_number_of_processes(tmp_path):
    report = planned(tmp_path, "torchrun --nproc_per_node $N JOB", "--gpu 8xh100")
    assert (report["devices"], doubts(report)) == (8, [])


@pytest.mark.parametrize(
    ("script", "twin"),
    [
        ("torchrun JOB", "--ddp -- python JOB"),
        ("ACCELERATE_MIXED_PRECISION=bf16 python JOB --bf16 false", "-- python JOB"),
        (
            "NPROC_PER_NODE=2 NNODES=2 FORCE_TORCHRUN=1 llamafactory-cli train lf.yaml",
            "--recipe lf.yaml --num_processes 4 --alloc_conf expandable_segments:True",
        ),
        ("NNODES=2 CUDA_VISIBLE_DEVICES=0 llamafactory-cli train lf.yaml", "--recipe lf.yaml"),
        (
            "axolotl train ax.yaml --launcher torchrun -- --nproc_per_node=2",
            "--recipe ax.yaml --num_processes 2",
        ),
    ],
)
def test_variables_and_launchers_shape_the_job(tmp_path, script, twin):
    (tmp_path / "lf.yaml").write_text(
        "model_name_or_path: Qwen/Qwen3-0.6B\nstage: sft\nfinetuning_type: lora\ncutoff_len: 64"
    )
    (tmp_path / "ax.yaml").write_text("base_model: Qwen/Qwen3-0.6B\nsequence_len: 64")
    report = planned(tmp_path, script)
    expected = plan("--gpu h100 " + twin.replace("JOB", JOB), cwd=tmp_path)
    for key in ("peak", "devices", "strategy"):
        assert report[key] == expected[key], key


@pytest.mark.parametrize("starter", ["bash", "sbatch -p gpu"])
def test_a_script_is_read_with_its_arguments_and_its_files(tmp_path, starter):
    (tmp_path / "jobs/configs").mkdir(parents=True)
    (tmp_path / "jobs/sizes.env").write_text("LENGTH=96\n")
    (tmp_path / "jobs/configs/sft.yaml").write_text(
        "model_name_or_path: Qwen/Qwen3-0.6B\nbf16: true"
    )
    (tmp_path / "jobs/run.sh").write_text(
        'HERE=$(cd "$(dirname "$0")" && pwd)\nsource "$HERE/sizes.env"\ncd "$HERE/configs"\n'
        "while getopts b: option; do BATCH=$OPTARG; done\ntouch ran\n"
        "python train.py --config sft.yaml --max_length $LENGTH "
        "--per_device_train_batch_size $BATCH"
    )
    report = plan(f"--gpu h100 -- {starter} jobs/run.sh -b 3", cwd=tmp_path)
    flags = "--max_length 96 --per_device_train_batch_size 3"
    twin = plan(
        f"--gpu h100 -- python train.py --config jobs/configs/sft.yaml {flags}", cwd=tmp_path
    )
    assert (report["peak"], report["unsure"]) == (twin["peak"], [])
    assert not list(tmp_path.rglob("ran"))
