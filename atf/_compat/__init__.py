"""The flat ``atf.*`` functions of SchedMD's harness, as a thin layer over ``Cluster``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from atf._compat import attributes as _attributes
from atf._compat.commands import (
    default_command_timeout,
    default_sql_cmd_timeout,
    make_bash_script,
    run_command,
    run_command_error,
    run_command_exit,
    run_command_output,
)
from atf._compat.jobs import (
    cancel_all_jobs,
    cancel_jobs,
    get_job,
    get_job_gres_index_blocks,
    get_job_gres_indexes,
    get_job_id_from_array_task,
    get_job_parameter,
    get_jobs,
    get_stepmgr_host,
    is_job_state_done,
    wait_for_job_state,
)
from atf._compat.logger import TraceBackFilter, log_debug
from atf._compat.logger import extend_logging as _extend_logging
from atf._compat.partitions import (
    default_partition,
    get_licenses,
    get_partition_parameter,
    get_partitions,
    get_reservation_parameter,
    get_reservations,
)
from atf._compat.snippets import (
    SWAIT_SUBSCRIBE_TIMEOUT_RC,
    SWAIT_SUBSCRIBED,
    hog_allocation_snippet,
    swait_await_subscribe,
    wait_for_step_count_snippet,
    wait_for_step_snippet,
)
from atf._compat.steps import get_pending_async_step, get_step_parameter, get_steps, wait_for_step
from atf._compat.submission import (
    run_job,
    run_job_error,
    run_job_exit,
    run_job_nodes,
    run_job_output,
    submit_job,
    submit_job_salloc,
    submit_job_sbatch,
    submit_job_srun,
)
from atf._compat.terminal import run_command_pexpect, setup_pexpect_prompt, wait_pexpect_prompt
from atf._compat.utilities import (
    get_data_parser_flag,
    get_data_parser_number,
    get_open_port,
    get_user_name,
    is_float,
    is_integer,
    is_super_user,
    is_tool,
    list_to_range,
    mask_to_list,
    node_list_to_range,
    node_range_to_list,
    parse_numaget,
    parse_taskget,
    pids_from_exe,
    range_to_list,
)
from atf._compat.waiting import (
    PERIODIC_TIMEOUT,
    assert_file_contents,
    default_polling_timeout,
    repeat_command_until,
    repeat_until,
    timer,
    wait_for_file,
)

__all__ = [
    "PERIODIC_TIMEOUT",
    "SWAIT_SUBSCRIBED",
    "SWAIT_SUBSCRIBE_TIMEOUT_RC",
    "TraceBackFilter",
    "assert_file_contents",
    "cancel_all_jobs",
    "cancel_jobs",
    "default_command_timeout",
    "default_partition",
    "default_polling_timeout",
    "default_sql_cmd_timeout",
    "get_data_parser_flag",
    "get_data_parser_number",
    "get_job",
    "get_job_gres_index_blocks",
    "get_job_gres_indexes",
    "get_job_id_from_array_task",
    "get_job_parameter",
    "get_jobs",
    "get_licenses",
    "get_open_port",
    "get_partition_parameter",
    "get_partitions",
    "get_pending_async_step",
    "get_reservation_parameter",
    "get_reservations",
    "get_step_parameter",
    "get_stepmgr_host",
    "get_steps",
    "get_user_name",
    "hog_allocation_snippet",
    "is_float",
    "is_integer",
    "is_job_state_done",
    "is_super_user",
    "is_tool",
    "list_to_range",
    "log_debug",
    "make_bash_script",
    "mask_to_list",
    "module_tmp_path",
    "node_list_to_range",
    "node_range_to_list",
    "nodes",
    "parse_numaget",
    "parse_taskget",
    "pids_from_exe",
    "properties",
    "range_to_list",
    "repeat_command_until",
    "repeat_until",
    "run_command",
    "run_command_error",
    "run_command_exit",
    "run_command_output",
    "run_command_pexpect",
    "run_job",
    "run_job_error",
    "run_job_exit",
    "run_job_nodes",
    "run_job_output",
    "setup_pexpect_prompt",
    "slurm_config_file",
    "submit_job",
    "submit_job_salloc",
    "submit_job_sbatch",
    "submit_job_srun",
    "swait_await_subscribe",
    "testsuite_config",
    "testsuite_config_file",
    "timer",
    "wait_for_file",
    "wait_for_job_state",
    "wait_for_step",
    "wait_for_step_count_snippet",
    "wait_for_step_snippet",
    "wait_pexpect_prompt",
]

if TYPE_CHECKING:
    #: The directory of the module that is running. ``None`` during collection.
    module_tmp_path: Path
    #: What ``get_nodes()`` gave at the last ``require_slurm_running()``.
    nodes: dict[str, dict[str, Any]]
    #: Facts about the installation and the run, such as ``properties["slurm-user"]``.
    properties: dict[str, Any]
    slurm_config_file: str
    #: testsuite.conf, by lower-case key.
    testsuite_config: dict[str, str]
    testsuite_config_file: str
else:
    __getattr__ = _attributes.value_of

_extend_logging()
