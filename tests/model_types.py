"""Takes a training step with the default config of each of Transformers' types, on the virtual GPU.

A type that fails there is tried on the CPU, and counts only if it trains on that. An image is
tried first, but the towers of many default configs do not match, and those get only text.
Usage: python -m model_types [TYPE ...]
"""

import gc
import inspect
import os
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import vgpu

TOKENS = 32
SIDE = 224
SECONDS = 120  # of CPU time
PLAINLY = "in fp32, with no cache"
TARGET = 0.95
PRODUCTS = {"mm", "addmm", "bmm", "convolution", "_scaled_dot_product_flash_attention_for_cpu"}


def image_inputs(model, device):
    """What the type's own image processor makes, and as many image tokens as that needs."""
    import torch
    from PIL import Image
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING

    processor = next(filter(None, IMAGE_PROCESSOR_MAPPING[type(model.config)].values()))
    vision = getattr(model.config, "vision_config", model.config)
    processor = processor()
    for name in ("patch_size", "temporal_patch_size"):
        if isinstance(getattr(processor, name, None), int):
            setattr(processor, name, getattr(vision, name, getattr(processor, name)))
    side = getattr(vision, "image_size", None)
    for name in ("size", "crop_size"):
        if isinstance(side, int) and getattr(getattr(processor, name, None), "height", None):
            setattr(processor, name, {"height": side, "width": side})
    made = processor([Image.new("RGB", (SIDE, SIDE))], return_tensors="pt")
    taken = inspect.signature(model.forward).parameters
    inputs = {key: x.to(device) for key, x in made.items() if key in taken and torch.is_tensor(x)}
    inputs = {key: x.to(model.dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    ids = torch.full((1, TOKENS), 5)
    token = getattr(model.config, "image_token_id", None)
    if token is not None and hasattr(model.base_model, "get_image_features"):
        encode = model.base_model.get_image_features
        with torch.no_grad():
            features = encode(**inputs, return_dict=True).pooler_output
        count = sum(x.numel() // x.size(-1) for x in features)
        ids = torch.cat([ids[:, :4], torch.full((1, count), token), ids], 1)
        if "mm_token_type_ids" in taken:
            inputs["mm_token_type_ids"] = (ids == token).long().to(device)
    return inputs | {"input_ids": ids.to(device)}


def take_step(auto_class, name, device, way):
    import torch
    import transformers

    from dryfit import values
    from dryfit.run.host import SkippingHostWork

    class SkippingProducts(SkippingHostWork):
        """Large weights are zeros on the CPU, and so are their products."""

        def run(self, op, keys, args, kwargs):
            is_large = any(x.is_cpu and x.numel() >= 1 << 20 for x in values.tensors_in(args))
            if op.name not in PRODUCTS or not is_large:
                return super().run(op, keys, args, kwargs)
            shaped = op.on_meta(args, kwargs)
            made = [torch.zeros_like(x, device="cpu") for x in values.tensors_in(shaped)]
            return tuple(made) if isinstance(shaped, tuple) else made[0]

    values.install(SkippingHostWork() if device == "cuda" else SkippingProducts())
    config = transformers.AutoConfig.for_model(name)
    with_image = way == "with an image"
    if with_image and hasattr(getattr(config, "vision_config", None), "out_hidden_size"):
        config.vision_config.out_hidden_size = config.get_text_config().hidden_size
    with torch.device(device):
        model = auto_class.from_config(
            config, dtype=torch.float32 if way == PLAINLY else torch.bfloat16
        )
    model.to(device).train()
    if device == "cpu":  # whose gradients would be written to RAM
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.requires_grad and parameter.numel() < 1 << 20)
    inputs = {"input_ids": torch.full((2, TOKENS), 5, device=device)}
    inputs = image_inputs(model, device) if with_image else inputs
    inputs |= {"use_cache": False} if way == PLAINLY else {}
    mask = torch.ones_like(inputs["input_ids"])
    mask[-1, -3:] = 0
    model(**inputs, attention_mask=mask, labels=inputs["input_ids"].clone()).loss.backward()
    torch.optim.SGD(model.parameters()).step()


def attempt(*arguments):
    """In a process of its own. Returns the error, or nothing."""
    reading, writing = os.pipe()
    if os.fork() == 0:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            take_step(*arguments)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in place if "/dryfit/" not in frame.filename][-1]
            text = f"{Path(place.filename).name}:{place.lineno} {error!r}"
            os.write(writing, text[:160].encode())
        os._exit(0)
    os.close(writing)
    status = os.wait()[1]
    with open(reading) as pipe:
        return signal.Signals(status & 0x7F).name if status else pipe.read()


def outcome(auto_class, name, takes_images):
    for way in ["with an image"] * takes_images + ["in bf16", PLAINLY]:
        error = attempt(auto_class, name, "cuda", way)
        if not error:
            return f"takes a step {way}", ""
        on_cpu = attempt(auto_class, name, "cpu", way)
        if on_cpu in ("", "SIGPROF"):
            return "FAILS", error
    return "does not train on the CPU", on_cpu if on_cpu == error else f"{on_cpu}; here {error}"


def main(wanted):
    import torch._dynamo  # noqa: F401 (an optimizer imports it)
    import transformers.models.auto.image_processing_auto
    from transformers.models.auto import modeling_auto as auto

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    gc.freeze()
    counts = Counter()
    for auto_class, types, takes_images in (
        (auto.AutoModelForCausalLM, auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, False),
        (auto.AutoModelForImageTextToText, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, True),
    ):
        for name in (name for name in types if name in wanted or not wanted):
            getattr(transformers, types[name], None)  # imported once, for every attempt
            result, detail = outcome(auto_class, name, takes_images)
            counts[result] += 1
            print(f"{auto_class.__name__} {name}: {result} {detail}", flush=True)
    gc.unfreeze()
    steps = sum(count for result, count in counts.items() if result.startswith("takes"))
    print(f"\nTransformers {transformers.__version__}: {dict(counts)}")
    return steps >= TARGET * (steps + counts["FAILS"]) > 0


if __name__ == "__main__" and "DRYFIT_VGPU_NAME" in os.environ:
    sys.exit(0 if main(sys.argv[1:]) else 1)
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        variables = vgpu.environment(vgpu.Card("NVIDIA A100", 80 << 30, 80, 108), Path(scratch))
        variables |= dict.fromkeys(["DRYFIT_VGPU_BOTTOMLESS", "HF_HUB_OFFLINE"], "1")
        # Looking for a GPU must not forbid the fork.
        variables |= dict.fromkeys(["PYTORCH_NVML_BASED_CUDA_CHECK", "OMP_NUM_THREADS"], "1")
        sys.exit(
            subprocess.run([sys.executable, __file__, *sys.argv[1:]], env=variables).returncode
        )
