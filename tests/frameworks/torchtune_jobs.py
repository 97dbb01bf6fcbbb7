"""torchtune's jobs. Its builders fix a model's depth, so these train a whole small one."""

import json

import yaml

from conformance.jobs import catalog_config
from frameworks.job import Framework, Job
from program import ROOT
from programs.catalog import TORCHTUNE

BUILDERS = "torchtune.models.qwen2_5"
LORA = {
    "_component_": f"{BUILDERS}.lora_qwen2_5_0_5b",
    "lora_attn_modules": ["q_proj", "v_proj", "output_proj"],
    "apply_lora_to_mlp": True,
    "lora_rank": 32,
    "lora_alpha": 64,
}
FULL = {"_component_": f"{BUILDERS}.qwen2_5_0_5b"}


def job_of(name, recipe, model, keys, cards=1):
    config = yaml.safe_load((ROOT / "tests/programs/recipes/tune.yaml").read_text())
    config |= {"model": model, "enable_activation_offloading": False, "optimizer_in_bwd": False}
    config["tokenizer"] |= {"path": "model/vocab.json", "merges_file": "model/merges.txt"}
    config["tokenizer"] |= {"max_seq_len": 1024}
    config["checkpointer"] |= {"checkpoint_dir": "model"}
    files = {"job.yaml": yaml.safe_dump(config | keys, sort_keys=False)}
    ranks = f"--nproc_per_node {cards} " if cards > 1 else ""
    gpu = f"{cards}xa100-80gb" if cards > 1 else "a100-80gb"
    command = f"tune run {ranks}{recipe} --config job.yaml"
    return Job(name, gpu, catalog_config("Qwen/Qwen2.5-0.5B"), command, files)


def jobs():
    one_pass = {"gradient_accumulation_steps": 1}
    return [
        job_of("lora", "lora_finetune_single_device", LORA, one_pass),
        job_of("full", "full_finetune_single_device", FULL, {}),
        job_of(
            "in-backward",
            "full_finetune_single_device",
            FULL,
            one_pass | {"optimizer_in_bwd": True},
        ),
        job_of("sharded", "full_finetune_distributed", FULL, one_pass, cards=2),
    ]


def write_data(job, folder):
    rows = [{"instruction": "word", "input": "", "output": " word" * 1100}] * 32
    (folder / "instructions.json").write_text(json.dumps(rows))


# It has no schema, so these are the top-level keys of the configs of its plain fine-tunes.
LIST_KEYS = """
import importlib.util, json, pathlib, yaml
root = pathlib.Path(importlib.util.find_spec("torchtune").origin).parents[1] / "recipes/configs"
keys = {}
for path in sorted(root.glob("llama3_[12]/*B_[fl]*.yaml")):
    if not any(word in path.name for word in ("dpo", "KD")):
        keys |= {k: v for k, v in yaml.safe_load(path.read_text()).items() if type(v) is not dict}
print(json.dumps(keys))
"""

FRAMEWORK = Framework(
    TORCHTUNE,
    jobs,
    lambda checkout: [],
    "meta-pytorch+torchtune",
    write_data,
    LIST_KEYS,
    lambda keys: job_of("keys", "full_finetune_single_device", FULL, keys),
)
