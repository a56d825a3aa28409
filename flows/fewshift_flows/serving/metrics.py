"""What a server counts for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fewshift_flows.serving.follower import Follower
from fewshift_flows.serving.request_log import RequestLog
from fewshift_flows.serving.scoring import Reply

# From one row of a small model to the largest body.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class ServerMetrics:
    """One server's metrics, in a ``registry`` of their own."""

    def __init__(self, follower: Follower, log: RequestLog | None) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict = {"namespace": "fewshift", "registry": self.registry}
        self._requests = Counter("requests", "Scoring requests.", ["status"], **ours)
        self._seconds = Histogram("request_seconds", "Time to answer.", buckets=_SECONDS, **ours)
        self._rows = Counter("predictions", "Rows answered.", ["version", "prediction"], **ours)
        self._warned = Counter("warned_requests", "Answers with a warning.", ["version"], **ours)
        Gauge("model_version", "The loaded version, or 0.", ["name"], **ours).labels(
            follower.name
        ).set_function(lambda: follower.loaded.version if follower.loaded else 0)
        Gauge("problem", "1 while /health names a problem.", **ours).set_function(
            lambda: bool(follower.problem or (log and log.problem))
        )
        Gauge("unlogged_rows", "Rows that the request log has lost.", **ours).set_function(
            lambda: log.lost_rows if log else 0
        )

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def count_reply(self, version: int, reply: Reply) -> None:
        for prediction, rows in reply.predictions.items():
            self._rows.labels(version, prediction).inc(rows)
        self._warned.labels(version).inc(bool(reply.warnings))
