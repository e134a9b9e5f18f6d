"""The machines of one job, which share out the work of preparing its data."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from bert_tf.errors import UserError

Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Hosts:
    """This machine is number `index` of `count`. `exchange` sends a text, and returns every machine's."""

    index: int = 0
    count: int = 1
    exchange: Callable[[str], list[str]] = lambda text: [text]

    def map(self, function: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
        """`function` of each item, as JSON values. Every machine must call this, and each computes its share.

        A mistake that one machine finds stops all of them with the same message.
        """
        if self.count == 1:
            return json.loads(json.dumps(list(map(function, items))))
        try:
            mine: list[Any] | str = list(map(function, items[self.index :: self.count]))
        except UserError as error:
            mine = str(error)
        results: list[Any] = [None] * len(items)
        for index, theirs in enumerate(map(json.loads, self.exchange(json.dumps(mine)))):
            if isinstance(theirs, str):
                raise UserError(theirs)
            results[index :: self.count] = theirs
        return results
