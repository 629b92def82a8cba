"""Calls that a program written against the release might make. They use top-level names only."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ckptinspect
from tests.promises.command_lines import FROZEN
from tests.promises.comparison import as_data

RUN = "fixtures/run"
KERAS = "fixtures/keras3/model.keras"
SAFETENSORS = "stored/inputs/weights.safetensors"


def tensor_digests(path) -> dict[str, str]:
    """The dtype, shape and a hash of the values of every tensor in a file, by name."""
    checkpoint = ckptinspect.scan(path)
    digests = {}
    for variable in checkpoint.variables:
        if variable.dtype == "variant":  # its values cannot be decoded
            digests[variable.name] = f"variant of {variable.bytes} bytes"
            continue
        values = np.asarray(checkpoint.get_tensor(variable.name))
        content = repr(values.tolist()).encode() if variable.dtype == "string" else values.tobytes()
        digests[variable.name] = f"{variable.dtype} {list(values.shape)} {hashlib.sha256(content).hexdigest()[:12]}"
    return digests


def checkpoint_members():
    checkpoint = ckptinspect.scan(Path(RUN), step=50, engine="native")
    return {
        "is_checkpoint": isinstance(checkpoint, ckptinspect.Checkpoint),
        "path": checkpoint.path,
        "format": checkpoint.format,
        "optimizers": checkpoint.optimizers,
        "warnings": checkpoint.warnings,
        "names": [variable.name for variable in checkpoint.variables],
        "length": len(checkpoint.variables),
        "slice": list(checkpoint.variables[1:3]),
        "is_variable": isinstance(checkpoint.variables[-1], ckptinspect.Variable),
        "is_role": checkpoint.by_name["head/weights"].role is ckptinspect.Role.TRAINABLE,
        "select": checkpoint.select(sets=["optimizer-slot"], include=["fc1/*"]),
        "select_by_position": checkpoint.select("inference", [ckptinspect.Role.STATE], "norm/*", "*variance"),
        "find": checkpoint.find("head/biases:0"),
        "get_tensor": checkpoint.get_tensor("head/biases"),
    }


def dataframe():
    frame = ckptinspect.scan(RUN).to_dataframe()
    return {
        "columns": {column: position for position, column in enumerate(frame.columns)},
        "bytes_by_role": {role: int(total) for role, total in frame.groupby("role")["bytes"].sum().items()},
    }


def reader_methods():
    reader = ckptinspect.load_checkpoint(RUN)
    return {
        "shapes": reader.get_variable_to_shape_map(),
        "dtypes": {name: dtype.name for name, dtype in reader.get_variable_to_dtype_map().items()},
        "has_tensor": [reader.has_tensor("global_step"), reader.has_tensor("absent")],
        "get_tensor": [reader.get_tensor("global_step"), reader.get_tensor("head/biases")],
        "debug_string": reader.debug_string(),
    }


def strip_then_diff():
    checkpoint = ckptinspect.scan(RUN)
    small = ckptinspect.strip(checkpoint, "out/small/model.ckpt")
    return ckptinspect.diff(checkpoint, small.out, values=True, sets=["inference"]).equal


def diff_of_every_kind():
    """A difference with tensors added, removed, changed, renamed and unchanged."""
    kernel = np.ones((2, 3))
    before = {"same": np.ones(4), "changed": np.ones(5), "removed": np.ones(7)}
    after = {"same": np.ones(4), "changed": np.ones(6), "added": np.ones(9)}
    for layer in ("fc1", "fc2", "fc3"):
        before[f"old/{layer}/kernel"] = kernel
        after[f"new/{layer}/kernel"] = kernel
    np.savez("out/a.npz", **before)
    np.savez("out/b.npz", **after)
    return ckptinspect.diff("out/a.npz", "out/b.npz", values=True)


def du_with_a_notice():
    Path("out/model.ckpt-1.data-00000-of-00001").write_bytes(b"no index")
    return ckptinspect.du(RUN, "out")


def last_progress():
    calls = []
    ckptinspect.verify(RUN, progress=lambda done, total: calls.append((done, total)))
    done, total = calls[-1]
    return done == total


def verify_with_an_executor():
    with ThreadPoolExecutor(2) as executor:
        return ckptinspect.verify(RUN, recursive=True, executor=executor)


def freeze_then_run():
    frozen = ckptinspect.freeze(RUN, "out/model.pb", const={"is_training": False})
    return ckptinspect.run(frozen.out, {"x": f"{RUN}/input.npy"}).values


# A call of each function that returns named tuples. Each fills every list in its result, since the test of the
# interface finds the nested types there.
FULL_RESULTS = {
    "audit": lambda: ckptinspect.audit(RUN, policy={"max-overhead": 1.1}, quick=True),
    "diff": diff_of_every_kind,
    "du": du_with_a_notice,
    "estimate": lambda: ckptinspect.estimate(RUN, optimizers=["adam"], cast="float16", max_to_keep=3),
    "export": lambda: ckptinspect.export(KERAS, "out/weights.npz"),
    "freeze": lambda: ckptinspect.freeze(RUN, "out/model.pb", const={"is_training": False}),
    "inspect_graph": lambda: ckptinspect.inspect_graph(FROZEN, find="head/*", by="scope", top=2),
    "merge": lambda: ckptinspect.merge({"old": FROZEN, "new": FROZEN}, "out/both.pb", share_inputs=["x"]),
    "run": lambda: ckptinspect.run(FROZEN, {"x": np.load(f"{RUN}/input.npy")[:1]}),
    "show": lambda: ckptinspect.show(RUN, "head/weights"),
    "size": lambda: ckptinspect.size(ckptinspect.scan(RUN), by="scope"),
    "strip": lambda: ckptinspect.strip(RUN, "out/model.ckpt", rename=["head=top"]),
    "verify": lambda: ckptinspect.verify("damaged/flipped", "fixtures/keras2/model.h5"),
}
# The release has no answers for the calls that came after it, so only their fields are pinned.
EVERY_RESULT = FULL_RESULTS | {
    "average": lambda: ckptinspect.average(RUN, "out/mean.ckpt", last=2),
    "history": lambda: ckptinspect.history(RUN),
    "prune": lambda: ckptinspect.prune(RUN, keep_last=1),
    "stats": lambda: ckptinspect.stats(RUN, include="head/weights"),
}
PYTHON_CALLS = FULL_RESULTS | {
    "members of a Checkpoint": checkpoint_members,
    "to_dataframe": dataframe,
    "load_checkpoint": reader_methods,
    "progress": last_progress,
    "verify with an executor": verify_with_an_executor,
    "report": lambda: ckptinspect.report(RUN, "out/report.html", quick=True),
    "estimate from a count": lambda: ckptinspect.estimate(params=7_000_000_000, optimizers=["adam"]),
    "size of safetensors": lambda: ckptinspect.size(SAFETENSORS, by="role"),
    "audit in a test": lambda: ckptinspect.audit("fixtures/lookup", policy={"max-bytes": "500MB"}, strict=True),
    "bool of a passed audit": lambda: bool(ckptinspect.audit(SAFETENSORS)),
    "bool of a failed audit": lambda: bool(ckptinspect.audit(RUN, strict=True)),
    "bool of a failed verify": lambda: bool(ckptinspect.verify("damaged/short")),
    "strip then diff": strip_then_diff,
    "freeze then run": freeze_then_run,
    "values after strip": lambda: tensor_digests(ckptinspect.strip(KERAS, "out/model.keras").out),
    "values after export": lambda: tensor_digests(ckptinspect.export(RUN, "out/w.safetensors", cast="bfloat16").out),
    "scan of nothing": lambda: ckptinspect.scan("absent"),
    "get_tensor of nothing": lambda: ckptinspect.scan(RUN).get_tensor("absent"),
    "get_tensor of damage": lambda: tensor_digests("damaged/flipped"),
    "audit with an unknown key": lambda: ckptinspect.audit(RUN, policy={"no-such-key": 1}),
    "export over a file": lambda: ckptinspect.export(RUN, SAFETENSORS),
}


def run_python_call(name: str) -> dict:
    try:
        return {"result": as_data(PYTHON_CALLS[name]())}
    except ckptinspect.CkptError:
        return {"raises": "CkptError"}
