"""Makes sure, before a commit, that the source still holds what the build has read."""

import contextlib
import time
from collections.abc import Iterable

from shardmill.basics.errors import ShardmillError
from shardmill.planning.plan import Plan
from shardmill.sources.catalog import Collection
from shardmill.sources.digests import recheck
from shardmill.store.history import Digest
from shardmill.updating import numbering, settings
from shardmill.updating.update import Update

CHANGED = "source: it changed while this build ran"
_PAUSES = (0.5, 2)  # a source that is being appended to may not open for a moment


def require_stable(plan: Plan, update: Update, digests: Iterable[Digest]) -> None:
    """Growth is no change. Only if a listing differs is the source opened, and that part read."""
    planned = plan.collection
    if planned.first.listing is None:
        return
    with contextlib.closing(planned.files), contextlib.suppress(ShardmillError, OSError):
        planned.files.forget()
        if planned.is_listed_alike():
            return
    names = numbering.series_names(planned)
    now = numbering.as_first_seen(_opened(plan), names)
    with contextlib.closing(now.files):
        now.list_files()
        shared, own = settings.of_static_data(now)
        if numbering.series_names(now)[: len(names)] != names:
            raise _changed("series are gone")
        if (
            shared != update.static_data[0]
            or (own[: planned.series_count] != update.static_data[1]).any()
        ):
            raise _changed("its static data differs")
        for digest, found in recheck(digests, now, trust_unlisted=True).items():
            if found is None:
                raise _changed(
                    f"`{digest.variable}` differs{f' in {digest.member}' * bool(digest.member)}"
                )


def _opened(plan: Plan) -> Collection:
    for pause in _PAUSES:
        with contextlib.suppress(ShardmillError):
            return plan.reopened()
        time.sleep(pause)
    try:
        return plan.reopened()
    except ShardmillError as error:
        raise _changed(f"it no longer opens: {str(error).rstrip('.')}") from None


def _changed(how: str) -> ShardmillError:
    return ShardmillError(
        f"{CHANGED} ({how}), so nothing was committed. Build again once it is at rest."
    )
