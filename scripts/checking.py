"""Steps that may each fail, and a report of them that is safe to send to others."""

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
_TAIL, _GRACE = 12_000, 40  # characters of a failed step's output; seconds for a process to end


class CheckError(Exception):
    """A step's result is not as it should be."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise CheckError(message)


@dataclass
class Step:
    """Runs Python on this checkout's code, in a folder that all the steps share."""

    folder: Path
    output: Path
    deadline: float
    figures: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def started(self, *arguments: object, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
        """The process must end well after the block, and never outlives it."""
        paths = [str(REPOSITORY / "benchmark"), os.environ.get("PYTHONPATH", "")]
        variables |= {
            "PYTHONPATH": os.pathsep.join(
                str(Path(x).absolute()) for x in os.pathsep.join(paths).split(os.pathsep) if x
            ),
            "PYTHONUNBUFFERED": "1",
            "PIXELDOUBT_CACHE": str(self.folder / "cache"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",  # on shared cores, threads that spin slow small work badly
        }
        with self.output.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | variables,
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
            # TERM comes first, as only torchrun can end its ranks. It takes up to 30 seconds.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_GRACE)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, *arguments: object, **variables: str) -> None:
        with self.started(*arguments, **variables):
            pass

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            expect(time.monotonic() < self.deadline, "It ran out of time.")
            time.sleep(0.02)

    def printed(self) -> str:
        return self.output.read_text("utf-8", errors="replace")


@dataclass
class Report:
    """The file is written after each step, so a check that is cut short leaves what it found."""

    path: Path
    folder: Path
    facts: dict[str, Any]
    steps: list[dict[str, Any]] = field(default_factory=list)

    @property
    def failed(self) -> list[str]:
        return [step["name"] for step in self.steps if step["outcome"] == "failed"]

    def take(self, name: str, work: Callable[[Step], None], seconds: float) -> None:
        print(f"{name:36}", end="", flush=True)
        began, problem = time.monotonic(), ""
        step = Step(self.folder, self.folder / f"step-{len(self.steps)}.txt", began + seconds)
        step.output.touch()
        try:
            work(step)
        except Exception as error:
            problem = str(error) if isinstance(error, CheckError) else traceback.format_exc()
        found = {
            "name": name,
            "outcome": "failed" if problem else "passed",
            "seconds": round(time.monotonic() - began, 1),
            "figures": step.figures,
        }
        print(f"{found['outcome']} in {found['seconds']:.0f} s. {problem}".strip(), flush=True)
        if problem:
            found["problem"] = anonymous(problem, self.folder)
            found["output"] = anonymous(step.printed(), self.folder)[-_TAIL:].splitlines()
        self.steps.append(found)
        self.write("unfinished")

    def write(self, outcome: str) -> None:
        seconds = round(sum(step["seconds"] for step in self.steps))
        content = {"format": 1, "outcome": outcome, "seconds": seconds, **self.facts}
        text = json.dumps(content | {"steps": self.steps}, indent=1, ensure_ascii=False)
        self.path.write_text(text + "\n", encoding="utf-8")


def anonymous(text: str, folder: Path) -> str:
    """Without this machine's folders, its user's and host's names, and IP addresses."""
    places = {
        "<work>": folder,
        "<repository>": REPOSITORY,
        "<environment>": Path(sys.prefix),
        "<python>": Path(sys.base_prefix),
        "<home>": Path.home(),
    }
    paths = {str(x): label for label, path in places.items() for x in (path, path.resolve())}
    for path in sorted(paths.keys() - {"/"}, key=len, reverse=True):
        text = re.sub(rf"{re.escape(path)}(?![\w-])", paths[path], text)
    host = socket.gethostname().partition(".")[0]
    names = {rf"{re.escape(host)}(\.[\w-]+)*": "<host>"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[re.escape(getpass.getuser())] = "<user>"
    for name, label in names.items():
        text = re.sub(rf"(?i)(?<![a-z\d<]){name}(?![a-z\d])", label, text)
    ipv4, ipv6 = r"(\d{1,3}\.){3}\d{1,3}", r"[\da-f]{4}(:[\da-f]{0,4}){3,7}"
    return re.sub(rf"\b({ipv4}|{ipv6})\b", "<address>", text)
