"""The same as `bert-tf convert_checkpoint`."""

import sys

from bert_tf.binaries import cli, convert_checkpoint

if __name__ == "__main__":
    sys.exit(cli.run_module(convert_checkpoint, sys.argv[1:]))
