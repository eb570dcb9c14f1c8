"""Ending on SIGTERM as tidily as on Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def exit_on_signals() -> AbstractContextManager[object]:
    """Unwind the stack, so that files are closed and scratch files removed."""
    return _handling(lambda number: sys.exit(128 + number), signal.SIGTERM, signal.SIGHUP)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields those that have come. They take effect after the block, but for a second Ctrl-C."""
    caught: list[int] = []

    def note(number: int) -> None:
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)

    with _handling(note, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        yield caught
    if caught:
        signal.raise_signal(caught[0])


def _handling(handler: Callable[[int], object], *numbers: int) -> ExitStack:
    stack = ExitStack()
    for number in numbers if threading.current_thread() is threading.main_thread() else ():
        # Under nohup, SIGHUP stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            earlier = signal.signal(number, lambda number, _: handler(number))
            stack.callback(signal.signal, number, earlier)
    return stack
