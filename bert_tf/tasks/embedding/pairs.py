"""Texts that belong together, from which sentence encoders and rerankers learn. The columns say in what way."""

import collections
import dataclasses
import enum
import logging
import os
import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from bert_tf.data import columns
from bert_tf.data.cells import as_text, is_blank, key
from bert_tf.data.hold_out import scoring_split
from bert_tf.data.labelled_table import read_labelled
from bert_tf.data.rows import REGRESSION, SINGLE_LABEL
from bert_tf.data.tables import Table, open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.embedding import documents
from bert_tf.tasks.embedding.documents import Judgements, beir_file

log = logging.getLogger(__name__)

_ANCHORS = ("anchor", "query", "question")
_POSITIVES = ("positive", "pos", "positives", "passage", "document", "answer", "context")
_NEGATIVE = re.compile(r"(hard)?neg(atives?)?\d*")
_SCORES = ("score", "similarity", "label", "gold_label", "relevance", "is_duplicate", "quality")
_MOST_LABELLED_QUERIES = 1000


class Kind(enum.Enum):
    MATCHED = "queries and their documents"
    SCORED = "pairs with a score"
    LABELLED = "texts with a label"

    @property
    def roles(self) -> tuple[str | None, str | None]:
        """The prompts that the anchor and the positive get."""
        return ("query", "document") if self is Kind.MATCHED else (None, None)


class Pair(NamedTuple):
    anchor: str
    positive: str  # Empty for a labelled text, until `Pairs.partnered` gives it another of its label.
    group: str  # The query's id, the label or else the anchor. All positives of a group are right for its anchors.
    where: str
    negatives: tuple[str, ...] = ()
    score: float = 1.0

    @property
    def text(self) -> str:
        return self.anchor


class Retrieval(NamedTuple):
    """A search to score. The texts are by their ids."""

    queries: dict[str, str]
    documents: dict[str, str]
    judged: Judgements


@dataclasses.dataclass(frozen=True)
class Pairs:
    kind: Kind
    rows: list[Pair]
    beir: Retrieval | None = None  # It also has the documents that are in no pair.

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.rows)

    def held_out(self, seed: int) -> tuple[Self, Self]:
        """The pairs to train on, and those to score on. No query is among both."""
        texts = [(row.anchor, row.positive) if self.kind is Kind.SCORED else row.anchor for row in self.rows]
        kept, held = scoring_split(texts, None, seed).of(self.rows)
        return dataclasses.replace(self, rows=kept), dataclasses.replace(self, rows=held)

    def groups(self) -> dict[str, list[Pair]]:
        groups = collections.defaultdict(list)
        for row in self.rows:
            groups[row.group].append(row)
        return groups

    def partnered(self, seed: int) -> Self:
        """Gives each labelled text another of its label as its positive. A label's only text gets itself."""
        if self.kind is not Kind.LABELLED:
            return self
        rows, generator = [], random.Random(seed)
        for group in self.groups().values():
            generator.shuffle(group)
            rows += [row._replace(positive=group[at - 1].anchor) for at, row in enumerate(group)]
        return dataclasses.replace(self, rows=rows)

    def corpus(self) -> list[str]:
        """Every distinct text that a query might find."""
        named = (text for row in self.rows for text in (row.positive, *row.negatives))
        return list(dict.fromkeys(self.beir.documents.values() if self.beir else named))

    def retrieval(self) -> Retrieval:
        groups = self.groups()
        if self.beir:
            queries, judged = self.beir.queries, self.beir.judged
            return Retrieval(
                {id: queries[id] for id in groups}, self.beir.documents, {id: judged[id] for id in groups}
            )
        if self.kind is Kind.LABELLED:
            return _labels_as_retrieval(list(groups.values()))
        ids = {text: str(number) for number, text in enumerate(self.corpus())}
        return Retrieval(
            {str(number): anchor for number, anchor in enumerate(groups)},
            {id: text for text, id in ids.items()},
            {
                str(number): {ids[row.positive]: 1 for row in rows}
                for number, rows in enumerate(groups.values())
            },
        )


