"""Puts driver_questions/ to the driver, and sets our own answer beside each of the driver's.

Ours is the software device's, as the model nearest to the GPU; for the private tables, the stub's.
A difference is something learnt and no failure, nor is a crash or a hang. Only silence is.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from . import process
from .host import PLAIN, Hosts, Setting
from .report import FAILED, NO_TIME, Row

PATIENCE = 15
SHARE_OF_TIME = 0.5  # of what is left
AT_ONCE = max(4, min(8, os.cpu_count() or 1))  # Most of them sleep.
DIFFERENCES_SHOWN = 40
MODELS = {(7, 5): "t4", (8, 0): "a100", (8, 9): "l4", (9, 0): "h100", (10, 0): "b200"}


@dataclass
class Question:
    name: str
    is_alone: bool
    text: str


@dataclass
class Answer:
    question: Question
    driver: str
    ours: str

    @property
    def difference(self) -> str:
        """Of a long answer, only the parts that differ."""
        theirs, ours = self.driver.split("; "), self.ours.split("; ")
        if len(theirs) == len(ours):
            pairs = [(one, other) for one, other in zip(theirs, ours, strict=True) if one != other]
            theirs, ours = [one for one, _ in pairs], [other for _, other in pairs]
        return f"{'; '.join(theirs)} (ours: {'; '.join(ours)})"


def _soft(setting: Setting, model: str) -> dict[str, str]:
    device = {"VGPU_SOFT_MODEL": model, "VGPU_SOFT_ARCH": "", "CUDA_VISIBLE_DEVICES": "0"}
    return {**setting.variables(setting.folder / "lib/vgpu/soft"), **device}


def listed(folder: Path) -> list[Question]:
    variables = {"LD_LIBRARY_PATH": str(folder / "lib/vgpu")}
    outcome = process.run(
        [folder / "tests/cuda/driver_questions"], variables, PATIENCE, float("inf")
    )
    rows = (line.split("\t") for line in outcome.out.splitlines())
    return [Question(name, kind == "alone", text) for name, kind, text in rows]


def wanted(setting: Setting) -> list[Question]:
    return [each for each in listed(setting.folder) if setting.wants("questions", each.name)]


def _ask(setting: Setting, name: str, variables: Mapping[str, str], of_whom: str) -> str:
    words = [str(setting.folder / "tests/cuda/driver_questions"), name]
    outcome = process.run(words, variables, PATIENCE, setting.deadline)
    setting.report.programs.add(f"{name} ({of_whom})", outcome.text)
    if outcome.verdict == NO_TIME:
        return NO_TIME
    # With status 1, it has said which step failed.
    ending = [] if outcome.status in (0, 1) else [outcome.ending]
    return "; ".join([*outcome.out.strip().splitlines(), *ending]) or outcome.ending


def _nearest_model(attributes: str) -> str:
    found = re.search(r"\b75: (\d+); 76: (\d+)", attributes)
    capability = (int(found[1]), int(found[2])) if found else (0, 0)
    return MODELS[max((each for each in MODELS if each <= capability), default=(7, 5))]


def _answers(
    setting: Setting, hosts: Hosts, driver: dict[str, str], model: str
) -> Iterator[Answer]:
    host = hosts.of(PLAIN)

    def ours(question: Question) -> str:
        if not question.name.startswith("private."):
            return _ask(setting, question.name, _soft(setting, model), "software device")
        return _ask(setting, question.name, host.client("shm"), "stub") if host else "no host"

    def theirs(question: Question) -> str:
        answer = _ask(setting, question.name, driver, "driver")
        if answer == "waits" and not setting.is_soft:  # or other processes made it slow
            return _ask(setting, question.name, driver, "driver, again")
        return answer

    questions = sorted(wanted(setting), key=lambda each: not each.is_alone)
    with ThreadPoolExecutor(AT_ONCE) as beside, ThreadPoolExecutor(AT_ONCE) as pool:
        our_answers = beside.map(ours, questions)
        for is_alone in True, False:
            some = [each for each in questions if each.is_alone == is_alone]
            found = (map if is_alone and not setting.is_soft else pool.map)(theirs, some)
            for question, answer in zip(some, found, strict=True):
                yield Answer(question, answer, next(our_answers))


def check(whole: Setting, hosts: Hosts) -> Iterator[Row]:
    now = time.monotonic()
    setting = replace(whole, deadline=now + (whole.deadline - now) * SHARE_OF_TIME)
    driver = _soft(setting, "h100") if setting.is_soft else setting.direct({})
    attributes = _ask(setting, "device.attributes", driver, "driver")
    if not attributes.startswith("1: "):
        cell = NO_TIME if attributes == NO_TIME else FAILED
        yield Row("the driver answers", {"direct": cell}, [attributes])
        return
    model = _nearest_model(attributes)
    answers = []
    with (setting.report.folder / "answers.txt").open("w", encoding="utf-8") as file:
        print(f"Ours is the software device as the {model}, or the stub. ! differs.", file=file)
        for answer in _answers(setting, hosts, driver, model):
            answers.append(answer)
            question, mark = answer.question, " " if answer.driver == answer.ours else "!"
            print(f"\n{mark} {question.name}: {question.text}", file=file)
            print(f"    driver  {answer.driver}\n    ours    {answer.ours}", file=file, flush=True)
    given = [each for each in answers if NO_TIME not in (each.driver, each.ours)]
    different = [each for each in given if each.driver != each.ours]
    notes = [f"{each.question.name}: {each.difference}"[:200] for each in different]
    if len(notes) > DIFFERENCES_SHOWN:
        notes[DIFFERENCES_SHOWN:] = ["answers.txt has the others"]
    yield Row(
        f"{len(given)} answers, beside the {model}'s", {"direct": f"{len(different)} differ"}, notes
    )
    if len(given) < len(answers):
        yield Row(f"{len(answers) - len(given)} more questions", {"direct": NO_TIME})
