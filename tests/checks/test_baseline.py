"""`audit --baseline`."""

import json
import random
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import CkptError, audit, export, size, strip
from ckptinspect.rules import BASELINE_RULES
from tests.formats.samples import SAMPLES
from tests.support import FIXTURES, ROOT, RUN, copied, noise, save, shard_of

RELEASED = ROOT / "tests/released/stored"


def model(path, **lengths):
    np.savez(path, **{f"{scope}/kernel": noise(length) for scope, length in lengths.items()})
    return path


def compared(new, old, **options):
    """The findings and the skips of the baseline's rules."""
    (result,) = audit(new, baseline=old, quick=True, **options).results
    found = {finding.rule: finding for finding in result.findings if finding.rule in BASELINE_RULES}
    return found, {skip.rule for skip in result.skipped} & BASELINE_RULES


@pytest.fixture
def listing(cli, tmp_path):
    def write(path, *arguments, form="json"):
        cli("ls", path, *arguments, "--format", form, "-o", tmp_path / f"old.{form}", "--force")
        return tmp_path / f"old.{form}"

    return write


@pytest.fixture
def pair(tmp_path):
    """4,000 bytes, and then 4,200."""
    return model(tmp_path / "new.npz", body=900, head=140, extra=10), model(tmp_path / "old.npz", body=900, head=100)


def assert_like_its_listing(path, listed):
    assert compared(path, listed, max_growth=0) == ({}, set())
    assert compared(listed, path, max_growth=0) == ({}, set())
    assert size(listed).sets["inference"].bytes == size(path).sets["inference"].bytes


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.has_values], ids=lambda sample: sample.name)
def test_every_format_equals_its_own_listing(tmp_path, listing, sample):
    (tmp_path / "in").mkdir()
    path = sample.write(tmp_path / "in").path
    assert_like_its_listing(path, listing(path))


@pytest.mark.parametrize(
    "name",
    [
        "torch/tied.pt",
        "torch/views.pt",
        "torch/kinds.pt",
        "onnx/types.onnx",
        "onnx/undecoded.onnx",
        "tflite/sparse.tflite",
    ],
)
def test_shared_and_packed_tensors_equal_their_listing(listing, name):
    path, listed = FIXTURES / name, listing(FIXTURES / name)
    assert compared(path, listed, max_growth=0)[0] == compared(listed, path, max_growth=0)[0] == {}
    assert size(listed).sets["inference"].bytes == size(path).sets["inference"].bytes


@pytest.mark.parametrize(
    "limit, passes", [("5%", True), ("4.99 %", False), (200, True), ("199B", False), ("1kB", True)]
)
def test_exactly_at_the_limit_passes(pair, limit, passes):
    new, old = pair
    assert audit(new, baseline=old, max_growth=limit).ok is passes


def test_the_findings_name_what_changed(pair):
    new, old = pair
    found, _ = compared(new, old, max_growth="1%")
    assert {rule: finding.variables for rule, finding in found.items()} == {
        "growth": ("head", "extra"),
        "size-change": ("head", "extra"),
        "added-weights": ("extra/kernel",),
        "retyped-weights": ("head/kernel",),
    }
    assert "(200 bytes, 5.00%)" in found["growth"].message and "extra (+40 B, new)" in found["growth"].message
    found, _ = compared(old, new, max_growth=0)
    assert "growth" not in found and found["removed-weights"].variables == ("extra/kernel",)


def test_random_releases_grow_by_the_sum_of_their_arrays(tmp_path):
    rng = random.Random(0)
    for _ in range(20):
        old, new = ({scope: rng.randint(1, 4) for scope in rng.sample("abcdef", 4)} for _ in range(2))
        growth = 4 * (sum(new.values()) - sum(old.values()))
        paths = model(tmp_path / "new.npz", **new), model(tmp_path / "old.npz", **old)
        assert "growth" not in compared(*paths, max_growth=max(growth, 0))[0]
        assert growth <= 0 or "growth" in compared(*paths, max_growth=growth - 1)[0]


