"""How a corpus is indexed, and how it is searched."""

import dataclasses
from typing import ClassVar

from bert_tf.options.data import FormatOptions
from bert_tf.options.fields import Given, option, refuse

ROW_NUMBER = "row_number"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusTableOptions(FormatOptions):
    title: ClassVar[str] = "Reading the corpus"

    text_column: str | None = option(
        None, "The corpus's column of texts, or a,b to join several. By default a title goes before its text."
    )
    id_column: str | None = option(
        None, f"The corpus's column of ids, or {ROW_NUMBER}, which is the default where there is none."
    )
    language: str | None = option(
        None,
        "A code such as de, which decides BM25's stems and the default model. Found from the texts if unset.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class IndexingOptions:
    title: ClassVar[str] = "Changing an index"

    update_index: bool = option(
        False,
        "Bring the index up to date with its corpus file, or with --corpus_file. Only new texts are embedded.",
    )
    overwrite_index: bool = option(
        False, "Build the index anew, with its own model or with --init_checkpoint."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowOptions:
    title: ClassVar[str] = "Long documents"

    truncation: str = option(
        "head",
        "Keep a long document's head, or read all of it in windows, of which the best one counts.",
        choices=("head", "windows"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchOptions:
    title: ClassVar[str] = "Searching"

    top_k: int = option(10, "Results for each query.")
    approximate: bool = option(
        False,
        "Search a graph of the vectors, which is much quicker on a large index. The log gives its recall.",
    )
    hybrid: bool = option(False, "Rank by BM25's score too, which finds rare words, names and codes.")
    bm25_weight: float = option(0.5, "BM25's share of the hybrid score. 1 is BM25 alone.", maximum=1)
    reranker: str | None = option(
        None,
        "A cross-encoder that scores the first results anew, such as cross-encoder/ms-marco-MiniLM-L6-v2.",
    )
    rerank_depth: int = option(20, "The results that the reranker reads, if --top_k is fewer.")

    def check(self, given: Given) -> None:
        if not self.hybrid:
            refuse(given, ["bm25_weight"], "without --hybrid")
        if not self.reranker:
            refuse(given, ["rerank_depth"], "without --reranker")
