import logging
import queue

from slurm_hetero.model.policy import NodePolicy, Policy
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import Event
from slurm_hetero.service import store_reader
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.control import Control
from slurm_hetero.store.live import LiveStore


def test_every_sample_is_read_in_each_round_and_only_a_few_are_held_at_once(redis_url, monkeypatch):
    monkeypatch.setattr(store_reader, "_SAMPLES_A_READ", 2)
    live, posted = LiveStore(connection := Connection(redis_url)), queue.Queue()
    for node in (nodes := list("abcde")):
        live.publish(node, NodeSample(), NodePolicy(), 600)
    reader = store_reader.StoreReader(live, Control(connection), Policy(), Outage(logging.getLogger()), posted.put)
    readings = (item for item in iter(lambda: posted.get(timeout=60), None) if not isinstance(item, Event))
    reader.watch(nodes)
    reader.switch(on=True)
    for _ in range(2):
        reads = [[node for event in next(readings) for node in event.samples] for _ in range(3)]
        assert reads == [["a", "b"], ["c", "d"], ["e"]]
        reader.read_samples()
    reader.switch(on=False)
