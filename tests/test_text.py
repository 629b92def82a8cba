import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect import CkptError
from ckptinspect.text import decode_text, format_bytes, natural_key, parse_bytes, parse_count, printable


def test_names_sort_naturally():
    names = ["layer_2", "layer_2/w", "layer_2_b", "layer_10"]
    assert sorted(set(names), key=natural_key) == names


@given(st.binary())
def test_any_name_becomes_printable(raw):
    assert printable(raw.decode("utf-8", "surrogateescape")).isprintable()


@pytest.mark.parametrize(
    ("text", "size"), [("500MB", 500_000_000), ("500 mb", 500_000_000), ("1.5 GiB", 3 << 29), ("1,024", 1024)]
)
def test_sizes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    ("text", "count"), [("7B", 7 * 10**9), ("1.3b", 1_300_000_000), ("1e6", 10**6), ("125 M", 125 * 10**6)]
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["", "-1", "MB", "1,5 GB", "5 parsecs", "nan"])
def test_what_is_no_size(text):
    with pytest.raises(CkptError, match="is not a size"):
        parse_bytes(text)


def test_a_size_never_reads_1024_of_a_unit():
    assert [format_bytes(n) for n in (1023, 1024, 2**20 - 1, None)] == ["1023 B", "1.0 KiB", "1.0 MiB", "?"]


LINES = [
    "modèle/kernel (DT_FLOAT) [3,4]\n",
    'forbid = ["é*"]\n',
    "# “quoted” €\n",
    "\x1b[32mw (DT_FLOAT) [3]\x1b[0m\n",
    "\0emb\0\x01\x01\x02 (DT_FLOAT) [3,4]\n",
    "name,shape\nÄÖÜßé,[3]\n",
    'max-bytes\xa0=\xa0"1MB"\n',
]


@given(
    st.lists(st.sampled_from(LINES), min_size=1, max_size=4).map("".join),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_text_reads_back_however_it_was_saved(text, encoding, line_end):
    assert decode_text(text.replace("\n", line_end).encode(encoding)) == text


@given(st.binary(max_size=200))
def test_any_bytes_decode_to_something(raw):
    assert isinstance(decode_text(raw), str)
