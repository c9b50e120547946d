"""What the command line adds to a run: a progress bar, and a clean stop on Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from yolo.support.progress import progress
from yolo.training.callbacks.base import Callback, StartEvent, StepEvent


class ProgressBar(Callback):
    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as self._stack:
            yield

    def on_start(self, event: StartEvent) -> None:
        self._bar = self._stack.enter_context(progress(None, event.steps, "training", "step", event.step))

    def on_step(self, event: StepEvent) -> None:
        if event.loss is not None:
            self._bar.set_postfix_str(f"{event.images_per_second:.0f} images/s, loss {event.loss:.2f}", refresh=False)
        self._bar.update()


class StopOnSignal(Callback):
    """Turns the first Ctrl-C or SIGTERM into a request to save and stop. A second one acts at once."""

    @contextmanager
    def running(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            self.stop()
            signal.signal(number, previous[signal.Signals(number)])

        previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
