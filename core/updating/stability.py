"""Makes sure, before a commit, that the source still holds what the build has read."""

import contextlib
import time
from collections.abc import Iterable

from shardmill.basics.errors import ShardmillError
from shardmill.planning.plan import Plan
from shardmill.sources.catalog import Catalog
from shardmill.sources.digests import recheck
from shardmill.sources.inventory import Found, Inventory
from shardmill.sources.joining.linking import with_joins
from shardmill.sources.listing import is_as_listed, listed, of_static_joins
from shardmill.sources.opening.catalogs import open_catalog
from shardmill.store.history import Digest
from shardmill.updating import settings
from shardmill.updating.previous import as_first_seen
from shardmill.updating.update import Update

CHANGED = "source: it changed while this build ran"
_PAUSES = (0.5, 2)  # a source that is being appended to may not open for a moment


def require_stable(plan: Plan, update: Update, digests: Iterable[Digest]) -> None:
    """Growth is no change. Only if a listing differs is the source opened, and that part read."""
    planned = plan.catalog
    if planned.first.listing is None:
        return
    with contextlib.closing(planned.files), contextlib.suppress(ShardmillError, OSError):
        if is_as_listed(planned) and of_static_joins(plan.config, planned) == update.static_joins:
            return
    names = planned.series_names()
    now = _opened(plan, update)
    with contextlib.closing(now.files):
        shared, own = settings.of_static_data(now)
        if now.series_names()[: len(names)] != names:
            raise _changed("series are gone")
        if (
            shared != update.static_data[0]
            or (own[: planned.series_count] != update.static_data[1]).any()
        ):
            raise _changed("its static data differs")
        for digest, found in recheck(digests, now, trust_unlisted=True).items():
            if found is None:
                where = f" in {'join.' * bool(now.joined)}{digest.member}" * bool(digest.member)
                raise _changed(f"`{digest.variable}` differs{where}")


def _opened(plan: Plan, update: Update) -> Catalog:
    """The sources as they are now, but for those that keep the snapshot that was read."""
    options = {"storage_options": plan.catalog.files.pinned_options}
    config = plan.config.model_copy(
        update={"source": plan.config.source.model_copy(update=options)}
    )

    def attempt() -> Catalog:
        inventory = Inventory.of([Found(update.described)])
        main = as_first_seen(open_catalog(config, inventory)[1], plan.catalog.series_names())
        with contextlib.closing(main.files), contextlib.closing(inventory):
            return with_joins(config, listed(main), plan.patches).with_static()

    for pause in _PAUSES:
        with contextlib.suppress(ShardmillError):
            return attempt()
        time.sleep(pause)
    try:
        return attempt()
    except ShardmillError as error:
        hint = " In a pipeline of your own, `Commit` needs the source's storage_options too"
        how = f"it no longer opens: {error}{hint * update.has_own_steps}"
        raise _changed(how.rstrip(".")) from None


def _changed(how: str) -> ShardmillError:
    return ShardmillError(
        f"{CHANGED} ({how}), so nothing was committed. Build again once it is at rest."
    )
