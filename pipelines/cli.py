"""The `shardmill` command. Each command imports what it needs, so that the quick ones stay so."""

import datetime
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

import shardmill
from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError

_json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_set_flag = click.option(
    "--set", "overrides", multiple=True, metavar="KEY.PATH=VALUE", help="Override a config key."
)
_full_flag = click.option(
    "--full", is_flag=True, help="Build everything anew, with new statistics and one shuffle."
)
_version_flag = click.option("--version", type=int, help="A version other than the current one.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        from shardmill.pipelines.console import reporting

        try:
            with reporting():
                return super().invoke(ctx)
        except (ShardmillError, PermissionError) as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(2)


def _print(as_json: bool, facts: Any, lines: Iterable[Any]) -> None:
    from shardmill.pipelines import console, text

    console.end_progress()
    if as_json:
        click.echo(json.dumps(facts, indent=2, default=text.as_json))
    else:
        console.show(lines)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shardmill")
def main() -> None:
    """Turn xarray time series into shuffled training shards."""


@main.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="source.KEY=VALUE",
    help="Settle a key of `source`.",
)
def init(sources: tuple[str, ...], overrides: tuple[str, ...]) -> None:
    """Print a commented config for a file, folder, glob or URL.

    Of different sources, the first gives the reference times, and the others are joined to it.
    Save it with `shardmill init data/ > config.yaml`.
    """
    from shardmill.assist.proposing.proposal import propose
    from shardmill.assist.proposing.text import as_yaml

    click.echo(as_yaml(propose(sources, overrides)).encode())


@main.command()
@click.argument("config")
@_set_flag
@_full_flag
@_json_flag
def plan(config: str, overrides: tuple[str, ...], full: bool, as_json: bool) -> None:
    """Say what a build would do, and why. Writes nothing."""
    from shardmill.pipelines.text import describe_plan

    summary = shardmill.plan(shardmill.load_config(config, overrides), full=full)
    _print(as_json, summary, describe_plan(summary))


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, required=True, metavar="CONFIG [BEAM FLAGS]...")
@_set_flag
@_full_flag
@click.option("--no-wait", is_flag=True, help="Return once Dataflow has taken the job.")
@_json_flag
def build(
    arguments: tuple[str, ...], overrides: tuple[str, ...], full: bool, no_wait: bool, as_json: bool
) -> None:
    """Build the dataset of CONFIG, or bring it up to date."""
    from shardmill.basics.memory import recycle_buffers
    from shardmill.pipelines.text import describe_result

    recycle_buffers()  # before any thread starts
    # Only Beam knows which of its flags take a value, so the config is the word that follows none.
    words = [index for index, each in enumerate(arguments) if not each.startswith("-")]
    free = [
        index
        for index in words
        if not index or "=" in arguments[index - 1] or not arguments[index - 1].startswith("-")
    ]
    if not words:
        raise ShardmillError("build: name a config, as in `shardmill build config.yaml`.")
    flags = list(arguments)
    path = flags.pop(free[0] if free else words[-1])
    config = shardmill.load_config(path, overrides)
    if config.execution.device == "cpu":  # or TensorFlow would open a context on every GPU
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    result = shardmill.build(config, flags, full=full, wait=not no_wait)
    _print(as_json, result, describe_result(result))


@main.command()
@click.argument("dataset")
@_version_flag
@_json_flag
def inspect(dataset: str, version: int | None, as_json: bool) -> None:
    """Show a dataset's splits, keys and sizes."""
    from shardmill.pipelines.text import dataset_facts, describe_dataset
    from shardmill.store.folders import open_folder

    folder = open_folder(dataset)
    manifest = folder.manifest(version)
    _print(as_json, dataset_facts(folder, manifest), describe_dataset(folder, manifest))


@main.command()
@click.argument("dataset")
@click.option(
    "--output",
    "-o",
    default="report.html",
    show_default=True,
    metavar="FILE.html",
    help="The page.",
)
@_version_flag
@_json_flag
def report(dataset: str, output: str, version: int | None, as_json: bool) -> None:
    """Write an HTML page with a dataset's values, windows and shuffle."""
    from shardmill.assist.reporting.page import write_report

    write_report(dataset, output, version)
    _print(as_json, {"output": urls.public(output)}, [f"wrote {urls.public(output)}"])


