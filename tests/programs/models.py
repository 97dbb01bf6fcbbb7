"""Published models cut to a few layers, with hollow weights and a small tokenizer."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import hollow

END, START_OF_TURN, END_OF_TURN = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
MERGES = [("w", "o"), ("wo", "r"), ("wor", "d"), ("Ġ", "word")]
PIECES = [
    *(END, START_OF_TURN, END_OF_TURN),
    *sorted(pre_tokenizers.ByteLevel.alphabet()),
    *map("".join, MERGES),
]


def _sizes(hidden, intermediate, heads, kv_heads, vocabulary, **others):
    return {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "num_hidden_layers": 2,
        "max_position_embeddings": 32768,
        **others,
    }


CAUSAL = {
    "llama": _sizes(4096, 14336, 32, 8, 128256, rope_theta=5e5, rms_norm_eps=1e-5),  # 3.1 8B
    "qwen2": _sizes(896, 4864, 14, 2, 151936, tie_word_embeddings=True),  # 2.5 0.5B
    "qwen3_5": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
    },
    "gpt_oss": {"num_hidden_layers": 2, "num_local_experts": 32},  # 20B
    "mamba2": {"num_hidden_layers": 2, "hidden_size": 768, "num_heads": 24, "n_groups": 1},  # 130M
}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1))


def write_tokenizer(folder, special=(), template=CHAT_TEMPLATE):
    """It makes one token of each `word`. Any release of Transformers reads these files."""
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    words = Tokenizer(models.BPE(vocabulary, MERGES))
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = decoders.ByteLevel()
    words.add_special_tokens([END, START_OF_TURN, END_OF_TURN, *special])
    words.save(str(folder / "tokenizer.json"))
    words.model.save(str(folder))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "pad_token": END,
        "eos_token": END_OF_TURN,
        "chat_template": template,
    }
    write_json(folder / "tokenizer_config.json", settings)


def write_causal(folder):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = {"model_type": folder.name, "torch_dtype": "bfloat16", **ids, **CAUSAL[folder.name]}
    hollow.write_model(folder, config)
    write_json(folder / "generation_config.json", ids)
    write_tokenizer(folder)


def write_wav2vec2(folder):
    write_json(folder / "config.json", {"model_type": "wav2vec2", "num_hidden_layers": 2})
    hollow.write_checkpoint(folder, transformers.AutoModelForCTC, torch.float32)


def write_whisper(folder):
    layers = {"encoder_layers": 2, "decoder_layers": 2}
    write_json(folder / "config.json", {"model_type": "whisper", **layers})
    hollow.write_checkpoint(folder, transformers.AutoModelForSpeechSeq2Seq, torch.float32)


def write_litgpt(folder):
    """Llama 3.2 1B in LitGPT's own format."""
    width, inner, vocabulary = 2048, 8192, 128256
    config = {
        "name": "Llama-3.2-1B",
        "n_layer": 2,
        "n_embd": width,
        "intermediate_size": inner,
        "padded_vocab_size": vocabulary,
        "n_head": 32,
        "n_query_groups": 8,
        "rotary_percentage": 1.0,
        "parallel_residual": False,
        "bias": False,
        "norm_class_name": "RMSNorm",
        "mlp_class_name": "LLaMAMLP",
    }
    write_json(folder / "model_config.yaml", config)
    write_tokenizer(folder)
    block = {
        "norm_1": [width],
        "norm_2": [width],
        "attn.qkv": [width * 3 // 2, width],
        "attn.proj": [width, width],
        "mlp.fc_1": [inner, width],
        "mlp.fc_2": [inner, width],
        "mlp.proj": [width, inner],
    }
    shapes = {
        "lm_head": [vocabulary, width],
        "transformer.wte": [vocabulary, width],
        "transformer.ln_f": [width],
        **{f"transformer.h.{n}.{name}": shape for n in range(2) for name, shape in block.items()},
    }
    weights = {f"{name}.weight": torch.empty(x, dtype=torch.bfloat16) for name, x in shapes.items()}
    with torch.serialization.skip_data():
        torch.save(weights, folder / "lit_model.pth")


def write_clip(folder):
    """ViT-B/32."""
    config = {
        "embed_dim": 512,
        "vision_cfg": {"image_size": 224, "layers": 2, "width": 768, "patch_size": 32},
        "text_cfg": {"layers": 2, "width": 512, "heads": 8},
    }
    write_json(folder / "open_clip_config.json", {"model_cfg": config})


def write_all(folder):
    for name in CAUSAL:
        write_causal(folder / name)
    write_wav2vec2(folder / "wav2vec2")
    write_whisper(folder / "whisper")
    write_litgpt(folder / "lit_llama")
    write_clip(folder / "clip")
