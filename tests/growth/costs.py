"""What a command costs, in measures that do not depend on the machine's speed."""

import sys
import threading
import tracemalloc
from itertools import count

# Sorting and longer names add a little.
SLACK = 1.1


def calls_of(action):
    """Python and C calls and returns, on this thread and on those that it starts."""
    events = count()

    def note(frame, event, argument):
        next(events)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return next(events)


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_linear(action, sizes):
    """Each unit between the last two sizes costs no more than one between the first two, so fixed costs cancel."""
    action(sizes[0])  # imports and caches
    small, middle, large = (calls_of(lambda size=size: action(size)) for size in sizes)
    early = (middle - small) / (sizes[1] - sizes[0])
    late = (large - middle) / (sizes[2] - sizes[1])
    assert late <= SLACK * early, f"each unit costs {early:.0f} at first, and then {late:.0f}"
