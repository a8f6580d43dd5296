"""A Quix Streams job that keeps each customer's total, exactly once, until its input ends.

Its arguments are the bootstrap address and a directory for its state.
"""

import sys
import threading
from typing import Any

from quixstreams import Application


def add(order: dict[str, Any], state: Any) -> dict[str, int]:
    total = state.get("total", 0) + order["amount"]
    state.set("total", total)
    return {"total": total}


def stop_at_end_of_input() -> None:
    sys.stdin.read()
    application.stop()


application = Application(
    broker_address=sys.argv[1],
    state_dir=sys.argv[2],
    consumer_group="totals",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=0.5,
    consumer_extra_config={"enable.metrics.push": False},
    producer_extra_config={"enable.metrics.push": False},
)
orders = application.dataframe(application.topic("orders"))
orders.group_by("customer").apply(add, stateful=True).to_topic(application.topic("totals"))
threading.Thread(target=stop_at_end_of_input, daemon=True).start()
application.run()
