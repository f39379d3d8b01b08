"""Pauses in the middle of capturing a CUDA graph, and then checks the graph's results."""

import sys

import dialogue
import torch  # type: ignore[import-not-found]

SIZE = 1 << 22

source = torch.ones(SIZE, device="cuda")
# Kernels are loaded at their first use, which a capture may not allow.
(source * 2 + 1).max().item()

graph = torch.cuda.CUDAGraph()
# In the default mode, a call that is unsafe during a capture spoils it whichever thread makes it.
with torch.cuda.graph(graph):
    doubled = source * 2
    # Larger than anything before, so that no earlier sample had these figures.
    marker = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    stats = torch.cuda.memory_stats(0)
    dialogue.tell(
        active_bytes=stats["active_bytes.all.current"], reserved_bytes=stats["reserved_bytes.all.current"]
    )
    dialogue.pause()
    result = doubled + 1

for value in (3, 10):
    source.fill_(value)
    graph.replay()
    least, most = result.min().item(), result.max().item()
    if not least == most == 2 * value + 1:
        sys.exit(f"the replay gave {least} to {most} for {value}, not {2 * value + 1}")
