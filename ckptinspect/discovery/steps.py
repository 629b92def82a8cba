"""The step and the run that a checkpoint's name carries."""

import re
from functools import lru_cache
from typing import NamedTuple

from ckptinspect.formats.base import Target
from ckptinspect.formats.registry import suffix_of
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.storage.location import Location

_NUMBER = lazy_pattern(r"(?<![0-9])[0-9]{1,18}(?![0-9])")
_VALUE = r"(?:\d+\.\d+(?:e[-+]?\d+)?|\d+e[-+]\d+|(?:(?<![a-z])|(?<=loss)|(?<=acc))(?:nan|inf)(?![a-z]))"
_SCORE = r"(?:loss|acc|accuracy|auc|f1|iou|dice|mae|mse|psnr|bleu|wer|ppl|reward|score|error)"

# What stands before a number and makes it a step, the surest first.
_STEP_WORD = lazy_pattern(r"(?i)(?:step|iter|iteration)s?[-_=.]?$")
_EPOCH_WORD = lazy_pattern(r"(?i)(?:epochs?|(?<![a-z])ep)[-_=.]?$")
_SAVE_WORD = lazy_pattern(r"(?i)(?:ckpt|chkpt|checkpoint|snapshot|(?<![a-z])cp)s?[-_=.]?$")
_MODEL_WORD = lazy_pattern(r"(?i)(?:model|weights)s?[-_=.]?$")

# Words before a number that identifies a model rather than a step.
_REPEAT = lazy_pattern(r"(?i)(?<![a-z])(?:seed|k?fold)-$")
_VARIANT = lazy_pattern(
    r"(?i)(?:(?<![a-z])(?:v|ver|version|trial|exp|split|rank|shard|part|of|worker|client|member|expert|layers?"
    r"|size|dim|batch|bs|top)|\de)-$"
)
# A small number after one of these names a model, and a large or padded one is a step.
_FAMILY = lazy_pattern(
    r"(?i)(?:resnet|resnext|densenet|darknet|efficientnet|mobilenet|vgg|vit|yolo|gpt|bert|llama|gemma|phi|qwen"
    r"|(?<![a-z])(?:run|v\d+))-$"
)
_LARGEST_IN_A_FAMILY = 300
_DATE = lazy_pattern(
    r"(?<!\d)(?:19|20)\d\d([-_]?)(?:0[1-9]|1[0-2])\1[0-3]\d(?:[-_T]?\d\d[-_:]?\d\d(?:[-_:]?\d\d)?)?(?!\d)"
)
_DASHED_DATE = lazy_pattern(r"(?:19|20)\d\d-[01]\d-[0-3]\d$")

# These differ from one step of a run to the next.
_METRIC = lazy_pattern(rf"(?i)[-_](?:\D|(?<=[a-z])\d{{1,2}}(?=[-_=]))*?{_VALUE}")
_CHANGING = lazy_pattern(rf"(?i)(?:(?<=epoch)|(?<=(?<![a-z])ep))[-_=]?\d+|(?P<score>{_SCORE})[-_=]*{_VALUE}")
_EPOCH = lazy_pattern(r"(?i)[-_](?:epoch|ep)[-_=]?\d+")
_COPY_NUMBER = lazy_pattern(r"-v\d+$")
# These differ from one run to the next.
_SETTING = lazy_pattern(rf"(?i)[-_](?:seed|fold|rank|run|trial|lr|wd|dropout|bs)[-_=]?(?:{_VALUE}|\d+)")
_WORDS = lazy_pattern(r"(?i)(?:[-_.][a-z]+)*")
_CHOSEN = lazy_pattern(r"(?i)(?<![a-z])(?:best|last|latest|final)")


class RunAndStep(NamedTuple):
    """`run` is what the names of one run's steps have in common. `is_guess` says that only a bare number marks it."""

    run: str
    step: int | None
    is_guess: bool = False


