"""Orbax's samples for the contract suite, and the values of its fixtures as tensorstore reads them."""

import json
import shutil

from tests.formats.sample import Sample, Written
from tests.support import FIXTURES


def tensorstore_values(folder):
    import tensorstore

    tree = json.loads((folder / "_METADATA").read_text())
    values = {}
    for leaf in tree["tree_metadata"].values():
        if leaf["value_metadata"]["skip_deserialize"]:
            continue
        path = [part["key"] for part in leaf["key_metadata"]]
        store = {"driver": "ocdbt", "base": f"file://{folder}/"} if tree["use_ocdbt"] else f"file://{folder}/"
        spec = {"driver": "zarr3" if tree["use_zarr3"] else "zarr", "kvstore": store, "path": ".".join(path)}
        values["/".join(path)] = tensorstore.open(spec).result().read().result().tobytes()
    return values


def _sample(case):
    def write(folder):
        copy = shutil.copytree(FIXTURES / "orbax" / case, folder / "ckpt")
        values = tensorstore_values(copy)
        # The contract wants every file to matter. Restoring reads neither this mark nor a process's own index.
        (copy / "commit_success.txt").unlink()
        for file in sorted(copy.glob("ocdbt.process_0/**/*")):
            if file.is_file():
                _remove_if_unused(file, copy)
        return Written(copy, values)

    return Sample("orbax", f"orbax {case}", write)


def _remove_if_unused(file, checkpoint):
    data = file.read_bytes()
    file.unlink()
    try:
        tensorstore_values(checkpoint)
    except ValueError:
        file.write_bytes(data)


SAMPLES = [_sample("plain_zarr3"), _sample("ocdbt_zarr2")]
