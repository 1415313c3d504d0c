"""Keeps the service's records within a number of bytes. The oldest go first, and the most trusted go last."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from slurm_hetero.model.trust import Trust, surplus
from slurm_hetero.store.connection import PREFIX, Connection

# Streams, in the order in which they give way, and the share of the limit that each may keep.
_SHARES = {"details": 0.4, "summaries": 0.25, "runs": 0.3, "traits": 0.05}
_PRUNED_TO = 0.9

# Adds up one page of a stream by trust, as `trust_of` tells it, and deletes entries until so many bytes of each kind
# are freed. An entry of `details` stands for keys, which go with it unless they have been written again since.
_SWEEP = """
local page = redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', 500)
local to_free, kept, freed = {tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])}, {0, 0, 0}, {0, 0, 0}
local now = redis.call('TIME')[1] * 1000
for _, entry in ipairs(page) do
    local fields, bytes, kind = {}, 32, 1
    for i = 1, #entry[2], 2 do
        fields[entry[2][i]], bytes = entry[2][i + 1], bytes + #entry[2][i + 1]
    end
    local function has(text) return string.find(fields.json or '', text, 1, true) end
    if ARGV[2] == 'runs' and has('"source":"profile"') then
        kind = has('"owner":') and 2 or 3
    elseif ARGV[2] == 'runs' and (fields.imported or not has('"source":"')) then
        kind = 3
    end
    bytes = bytes + (tonumber(fields.bytes) or 0)
    if freed[kind] < to_free[kind] then
        redis.call('XDEL', KEYS[1], entry[1])
        local ttl = string.match(entry[1], '%d+') + (tonumber(fields.seconds) or 0) * 1000 - now
        for key in string.gmatch(fields.keys or '', '[^\\n]+') do
            if redis.call('PTTL', key) <= ttl + 1000 then redis.call('DEL', key) end
        end
        freed[kind] = freed[kind] + bytes
    else
        kept[kind] = kept[kind] + bytes
    end
end
return {#page == 500 and page[#page][1] or '', kept, freed}
"""


class StoreSize(NamedTuple):
    by_stream: Mapping[str, int]
    limit: int


def prune(connection: Connection, limit: int) -> StoreSize:
    held = {stream: _sweep(connection, stream, {}) for stream in _SHARES}
    total = sum(each.total() for each in held.values())
    over = total - int(_PRUNED_TO * limit) if total > limit else 0
    for stream, share in _SHARES.items():
        size = held[stream].total()
        if (going := min(over, size - int(_PRUNED_TO * share * limit))) > 0:
            held[stream] = _sweep(connection, stream, surplus(held[stream], size - going))
            over -= size - held[stream].total()
    return StoreSize({stream: each.total() for stream, each in held.items()}, limit)


def _sweep(connection: Connection, stream: str, to_free: Mapping[Trust, int]) -> Counter[Trust]:
    """Returns the bytes that are left."""
    left, still, start = Counter[Trust](), Counter(to_free), "-"
    while start != "(":
        with connection.use() as client:
            last, kept, freed = client.eval(
                _SWEEP, 1, f"{PREFIX}:{stream}", start, stream, *(still[each] for each in Trust)
            )
        left.update(dict(zip(Trust, kept, strict=True)))
        still.subtract(dict(zip(Trust, freed, strict=True)))
        start = f"({last.decode()}"
    return left
