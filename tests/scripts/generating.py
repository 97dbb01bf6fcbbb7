"""generating.py full|short|both CASE...: trains for a step, then generates with small models."""

import gc
import json
import sys

import torch
import transformers as t

import dryfit.run.decoding

mode, *names = sys.argv[1:]
FEWEST_SKIPPED = {"short": dryfit.run.decoding.FEWEST_SKIPPED, "full": sys.maxsize}

NEW = 40
SIZES = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 2, "vocab_size": 5000}
SIZES |= {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 128}
SIZES |= {"eos_token_id": 0, "pad_token_id": 1, "bos_token_id": 2}
T5 = {"d_model": 512, "num_layers": 2, "vocab_size": 5000, "decoder_start_token_id": 0}
KEPT = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
WINDOWED = {"sliding_window": 30, "layer_types": ["sliding_attention", "full_attention"]}
HYBRID = {"layer_types": ["conv", "full_attention"]}


class Counted(t.StoppingCriteria):
    calls = 0

    def __call__(self, ids, scores, **_):
        self.calls += 1
        return torch.full((len(ids),), self.calls == NEW, device=ids.device)


def hoard(model):
    """It keeps something of each token where no cache shows it."""
    kept = []
    model.lm_head.register_forward_hook(lambda _, inputs, __: kept.append(inputs[0].clone()))


# A model's type and config, and the arguments of `generate`.
CASES = {
    "greedy": ("llama", SIZES, {}),
    "padded": ("llama", SIZES, {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2}),
    "few-beams": ("llama", SIZES, {"num_beams": 2, "max_new_tokens": 14, **KEPT}),
    "scores": ("llama", SIZES, {"do_sample": True, **KEPT}),
    "beams": ("llama", SIZES, {"num_beams": 3, "num_return_sequences": 2}),
    "beam-scores": ("llama", SIZES, {"num_beams": 2, **KEPT}),
    "window": ("gemma2", SIZES | WINDOWED, {"max_new_tokens": 60, "disable_compile": True}),
    "static": ("llama", SIZES, {"cache_implementation": "static", "disable_compile": True}),
    "static-window": (
        "gemma2",
        SIZES | WINDOWED,
        {"cache_implementation": "static", "max_new_tokens": 60, "disable_compile": True},
    ),
    "hybrid": ("lfm2", SIZES | HYBRID, {}),
    "mamba": ("mamba", SIZES, {}),
    "t5": ("t5", T5, {}),
    "t5-beams": ("t5", T5, {"num_beams": 2}),
    "gpt2": ("gpt2", {"n_layer": 2, "vocab_size": 5000, "eos_token_id": 0}, {}),
    "no-cache": ("llama", SIZES, {"use_cache": False}),
    "embeds": ("llama", SIZES, {}),
    "counted": ("llama", SIZES, {"max_new_tokens": NEW + 20}),
    "hoard": ("llama", SIZES, {}),
    "hidden": ("llama", SIZES, {"return_dict_in_generate": True, "output_hidden_states": True}),
    "tiny-vocabulary": ("llama", SIZES | {"vocab_size": 8}, {"do_sample": True}),
    "long": ("llama", SIZES | {"num_hidden_layers": 4}, {"max_new_tokens": 600}),
}


def shapes(value):
    if isinstance(value, dict):
        return {key: shapes(part) for key, part in value.items()}
    return list(map(shapes, value)) if isinstance(value, tuple) else getattr(value, "shape", None)


def generate(name):
    kind, sizes, options = CASES[name]
    config = t.AutoConfig.for_model(kind, **sizes)
    auto = t.AutoModelForSeq2SeqLM if config.is_encoder_decoder else t.AutoModelForCausalLM
    with torch.device("cuda"):
        model = auto.from_config(config, torch_dtype=torch.bfloat16).eval()
    forwards = []
    model.get_output_embeddings().register_forward_hook(lambda *_: forwards.append(1))
    ids = torch.full((64, 2), 5, device="cuda")
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if name == "padded":
        inputs["attention_mask"][0, :1] = 0
    if name == "embeds":
        inputs["inputs_embeds"] = model.get_input_embeddings()(inputs.pop("input_ids")).detach()
    if name == "counted":
        inputs["stopping_criteria"] = [Counted()]
    if name == "hoard":
        hoard(model)
    if not hasattr(model.generation_config, "disable_compile"):
        options = {key: value for key, value in options.items() if key != "disable_compile"}
    torch.cuda.reset_peak_memory_stats()
    output = model.generate(**inputs, **{"max_new_tokens": NEW} | options)
    sequences = getattr(output, "sequences", output)
    return {
        "shapes": shapes(output),
        "last": sorted({*sequences[:, 2:].flatten().tolist()}),
        "requested": torch.cuda.memory_stats()["requested_bytes.all.peak"],
        "forwards": len(forwards),
    }


gc.freeze()  # collections are then quick
weight = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(weight.parameters())
weight(torch.ones(8).cuda()).sum().backward()
optimizer.step()
torch.nn.functional.linear(*[torch.ones(8, 8).cuda().bfloat16()] * 2)  # cuBLAS takes its workspace
for way in FEWEST_SKIPPED if mode == "both" else [mode]:
    dryfit.run.decoding.FEWEST_SKIPPED = FEWEST_SKIPPED[way]
    for name in names:
        gc.collect()
        torch.cuda.empty_cache()
        print("case", way, name, json.dumps(generate(name)))
