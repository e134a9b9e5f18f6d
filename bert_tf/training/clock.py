"""Keeping to --time_limit: how much arithmetic the time that is left allows."""

import functools
import math
import time
import timeit

import tensorflow as tf

from bert_tf.devices.strategy import Devices

_EFFICIENCY = 0.55  # A whole model's share of the rate of bare matrix products.
_OVERHEAD_SECONDS = 12  # For what is no arithmetic: loading models, tracing graphs, saving and reporting.


class Clock:
    """Starts when it is made. Every worker gets the chief's figures, so that all plan alike."""

    def __init__(self, time_limit: float | None, devices: Devices) -> None:
        self._devices, self._end = devices, time.monotonic() + (time_limit or math.inf)

    def operations_left(self) -> float:
        if self._end == math.inf:
            return math.inf
        seconds = max(self._end - time.monotonic() - _OVERHEAD_SECONDS, 1)
        return self._devices.from_chief(seconds * self._rate)

    def deadline(self, operations: float) -> float:
        """The value of `time.monotonic()` after which there is just time for so many `operations`."""
        if self._end == math.inf:
            return math.inf
        return self._end - operations / self._rate - _OVERHEAD_SECONDS / 2

    @functools.cached_property
    def _rate(self) -> float:
        """Multiplications and additions a second."""
        rows, inner, columns = 1024, 768, 1536
        with tf.device(self._devices.strategy.extended.worker_devices[0]):
            left, right = tf.ones([rows, inner]), tf.ones([inner, columns])
            seconds = min(timeit.repeat(lambda: (left @ right)[0, 0].numpy(), number=1, repeat=5))
        return _EFFICIENCY * self._devices.replicas * 2 * rows * inner * columns / seconds
