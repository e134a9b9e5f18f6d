"""Bringing an index's folder in line with a corpus: which model embeds it, and what may be replaced."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bert_tf import files, outputs
from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.options.search import CorpusTableOptions, IndexingOptions
from bert_tf.search import models, store, updates, upgrade
from bert_tf.search.models import Encoder, Model
from bert_tf.tasks.embedding import documents
from bert_tf.tasks.embedding.documents import Document
from bert_tf.text import language

log = logging.getLogger(__name__)


def build(
    folder: str,
    corpus: Any,
    model: Model | None,
    model_options: Mapping[str, Any],
    corpus_options: Mapping[str, Any],
    how: IndexingOptions,
) -> Encoder:
    """Does only what is left to do, and returns the index's encoder. The two mappings are what the user set."""
    if how.overwrite_index and how.update_index:
        raise UserError("--overwrite_index builds anew, and --update_index keeps what it can. Give only one.")
    if not re.fullmatch("[a-z]{2}", corpus_options.get("language", "en")):
        raise UserError(
            f"--language={corpus_options['language']} is no code of two letters, such as de or ja."
        )
    own_files = [os.path.join(folder, name) for name in upgrade.own_files(folder)]
    outputs.check_inputs_survive(own_files, [corpus], "--index_dir")
    with store.locked(folder):
        if how.overwrite_index:
            store.discard_if_damaged(folder)
        else:
            upgrade.in_place(folder)
        before = None if how.overwrite_index else store.read_description(folder)
        if corpus is None and before:
            corpus = before.corpus_file
        if corpus is None:
            raise UserError(f"{folder} does not know of a corpus file. Give --corpus_file.")
        source = in_memory.as_documents(corpus, "corpus")
        path = _lasting_path(source)
        if before:
            corpus_options = options_to_keep(before, path) | dict(corpus_options)
        with updates.begin(folder) as update:
            update.add(read(source, corpus_options))
            if before:
                encoder = models.own_encoder(folder, before.model, model, model_options)
                update.remove_others()
                if not how.update_index and any(update.changes(count_fields=False)):
                    raise UserError(
                        f"The index in {folder} holds other documents. Give --update_index to bring it up to date, "
                        "--overwrite_index, or another --index_dir."
                    )
            else:
                stated = corpus_options.get("language")
                is_english = stated == "en" if stated else language.is_english(update.sample())
                encoder = models.new_encoder(model, model_options, _recorded_model(folder), is_english)
                update.start_afresh()
                files.remove(os.path.join(folder, store.GRAPH))
            description = store.Description(encoder.description, path, dict(corpus_options))
            finish(folder, update, encoder, description)
    return encoder


def finish(
    folder: str, update: updates.Update, encoder: Encoder, description: store.Description
) -> updates.Changes:
    """Embeds and commits an update, and deletes what it made untrue."""
    changes = update.changes()
    update.embed(encoder)
    after = update.commit(description)
    if any(changes) and store.has_scores(folder):
        for name in (store.METRICS, store.RUN):
            files.remove(os.path.join(folder, name))
    upgrade.finish(folder, after)
    log.info(
        "%s holds %s documents: %s added, %s changed, %s removed. Their language is %r.",
        folder,
        *(f"{count:,}" for count in (after.documents, *changes)),
        after.language,
    )
    return changes


def read(source: Any, corpus_options: Mapping[str, Any], needs_ids: bool = False) -> Iterable[Document]:
    id_column = fill(CorpusTableOptions, corpus_options).id_column
    return documents.read_documents(source, fill(TableOptions, corpus_options), id_column, needs_ids)


def options_to_keep(before: store.Description, path: str | None = None) -> dict[str, Any]:
    """The columns and the language hold for any new rows. A sheet or a delimiter holds only for its file."""
    if path and path == before.corpus_file:
        return before.corpus_options
    lasting = ("text_column", "id_column", "language")
    return {name: value for name, value in before.corpus_options.items() if name in lasting}


def _recorded_model(folder: str) -> dict[str, Any] | None:
    """index.json still names the model of an index whose database is damaged."""
    description, header = store.read_description(folder), store.read_header(folder)
    if description:
        return description.model
    return upgrade.recorded_model(header) if header else None


def _lasting_path(source: Any) -> str | None:
    """A path that finds the corpus from any folder. A table in memory has none."""
    if not isinstance(source, str) or source == "-":
        return None
    parts = [source] if os.path.exists(source) else source.split(",")
    return ",".join(os.path.abspath(part.strip()) if files.is_local(part) else part for part in parts)
