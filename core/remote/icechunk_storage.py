"""Icechunk has clients of its own. They get the settings with which fsspec found the repository."""

import datetime
import functools
import json
import os
from pathlib import Path
from typing import Any

from shardmill.basics.errors import ShardmillError

_RENEWED = datetime.timedelta(minutes=10)


def storage_of(path: str, fs: Any, name: str) -> tuple[str, dict[str, Any]]:
    """The name of Icechunk's function that makes the storage, and its arguments."""
    bucket, _, prefix = name.rstrip("/").partition("/")
    place = {"bucket": bucket, "prefix": prefix or None}
    if "file" in fs.protocol:
        return "local_filesystem_storage", {"path": name}
    if "s3" in fs.protocol:
        return "s3_storage", place | _of_s3fs(fs)
    if "gs" not in fs.protocol:
        why = "only from a disk, s3:// or gs://"
    elif fs.storage_options.get("endpoint_url") or os.environ.get("STORAGE_EMULATOR_HOST"):
        why = "from Cloud Storage only at Google's own endpoint"
    else:
        return "gcs_storage", place | _of_token(fs.storage_options.get("token"))
    raise ShardmillError(
        f"source.path: {path} is an Icechunk repository, which can be read {why}. Give such a URL, "
        "or download it."
    )


def _of_s3fs(fs: Any) -> dict[str, Any]:
    options, endpoint = fs.storage_options, fs.s3.meta.endpoint_url
    region = fs.s3.meta.region_name
    found = {
        "region": "us-east-1" if region in (None, "aws-global") else region,
        "requester_pays": bool(options.get("requester_pays")),
    }
    if not endpoint.endswith(".amazonaws.com"):
        is_plain = endpoint.startswith("http://")
        found |= {"endpoint_url": endpoint, "allow_http": is_plain, "force_path_style": True}
    names = {"key": "access_key_id", "secret": "secret_access_key", "token": "session_token"}
    client = options.get("client_kwargs") or {}
    keys = {new: getattr(fs, old) or client.get(f"aws_{new}") for old, new in names.items()}
    if fs.anon:
        return found | {"anonymous": True}
    if any(keys.values()):
        return found | keys
    if profile := options.get("profile"):
        return found | {"get_credentials": functools.partial(_of_profile, profile)}
    return found | {"from_env": True}


def _of_profile(profile: str) -> Any:
    import botocore.session  # type: ignore[import-untyped]
    import icechunk

    own = botocore.session.Session(profile=profile).get_credentials().get_frozen_credentials()
    until = datetime.datetime.now(datetime.UTC) + _RENEWED
    return icechunk.S3StaticCredentials(own.access_key, own.secret_key, own.token, until)


def _of_token(token: Any) -> dict[str, Any]:
    """gcsfs takes a way to sign in, a key, the file of a key, or an access token."""
    if token == "anon":
        return {"anonymous": True}
    if isinstance(token, dict):
        return {"service_account_key": json.dumps(token)}
    if not isinstance(token, str) or token in ("google_default", "cloud", "cache", "browser"):
        return {"from_env": True}
    if not os.path.isfile(token):
        return {"bearer_token": token}
    is_account = json.loads(Path(token).read_bytes()).get("type") == "service_account"
    return {"service_account_file" if is_account else "application_credentials": token}
