"""`dryfit run` on several GPUs in one process."""

import json
import re

import pytest

import dry
from sampling import thorough

pytestmark = pytest.mark.slow

MIB = 1 << 20
PEAKS = 'print("peaks", [torch.cuda.max_memory_allocated(i) for i in (0, 1)])\n'


def by_card(result):
    """Each card's breakdown in MiB. Its replay must give what PyTorch itself counted."""
    counted = json.loads(re.search(r"peaks (.*)", result["log"])[1])
    assert [gpu["index"] for gpu in result["gpus"]] == [0, 1]
    assert [gpu["peak"]["allocated_bytes"] for gpu in result["gpus"]] == counted
    assert result["peak"] == result["gpus"][result["gpu"]]["peak"]
    return [{name: size // MIB for name, size in dry.shares(x).items()} for x in result["gpus"]]


def test_the_verdict_is_the_worst_cards(tmp_path):
    script = """\
        import torch
        first = torch.nn.Linear(4096, 4096, bias=False, device=0)
        second = torch.nn.Linear(4096, 1 << 16, bias=False, device=1)
        optimizer = torch.optim.SGD([first.weight, second.weight])
        for _ in range(1000):
            second(first(torch.ones(1 << 16, 4096, device=0)).to(1)).sum().backward()
            optimizer.step()
    """
    command = dry.script(tmp_path, script, PEAKS)
    result = dry.report(tmp_path, "--gpu 3xt4 --html page.html", command)
    assert [card["weights"] for card in by_card(result)] == [64, 1024]
    assert [gpu["verdict"] for gpu in result["gpus"]] == ["fits", "oom"]
    assert (result["verdict"], result["gpu"], result["oom"]["shape"]) == ("oom", 1, [1 << 16] * 2)
    assert result["parameters"]["trainable"] == 17 << 24
    assert result["warnings"] == ["The command uses 2 of the 3 GPUs."]
    page = (tmp_path / "page.html").read_text()
    assert re.search(r"Does not fit: needs [\d.]+ GiB on GPU 1", page)
    assert re.search(r"GPU 0 +[\d.]+ GiB +fits", page)


def test_data_parallel_copies_weights_and_keeps_state_on_the_first_card(tmp_path):
    script = """\
        import torch
        class Model(torch.nn.Sequential):
            def forward(self, x):
                assert self.places.tolist() == [0, 1, 2]
                return super().forward(x).exp().sum(1)
        model = Model(torch.nn.Linear(4096, 4096, bias=False))
        model.register_buffer("places", torch.arange(3))
        model = torch.nn.DataParallel(model.cuda())
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(1000):
            model(torch.ones(1 << 16, 4096)).sum().backward()
            optimizer.step()
    """
    result = dry.report(tmp_path, "--gpu 2xt4", dry.script(tmp_path, script, PEAKS))
    first, second = by_card(result)
    assert (first["weights"], second["weights"], first["optimizer state"]) == (64, 64, 128)
    assert "optimizer state" not in second
    assert min(first["activations"], second["activations"]) >= 1024  # half of each of two tensors
    assert result["parameters"] == {"total": 1 << 24, "trainable": 1 << 24}
    assert result["job"].endswith("2 x T4 under DataParallel")
    assert second["outside PyTorch"] > 1024  # with NCCL


@thorough
@pytest.mark.parametrize("device_map", ["auto", None])
def test_the_trainer_uses_both_cards(tmp_path, small_llama, device_map):
    script = f"""\
        import torch, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained(
            "{small_llama}", device_map={device_map!r}, max_memory={{0: "700MiB", 1: "2GiB"}}
        )
        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=2)
        sample = {{"input_ids": [5] * 512, "labels": [5] * 512}}
        transformers.Trainer(model, arguments, train_dataset=[sample] * 1000).train()
    """
    result = dry.report(tmp_path, "--gpu 2xt4", dry.script(tmp_path, script, PEAKS))
    weights = [card["weights"] for card in by_card(result)]
    copies = 1 if device_map else 2
    assert sum(weights) * MIB == pytest.approx(copies * result["models"][0]["bytes"], rel=0.01)
    assert result["job"].endswith("in one process" if device_map else "under DataParallel")


@thorough
def test_a_rank_that_spreads_over_the_cards_is_not_promised(tmp_path):
    dry.script(tmp_path, dry.SETUP, "other = torch.ones(8, device=1)\n", dry.FOREVER)
    result = dry.report(tmp_path, "--gpu 2xt4", "torchrun --nproc_per_node 2 train.py")
    assert dry.doubted(result) == ["ranks"]
