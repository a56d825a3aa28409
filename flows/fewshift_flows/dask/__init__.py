"""Running work on Dask. Dask is an optional extra, so it is imported only when it is used."""

from fewshift_flows.dask.connecting import LOCAL, connect, cores, require_dask
from fewshift_flows.dask.parts import on_dask, over_parts
from fewshift_flows.dask.payload import Payload
from fewshift_flows.dask.spreading import spread

__all__ = [
    "LOCAL",
    "Payload",
    "connect",
    "cores",
    "on_dask",
    "over_parts",
    "require_dask",
    "spread",
]
