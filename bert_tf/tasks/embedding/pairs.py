"""Texts that belong together, from which sentence encoders and rerankers learn. The columns say in what way."""

import collections
import dataclasses
import enum
import logging
import os
import random
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

from bert_tf.data import columns, literals, unread_columns
from bert_tf.data.cells import key
from bert_tf.data.converters import beir, nli, passages
from bert_tf.data.hold_out import scoring_split
from bert_tf.data.labelled_table import read_labelled
from bert_tf.data.rows import REGRESSION, SINGLE_LABEL
from bert_tf.data.table import Table
from bert_tf.data.tables import open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.tasks.embedding import documents
from bert_tf.tasks.embedding.documents import Judgements

log = logging.getLogger(__name__)

_ANCHORS = ("anchor", "query", "question")
_NAMED_POSITIVE = ("positive", "pos", "positives", "positive_ctxs", "positive_passages", "positive_text")
_POSITIVES = (*_NAMED_POSITIVE, "passage", "document", "answer", "context")
_NEGATIVE = re.compile(r"(hard)?neg(atives?)?(text|passage|ctx|context|doc|document|answer|sentence)?s?\d*")
_LIKE_NEGATIVE = re.compile(r"neg|wrong|distract|reject|irrelevant", re.IGNORECASE)
# Columns that say more about a pair, and are neither its score nor its negatives. The last are a teacher's.
_BACKGROUND = re.compile(
    r"^(.*title|answers?|context|source|notes?|comments?|meta.*|instruction|prompt|.*parse|(pos|neg)_scores)$",
    re.IGNORECASE,
)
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
    own_ids: Collection[str] = ()  # The queries that are in the corpus themselves, under the same id.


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
            queries = {id: self.beir.queries[id] for id in groups}
            return self.beir._replace(queries=queries, judged={id: self.beir.judged[id] for id in groups})
        if self.kind is Kind.LABELLED:
            return _labels_as_retrieval(list(groups.values()))
        ids = {text: str(number) for number, text in enumerate(self.corpus())}
        search = Retrieval({}, {id: text for text, id in ids.items()}, {})
        for number, (anchor, rows) in enumerate(groups.items()):
            search.queries[str(number)] = anchor
            search.judged[str(number)] = {ids[row.positive]: 1 for row in rows}
        return search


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


def is_for_ranking(source: str | Table, options: TableOptions, split: str) -> bool:
    """Whether it plainly holds queries and their documents, and no labels."""
    if beir.judgements_file(source, split):
        return True
    table = open_table(source, options, _expected_names(options))
    if table.find_any(_ANCHORS) is None or table.find_any(_POSITIVES) is None:
        return False
    # A question and its answer could as well be a pair that is to get a label.
    has_plain_names = table.find_any(("anchor", "query", *_NAMED_POSITIVE)) is not None
    return has_plain_names and not columns.may_have_labels(table, options)


def read_splits(
    train_file: str | Table | None,
    eval_file: str | Table | None,
    options: TableOptions,
    holds_out: bool,
    seed: int,
    negative_column: str | None = None,
) -> tuple[Pairs | None, Pairs | None]:
    """To train on and to score on. With `holds_out`, the second is BEIR's test split, or a part of the first."""
    if holds_out and not eval_file:
        eval_file = beir.file_in(train_file, "qrels/test.tsv")
    train = read_pairs(train_file, options, "train", negative_column) if train_file else None
    if eval_file:
        return train, read_pairs(eval_file, options, "test", negative_column)
    return train.held_out(seed) if train and holds_out else (train, None)


def read_pairs(
    source: str | Table, options: TableOptions, split: str, negative_column: str | None = None
) -> Pairs:
    """The pairs of a table, or of a BEIR folder with its judgements for `split`.

    Example:
        pairs = read_pairs("faq.csv", TableOptions(), "train")
        pairs.kind, pairs.rows[0].anchor
    """
    qrels = beir.judgements_file(source, split)
    if qrels:
        return _read_beir(qrels, options.encoding)
    table = open_table(source, options, _expected_names(options), labelled=True)
    options = columns.as_in_training(table, options)
    first, second = table.find_any(_ANCHORS), table.find_any(_POSITIVES)
    if first is None or second is None or options.text_column or options.text_b_column:
        texts = columns.find_texts(table, options, None)
    else:
        texts = [first, second]
    if len(texts) == 1:
        return _read_labelled(table, options, texts[0], negative_column)

    negatives = [at for at, name in enumerate(table.columns) if _NEGATIVE.fullmatch(key(name))]
    if negative_column:
        negatives = [table.require(name, "Correct --negative_column.") for name in negative_column.split(",")]
    score_at = None if negatives else table.find_any(_SCORES)
    if options.label_column:
        score_at = table.require(options.label_column, "Correct --label_column.")
    if score_at is None:
        unread = table.log_roles({"query": texts[0], "positive": texts[1], "negatives": negatives})
        _check_unread(table, unread)
        return _read_matched(table, texts, negatives)
    if negatives:
        raise table.error(
            "has both negatives and a score, and only one kind can be learnt",
            f"Leave out --label_column, or give --ignore_columns={','.join(table.columns[at] for at in negatives)}.",
        )
    inferences = nli.as_pairs(table, texts, score_at, options.label_names)
    if inferences:
        return _read_matched(inferences, [0, 1], [2])
    nli.check_numbers(table, texts, score_at, is_chosen=bool(options.label_column))
    return _read_scored(table, options, texts, score_at)


