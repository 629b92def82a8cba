import pytest

from tests import fuzzing

SLOW = (fuzzing.hdf5, fuzzing.zip_bytes, fuzzing.odd_header)
# The HDF5 library can end the process on a damaged file.
CAN_ABORT = (fuzzing.hdf5, fuzzing.zip_bytes)


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_the_only_outcomes_are_an_answer_and_our_own_error(target):
    assert fuzzing.search(target, 12 if target in SLOW else 25, can_abort=target in CAN_ABORT) == ""
