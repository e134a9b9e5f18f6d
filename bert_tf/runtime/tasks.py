"""The runtime's tasks, by the names that a model folder stores."""

from .classification import Classification, MultipleChoice
from .embedding import Embedding, FillMask
from .question_answering import QuestionAnswering
from .tagging import Tagging
from .task import Task

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multiple_choice": MultipleChoice,
    "squad": QuestionAnswering,
    "tagging": Tagging,
    "embedding": Embedding,
    "fill_mask": FillMask,
}
