"""Runs each shell script that arrives on the serial port, and answers with its status and output."""

import json
import subprocess
import tempfile
import time

with open("/dev/virtio-ports/commands", "r+b", buffering=0) as device:
    requests, answers = (open(device.fileno(), mode, closefd=False) for mode in ("rb", "wb"))
    while True:
        # The port reads as empty while the host's side is not connected.
        if not (line := requests.readline()):
            time.sleep(0.2)
            continue
        request = json.loads(line)
        # Not a pipe, which a process left in the background would hold open.
        with tempfile.TemporaryFile() as output:
            command = [
                "timeout",
                str(request["seconds"]),
                "bash",
                "-e",
                "-o",
                "pipefail",
                "-c",
                request["script"],
            ]
            done = subprocess.run(command, input=request["stdin"].encode(), stdout=output, stderr=output)
            output.seek(0)
            text = output.read().decode(errors="replace")
        answer = {"id": request["id"], "status": done.returncode, "output": text}
        answers.write(json.dumps(answer).encode() + b"\n")
        answers.flush()
