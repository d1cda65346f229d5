"""Keeps all of a config's credentials in `source.storage_options`, which is never stored."""

from typing import Any

from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError
from shardmill.config.model import Config
from shardmill.remote.secrets import GIVEN_URLS, leaves


def with_secrets_aside(config: Config) -> Config:
    """Moves the credentials out of the source's URLs, and refuses them in any other."""
    given: dict[str, str] = {}

    def cleaned(section: Any) -> Any:
        paths = {urls.public(path): path for path in section.path or ()}
        own = {name: path for name, path in paths.items() if name != path}
        if own and len(paths) < len(set(section.path)):
            raise ShardmillError(
                "source.path: two URLs differ only in their credentials. Name each file once."
            )
        given.update(own)
        return section.model_copy(update={"path": list(paths)}) if own else section

    source, splits = cleaned(config.source), {k: cleaned(x) for k, x in config.splits.items()}
    if given:
        options = source.storage_options
        options = options | {GIVEN_URLS: options.get(GIVEN_URLS, {}) | given}
        update = {"source": source.model_copy(update={"storage_options": options})}
        config = config.model_copy(
            update=update | ({"splits": splits} if splits != config.splits else {})
        )
    for keys, value in leaves(config.stored()):
        if isinstance(value, str) and urls.public(value) != value:
            raise ShardmillError(
                f"{'.'.join(keys)}: has a URL with credentials, and would be stored with the "
                "dataset. Take them out, and give them in the environment or fsspec's config."
            )
    return config
