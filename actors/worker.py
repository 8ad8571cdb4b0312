"""A worker: a rollout that streams to the learner."""

import time
from contextlib import closing, suppress

from rollcast.actors.client import StreamClient, StreamEnded
from rollcast.actors.rollout import Rollout
from rollcast.errors import BadData, RunFailed
from rollcast.plan import Plan
from rollcast.protos.channel import Endpoint


class Worker:
    def __init__(self, plan: Plan, serial: int) -> None:
        self.serial = serial
        self.rollout = Rollout(plan, serial)

    def run(self, endpoint: Endpoint) -> None:
        """Returns when the stream ends."""
        with closing(StreamClient(endpoint, self.serial)) as client, suppress(StreamEnded):
            try:
                while True:
                    started = time.monotonic()
                    orders = client.orders()
                    waited = time.monotonic() - started
                    client.send(self.rollout.collect(orders)._replace(waited_seconds=waited))
            except BadData as error:
                raise RunFailed(f"Worker {self.serial}'s data was refused: {error}.") from None

    def close(self) -> None:
        self.rollout.close()
