"""Running work on Dask. Dask is an optional extra, so it is imported only when it is used."""

from fewshift_flows.cluster.connecting import LOCAL, connect, cores, require_dask
from fewshift_flows.cluster.parcel import Parcel
from fewshift_flows.cluster.spreading import spread

__all__ = ["LOCAL", "Parcel", "connect", "cores", "require_dask", "spread"]
