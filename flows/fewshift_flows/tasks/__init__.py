"""The flow's stages as Prefect tasks. Each calls the library and records what it found."""

from fewshift_flows.settings import quieten_libraries

# A Prefect or Dask worker enters here, and not through the command line.
quieten_libraries()
