"""Prints the sizes that cuDNN and cuSOLVER ask for, as JSON, with no card and no PyTorch.

The sizes are worked out on the host, so NVIDIA's libraries give them for a blank handle. With the
virtual GPU preloaded, the same calls reach its estimates.
"""

import ctypes
import itertools
import json
import sys
from ctypes import byref, c_int, c_int64, c_void_p

cudnn, cusolver = (ctypes.CDLL(None if path == "preloaded" else path) for path in sys.argv[1:])
ADDRESS = c_void_p(1 << 20)  # of device memory, which nothing reads
OUT = object()


def create(function):
    made = c_void_p()
    function(byref(made))
    return made


def recurrent(cell, directions, layers, features, output, training):
    length, batch, hidden = 500, 32, 512
    handle = ctypes.create_string_buffer(1 << 16)
    rnn = create(cudnn.cudnnCreateRNNDescriptor)
    data = create(cudnn.cudnnCreateRNNDataDescriptor)
    dropout = create(cudnn.cudnnCreateDropoutDescriptor)
    sizes = features, hidden, output, layers
    cudnn.cudnnSetRNNDescriptor_v8(rnn, 0, cell, 2, directions - 1, 0, 0, 0, 0, *sizes, dropout, 1)
    lengths = (c_int * batch)(*[length] * batch)
    cudnn.cudnnSetRNNDataDescriptor(data, 0, 0, length, batch, features, lengths, None)
    weights, workspace, reserve = c_int64(), c_int64(), c_int64()
    cudnn.cudnnGetRNNWeightSpaceSize(handle, rnn, byref(weights))
    cudnn.cudnnGetRNNTempSpaceSizes(handle, rnn, training, data, byref(workspace), byref(reserve))
    return {"weights": weights.value, "reserve": reserve.value, "workspace": workspace.value}


def ready_handle():
    """A blank handle, but for the one word by which cuSOLVER knows that it was initialised."""
    for word in range(256):
        handle = (c_int * 4096)()
        handle[word] = 1
        if cusolver.cusolverDnSgetrf_bufferSize(handle, 1, 1, ADDRESS, 1, byref(c_int())) == 0:
            return handle
    raise SystemExit("cuSOLVER takes no blank handle")


def solvers(handle, m, n):
    a, host, wide, tall = ADDRESS, byref(c_int64()), c_int64(n), c_int64(m)
    jacobi = create(cusolver.cusolverDnCreateGesvdjInfo)
    params = create(cusolver.cusolverDnCreateParams)
    calls = {
        "Sgetrf": (m, n, a, m, OUT),
        "Sorgqr": (m, n, n, a, m, a, OUT),
        "Sormqr": (0, 0, m, n, n, a, m, a, a, m, OUT),
        "Sgesvd": (m, n, OUT),
        "Sgesvdj": (1, 1, m, n, a, m, a, a, m, a, n, OUT, jacobi),
        "Xpotrf": (params, 0, wide, 0, a, wide, 0, OUT, host),
        "Xgeqrf": (params, tall, wide, 0, a, tall, 0, a, 0, OUT, host),
        "Xsyevd": (params, 1, 0, wide, 0, a, wide, 0, a, 0, OUT, host),
    }
    for name, arguments in calls.items():
        size = c_int64()
        function = getattr(cusolver, f"cusolverDn{name}_bufferSize")
        assert function(handle, *(byref(size) if x is OUT else x for x in arguments)) == 0, name
        yield f"{name} {m} {n}", {"workspace": size.value * (4 if name[0] == "S" else 1)}


TANH, LSTM, GRU = 1, 2, 3
CELLS = [(TANH, 512), (LSTM, 512), (LSTM, 128), (GRU, 512)]
sizes = {}
for (cell, output), *layout, training in itertools.product(
    CELLS, [1, 2], [1, 3], [80, 1024], [0, 1]
):
    sizes[f"rnn {cell} {output} {layout} {training}"] = recurrent(cell, *layout, output, training)
handle = ready_handle()
for m, n in [(64, 64), (2048, 2048), (11008, 4096), (8192, 128)]:
    sizes.update(solvers(handle, m, n))
print(json.dumps(sizes))
