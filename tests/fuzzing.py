"""Mutates one kind of input, and runs the commands on it: python -m tests.fuzzing MODULE:TARGET SEED ROUNDS

A target writes a damaged input into a folder. It returns the path, or the command lines to run if they are its own.
Checksums are repaired, so that a mutation reaches the code behind them. The only outcomes allowed are an answer
and our own error. A long run is a process of its own, under a cap on memory and on each round's time.
"""

import contextlib
import faulthandler
import io
import json
import os
import pkgutil
import random
import subprocess
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

from click.testing import CliRunner

from ckptinspect import load_checkpoint, scan
from ckptinspect.cli.main import cli
from ckptinspect.formats.tensorflow.bundle_values import encode_strings
from ckptinspect.formats.tensorflow.checksum import masked_crc
from ckptinspect.formats.tensorflow.file_names import OBJECT_GRAPH_KEY
from ckptinspect.formats.tensorflow.sorted_table import Table, write_table
from ckptinspect.protos import tensorflow_pb2
from tests.support import FIXTURES, ROOT, RUN, copied

MEMORY_BYTES, ROUND_SECONDS = 2 << 30, 20
NUMBERS = [0, 1, 2, 3, 7, 21, 101, 255, -1, 2**16, 2**31 - 1]
WORDS = [
    "",
    "/",
    ":",
    "^",
    ":9",
    "..",
    "x",
    "fc1/weights",
    "Const",
    "Switch",
    "RestoreV2",
    "Assign",
    "VariableV2",
    "\n",
]
TEXTS = [
    b"[",
    b"]",
    b"(",
    b'"',
    b"\\",
    b",",
    b"\n",
    b"-1",
    b"9" * 30,
    b"\xff",
    b"\0",
    b" " * 2000,
    b"[" * 2000,
    b"null",
    b"{}",
]
JSON_VALUES = [-1, 0, 1, 1.5, 2**63, 10**400, float("inf"), float("nan"), "1", "..", "a\0", "a\ud800", "w" * 300]
COMMANDS = [
    *(
        ["ls", "--tree"],
        ["size", "--by-scope"],
        ["estimate"],
        ["audit"],
        ["graph", "--by", "op"],
        ["show", "*"],
        ["du"],
    ),
    *(["diff", str(RUN), "--values"], ["report", "-o", "out.html", "--force"], ["ls", "--format", "json"]),
    *(["ls", "--format", "csv"], ["show", "*", "--format", "json"]),
]
# Every round runs one of these.
REWRITERS = [
    ["strip", "-o", "out/", "--force"],
    ["strip", "-o", "out/", "--force", "--keep", "optimizer"],
    ["export", "-o", "out.npz", "--force", "--skip-unsupported"],
    ["export", "-o", "out.safetensors", "--force", "--skip-unsupported"],
    ["export", "-o", "out/", "--force", "--skip-unsupported"],
]


def mutated_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        inserted = chance.choice(
            [chance.randbytes(1), chance.randbytes(1), b"", chance.choice(TEXTS), data[start - 9 : start]]
        )
        data[start : start + chance.choice([0, 1, 1, 8])] = inserted
    return bytes(data)


def mutate_message(chance, message, words):
    """Change one field somewhere inside. `words` are strings that occur elsewhere, which makes cycles."""
    field, value = chance.choice(message.ListFields() or [(None, None)])
    if field is None or chance.random() < 0.08:
        return field and message.ClearField(field.name)
    if hasattr(value, "ListFields"):
        return mutate_message(chance, value, words)
    repeated = hasattr(value, "__delitem__")
    key = chance.choice(sorted(value) if hasattr(value, "keys") else range(len(value))) if repeated else None
    old = value[key] if repeated else value
    if repeated and chance.random() < 0.2:
        del value[key]
    elif hasattr(old, "ListFields"):
        mutate_message(chance, old, words)
    else:
        word = chance.choice([*WORDS, *chance.choices(words, k=15)])
        new = (
            word
            if isinstance(old, str)
            else mutated_bytes(chance, old)
            if isinstance(old, bytes)
            else chance.choice(NUMBERS)
        )
        with contextlib.suppress(ValueError, TypeError):
            value.__setitem__(key, new) if repeated else setattr(message, field.name, new)
    return None


def mutated_json(chance, value):
    if isinstance(value, dict | list) and value and chance.random() < 0.85:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutated_json(chance, value[key])
        return value
    wrapped = [{"config": [1]}, [value, value], {"config": value}]
    return chance.choice([None, True, "", "Dense", "Adam", [], [[]], {}, *wrapped, *chance.sample(JSON_VALUES, 6)])


def mutate_json_file(chance, file):
    if chance.random() < 0.8:
        file.write_text(json.dumps(mutated_json(chance, json.loads(file.read_bytes()))))
    else:
        file.write_bytes(mutated_bytes(chance, file.read_bytes()))


def records_of(file):
    data = file.read_bytes()
    return dict(Table(lambda at, size: data[at : at + size], len(data)).records())


