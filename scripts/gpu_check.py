"""Does pixeldoubt work on this machine's GPU? It needs no network and no data.

    python scripts/gpu_check.py [--device cpu]

Writes gpu-check.json, and exits with 1 if a step failed. On the CPU it rehearses the same steps
at a smaller size. It imports no torch itself, so that it holds no GPU and outlives a crash.
"""

import argparse
import json
import math
import os
import re
import signal
import statistics
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

from checking import REPOSITORY, Report, Step, expect

RECIPES = {"segmentation": "scenes/quick", "depth": "scenes-depth/quick"}
COMPARED = {
    "segmentation": {"miou": 0.1, "nll": 0.1, "aleatoric_mean": 0.1, "epistemic_mean": 0.4},
    "depth": {"abs_rel": 0.1, "rmse": 0.1, "aleatoric_mean": 0.1, "epistemic_mean": 0.4},
}
"""How far apart two devices' scores may be, as a share. Each draws dropout masks of its own,
which move the last by a sixth and the others by 3%. The GPU tests compare closely, without any."""
_OTHER_ROUNDING = 0.05
"""How far a loss may be from that of another run, before their roundings have added up."""
_PATIENCE = 300  # seconds for a step


@dataclass(frozen=True)
class Check:
    device: str
    ranks: int
    precision: str
    steps: int
    speed: tuple[str, ...]
    """The flags of speed.py."""

    def tests(self, step: Step) -> None:
        results = step.folder / "tests.xml"
        flags = "--noconftest", "-p", "no:cacheprovider", "--tb=short", f"--junitxml={results}"
        flags += (f"--basetemp={step.folder / 'tests'}",)
        tests = REPOSITORY / "tests/test_gpu.py"
        try:
            step.run("-m", "pytest", tests, *flags, PIXELDOUBT_TEST_DEVICE=self.device)
        finally:
            for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
                ends = (x.tag for x in case if x.tag in ("failure", "error", "skipped"))
                step.figures[case.attrib["name"]] = next(ends, "passed")
        expect("passed" in step.figures.values(), "No test ran.")

    def train(self, task: str, step: Step) -> None:
        step.run(*self._training(task, task))
        log = _log(step.folder / task)
        losses = [entry["loss"] for entry in log if entry["loss"] is not None]
        step.figures |= {
            "steps": len(log),
            "skipped_steps": sum(bool(entry["skipped"]) for entry in log),
            "first_loss": statistics.mean(losses[:5]),
            "last_loss": statistics.mean(losses[-5:]),
            "median_step_seconds": statistics.median(entry["step_seconds"] for entry in log),
        }
        expect(len(losses) == self.steps, "Some steps had no finite loss.")
        expect(step.figures["last_loss"] < step.figures["first_loss"], "The loss did not fall.")

    def evaluate(self, task: str, step: Step) -> None:
        step.run(*self._launcher(), *_evaluation(task, self.device, f"{task}-scores"))
        record = _record(step.folder / f"{task}-scores")
        (job,) = record["training"]["jobs"]
        scores = _scores(task, record)
        step.figures |= {"trained_in": job["precision"], **record["hardware"], **scores}
        expect(job["precision"] != "float32", "It was not trained in mixed precision.")
        expect(all(scores.values()), "A score is undefined, or 0.")

    def compare(self, task: str, step: Step) -> None:
        there = _scores(task, _record(step.folder / f"{task}-scores"))
        step.run("-m", "pixeldoubt", *_evaluation(task, "cpu", f"{task}-on-cpu"))
        here = _scores(task, _record(step.folder / f"{task}-on-cpu"))
        step.figures |= {name: {"device": there[name], "cpu": here[name]} for name in here}
        allowed = COMPARED[task]
        apart = [x for x in here if not math.isclose(there[x], here[x], rel_tol=allowed[x])]
        expect(not apart, f"The devices disagree on {', '.join(apart)}.")

    def resume(self, step: Step) -> None:
        run, saved = step.folder / "killed", 5
        command = *self._training("depth", run.name, restarts=1), "--train.checkpoint_every", saved
        with step.started(*command) as job:
            step.wait_until(lambda: job.poll() is not None or _steps_logged(run) > saved)
            expect(job.poll() is None, "The job ended before it could be killed.")
            first_rank = re.findall(r"\d+", (run / ".lock").read_text("utf-8"))[0]
            os.kill(int(first_rank), signal.SIGKILL)
        resumed = re.findall(r"Resuming after step (\d+)", step.printed())
        expect(resumed, "The job did not resume from a checkpoint.")
        log, after = _log(run), int(resumed[0])
        expect([x["step"] for x in log] == [*range(1, self.steps + 1)], "The log has gaps.")
        ours, undisturbed = (x[after]["loss"] for x in (log, _log(step.folder / "depth")))
        step.figures |= {"resumed_after": after, "next_loss": ours, "undisturbed": undisturbed}
        expect(
            math.isclose(ours, undisturbed, rel_tol=_OTHER_ROUNDING),
            "The next loss is not that of the undisturbed run.",
        )

    def time(self, step: Step) -> None:
        figures = step.folder / "speed.json"
        script = REPOSITORY / "scripts/speed.py"
        try:
            step.run(script, "--device", self.device, "--json", figures, *self.speed)
        finally:
            with suppress(FileNotFoundError):
                step.figures |= json.loads(figures.read_bytes())

    def _launcher(self, restarts: int = 0) -> tuple[str, ...]:
        return (
            *("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
            *(f"--nproc-per-node={self.ranks}", f"--max-restarts={restarts}", "-m", "pixeldoubt"),
        )

    def _training(self, task: str, out: str, restarts: int = 0) -> tuple[str, ...]:
        return (
            *self._launcher(restarts),
            *("train", RECIPES[task], f"--out={out}", f"--device={self.device}"),
            *(f"--train.steps={self.steps}", f"--train.precision={self.precision}"),
        )


def _evaluation(run: str, device: str, out: str) -> tuple[str, ...]:
    return "eval", run, "--split=val", "--samples=10", f"--device={device}", f"--out={out}"


def _steps_logged(run: Path) -> int:
    log = run / "log.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def _log(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "log.jsonl").read_bytes().splitlines()]


def _record(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "result.json").read_bytes())


