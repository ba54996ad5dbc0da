"""Build a steering vector from contrasting prompts, and push a review either way with it.

python examples/steering.py [MODEL]
"""

import sys

import numpy as np

import furca
from furca.steer import Add

GLAD = ["I loved it, wonderful", "What a delight, perfect", "Lovely, a joy", "Great, I am so happy"]
SOUR = ["I hated it, terrible", "What a disaster, awful", "Horrible, a pain", "Bad, I am so angry"]
REVIEW = furca.Raw("We ate at the new restaurant on Friday. The food was")

with furca.load(*sys.argv[1:2]) as model:
    layers = [name for name in model.points if name.endswith(".residual")]
    point = layers[len(layers) * 2 // 3]

    def mean_state(texts: list[str]) -> np.ndarray:
        watch = [furca.Capture(point)]
        runs = model.run(model.start(furca.Raw(t), max_tokens=1, capture=watch) for t in texts)
        return np.mean([run.captures[-1].value for run in runs], axis=0)

    mood = mean_state(GLAD) - mean_state(SOUR)

    with model.start(REVIEW, max_tokens=20, temperature=0).snapshot() as review:
        for strength in (-1, 0, 1):
            steered = review.fork(interventions=[Add(point, strength * mood)]).run()
            print(f"{strength:+}: {steered.text!r}")
