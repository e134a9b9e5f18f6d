"""Answers over HTTP, with TF Serving's REST API.

  bert-tf serve --init_checkpoint=quick/reviews
  curl localhost:8501/v1/models/reviews:predict -d '{"instances": ["A charming film."]}'

The model may be any checkpoint or export. Of a folder with numbered versions, the newest answers.
"""

import importlib.util
from typing import Any

from bert_tf.binaries import answer_flags
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError

NEEDS_TENSORFLOW = False  # It is imported only for a model that is no LiteRT or ONNX export.
_OWN_FLAGS = ("init_checkpoint", "model_name", "host", "port", "batch_size", "task")


def define_flags(define: Define) -> None:
    define.string(
        "init_checkpoint",
        None,
        "A checkpoint, an export, or a folder of an export's versions.",
        required=True,
    )
    define.string("model_name", None, "The name in the URLs. The default is the folder's.")
    define.string("host", "127.0.0.1", "The address to listen on. With 0.0.0.0, other machines can ask too.")
    define.integer("port", 8501, "The port to listen on. With 0, any free one.", minimum=0, maximum=65535)
    define.integer("batch_size", 32, "Sequences that go through the model at once.")
    answer_flags.define_answer_flags(define)


def check_flags(flags: Flags) -> None:
    for name in ("starlette", "uvicorn", "prometheus_client"):
        if not importlib.util.find_spec(name):
            raise UserError(f"serve needs {name}. Run: pip install 'bert-tf[serve]'")


def main(flags: Flags) -> None:
    from bert_tf.inference.predictor import Predictor
    from bert_tf.runtime import server
    from bert_tf.runtime.folder import InputError
    from bert_tf.runtime.versions import Versions, default_name

    options = {name: value for name, value in given(flags).items() if name not in _OWN_FLAGS}

    def load(source: str) -> Any:
        return Predictor(source, flags.task, batch_size=flags.batch_size, **options).answerer

    try:
        name = flags.model_name or default_name(flags.init_checkpoint)
        server.serve(Versions(flags.init_checkpoint, load), name, flags.host, flags.port)
    except InputError as error:
        raise UserError(str(error)) from None
