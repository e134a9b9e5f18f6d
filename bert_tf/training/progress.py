"""A progress bar on a terminal or in a notebook, and plain lines elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self, first_step: int, total_steps: int, batch_size: int) -> None:
        self._total_steps, self._batch_size = total_steps, batch_size
        self._bar = tqdm(
            total=total_steps,
            initial=first_step,
            disable=not (sys.stderr.isatty() or "ipykernel" in sys.modules),
            dynamic_ncols=True,
            bar_format="Training {bar} {n}/{total}{postfix}",
        )
        self._loss: float | None = None
        self._start: tuple[float, int] | None = None
        self._last_line = time.monotonic()

    def update(self, step: int, losses: list[float]) -> None:
        now = time.monotonic()
        for loss in losses:
            self._loss = loss if self._loss is None else 0.95 * self._loss + 0.05 * loss
        self._start = self._start or (now, step)  # The first step also builds the graph, so it isn't timed.
        status = f"loss {self._loss:.4f}"
        if step > self._start[1]:
            pace = (now - self._start[0]) / (step - self._start[1])
            left = tqdm.format_interval(pace * (self._total_steps - step))
            status += f", {self._batch_size / pace:,.1f} examples/s, {left} left"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(len(losses))
        if self._bar.disable and (
            now - self._last_line > _SECONDS_BETWEEN_LINES or step == self._total_steps
        ):
            log.info("Step %d/%d, %s", step, self._total_steps, status)
            self._last_line = now

    def close(self) -> None:
        self._bar.close()