def _labels_as_retrieval(groups: list[list[Pair]]) -> Retrieval:
    """Up to half of each label's texts search among all the rest for those of their label."""
    found = Retrieval({}, {}, {})
    for label, rows in enumerate(groups):
        asked = min(len(rows) // 2, max(_MOST_LABELLED_QUERIES // len(groups), 1))
        texts = [(f"{label}-{number}", row.anchor) for number, row in enumerate(rows)]
        relevant = {id: 1 for id, _ in texts[asked:]}
        found.queries.update(texts[:asked])
        found.documents.update(texts[asked:])
        found.judged.update({id: relevant for id, _ in texts[:asked]})
    if not found.queries:
        raise UserError("No label has two of the rows to score on. Give a larger --eval_file.")
    return found


def beir_judgements(source: str | Table, split: str) -> str | None:
    """A BEIR folder's file for `split`, or `source` itself if it is one of those files."""
    if not isinstance(source, str):
        return None
    if beir_file(source, "corpus.jsonl"):
        if not (path := beir_file(source, f"qrels/{split}.tsv")):
            raise UserError(
                f"{source} has no qrels/{split}.tsv. Name the file in its qrels folder that you mean."
            )
        return path
    folder, name = os.path.split(os.path.dirname(source))
    return source if name == "qrels" and beir_file(folder or ".", "corpus.jsonl") else None


def is_for_ranking(source: str | Table, options: TableOptions, split: str) -> bool:
    """Whether it plainly holds queries and their documents, and no labels."""
    if beir_judgements(source, split):
        return True
    table = _open(source, options)
    has_roles = table.find_any(_ANCHORS[:2]) is not None or table.find_any(_POSITIVES[:3]) is not None
    return (
        has_roles
        and None not in map(table.find_any, (_ANCHORS, _POSITIVES))
        and not columns.may_have_labels(table, options)
    )


def read_splits(
    train_file: Any,
    eval_file: Any,
    options: TableOptions,
    holds_out: bool,
    seed: int,
    negative_column: str | None = None,
) -> tuple[Pairs | None, Pairs | None]:
    """To train on and to score on. With `holds_out`, the second is BEIR's test split, or a part of the first."""
    eval_file = eval_file or (beir_file(train_file, "qrels/test.tsv") if holds_out else None)
    train, dev = (
        read_pairs(source, options, split, negative_column) if source else None
        for source, split in ((train_file, "train"), (eval_file, "test"))
    )
    return train.held_out(seed) if train and holds_out and not dev else (train, dev)


def read_pairs(
    source: str | Table, options: TableOptions, split: str, negative_column: str | None = None
) -> Pairs:
    """`split` chooses a BEIR folder's judgements."""
    if path := beir_judgements(source, split):
        return _read_beir(path, options)
    table = _open(source, options)
    options = columns.as_in_training(table, options)
    first, second = table.find_any(_ANCHORS), table.find_any(_POSITIVES)
    if first is None or second is None or options.text_column or options.text_b_column:
        texts = columns.find_texts(table, options, None)
    else:
        texts = [first, second]
    negatives = [
        table.require(name, "Correct --negative_column.")
        for name in (negative_column or "").split(",")
        if name
    ]
    negatives = negatives or [at for at, name in enumerate(table.columns) if _NEGATIVE.fullmatch(key(name))]
    score = table.find_any(_SCORES)
    if texts[1:] and not options.label_column and (score is None or negatives):
        return _read_matched(table, texts, negatives)
    if negative_column:
        raise UserError(
            "--negative_column is for pairs of texts that have no score. Leave it out, or give --text_b_column."
        )
    if not (texts[1:] or columns.may_have_labels(table, options)):
        raise table.error(
            "has neither a second text nor a label", "Name one in --text_b_column or --label_column."
        )
    named: dict[str, Any] = dict(
        zip(("text_column", "text_b_column"), (table.columns[at] for at in texts), strict=False)
    )
    if texts[1:]:
        named["label_column"] = options.label_column or table.columns[int(score or 0)]
    named["problem_type"] = REGRESSION if texts[1:] else SINGLE_LABEL
    rows: list[Any] = read_labelled(table, dataclasses.replace(options, **named), None)[1]
    if texts[1:]:
        return Pairs(
            Kind.SCORED, [Pair(row.text, row.text_b, row.text, row.where, score=row.label) for row in rows]
        )
    return Pairs(Kind.LABELLED, [Pair(row.text, "", row.label, row.where) for row in rows])


def _open(source: str | Table, options: TableOptions) -> Table:
    return open_table(source, options, [*columns.expected_names(options), *_ANCHORS, *_POSITIVES, "negative"])


def _read_matched(table: Table, texts: list[int], negatives: list[int]) -> Pairs:
    def listed(cells: list[Any], at: int, where: str) -> list[str]:
        items = cells[at] if isinstance(cells[at], list) else [cells[at]]
        return [as_text(item, table.columns[at], where).strip() for item in items if not is_blank(item)]

    rows = []
    for where, cells in table.rows():
        anchors, positives = (listed(cells, at, where) for at in texts)
        if not (anchors and positives):
            raise UserError(
                f"{where} has no {table.columns[texts[bool(anchors)]]!r}. Fill it in or delete the row."
            )
        wrong = tuple(text for at in negatives for text in listed(cells, at, where))
        rows += [Pair(anchor, positive, anchor, where, wrong) for anchor in anchors for positive in positives]
    if not rows:
        raise UserError(f"{table} has a header but no rows. Check the file.")
    flags = zip(
        ("text_column", "text_b_column", "negative_column"), ([texts[0]], [texts[1]], negatives), strict=True
    )
    read = " ".join(f"--{flag}={','.join(table.columns[at] for at in each)}" for flag, each in flags if each)
    log.info("%s: %d pairs that belong together, read as %s", table, len(rows), read)
    return Pairs(Kind.MATCHED, rows)


def _read_beir(path: str, options: TableOptions) -> Pairs:
    folder = os.path.dirname(os.path.dirname(path)) or "."
    queries, corpus = (
        documents.by_id(documents.read_documents(source, TableOptions(encoding=options.encoding)))
        for source in (beir_file(folder, "queries.jsonl") or os.path.join(folder, "queries.jsonl"), folder)
    )
    judged = documents.read_judgements(path, options.encoding)
    documents.check_judged_queries(judged, set(queries), path)
    documents.check_judged_documents(judged, set(corpus), path)
    rows = [
        Pair(queries[query], corpus[document], query, f"{path}, query {query}")
        for query, relevant in judged.items()
        for document in relevant
        if document in corpus
    ]
    log.info(
        "%s: %d queries with %d relevant documents, among %d.", path, len(judged), len(rows), len(corpus)
    )
    return Pairs(Kind.MATCHED, rows, Retrieval(queries, corpus, judged))
