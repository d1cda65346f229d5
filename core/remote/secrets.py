"""Which of a source's `storage_options` are credentials, and keeping those out of sight."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError

# The entry of `storage_options` that has each URL as it was given, under its public form.
GIVEN_URLS = "_given_urls"
JOINED = "join"  # the entry that has those of each joined source, by its name
_HARMLESS = {
    *("access", "account_name", "addressing_style", "cache_storage", "cache_type", "consistency"),
    *("default_cache_type", "default_location", "endpoint_url", "mode", "profile", "project"),
    *("region", "region_name", "requester_pays", "signature_version", "verify"),
}
_WAYS_TO_SIGN_IN = ("anon", "google_default", "cloud", "cache")  # what gcsfs's `token` may name


def require_no_secrets(storage_options: Mapping[str, Any], where: str = "source") -> None:
    """For a remote runner, whose job graph is stored and shown to others."""
    for name, own in storage_options.get(JOINED, {}).items():
        require_no_secrets(own, f"join.{name}")
    if given := storage_options.get(GIVEN_URLS):
        place = f"{where}.path: the URL of {next(iter(given))} has"
    elif keys := next((keys for keys, _ in _secret_leaves(storage_options)), None):
        place = f"{where}.storage_options.{'.'.join(keys)}: may hold"
    else:
        return
    raise ShardmillError(
        f"{place} credentials, which a remote runner would keep in the job's graph. Take them "
        "out, and give the workers their own: a service account, a role, or their environment."
    )


def scrubbed(text: str, storage_options: Mapping[str, Any]) -> str:
    """A library's words, without the credentials that it was given."""
    found: set[str] = set()
    for keys, value in _secret_leaves(storage_options):
        if isinstance(value, str):
            is_url = GIVEN_URLS in keys or "://" in value
            found.update(urls.secrets_in(value) if is_url else [value, *value.split()[-1:]])
    text = urls.public(text)
    for secret in sorted(found, key=len, reverse=True):
        if len(secret) > 5:  # or the r of `sp=r` would be struck from every word
            text = text.replace(secret, "***")
    return text


def leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, keys)
    else:
        yield keys, value


def _secret_leaves(options: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Text counts as a secret unless its option is known to be harmless."""
    for keys, value in leaves(options):
        if isinstance(value, str):
            is_harmless = keys[-1] in _HARMLESS and urls.public(value) == value
            is_harmless |= keys[-1] == "token" and value in _WAYS_TO_SIGN_IN
        elif value is None or isinstance(value, bool):
            is_harmless = True
        else:
            is_harmless = isinstance(value, int | float) and not any(map(urls.is_secret_name, keys))
        if not is_harmless:
            yield keys, value
