"""What a dry run's report calls things: kinds of activation, models and lines."""

import pytest

import dry
from dry import SCRIPTS
from sampling import thorough

pytestmark = pytest.mark.slow

MIB = 1 << 20


def parts(result, name):
    (share,) = (share for share in result["breakdown"] if share["name"] == name)
    return {part["name"]: part["bytes"] // MIB for part in share["parts"] if part["bytes"] >= MIB}


def test_models_and_activations_are_told_apart_without_their_names(tmp_path):
    result = dry.report(tmp_path, "--gpu t4", f"python {SCRIPTS}/companions.py")
    size = 4 * 256 + 2 * 256 + 2 * 257 * 256 + 257 * 1024 + 1025 * 256
    assert result["parameters"] == {"total": size, "trainable": size}
    assert result["job"].startswith("Learner, all weights, fp32, 16 x 3 x 64 x 64,")
    keys = "parameters", "trainable", "copy_of"
    assert {model["name"]: [model[key] for key in keys] for model in result["models"]} == {
        "learner": [size, size, None],
        "target": [size, 0, "online"],
        "ema": [size, 0, "learner"],
        "reference": [size, 0, "learner"],
        "average": [size, 0, "learner"],
        "encoder": [1 << 20, 0, None],
    }
    assert dry.shares(result, "modules")["average"] == 4 * size
    # The reference's passes are training, and the average's is not.
    assert result["log"].index("trained") < result["log"].index("dryfit: evaluation")

    # In units of the 64 MiB that a token's 256 features take over the batch.
    kinds = {name: size // 64 for name, size in parts(result, "activations").items() if size >= 64}
    assert kinds == {"MLP": 8, "attention": 2, "convolutions": 1, "residuals": 1, "other": 1}


def test_lines_look_into_a_library_that_does_the_whole_job(tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    library = """\
import torch
class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).exp()
def train():
    model = Model(4096, 4096, bias=False).cuda()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    for _ in range(3):
        model(torch.ones(1 << 15, 4096, device="cuda")).sum().backward()
        optimizer.step()
"""
    (packages / "library.py").write_text(library)
    command = dry.script(tmp_path, "import library\nlibrary.train()")
    result = dry.report(tmp_path, "--gpu t4", command, PYTHONPATH=str(packages))
    lines = {name: size // MIB for name, size in dry.shares(result, "lines").items()}
    assert (lines["library.py:4"] // 64, lines["library.py:6"]) == (9, 64)  # with the gradient
    assert {name.partition(":")[0] for name in lines} == {"library.py", "torch/optim/sgd.py"}


@thorough
def test_an_optimizer_and_a_lora_of_the_scripts_own_are_known(tmp_path):
    script = """\
        import torch
        model = torch.nn.Sequential()
        model.lora_a = torch.nn.Linear(1 << 20, 16, bias=False)
        model.lora_b = torch.nn.Linear(16, 1 << 20, bias=False)
        model.cuda()
        moments = {}
        for _ in range(1000):
            model(torch.ones(64, 1 << 20).cuda()).sum().backward()
            with torch.no_grad():
                for weight in model.parameters():
                    if weight not in moments:
                        moments[weight] = torch.zeros_like(weight)
                    weight -= moments[weight].lerp_(weight.grad, 0.1)
    """
    result = dry.report(tmp_path, "--gpu t4", dry.script(tmp_path, script))
    assert dry.shares(result)["optimizer state"] == 128 * MIB
    assert "LoRA r=16" in result["job"]


@thorough
def test_a_resnet_is_convolutions_and_norms(tmp_path):
    result = dry.report(tmp_path, "--gpu t4", f"python {SCRIPTS}/images.py resnet50")
    kinds = parts(result, "activations")
    assert kinds["convolutions"] + kinds["norms"] > 0.9 * sum(kinds.values())


@thorough
def test_the_trainers_lines_are_the_models(tmp_path, small_llama):
    command = f"python {SCRIPTS}/trainer.py --model {small_llama} --lora_r 8 --max_length 500"
    result = dry.report(tmp_path, "--gpu a100", command)
    assert result["lines"][0]["name"].startswith("transformers/loss/loss_utils.py:")
    assert any("modeling_llama.py:" in line["name"] for line in result["lines"])
