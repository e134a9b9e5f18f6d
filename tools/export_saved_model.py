"""The same as `bert-tf export_saved_model`."""

import sys

from bert_tf.binaries import cli, export_saved_model

if __name__ == "__main__":
    sys.exit(cli.run_module(export_saved_model, sys.argv[1:]))