@pytest.mark.parametrize(
    "scope, limit, passes",
    [("body", 0, True), ("head", "40%", True), ("h*", "39%", False), ("extra", "900%", False), ("extra/", 40, True)],
)
def test_a_scope_has_its_own_limit(pair, scope, limit, passes):
    new, old = pair
    assert audit(new, baseline=old, scope_growth={scope: limit}).ok is passes
    assert audit(new, policy={"baseline": old, "scopes": {scope: {"max_growth": limit}}}).ok is passes


def test_a_scope_that_matches_nothing_fails_as_a_budget_does(cli, pair):
    new, old = pair
    assert "Did you mean head?" in cli("audit", new, "--baseline", old, "--scope-growth", "haed=5%", code=1).stdout
    cli("audit", old, "--baseline", new, "--scope-growth", "extra=5%")


def test_ignored_scopes_are_left_out_of_the_sum(pair):
    new, old = pair
    assert audit(new, baseline=old, max_growth=40, policy={"ignore": ["growth:head"]})
    assert not audit(new, baseline=old, max_growth=39, policy={"ignore": ["growth:head"]})


@pytest.mark.parametrize("name", ["run", "keras2/model.h5", "keras3/model.keras", "torch/training.pt"])
def test_optimizer_state_and_the_container_make_no_difference(tmp_path, name):
    exported = export(FIXTURES / name, tmp_path / "m.safetensors").out
    for new, old in ((exported, FIXTURES / name), (FIXTURES / name, exported)):
        assert compared(new, old, max_growth=0) == ({}, set())


def test_a_cast_and_a_rename_are_notes(tmp_path):
    old = save(tmp_path / "old", {"net/a/kernel": noise(3, 4), "net/b/kernel": noise(4, 5)})
    save_file({"net/a/kernel": noise(3, 4).astype("float16"), "net/b/kernel": noise(4, 5)}, tmp_path / "m.safetensors")
    found, _ = compared(tmp_path / "m.safetensors", old)
    assert "float32 [3, 4] to float16 [3, 4]" in found["retyped-weights"].message
    renamed = strip(old, tmp_path / "new", rename=["^net/=model/"]).out
    assert set(compared(renamed, old, scope_growth={"model/a": 0})[0]) == {"renamed-weights"}


def test_signatures_constants_and_assets(tmp_path, listing):
    import tensorflow as tf

    def saved(name, width, table, words, keys):
        (tmp_path / "words.txt").write_text(words)
        module = tf.Module()
        module.w = tf.Variable(noise(3))
        module.words = tf.saved_model.Asset(str(tmp_path / "words.txt"))
        values = noise(table)
        module.f = tf.function(lambda x: {"y": tf.gather(values, x) * module.w[0]})
        function = module.f.get_concrete_function(tf.TensorSpec([None, width], tf.int32))
        tf.saved_model.save(module, str(tmp_path / name), dict.fromkeys(keys, function))
        return tmp_path / name

    old = saved("a", 2, 300_000, "ab", ["serve", "gone"])
    new = saved("b", 3, 300_010, "abcde", ["serve"])
    assert_like_its_listing(old, listing(old))
    for baseline in (old, listing(old)):
        (result,) = audit(new, baseline=baseline, max_growth=42).results
        messages = " ".join(finding.message for finding in result.findings)
        assert not result and "Scopes that grew: (graph constants) (+40 B), (assets) (+3 B)." in messages
        assert "gone was removed" in messages and "input x changed from int32 [?, 2] to int32 [?, 3]" in messages


def test_what_a_listing_does_not_record_is_skipped(tmp_path, listing):
    lookup, tied = FIXTURES / "lookup", FIXTURES / "torch/tied.pt"
    document = json.loads(listing(lookup).read_text())
    released = json.loads((RELEASED / "listings/run.json").read_text())
    (tmp_path / "older.json").write_text(json.dumps({key: document[key] for key in released}))
    for new, old in ((lookup, tmp_path / "older.json"), (tied, listing(tied, form="csv"))):
        assert compared(new, old, max_growth=0) == ({}, {"growth", "changed-signature"})
        assert not audit(new, baseline=old, strict=True)


