import os
from contextlib import ExitStack

import pytest

from ckptinspect.storage import retry


@pytest.fixture
def serve(monkeypatch):
    """Starts a mock from `stores` on a folder, and leads the client library to it."""
    monkeypatch.setattr(retry, "PAUSES", (0, 0))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ExitStack() as servers:

        def start(kind, root):
            store = servers.enter_context(kind(root))
            store.connect(monkeypatch)
            return store

        yield start
