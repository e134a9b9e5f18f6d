"""Runs a LiteRT or ONNX export with only its runtime and `tokenizers`: an example to copy into your own program.

  python tools/ask_export.py quick/reviews/1 'A charming film.' ['The second text of a pair.']

It prints the model's inputs and outputs as JSON. docs/engines.md says what they mean.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer


def ask(folder: Path, text: str, text_b: str | None = None) -> dict[str, np.ndarray]:
    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From version 1.
        encoding = tokenizer.compile().encode((text, text_b) if text_b else text)
    else:
        encoding = tokenizer.encode(text, text_b)
    tokens = {
        "input_ids": [encoding.ids],
        "attention_mask": [encoding.attention_mask],
        "token_type_ids": [encoding.type_ids],  # Models without segments don't take these.
    }
    if (folder / "model.tflite").exists():
        from ai_edge_litert.interpreter import Interpreter

        model = Interpreter(str(folder / "model.tflite"), num_threads=2).get_signature_runner()
        inputs = {name: np.array(tokens[name], np.int32) for name in model.get_input_details()}
        return inputs | model(**inputs)

    from onnxruntime import InferenceSession

    session = InferenceSession(next(folder.glob("onnx/*.onnx")))
    inputs = {each.name: np.array(tokens[each.name], np.int64) for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    return inputs | dict(zip(names, session.run(names, inputs), strict=True))


if __name__ == "__main__":
    arrays = ask(Path(sys.argv[1]), *sys.argv[2:])
    print(json.dumps({name: values[0].tolist() for name, values in arrays.items()}))
