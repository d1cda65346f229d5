"""The Flex Template's entry point. Dataflow passes the template's parameters as flags."""

import argparse
import logging
import re
import sys

import shardmill


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)  # the other flags are Beam's
    parser.add_argument("--config", required=True)
    parser.add_argument("--set", default="")
    parser.add_argument("--full", type=str.lower, choices=["true", "false"], default="false")
    own, beam_args = parser.parse_known_args(arguments)
    # A parameter cannot be repeated. A `;` that no key follows belongs to a value.
    overrides = filter(None, re.split(r";\s*(?=[\w.-]+=|$)", own.set.strip()))
    choices = {"full": True} if own.full == "true" else {}
    try:
        config = shardmill.load_config(own.config, overrides)
        # The job starts only once this process has ended.
        shardmill.build(config, beam_args, wait=False, **choices)
    except shardmill.ShardmillError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    logging.basicConfig()  # not INFO, at which Beam logs every option
    sys.exit(main(sys.argv[1:]))
