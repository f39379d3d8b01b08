"""Dies of a failed allocation that deserves the verdict named: full, fragmented, neighbour or limit.

No case takes more than four fifths of the free memory.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import dialogue
import torch  # type: ignore[import-not-found]

MIB = 1 << 20


def whole(size: float) -> int:
    """The allocator rounds large sizes to 2 MiB."""
    return int(size) // (2 * MIB) * (2 * MIB)


def allocate(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def main(verdict: str) -> None:
    # Odd sizes in both size classes, so that no two figures are alike.
    held = [allocate(1000), allocate(300_001), allocate(12 * MIB + 1)]
    free, total = torch.cuda.mem_get_info(0)
    limit = None
    if verdict == "full":
        held.append(allocate(whole(free / 2)))
        request = whole(total - free / 4)
    elif verdict == "fragmented":
        # One segment is cached and then cut in eight. Every other piece is freed, which leaves four
        # holes of a tenth, and a fifth free on the device.
        piece = whole(free / 10)
        allocate(8 * piece)
        held += [allocate(piece) for _ in range(8)][::2]
        request = 3 * piece
    elif verdict == "neighbour":
        request = whole(free + (total - free) / 4)
    else:
        fraction = min(1024 * MIB, free / 2) / total
        torch.cuda.set_per_process_memory_fraction(fraction, 0)
        limit = int(fraction * total)
        held.append(allocate(whole(limit / 2)))
        request = whole(limit * 3 / 4)

    dialogue.tell(pid=os.getpid())
    dialogue.pause()
    try:
        held.append(allocate(request))
    except RuntimeError as error:
        blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
        dialogue.tell(
            error=str(error),
            request_bytes=request,
            limit_bytes=limit,
            device_total_bytes=total,
            device_free_bytes=torch.cuda.mem_get_info(0)[0],
            free_blocks=[block["size"] for block in blocks if block["state"] == "inactive"],
            stats=torch.cuda.memory_stats(0),
        )
        dialogue.pause()
        raise
    dialogue.tell(error=None)


if __name__ == "__main__":
    main(sys.argv[1])
