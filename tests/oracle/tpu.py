"""Compiles Keras's own training step for a TPU that is not there, and reads XLA's figures.

Run it with no network: libtpu otherwise asks a cloud address which machine it is on.
"""

import contextlib
import os
import re

os.environ.update(
    TPU_SKIP_MDS_QUERY="1",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_ACCELERATOR_TYPE="v3-8",
    JAX_PLATFORMS="cpu",
    KERAS_BACKEND="jax",
)

import jax
import keras
import keras_hub
import numpy
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

TOPOLOGIES = {
    "tpu-v2-8": "v2:2x2",
    "tpu-v3-8": "v3:2x2",
    "tpu-v5e-4": "v5e:2x2",
    "tpu-v5p-8": "v5p:2x2x1",
    "tpu-v6e-4": "v6e:2x2",
}
UNITS = {"M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def without_values(variable, _initializer):
    variable._value = numpy.broadcast_to(jax.numpy.zeros((), variable.dtype), variable.shape)


keras.src.backend.Variable._initialize_with_initializer = without_values


def build_backbone(config, job):
    policy = {"fp32": "float32", "bf16": "bfloat16"}[job.get("dtype", "fp32")]
    policy = "mixed_bfloat16" if job.get("bf16") else policy
    keras.config.set_dtype_policy(policy)
    sizes = {
        "vocabulary_size": config["vocab_size"],
        "num_layers": config["num_hidden_layers"],
        "num_query_heads": config["num_attention_heads"],
        "num_key_value_heads": config["num_key_value_heads"],
        "hidden_dim": config["hidden_size"],
        "dtype": policy,
    }
    if config["model_type"] == "gemma":
        inner = 2 * config["intermediate_size"]
        backbone = keras_hub.models.GemmaBackbone(
            **sizes, intermediate_dim=inner, head_dim=config["head_dim"]
        )
        task = keras_hub.models.GemmaCausalLM
    else:
        backbone = keras_hub.models.LlamaBackbone(
            **sizes,
            intermediate_dim=config["intermediate_size"],
            tie_word_embeddings=config.get("tie_word_embeddings", False),
        )
        task = keras_hub.models.LlamaCausalLM
    return backbone, task


def build_model(config, job):
    names = ("decoder_block", "transformer_layer")
    blocks = [f"{name}_{i}" for name in names for i in range(config["num_hidden_layers"])]
    remat = keras.RematScope("list_of_layers", layer_names=blocks)
    with remat if job.get("gradient_checkpointing") else contextlib.nullcontext():
        backbone, task = build_backbone(config, job)
    if job.get("load_in_8bit"):
        backbone.quantize("int8")
    if "lora_r" in job:
        backbone.enable_lora(job["lora_r"])
    model = task(backbone, preprocessor=None)
    model.optimizer.build(model.trainable_variables)
    return model


def lower_step(config, job):
    mesh = Mesh(topologies.get_topology_desc(TOPOLOGIES[job["gpu"]], "tpu").devices, ("batch",))

    def described(shape, dtype, *axes):
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=NamedSharding(mesh, PartitionSpec(*axes))
        )

    tokens = (job["global_batch_size"], job["max_length"])
    ids, mask = described(tokens, "int32", "batch"), described(tokens, "bool", "batch")
    data = ({"token_ids": ids, "padding_mask": mask}, ids, mask)
    model = build_model(config, job)
    logits = keras.KerasTensor((*tokens, config["vocab_size"]))
    model._compile_metrics.build(keras.KerasTensor(tokens, "int32"), logits)
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state = tuple([described(v.shape, v.dtype) for v in group] for group in groups)
    return jax.jit(model.train_step, donate_argnums=0).lower(state, data)


def compile_step(config, job):
    """The bytes that a core needs, or that the compiler gave up at, and whether it compiled."""
    try:
        memory = lower_step(config, job).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        used = re.search(r"(?:Used|temporaries \() ?([\d.]+)([MGT])", str(error))
        if not used:
            raise
        return {"compiled": False, "bytes": int(float(used[1]) * UNITS[used[2]])}
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "compiled": True,
        "bytes": held + memory.temp_size_in_bytes,
        "program_bytes": memory.generated_code_size_in_bytes,
    }
