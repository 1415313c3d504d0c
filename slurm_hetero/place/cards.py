"""Which of a node's GPUs Slurm gives a job. A GPU is held whole or in shares, never both at once."""

from collections.abc import Iterable, Sequence

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Gres, Resources

Held = tuple[Gres | None, tuple[int, ...]]  # a job's accelerator, and the cards that it is on


def pick(node: Node, held: Iterable[Held], wanted: Gres | None) -> tuple[int, ...] | None:
    """None if it does not fit. Empty where the choice makes no difference."""
    if wanted is not None and node.one_device:
        return (0,)
    if wanted is None or not node.cards or wanted.name not in ("gpu", *SHARE_NAMES):
        return ()
    left = _shares_left(node, held)
    alike = [index for index, card in enumerate(node.cards) if wanted.model in (None, card.model)]
    if wanted.name == "gpu":
        unused = [index for index in alike if left[index] == node.cards[index].shares]
        return tuple(unused[: wanted.count]) if len(unused) >= wanted.count else None
    fitting = [index for index in alike if left[index] >= wanted.count]
    if node.spreads_shares:
        fitting.sort(key=lambda index: -left[index] / node.cards[index].shares)
    return (fitting[0],) if fitting else None


def room_on_cards(node: Node, free: Resources, held: Iterable[Held]) -> Resources:
    """What one more job can get: Slurm's count of free GPUs includes those with shares in use."""
    if not node.cards:
        return free
    left = _shares_left(node, held)

    def usable(gres: Gres) -> int:
        alike = [(card, rest) for card, rest in zip(node.cards, left, strict=True) if gres.model in (None, card.model)]
        if gres.name in SHARE_NAMES:
            return max([0, *(rest for _, rest in alike)])
        return min(gres.count, sum(rest == card.shares for card, rest in alike)) if gres.name == "gpu" else gres.count

    return free._replace(gres=tuple(gres._replace(count=usable(gres)) for gres in free.gres))


def deal(node: Node, wanted: Sequence[Gres | None], known: Sequence[tuple[int, ...] | None]) -> list[tuple[int, ...]]:
    """The cards of a node's running jobs, oldest first. Where they are not known, as Slurm would have picked them."""
    cards, whole = list(known), list(node.whole_cards)
    for index, gres in enumerate(wanted):
        if gres and gres.name == "gpu" and node.cards:
            alike = [card for card in whole if gres.model in (None, node.cards[card].model)]
            cards[index] = cards[index] or tuple(alike[: gres.count]) or None
            whole = [card for card in whole if card not in (cards[index] or ())]
    for index, gres in enumerate(wanted):
        if cards[index] is None:
            cards[index] = pick(node, zip(wanted, (each or () for each in cards), strict=True), gres)
    return [each or () for each in cards]


def _shares_left(node: Node, held: Iterable[Held]) -> list[int]:
    """-1 for a card that is held whole."""
    left = [card.shares for card in node.cards]
    for gres, cards in held:
        for index in cards:
            if gres and index < len(left):
                left[index] = -1 if gres.name == "gpu" else left[index] - -(-gres.count // len(cards))
    return left
