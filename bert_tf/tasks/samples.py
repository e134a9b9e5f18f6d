"""Texts for the tasks' sample requests. None repeats, so no two answers tie and leave rounding to choose."""

STORY = (
    "In 1843 Ada Lovelace published her notes on Charles Babbage's engine in London. The last of them "
    "shows, step by step, how such a machine could work out Bernoulli numbers; it was never built, "
    "and a century passed before anyone ran a program like hers."
)
TEXTS = ["The café in Zürich was [MASK], and cheap! 🙂", STORY, ""]
SECOND_TEXTS = ["We liked it.", "She wrote about a machine.", "Nothing came before."]
CONTEXTS = [STORY, "The baker rang twice.", ""]
