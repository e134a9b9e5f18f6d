"""Replacing several files of a folder in one step, so that a kill leaves all the old ones or all the new.

The folder itself cannot be renamed, as it may hold other files or be the working directory. So each name
briefly becomes a symbolic link through one shared link, which a single rename turns from `old` to `new`:

    config.json -> .bert_tf_swap/current/config.json
    .bert_tf_swap/current -> old, and then -> new

Every program that reads the folder sees one whole set of files throughout.
"""

import os
from collections.abc import Collection

from bert_tf import files

FOLDER = ".bert_tf_swap"


def begin(folder: str) -> str:
    """Returns an empty folder, in which to write the new files."""
    finish(folder)
    new = os.path.join(folder, FOLDER, "new")
    files.gfile.makedirs(new)
    return new


def commit(folder: str, old_names: Collection[str], key_file: str) -> None:
    """Replaces the files `old_names` with the new ones. Nothing reads the set without its `key_file`."""
    work = os.path.join(folder, FOLDER)
    new_names = files.names_under(os.path.join(work, "new"))
    if key_file in old_names and files.is_local(folder) and _link_old_files(folder, old_names):
        for name in sorted({*old_names, *new_names}):
            path = os.path.join(folder, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            target = os.path.relpath(os.path.join(work, "current", name), os.path.dirname(path))
            _point(path, target, work)
        _point(os.path.join(work, "current"), "new", work)
        return

    # There is no old set, or there are no links, as in a bucket. The folder has no set until the last rename.
    for name in sorted(old_names, key=lambda name: name != key_file):
        files.remove(os.path.join(folder, name))
    for name in sorted(new_names, key=lambda name: name == key_file):
        path = os.path.join(folder, name)
        files.gfile.makedirs(os.path.dirname(path))
        files.gfile.rename(os.path.join(work, "new", name), path, overwrite=True)


def finish(folder: str) -> None:
    """Turns the links back into ordinary files, wherever a swap has stopped."""
    work = os.path.join(folder, FOLDER)
    if files.is_local(folder):
        names = files.names_under(os.path.join(work, "old")) + files.names_under(os.path.join(work, "new"))
        for name in names:
            path, current = os.path.join(folder, name), os.path.join(work, "current", name)
            if not os.path.islink(path) or os.path.realpath(path) != os.path.realpath(current):
                continue
            if os.path.exists(current):
                os.replace(current, path)
            else:  # Only the other set has this file.
                os.remove(path)
                if not os.listdir(os.path.dirname(path)):
                    os.rmdir(os.path.dirname(path))
    files.remove(work)


def _link_old_files(folder: str, names: Collection[str]) -> bool:
    """Gives the old files second names under `current`. Returns False on a file system without links."""
    work = os.path.join(folder, FOLDER)
    try:
        for name in names:
            second_name = os.path.join(work, "old", name)
            os.makedirs(os.path.dirname(second_name), exist_ok=True)
            os.link(os.path.realpath(os.path.join(folder, name)), second_name)
        os.symlink("old", os.path.join(work, "current"))
    except OSError:
        return False
    return True


def _point(path: str, target: str, work: str) -> None:
    """Makes `path` a link to `target`, with no moment in which it is missing."""
    link = os.path.join(work, "link")
    os.symlink(target, link)
    os.replace(link, path)
