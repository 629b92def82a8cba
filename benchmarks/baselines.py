"""What people run today: python benchmarks/baselines.py scan|strip|read PREFIX [OUT]"""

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


if __name__ == "__main__":
    {"scan": scan, "strip": strip, "read": read}[sys.argv[1]](*sys.argv[2:])
