"""A progress bar on a terminal or in a notebook, and plain lines elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class Progress:
    """Shows the step, a moving average of the loss, the speed and the time that is left."""

    def __init__(self, first_step: int, total_steps: int, batch_size: int, later_steps: int = 0) -> None:
        """The time that is left includes `later_steps`, of a run that is to follow."""
        self._total_steps, self._batch_size, self._later_steps = total_steps, batch_size, later_steps
        self._bar = tqdm(
            total=total_steps,
            initial=first_step,
            disable=not (sys.stderr.isatty() or "ipykernel" in sys.modules),
            dynamic_ncols=True,
            bar_format="Training {bar} {n}/{total}{postfix}",
        )
        self._loss: float | None = None
        self._timed_from: tuple[float, int] | None = None  # A time and a step.
        self._last_line = time.monotonic()

    def update(self, step: int, losses: list[float]) -> None:
        """`losses` has one value for each step since the last call."""
        now = time.monotonic()
        for loss in losses:
            self._loss = loss if self._loss is None else 0.95 * self._loss + 0.05 * loss
        status = f"loss {self._loss:.4f}"
        if self._timed_from is None:  # The first steps also build the graph, so they are not timed.
            self._timed_from = now, step
        else:
            first_time, first_step = self._timed_from
            seconds_per_step = (now - first_time) / (step - first_step)
            left = tqdm.format_interval(seconds_per_step * (self._total_steps + self._later_steps - step))
            status += f", {self._batch_size / seconds_per_step:,.1f} examples/s, {left} left"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(len(losses))
        line_is_due = now - self._last_line > _SECONDS_BETWEEN_LINES or step == self._total_steps
        if self._bar.disable and line_is_due:
            log.info("Step %d/%d, %s", step, self._total_steps, status)
            self._last_line = now

    def close(self) -> None:
        self._bar.close()
