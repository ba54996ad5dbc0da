"""Backtracking: whenever the model writes a banned word, undo that token and draw again.

python examples/backtrack.py [MODEL]
"""

import math
import re
import sys

import furca

QUESTION = "Describe the sea in one sentence."
BANNED = re.compile("water|ocean", re.IGNORECASE)

with furca.load(*sys.argv[1:2]) as model:
    generation = model.start(QUESTION, max_tokens=48, temperature=0)
    while not generation.finish_reason:
        with generation.snapshot() as before:
            refused = {}
            generation.step()
            while BANNED.search(generation.text):
                print(f"Undone: {generation.text!r}")
                refused[generation.tokens[-1]] = -math.inf
                generation.restore(before)
                generation.update(logit_bias=refused)
                generation.step()
            generation.update(logit_bias={})
    print("Answer:", generation.text)
