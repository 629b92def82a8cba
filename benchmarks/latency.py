"""Requests and waiting over HTTP, from a loopback server that delays each answer."""

import json
import tempfile
from pathlib import Path

from benchmarks.bench import row, table

LATENCY_SECONDS = 0.05
MOST_REQUESTS = 20
MOST_EXTRA_SECONDS = 2
SMALL_TENSORS = {"small": "bundle with Adam's slots", "small.safetensors": "safetensors"}
LISTED = {
    "16.keras": ".keras, 100 layers of 1 kB",
    "512.keras": ".keras, 100 layers of 1 MB",
    "512.weights.h5": ".weights.h5, 100 layers of 1 MB",
    "model.safetensors.index.json": "20 safetensors shards",
    "sharded": "bundle of 100 shards",
}


def write_inputs(folder):
    import keras
    import numpy as np
    import tensorflow as tf
    from safetensors.numpy import save_file

    def save_bundle(name, arrays):
        prefix, names, values = str(folder / name), list(arrays), list(arrays.values())
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values)
        return prefix

    small = {f"w{n}{slot}": np.ones(256, "f4") for n in range(1000) for slot in ("", "/Adam", "/Adam_1")}
    save_bundle("small", small)
    save_file(small, folder / "small.safetensors")
    for width in (16, 512):
        model = keras.Sequential([keras.Input((width,)), *(keras.layers.Dense(width) for _ in range(100))])
        model.save(folder / f"{width}.keras")
    model.save_weights(folder / "512.weights.h5")
    shard_of = {}
    for number in range(1, 21):
        shard = f"model-{number:05d}-of-00020.safetensors"
        arrays = {f"layers.{number}.experts.{n}.weight": np.ones(1000, "f4") for n in range(500)}
        save_file(arrays, folder / shard)
        shard_of |= dict.fromkeys(arrays, shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    parts = [save_bundle(f"part{n}", {f"w{n}": np.ones(50_000, "f4")}) for n in range(100)]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(folder / "sharded"))


def small_tensors(bench, server):
    table("Command, on 1,000 small weights", "Input", "Requests")
    for name, title in SMALL_TENSORS.items():
        for text in (f"strip -o OUT{Path(name).suffix}", "diff SELF --values"):
            # The other side of a comparison is the local file.
            command = bench.command(text, server.root / name)
            words = list(command.words)
            words[words.index(server.root / name)] = f"{server.url}/{name}"
            server.reset_counts()
            job, cost = f"`{text.split()[0]}`", bench.once(command._replace(words=tuple(words)))
            count = len(server.requests)
            if bench.measured(f"{job} on {title}, over HTTP", cost):
                row(job, title, count)
                bench.check(f"{job} on {title}", count <= MOST_REQUESTS, f"{count} requests", MOST_REQUESTS)


def listings(bench, server):
    table("`ls`, with 50 ms of latency", "Requests", "In a row", "Bytes fetched", "More time than locally")
    for name, title in LISTED.items():
        commands = [bench.command("ls", place) for place in (server.root / name, f"{server.url}/{name}")]
        local, remote = bench.in_turns(commands).values()
        server.reset_counts()
        if bench.measured(f"`ls` on {title}, over HTTP", local, remote, bench.once(commands[1])):
            extra = remote.seconds - local.seconds
            row(title, len(server.requests), server.longest_chain, f"{server.bytes_sent:,}", f"{extra:.1f} s")
            bench.check(f"`ls` on {title}", extra <= MOST_EXTRA_SECONDS, f"{extra:.1f} s more", "2 s more")


def repeated_bytes(bench, server):
    table("`verify`", "Bytes fetched", "Of those, fetched again")
    for name, title in LISTED.items():
        server.reset_counts()
        if bench.measured(f"`verify` on {title}", bench.once(bench.command("verify", f"{server.url}/{name}"))):
            row(title, f"{server.bytes_sent:,}", f"{server.bytes_sent_again():,}")


def latency(bench):
    from tests.servers import WebServer

    with tempfile.TemporaryDirectory(dir=bench.folder) as folder, WebServer(folder) as server:
        write_inputs(Path(folder))
        small_tensors(bench, server)
        repeated_bytes(bench, server)
        server.latency = LATENCY_SECONDS
        listings(bench, server)
