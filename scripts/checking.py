"""The steps of gpu_check.py, which may each fail, and a report that is safe to send to others."""

import getpass
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]

_OUTPUT_CHARACTERS_KEPT = 12_000
_SECONDS_TO_END = 40
"""How long a process has between SIGTERM and SIGKILL. torchrun takes up to 30 seconds."""
_IPV4 = r"(\d{1,3}\.){3}\d{1,3}"
_IPV6 = r"[\da-f]{4}(:[\da-f]{0,4}){3,7}"


class CheckError(Exception):
    """A step's result is not as it should be."""


def expect(condition: object, message: str) -> None:
    """Fail the current step with this message, unless the condition holds."""
    if not condition:
        raise CheckError(message)


@dataclass
class Step:
    """One step of a check. It runs Python on this checkout's code, and collects figures."""

    folder: Path
    """The working folder, which all steps share."""
    output: Path
    """The file that gets everything that the step's processes print."""
    deadline: float
    """The `time.monotonic()` at which the step fails."""
    figures: dict[str, Any] = field(default_factory=dict)
    """What the step has measured, for the report."""

    @contextmanager
    def started(self, *arguments: object, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
        """Start Python with these arguments and environment variables, and yield its process.

        After the block, the process must exit with 0 before the deadline. Whatever happens,
        neither the process nor its children outlive the `with` statement.
        """
        with self.output.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | variables | self._fixed_variables(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
            self.wait_until(lambda: process.poll() is not None)
            expect(process.returncode == 0, f"Its process exited with {process.returncode}.")
        finally:
            _end_process_group(process)

    def run(self, *arguments: object, **variables: str) -> None:
        """Run Python with these arguments and environment variables. It must exit with 0."""
        with self.started(*arguments, **variables):
            pass

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition, or fail the step at its deadline."""
        while not condition():
            expect(time.monotonic() < self.deadline, "It ran out of time.")
            time.sleep(0.02)

    def printed(self) -> str:
        """Return all that the step's processes have printed so far."""
        return self.output.read_text("utf-8", errors="replace")

    def _fixed_variables(self) -> dict[str, str]:
        # The process has another working folder, so the user's own paths are made absolute.
        import_paths = [str(REPOSITORY / "benchmark")]
        for path in os.environ.get("PYTHONPATH", "").split(os.pathsep):
            if path:
                import_paths.append(str(Path(path).absolute()))
        return {
            "PYTHONPATH": os.pathsep.join(import_paths),
            "PYTHONUNBUFFERED": "1",
            "PIXELDOUBT_CACHE": str(self.folder / "cache"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",  # On shared cores, threads that spin slow small work badly.
        }


def _end_process_group(process: subprocess.Popen[bytes]) -> None:
    # SIGTERM comes first, because only torchrun can end its ranks.
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(_SECONDS_TO_END)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@dataclass
class Report:
    """A JSON file of steps. It is written after each, so a check that is cut short leaves one."""

    path: Path
    folder: Path
    """The working folder of the steps."""
    facts: dict[str, Any]
    """What the file says before its steps, such as the hardware."""
    steps: list[dict[str, Any]] = field(default_factory=list)

    @property
    def failed(self) -> list[str]:
        """The names of the steps that failed."""
        return [step["name"] for step in self.steps if step["outcome"] == "failed"]

    def run_step(self, name: str, work: Callable[[Step], None], time_limit: float) -> None:
        """Call `work` with a new step, and record how it went. `time_limit` is in seconds."""
        print(f"{name:36}", end="", flush=True)
        start = time.monotonic()
        output = self.folder / f"step-{len(self.steps)}.txt"
        output.touch()
        step = Step(self.folder, output, deadline=start + time_limit)
        problem = ""
        try:
            work(step)
        except CheckError as error:
            problem = str(error)
        except Exception:
            problem = traceback.format_exc()

        outcome = "failed" if problem else "passed"
        seconds = round(time.monotonic() - start, 1)
        print(f"{outcome} in {seconds:.0f} s. {problem}".strip(), flush=True)
        entry: dict[str, Any] = {
            "name": name,
            "outcome": outcome,
            "seconds": seconds,
            "figures": step.figures,
        }
        if problem:
            entry["problem"] = anonymise(problem, self.folder)
            printed = anonymise(step.printed(), self.folder)
            entry["output"] = printed[-_OUTPUT_CHARACTERS_KEPT:].splitlines()
        self.steps.append(entry)
        self.write("unfinished")

    def write(self, outcome: str) -> None:
        """Write the file, with this outcome of the whole check."""
        content = {
            "format": 1,
            "outcome": outcome,
            "seconds": round(sum(step["seconds"] for step in self.steps)),
            **self.facts,
            "steps": self.steps,
        }
        text = json.dumps(content, indent=1, ensure_ascii=False)
        self.path.write_text(text + "\n", encoding="utf-8")


def anonymise(text: str, working_folder: Path) -> str:
    """Return text without this machine's folders, user name, host name and IP addresses."""
    text = _hide_folders(text, working_folder)
    host = socket.gethostname().partition(".")[0]
    host_with_any_domain = rf"{re.escape(host)}(\.[\w-]+)*"
    text = _replace_word(text, host_with_any_domain, "<host>")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        text = _replace_word(text, re.escape(getpass.getuser()), "<user>")
    return re.sub(rf"\b({_IPV4}|{_IPV6})\b", "<address>", text)


def _hide_folders(text: str, working_folder: Path) -> str:
    folders = {
        "<work>": working_folder,
        "<repository>": REPOSITORY,
        "<environment>": Path(sys.prefix),
        "<python>": Path(sys.base_prefix),
        "<home>": Path.home(),
    }
    labels = {}
    for label, folder in folders.items():
        labels[str(folder)] = label
        labels[str(folder.resolve())] = label
    labels.pop("/", None)
    # The longest comes first, because one folder may lie in another.
    for path in sorted(labels, key=len, reverse=True):
        text = re.sub(rf"{re.escape(path)}(?![\w-])", labels[path], text)
    return text


def _replace_word(text: str, pattern: str, label: str) -> str:
    """Replace a pattern, in any case, unless it is part of a longer word or of a <label>."""
    return re.sub(rf"(?<![a-z\d<]){pattern}(?![a-z\d])", label, text, flags=re.IGNORECASE)
