"""Compiles models, and takes their files apart as docs/file-format.md describes them."""

import contextlib
import json
import struct
from pathlib import Path

import onnx
from xxhash import xxh3_64_intdigest as checksum

from onnxruntime_ep_onednn import _native
from tests.support import open_session

MAGIC = b"\x89ONEDNN\n"


def compiling(model, path, options=None, *, embed=False, config=None, **settings):
    """The session that writes a compiled model."""
    entries = {"enable": "1", "file_path": str(path), "embed_mode": str(int(embed))}
    config = (config or {}) | {f"ep.context_{key}": value for key, value in entries.items()}
    return open_session(model, options, config=config, **settings)


def compiled(model, path="net.onnx", options=None, **settings):
    Path(path).unlink(missing_ok=True)
    compiling(model, path, options, **settings)
    return Path(path)


def side_file(path):
    return Path(f"{path}.onednn")


@contextlib.contextmanager
def only_lasting_kinds():
    _native.know_only_lasting_kinds(True)
    try:
        yield
    finally:
        _native.know_only_lasting_kinds(False)


def read_sections(data):
    """By name. All but "data" are parsed."""
    magic, _, count = struct.unpack_from("<8sII", data)
    assert magic == MAGIC
    sections, at = {}, 16 + 24 * count + 8
    for name, size, total in struct.iter_unpack("<8sQQ", data[16 : at - 8]):
        at += -at % 64
        name, content, at = name.rstrip(b"\0").decode(), data[at : at + size], at + size
        assert checksum(content) == total
        sections[name] = content if name == "data" else json.loads(content)
    assert at == len(data)
    return sections


def file_of(sections, version=1):
    """With the checksums made right. Returns the bytes, and the identity that a node must hold."""
    contents = [s if isinstance(s, bytes) else json.dumps(s).encode() for s in sections.values()]
    data = struct.pack("<8sII", MAGIC, version, len(sections))
    for name, content in zip(sections, contents, strict=True):
        data += struct.pack("<8sQQ", name.encode(), len(content), checksum(content))
    identity = checksum(data)
    data += struct.pack("<Q", identity)
    for content in contents:
        data += bytes(-len(data) % 64) + content
    return data, f"{identity:016x}"


def set_attributes(model, **values):
    """Of every EPContext node."""
    for node in model.graph.node:
        for attribute in node.attribute:
            if node.op_type == "EPContext" and attribute.name in values:
                attribute.CopyFrom(
                    onnx.helper.make_attribute(attribute.name, values[attribute.name])
                )
    return model


def forge(path, sections, version=1):
    """Replaces the side file of a compiled model with one that it accepts as its own."""
    data, identity = file_of(sections, version)
    side_file(path).unlink()
    side_file(path).write_bytes(data)
    onnx.save(set_attributes(onnx.load(path), notes=identity), path)


def all_instructions(instructions):
    for one in instructions:
        yield one
        yield from all_instructions(one.get("body", []) + one.get("epilogue", []))
