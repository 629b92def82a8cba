"""Serves one checkpoint through TensorFlow's reader: a JSON line in, a JSON line and the raw values out."""

import json
import os
import sys
import threading
from queue import SimpleQueue
from typing import Any

_LONGEST_ERROR = 200


def answer(reader: Any, name: str | None) -> tuple[Any, bytes]:
    """What goes into the JSON line, and what follows it."""
    import numpy as np

    if name is None:
        types = reader.get_variable_to_dtype_map()
        return sorted([key, types[key].name, shape] for key, shape in reader.get_variable_to_shape_map().items()), b""
    value = reader.get_tensor(name)
    if isinstance(value, bytes) or value.dtype == object:
        return [item.decode("latin-1") for item in np.array(value, object).flat], b""
    return None, value.tobytes()


def read_requests(requests: SimpleQueue[str]) -> None:
    """The input closes when the parent ends, and then this process ends too, whatever it is doing."""
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def serve(prefix: str) -> None:
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=read_requests, args=[requests], daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever TensorFlow prints must stay out of the replies
    import tensorflow as tf

    reader = None
    while True:
        line = requests.get()
        try:
            reader = reader or tf.train.load_checkpoint(prefix)
            value, data = answer(reader, json.loads(line))
            reply = {"value": value, "size": len(data)}
        except Exception as error:
            # After a failed read of a sliced tensor, the same reader's next one aborts.
            reader = None
            reply = {"error": str(error).partition("\n")[0][:_LONGEST_ERROR]}
            data = b""
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.write(data)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
