"""Every option, declared once as a dataclass field. Nothing here imports TensorFlow, so mistakes show at once."""
