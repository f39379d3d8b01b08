"""train.py NAME: holds memory in the stand-in PyTorch until /opt/test/orders/NAME says what to do."""

import sys
import time
from pathlib import Path

from torch.replay import hold

hold([64])
order = Path("/opt/test/orders") / sys.argv[1]
while not order.exists():
    time.sleep(0.2)
if order.read_text() == "leak":
    leaked = []
    while True:
        leaked.append(b"x" * (8 << 20))
