"""Every weight in a slot's cost, which is in seconds. A site sets only the policy's fairness_weight.

    cost = move × price × solo × (own + harm - credit) + loss + wait × the seconds until it frees + risk

    own        = 1 + presence × (slowdown - 1)
    harm       = slowdown × (lost + presence × fairness_weight × unfairness)
    unfairness = (1 - least ÷ worst)² + large_slowdown × ln²(worst) + unsure × reach²

`solo` is the job's time alone there, and `presence` the share of that in which it will have such company. `lost` is the
share of their speed that its neighbours lose, added up. `least` and `worst` are among the slowdowns of them all, and
`reach` is the doubt in its own. sharing.py works those out, supply.py the price, losses.py the loss, and score.py the
credit and the risk of passing a free slot up.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Weights:
    caution: float = 0.2  # how far toward the top of its 90% interval a solo time is priced
    slowdown_caution: float = 0.12  # likewise a slowdown
    proof: float = 0.8  # how far toward the top of its 90% interval a device must still beat one that Slurm prefers
    trial: float = 0.2  # a new device is tried within this × ln(the app's jobs) standard deviations of the best one
    unsure: float = 1.2  # in unfairness: of the squared doubt in a slowdown beside another app
    replaced: float = 0.5  # the chance that a neighbour who leaves is followed by one like it
    large_slowdown: float = 0.2  # in unfairness: of the squared log of the worst slowdown
    speed_up: float = 0.7  # in unfairness: an uneven gain counts for less than an uneven loss
    empty_node: float = 0.85  # the credit for leaving an empty node to a later job, once nearly all are in use
    next_job: float = 0.15  # the credit for taking a slot, as a share of what an unknown job would have lost in it
    scarcity: float = 1.0  # what a full device's price rises by, for a job of the usual width
    shared_scarcity: float = 2.0  # likewise for GPUs in shares, which are all in use long before they are full
    confined: float = 2.0  # for each job that waits for that device alone, as more will queue behind it
    move: float = 1.1  # a move is final, so it must win by this factor
    wait: float = 2.0  # a second of waiting, in which a slot that was passed over may stand idle
    wait_caution: float = 0.03  # how far toward its longest a wait is priced
    most_wait_doubt: float = 9000.0  # the seconds beyond the expected wait that its longest is cut to
    overrun: float = 0.05  # the chance that an awaited job outlasts its 90% interval
    noticed: float = 0.03  # a smaller slowdown is no reason to take an empty node
    obvious: float = 0.2  # a larger one is a reason, however much in doubt
    usual_overrun: float = 0.2  # a device is barred if the added chance of a timeout, times its slowness, is above this
    least_overrun: float = 0.02  # but never for a smaller chance than this
    most_overrun: float = 0.5  # and always for a greater one
    long_wait: float = 7200.0  # while jobs wait so long, twice the risk is taken on a device that is twice as slow
    lost_job: float = 3600.0  # the seconds that a lost job costs its owner, beside the time that it ran
    length: float = 0.5  # in a matching, gains are divided by this power of a job's length: a slot is used again


WEIGHTS = Weights()
