"""LLaMA-Factory's jobs."""

import json

from conformance.jobs import catalog_config
from frameworks.job import Framework, Job
from programs.catalog import LLAMA_FACTORY

BASE = {
    "model_name_or_path": "model",
    "do_train": True,
    "dataset": "texts",
    "dataset_dir": ".",
    "template": "qwen",
    "output_dir": "out",
    "report_to": "none",
}


def job_of(name, model, keys, gpu="a100-80gb"):
    files = {"job.yaml": json.dumps(BASE | keys, indent=1)}
    return Job(name, gpu, catalog_config(model, 2), "llamafactory-cli train job.yaml", files)


def jobs():
    keys = {"finetuning_type": "lora", "per_device_train_batch_size": 2, "bf16": True}
    return [job_of("lora", "Qwen/Qwen2.5-0.5B", keys)]


def write_data(job, folder):
    """Some texts are longer than any limit, and the rest make padding."""
    rows = [
        {"instruction": "word", "input": "", "output": " word" * (9000 if n % 2 else 50)}
        for n in range(64)
    ]
    (folder / "texts.json").write_text(json.dumps(rows))
    (folder / "dataset_info.json").write_text(json.dumps({"texts": {"file_name": "texts.json"}}))


FRAMEWORK = Framework(LLAMA_FACTORY, jobs, list, "hiyouga+LlamaFactory", write_data, "", None)
