import zipfile

import pytest

from ckptinspect import scan
from ckptinspect.errors import LimitError
from tests import fuzzing

SLOW = (fuzzing.hdf5, fuzzing.zip_bytes, fuzzing.odd_header)
# The HDF5 library can end the process on a damaged file.
CAN_ABORT = (fuzzing.hdf5, fuzzing.zip_bytes)


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_the_only_outcomes_are_an_answer_and_our_own_error(target):
    assert fuzzing.search(target, 12 if target in SLOW else 25, can_abort=target in CAN_ABORT) == ""


def test_a_vast_lzma_dictionary_is_over_a_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("w.npy", b"\x93NUMPY")
    data = bytearray((tmp_path / "m.npz").read_bytes())
    dictionary = data.index(b"w.npy") + len("w.npy") + 5
    data[dictionary : dictionary + 4] = b"\xff" * 4
    (tmp_path / "m.npz").write_bytes(data)
    with pytest.raises(LimitError, match="MiB of memory"):
        scan(tmp_path / "m.npz")
