"""Trains with CUDA graphs on a bare virtual GPU: graph_pools.py FOLDER SCENARIO...

Each scenario runs with room to spare, which leaves FOLDER/SCENARIO.pickle, and then on ever smaller
cards. Prints the reserved peak for each capacity as JSON, with null where PyTorch ran out.
"""

import ctypes
import gc
import json
import sys
from pathlib import Path

import torch

MIB = 1 << 20
runtime = ctypes.CDLL(None)


def model_and_batch():
    layers = [torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)]
    return torch.nn.Sequential(*layers).cuda(), torch.empty(2048, 1024, device="cuda")


def train(model, batch):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(4):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def scratch(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def kept():
    """An idle pool is not released, by empty_cache() or for a request that needs the room."""
    graph, side = torch.cuda.CUDAGraph(), SIDE
    with torch.cuda.graph(graph):
        scratch(200)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            scratch(60)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() >= 260 * MIB
    for mib in (100, 140, 180):
        scratch(mib)


def recaptured():
    for mib in (200, 300):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            scratch(mib)
        del graph
    torch.cuda.empty_cache()
    for mib in (150, 250):
        scratch(mib)


def callables():
    model, batch = model_and_batch()
    train(torch.cuda.make_graphed_callables(model, (batch,)), batch)


def inductor():
    model, batch = model_and_batch()
    train(torch.compile(model, mode="reduce-overhead"), batch)
    assert any(s["segment_pool_id"] != (0, 0) for s in torch.cuda.memory_snapshot())


def peak(scenario, capacity=None):
    ballast = ctypes.c_void_p()
    if capacity:
        free = torch.cuda.mem_get_info()[0]
        runtime.cudaMalloc(ctypes.byref(ballast), ctypes.c_size_t(free - capacity))
    torch.cuda.reset_peak_memory_stats()
    try:
        scenario()
        return torch.cuda.max_memory_reserved()
    except torch.OutOfMemoryError:
        return None
    finally:
        runtime.cudaFree(ballast)


SIDE = torch.cuda.Stream()
results = {}
for name in sys.argv[2:]:
    scenario = globals()[name]
    torch.cuda.memory._record_memory_history(stacks="python")
    most = peak(scenario)
    torch.cuda.memory._dump_snapshot(Path(sys.argv[1], f"{name}.pickle"))
    torch.cuda.memory._record_memory_history(None)
    results[name] = {most: most}
    # A library's caches outlive the others, so those start from an empty allocator only once.
    for less in range(20, 400, 40) if scenario in (kept, recaptured) else []:
        gc.collect()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0
        results[name][most - less * MIB] = peak(scenario, most - less * MIB)
        if results[name][most - less * MIB] is None:
            break
    torch.cuda.empty_cache()
print(json.dumps(results))
