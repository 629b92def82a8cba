"""What people run today: python benchmarks/baselines.py JOB PATH [OUT]"""

import glob
import sys


def scan(prefix):
    import numpy as np
    import tensorflow as tf

    reader = tf.train.load_checkpoint(prefix)
    print(all(np.isfinite(reader.get_tensor(name)).all() for name in reader.get_variable_to_shape_map()))


def strip(prefix, out):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(prefix)
    names = [name for name in reader.get_variable_to_shape_map() if "Adam" not in name and "_power" not in name]
    tensors = [reader.get_tensor(name) for name in names]
    tf.raw_ops.SaveV2(prefix=out, tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors)


def read(prefix):
    buffer = bytearray(1 << 20)
    for shard in glob.glob(f"{prefix}.data-*"):
        with open(shard, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def list_without_tensorflow(prefix):
    from tensorflow_checkpoint_reader.py_checkpoint_reader import NewCheckpointReader

    print(NewCheckpointReader(prefix).get_variable_to_shape_map())


def list_shards(folder):
    from safetensors import safe_open

    for shard in sorted(glob.glob(f"{folder}/*.safetensors")):
        with safe_open(shard, "numpy") as file:
            for name in file.keys():  # noqa: SIM118 (it is not a dict)
                tensor = file.get_slice(name)
                print(name, tensor.get_dtype(), tensor.get_shape())


def min_and_max(path):
    """The least work that looks at every value of a safetensors file: no floats, no new buffers."""
    import json
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    tensors = [tensor for name, tensor in header.items() if name != "__metadata__"]

    def extremes(share):
        # Small enough to stay in the processor's cache.
        buffer = np.empty(1 << 20, np.uint8)
        found = []
        with open(path, "rb", buffering=0) as file:
            for tensor in share:
                start, end = tensor["data_offsets"]
                file.seek(data_start + start)
                for offset in range(start, end, len(buffer)):
                    count = file.readinto(buffer[: end - offset])
                    integers = buffer[:count].view(np.int32 if tensor["dtype"] == "F32" else np.int16)
                    found += [integers.min(), integers.max()]
        return found

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(extremes, [tensors[::2], tensors[1::2]])
    print(min(first + second), max(first + second))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (scan, strip, read, list_without_tensorflow, list_shards, min_and_max)}
    jobs[sys.argv[1]](*sys.argv[2:])
