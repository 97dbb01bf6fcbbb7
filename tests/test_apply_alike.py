"""With code that dryfit has never seen, a lever gives the same loss and gradients, or refuses."""

import copy
import functools
import random

import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import dry
import dryfit
from dryfit.levers import logits as chunks
from test_apply import SMALL, assert_trains_alike, causal_model, saved_bytes

pytestmark = pytest.mark.slow

WORDS = SMALL["vocab_size"]
WEIGHTS = torch.linspace(0.1, 2, WORDS)
CHUNKED = {"chunked_loss": True}
CHECKPOINTED = {"checkpoint_blocks": "all"}


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "TOKENS", 16)


def loss_of(model, **options):
    tokens = torch.randint(1, WORDS, (2, 21))
    return model(input_ids=tokens, labels=tokens.masked_fill(tokens < 20, -100), **options)[0]


def entropy(logits, labels, **options):
    rows = logits[..., :-1, :].contiguous().view(-1, logits.size(-1))
    return functional.cross_entropy(rows, labels[:, 1:].flatten(), **options)


def with_loss(function):
    model = causal_model("llama")
    model.loss_function = lambda logits, labels, **_: function(logits, labels)
    return model


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, logits):
        context.shape = logits.shape
        return logits.logsumexp(-1)

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient[..., None].expand(context.shape)


