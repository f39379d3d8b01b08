"""Takes out of the captures what would identify the machine, its GPUs or its users."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

_UUID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f])", re.IGNORECASE)
# In nvidia-smi's XML, by the parts of a tag's name, so that a newer driver's tags are caught too.
_IDENTIFIER = re.compile(r"(<\w*(?:serial|guid|pdi|uuid|host_?name|vm_name)\w*>)([^<]*)(?=</)", re.IGNORECASE)
# In a scrape. nvidia-smi may not have run, or may spell them otherwise.
_SERIAL_LABEL = re.compile(r'(\b\w*serial_number=")((?:[^"\\]|\\.)*)(?=")')
_LABELS = "process_executable_name|container_id|slurm_job_id|k8s_[a-z]+_name|user_id|client_address"
_ATTRIBUTES = (
    r"container\.id|slurm\.job\.id|k8s\.[a-z]+\.name|user\.id|user\.name|client\.address|host\.name"
    r"|process\.executable\.name|[a-z_.]+cgroup"
)
_SUBSTITUTIONS = [
    (re.compile(r"(?s)(<process_name>).*?(</process_name>)"), r"\1redacted\2"),
    (re.compile(rf'\b({_LABELS})="(?:[^"\\]|\\.)*"'), r'\1="redacted"'),
    (re.compile(rf'("(?:{_ATTRIBUTES})":\s*)(?:"(?:[^"\\]|\\.)*"|\d+)'), r'\1"redacted"'),
    # How a verdict names a neighbour: process 4242 (python, pod ml/eval-0) with 60.00 GiB.
    (re.compile(r"(\b[Pp]rocess\s+\d+\s+)\((?:[^()]|\([^()]*\))*\)"), r"\1(redacted)"),
    # The kernel cuts a name at 15 bytes, so its brackets need not pair.
    (
        re.compile(r"(?s)(\b[Pp]rocess\s+\d+\s+)\((?:(?!rocess\s+\d).){0,500}?\)(?=\s+with\s)"),
        r"\1(redacted)",
    ),
    # How an event's text names a workload.
    (re.compile(r"\b(Slurm\s+job\s+)\d+"), r"\1redacted"),
    (re.compile(r"\b(container\s+)[0-9a-f]{12}\b"), r"\1redacted"),
    (re.compile(r"\b(container\s+)[a-z0-9-]+(?=\s+of\s+pod\b)"), r"\1redacted"),
    # What is left of a UUID in a text that was cut short.
    (re.compile(r"\b(GPU-|MIG-)(?![0-9a-f-]{36})[0-9a-f]{8}[0-9a-f-]*"), r"\1redacted"),
    (re.compile(r"\b(pod\s+)[a-z0-9-]+/[a-z0-9.-]*[a-z0-9]"), r"\1redacted"),
    (re.compile(r"\b[0-9a-f]{64}\b"), "0" * 64),
]
# A host or a user of such a name is not identified by it, and the captures need these words.
_COMMON_WORDS = {"root", "user", "host", "node", "localhost", "gpu", "nvidia", "cuda", "python", "vramscope"}
_COMMON_WORDS |= {
    "memory",
    "tesla",
    "ampere",
    "ada",
    "hopper",
    "blackwell",
    "turing",
    "volta",
    "pascal",
    "rubin",
}


class Redactor:
    """A UUID or serial number gets the same replacement in every file, so that the captures still match."""

    def __init__(self, texts: Iterable[str], names: Mapping[str, str], paths: Mapping[str, str]) -> None:
        """`texts` are all of the captures. `names` and `paths` map what must go to what stands for it."""
        self._uuids: dict[str, str] = {}
        identifiers = dict.fromkeys(
            match[2].strip()
            for text in texts
            for pattern in (_IDENTIFIER, _SERIAL_LABEL)
            for match in pattern.finditer(text)
        )
        # They may recur anywhere, but a short one could be any number. Each keeps a number of its own,
        # because GPUs with the same serial number share a module.
        recurring = [
            one for one in identifiers if len(one) >= 8 and _zeroed(one) != one and not _UUID.search(one)
        ]
        self._identifiers = {
            one: _zeroed(one)[: -len(str(number))] + str(number) for number, one in enumerate(recurring, 1)
        }
        self._paths = {path: paths[path] for path in sorted(paths, key=len, reverse=True) if len(path) > 1}
        self._names = {
            name: names[name]
            for name in sorted(names, key=len, reverse=True)
            if len(name) > 1 and not name.isdigit() and name.lower() not in _COMMON_WORDS
        }

    def __call__(self, text: str) -> str:
        text = _UUID.sub(self._replace_uuid, text)
        for pattern in (_IDENTIFIER, _SERIAL_LABEL):
            text = pattern.sub(self._zero_unless_numbered, text)
        for pattern, replacement in _SUBSTITUTIONS:
            text = pattern.sub(replacement, text)
        for path, replacement in self._paths.items():
            text = re.sub(rf"(?<![\w<]){re.escape(path)}(?![\w-])", replacement, text)
        for name, replacement in self._names.items():
            # Not a tag, a key or a label that happens to have the same name.
            text = re.sub(rf'(?<![\w<])(?<!</){re.escape(name)}(?![\w=]|":)', replacement, text)
        if self._identifiers:
            secrets = "|".join(map(re.escape, sorted(self._identifiers, key=len, reverse=True)))
            text = re.sub(rf"(?<!\w)(?:{secrets})(?!\w)", lambda match: self._identifiers[match[0]], text)
        return text

    def _zero_unless_numbered(self, match: re.Match[str]) -> str:
        return match[0] if match[2].strip() in self._identifiers else match[1] + _zeroed(match[2])

    def _replace_uuid(self, match: re.Match[str]) -> str:
        """All zeros means that there is no UUID, so it stays, and nothing else becomes it."""
        if not match[0].strip("0-"):
            return match[0]
        replacement = f"00000000-0000-0000-0000-{len(self._uuids) + 1:012x}"
        return self._uuids.setdefault(match[0].lower(), replacement)


def _is_identifier(text: str) -> bool:
    return not re.fullmatch(r"\s*(N/A|None|Insufficient Permissions|Not Supported|GPU is lost|)\s*", text)


def _zeroed(text: str) -> str:
    """Keeps the form. A UUID has been replaced already."""
    if not _is_identifier(text) or _UUID.search(text):
        return text
    prefix = "0x" if text.startswith("0x") else ""
    return prefix + re.sub(r"\w", "0", text.removeprefix(prefix))