def _expected_names(options: TableOptions) -> list[str]:
    return [*columns.expected_names(options), *_ANCHORS, *_POSITIVES, "negative"]


def _check_unread(table: Table, unread: list[int]) -> None:
    """Each row will be learnt as a match, so no other column may say that it is none, or hold a negative."""
    for at in unread:
        name = table.columns[at]
        if _BACKGROUND.search(name) or not unread_columns.filled_cells(table, at):
            continue
        if unread_columns.could_be_score(table, at):
            remedy = f"If it says how well the texts match, give --label_column={name}."
        elif _LIKE_NEGATIVE.search(name) or unread_columns.holds_texts(table, at):
            remedy = (
                f"If it holds texts that don't match, call it negative_2 or give --negative_column={name}."
            )
        else:
            continue
        remedy += f" Otherwise give --ignore_columns={name}."
        raise table.error(f"has the column {name!r}, which is not read", remedy)


def _read_matched(table: Table, texts: list[int], negatives: list[int]) -> Pairs:
    rows, unanswered = [], []
    for where, cells in table.rows():
        found = {at: passages.texts_in(cells[at], table.columns[at], where) for at in (*texts, *negatives)}
        anchors, positives = found[texts[0]], found[texts[1]]
        if anchors and literals.parse(cells[texts[1]]) == []:  # DPR's files list such questions too.
            unanswered.append(where)
        elif not (anchors and positives):
            missing = table.columns[texts[1] if anchors else texts[0]]
            raise UserError(f"{where} has no {missing!r}. Fill it in or delete the row.")
        wrong = tuple(text for at in negatives for text in found[at])
        rows += [Pair(anchor, positive, anchor, where, wrong) for anchor in anchors for positive in positives]
    if not rows:
        raise UserError(f"{table} has a header but no rows with a positive. Check the file.")
    if unanswered:
        log.warning("Leaving out %d queries that list no positive, first %s.", len(unanswered), unanswered[0])
    log.info("%s: %d pairs that belong together.", table, len(rows))
    return Pairs(Kind.MATCHED, rows)


def _read_scored(table: Table, options: TableOptions, texts: list[int], score_at: int) -> Pairs:
    first, second, score = (table.columns[at] for at in (*texts, score_at))
    unread = [at for at in range(len(table.columns)) if at not in (*texts, score_at)]
    rivals = [table.columns[at] for at in unread if unread_columns.could_be_score(table, at)]
    if rivals and not options.label_column:
        raise table.error(
            f"could have its score in {score!r} or {rivals[0]!r}", "Choose with --label_column."
        )
    options = dataclasses.replace(
        options, text_column=first, text_b_column=second, label_column=score, problem_type=REGRESSION
    )
    rows: list[Any] = read_labelled(table, options, None).rows
    return Pairs(
        Kind.SCORED, [Pair(row.text, row.text_b, row.text, row.where, score=row.label) for row in rows]
    )


def _read_labelled(table: Table, options: TableOptions, text_at: int, negative_column: str | None) -> Pairs:
    if negative_column:
        raise UserError("--negative_column is for pairs of texts. Leave it out, or give --text_b_column.")
    if not columns.may_have_labels(table, options):
        raise table.error(
            "has neither a second text nor a label", "Name one in --text_b_column or --label_column."
        )
    options = dataclasses.replace(options, text_column=table.columns[text_at], problem_type=SINGLE_LABEL)
    rows: list[Any] = read_labelled(table, options, None).rows
    return Pairs(Kind.LABELLED, [Pair(row.text, "", row.label, row.where) for row in rows])


def _read_beir(qrels: str, encoding: str | None) -> Pairs:
    folder, options = beir.folder_of(qrels) or ".", TableOptions(encoding=encoding)
    queries_file = beir.file_in(folder, "queries.jsonl") or os.path.join(folder, "queries.jsonl")
    queries = documents.by_id(documents.read_documents(queries_file, options))
    corpus = documents.by_id(documents.read_documents(folder, options))
    judged = documents.read_judgements(qrels, encoding)
    documents.check_judged_queries(judged, set(queries), qrels)
    documents.check_judged_documents(judged, set(corpus), qrels)
    rows = [
        Pair(queries[query], corpus[document], query, f"{qrels}, query {query}")
        for query, relevant in judged.items()
        for document in relevant
        if document in corpus
    ]
    log.info(
        "%s: %d queries with %d relevant documents, among %d.", qrels, len(judged), len(rows), len(corpus)
    )
    return Pairs(Kind.MATCHED, rows, Retrieval(queries, corpus, judged, beir.own_ids(judged, qrels)))
