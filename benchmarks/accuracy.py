"""The fingerprint table: `python -m benchmarks.accuracy DATA LAB`.

DATA holds the folders `robot`, `office` and `flat`, each with `train.csv` and `test.csv`. LAB holds the
ray-traced laboratory's tables. Everything goes through the command line with default options.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from csiloc_sim.motion import AREA_M, SURVEY_HEIGHT_M, Floats, Poses
from csiloc_sim.survey import Take, free_flight, walks, write_survey

MOST_WRONG_FIXES = 0.1


@dataclass(frozen=True)
class Case:
    name: str
    train: Path
    test: Path
    target: float  # metres, or the share of labels that are right
    tracked: bool = True
    task: str = "position"


def csiloc(*arguments: object) -> str:
    command = [sys.executable, "-m", "csiloc", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


@cache
def trained(scratch: Path, table: Path, method: str, task: str) -> tuple[Path, float]:
    model, started_s = scratch / f"{table.parent.name}-{table.stem}-{method}-{task}.tflite", time.monotonic()
    if method == "auto" or not model.exists():
        csiloc("train", table, "-o", model, "--method", method, "--task", task)
    return model, time.monotonic() - started_s


def scores(model: Path, table: Path, tracked: bool) -> dict[str, Any]:
    return json.loads(csiloc("evaluate", model, table, "--json"))["tracked" if tracked else "per_packet"]


def cases(data: Path, lab: Path) -> list[Case]:
    def real(name: str, *rest: Any) -> Case:
        title = f"`{name}` (real)" + ("" if rest[1] else ", per packet")
        return Case(title, data / name / "train.csv", data / name / "test.csv", *rest)

    def traced(train: str, test: str, *rest: Any) -> Case:
        title = f"`{train}` → `{test}`" + (", labels, per packet" if "label" in rest else "")
        return Case(title, lab / f"{train}.csv", lab / f"{test}.csv", *rest)

    return [
        real("robot", 0.30, False),
        real("robot", 0.03, True),
        real("office", 0.92, False, "label"),
        real("flat", 0.42, False, "label"),
        traced("walk-train-1rx", "flight-test-1rx", 0.13),
        traced("walk-train-3rx", "flight-test-3rx", 0.08),
        traced("walk-train-3rx", "turning-test-3rx", 0.20),
        traced("grid-train-1rx", "flight-test-1rx", 0.50),
        traced("grid-train-3rx", "flight-test-3rx", 0.30),
        traced("grid-train-1rx", "grid-test-1rx", 0.86, False, "label"),
    ]


def accuracy_row(case: Case, scratch: Path) -> list[str]:
    by_label = case.task == "label"
    key, show = ("accuracy", "{:.1%}".format) if by_label else ("mean_m", "{:.3f} m".format)
    model, seconds = trained(scratch, case.train, "auto", case.task)
    ours = scores(model, case.test, case.tracked)
    baseline, _ = trained(scratch, case.train, "thesis", case.task)
    thesis = show(scores(baseline, case.test, tracked=False)[key])  # the thesis has no tracker
    met = ours[key] >= case.target if by_label else ours[key] <= case.target
    honesty = ["", ""]
    if case.tracked:
        honesty = [f"{ours.get('coverage', 0):.1%}", f"{ours['fix_share']:.0%}"]
        met &= 0.88 <= ours.get("coverage", 0) <= 0.99 and (case.target > 0.3 or ours["fix_share"] >= 0.9)
    target = f"≥ {case.target:.0%}" if by_label else f"≤ {case.target:.2f} m"
    megabytes = model.stat().st_size / 1e6
    met &= seconds <= 180 and megabytes <= 2
    cost = f"{seconds:.0f} s, {megabytes:.1f} MB"
    return [case.name, thesis, show(ours[key]), target, *honesty, cost, "yes" if met else "no"]


def western(take: Take) -> Take:
    """The same walk, squeezed into the west of the area."""

    def poses(time_s: Floats) -> Poses:
        whole = take.motion(time_s)
        whole.xyz_m[:, 0] = AREA_M[0] + 0.55 * (whole.xyz_m[:, 0] - AREA_M[0])
        return whole

    return replace(take, motion=poses)


def doubtful_cases(lab: Path, scratch: Path) -> list[tuple[str, Path, Path]]:
    """Where the model cannot know, and has to say so."""
    moved = scratch / "moved.csv"
    log, truth = lab.resolve() / "day5/flight-west.dat", lab.resolve() / "day5/flight-truth.csv"
    moved.write_text(f"file,receiver,truth\n{log},south,{truth}\n")
    found = [
        ("`walk-train-1rx` → `turning-test-1rx`", lab / "walk-train-1rx.csv", lab / "turning-test-1rx.csv"),
        ("`walk-train-1rx`, with the `west` log given as `south`", lab / "walk-train-1rx.csv", moved),
    ]
    for name, receivers in (("three receivers", ()), ("one receiver", ("south",))):
        survey = write_survey(scratch / f"walk{len(receivers)}.csv", walks(), receivers)
        for side, change_m in (("above", 0.5), ("below", -0.5)):
            flight = free_flight(120, SURVEY_HEIGHT_M + change_m)
            table = write_survey(scratch / f"{side}{len(receivers)}.csv", flight, receivers)
            found.append((f"Simulator, {name}, 0.5 m {side} the surveyed height", survey, table))
        part = write_survey(scratch / f"part{len(receivers)}.csv", [*map(western, walks())], receivers)
        table = write_survey(scratch / f"whole{len(receivers)}.csv", free_flight(120), receivers)
        found.append((f"Simulator, {name}, with 55% of the flight's area surveyed", part, table))
    return found


def line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("lab", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the models; thesis models in it are reused")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = (options.keep or Path(folder)).resolve()
        scratch.mkdir(exist_ok=True)
        line("Train → test", "Thesis", "csiloc", "Target", "Ellipse holds", "Fixes", "Training", "Met")
        line(*["---"] * 8)
        for case in cases(options.data, options.lab):
            line(*accuracy_row(case, scratch))
        print()
        line("Case", "Error", "Fixes", "Fixes that miss, of all outputs", "Met (≤ 10%)")
        line(*["---"] * 5)
        for name, survey, test in doubtful_cases(options.lab, scratch):
            got = scores(trained(scratch, survey, "auto", "position")[0], test, True)
            shares = f"{got['fix_share']:.0%}", f"{got['wrong_fix_share']:.1%}"
            met = "yes" if got["wrong_fix_share"] <= MOST_WRONG_FIXES else "no"
            line(name, f"{got['mean_m']:.2f} m", *shares, met)


if __name__ == "__main__":
    main()