@main.command()
@click.argument("dataset")
@_version_flag
@click.option(
    "--source",
    type=click.IntRange(min=1),
    metavar="N",
    help="Also compute N random examples again from the source, and compare them.",
)
@_json_flag
@click.pass_context
def verify(
    ctx: click.Context, dataset: str, version: int | None, source: int | None, as_json: bool
) -> None:
    """Check every file against the manifest. Exits 1 if one is damaged or absent."""
    problems = shardmill.verify(dataset, version, source=source or 0)
    whole = [f"{urls.public(dataset)}: every file matches the manifest"]
    whole += ["each sampled example matches the source"] * bool(source)
    _print(as_json, {"ok": not problems, "problems": problems}, problems or whole)
    ctx.exit(1 if problems else 0)


@main.command()
@click.argument("dataset")
@_json_flag
def versions(dataset: str, as_json: bool) -> None:
    """List a dataset's versions. The last is the current one."""
    from shardmill.pipelines.text import describe_versions

    found = shardmill.versions(dataset)
    _print(as_json, {"current": found[-1].version, "versions": found}, describe_versions(found))


@main.command()
@click.argument("dataset")
@click.argument("version", type=int, required=False)
@_json_flag
def rollback(dataset: str, version: int | None, as_json: bool) -> None:
    """Go back to VERSION, as a new version. The default is the one before the current."""
    added = shardmill.rollback(dataset, version)
    what = f"version {version}" if version else "the version before the last"
    facts = {"status": "rolled_back", "version": added}
    _print(
        as_json,
        facts,
        [f"{urls.public(dataset)}: version {added} is now current, and is as {what}"],
    )


@main.command()
@click.argument("dataset")
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="The newest versions to keep.  [default: output.keep, or all]",
)
@click.option(
    "--grace",
    default="3D",
    show_default=True,
    metavar="DURATION",
    help="How long a build that held no lock must have been silent to count as dead.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
@_json_flag
def prune(dataset: str, keep: int | None, grace: str, dry_run: bool, as_json: bool) -> None:
    """Delete old versions, and what dead builds have left."""
    from shardmill.basics.calendars import Duration
    from shardmill.pipelines.text import describe_pruned

    try:
        duration = Duration.parse("0s" if grace == "0" else grace)
        if duration.in_months or duration.amount < 0:
            raise ValueError(grace)
        wait = datetime.timedelta(seconds=float(duration.amount))
    except (ValueError, OverflowError):
        raise ShardmillError(f"--grace: {grace!r} is no duration such as 12h or 3D.") from None
    pruned = shardmill.prune(dataset, keep, grace=wait, dry_run=dry_run)
    _print(as_json, {"dry_run": dry_run, **vars(pruned)}, describe_pruned(pruned, dry_run))


@main.command()
def schema() -> None:
    """Print a JSON Schema of the config, for editors."""
    from shardmill.config.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=1))


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def demo(folder: Path) -> None:
    """Make a small source in DIR, build it, and read a batch back."""
    import numpy as np

    from shardmill.basics.memory import recycle_buffers
    from shardmill.pipelines.demo import write_demo
    from shardmill.pipelines.text import describe_result

    recycle_buffers()  # before any thread starts
    config = write_demo(folder)
    click.echo(f"building {config}")
    result = shardmill.build(config)
    _print(False, result, describe_result(result))
    split = shardmill.open_dataset(result.path)["train"]
    examples = [split[index] for index in range(8)]
    click.echo("the first batch of 8:")
    for key in split.schema:
        batch = np.stack([example[key] for example in examples])
        click.echo(f"  {key:<6} {batch.dtype} {batch.shape}")
    days = np.array([example["_time"] for example in examples], "datetime64[s]").astype("M8[D]")
    click.echo(f"  which start on {', '.join(map(str, days))}")
