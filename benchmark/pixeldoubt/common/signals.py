"""Requests to stop, which wait until the step is done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1


@dataclass
class StopRequest:
    number: int = 0
    """Of the signal, or 0 while none has come."""


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    """Note a signal in place of dying of it. A second Ctrl-C does not wait."""
    request = StopRequest()

    def note(number: int, _frame: object) -> None:
        if number == request.number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    can_handle = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in STOP_SIGNALS if can_handle}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