def _scores(task: str, record: dict[str, Any]) -> dict[str, float]:
    return {name: record["metrics"][name]["value"] for name in COMPARED[task]}


def _describe(facts: dict[str, Any], step: Step) -> None:
    step.run(REPOSITORY / "scripts/machine.py")
    facts |= json.loads(re.findall(r'(?m)^\{"versions".*', step.printed())[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=REPOSITORY / "gpu-check.json", metavar="FILE")
    flags = parser.parse_args()
    if flags.out.is_dir() or not os.access(flags.out.parent, os.W_OK):
        parser.error(f"{flags.out} cannot be written. Choose another --out.")

    for number in signal.SIGTERM, signal.SIGHUP:  # so that the step's processes are ended too
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    with TemporaryDirectory() as folder:
        report = Report(flags.out, Path(folder), {"device": flags.device})
        report.take("Describe the machine", partial(_describe, report.facts), _PATIENCE)
        gpus = len(report.facts.get("hardware", {}).get("gpus", ()))
        if report.failed:
            report.write("failed")
            cause = "\n".join(report.steps[0]["output"][-5:])
            sys.exit(f"{cause}\n{sys.executable} cannot run pixeldoubt, so nothing was checked.")
        if flags.device == "cpu":
            check = Check("cpu", 2, "bfloat16", 16, ("--rounds=1", "--samples=3", "--megapixels=1"))
        elif gpus:
            check = Check("cuda", min(gpus, 2), "auto", 200, ("--rounds=2", "--megapixels=10"))
        else:
            report.write("no GPU")
            sys.exit(
                f"torch {report.facts['versions']['torch']} finds no GPU here, so nothing was "
                "checked. To rehearse on the CPU: make gpu-check DEVICE=cpu"
            )

        steps = {"Run the GPU tests": check.tests}
        for task in RECIPES:
            steps[f"Train {task}"] = partial(check.train, task)
            steps[f"Evaluate {task}"] = partial(check.evaluate, task)
            steps[f"Compare {task} with the CPU"] = partial(check.compare, task)
        steps |= {"Resume after a kill": check.resume, "Time the speed script": check.time}
        for name, work in steps.items():
            report.take(name, work, _PATIENCE)

    report.write("failed" if report.failed else "passed")
    outcome = f"{len(report.failed)} step(s) failed" if report.failed else "Every step passed"
    print(f"{outcome}. The file to send us is {flags.out}")
    sys.exit(bool(report.failed))


if __name__ == "__main__":
    main()