def write_records(file, records):
    with file.open("wb") as table:
        write_table(table, sorted(records.items()))


def table(chance, folder):
    path = copied(chance.choice(["averaged/model.ckpt.index", "v1_format/model.ckpt"]), folder)
    data = bytearray(path.read_bytes())
    offset, size = Table(lambda at, size: bytes(data[at : at + size]), len(data)).handles[0]
    data[offset : offset + size + 1] = block = mutated_bytes(chance, data[offset : offset + size + 1]).ljust(size + 1)[
        : size + 1
    ]
    data[offset + size + 1 : offset + size + 5] = masked_crc(block).to_bytes(4, "little")
    path.write_bytes(data)
    return path


def entries(chance, folder):
    path = copied(chance.choice(["averaged/model.ckpt.index", "keras2/objects.index", "v1_format/model.ckpt"]), folder)
    records = records_of(path)
    for key in chance.sample(sorted(records), 2):
        kind = "SavedTensorSlices" if path.suffix != ".index" else "BundleEntryProto" if key else "BundleHeaderProto"
        message = getattr(tensorflow_pb2, kind).FromString(records.pop(key))
        mutate_message(chance, message, WORDS)
        records[mutated_bytes(chance, key) if key and chance.random() < 0.3 else key] = message.SerializeToString()
    write_records(path, records)
    return path


def object_graph(chance, folder):
    prefix = copied("keras2/objects", folder)
    index, shard, objects = (
        Path(f"{prefix}.index"),
        Path(f"{prefix}.data-00000-of-00001"),
        scan(prefix).source.object_graph,
    )
    for _ in range(chance.randint(1, 20)):
        mutate_message(
            chance, objects, ["_variables", "_trainable_variables", "_iterations", "0", "loss_scale", "metrics"]
        )
    _, data, crc = encode_strings([objects.SerializeToString()])
    entry = tensorflow_pb2.BundleEntryProto(dtype=7, offset=shard.stat().st_size, size=len(data), crc32c=crc)
    write_records(index, records_of(index) | {OBJECT_GRAPH_KEY.encode(): entry.SerializeToString()})
    shard.write_bytes(shard.read_bytes() + data)
    return prefix


def graph(chance, folder):
    path = copied(
        chance.choice(["averaged/model.ckpt.meta", "run/model.ckpt-100.meta", "lookup/saved_model.pb"]), folder
    )
    kind = tensorflow_pb2.MetaGraphDef if path.suffix == ".meta" else tensorflow_pb2.SavedModel
    message = kind.FromString(path.read_bytes())
    meta = message if path.suffix == ".meta" else message.meta_graphs[0]
    nodes = [
        *meta.graph_def.node,
        *(node for function in meta.graph_def.library.function for node in function.node_def),
    ]
    for _ in range(chance.choice([1, 10, 100])):
        mutate_message(
            chance, chance.choice(nodes) if chance.random() < 0.95 else message, [node.name for node in nodes]
        )
    if chance.random() < 0.25:
        path = folder / "graph.pbtxt"
        path.write_text(str(meta.graph_def)) if len(nodes) < 200 else path.write_bytes(
            meta.graph_def.SerializeToString()
        )
    else:
        path.write_bytes(message.SerializeToString())
    return path


def state(chance, folder):
    path = copied("run/checkpoint", folder)
    path.write_bytes(mutated_bytes(chance, path.read_bytes()))
    return path.parent


def listing(chance, folder):
    form = chance.choice(["csv", "json", "text"])
    source = FIXTURES / chance.choice(["averaged", "keras2/objects", "keras3/model.keras"])
    data = (
        load_checkpoint(source).debug_string()
        if form == "text"
        else CliRunner().invoke(cli, ["ls", str(source), "--format", form]).stdout_bytes
    )
    if form == "json" and chance.random() < 0.7:
        document = json.loads(data)
        mutated_json(chance, chance.choice([document, *document["variables"]]))
        (folder / "params.txt").write_text(json.dumps(document))
    else:
        (folder / "params.txt").write_bytes(mutated_bytes(chance, data))
    return folder / "params.txt"


def policy(chance, folder):
    text = b'max-bytes = "1 MB"\nmax-overhead = 1.5\nignore = ["budget:fc*"]\nrequire = "a*"\n'
    text += b'[scopes.fc1]\nmax-params = 9\n[severity]\nbudget = "note"\n'
    (folder / "ckptinspect.toml").write_bytes(mutated_bytes(chance, text))
    return [["audit", RUN]]


def config(chance, folder):
    with zipfile.ZipFile(FIXTURES / "keras3/model.keras") as old, zipfile.ZipFile(folder / "m.keras", "w") as new:
        document = json.loads(old.read("config.json"))
        for _ in range(chance.randint(1, 6)):
            document = mutated_json(chance, document)
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "config.json" else old.read(name))
    return folder / "m.keras"


