"""Deferring a signal to stop, so that a job can finish its step and save its work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1


@dataclass
class StopRequest:
    """The signal that has asked a job to stop, if any."""

    number: int = 0
    """The signal's number, or 0 while none has come."""


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    """Yield a request that records a stop signal, which then no longer ends the process.

    A second Ctrl-C interrupts at once. Outside the main thread, where Python allows no signal
    handlers, signals act as before.
    """
    request = StopRequest()

    def record_signal(number: int, _frame: object) -> None:
        if number == signal.SIGINT and request.number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            previous_handlers[number] = signal.signal(number, record_signal)
    try:
        yield request
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
