"""The classifier types and the football table that the tree tests share."""

import pandas as pd

from iadgpu.tree import C45Classifier, CARTClassifier, ID3Classifier

CLASSIFIERS = [ID3Classifier, C45Classifier, CARTClassifier]
FOOTBALL = pd.DataFrame(
    [
        row.split()
        for row in [
            "higher home playing yes loss",
            "higher home playing no win",
            "higher home absent no win",
            "lower home absent no win",
            "lower away absent no loss",
            "lower home absent yes win",
            "higher away playing yes loss",
        ]
    ],
    columns=["Opponent", "Venue", "Leaders", "Rain", "Result"],
)
GAMES, RESULTS = FOOTBALL.iloc[:, :4], FOOTBALL["Result"]
