"""`fewshift serve` on the gas model, beside stock MLflow serving plain LightGBM."""

import gzip
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from benchmarks.commands import FEWSHIFT, background, fewshift
from benchmarks.measure import seconds
from benchmarks.protocols import DATA, load
from lightgbm import LGBMClassifier

from fewshift_flows.deploy.servers import free_port
from fewshift_flows.serving.protocol import CSV, JSON
from fewshift_flows.settings import HOST

LARGE_BYTES = 190_000_000


def save_stock_model(folder: Path) -> None:
    import mlflow.lightgbm

    X, y = load("shift/gas/batch1")
    model = LGBMClassifier(class_weight="balanced", verbose=-1, n_jobs=1).fit(X, y)
    # Without a signature, which would only slow the peer down.
    mlflow.lightgbm.save_model(model.booster_, str(folder), pip_requirements=["lightgbm"])


def as_json(rows: pd.DataFrame) -> bytes:
    return json.dumps({"dataframe_split": rows.to_dict("split", index=False)}).encode()


def post(
    client: httpx.Client, body: bytes | Iterator[bytes], media_type: str = JSON
) -> httpx.Response:
    return client.post("/invocations", content=body, headers={"Content-Type": media_type})


def milliseconds(port: int, rows: pd.DataFrame, repeats: int) -> float:
    body = as_json(rows)
    times = []
    with httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60) as client:
        for _ in range(600):
            with suppress(httpx.ConnectError):
                client.get("/ping").raise_for_status()
                break
            time.sleep(0.2)
        for _ in range(repeats):
            start = time.perf_counter()
            post(client, body).raise_for_status()
            times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def cpu_seconds(server: psutil.Process) -> float:
    return sum(sum(p.cpu_times()[:2]) for p in (server, *server.children(recursive=True)))


def large_bodies(rows: pd.DataFrame) -> dict[str, tuple[bytes, str]]:
    """Repeat the rows to 190 MB of JSON and of CSV, and to a gzip of 400 MB of CSV."""
    header, _, lines = rows.to_csv(index=False).encode().partition(b"\n")
    start, _, cells = as_json(rows).removesuffix(b"]}}").partition(b'"data": [')
    many_cells = b",".join([cells] * (LARGE_BYTES // len(cells)))
    packed = gzip.compress(lines.splitlines(keepends=True)[0] * 1000)
    return {
        "190 MB of JSON": (start + b'"data": [' + many_cells + b"]}}", JSON),
        "190 MB of CSV": (header + b"\n" + lines * (LARGE_BYTES // len(lines)), CSV),
        "gzip of 400 MB": (
            gzip.compress(header + b"\n") + packed * (400_000_000 // len(gzip.decompress(packed))),
            CSV,
        ),
    }


def during(port: int, row: pd.DataFrame, body: bytes, media_type: str) -> dict[str, float]:
    """Time one request, and the slowest health check and one-row request beside it."""
    address, small = f"http://{HOST}:{port}", as_json(row)
    with (
        httpx.Client(base_url=address, timeout=600) as large_client,
        httpx.Client(base_url=address, timeout=600) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        began = time.perf_counter()
        # In blocks: copying it whole would stall this process's own timed requests.
        blocks = (body[start : start + 2**18] for start in range(0, len(body), 2**18))
        large = pool.submit(post, large_client, blocks, media_type)

        def slowest(call: Callable[[], httpx.Response]) -> float:
            waits = []
            while not waits or not large.done():
                waits.append(seconds(lambda: call().raise_for_status(), repeats=1))
                time.sleep(0.05)
            return max(waits)

        health = pool.submit(slowest, lambda: client.get("/health"))
        one_row = slowest(lambda: post(client, small))
        return {
            "status": large.result().status_code,
            "the request": time.perf_counter() - began,
            "slowest /health": health.result(),
            "slowest single row": one_row,
        }


def run(folder: Path) -> dict[str, pd.DataFrame]:
    target = load("shift/gas/batch2")[0]
    ports = {"fewshift": free_port(), "MLflow + LightGBM": free_port()}
    with tempfile.TemporaryDirectory() as scratch:
        here = Path(scratch)
        target.to_parquet(here / "target.parquet")
        flags = ["--source", DATA / "shift/gas/batch1.parquet", "--target", "target.parquet"]
        fewshift(here, "train", *flags, "--label", "label", "--name", "gas")
        save_stock_model(here / "stock")
        ours = [FEWSHIFT, "serve", "gas", "--port", str(ports["fewshift"])]
        stock = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", "stock"]
        stock += [
            "--env-manager",
            "local",
            "--host",
            HOST,
            "--port",
            str(ports["MLflow + LightGBM"]),
        ]
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
        with background(ours, here) as one, background(stock, here, env=os.environ | path) as other:
            figures: dict[str, dict[str, float]] = {name: {} for name in ports}
            for (name, port), server in zip(ports.items(), (one, other), strict=True):
                milliseconds(port, target[:1], 5)
                for rows, n in ((1, 300), (1000, 40)):
                    sample, before = target.sample(rows, random_state=0), cpu_seconds(server)
                    figures[name][f"{rows:,} rows, median"] = milliseconds(port, sample, n)
                    figures[name][f"{rows:,} rows, CPU"] = 1000 * (cpu_seconds(server) - before) / n
            table = pd.DataFrame(figures)
            loads = {
                f"{server}: {kind}": during(port, target[:1], *request)
                for kind, request in large_bodies(target).items()
                for server, port in ports.items()
                if server == "fewshift" or not kind.startswith("gzip")
            }
    table["ratio"] = table["fewshift"] / table["MLflow + LightGBM"]
    return {
        "Milliseconds for a JSON request": table,
        "Seconds during one large request": pd.DataFrame(loads).T,
    }
