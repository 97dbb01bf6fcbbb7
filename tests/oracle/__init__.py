import sys

# Transformers imports torchao where it is installed, and that starts CUDA, which the server must
# not do before it forks. A job that needs it takes this entry out.
sys.modules.setdefault("torchao", None)
