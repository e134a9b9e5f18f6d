"""Reading a classifier's files: GLUE's, or the user's own."""

import dataclasses
import logging
import random
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.hold_out import scoring_split, text_key
from bert_tf.data.rows import MULTI_LABEL, SINGLE_LABEL, Row, Schema
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill, refuse
from bert_tf.options.files import ClassificationFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.runtime.features import names_of
from bert_tf.tasks import tables
from bert_tf.tasks.base import untrained
from bert_tf.tasks.classification import feature_columns, names
from bert_tf.tasks.classification.data import read_labelled_rows, read_unlabelled_rows
from bert_tf.tasks.classification.glue import GlueTask, find_task, load_glue
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.embedding import negatives, pairs
from bert_tf.tasks.task import TaskData
from bert_tf.tasks.weights import with_numbered_labels

log = logging.getLogger(__name__)

# What was chosen for the starting model's answers does not hold for the model that is trained from it.
_NEW_MODEL = {
    "top_k": None,
    "min_confidence": None,
    "positive_label": None,
    "thresholds": (),
    "sigmoid": False,
}
_OFF_TOPIC = ("oos", "out_of_scope", "off_topic")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierData(TaskData):
    glue: GlueTask | None = None
    # MNLI has a second eval set and a second test set, from other genres.
    mismatched_eval: Sequence[Row] = ()
    mismatched_test: Iterable[Row] = ()
    off_topic: Sequence[Row] = ()  # The eval file's rows that no label fits. They are not among `eval`.
    has_labels: bool = True  # If false, `train` has the labels' names, and then texts with a stand-in label.
    # The training file's columns, by the names of their options.
    columns: dict[str, str] = dataclasses.field(default_factory=dict)


def read(options: FineTuningOptions, trained: Checkpoint | None) -> ClassifierData:
    files = options.files
    assert isinstance(files, ClassificationFiles)
    schema, data = _read_glue(files, options) if files.task_name else _read_own(files, options, trained)
    new_model = _NEW_MODEL | {"features": ()} if data.train else {}
    return dataclasses.replace(
        data,
        fields=dataclasses.asdict(schema) | new_model | data.fields,
        stratify_by="label" if schema.problem_type == SINGLE_LABEL else None,
    )


def _read_glue(files: ClassificationFiles, options: FineTuningOptions) -> tuple[Schema, ClassifierData]:
    glue = find_task(str(files.task_name))
    where = {
        name: getattr(files, name) for name in ("data_dir", "tfds_data_dir", "xnli_language", "encoding")
    }
    splits = load_glue(glue, **where, **options.splits._asdict())
    return splits.schema, ClassifierData(
        train=splits.train,
        eval=splits.eval.get("", ()),
        test=splits.test.get("", ()),
        mismatched_eval=splits.eval.get("mismatched", ()),
        mismatched_test=splits.test.get("mismatched", ()),
        glue=glue,
        best_metric=glue.metrics[0],
    )


def _read_own(
    files: ClassificationFiles, options: FineTuningOptions, trained: Checkpoint | None
) -> tuple[Schema, ClassifierData]:
    train_file, eval_file, predict_file = options.sources
    reading = fill(TableOptions, vars(files), off_topic_labels=files.off_topic_labels or _OFF_TOPIC)
    known = None if train_file or options.has_only_names else _schema_of(trained, files)
    if (train_file or eval_file) and pairs.is_for_ranking(
        train_file or eval_file, reading, "train" if train_file else "test"
    ):
        refuse(options.explicit, ["feature_columns"], "on queries and their documents")
        # Queries with their documents train a reranker, which is a classifier of pairs with one label.
        schema = Schema(MULTI_LABEL, (negatives.RELEVANT,), pair=True)
        splits = pairs.read_splits(train_file, eval_file, reading, options.holds_out, options.seed)
        train, evaluation = (negatives.for_reranker(split) if split else [] for split in splits)
        test = read_unlabelled_rows(predict_file, reading, schema) if predict_file else ()
        return schema, ClassifierData(train=train, eval=evaluation, test=test)

    if known and trained:
        schema, data = known, ClassifierData(fields={"features": tuple(trained.settings.get("features", ()))})
    elif options.has_only_names:
        schema, data = _read_names(files, options)
        reading = dataclasses.replace(reading, label_names=schema.labels)
    else:
        schema, data = _read_training_file(train_file, reading, options)
        reading = dataclasses.replace(reading, trained_columns=data.columns)
    features = data.fields["features"]
    reading = dataclasses.replace(reading, features=features, feature_columns=names_of(features))
    if eval_file:
        rows = read_labelled_rows(eval_file, reading, schema).rows
        feature_columns.check(features, rows)
        data = _with_eval_rows(data, rows, schema)
    test = read_unlabelled_rows(predict_file, reading, schema) if predict_file else ()
    return schema, dataclasses.replace(data, test=test)


