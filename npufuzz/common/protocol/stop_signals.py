"""The signals that ask a run to stop: Ctrl-C, a cancelled CI job, and a terminal that closes."""

import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def on_stop_signal(handle: Callable[[int], object]) -> Iterator[None]:
    """Within it, they call `handle` with their number. Under `nohup`, SIGHUP stays ignored."""
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    before = {
        each: signal.signal(each, lambda number, _: handle(number))
        for each in STOP_SIGNALS
        if not (nohup and each == signal.SIGHUP)
    }
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def wait_for_script(script: "subprocess.Popen[bytes]") -> int:
    """A signal must stop the script, and not us. The terminal sends it Ctrl-C itself."""

    def pass_on(number: int) -> None:
        if number != signal.SIGINT:
            script.send_signal(number)

    with on_stop_signal(pass_on):
        return script.wait()