@lru_cache(maxsize=1 << 14)
def split_step(name: str, dash_means_step: bool = True) -> RunAndStep:
    """`dash_means_step` is for a framework that appends `-STEP` to whatever name it is given."""
    suffix = suffix_of(name)
    stem = name.removesuffix(suffix)
    if _NUMBER.fullmatch(stem):
        return RunAndStep(suffix, int(stem))
    if _DASHED_DATE.search(stem):
        return RunAndStep(name, None)
    if "=" in stem:
        # Lightning numbers a file whose name is taken.
        stem = _COPY_NUMBER.sub("", stem)
    numbers = list(_NUMBER.finditer(stem))
    for word in (_STEP_WORD, _EPOCH_WORD, _SAVE_WORD, None):
        for number in numbers:
            before, after = stem[: number.start()], stem[number.end() :]
            if not (word.search(before) if word else _may_be_a_step(number, dash_means_step)):
                continue
            if word is _SAVE_WORD and not dash_means_step and _is_in_a_date(number):
                continue
            if word is _STEP_WORD:
                after = _EPOCH.sub("", after)
            rest = _without_metrics(after, may_have_words=word is not None and not dash_means_step)
            if rest is not None:
                if word is _STEP_WORD or not dash_means_step:
                    before = _CHANGING.sub(r"\g<score>", before) if word else before
                run = (before.rstrip("-_=.") + rest).lstrip("-_" if rest else "") + suffix
                return RunAndStep(run, int(number[0]), is_guess=not (word or dash_means_step or after))
    return RunAndStep(name, None)


def _is_in_a_date(number: re.Match[str]) -> bool:
    return any(date.start() <= number.start() < date.end() for date in _DATE.finditer(number.string))


def _may_be_a_step(number: re.Match[str], dash_means_step: bool) -> bool:
    before, after = number.string[: number.start()], number.string[number.end() :]
    if _REPEAT.search(before):
        return False
    if not dash_means_step:
        is_small = int(number[0]) <= _LARGEST_IN_A_FAMILY and not re.match(r"0\d\d", number[0])
        if _VARIANT.search(before) or _is_in_a_date(number) or (_FAMILY.search(before) and is_small and not after):
            return False
    if before.endswith("-") or _MODEL_WORD.search(before):
        return True
    # As in `{epoch:02d}-{val_loss:.2f}`, where the metric shows what the number is.
    stands_alone = not before or before.endswith("_") or re.search(r"\D\.$", before) is not None
    as_dashed = before[:-1] + "-"
    is_variant = _REPEAT.search(as_dashed) or _VARIANT.search(as_dashed)
    return stands_alone and not is_variant and _METRIC.match(_SETTING.sub("", after)) is not None


def _without_metrics(text: str, may_have_words: bool) -> str | None:
    """The part of what follows a step that belongs to the run's name. None if a step cannot be followed by it."""
    settings = ""
    if may_have_words:
        settings, text = "".join(_SETTING.findall(text)), _SETTING.sub("", text)
    elif re.search(r"(?i)(?:seed|fold)[-_=]?\d+[-_]", text):
        return None
    while metric := _METRIC.match(text):
        text = text[metric.end() :]
    if not text or (may_have_words and _WORDS.fullmatch(text) and not _CHOSEN.search(text)):
        return settings + text
    return None


def is_chosen_copy(target: Target) -> bool:
    """Whether it is named as a trainer names the step that it picks out, such as `best.keras` or `last.ckpt`."""
    return step_of(target) is None and _CHOSEN.search(target.location.name) is not None


def place_of(target: Target) -> Location:
    """The entry in the run's folder: the checkpoint, or the step's folder that contains it."""
    return target.step_folder or target.location


def base_name(target: Target) -> str:
    if target.step_folder is not None:
        return target.step_folder.name
    return target.format.finder.base_name(target.location) if target.format else target.location.name


def run_and_step(target: Target) -> RunAndStep:
    return split_step(base_name(target), target.format is not None and target.format.finder.dash_means_step)


def step_of(target: Target) -> int | None:
    return run_and_step(target).step


def run_of(target: Target) -> str:
    return run_and_step(target).run


def by_step(target: Target) -> int:
    """A key for sorting. A checkpoint without a step counts as the first."""
    return step_of(target) or 0