def arrays(chance, folder):
    import numpy as np
    import safetensors.numpy

    tensors, file = {"w": np.ones((2, 3), np.float32), "n": np.arange(2)}, io.BytesIO()
    chance.choice(
        [
            lambda: np.savez(file, **tensors),
            lambda: np.save(file, tensors["w"]),
            lambda: file.write(safetensors.numpy.save(tensors)),
        ]
    )()
    (folder / "arrays").write_bytes(mutated_bytes(chance, file.getvalue()))
    return folder / "arrays"


def damaged_in_place(chance, data):
    """As a disk or a network does it: nothing moves. Most of an HDF5 file is zeros, so bytes near others are chosen."""
    data = bytearray(data)
    used = [position for position, byte in enumerate(data) if byte]
    for _ in range(chance.randint(1, 3)):
        position = min(chance.choice(used) + chance.choice([0, 0, 1, 4]), len(data) - 1)
        if chance.random() < 0.85:
            data[position] ^= 1 << chance.randrange(8)
        else:
            length = min(chance.choice([8, 64, 512]), len(data) - position)
            data[position : position + length] = chance.choice([b"\0", b"\xff"]) * length
    return bytes(data)


def hdf5(chance, folder):
    original = FIXTURES / chance.choice(["keras2/model.h5", "keras3/model.weights.h5", "keras3/model.keras"])
    path = folder / original.name
    if original.suffix == ".h5":
        path.write_bytes(damaged_in_place(chance, original.read_bytes()))
        return path
    compression = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, damaged_in_place(chance, old.read(name)) if name.endswith(".h5") else old.read(name))
    return path


def zip_bytes(chance, folder):
    import numpy as np

    path = folder / chance.choice(["m.keras", "m.npz"])
    compression = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
    original = FIXTURES / "keras3/model.keras"
    if path.suffix == ".npz":
        np.savez(original := io.BytesIO(), w=np.eye(3), words=np.array(["a", "bc"]), f=np.ones((2, 3), order="F"))
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w") as new:
        for info in old.infolist():
            new.writestr(zipfile.ZipInfo(info.filename), old.read(info), compression)
    data = path.read_bytes()
    # Half of the time only the directory, which is a small part of the bytes.
    start = chance.choice([0, data.index(b"PK\1\2")])
    path.write_bytes(data[:start] + damaged_in_place(chance, data[start:]))
    return path


def odd_header(chance, folder):
    name = chance.choice([*WORDS, "a\ud800", "a\udcff", "a\0", "w" * 70_000])
    shape = chance.choice([[], [1], [1] * 40, [0, 2**62], [2**40, 0], [0] * 70])
    size = 0 if 0 in shape else 4
    header = json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    (folder / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    return folder / "m.safetensors"


TARGETS = [table, entries, object_graph, graph, state, listing, policy, config, arrays, hdf5, zip_bytes, odd_header]


def usual_commands(chance, path):
    return [[name, path, *rest] for name, *rest in (["audit"], chance.choice(REWRITERS), *chance.sample(COMMANDS, 2))]


def faults(target, seed):
    chance = random.Random(f"{target.__name__}{seed}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        made = target(chance, Path(scratch))
        for command in made if isinstance(made, list) else usual_commands(chance, made):
            arguments = list(map(str, command))
            result = CliRunner().invoke(cli, arguments)
            crashed = result.exception and not isinstance(result.exception, SystemExit)
            if crashed or "Out of memory" in result.output or "Aborted!" in result.output:
                trace = traceback.format_exception(result.exception, limit=-2)
                yield f"{name_of(target)} {seed} 1: {' '.join(arguments)}\n{''.join(trace)}"
                break


def name_of(target):
    return f"{target.__module__}:{target.__name__}"


def seeds(rounds):
    """`rounds` is enough to keep a target working. `make fuzz` asks for more, and does the searching."""
    first = int(os.environ.get("FUZZ_SEED", "0"))
    return range(first, first + int(os.environ.get("FUZZ_ROUNDS", rounds)))


def search(target, rounds, *, can_abort=False):
    """The faults found, as text. A few known seeds need no process of their own, unless a library `can_abort`."""
    chosen = seeds(rounds)
    if chosen == range(rounds) and not can_abort:
        return "\n".join(fault for seed in chosen for fault in faults(target, seed))
    command = [sys.executable, "-m", "tests.fuzzing", name_of(target), str(chosen.start), str(len(chosen))]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return (done.stdout or done.stderr[-3000:] or f"exit code {done.returncode}") if done.returncode else ""


def main(name, first, rounds):
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    target = pkgutil.resolve_name(name)
    places = set()
    for seed in range(first, first + rounds):
        print(f"{name} {seed} 1", file=sys.stderr)
        faulthandler.dump_traceback_later(ROUND_SECONDS, exit=True, file=sys.__stderr__)
        for fault in faults(target, seed):
            place = fault.rpartition("  File ")[2].partition("\n")[0]
            if place not in places:
                print(fault, flush=True)
            places.add(place)
    return bool(places)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