def _read_training_file(
    source: Any, reading: TableOptions, options: FineTuningOptions
) -> tuple[Schema, ClassifierData]:
    schema, train, columns = read_labelled_rows(source, reading)
    evaluation: list[Row] = []
    if options.holds_out:
        texts, labels = [(row.text, row.text_b) for row in train], [row.label for row in train]
        train, evaluation = scoring_split(texts, labels, options.seed).of(train)
    features = feature_columns.describe(train, list(train[0].others or ())) if reading.feature_columns else ()
    if features:
        feature_columns.check(features, evaluation)
        log.info("The model also reads %s.", feature_columns.summary(features))
    return schema, ClassifierData(
        train=train, eval=evaluation, fields={"features": features}, columns=columns
    )


def _read_names(files: ClassificationFiles, options: FineTuningOptions) -> tuple[Schema, ClassifierData]:
    if files.problem_type not in (None, SINGLE_LABEL) or files.text_b_column:
        raise UserError("Names alone make a classifier that gives one label to one text. Add --train_file.")
    rows = names.parse(files.label_names)
    schema = Schema(SINGLE_LABEL, tuple(str(row.label) for row in rows), pair=False)
    log.info(
        "No --train_file: the classifier is made from the names %s.", ", ".join(map(repr, schema.labels))
    )
    source = options.student.unlabelled_file
    if source is not None:
        texts = [record["text"] for record in tables.read_unlabelled(source, files, ["text"])]
        if len(texts) > names.MOST_UNLABELLED:
            log.info(f"{source}: a sample of {names.MOST_UNLABELLED:,} of its {len(texts):,} texts will do.")
            texts = random.Random(options.seed).sample(texts, names.MOST_UNLABELLED)
        rows += [Row(text, None, schema.labels[0], str(source)) for text in texts]
    return schema, ClassifierData(train=rows, fields={"features": ()}, has_labels=False)


def _with_eval_rows(data: ClassifierData, rows: list[Row], schema: Schema) -> ClassifierData:
    labels = set(schema.labels)
    off_topic = [row for row in rows if schema.problem_type == SINGLE_LABEL and row.label not in labels]
    if off_topic:
        log.info(
            "%d eval rows are off-topic. They count only towards the choice of --min_confidence.",
            len(off_topic),
        )
        rows = [row for row in rows if row.label in labels]
        if not rows:
            raise UserError(
                "All eval rows are off-topic. Add rows with labels, as in --eval_file=dev.csv,oos.csv."
            )
    if not data.has_labels:  # A model that had adapted to the eval texts would be flattered by its score.
        scored, count = {text_key(row.text) for row in (*rows, *off_topic)}, len(schema.labels)
        unseen = [row for row in data.train[count:] if text_key(row.text) not in scored]
        if count + len(unseen) < len(data.train):
            left_out = len(data.train) - count - len(unseen)
            log.info(f"Leaving out {left_out:,} unlabelled texts that are also in the eval data.")
        data = dataclasses.replace(data, train=[*data.train[:count], *unseen])
    return dataclasses.replace(data, eval=rows, off_topic=off_topic)


def _schema_of(model: Checkpoint | None, files: ClassificationFiles) -> Schema:
    if not model or model.task != ClassifierSettings.name:
        raise untrained("classifier")
    problem_type = model.settings.get("problem_type", SINGLE_LABEL)
    if files.problem_type not in (None, problem_type):
        raise UserError(f"The model was trained for {problem_type}. Leave out --problem_type.")
    # Other formats than ours don't say whether a model takes pairs.
    pair = model.settings.get("pair", bool(files.text_b_column))
    return Schema(problem_type, with_numbered_labels(model).labels, pair)
