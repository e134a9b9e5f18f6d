"""Named entities: a tag for each word, read from the word's first piece."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.hold_out import scoring_split
from bert_tf.errors import UserError
from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.registry import architecture_of
from bert_tf.options.files import TaggingFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.starts import FOR_TAGGERS
from bert_tf.options.tasks import TaggingOptions
from bert_tf.tasks import answering, recipe
from bert_tf.tasks.answering import CHUNK_SIZE
from bert_tf.tasks.base import TOKEN_INPUTS, Evaluation, Infer, Record, cross_entropy, mean_losses, untrained
from bert_tf.tasks.calibration import Calibration, softmax_scale
from bert_tf.tasks.frozen_encoder import FrozenEncoder
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.tagging import entities, metrics, tag_predictions, viterbi, windows
from bert_tf.tasks.tagging.data import in_documents, open_tagged, read_tagged
from bert_tf.tasks.tagging.linear_head import WordHead
from bert_tf.tasks.tagging.tags import Sentence
from bert_tf.tasks.task import Task, TaskData, TrainingSetup
from bert_tf.tasks.weights import with_numbered_labels

_FEWEST_DOCUMENTS = 20  # To hold out whole ones.
_FEW_SENTENCES = 1000  # They get smaller batches, and so more steps for the same work.

Documents = Sequence[Sequence[Sentence]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tagging(TaggingOptions, Task):
    """A linear head on each token. A record is a document: a list of `Sentence`s.

    An example is a window (see windows.py). Its labels and logits have a column for each of its own words.
    """

    name = "tagging"
    forward_inputs: ClassVar[tuple[str, ...]] = (*TOKEN_INPUTS, "word_positions", "word_mask")
    always_stored = ("max_seq_length", "bilstm", "document_context")
    uses_pooler = False
    file_options = TaggingFiles
    starts = FOR_TAGGERS
    fits_length = False

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        return super().for_checkpoint(with_numbered_labels(checkpoint), **options)

    # From files to examples

    @classmethod
    def read(cls, options: FineTuningOptions, trained: Checkpoint | None) -> TaskData:
        files, (train_file, eval_file, predict_file) = options.files, options.sources
        assert isinstance(files, TaggingFiles)
        train = read_tagged(train_file, files, files.tfds_data_dir) if train_file else []
        evaluation = read_tagged(eval_file, files, files.tfds_data_dir) if eval_file else []
        test = open_tagged(predict_file, files, files.tfds_data_dir, labelled=False) if predict_file else []
        tag_predictions.check(test)
        if not train and not (trained and trained.task == cls.name):
            raise untrained("classifier for tagging")
        fields = cls.options_from_data(train) if train else {}
        if fields.get("labels") == ("O",):
            raise UserError(
                f"{train_file} has no entities to learn. Name the column of its tags in --tag_column."
            )
        if options.holds_out:
            # A document's sentences share their names, so whole documents are held out if there are enough.
            if len(train) < _FEWEST_DOCUMENTS:
                train = [[sentence] for sentence in sentences_of(train)]
            texts = ["".join(sentence.text for sentence in document) for document in train]
            train, evaluation = scoring_split(texts, None, options.seed).of(train)
        return TaskData(train=train, eval=evaluation, test=test, fields=fields)

    @classmethod
    def options_from_data(cls, records: Documents) -> dict[str, Any]:
        """The labels are O, and then B- and I- for each type of entity."""
        types = {tag[2:] for sentence in sentences_of(records) for tag in sentence.tags or () if tag != "O"}
        return {"labels": ("O", *(f"{prefix}-{kind}" for kind in sorted(types) for prefix in "BI"))}

    def targets(self, records: Documents) -> Examples:
        """The index of each word's tag, for one word after another."""
        # A published model may have bare labels, such as PER, which then stand for both B-PER and I-PER.
        index = {f"{prefix}-{label}": number for number, label in enumerate(self.labels) for prefix in "BI"}
        index |= {label: number for number, label in enumerate(self.labels)}
        numbers = []
        for sentence in sentences_of(records):
            if sentence.tags is None:
                raise UserError(f"{sentence.where} has no tags. Use a file without tags as --predict_file.")
            unknown = [tag for tag in sentence.tags if tag not in index]
            if unknown:
                raise UserError(
                    f"{sentence.where}: the sentence has the tag {unknown[0]}, which is not among the model's "
                    f"({', '.join(self.labels)}). Correct it, or train on data that has it."
                )
            numbers += [index[tag] for tag in sentence.tags]
        return {"label": np.array(numbers, np.int32)}

    def examples(self, records: Documents, labelled: bool = True) -> Examples:
        """Windows on the given words: over whole documents if `document_context`, else over sentences."""
        texts = records if self.document_context else [[sentence] for sentence in sentences_of(records)]
        parts = []
        for chunk in batching.in_chunks(texts, CHUNK_SIZE):
            per_word = self.targets(chunk) if labelled else {}
            parts.append(
                batching.compact(windows.on_words(self.tokenizer, chunk, self.max_seq_length, per_word))
            )
        examples = batching.concatenate(parts)
        return examples | {"label_weights": examples["word_mask"].astype(np.float32)}

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        return [dense(config, config.hidden_size, len(self.labels), name="classifier")]

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        layout = model.lay_out(batch, mode)
        logits = model.classify(model(batch, layout=layout, mode=mode), mode)
        words = layout.token_index(tf.range(layout.batch)[:, None], batch["word_positions"])
        return {"logits": ops.gather(logits, words)}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"label": cross_entropy(batch["label"], outputs["logits"])}

    # Training and scoring

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        # With a label for each word, there is more to learn from each example.
        facts = dataclasses.replace(facts, richness=2.0, calibrates=True)
        options = options.choose(viterbi=True)
        if facts.is_chosen and not (self.bilstm or self.feature_layers):
            facts = dataclasses.replace(facts, has_linear_head=True)
            if facts.num_examples < _FEW_SENTENCES:
                options = options.choose(train_batch_size=max(8, options.run.gradient_accumulation_steps))
        return recipe.auto(options, facts)

    def for_training(
        self, examples: Examples, start: FrozenEncoder, options: FineTuningOptions
    ) -> TrainingSetup:
        if options.run.fine_tune == "always":
            return TrainingSetup(self, examples, start.checkpoint)
        if architecture_of(start.checkpoint.config).pooler_on_tokens or not start.checkpoint.weights:
            raise UserError("No linear head can be fitted to this model's states. Leave out --fine_tune.")
        head = WordHead(self, start, examples, options.run.fine_tune == "never", options.seed)
        first_weights = functools.partial(head.weights, recipe.head_scale(options))
        return TrainingSetup(self, examples, start.checkpoint, first_weights, head)

    def calibrate(self, validation: Examples, infer: Infer, train: Examples) -> Calibration:
        if not validation:
            return Calibration()
        is_word = validation["word_mask"] > 0
        return Calibration(softmax_scale(infer(validation)["logits"][is_word], validation["label"][is_word]))

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        """Of whole entities, with each window taken as a sentence."""
        names, counts = np.array(self.labels), examples["word_mask"].sum(axis=1)

        def named(tags: np.ndarray) -> list[list[str]]:
            return [names[row[:count]].tolist() for row, count in zip(tags, counts, strict=True)]

        return metrics.scores(named(examples["label"]), named(self._decide(examples, outputs).numpy()))

    def evaluate(self, data: TaskData, infer: Infer) -> Evaluation:
        """Scores whole entities as CoNLL's script does, over all and by type."""
        examples, sentences = self.examples(data.eval), sentences_of(data.eval)
        outputs = infer(examples)
        guess = self._tags(sentences, examples, outputs)
        scores = metrics.scores([sentence.tags or () for sentence in sentences], guess)
        scores["loss"] = mean_losses(self, examples, outputs)["label"]
        scores |= metrics.interval(sentences, guess)
        is_word, classes = examples["word_mask"] > 0, len(self.labels)
        tags = self._decide(examples, outputs).numpy()[is_word]
        confidence = tf.gather(tf.nn.softmax(outputs["logits"][is_word]), tags, batch_dims=1).numpy()
        cells = examples["label"][is_word].astype(int) * classes + tags
        confusion = np.bincount(cells, minlength=classes**2).reshape(classes, classes)
        explain = functools.partial(metrics.explain, sentences, guess, confidence, sentences_of(data.train))
        return Evaluation(scores, self.labels, confusion, explain=explain)

    # Answering

    def encode(self, texts: Tensors) -> Tensors:
        return windows.on_text(self.tokenizer, texts["text"], self.max_seq_length)

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        tags = self._decide(features, outputs)
        return entities.from_tags(self.labels, texts["text"], features, outputs["logits"], tags)

    def _decide(self, features: Tensors, outputs: Tensors) -> tf.Tensor:
        """The index of each word's tag, `[windows, words]`."""
        if self.viterbi:
            return viterbi.best_tags(self.labels, outputs["logits"], features["word_mask"])
        return tf.argmax(outputs["logits"], axis=2, output_type=tf.int32)

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        names = {"text": "entities", "type": "types", "start": "starts", "end": "ends", "score": "scores"}
        return [
            {"entities": [{key: row[name][n] for key, name in names.items()} for n in range(row["count"])]}
            for row in super().records(inputs, answers)
        ]

    def write_predictions(self, data: TaskData, infer: Infer, folder: str | None) -> None:
        tag_words = functools.partial(self._tag_words, infer=infer)
        find_entities = functools.partial(answering.answer, self, infer=infer)
        tag_predictions.write(data.test, tag_words, find_entities, folder)

    def _tag_words(self, sentences: Iterable[Sentence], infer: Infer) -> Iterator[tuple[Sentence, list[str]]]:
        """Each sentence with its predicted tags, in bounded memory. One with no words gets no tags."""
        if self.document_context:
            chunks = batching.in_chunks(in_documents(sentences), CHUNK_SIZE // 16)
        else:
            chunks = batching.in_chunks(([sentence] for sentence in sentences), CHUNK_SIZE)
        for chunk in chunks:
            documents = [[sentence for sentence in document if sentence.words] for document in chunk]
            documents = [document for document in documents if document]
            if documents:
                examples = self.examples(documents, labelled=False)
                tags = self._tags(sentences_of(chunk), examples, infer(examples))
            else:
                tags = [[] for _ in sentences_of(chunk)]
            yield from zip(sentences_of(chunk), tags, strict=True)

    def _tags(self, sentences: Sequence[Sentence], examples: Examples, outputs: Examples) -> list[list[str]]:
        """The predicted tags of each sentence."""
        tags = iter(self._decide(examples, outputs).numpy()[examples["word_mask"] > 0])
        names = list(map(entities.with_prefix, self.labels))
        return [[names[next(tags)] for _ in sentence.words] for sentence in sentences]


def sentences_of(documents: Documents) -> list[Sentence]:
    return [sentence for document in documents for sentence in document]
