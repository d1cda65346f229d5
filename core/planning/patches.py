"""A config's patches, resolved on a source."""

from shardmill.arithmetic.patches import Cut, Patches
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.sources.catalog import Catalog
from shardmill.sources.edges import node_dim

_MAX_PATCHES = 1_000_000


def resolve_patches(config: model.Patches | None, catalog: Catalog) -> Patches:
    """The cuts are in the order of the source's dimensions, whatever the config's."""
    if config is None:
        return Patches()
    member = catalog.first
    steps = sorted(map(member.step_sizes, member.variables), key=len, reverse=True)
    totals = {dim: size for sizes in steps for dim, size in sizes.items()}
    for dim, size in config.size.items():
        where = f"patches.size.{dim}"
        if dim not in totals:
            raise ShardmillError(f"{where}: no step has this dimension. {suggest(dim, totals)}")
        if dim in catalog.varying:
            raise ShardmillError(f"{where}: the trajectories differ in the size of `{dim}`.")
        if dim == node_dim(member):
            raise ShardmillError(f"{where}: a patch's edges would point at nodes outside it.")
        if size > totals[dim] and (config.edge != "pad" or dim in config.wrap):
            raise ShardmillError(
                f"{where}: {size:,} is above the {totals[dim]:,} cells of `{dim}`. "
                "Use a smaller size, or `edge: pad` without wrap."
            )
    if not any(config.size.keys() <= sizes.keys() for sizes in steps):
        raise ShardmillError(
            f"patches.size: no variable has all of {', '.join(config.size)}, so each patch of one "
            "grid would come with each patch of the other. Cut one grid, and take the other as a "
            "source under `join`."
        )
    patches = Patches(
        tuple(
            Cut.of(
                dim,
                total,
                config.size[dim],
                config.shift.get(dim, config.size[dim]),
                "wrap" if dim in config.wrap else config.edge,
            )
            for dim, total in totals.items()
            if dim in config.size
        )
    )
    if patches.count > _MAX_PATCHES:
        raise ShardmillError(
            f"patches: a step would have {patches.count:,}, and the limit is {_MAX_PATCHES:,}. "
            "Use a larger size or shift."
        )
    return patches
