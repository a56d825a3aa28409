"""The same features by DuckDB and by Featuretools. Run it with a Python that has both.

Its arguments are the peer's name and a folder with rows.parquet, events.parquet and features.json.
It writes the features to peer.parquet, and prints its CPU seconds and peak gigabytes.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import pandas as pd


def by_duckdb(folder: Path, features: list[dict]) -> pd.DataFrame:
    """One range join and one GROUP BY, on one thread. Last values are the plain ones, without ties."""
    import duckdb

    def term(feature: dict) -> str:
        value, window = feature["column"] and f"e.{feature['column']}", feature["window"]
        if feature["level"] is not None:
            value = f"({value} = '{feature['level']}')::double"
        within = f"filter (e.t >= r.t - to_seconds({window}))"
        total = f"sum({value}) {within}" if value else f"count(e.t) {within}"
        return {
            "count": total,
            "sum": f"coalesce({total}, 0)",
            "rate": f"{total} / {window}",
            "mean": f"avg({value}) {within}",
            "max": f"max({value}) {within}",
            "last": f"arg_max({value}, e.t)",
            "last5": f"list_avg(arg_max({value}, e.t, 5))",
            "since_last": "epoch(r.t - max(e.t))",
            "since_first": f"epoch(r.t - min(e.t) {within})",
        }[feature["statistic"]]

    terms = ", ".join(f'{term(feature)} as "{feature["name"]}"' for feature in features)
    horizon = max(feature["window"] for feature in features)
    query = f"""
        select r.id, {terms} from '{folder}/rows.parquet' r left join '{folder}/events.parquet' e
        on e.k = r.k and e.t < r.t and e.t >= r.t - to_seconds({horizon})
        group by r.id, r.t order by r.id
    """
    return duckdb.connect(config={"threads": 1, "temp_directory": str(folder)}).sql(query).df()


def by_featuretools(folder: Path, features: list[dict]) -> pd.DataFrame:
    """Its count, sum, mean and maximum, in one call for each window."""
    import featuretools

    warnings.simplefilter("ignore")  # it repeats a few for each row
    rows, events = (pd.read_parquet(folder / f"{name}.parquet") for name in ("rows", "events"))
    tables = featuretools.EntitySet()
    tables.add_dataframe(events, "events", index="number", make_index=True, time_index="t")
    tables.normalize_dataframe("events", "keys", "k", make_time_index=False)
    found = [
        featuretools.dfs(
            entityset=tables,
            target_dataframe_name="keys",
            cutoff_time=rows[["k", "t"]].rename(columns={"t": "time"}),
            training_window=f"{window:.0f} seconds",
            include_cutoff_time=False,
            agg_primitives=["count", "sum", "mean", "max"],
            trans_primitives=[],
        )[0].add_suffix(f" {window}")
        for window in sorted({feature["window"] for feature in features})
    ]
    return pd.concat([part.reset_index(drop=True) for part in found], axis=1)


if __name__ == "__main__":
    peer, folder = (
        {"duckdb": by_duckdb, "featuretools": by_featuretools}[sys.argv[1]],
        Path(sys.argv[2]),
    )
    __import__(sys.argv[1])
    start = time.process_time()
    table = peer(folder, json.loads((folder / "features.json").read_text()))
    seconds = time.process_time() - start
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    table.to_parquet(folder / "peer.parquet")
    print(json.dumps([seconds, peak, table.shape[1] - ("id" in table)]))
