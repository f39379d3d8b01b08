"""A real Prometheus on this machine, which scrapes an agent in the guest through the serial port."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from node import Agent
from support import ROOT, Processes, Prometheus


@contextmanager
def scraped_every_15_seconds(processes: Processes, agent: Agent) -> Iterator[Prometheus]:
    class Relay(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = agent.text().encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        rules = [ROOT / "dashboards/alerts.yaml"]
        prometheus = Prometheus(
            processes, [relay.server_port], rules, scrape_interval="15s", scrape_timeout="15s"
        )
        try:
            yield prometheus
        finally:
            prometheus.process.kill()
            relay.shutdown()
