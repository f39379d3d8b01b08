"""The kubelet's device plugin API, v1beta1, for the stand-in driver's first four GPUs."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"
UUIDS = [f"GPU-{index:08}-0000-0000-0000-000000000000" for index in range(4)]


def field(number: int, content: bytes | str) -> bytes:
    """A protobuf string or message of under 128 bytes."""
    content = content.encode() if isinstance(content, str) else content
    return bytes([number << 3 | 2, len(content)]) + content


def list_and_watch(*_: object) -> Iterator[bytes]:
    yield b"".join(field(1, field(1, uuid) + field(2, "Healthy")) for uuid in UUIDS)
    threading.Event().wait()


methods = {
    "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
    "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    # The kubelet asks for one container at a time, and the stand-in needs no device file.
    "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: field(1, b"")),
}
server = grpc.server(ThreadPoolExecutor(4))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
server.add_insecure_port(f"unix://{FOLDER}/standin.sock")
server.start()
register = grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock").unary_unary(
    "/v1beta1.Registration/Register"
)
register(field(1, "v1beta1") + field(2, "standin.sock") + field(3, "nvidia.com/gpu"), wait_for_ready=True)
server.wait_for_termination()
