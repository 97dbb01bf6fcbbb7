"""Operators that reach cuBLAS, cuSOLVER, cuFFT, cuSPARSE and cuDNN, forward and backward.

Each must give tensors of the shapes that it gives on the CPU. Prints those that do not.
"""

import itertools
import warnings

import torch
import torch.nn.functional as F
from torch import linalg, nn

from dryfit import values

values.install()
warnings.filterwarnings("error", ".*contiguous chunk of memory")  # an RNN's weights are misplaced


def definite(a):
    return a @ a.mH + torch.eye(a.shape[-1], device=a.device)


def recurrent(kind, packed=False, **options):
    def call(a):
        model = kind(a.shape[-1], 24, **options).to(a.device)
        if packed:
            return model(nn.utils.rnn.pack_sequence([a, a[:5]]))[0].data
        return model(a[:, None])[0]

    return call


def ctc(dtype, on_host=False):
    def call(a):
        labels = torch.ones(10, dtype=dtype, device=None if on_host else a.device)
        lengths = [[n] if on_host else labels.new_full([1], n) for n in (40, 10)]
        return F.ctc_loss(a[:, None].log_softmax(-1), labels, *lengths)

    return call


def sample_grid(a):
    image = a[None, None]
    grid = F.affine_grid(a[None, :2, :3], image.shape, align_corners=True)
    return F.grid_sample(image, grid, align_corners=True)


SOLVERS = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a, upper=True),
    "slogdet": lambda a: linalg.slogdet(a)[1],
    "lu": lambda a: linalg.lu(a)[2],
    "cholesky": lambda a: linalg.cholesky(definite(a)),
    "cholesky_solve": lambda a: torch.cholesky_solve(a, a),
    "cholesky_inverse": torch.cholesky_inverse,
    "ldl": lambda a: linalg.ldl_factor(definite(a.detach()))[0],
    "qr": lambda a: linalg.qr(a)[0],
    "lstsq": lambda a: linalg.lstsq(a.detach(), a.detach())[0],
    "svd": lambda a: linalg.svd(a)[1],
    "svd_lowrank": lambda a: torch.svd_lowrank(a, 4)[1],
    "pinv": lambda a: linalg.pinv(a[..., :4]),
    "eigh": lambda a: linalg.eigh(definite(a))[0],
    "eig": linalg.eigvals,
    "matrix_exp": linalg.matrix_exp,
    "matmul": lambda a: a @ a,
    "fft2": torch.fft.fft2,
}
OTHERS = {
    "stft": lambda a: torch.stft(a, 16, window=a[0, :16].detach(), return_complex=True),
    "irfft": lambda a: torch.fft.irfft(torch.fft.rfft(a, 257)),
    "lstm": recurrent(nn.LSTM, num_layers=3, dropout=0.1, bidirectional=True),
    "projected": recurrent(nn.LSTM, num_layers=2, proj_size=8, bidirectional=True),
    "gru": recurrent(nn.GRU, packed=True, num_layers=2, bias=False),
    "rnn": recurrent(nn.RNN),
    "ctc": ctc(torch.int64),
    "ctc_cudnn": ctc(torch.int32, on_host=True),
    "ctc_cudnn_on_device": ctc(torch.int32),
    "grid_sample": sample_grid,
    "sparse": lambda a: torch.eye(len(a)).to_sparse().to(a.device) @ a,
    "csr": lambda a: torch.eye(len(a)).to_sparse_csr().to(a.device) @ a,
}


def shapes(call, source, device):
    a = source.to(device, copy=True).requires_grad_()
    result = call(a)
    if result.requires_grad:
        result.abs().sum().backward()
    return result.shape, result.dtype, a.grad is None


# PyTorch picks a routine by the size, the batch and the type.
SIZES = [(40, 40), (3, 8, 8), (16, 40, 40)]
TYPES = [torch.float32, torch.complex128]
cases = [
    *itertools.product(SOLVERS.items(), SIZES, TYPES),
    *itertools.product(OTHERS.items(), SIZES[:1], TYPES[:1]),
]
for (name, call), size, dtype in cases:
    source = torch.randn(size, dtype=dtype)
    try:
        assert shapes(call, source, "cuda") == shapes(call, source, "cpu")
    except Exception as error:
        print(name, size, dtype, repr(error)[:300], flush=True)
