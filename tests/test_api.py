"""The Python calls as a library: their arguments, their results and their types."""

import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ckptinspect
from ckptinspect import CkptError, NotFoundError, audit, diff, du, estimate, export, scan, show, size, strip, verify
from tests.support import FIXTURES, ROOT, RUN, copied, save

FUNCTIONS = [name for name in ckptinspect.__all__ if inspect.isfunction(getattr(ckptinspect, name))]


def test_a_report_is_true_only_if_it_is_ok(tmp_path):
    failed = audit(save(tmp_path / "model", {"w": [np.nan]}))
    assert not failed and not failed.results[0]
    assert audit(RUN) and audit(RUN).results[0]
    ok, _, results, *_ = failed
    assert (ok, len(results)) == (False, 1)


@pytest.mark.parametrize(
    ("call", "argument", "value"),
    [
        (lambda **given: strip(RUN, dry_run=True, **given), "exclude", "head/*"),
        (lambda **given: strip(RUN, dry_run=True, **given), "keep", "head/*"),
        (lambda **given: strip(RUN, dry_run=True, **given), "rename", "head=top"),
        (lambda **given: export(RUN, "out.npz", force=True, **given), "include", "head/*"),
        (lambda **given: export(RUN, "out.npz", force=True, **given), "roles", "slot"),
        (lambda **given: estimate(RUN, **given), "optimizers", "adam"),
        (lambda **given: estimate(RUN, **given), "frozen", "head/*"),
        (lambda **given: diff(RUN, RUN, **given), "exclude", "head/*"),
        (lambda **given: diff(RUN, RUN, **given), "sets", "inference"),
        (lambda **given: size(RUN, **given), "include", "head/*"),
    ],
)
def test_one_string_is_a_list_of_one(tmp_path, monkeypatch, call, argument, value):
    monkeypatch.chdir(tmp_path)
    assert call(**{argument: value}) == call(**{argument: [value]})
    assert call(**{argument: value}) != call()


@pytest.mark.parametrize("call", [verify, audit, du, size, estimate, ckptinspect.inspect_graph])
def test_a_checkpoint_serves_as_its_path_does_and_stays_open(call):
    checkpoint = scan(RUN)
    assert call(checkpoint) == call(checkpoint.path)
    assert checkpoint.get_tensor("global_step") == 100


def test_a_checkpoint_can_be_checked_among_paths_and_on_an_executor():
    with ThreadPoolExecutor(2) as executor:
        assert len(verify(scan(RUN), FIXTURES / "averaged", executor=executor).results) == 2
    assert len(verify(scan(FIXTURES / "averaged"), RUN, recursive=True).results) == 3


def test_a_call_takes_the_step_of_a_run():
    assert show(RUN, "global_step", step=50)[0].values == 50
    with pytest.raises(CkptError, match="Pass it to scan"):
        size(scan(RUN), step=50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: size(RUN, by="scop"), "Unknown grouping 'scop'. Did you mean scope?"),
        (lambda: size(RUN, sets="weights"), "Unknown set 'weights'"),
        (lambda: strip(RUN, dry_run=True, ema="yes"), "The choices are keep, use, drop."),
        (lambda: estimate(RUN, optimizers="adma"), "Unknown optimizer 'adma'. Did you mean adam"),
        (lambda: verify(RUN, engine="fast"), "Unknown engine 'fast'"),
    ],
)
def test_a_wrong_choice_is_named(call, message):
    with pytest.raises(CkptError) as raised:
        call()
    assert message in str(raised.value)


def test_an_error_has_fields_that_survive_pickling():
    with pytest.raises(NotFoundError) as raised:
        scan(RUN, step=7)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.where, error.cause) == (str(RUN), "has no checkpoint at step 7")
        assert str(error) == f"{RUN}: has no checkpoint at step 7. {error.hint}"
        assert error.hint.endswith(" 50, 100.")


def test_a_pickled_checkpoint_opens_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    pickled = pickle.dumps(scan("run", step=50))
    monkeypatch.chdir(tmp_path)
    assert pickle.loads(pickled).get_tensor("global_step") == 50


def test_results_have_the_exported_types():
    assert isinstance(size(RUN), ckptinspect.Sizes) and isinstance(verify(RUN), ckptinspect.Report)
    assert all(hasattr(ckptinspect, name) for name in ckptinspect.__all__)
    assert not hasattr(ckptinspect, "scann")


def test_the_reader_gives_light_dtypes_without_tensorflow():
    program = f"""
import sys, ckptinspect
dtype = ckptinspect.load_checkpoint({str(RUN)!r}).get_variable_to_dtype_map()["global_step"]
print(dtype.name, dtype.as_datatype_enum, dtype.size, dtype.as_numpy_dtype.__name__, "tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        *("int64", "9", "8", "int64", "False")
    ]


def test_every_call_takes_a_step_unless_it_has_no_use_for_one():
    without = {name for name in FUNCTIONS if "step" not in inspect.signature(getattr(ckptinspect, name)).parameters}
    # The first three cover every step of a run, and a frozen graph has no step.
    assert without == {"du", "history", "prune", "merge"}


def test_diff_takes_one_step_or_one_for_each_side():
    early, late = RUN / "model.ckpt-50", RUN / "model.ckpt-100"
    assert diff(RUN, RUN, step=(50, 100), values=True) == diff(early, late, values=True)
    assert diff(RUN, RUN, step=50) == diff(early, early)
    assert diff(RUN, scan(late), step=(50, None)) == diff(early, late)
    with pytest.raises(CkptError, match="or a pair"):
        diff(RUN, RUN, step=(50, 100, 150))


def test_the_reader_and_average_take_a_step(tmp_path):
    assert ckptinspect.load_checkpoint(RUN, step=50).get_tensor("global_step") == 50
    with pytest.raises(NotFoundError, match="step 7"):
        ckptinspect.load_checkpoint(RUN, step=7)
    runs = [RUN, copied("run", tmp_path)]
    averaged = ckptinspect.average(runs, tmp_path / "mean", step=50)
    assert averaged.checkpoints == [str(run / "model.ckpt-50") for run in runs]


def test_a_type_checker_catches_misspelt_names_and_choices(tmp_path):
    api = pytest.importorskip("mypy.api")
    program = tmp_path / "program.py"
    program.write_text(
        "from ckptinspect import Sizes, size, strip\n"
        "from ckptinspect import scann\n"
        "sizes: Sizes = size('.', by='scope', include='head/*')\n"
        "size('.', by='colour')\n"
        "strip('.', ema='yes')\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        output, _, _ = api.run([str(program)])
    assert [line.split(":")[1] for line in output.splitlines() if ": error:" in line] == ["2", "4", "5"]
