"""The models as Keras 3 layers. Nothing here reads or writes a file.

Start with `model.py`, which a task calls, and `encoder.py`. Each architecture has a folder, which `registry.py` lists.
"""
