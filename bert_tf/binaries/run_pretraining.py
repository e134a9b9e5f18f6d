"""Pretrains on raw text or on records, from nothing or from any checkpoint.

  bert-tf run_pretraining --input_file='corpus/*' --bert_config_file=configs/tiny.json \\
      --vocab_file=vocab.txt --do_train --output_dir=out
"""

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.pretraining import GROUPS, PretrainingOptions

COMMON_FLAGS = (
    "input_file",
    "eval_file",
    "add_words",
    "next_sentence",
    "input_format",
    "text_column",
    "encoding",
    "do_train",
    "do_eval",
    "output_dir",
    "overwrite_output_dir",
    "recipe",
    "init_checkpoint",
    "bert_config_file",
    "vocab_file",
    "max_seq_length",
    "num_train_steps",
    "num_train_epochs",
    "learning_rate",
    "train_batch_size",
    "random_seed",
    "gradient_accumulation_steps",
    "save_checkpoints_steps",
    "precision",
    "xla",
)


def define_flags(define: Define) -> None:
    define.options(*GROUPS, required=["input_file", "output_dir"])
    # Pretraining's recipe chooses other settings than fine-tuning's.
    define.chosen_by_recipe -= {"train_batch_size", "eval_batch_size", "gradient_accumulation_steps"}
    define.chosen_by_recipe -= {"keep_best_model", "early_stopping_patience"}
    define.chosen_by_recipe |= {"optimizer", "weight_decay", "masked_lm_prob", "max_predictions_per_seq"}


def check_flags(flags: Flags) -> PretrainingOptions:
    return PretrainingOptions.parse(given(flags))


def main(flags: Flags) -> None:
    from bert_tf.pretraining.run import pretrain

    pretrain(check_flags(flags))
