"""Names for things that have none."""

import secrets
import string


def new_stage_id() -> str:
    """It starts with a letter, so that no YAML reader takes it for a number."""
    tail = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(7))
    return secrets.choice(string.ascii_lowercase) + tail
