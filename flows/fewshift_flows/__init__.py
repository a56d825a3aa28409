"""The Prefect flows of fewshift and its command line. Nothing here is a public Python API."""

from fewshift_flows.quiet import quieten_libraries

# Here, because a Prefect worker enters through the flow and not through the command line.
quieten_libraries()
