"""Named entities: a tag for each word, read from the word's first piece."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.hold_out import hold_out
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.tasks import TaggingFiles, TaggingOptions
from bert_tf.tasks.base import TOKEN_INPUTS, Evaluation, Infer, Record, cross_entropy, untrained
from bert_tf.tasks.calibration import Calibration, softmax_scale
from bert_tf.tasks.tagging import metrics as tag_scores
from bert_tf.tasks.tagging import tag_predictions
from bert_tf.tasks.tagging.data import TaggedFile, in_documents, open_tagged, read_tagged
from bert_tf.tasks.tagging.tags import Sentence
from bert_tf.tasks.task import CHUNK_SIZE, Forward, Prepared, Request, Rule, Task
from bert_tf.tasks.weights import with_numbered_labels
from bert_tf.text import sequences
from bert_tf.text.spec import WORDPIECE
from bert_tf.text.strings import as_tensor, cut

_MAX_PADDED_WORDS = 8 << 20  # In a request to the export: its texts, times the words of the longest.
_FEWEST_DOCUMENTS = 20  # To hold out whole ones.

Documents = Sequence[Sequence[Sentence]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tagging(TaggingOptions, Task):
    """Long texts are read in windows that overlap by half. A word belongs to its window with most context.

    Features named `word_*`, the labels and the logits have a column for each of a window's own words.
    """

    name = "tagging"
    forward_inputs: ClassVar[tuple[str, ...]] = (*TOKEN_INPUTS, "word_positions", "word_mask")
    uses_pooler = False
    file_options = TaggingFiles
    default_model = "google-bert/bert-base-cased"

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        files, options = request.files, dict(request.options)
        train, dev = (
            read_tagged(source, files, files.tfds_data_dir) if source else []
            for source in (files.train_file, files.eval_file)
        )
        test = (
            open_tagged(files.predict_file, files, files.tfds_data_dir, labelled=False)
            if files.predict_file
            else []
        )
        tag_predictions.check(test)
        if train:
            options["labels"] = labels_of(train)
            if len(options["labels"]) == 1:
                raise UserError(
                    f"{files.train_file} has no entities to learn. Name the column of its tags in --tag_column."
                )
        if request.holds_out:
            whole = len(train) >= _FEWEST_DOCUMENTS  # A document's sentences share their names.
            units = train if whole else [[sentence] for sentence in sentences_of(train)]
            train, dev = hold_out(
                units,
                request.seed,
                what="documents" if len(units) < len(sentences_of(train)) else "sentences",
            )
        task = cls.for_checkpoint(with_numbered_labels(request.start), **options)
        if not train and request.start.task != cls.name:
            raise untrained("classifier for tagging")
        checked = [task.examples(documents) if documents else {} for documents in (train, dev)]
        train_examples, dev_examples = (task.with_features(examples, request) for examples in checked)
        tokenizer = task.tokenizer

        def evaluate(task: Tagging, infer: Infer) -> Evaluation:
            examples = dev_examples if task.tokenizer is tokenizer else task.examples(dev)
            return task.evaluate_documents(dev, examples, infer, train)

        def predict(task: Tagging, infer: Infer, folder: str | None) -> None:
            task.write_predictions(test, infer, folder)

        return Prepared(task, train_examples, evaluate, predict, train, sentences_of(dev))

    def as_input(self, record: Sentence) -> Record:
        return {"text": " ".join(record.words)}

    def with_features(self, examples: Examples, request: Request) -> Examples:
        """Adds what can be computed once for all epochs."""
        return examples

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if value is not None}

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, len(self.labels), name="classifier")]

    def encode(self, texts: Tensors) -> Tensors:
        """In raw text, a word is what the tokenizer finds between spaces and punctuation."""
        pieces = self.tokenizer.tokenize_with_offsets(texts["text"])
        begins, ends = self.tokenizer.words(texts["text"], pieces)
        return self._windows(pieces.ids, begins, word_starts=pieces.starts.values, word_ends=ends)

    def _windows(
        self, ids: tf.RaggedTensor, begins: tf.Tensor, **per_piece: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """`begins` marks each word's first piece, whose values in `per_piece` become the word's."""
        length = self.max_seq_length
        windows = sequences.slide(self.tokenizer, ids, length, stride=max((length - 2) // 2, 1))
        owned = sequences.take(tf.cast(begins, tf.int32), windows.piece, windows.max_context)
        positions = tf.math.top_k(owned, length).indices  # Stable: the owned positions first, in order.
        mask = tf.gather(owned, positions, batch_dims=1)
        piece = tf.gather(windows.piece, positions, batch_dims=1)
        words = {name: sequences.take(values, piece, mask > 0) for name, values in per_piece.items()}
        return windows.inputs | words | {"text": windows.text, "word_positions": positions, "word_mask": mask}

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        logits = self.portable_outputs(model, batch, mode)["logits"]
        return {"logits": tf.gather(logits, batch["word_positions"], batch_dims=1)}

    def portable_outputs(self, model: Bert, tokens: Tensors, mode: Mode) -> Tensors:
        """Logits for each token."""
        layout = model.lay_out(tokens, mode)
        return {"logits": layout.unflatten(model.classify(model(tokens, layout=layout, mode=mode), mode))}

    def from_portable(self, inputs: Examples, outputs: Examples) -> Examples:
        logits = outputs["logits"]
        positions = (inputs["word_positions"] * inputs["word_mask"])[:, : logits.shape[1]]
        return {"logits": np.take_along_axis(logits, positions[..., None], axis=1)}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"label": cross_entropy(batch["label"], outputs["logits"])}

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        """Entities `[texts, most entities]`, padded, and their `count`. A score is the mean over the words."""
        words = tf.where(features["word_mask"] > 0)
        text = tf.gather(features["text"], words[:, 0])
        probabilities = tf.nn.softmax(tf.gather_nd(outputs["logits"], words))
        tag = tf.argmax(probabilities, axis=1, output_type=tf.int32)

        prefixes, types = zip(*map(_split_tag, self.labels), strict=True)
        kind = tf.gather(types, tag)
        opens = tf.gather([prefix in "BSU" for prefix in prefixes], tag)
        closes = tf.gather([prefix in "ELSU" for prefix in prefixes], tag)
        after_break = tf.roll(closes, 1, 0) | (kind != tf.roll(kind, 1, 0)) | (text != tf.roll(text, 1, 0))
        inside = kind != ""
        begins = tf.boolean_mask(opens | after_break | (tf.range(tf.size(tag)) == 0), inside)
        entity = tf.cumsum(tf.cast(begins, tf.int32)) - 1

        def each_entity(reduce: Any, values: tf.Tensor) -> tf.Tensor:
            return reduce(tf.boolean_mask(values, inside), entity)

        index, present = sequences.rows_by_text(
            each_entity(tf.math.segment_min, text), tf.size(texts["text"])
        )
        first_tags, starts, ends, scores = (
            sequences.take(each_entity(reduce, values), index, present)
            for reduce, values in (
                (tf.math.segment_min, tag),
                (tf.math.segment_min, tf.gather_nd(features["word_starts"], words)),
                (tf.math.segment_max, tf.gather_nd(features["word_ends"], words)),
                (tf.math.segment_mean, tf.reduce_max(probabilities, axis=1)),
            )
        )
        return {
            "entities": cut(texts["text"], starts, ends),
            "types": tf.where(present, tf.gather(types, first_tags), ""),
            "starts": starts,
            "ends": ends,
            "scores": scores,
            "count": tf.reduce_sum(tf.cast(present, tf.int32), axis=1),
        }

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        names = {"text": "entities", "type": "types", "start": "starts", "end": "ends", "score": "scores"}
        return [
            {"entities": [{key: row[name][n] for key, name in names.items()} for n in range(row["count"])]}
            for row in super().records(inputs, answers)
        ]

    def examples(self, documents: Documents, labelled: bool = True) -> Examples:
        """Windows on the given words: over whole documents if `document_context`, else over sentences."""
        texts = documents if self.document_context else [[sentence] for sentence in sentences_of(documents)]
        parts = []
        for chunk in batching.in_chunks(texts, CHUNK_SIZE):
            sentences = sentences_of(chunk)
            pieces = self.tokenizer.tokenize(
                as_tensor(word for sentence in sentences for word in self.tokenizer.spaced(sentence.words))
            )
            # A word of invisible characters has no pieces, but must get a tag.
            sizes = pieces.row_lengths().numpy()
            ids = np.insert(
                pieces.values,
                pieces.row_starts()[sizes == 0],
                self.tokenizer.id_of(self.tokenizer.special.unk),
            )
            sizes = np.maximum(sizes, 1)
            word_splits = np.cumsum([0, *sizes])
            text_splits = word_splits[np.cumsum([0, *(sum(len(s.words) for s in text) for text in chunk)])]
            begins = np.isin(np.arange(len(ids)), word_splits)
            labels = {"label": np.repeat(self._label_ids(sentences), sizes)} if labelled else {}
            parts.append(
                batching.compact(
                    self._windows(tf.RaggedTensor.from_row_splits(ids, text_splits), begins, **labels)
                )
            )
        examples = batching.concatenate(parts)
        return examples | {"label_weights": examples["word_mask"].astype(np.float32)}

    def tags(self, documents: Documents, examples: Examples, outputs: Examples) -> list[list[str]]:
        """The predicted tags of each sentence."""
        tags = iter(outputs["logits"].argmax(axis=2)[examples["word_mask"] > 0])
        names = list(map(_prefixed, self.labels))
        return [[names[next(tags)] for _ in sentence.words] for sentence in sentences_of(documents)]

    def evaluate_documents(
        self, documents: Documents, examples: Examples, infer: Infer, train: Documents = ()
    ) -> Evaluation:
        """Scores whole entities as CoNLL's script does, over all and by type."""
        outputs = infer(examples)
        sentences, guess = sentences_of(documents), self.tags(documents, examples, outputs)
        metrics = tag_scores.scores([sentence.tags or () for sentence in sentences], guess)
        metrics["loss"] = self.mean_losses(examples, outputs)["label"]
        metrics |= tag_scores.interval(sentences, guess)
        owned, classes = examples["word_mask"] > 0, len(self.labels)
        probabilities = tf.nn.softmax(outputs["logits"][owned]).numpy()
        cells = examples["label"][owned].astype(int) * classes + probabilities.argmax(axis=1)
        confusion = np.bincount(cells, minlength=classes**2).reshape(classes, classes)
        explain = functools.partial(
            tag_scores.explain, sentences, guess, probabilities.max(axis=1), sentences_of(train)
        )
        return Evaluation(metrics, self.labels, confusion, explain=explain)

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        """With each window as a sentence."""
        names, counts = np.array(self.labels), examples["word_mask"].sum(axis=1)
        truth, guess = (
            [names[row[:count]].tolist() for row, count in zip(tags, counts, strict=True)]
            for tags in (examples["label"], outputs["logits"].argmax(axis=2))
        )
        return tag_scores.scores(truth, guess)

    def facts(self, examples: Examples) -> dict[str, Any]:
        return {"is_frozen": bool(self.feature_layers), "calibrates": True}

    def calibration(self, examples: Examples, infer: Infer, train: Examples) -> Calibration:
        if not examples:
            return Calibration()
        owned = examples["word_mask"] > 0
        return Calibration(softmax_scale(infer(examples)["logits"][owned], examples["label"][owned]))

    def tag_words(self, sentences: Iterable[Sentence], infer: Infer) -> Iterator[tuple[Sentence, list[str]]]:
        """Each sentence with its predicted tags, in bounded memory."""
        documents = (
            in_documents(sentences) if self.document_context else ([sentence] for sentence in sentences)
        )
        for chunk in batching.in_chunks(documents, CHUNK_SIZE // (16 if self.document_context else 1)):
            filled = list(filter(None, ([sentence for sentence in each if sentence.words] for each in chunk)))
            examples = self.examples(filled, labelled=False) if filled else {}
            tags = iter(self.tags(filled, examples, infer(examples)) if filled else ())
            yield from ((sentence, next(tags) if sentence.words else []) for sentence in sentences_of(chunk))

    def write_predictions(self, records: Sequence[TaggedFile], infer: Infer, folder: str | None) -> None:
        tag_words = functools.partial(self.tag_words, infer=infer)
        tag_predictions.write(records, tag_words, functools.partial(self.answer, infer=infer), folder)

    def token_outputs(self, forward: Forward, tokens: Tensors) -> Tensors:
        """Logits `[batch, length, labels]` at each word's first piece, where they were trained, else 0."""
        ids, tokenizer = tokens["input_ids"], self.tokenizer
        cls_id, sep_id = tokenizer.marker_ids
        begins = (tokens["input_mask"] > 0) & (ids != cls_id) & (ids != sep_id)
        if tokenizer.spec.kind == WORDPIECE:  # Other ids don't show where a word begins, and all get logits.
            begins &= ~tf.gather(tokenizer.suffixes, tf.minimum(ids, len(tokenizer.vocab) - 1))
        flags = tf.cast(begins, tf.int32)
        word_mask, positions = tf.math.top_k(flags, tf.shape(ids)[1])
        logits = forward({**tokens, "word_positions": positions, "word_mask": word_mask})["logits"]
        by_position = tf.gather(logits, tf.cumsum(flags, axis=1, exclusive=True), batch_dims=1)
        return {"logits": tf.where(begins[..., None], by_position, 0.0)}

    def request_rules(self, texts: Tensors, features: Tensors) -> list[Rule]:
        words = tf.math.segment_sum(tf.reduce_sum(features["word_mask"], axis=1), features["text"])
        fits = tf.reduce_max(words) <= _MAX_PADDED_WORDS // tf.maximum(tf.size(texts["text"]), 1)
        return [
            (fits, "Every row of the answer would be padded to one very long text. Send that text alone.")
        ]

    def _label_ids(self, sentences: Sequence[Sentence]) -> np.ndarray:
        index = {f"{prefix}-{label}": number for number, label in enumerate(self.labels) for prefix in "BI"}
        index |= {label: number for number, label in enumerate(self.labels)}
        for sentence in sentences:
            if sentence.tags is None:
                raise UserError(f"{sentence.where} has no tags. Use a file without tags as --predict_file.")
            for tag in set(sentence.tags) - set(index):
                raise UserError(
                    f"{sentence.where}: the sentence has the tag {tag}, which is not among the model's "
                    f"({', '.join(self.labels)}). Correct it, or train on data that has it."
                )
        return np.array([index[tag] for sentence in sentences for tag in sentence.tags or ()], np.int32)


def sentences_of(documents: Documents) -> list[Sentence]:
    return [sentence for document in documents for sentence in document]


def labels_of(documents: Documents) -> tuple[str, ...]:
    """O, then B- and I- for each type of entity."""
    types = {tag[2:] for sentence in sentences_of(documents) for tag in sentence.tags or () if tag != "O"}
    return ("O", *(f"{prefix}-{kind}" for kind in sorted(types) for prefix in "BI"))


def _split_tag(label: str) -> tuple[str, str]:
    """The prefix and the type. O has no type, and neighbours with the same bare tag are one entity."""
    if label == "O":
        return "O", ""
    return (label[0], label[2:]) if label[1:2] == "-" else ("I", label)


def _prefixed(label: str) -> str:
    return "-".join(filter(None, _split_tag(label)))
