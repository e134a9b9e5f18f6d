"""Training sentence vectors, so that texts that belong together lie close."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Tensors
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.options.files import EmbeddingFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, recipe, tables
from bert_tf.tasks.base import Evaluation, Infer, cross_entropy
from bert_tf.tasks.embedding import contrastive, negatives
from bert_tf.tasks.embedding.encoder import SentenceEncoder, embed, trimmed
from bert_tf.tasks.embedding.metrics import Embed, Scorer, correlations
from bert_tf.tasks.embedding.pairs import Kind, Pairs, read_splits
from bert_tf.tasks.recipe import Facts
from bert_tf.tasks.task import TaskData, makers_length
from bert_tf.tasks.weights import load_inference

_BATCH_SIZE = 32  # For the starting model, unless --eval_batch_size is given.


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddingData(TaskData):
    scorer: Scorer | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(SentenceEncoder):
    """The records are `Pairs`. An example is several texts: an anchor, its positive, and any hard negatives."""

    file_options = EmbeddingFiles
    kept_layers = ("pooler",)  # Transformers expects one.
    fits_length = False

    # Pairs with a score need no other pair, and `prepare` spares them the second pass over a split batch.
    compared_output: str | None = dataclasses.field(default="embedding", metadata={"stored": False})  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(size.isdecimal() and int(size) for size in self.dimensions or ()):
            raise UserError("--dimensions must be whole numbers from 1, as in 384,128,64.")

    @property
    def _sizes(self) -> list[int]:
        return sorted(set(map(int, self.dimensions or ())), reverse=True)

    # From files to examples

    @classmethod
    def read(cls, options: FineTuningOptions, trained: Checkpoint | None) -> EmbeddingData:
        files, (train_file, eval_file, predict_file) = options.files, options.sources
        assert isinstance(files, EmbeddingFiles)
        train, evaluation = read_splits(
            train_file,
            eval_file,
            fill(TableOptions, vars(files)),
            options.holds_out,
            options.seed,
            files.negative_column,
        )
        fields = {"normalize": True} if options.run.do_train else {}
        test = tables.read_rows(predict_file, files, cls.input_names)
        return EmbeddingData(train=train or (), eval=evaluation or (), test=test, fields=fields)

    def prepare(
        self, data: EmbeddingData, start: Checkpoint, options: FineTuningOptions, devices: Devices
    ) -> tuple[Self, TaskData]:
        files, train = options.files, data.train
        assert isinstance(files, EmbeddingFiles)
        task, before = self.with_prompts(files), None
        if "max_seq_length" not in options.task:
            task = dataclasses.replace(task, max_seq_length=makers_length(type(self), start))
        if max(task._sizes, default=0) > task.width(start.config):
            raise UserError(
                f"--dimensions has {task._sizes[0]}, but the vectors have {task.width(start.config)}."
            )
        if options.run.do_train:
            task = task._with_own_modules()
            if start.weights:
                before = task._starting_model(start, devices, options.value("eval_batch_size") or _BATCH_SIZE)
        scorer = Scorer(data.eval, train or None, before) if data.eval else None
        if train:
            train = train.partnered(options.seed)
            _check_can_learn(train, files.mine_negatives, can_mine=before is not None)
            if before and files.mine_negatives:
                train = negatives.mined(train, files.mine_negatives, before, train.kind.roles)
            if train.kind is Kind.SCORED:
                task = dataclasses.replace(task, compared_output=None)
        return task, dataclasses.replace(
            data, train=train, examples=task.examples(train) if train else {}, scorer=scorer
        )

    def _with_own_modules(self) -> Self:
        """With modules that say all that its options do, so that sentence-transformers gives the same vectors."""
        modules = dataclasses.replace(
            self.modules,
            pooling=self.poolings,
            normalize=self.normalize,
            max_seq_length=self.max_seq_length,
            truncate_dim=self.truncate_dim,
            similarity="cosine",
            refusal=None,
        )
        return dataclasses.replace(self, sentence_modules=modules)

    def _starting_model(self, start: Checkpoint, devices: Devices, batch_size: int) -> Embed:
        """It is loaded only when asked, and embeds a corpus only once for both mining and scoring."""
        start = dataclasses.replace(start, weights=dict(start.weights))  # Training empties the original.

        @functools.lru_cache(maxsize=2)
        def cached(texts: tuple[str, ...], role: str | None) -> np.ndarray:
            return embed_in_role(self, load_inference(self, start, devices, batch_size), texts, role)

        return lambda texts, role: cached(tuple(texts), role)

    def examples(self, records: Pairs) -> Examples:
        """Token arrays are `[pairs, most texts, length]`, with an empty mask where a pair has fewer texts."""
        ids, text_ids = contrastive.number_texts(records)
        texts, parts = ["", *ids], []
        # The anchors may need another prompt than the rest. Within a role, each text is encoded once.
        for role, slots in zip(records.kind.roles, np.split(text_ids, [1], axis=1), strict=True):
            distinct, index = np.unique(slots, return_inverse=True)
            encoded = answering.encode_all(self.in_role(role), ({"text": texts[id]} for id in distinct))
            encoded["input_mask"][distinct == 0] = 0
            parts.append(batching.select(encoded, index.reshape(slots.shape)))
        examples = trimmed(
            {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
        )
        examples["pair_weights"] = np.ones(len(text_ids), np.float32)
        if records.kind is Kind.SCORED:
            scores = np.array([row.score for row in records.rows])
            return examples | {"score": ((scores - scores.min()) / np.ptp(scores)).astype(np.float32)}
        return examples | {"text_ids": text_ids} | contrastive.right_answers(records, ids)

    # Training and scoring

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """The mean over the whole vectors and each of their `dimensions` (Kusupati et al., 2022)."""
        whole, losses = tf.convert_to_tensor(outputs["embedding"]), []
        for size in sorted({*self._sizes, whole.shape[-1]}):
            vectors = tf.math.l2_normalize(whole[..., :size], axis=2)
            if "score" in batch:
                cosines = tf.reduce_sum(vectors[:, 0] * vectors[:, 1], axis=1)
                losses.append(tf.square(cosines - batch["score"]))
            else:
                losses.append(cross_entropy(tf.range(shape_of(whole)[0]), contrastive.logits(batch, vectors)))
        return {"pair": tf.add_n(losses) / len(losses)}

    def recipe(self, options: FineTuningOptions, facts: Facts, examples: Examples) -> FineTuningOptions:
        if facts.is_sentence_encoder:  # It knows the job, and learns only the domain.
            facts = dataclasses.replace(facts, epoch_factor=0.4)
        if not examples or "score" in examples:
            # A correlation seldom falls in so few epochs, and every pair helps.
            return recipe.auto(options.choose(validation_fraction=0.0), facts)
        # The larger the batch, the more negatives, however long the texts.
        usual = max(32 if facts.num_examples < 10_000 else 64, options.run.gradient_accumulation_steps)
        # Dropout's masks would differ between devices, and slow the step.
        options = options.choose(dropout=0.0, train_batch_size=usual)
        batch_size = options.hyperparameters.train_batch_size
        at_once = min(max(int(facts.examples_that_fit), 1), 32 if batch_size > 64 else batch_size)
        if at_once < batch_size:
            options = options.choose(gradient_accumulation_steps=math.ceil(batch_size / at_once))
        return recipe.auto(options, facts)

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        vectors = tf.math.l2_normalize(outputs["embedding"], axis=2).numpy()
        if "score" in examples:
            return correlations(examples["score"], np.sum(vectors[:, 0] * vectors[:, 1], axis=1))
        logits = contrastive.logits(examples, vectors).numpy()
        ranks = np.sum(logits >= logits.diagonal()[:, None], axis=1)
        return {"mrr": np.mean(1 / ranks)}

    def evaluate(self, data: EmbeddingData, infer: Infer) -> Evaluation:
        assert data.scorer
        return data.scorer.evaluate(
            functools.partial(embed_in_role, self, infer), self.modules.similarity, self._sizes
        )


def embed_in_role(task: SentenceEncoder, infer: Infer, texts: Sequence[str], role: str | None) -> np.ndarray:
    """The vectors of texts that are a "query", a "document" or neither."""
    vectors, truncated = embed(task.in_role(role), texts, infer)
    answering.report_truncation(task, truncated, len(texts))
    return vectors


def _check_can_learn(train: Pairs, mine_negatives: int, can_mine: bool) -> None:
    if mine_negatives and (train.kind is Kind.SCORED or not can_mine):
        raise UserError("--mine_negatives needs a pretrained model, and pairs without a score. Leave it out.")
    if train.kind is Kind.SCORED and len({row.score for row in train.rows}) < 2:
        raise UserError(
            "All training pairs have the same score. If they all belong together, delete that column."
        )
    if train.kind is not Kind.SCORED and len(train.groups()) < 2 and not train.rows[0].negatives:
        raise UserError(
            "The training data has only one query or label, so nothing is a negative. Add others."
        )
