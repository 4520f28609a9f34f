"""Log loss on scikit-learn's small tables, in five stratified folds, beside two rivals."""

import time
from typing import Any

from catboost import CatBoostClassifier
from common import Results, mean_and_error, parser
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from proxygp import Classifier

SEED = 10


def methods(seed: int) -> dict[str, Any]:
    quiet = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    logistic = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    return {
        "proxygp": Classifier(seed=seed),
        "catboost": CatBoostClassifier(random_seed=seed, **quiet),
        "logistic": make_pipeline(StandardScaler(), logistic),
    }


def main() -> None:
    results = Results(parser(__doc__, "classification").parse_args().output)
    for name in ("breast_cancer", "wine", "digits"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        folds = StratifiedKFold(5, shuffle=True, random_state=SEED).split(x, y)
        for fold, (train, test) in enumerate(folds):
            for method, model in methods(SEED + fold).items():
                key = {"set": name, "fold": fold, "method": method}
                if results.has(**key):
                    continue
                started = time.process_time()
                with threadpool_limits(1):
                    chances = model.fit(x[train], y[train]).predict_proba(x[test])
                seconds = time.process_time() - started
                loss, right = log_loss(y[test], chances), accuracy_score(y[test], chances.argmax(1))
                results.add(key | {"log_loss": loss, "accuracy": right, "seconds": seconds})
    groups = results.table().drop(columns="fold").groupby(["set", "method"], sort=False)
    print(groups.agg(mean_and_error).to_string())


if __name__ == "__main__":
    main()
