# ruff: noqa: I001 (it would give each name a statement of its own)
from pathlib import Path
from typing import Any

from atf._cluster.features.accounting.accounting import Accounting as Accounting
from atf._cluster.cluster import Cluster as Cluster
from atf._cluster.features.clock.clock import ClusterClock as ClusterClock
from atf._cluster.parts.config import Config as Config
from atf._cluster.parts.daemons import Daemons as Daemons
from atf._cluster.features.faults.fault import Fault as Fault
from atf._cluster.features.faults.faults import Faults as Faults
from atf._cluster.features.hooks.hooks import Hooks as Hooks
from atf._cluster.features.hooks.recorder import HookRecorder as HookRecorder, HookRun as HookRun
from atf._cluster.parts.jobs.attempts import Attempt as Attempt
from atf._cluster.parts.jobs.job import Job as Job
from atf._cluster.parts.jobs.jobs import JobResult as JobResult, Jobs as Jobs
from atf._cluster.parts.jobs.steps import BackgroundStep as BackgroundStep, Step as Step
from atf._cluster.read.logs.bookmark import Bookmark as Bookmark
from atf._cluster.parts.logs.logs import Logs as Logs
from atf._cluster.parts.nodes import Nodes as Nodes
from atf._cluster.read.node import Node as Node, NodeSet as NodeSet
from atf._cluster.features.requirements.requirements import Requirements as Requirements
from atf._cluster.parts.jobs.commands import OptionValue as OptionValue
from atf._cluster.parts.partitions import Partition as Partition, Partitions as Partitions
from atf._cluster.parts.licenses import License as License, Licenses as Licenses
from atf._cluster.parts.host import ClusterHost as ClusterHost
from atf._cluster.features.users import Users as Users
from atf._cluster.features.rest.rest import Rest as Rest
from atf._cluster.features.rest.http import Response as Response
from atf._cluster.parts.reservations import Reservations as Reservations
from atf._cluster.features.site import Site as Site, SiteCall as SiteCall
from atf._site.twin import SiteChange as SiteChange
from atf._compat.accounting import (
    check_steps_delayed as check_steps_delayed,
    get_qos as get_qos,
    require_accounting as require_accounting,
    wait_for_job_accounted as wait_for_job_accounted,
    wait_for_step_accounted as wait_for_step_accounted,
)
from atf._compat.commands import (
    default_command_timeout as default_command_timeout,
    default_sql_cmd_timeout as default_sql_cmd_timeout,
    make_bash_script as make_bash_script,
    run_command as run_command,
    run_command_error as run_command_error,
    run_command_exit as run_command_exit,
    run_command_output as run_command_output,
)
from atf._compat.compiling import compile_against_libslurm as compile_against_libslurm
from atf._compat.config_reading import (
    config_parameter_includes as config_parameter_includes,
    get_config as get_config,
    get_config_parameter as get_config_parameter,
)
from atf._compat.config_requiring import (
    require_config_file as require_config_file,
    require_config_parameter as require_config_parameter,
    require_config_parameter_excludes as require_config_parameter_excludes,
    require_config_parameter_includes as require_config_parameter_includes,
)
from atf._compat.config_writing import (
    add_config_parameter_value as add_config_parameter_value,
    backup_config_file as backup_config_file,
    remove_config_parameter_value as remove_config_parameter_value,
    restore_config_file as restore_config_file,
    set_config_parameter as set_config_parameter,
)
from atf._compat.coredumps import (
    classify_coredump as classify_coredump,
    gcore as gcore,
    get_coredumps as get_coredumps,
    resolve_core_binary as resolve_core_binary,
)
from atf._compat.daemons import (
    clean_slurm_conf_nodes as clean_slurm_conf_nodes,
    get_log as get_log,
    get_run_dir_path as get_run_dir_path,
    is_slurmctld_running as is_slurmctld_running,
    restart_slurm as restart_slurm,
    restart_slurmctld as restart_slurmctld,
    start_slurm as start_slurm,
    start_slurmctld as start_slurmctld,
    stop_slurm as stop_slurm,
    stop_slurmctld as stop_slurmctld,
)
from atf._compat.database import (
    backup_accounting_database as backup_accounting_database,
    dump_accounting_database as dump_accounting_database,
    restore_accounting_database as restore_accounting_database,
)
from atf._compat.expect import require_expect as require_expect, run_expect_test as run_expect_test
from atf._compat.influxdb import (
    request_influxdb as request_influxdb,
    require_influxdb as require_influxdb,
)
from atf._compat.jobs import (
    cancel_all_jobs as cancel_all_jobs,
    cancel_jobs as cancel_jobs,
    get_job as get_job,
    get_job_gres_index_blocks as get_job_gres_index_blocks,
    get_job_gres_indexes as get_job_gres_indexes,
    get_job_id_from_array_task as get_job_id_from_array_task,
    get_job_parameter as get_job_parameter,
    get_jobs as get_jobs,
    get_stepmgr_host as get_stepmgr_host,
    is_job_state_done as is_job_state_done,
    wait_for_job_state as wait_for_job_state,
)
from atf._compat.libcheck import run_check_test as run_check_test
from atf._compat.lmod import (
    module_load as module_load,
    module_purge as module_purge,
    module_unload as module_unload,
    require_lmod as require_lmod,
)
from atf._compat.logger import (
    TraceBackFilter as TraceBackFilter,
    log_debug as log_debug,
    log_die as log_die,
)
from atf._compat.node_daemons import (
    get_slurmd_C as get_slurmd_C,
    restart_slurmd_with_fake_gpus as restart_slurmd_with_fake_gpus,
    slurmd_pids as slurmd_pids,
    start_dynamic_slurmd as start_dynamic_slurmd,
    start_slurmd as start_slurmd,
    stop_slurmd as stop_slurmd,
)
from atf._compat.node_lines import (
    create_node as create_node,
    set_node_parameter as set_node_parameter,
    set_partition_parameter as set_partition_parameter,
)
from atf._compat.node_requiring import require_nodes as require_nodes
from atf._compat.nodes_live import (
    SetMatch as SetMatch,
    delete_node as delete_node,
    get_node_cpu_topology as get_node_cpu_topology,
    get_node_detail as get_node_detail,
    get_node_parameter as get_node_parameter,
    get_node_tres_drained as get_node_tres_drained,
    get_nodes as get_nodes,
    update_tres_drain as update_tres_drain,
    wait_for_node_state as wait_for_node_state,
    wait_for_node_state_any as wait_for_node_state_any,
)
from atf._compat.openapi import (
    assert_openapi_spec_eq as assert_openapi_spec_eq,
    get_deprecated_openapi_spec_patch as get_deprecated_openapi_spec_patch,
    openapi_slurm as openapi_slurm,
    openapi_slurmdb as openapi_slurmdb,
    openapi_util as openapi_util,
    require_openapi_generator as require_openapi_generator,
)
from atf._compat.partitions import (
    default_partition as default_partition,
    get_licenses as get_licenses,
    get_partition_parameter as get_partition_parameter,
    get_partitions as get_partitions,
    get_reservation_parameter as get_reservation_parameter,
    get_reservations as get_reservations,
)
from atf._compat.requirements import (
    get_build_config as get_build_config,
    get_version as get_version,
    require_auto_config as require_auto_config,
    require_build_config as require_build_config,
    require_mpi as require_mpi,
    require_slurm_running as require_slurm_running,
    require_sudo_rights as require_sudo_rights,
    require_tls as require_tls,
    require_tool as require_tool,
    require_tty as require_tty,
    require_version as require_version,
    require_whereami as require_whereami,
)
from atf._compat.rest import (
    is_slurmrestd_running as is_slurmrestd_running,
    request_slurmctld as request_slurmctld,
    request_slurmrestd as request_slurmrestd,
    require_slurmrestd as require_slurmrestd,
    setup_slurmrestd_headers as setup_slurmrestd_headers,
    start_slurmrestd as start_slurmrestd,
)
from atf._compat.services import (
    start_sackd as start_sackd,
    start_slurmdbd as start_slurmdbd,
    stop_sackd as stop_sackd,
    stop_slurmdbd as stop_slurmdbd,
)
from atf._compat.snippets import (
    SWAIT_SUBSCRIBE_TIMEOUT_RC as SWAIT_SUBSCRIBE_TIMEOUT_RC,
    SWAIT_SUBSCRIBED as SWAIT_SUBSCRIBED,
    hog_allocation_snippet as hog_allocation_snippet,
    swait_await_subscribe as swait_await_subscribe,
    wait_for_step_count_snippet as wait_for_step_count_snippet,
    wait_for_step_snippet as wait_for_step_snippet,
)
from atf._compat.steps import (
    get_pending_async_step as get_pending_async_step,
    get_step_parameter as get_step_parameter,
    get_steps as get_steps,
    wait_for_step as wait_for_step,
)
from atf._compat.submission import (
    run_job as run_job,
    run_job_error as run_job_error,
    run_job_exit as run_job_exit,
    run_job_nodes as run_job_nodes,
    run_job_output as run_job_output,
    submit_job as submit_job,
    submit_job_salloc as submit_job_salloc,
    submit_job_sbatch as submit_job_sbatch,
    submit_job_srun as submit_job_srun,
)
from atf._compat.teardown import classify_teardown_failure as classify_teardown_failure
from atf._compat.terminal import (
    run_command_pexpect as run_command_pexpect,
    setup_pexpect_prompt as setup_pexpect_prompt,
    wait_pexpect_prompt as wait_pexpect_prompt,
)
from atf._compat.upgrading import (
    is_upgrade_setup as is_upgrade_setup,
    require_upgrades as require_upgrades,
    setup_upgrades as setup_upgrades,
    upgrade_component as upgrade_component,
)
from atf._compat.utilities import (
    get_data_parser_flag as get_data_parser_flag,
    get_data_parser_number as get_data_parser_number,
    get_open_port as get_open_port,
    get_user_name as get_user_name,
    is_float as is_float,
    is_integer as is_integer,
    is_super_user as is_super_user,
    is_tool as is_tool,
    list_to_range as list_to_range,
    mask_to_list as mask_to_list,
    node_list_to_range as node_list_to_range,
    node_range_to_list as node_range_to_list,
    parse_numaget as parse_numaget,
    parse_taskget as parse_taskget,
    pids_from_exe as pids_from_exe,
    range_to_list as range_to_list,
)
from atf._compat.waiting import (
    PERIODIC_TIMEOUT as PERIODIC_TIMEOUT,
    assert_file_contents as assert_file_contents,
    default_polling_timeout as default_polling_timeout,
    repeat_command_until as repeat_command_until,
    repeat_until as repeat_until,
    timer as timer,
    wait_for_file as wait_for_file,
)
from atf._errors import (
    AtfError as AtfError,
    ConfigRejected as ConfigRejected,
    DaemonError as DaemonError,
    EnvironmentFailure as EnvironmentFailure,
    FormatError as FormatError,
    SlurmError as SlurmError,
    Unavailable as Unavailable,
    UsageError as UsageError,
    WaitError as WaitError,
)
from atf._formats.config import ConfigFile as ConfigFile
from atf._formats.version import Version as Version
from atf._hosts.base import CommandError as CommandError, Result as Result

#: The directory of the module that is running. ``None`` during collection.
module_tmp_path: Path
#: What ``get_nodes()`` gave at the last ``require_slurm_running()``.
nodes: dict[str, dict[str, Any]]
#: The generated package, after ``require_openapi_generator()``. ``None`` before.
openapi_client: Any
#: Facts about the installation and the run, such as ``properties["slurm-user"]``.
properties: dict[str, Any]
slurm_config_file: str
#: testsuite.conf, by lower-case key.
testsuite_config: dict[str, str]
testsuite_config_file: str
