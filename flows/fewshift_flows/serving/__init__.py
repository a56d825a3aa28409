"""A registered model over HTTP."""

from fewshift_flows.serving.app import serve_model

__all__ = ["serve_model"]
