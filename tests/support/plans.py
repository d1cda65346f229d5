"""Plans and tasks, as a build makes them."""

import shardmill
from shardmill.planning.plan import Plan
from shardmill.planning.tasks import list_tasks
from shardmill.sources.opening.catalogs import open_catalog


def draft(config) -> Plan:
    return Plan.draft(*open_catalog(shardmill.load_config(config)))


def tasks_of(plan) -> list:
    return list(list_tasks(plan.job(plan.stored)))
