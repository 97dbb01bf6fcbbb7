"""The config reader against what the real Transformers classes build and run."""

import json

import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode

import program
from model_tool import load, refusal
from program import ROOT

pytestmark = pytest.mark.slow

MODEL_TYPES = [
    *("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2"),
    *("gemma3_text", "gemma3", "phi3", "granite", "gpt2"),
]
WIDER_TYPES = {
    **dict.fromkeys(["mixtral", "qwen3_moe"], "CausalLM"),
    **dict.fromkeys(["bert", "roberta", "xlm-roberta"], "MaskedLM"),
    **dict.fromkeys(["t5", "bart"], "Seq2SeqLM"),
    **dict.fromkeys(["vit", "swin"], "ImageClassification"),
    "whisper": "SpeechSeq2Seq",
    "vision-encoder-decoder": "ImageTextToText",
}
OTHER_TYPES = {"qwen2_5_vl", "deepseek_v2", "gpt_oss"}
SMALL = {
    "num_hidden_layers": 7,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 50,
    "max_position_embeddings": 40,
    "pad_token_id": 0,
}
SMALL_VISION = {"num_hidden_layers": 1, "hidden_size": 24, "image_size": 256, "num_channels": 2}
# Every family gets every key, to show which ones it ignores.
VARIATIONS = {
    "plain": {},
    "switched_on": {
        "head_dim": 32,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": True,
        "attention_dropout": 0.25,
        "attn_pdrop": 0.3,
        "resid_pdrop": 0.2,
        "embd_pdrop": 0.4,
        "hidden_act": "relu",
        "hidden_activation": "gelu_new",
        "activation_function": "gelu",
        "n_inner": 80,
        "attn_logit_softcapping": 5.0,
        "final_logit_softcapping": 5.0,
        "torch_dtype": "float16",
        "num_labels": 5,
    },
    "switched_off": {
        "tie_word_embeddings": False,
        "use_cache": False,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
        "hidden_act": "gelu",
        "torch_dtype": "float16",
        "dtype": "bfloat16",
        "id2label": {"0": "a", "1": "b", "2": "c"},
    },
    "window": {"sliding_window": 3, "max_window_layers": 2, "sliding_window_pattern": 3},
    "window_in_use": {"sliding_window": 3, "max_window_layers": 2, "use_sliding_window": True},
    "partial_rotary": {"partial_rotary_factor": 0.5},
    "labels_twice": {"num_labels": 4, "id2label": {"0": "a"}},
}
LISTED = {
    "use_sliding_window": True,
    "layer_types": ["full_attention", "sliding_attention", *["full_attention"] * 5],
}
FACTORS = {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8, "factor": 2.0}
CASES = {
    **{f"{kind}-{name}": (kind, keys) for kind in MODEL_TYPES for name, keys in VARIATIONS.items()},
    **{f"{k}-listed": (k, LISTED) for k in ("qwen2", "qwen3", "gemma2", "gemma3_text", "gemma3")},
    **{f"{k}-no_window": (k, {"sliding_window": None}) for k in ("mistral", "phi3", "qwen2")},
    **{f"{k}-null_kv": (k, {"num_key_value_heads": None}) for k in ("llama", "qwen2", "phi3")},
    "llama-nulls": ("llama", {"head_dim": None, "rope_scaling": None}),
    "llama-longrope": ("llama", {"rope_parameters": {"rope_type": "longrope", **FACTORS}}),
    "qwen2-yarn": ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 2.0}}),
    "phi3-yarn": ("phi3", {"rope_scaling": {"type": "yarn", **FACTORS}}),
    "phi3-su": ("phi3", {"rope_scaling": {"type": "su", **FACTORS}}),
    "phi3-nested_factor": ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.75}}),
}
ACTIVATIONS = {
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu",
    "NewGELUActivation": "gelu_new",
    "ReLU": "relu",
}
DTYPES = {None: None, torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


class Watcher(TorchFunctionMode):
    """Notes what a forward pass asks of attention, dropout and tanh."""

    def __init__(self):
        super().__init__()
        self.attention_calls, self.dropouts, self.tanh_widths = [], [], []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.nn.functional.dropout:
            self.dropouts.append(kwargs["p"])
        if func is torch.tanh:
            self.tanh_widths.append(args[0].shape[-1])
        return func(*args, **(kwargs or {}))

    def attend(self, module, query, key, value, attention_mask, **options):
        self.attention_calls.append({"query": query.shape, "key": key.shape, **options})
        return query.transpose(1, 2).contiguous(), None


def build(folder, auto_class=transformers.AutoModelForCausalLM, device="meta", **options):
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device(device):
        return auto_class.from_config(config, trust_remote_code=False, **options)


def observe(folder, device):
    """ModelConfig's fields, from the modules and one forward pass wherever they show there."""
    watcher = Watcher()
    transformers.AttentionInterface.register("watched", watcher.attend)
    stored = transformers.AutoConfig.from_pretrained(folder).dtype
    model = build(folder, device=device, attn_implementation="watched", dtype=torch.float32).train()
    with watcher:
        logits = model(torch.zeros(1, 5, dtype=torch.long, device=device)).logits

    def find(*endings):
        named = model.named_modules()
        return next(m for name, m in named if name.endswith(endings) and "vision" not in name)

    text = model.config.get_text_config()
    embedding = model.get_input_embeddings().weight
    down = find("down_proj", "mlp.c_proj")
    calls = watcher.attention_calls
    windows = [call.get("sliding_window") or 0 for call in calls]
    rotary = [b for name, b in model.named_buffers() if name.endswith("inv_freq")]
    dropouts = watcher.dropouts
    return {
        "layers": len(calls),
        "hidden": embedding.shape[1],
        "intermediate": down.weight.numel() // embedding.shape[1],
        "heads": calls[0]["query"][1],
        "kv_heads": calls[0]["key"][1],
        "head_dim": calls[0]["query"][3],
        "rotary_dim": 2 * len(rotary[0]) if rotary else 0,
        "vocab": logits.shape[-1],
        "max_positions": text.max_position_embeddings,
        "labels": model.config.num_labels,
        "tied_embeddings": model.get_output_embeddings().weight is embedding,
        "qkv_bias": find("q_proj", "qkv_proj", "c_attn").bias is not None,
        "output_bias": find("o_proj", "attn.c_proj").bias is not None,
        "mlp_bias": down.bias is not None,
        "activation": ACTIVATIONS[type(find("act_fn", "activation_fn", ".act")).__name__],
        "sliding_window": max(windows),
        "sliding_layers": [window > 0 for window in windows],
        "attention_dropout": calls[0]["dropout"],
        # Two a layer, after one for the embeddings where there is one.
        "residual_dropout": dropouts[-1] if dropouts else 0,
        "embedding_dropout": dropouts[0] if len(dropouts) % 2 else 0,
        "attention_softcap": calls[0].get("softcap") is not None,
        "logit_softcap": logits.shape[-1] in watcher.tanh_widths,
        "use_cache": text.use_cache,
        "stored_dtype": DTYPES[stored],
        "vision": observe_vision(model.config),
    }


def observe_vision(config):
    vision = getattr(config, "vision_config", None)
    return vision and {
        "layers": vision.num_hidden_layers,
        "hidden": vision.hidden_size,
        "intermediate": vision.intermediate_size,
        "channels": vision.num_channels,
        "image_size": vision.image_size,
        "patch_size": vision.patch_size,
    }


def save(folder, model_type, keys, vision=None):
    if model_type == "gemma3":
        # The outer keys and the decoder's are set apart, so only the right ones can match.
        outer = {"tie_word_embeddings", "torch_dtype", "dtype", "num_labels", "id2label"}
        keys = {
            **{key: value for key, value in keys.items() if key in outer},
            "text_config": {key: value for key, value in keys.items() if key not in outer},
            "vision_config": {"vision_use_head": False, **(vision or {})},
        }
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, **keys}))


