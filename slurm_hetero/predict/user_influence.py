"""Bounds what one user's word does to the model that all users share. A user can print any count.

A user is heard only on their own apps, has at most a third of the apps that are heard, and is not believed beyond what
others have seen. Where nobody else has any runs, there is nobody to harm.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from slurm_hetero.predict.evidence import Ratio, is_own

_Key = tuple[int | None, str]  # on whose word, and the app
_FEWEST_APPS, _OF_THE_OTHERS = 3, 0.5
_BELIEVED_SLOWDOWNS, _BELIEVED_RATIO = (math.log(0.9), math.log(2)), math.log(8)  # whatever others have seen


def bounded(ratios: Sequence[Ratio]) -> list[Ratio]:
    counts = Counter((each.owner, each.app) for each in ratios if each.owner is None or is_own(each.owner, each.app))
    heard = set(_within_share([key for key, _ in counts.most_common()]))
    ratios = [each for each in ratios if (each.owner, each.app) in heard]
    # One wall time says too little to widen the range.
    seen = [(_user_of(each.app), each.log_slowdown) for each in ratios if each.unanchored < 0 and each.weight > 0.3]
    lows = _among_others((user, -value) for user, value in seen)
    highs, groups = _among_others(seen), defaultdict[int, list[float]](list)
    for each in ratios:
        groups[each.unanchored].append(each.log_slowdown)
    middles = {group: statistics.median(values) for group, values in groups.items() if group >= 0}
    users = {_user_of(app) for _, app in heard}

    def believed(ratio: Ratio) -> Ratio:
        if ratio.owner is None or len(users) < 2:
            return ratio
        user = _user_of(ratio.app)
        low, high = min(_BELIEVED_SLOWDOWNS[0], -lows(user)), max(_BELIEVED_SLOWDOWNS[1], highs(user))
        if ratio.unanchored >= 0:
            low, high = (middles[ratio.unanchored] + side * (high - low) / 2 for side in (-1, 1))
        return ratio._replace(log_slowdown=max(low, min(high, ratio.log_slowdown)))

    return list(map(believed, ratios))


def apps_heard(spans: Mapping[_Key, float]) -> list[_Key]:
    """Those that say how devices compare in general. Each comes with the log of its slowest time over its fastest."""
    widest = _among_others((_user_of(app), span) for (_, app), span in spans.items())
    is_alone = len({_user_of(app) for _, app in spans}) < 2
    keys = [
        (owner, app)
        for (owner, app), span in spans.items()
        if owner is None or is_alone or span <= max(_BELIEVED_RATIO, widest(_user_of(app)))
    ]
    return _within_share(keys)


def _user_of(app: str) -> str:
    """Empty for an app that all share."""
    user, slash, _ = app.partition("/")
    return user if slash else ""


def _within_share(keys: Sequence[_Key]) -> list[_Key]:
    """The first of each user's."""
    apps, taken, heard = Counter(map(_user_of, {app for _, app in keys})), Counter[int](), []
    for owner, app in keys:
        if owner is not None and (others := apps.total() - apps[_user_of(app)]):
            taken[owner] += 1
            if taken[owner] > max(_FEWEST_APPS, _OF_THE_OTHERS * others):
                continue
        heard.append((owner, app))
    return heard


def _among_others(values: Iterable[tuple[str, float]]) -> Callable[[str], float]:
    """For a user, the greatest value that is not theirs."""
    greatest: dict[str, float] = {}
    for user, value in values:
        greatest[user] = max(value, greatest.get(user, value))
    leaders = sorted(greatest.items(), key=lambda each: -each[1])[:2]
    return lambda user: next((value for other, value in leaders if other != user), -math.inf)
