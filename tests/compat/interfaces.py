"""Each interface that must keep working, by the name of its baseline file."""

from tests.compat import (
    command_line,
    http_service,
    json_output,
    policy_file,
    proto,
    python_names,
    snapshot_time,
    stored,
)

INTERFACES = {
    module.__name__.rpartition(".")[2]: module.facts
    for module in (
        proto,
        json_output,
        command_line,
        policy_file,
        python_names,
        http_service,
        stored,
        snapshot_time,
    )
}