def assert_read_as_observed(folder, device):
    observed, read = observe(folder, device), load(folder)
    assert {field: read[field] for field in observed} == observed


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_defaults_are_those_of_the_class(tmp_path, model_type):
    save(tmp_path, model_type, {})
    assert_read_as_observed(tmp_path, "meta")


@pytest.mark.parametrize("case", CASES)
def test_keys_count_where_the_model_reads_them(tmp_path, case):
    model_type, keys = CASES[case]
    save(tmp_path, model_type, {**SMALL, **keys}, SMALL_VISION)
    assert_read_as_observed(tmp_path, "cpu")


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize(
    ("task", "auto_class"),
    [
        ("causal-lm", transformers.AutoModelForCausalLM),
        ("seq-cls", transformers.AutoModelForSequenceClassification),
        ("qa", transformers.AutoModelForQuestionAnswering),
    ],
)
def test_the_task_comes_from_what_transformers_saves(tmp_path, model_type, task, auto_class):
    save(tmp_path, model_type, SMALL, SMALL_VISION)
    try:
        model = build(tmp_path, auto_class)
    except ValueError:
        name = model_type.capitalize() + auto_class.__name__.removeprefix("AutoModel")
        config = json.loads((tmp_path / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps({**config, "architectures": [name]}))
        assert name in refusal(tmp_path)
        return
    before = load(tmp_path)
    model.config.architectures = [type(model).__name__]
    model.config.dtype = None
    model.config.save_pretrained(tmp_path)
    changed = {"task": task, "parameters": model.num_parameters(), "notes": []}
    assert load(tmp_path) == before | changed


# The sizes that these models are known by, which a slip in a row would change.
KNOWN_BILLIONS = {
    "meta-llama/Llama-2-7b-hf": "6.74",
    "meta-llama/Llama-2-13b-hf": "13.0",
    "meta-llama/Llama-2-70b-hf": "69.0",
    "meta-llama/Meta-Llama-3-8B": "8.03",
    "mistralai/Mistral-7B-v0.3": "7.25",
    "Qwen/Qwen2.5-1.5B-Instruct": "1.54",
    "Qwen/Qwen2.5-3B-Instruct": "3.09",
    "Qwen/Qwen3-32B": "32.8",
    "google/gemma-2-27b": "27.2",
    "google/gemma-3-270m": "0.268",
    "google/gemma-3-4b-it": "4.30",
    "google/gemma-3-12b-it": "12.2",
    "google/gemma-3-27b-it": "27.4",
    "microsoft/Phi-3-medium-4k-instruct": "14.0",
    "ibm/PowerLM-3b": "3.51",
    "ibm-granite/granite-3.3-8b-instruct": "8.17",
    "openai-community/gpt2-xl": "1.56",
}


@pytest.mark.parametrize("model_id", KNOWN_BILLIONS)
def test_catalog_rows_have_their_known_size(tmp_path, model_id):
    rows = json.loads((ROOT / "data" / "models.json").read_text())
    config = next(row["config"] for row in rows if model_id in row["ids"])
    config.pop("auto_map", None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert f"{build(tmp_path).num_parameters() / 1e9:#.3g}" == KNOWN_BILLIONS[model_id]


@pytest.fixture
def real_configs(corpus):
    folder = corpus / "configs"
    return {path: json.loads(path.read_text())["model_type"] for path in folder.glob("*.json")}


def test_catalog_rows_agree_with_real_configs(real_configs):
    modelled = [path for path, kind in real_configs.items() if kind not in OTHER_TYPES]
    assert modelled
    for path in modelled:
        name = "naver-clova-ix/donut-base" if "donut" in path.stem else path.stem.replace("--", "/")
        real = load(path)
        if "/" not in name:  # of no published model, so the catalog has no row
            continue
        listed = load(name)
        apart = {"name", "origin", "notes"}
        if listed["task"] == "masked-lm" and real["task"] == "embedding":  # saved without its head
            apart |= {"task", "parameters"}
        if (listed["stored_dtype"], real["stored_dtype"]) == (None, "fp32"):  # saving writes it out
            apart.add("stored_dtype")
        for field in listed.keys() - apart:
            assert listed[field] == real[field], (path.name, field)


def test_real_configs_of_recorded_types_have_the_size_of_their_class(real_configs):
    others = {path: kind for path, kind in real_configs.items() if kind in OTHER_TYPES}
    assert others
    for path, model_type in others.items():
        if not (ROOT / "data" / "programs" / f"{model_type}.txt").exists():
            assert f'model_type is "{model_type}", which is not built in' in refusal(path)
            continue
        config = transformers.CONFIG_MAPPING[model_type].from_json_file(path)
        with torch.device("meta"):
            real = getattr(transformers, config.architectures[0])(config)
        planned = program.plan(model=path, gpu="h100", max_length=64, suggest_fix=False)
        assert planned["parameters"]["total"] == real.num_parameters(), path


@pytest.mark.parametrize("model_type", WIDER_TYPES)
def test_other_families_have_the_size_of_their_class(tmp_path, model_type):
    rows = json.loads((ROOT / "data" / "models.json").read_text())
    listed = [row["config"] for row in rows if row["config"]["model_type"] == model_type]
    defaults = [] if model_type == "vision-encoder-decoder" else [{"model_type": model_type}]
    for config in listed + defaults:
        (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": None}))
        real = build(tmp_path, getattr(transformers, "AutoModelFor" + WIDER_TYPES[model_type]))
        expected = real.num_parameters()
        if config.get("tie_word_embeddings") is False and model_type == "t5":
            # A new T5 is always tied. Loading unties it, when the checkpoint holds a head.
            expected += real.lm_head.weight.numel()
        assert load(tmp_path)["parameters"] == expected, config
