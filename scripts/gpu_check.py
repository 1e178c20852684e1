"""Check that pixeldoubt works on this machine's GPU. This needs no network and no data.

    python scripts/gpu_check.py [--device cpu]

The script writes gpu-check.json, and exits with 1 if a step failed. On the CPU it rehearses the
same steps at a smaller size. It imports no torch itself, so it holds no GPU and outlives a crash.
"""

import argparse
import json
import math
import os
import re
import signal
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn
from xml.etree import ElementTree

from checking import REPOSITORY, Report, Step, expect

RECIPES = {"segmentation": "scenes/quick", "depth": "scenes-depth/quick"}
METRIC_TOLERANCES = {
    "segmentation": {"miou": 0.1, "nll": 0.1, "aleatoric_mean": 0.1, "epistemic_mean": 0.4},
    "depth": {"abs_rel": 0.1, "rmse": 0.1, "aleatoric_mean": 0.1, "epistemic_mean": 0.4},
}
"""How far apart two devices' metrics may be, as a share.

Each device draws dropout masks of its own, which move `epistemic_mean` by a sixth and the others
by 3%. The GPU tests compare the devices closely, without dropout.
"""
LOSS_TOLERANCE = 0.05
"""How far a loss may be from that of another run, before their roundings have added up."""
SECONDS_PER_STEP = 300
CHECKPOINT_EVERY = 5


@dataclass(frozen=True)
class Check:
    """The steps of the check, at a size that suits the device."""

    device: str
    ranks: int
    precision: str
    training_steps: int
    speed_flags: tuple[str, ...]
    """The flags of speed.py."""

    def steps(self) -> dict[str, Callable[[Step], None]]:
        """Return the steps by name, in order. Later ones use the runs of earlier ones."""
        steps: dict[str, Callable[[Step], None]] = {"Run the GPU tests": self.run_tests}
        for task in RECIPES:
            steps[f"Train {task}"] = partial(self.train, task)
            steps[f"Evaluate {task}"] = partial(self.evaluate, task)
            steps[f"Compare {task} with the CPU"] = partial(self.compare_with_cpu, task)
        steps["Resume after a kill"] = self.resume_after_kill
        steps["Time the speed script"] = self.measure_speed
        return steps

    def run_tests(self, step: Step) -> None:
        """Run tests/test_gpu.py, and record the outcome of each test."""
        results = step.folder / "tests.xml"
        command = ["-m", "pytest", REPOSITORY / "tests/test_gpu.py"]
        command += ["--noconftest", "-p", "no:cacheprovider", "--tb=short"]
        command += [f"--junitxml={results}", f"--basetemp={step.folder / 'tests'}"]
        try:
            step.run(*command, PIXELDOUBT_TEST_DEVICE=self.device)
        finally:
            if results.exists():
                step.figures |= _read_test_outcomes(results)
        expect("passed" in step.figures.values(), "No test ran.")

    def train(self, task: str, step: Step) -> None:
        """Train a task under torchrun, and check that its loss is finite and falls."""
        step.run(*self._train_command(task, out=task))
        log = _read_log(step.folder / task)
        losses = [entry["loss"] for entry in log if entry["loss"] is not None]
        first_loss = statistics.mean(losses[:5])
        last_loss = statistics.mean(losses[-5:])
        step.figures |= {
            "steps": len(log),
            "skipped_steps": sum(bool(entry["skipped"]) for entry in log),
            "first_loss": first_loss,
            "last_loss": last_loss,
            "median_step_seconds": statistics.median(entry["step_seconds"] for entry in log),
        }
        expect(len(losses) == self.training_steps, "Some steps had no finite loss.")
        expect(last_loss < first_loss, "The loss did not fall.")

    def evaluate(self, task: str, step: Step) -> None:
        """Evaluate a task's run under torchrun, and check its precision and its metrics."""
        out = f"{task}-scores"
        step.run(*self._torchrun(), *_eval_arguments(task, self.device, out))
        record = _read_record(step.folder / out)
        (job,) = record["training"]["jobs"]
        metrics = _compared_metrics(task, record)
        step.figures |= {"trained_in": job["precision"], **record["hardware"], **metrics}
        expect(job["precision"] != "float32", "It was not trained in mixed precision.")
        expect(all(metrics.values()), "A score is undefined, or 0.")

    def compare_with_cpu(self, task: str, step: Step) -> None:
        """Evaluate a task's run on the CPU too, and check that the metrics are close."""
        on_device = _compared_metrics(task, _read_record(step.folder / f"{task}-scores"))
        out = f"{task}-on-cpu"
        step.run("-m", "pixeldoubt", *_eval_arguments(task, "cpu", out))
        on_cpu = _compared_metrics(task, _read_record(step.folder / out))

        step.figures |= {name: {"device": on_device[name], "cpu": on_cpu[name]} for name in on_cpu}
        too_far_apart = [
            name
            for name, tolerance in METRIC_TOLERANCES[task].items()
            if not math.isclose(on_device[name], on_cpu[name], rel_tol=tolerance)
        ]
        expect(not too_far_apart, f"The devices disagree on {', '.join(too_far_apart)}.")

    def resume_after_kill(self, step: Step) -> None:
        """Kill rank 0 after a checkpoint, and check that torchrun's restart goes on from there."""
        run = step.folder / "killed"
        command = self._train_command("depth", out=run.name, restarts=1)
        with step.started(*command, "--train.checkpoint_every", CHECKPOINT_EVERY) as job:
            step.wait_until(lambda: job.poll() is not None or _steps_logged(run) > CHECKPOINT_EVERY)
            expect(job.poll() is None, "The job ended before it could be killed.")
            os.kill(_process_id_of_rank_0(run), signal.SIGKILL)

        resumptions = re.findall(r"Resuming after step (\d+)", step.printed())
        expect(resumptions, "The job did not resume from a checkpoint.")
        resumed_after = int(resumptions[0])
        log = _read_log(run)
        logged_steps = [entry["step"] for entry in log]
        expect(logged_steps == list(range(1, self.training_steps + 1)), "The log has gaps.")

        # Steps count from 1, so this index is that of the first step after the checkpoint.
        next_loss = log[resumed_after]["loss"]
        undisturbed_loss = _read_log(step.folder / "depth")[resumed_after]["loss"]
        step.figures |= {
            "resumed_after": resumed_after,
            "next_loss": next_loss,
            "undisturbed": undisturbed_loss,
        }
        expect(
            math.isclose(next_loss, undisturbed_loss, rel_tol=LOSS_TOLERANCE),
            "The next loss is not that of the undisturbed run.",
        )

    def measure_speed(self, step: Step) -> None:
        """Run speed.py, and keep its figures even if one of its cases fails."""
        figures = step.folder / "speed.json"
        script = REPOSITORY / "scripts/speed.py"
        try:
            step.run(script, "--device", self.device, "--json", figures, *self.speed_flags)
        finally:
            if figures.exists():
                step.figures |= json.loads(figures.read_bytes())

    def _torchrun(self, restarts: int = 0) -> list[str]:
        """Return the arguments with which Python starts pixeldoubt on every rank."""
        command = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command += [f"--nproc-per-node={self.ranks}", f"--max-restarts={restarts}"]
        return [*command, "-m", "pixeldoubt"]

    def _train_command(self, task: str, out: str, restarts: int = 0) -> list[str]:
        return [
            *self._torchrun(restarts),
            "train",
            RECIPES[task],
            f"--out={out}",
            f"--device={self.device}",
            f"--train.steps={self.training_steps}",
            f"--train.precision={self.precision}",
        ]


