"""Says whether this Python has a PyTorch that can run a kernel on the GPU."""

import platform

import dialogue

try:
    import torch  # type: ignore[import-not-found]

    if not torch.version.cuda:
        dialogue.absent(f"PyTorch {torch.__version__} was built without CUDA")
    torch.ones(1, device="cuda").item()
except Exception as error:
    dialogue.absent(f"PyTorch cannot be used: {error!r}")
dialogue.tell(version=torch.__version__, python=platform.python_version())
