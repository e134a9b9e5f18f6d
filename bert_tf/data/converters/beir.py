"""BEIR's folders, which hold corpus.jsonl, queries.jsonl, and the judgements of each split in qrels/SPLIT.tsv."""

import os
from collections.abc import Collection, Mapping

from bert_tf import files
from bert_tf.errors import UserError


def file_in(folder: object, name: str) -> str | None:
    """The file `name`, such as corpus.jsonl, if `folder` is a folder that has it, gzipped or not."""
    if not (isinstance(folder, str) and files.gfile.isdir(folder)):
        return None
    path = os.path.join(folder, name)
    return next(filter(files.gfile.exists, (path, f"{path}.gz")), None)


def folder_of(qrels: str) -> str | None:
    """The BEIR folder to which a file of judgements belongs, if any."""
    folder, name = os.path.split(os.path.dirname(qrels))
    folder = folder or "."
    return folder if name == "qrels" and file_in(folder, "corpus.jsonl") else None


def judgements_file(source: object, split: str) -> str | None:
    """A BEIR folder's judgements for `split`, or `source` itself if it is one of those files."""
    if not isinstance(source, str):
        return None
    if not file_in(source, "corpus.jsonl"):
        return source if folder_of(source) else None
    path = file_in(source, f"qrels/{split}.tsv")
    if not path:
        raise UserError(
            f"{source} has no qrels/{split}.tsv. Name the file in its qrels folder that you mean."
        )
    return path


def own_ids(judged: Mapping[str, Collection[str]], qrels: str) -> set[str]:
    """The queries for which the document with the same id is the query itself, and so is no result.

    BEIR's scorer always leaves that document out. Here it stays if it is judged relevant. It also stays if the
    files are not BEIR's and the id is a number, as queries and documents are then often numbered alike.
    """
    is_beir = folder_of(qrels) is not None
    return {id for id, relevant in judged.items() if id not in relevant and (is_beir or not id.isdecimal())}
