from slurm_hetero.model.holdout import Holdout
from slurm_hetero.store.connection import PREFIX, Connection
from slurm_hetero.store.control import Control


def test_every_replica_gets_the_same_key_and_the_past_shares(redis_url):
    first, second = Control(Connection(redis_url)), Control(Connection(redis_url))
    assert first.holdout(0) == Holdout()
    begun = first.holdout(0.1)
    assert second.holdout(0.1) == begun and len(begun.key) == 32 and begun.key not in repr(begun)
    ended = second.holdout(0)
    assert (ended.key, [each.share for each in ended.periods]) == (begun.key, [0.1, 0])


def test_a_damaged_one_is_begun_anew_and_a_full_redis_keeps_the_last(redis_url):
    control = Control(connection := Connection(redis_url))
    with connection.use() as client:
        client.set(f"{PREFIX}:holdout", "{")
        begun = control.holdout(0.1)
        client.config_set("maxmemory", 1)
        try:
            assert control.holdout(0.2) == begun and begun.share == 0.1
        finally:
            client.config_set("maxmemory", 0)