def _eval_arguments(run: str, device: str, out: str) -> list[str]:
    return ["eval", run, "--split=val", "--samples=10", f"--device={device}", f"--out={out}"]


def _read_test_outcomes(junit_file: Path) -> dict[str, str]:
    """Return `passed`, `failure`, `error` or `skipped` for each test, by name."""
    outcomes = {}
    for case in ElementTree.parse(junit_file).iter("testcase"):
        problems = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        outcomes[case.attrib["name"]] = problems[0] if problems else "passed"
    return outcomes


def _process_id_of_rank_0(run: Path) -> int:
    lock = (run / ".lock").read_text("utf-8")
    return int(re.findall(r"\d+", lock)[0])


def _steps_logged(run: Path) -> int:
    log = run / "log.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def _read_log(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "log.jsonl").read_bytes().splitlines()]


def _read_record(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "result.json").read_bytes())


def _compared_metrics(task: str, record: dict[str, Any]) -> dict[str, float]:
    return {name: record["metrics"][name]["value"] for name in METRIC_TOLERANCES[task]}


def _describe_machine(report: Report) -> None:
    """Add the versions and the hardware to the report. Exit if pixeldoubt cannot be imported."""

    def describe(step: Step) -> None:
        step.run(REPOSITORY / "scripts/machine.py")
        # Libraries may print warnings around the line of JSON.
        json_lines = re.findall(r'^\{"versions".*', step.printed(), re.MULTILINE)
        report.facts |= json.loads(json_lines[0])

    report.run_step("Describe the machine", describe, SECONDS_PER_STEP)
    if report.failed:
        report.write("failed")
        cause = "\n".join(report.steps[0]["output"][-5:])
        sys.exit(f"{cause}\n{sys.executable} cannot run pixeldoubt, so nothing was checked.")


def _choose_check(device: str, report: Report) -> Check:
    """Return the check for this device. Exit if a GPU was asked for and there is none."""
    if device == "cpu":
        return Check(
            "cpu",
            ranks=2,
            precision="bfloat16",
            training_steps=16,
            speed_flags=("--rounds=1", "--samples=3", "--megapixels=1"),
        )
    gpus = report.facts["hardware"]["gpus"]
    if not gpus:
        report.write("no GPU")
        sys.exit(
            f"torch {report.facts['versions']['torch']} finds no GPU here, so nothing was "
            "checked. To rehearse on the CPU: make gpu-check DEVICE=cpu"
        )
    return Check(
        "cuda",
        ranks=min(len(gpus), 2),
        precision="auto",
        training_steps=200,
        speed_flags=("--rounds=2", "--megapixels=10"),
    )


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    """Exit by an exception, so that the current step ends its processes too."""
    sys.exit(128 + number)


def main() -> None:
    """Run every step, and write the report."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="What to check (default: cuda)."
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=REPOSITORY / "gpu-check.json",
        metavar="FILE",
        help="The report to write (default: gpu-check.json in the repository).",
    )
    flags = parser.parse_args()
    if flags.out.is_dir() or not os.access(flags.out.parent, os.W_OK):
        parser.error(f"{flags.out} cannot be written. Choose another --out.")

    signal.signal(signal.SIGTERM, _exit_on_signal)
    signal.signal(signal.SIGHUP, _exit_on_signal)
    with TemporaryDirectory() as folder:
        report = Report(flags.out, Path(folder), facts={"device": flags.device})
        _describe_machine(report)
        for name, work in _choose_check(flags.device, report).steps().items():
            report.run_step(name, work, SECONDS_PER_STEP)

    if report.failed:
        report.write("failed")
        print(f"{len(report.failed)} step(s) failed. The file to send us is {flags.out}")
        sys.exit(1)
    report.write("passed")
    print(f"Every step passed. The file to send us is {flags.out}")


if __name__ == "__main__":
    main()