@pytest.mark.parametrize(
    "name, fixture",
    [("run", "run"), ("averaged", "averaged"), ("keras3", "keras3/model.keras"), ("objects", "keras2/objects")],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_listings_of_the_last_release(tmp_path, name, fixture, encoding):
    # HDF5 can give one tensor two names, which a CSV would not show.
    unknown_in_csv = {"changed-signature", "growth"} if name == "keras3" else {"changed-signature"}
    for form, skipped in (("json", set()), ("csv", unknown_in_csv)):
        text = (RELEASED / f"listings/{name}.{form}").read_text()
        (tmp_path / "old").write_text(text, encoding, newline="\r\n")
        assert compared(FIXTURES / fixture, tmp_path / "old", max_growth=0) == ({}, skipped)


@pytest.mark.parametrize("arguments", [["--top", "3"], ["--exclude", "fc1/*"], ["--role", "trainable"]])
def test_a_filtered_listing_is_refused(cli, listing, arguments):
    assert "without filters" in cli("audit", RUN, "--baseline", listing(RUN, *arguments), code=2).stderr


@pytest.mark.parametrize(
    "edit",
    [
        {"shared": 3},
        {"shared": [{}]},
        {"signatures": [{"shape": 1}]},
        {"asset_bytes": -1},
        {"tensors": 99},
        {"complete": 1},
    ],
)
def test_an_edited_listing_is_refused(cli, listing, edit):
    path = listing(RUN)
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    assert "The baseline cannot be used" in cli("audit", RUN, "--baseline", path, code=2).stderr


def test_a_damaged_baseline_is_refused(cli, tmp_path, listing):
    old = copied("run", tmp_path)
    shard_of(old / "model.ckpt-100").write_bytes(b"cut")
    (tmp_path / "cut.json").write_text(listing(RUN).read_text()[:900])
    for path in (old, listing(old), tmp_path / "cut.json", tmp_path / "absent", ""):
        assert "baseline" in cli("audit", RUN, "--baseline", path, code=2).stderr


@pytest.mark.parametrize("limit", ["-5%", "-1MB", "5%%", "0.05", "5,5%", "nan%", "", "five", True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(CkptError, match="such as 5% or 20MB"):
        audit(RUN, baseline=RUN, max_growth=limit)


@pytest.mark.parametrize("flag", ["--max-growth=5%", "--scope-growth=fc1=5%"])
def test_a_limit_needs_a_baseline(cli, flag):
    assert "needs a baseline" in cli("audit", RUN, flag, code=2).stderr


def test_the_policy_names_a_baseline_beside_itself_and_flags_replace_it(cli, tmp_path, pair):
    new, _ = pair
    policy = tmp_path / "policy.toml"
    policy.write_text('baseline = "old.npz"\nmax-growth = "1%"')
    assert not audit(new, policy=policy)
    cli("audit", new, "--policy", policy, code=1)
    cli("audit", new, "--policy", policy, "--max-growth", "5%")
    cli("audit", new, "--policy", policy, "--baseline", new)
    cli("audit", new, "--policy", policy, "-o", tmp_path / "old.npz", "--force", code=2)


def test_no_output_replaces_a_file_of_the_baseline(cli, tmp_path):
    old = copied("run", tmp_path)
    shard = shard_of(old / "model.ckpt-100")
    before = shard.read_bytes()
    cli("audit", RUN, "--baseline", old, "--format", "sarif", "-o", shard, "--force", code=2)
    assert shard.read_bytes() == before


def test_workers_compare_each_checkpoint_with_a_piped_baseline(cli_json, tmp_path, pair, listing):
    (tmp_path / "store").mkdir()
    for path in pair:
        shutil.copy(path, tmp_path / "store")
    arguments = ("-r", tmp_path / "store", "-j2", "--baseline", "-", "--max-growth", "1%")
    report = cli_json("audit", *arguments, input=listing(pair[1]).read_text(), code=1)
    assert [result["ok"] for result in report["results"]] == [False, True]


@pytest.mark.parametrize("form", ["sarif", "junit", "csv"])
def test_ci_formats_name_the_rules_only_with_a_baseline(cli, pair, form):
    new, old = pair
    assert "head (+160 B)" in cli("audit", new, "--baseline", old, "--max-growth=0", "--format", form, code=1).stdout
    assert "growth" not in cli("audit", new, "--format", form).stdout
