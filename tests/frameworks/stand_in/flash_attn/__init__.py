"""Stands in for the flash-attn package, which PyPI has only as source.

PyTorch carries a copy of that package's kernels, with their buffers, and it is called instead.
"""

from flash_attn.flash_attn_interface import flash_attn_func, flash_attn_varlen_func

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]
__version__ = "2.8.3"

flash_attn_with_kvcache = None
