"""The Prefect flows of fewshift and its command line. Nothing here is a public Python API."""
