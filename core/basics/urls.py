"""Tells the credentials in a URL from the rest of it."""

import re

# Signatures and tokens, and the terms that Amazon, Google and Azure sign along with them.
_SECRET_PARAMETER = re.compile(
    r"sig|token|key|secret|pass|pwd|cred|auth|jwt|hmac|session|policy|expires|accessid"
    r"|^x-(amz|goog)-|^(code|s[eprstv]|spr|srt|sk\w+)$",
    re.IGNORECASE,
)
# An Azure URL has its container before the @, and that is no secret.
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?<!az://)(?<!zip://)[^/?\s]*@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?([^\s#'\"]*?)(?=[.,:;)]*(?:[\s#'\"]|$))", re.IGNORECASE)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_PARAMETER.search(name))


def public(text: str) -> str:
    """Any text, with no user, password, signature or token left in its URLs."""
    return _QUERY.sub(_public_query, _USER.sub("", text)) if "://" in text else text


def _public_query(match: re.Match[str]) -> str:
    terms = match[2].split("&")
    kept = [each for each in terms if not is_secret_name(each.partition("=")[0])]
    return f"{match[1]}?{'&'.join(kept)}" if kept else match[1]


def secrets_in(url: str) -> list[str]:
    """The parts of one URL that `public` takes out."""
    users = [each.rstrip("@") for each in _USER.findall(url)]
    terms = [x.partition("=") for _, query in _QUERY.findall(url) for x in query.split("&")]
    passwords = [each.partition(":")[2] for each in users]
    return [*users, *passwords, *(value for name, _, value in terms if is_secret_name(name))]
