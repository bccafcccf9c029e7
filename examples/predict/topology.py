"""Serves a scikit-learn model as the DRPC function `predict`."""

import json
from typing import Any

from sklearn.datasets import load_iris  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

from pyshell import BatchingBolt, Bolt, Context, Topology, Tuple


class Parse(Bolt):
    """Answers a bad call itself, so that it cannot fail the batch that it would have joined."""

    outputs = ["sizes", "return-info"]

    def process(self, tup: Tuple) -> None:
        try:
            sizes = [float(word) for word in tup["args"].split(",")]
        except ValueError:
            sizes = []
        if len(sizes) == 4 and all(0 <= size < 100 for size in sizes):
            self.emit([sizes, tup["return-info"]])
        else:
            self.reply(tup, json.dumps({"error": "Give four sizes in cm, as in 5.1,3.5,1.4,0.2"}))


class Predict(BatchingBolt):
    batch_size = 64
    secs_between_batches = 0.002

    def initialize(self, conf: dict[str, Any], context: Context) -> None:
        iris = load_iris()
        self.model = LogisticRegression(max_iter=500).fit(iris.data, iris.target_names[iris.target])

    def process_batch(self, key: None, tups: list[Tuple]) -> None:
        chances = self.model.predict_proba([tup["sizes"] for tup in tups])
        for tup, row in zip(tups, chances, strict=True):
            answer = {"species": self.model.classes_[row.argmax()], "chance": round(row.max(), 2)}
            self.reply(tup, json.dumps(answer))


topology = Topology("predict")
parse = topology.bolt("parse", Parse(), inputs=topology.function("predict").shuffle())
topology.bolt("predict", Predict(), inputs=parse.shuffle())
