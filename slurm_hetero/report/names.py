"""Users by name. Only those who may read the store can make a report, and it holds every user's jobs in any case."""

import functools
import pwd


@functools.cache
def user_name(user: int) -> str:
    """Its uid, if this host does not know it."""
    try:
        return pwd.getpwuid(user).pw_name
    except (KeyError, OverflowError):
        return str(user)


def app_name(app: str) -> str:
    """`alice/solver` for `1000/solver`."""
    owner, slash, name = app.partition("/")
    return f"{user_name(int(owner))}/{name}" if slash and owner.isdecimal() else app
