"""Compile the default model's loops into Numba's cache, so that no first run waits for that.

After an install: ``python -m fewshift_flows.warm_up``.
"""

import numpy as np
import pandas as pd

from fewshift import FewShiftClassifier


def main() -> None:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(240, 4))).add_prefix("x")
    labels = rows["x0"] + rng.normal(size=len(rows)) > 0
    source, target = rows.index < 120, rows.index >= 120
    few = labels[target].where(rows.index[target] < 160)
    FewShiftClassifier().fit(rows[source], labels[source], rows[target] + 1, few).predict(rows)


if __name__ == "__main__":
    main()
