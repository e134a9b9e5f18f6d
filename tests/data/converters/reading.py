"""What a classifier and a tagger get from a file."""

from seqeval.metrics.sequence_labeling import get_entities

from bert_tf.data import columns
from bert_tf.data.tables import open_table
from bert_tf.options.data import TableOptions
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging.data import read_tagged


def labelled(path, **flags):
    """Each text with the cell of its label."""
    options = TableOptions(**flags)
    table = open_table(str(path), options, columns.expected_names(options), labelled=True)
    [text_at] = columns.find_texts(table, options, None)
    [label_at] = columns.find_labels(table, options, [text_at])
    return [(cells[text_at], cells[label_at]) for _, cells in table.rows()]


def entities(path, **flags):
    """For each sentence, its entities as "TYPE: words"."""
    sentences = [each for document in read_tagged(str(path), TagOptions(**flags)) for each in document]
    return [
        [
            f"{kind}: {' '.join(each.words[first : last + 1])}"
            for kind, first, last in get_entities(list(each.tags))
        ]
        for each in sentences
    ]