LOSSES = {
    "smoothed": lambda x, y: entropy(x, y, label_smoothing=0.3),
    "class weights": lambda x, y: entropy(x, y, weight=WEIGHTS, label_smoothing=0.1),
    "another ignored": lambda x, y: entropy(x, y.clamp(min=20), ignore_index=20, reduction="sum"),
    "focal": lambda x, y: (1 - (-entropy(x, y, reduction="none")).exp()).square().mean(),
    "not shifted": lambda x, y: nn.CrossEntropyLoss()(x.flatten(0, 1), y.flatten()),
    "temperature and bias": lambda x, y: entropy(0.5 * x.double() + WEIGHTS, y),
    "masked rows": lambda x, y: functional.cross_entropy(x[y > 40], y[y > 40]),
    "fewer words": lambda x, y: entropy(x[..., :50], y.clamp(max=49)),
    "last token": lambda x, y: functional.cross_entropy(x[:, -1], y[:, 0].clamp(min=0)),
    "z-loss": lambda x, y: entropy(x, y) + torch.logsumexp(x, dim=2, keepdim=True).square().mean(),
    "no gradient": lambda x, y: entropy(x, y) * entropy(x.detach(), y),
    "by accuracy": lambda x, y: entropy(x, y) * (1 + (x.argmax(-1) % 2).float().mean()),
}
WHOLE_LOSSES = {
    "of all logits": lambda x, y: entropy(x, y) + x.square().mean(),
    "across tokens": lambda x, y: entropy(x, y) + x.logsumexp(1).mean(),
    "scaled by token": lambda x, y: entropy(x * (y[..., None] > 40), y),
    "in place": lambda x, y: entropy(x.mul_(2), y),
    "words second": lambda x, y: functional.cross_entropy(x.transpose(1, 2), y),
    "soft labels": lambda x, y: functional.cross_entropy(x[0], WEIGHTS.expand(x[0].shape)),
    "own function": lambda x, y: entropy(x, y) + Doubled.apply(x).mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_custom_loss_is_the_same_and_keeps_no_logits(name):
    model = with_loss(LOSSES[name])
    assert_trains_alike(model, loss_of, CHUNKED)
    whole = saved_bytes(model, loss_of)
    dryfit.apply(model, **CHUNKED)
    assert saved_bytes(model, loss_of) < whole


@pytest.mark.parametrize("name", WHOLE_LOSSES)
def test_a_loss_that_needs_the_whole_logits_is_refused(name):
    model = with_loss(WHOLE_LOSSES[name])
    loss_of(model).backward()
    dryfit.apply(model, **CHUNKED)
    with pytest.raises(ValueError, match=r"chunked_loss cannot .* Leave it out"):
        loss_of(model).backward()
    assert "forward" not in vars(model.lm_head)


class Regularised(transformers.LlamaForCausalLM):
    def forward(self, **inputs):
        output = super().forward(**inputs, output_hidden_states=True)
        output.loss = output.loss + output.hidden_states[-1].square().mean()
        output.loss = output.loss + 0.01 * output.logits.logsumexp(-1).square().mean()
        return output


def test_a_subclass_keeps_its_extra_terms():
    assert_trains_alike(Regularised(causal_model("llama").config).train(), loss_of, CHUNKED)


@pytest.mark.parametrize(
    "options",
    [
        {"ignore_index": -100, "num_items_in_batch": 7},
        {"shift_labels": torch.arange(42).view(2, 21), "ignore_index": 5},
        {"shift_labels": torch.arange(8).view(2, 4), "logits_to_keep": 4},
        {"return_dict": False},
    ],
    ids=", ".join,
)
def test_the_options_of_the_forward_pass_hold(options):
    assert_trains_alike(causal_model("llama"), functools.partial(loss_of, **options), CHUNKED)


def test_the_head_runs_under_the_autocast_of_its_call():
    def in_full_precision(logits, labels):
        with torch.autocast("cpu", enabled=False):
            return entropy(logits.float(), labels)

    model, losses = with_loss(in_full_precision), []
    for chunked in (False, True):
        torch.manual_seed(0)
        with dryfit.apply(model, chunked_loss=chunked), torch.autocast("cpu"):
            losses.append(loss_of(model))
    torch.testing.assert_close(*losses)


def test_a_head_that_chunks_would_change_is_refused():
    options = {"target_modules": ["lm_head"], "lora_dropout": 0.5}
    random_head = peft.get_peft_model(causal_model("llama"), peft.LoraConfig(**options))
    watched = causal_model("llama")
    watched.lm_head.register_forward_hook(lambda *_: None)
    for model, reason in ((random_head, "dropout"), (watched, "hooks")):
        with dryfit.apply(model, **CHUNKED), pytest.raises(ValueError, match=reason):
            loss_of(model)


def test_a_loss_outside_the_model_gets_whole_logits_and_a_warning():
    model = causal_model("llama")
    with dryfit.apply(model, **CHUNKED), pytest.warns(match="saves nothing"):
        assert model(torch.ones(1, 3, dtype=torch.long)).logits.isfinite().all()


@pytest.mark.parametrize("kind", [peft.PrefixTuningConfig, peft.PromptTuningConfig])
@pytest.mark.parametrize("levers", [{"checkpoint_blocks": 2}, CHECKPOINTED | CHUNKED], ids=str)
def test_virtual_tokens_train_alike(kind, levers):
    config = kind(task_type="CAUSAL_LM", num_virtual_tokens=4)
    assert_trains_alike(peft.get_peft_model(causal_model("llama"), config), loss_of, levers)


def test_a_cache_that_the_script_asks_for_is_filled_once():
    def in_two_parts(model):
        cache = transformers.DynamicCache()
        parts = [loss_of(model, cache=cache, use_cache=True) for _ in range(2)]
        parts[0].backward(retain_graph=True)
        assert cache.get_seq_length() == 42
        return sum(parts)

    assert_trains_alike(causal_model("llama"), in_two_parts, CHECKPOINTED)


def test_packed_sequences_see_the_same_or_are_refused():
    packed = functools.partial(loss_of, position_ids=(torch.arange(21) % 7).expand(2, 21))
    model = causal_model("llama")
    with dryfit.apply(model, **CHUNKED), pytest.raises(ValueError, match="use_cache = False"):
        packed(model)
    model.config.use_cache = False
    assert_trains_alike(model, packed, CHECKPOINTED | CHUNKED)


class Block(nn.Module):
    def __init__(self, habit):
        super().__init__()
        self.habit, self.linear = habit, nn.Linear(8, 8)
        self.normed = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
        self.calls, self.generator = 0, torch.Generator().manual_seed(0)
        self.register_buffer("average", torch.ones(8))

    def forward(self, x, notes):
        return self.linear(HABITS[self.habit](self, x, notes)).tanh()


def counting(block, x, _):
    block.calls += 1
    return x * block.calls


def averaging(block, x, _):
    block.average.data.lerp_(x.detach().mean(0), 0.5)
    return x * block.average.clone()


def noting(_, x, notes):
    notes["depth"] = notes.get("depth", 0) + 1
    return x * notes["depth"]


HABITS = {
    "spectral norm": lambda block, x, _: block.normed(x),
    "Python's generator": lambda _, x, __: x * random.random(),
    "NumPy's generator": lambda _, x, __: x * np.random.rand(),
    "its own generator": lambda block, x, _: x * torch.rand(8, generator=block.generator),
    "its mode": lambda block, x, _: x * (2 if block.training else 3),
    "a counter": counting,
    "a moving average": averaging,
    "a shared dict": noting,
}


class Stack(nn.ModuleList):
    def forward(self, x):
        notes = {}
        for block in self:
            x = block(x, notes=notes)
        return x


@pytest.mark.parametrize("habit", HABITS)
def test_a_block_with_state_runs_again_as_it_ran_first(habit):
    def loss_and_switch(model):
        output = model.train()(torch.rand(4, 8))
        model.eval()
        return output.square().sum()

    assert_trains_alike(Stack(Block(habit) for _ in range(3)), loss_and_switch, CHECKPOINTED)


def test_a_block_that_overwrites_its_input_is_refused():
    blocks = (nn.Sequential(nn.LeakyReLU(inplace=True), nn.Linear(8, 8)) for _ in range(2))
    model = nn.Sequential(*blocks)
    dryfit.apply(model, offload_activations=True, **CHECKPOINTED)
    with pytest.raises(ValueError, match="overwritten in place"):
        model(torch.randn(4, 8))


def test_offloading_keeps_autograds_check_of_overwritten_tensors():
    model = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid(), nn.LeakyReLU(inplace=True))
    for offloaded in (False, True):
        with dryfit.apply(model, offload_activations=offloaded):
            loss = model(torch.randn(4, 8)).sum()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_copy_of_a_model_that_another_library_patched_uses_its_own_weights():
    model = nn.Linear(8, 8)
    model.forward = functools.partial(nn.Linear.forward, model)
    dryfit.apply(model, offload_activations=True)
    twin = copy.deepcopy(model)
    twin(torch.ones(8)).sum().backward()
    assert twin.weight.grad is not None and model.weight.grad is None


@pytest.mark.thorough
def test_a_dry_run_sees_what_a_custom_loss_saves(tmp_path):
    script = """
        import sys, dryfit, torch, transformers
        config = transformers.LlamaConfig(
            hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=1
        )
        model = transformers.LlamaForCausalLM(config).cuda()
        usual = model.loss_function
        model.loss_function = lambda logits, **k: usual(logits, **k) + logits.logsumexp(-1).mean()
        dryfit.apply(model, chunked_loss=True, checkpoint_blocks="all")
        optimizer, tokens = torch.optim.SGD(model.parameters()), torch.ones(64, 128).long().cuda()
        while True:
            with torch.autocast("cuda"):
                model(tokens, labels=tokens).loss.backward()
            optimizer.step()
    """
    result = dry.report(tmp_path, "--gpu t4", dry.script(tmp_path, script))
    whole_logits = 64 * 128 * 32000 * 2
    assert result["peak"]["allocated_bytes"] < whole_logits
