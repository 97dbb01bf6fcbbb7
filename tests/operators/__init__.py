"""Holds the simulator's operator rules against PyTorch on the virtual GPU.

A case is a line of PyTorch code in cases/*.txt, with any indented lines that follow it. Its last
statement is its result, through which backward then runs. Each case runs with and without autocast.

    x = BF16(8, 512, 256); {x.exp()|torch.tanh(x)} * {bf16|FP32}(256)

- `{a|b}` makes one case for each choice, in every combination.
- `bf16(*shape)` is an input, as are fp16, fp32, fp64, int64, int32, uint8 and mask. In capitals it
  needs a gradient. It is freed when nothing holds it, unless `leaf=True` makes it a parameter.
  `order=(0, 2, 1)` lists its dimensions from outermost to innermost in memory.
- `checkpoint(function, *tensors)` is the non-reentrant one.
- `kernels` has the fused functions of other packages (packages.py).
- `h100:` in front names a card other than the A100, and `raises:` a case that PyTorch refuses.

What is compared is the result and each input's gradient (dtype, shape and strides), and the
allocations and frees above 1 MiB, in order. recorded/ has what PyTorch did.

    PYTHONPATH=python:tests python -m operators [FILE ...] [-k TEXT]

records the cases that are new, and shows those that differ. It needs build/tests/call_operators.
"""
