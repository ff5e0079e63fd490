"""Asking a worker, as Prometheus or an orchestrator would."""

import json
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]


def get(url, path):
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def log_of(worker):
    """Every whole line, each of which must be JSON."""
    return [json.loads(line) for line in worker.output().split("\n")[:-1]]


def url_of(worker):
    """The address that a worker logged, once it is ready there."""
    worker.wait_until(lambda: any("url" in line for line in log_of(worker)))
    url = next(line["url"] for line in log_of(worker) if "url" in line)
    worker.wait_until(lambda: get(url, "/readyz")[0] == 200)
    return url


class Scrape:
    def __init__(self, *urls):
        self.text = "".join(get(url, "/metrics")[1] for url in urls)
        self.samples = [s for family in text_string_to_metric_families(self.text) for s in family.samples]

    def by(self, name, *labels):
        """A metric's sums by these labels, less those that are 0."""
        sums = {}
        for sample in self.samples:
            if sample.name == f"echoless_{name}" and sample.value:
                key = tuple(sample.labels[label] for label in labels)
                sums[key] = sums.get(key, 0) + sample.value
        return sums

    def sum(self, name):
        return self.by(name).get((), 0)
