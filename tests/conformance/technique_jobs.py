"""Jobs with kernels, adapters and optimizers beyond the usual ones."""

SETS = {}
NEED_PACKAGES = []
