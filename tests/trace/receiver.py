"""An OTLP receiver on loopback, which decodes what it gets with OpenTelemetry's own protocol buffers."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(thing):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in thing.attributes}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.spans, self.resources, self.metrics, self.headers = [], [], [], {}, []
        self.refusing = {}
        """A status by path."""
        self.open = threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.open.set()
        self.shutdown()
        self.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def points(self, name, **labels):
        """The latest of each series that has these values among its attributes."""
        metric = self.metrics[name]
        points = getattr(metric, metric.WhichOneof("data")).data_points
        return [each for each in points if set(labels.values()) <= set(attributes(each).values())]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.open.wait()
        if not (status := server.refusing.get(self.path)):
            self._take(server, body)
        self.send_response(status or 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _take(self, server, body):
        server.bodies.append(body)
        server.headers.append(self.headers)
        if self.path == "/v1/traces":
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.resources.append(attributes(group.resource))
                server.spans += (span for scope in group.scope_spans for span in scope.spans)
        else:
            assert self.path == "/v1/metrics"
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                server.metrics |= {each.name: each for scope in group.scope_metrics for each in scope.metrics}

    def log_message(self, *_):
        pass
