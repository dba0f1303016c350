"""The flat ``atf.*`` functions of SchedMD's harness, as a thin layer over ``Cluster``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from atf import _lazy
from atf._compat.logger import extend_logging
from atf._providers import PROVIDERS

if TYPE_CHECKING:
    from atf._compat.accounting import (
        check_steps_delayed,
        get_qos,
        require_accounting,
        wait_for_job_accounted,
        wait_for_step_accounted,
    )
    from atf._compat.commands import (
        default_command_timeout,
        default_sql_cmd_timeout,
        make_bash_script,
        run_command,
        run_command_error,
        run_command_exit,
        run_command_output,
    )
    from atf._compat.compiling import compile_against_libslurm
    from atf._compat.config_reading import (
        config_parameter_includes,
        get_config,
        get_config_parameter,
    )
    from atf._compat.config_requiring import (
        require_config_file,
        require_config_parameter,
        require_config_parameter_excludes,
        require_config_parameter_includes,
    )
    from atf._compat.config_writing import (
        add_config_parameter_value,
        backup_config_file,
        remove_config_parameter_value,
        restore_config_file,
        set_config_parameter,
    )
    from atf._compat.coredumps import classify_coredump, gcore, get_coredumps, resolve_core_binary
    from atf._compat.daemons import (
        clean_slurm_conf_nodes,
        get_log,
        get_run_dir_path,
        is_slurmctld_running,
        restart_slurm,
        restart_slurmctld,
        start_slurm,
        start_slurmctld,
        stop_slurm,
        stop_slurmctld,
    )
    from atf._compat.database import (
        backup_accounting_database,
        dump_accounting_database,
        restore_accounting_database,
    )
    from atf._compat.expect import require_expect, run_expect_test
    from atf._compat.influxdb import request_influxdb, require_influxdb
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
    from atf._compat.libcheck import run_check_test
    from atf._compat.lmod import module_load, module_purge, module_unload, require_lmod
    from atf._compat.logger import TraceBackFilter, log_debug, log_die
    from atf._compat.node_daemons import (
        get_slurmd_C,
        restart_slurmd_with_fake_gpus,
        slurmd_pids,
        start_dynamic_slurmd,
        start_slurmd,
        stop_slurmd,
    )
    from atf._compat.node_lines import create_node, set_node_parameter, set_partition_parameter
    from atf._compat.node_requiring import require_nodes
    from atf._compat.nodes_live import (
        SetMatch,
        delete_node,
        get_node_cpu_topology,
        get_node_detail,
        get_node_parameter,
        get_node_tres_drained,
        get_nodes,
        update_tres_drain,
        wait_for_node_state,
        wait_for_node_state_any,
    )
    from atf._compat.openapi import (
        assert_openapi_spec_eq,
        get_deprecated_openapi_spec_patch,
        openapi_slurm,
        openapi_slurmdb,
        openapi_util,
        require_openapi_generator,
    )
    from atf._compat.partitions import (
        default_partition,
        get_licenses,
        get_partition_parameter,
        get_partitions,
        get_reservation_parameter,
        get_reservations,
    )
    from atf._compat.requirements import (
        get_build_config,
        get_version,
        require_auto_config,
        require_build_config,
        require_mpi,
        require_slurm_running,
        require_sudo_rights,
        require_tls,
        require_tool,
        require_tty,
        require_version,
        require_whereami,
    )
    from atf._compat.rest import (
        is_slurmrestd_running,
        request_slurmctld,
        request_slurmrestd,
        require_slurmrestd,
        setup_slurmrestd_headers,
        start_slurmrestd,
    )
    from atf._compat.services import start_sackd, start_slurmdbd, stop_sackd, stop_slurmdbd
    from atf._compat.snippets import (
        SWAIT_SUBSCRIBE_TIMEOUT_RC,
        SWAIT_SUBSCRIBED,
        hog_allocation_snippet,
        swait_await_subscribe,
        wait_for_step_count_snippet,
        wait_for_step_snippet,
    )
    from atf._compat.steps import (
        get_pending_async_step,
        get_step_parameter,
        get_steps,
        wait_for_step,
    )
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
    from atf._compat.teardown import classify_teardown_failure
    from atf._compat.terminal import run_command_pexpect, setup_pexpect_prompt, wait_pexpect_prompt
    from atf._compat.upgrading import (
        is_upgrade_setup,
        require_upgrades,
        setup_upgrades,
        upgrade_component,
    )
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
else:

    def __getattr__(name: str) -> object:
        __tracebackhide__ = True
        if name in __all__ and name not in _lazy.origins(__name__):
            if not PROVIDERS:
                raise AttributeError(f"atf.{name} exists only while pytest runs.")
            from atf._compat.attributes import value_of

            return value_of(name)
        return _lazy.load(__name__, name)

    def __dir__() -> list[str]:
        return __all__ if PROVIDERS else list(_lazy.origins(__name__))


__all__ = [
    "PERIODIC_TIMEOUT",
    "SWAIT_SUBSCRIBED",
    "SWAIT_SUBSCRIBE_TIMEOUT_RC",
    "SetMatch",
    "TraceBackFilter",
    "add_config_parameter_value",
    "assert_file_contents",
    "assert_openapi_spec_eq",
    "backup_accounting_database",
    "backup_config_file",
    "cancel_all_jobs",
    "cancel_jobs",
    "check_steps_delayed",
    "classify_coredump",
    "classify_teardown_failure",
    "clean_slurm_conf_nodes",
    "compile_against_libslurm",
    "config_parameter_includes",
    "create_node",
    "default_command_timeout",
    "default_partition",
    "default_polling_timeout",
    "default_sql_cmd_timeout",
    "delete_node",
    "dump_accounting_database",
    "gcore",
    "get_build_config",
    "get_config",
    "get_config_parameter",
    "get_coredumps",
    "get_data_parser_flag",
    "get_data_parser_number",
    "get_deprecated_openapi_spec_patch",
    "get_job",
    "get_job_gres_index_blocks",
    "get_job_gres_indexes",
    "get_job_id_from_array_task",
    "get_job_parameter",
    "get_jobs",
    "get_licenses",
    "get_log",
    "get_node_cpu_topology",
    "get_node_detail",
    "get_node_parameter",
    "get_node_tres_drained",
    "get_nodes",
    "get_open_port",
    "get_partition_parameter",
    "get_partitions",
    "get_pending_async_step",
    "get_qos",
    "get_reservation_parameter",
    "get_reservations",
    "get_run_dir_path",
    "get_slurmd_C",
    "get_step_parameter",
    "get_stepmgr_host",
    "get_steps",
    "get_user_name",
    "get_version",
    "hog_allocation_snippet",
    "is_float",
    "is_integer",
    "is_job_state_done",
    "is_slurmctld_running",
    "is_slurmrestd_running",
    "is_super_user",
    "is_tool",
    "is_upgrade_setup",
    "list_to_range",
    "log_debug",
    "log_die",
    "make_bash_script",
    "mask_to_list",
    "module_load",
    "module_purge",
    "module_tmp_path",
    "module_unload",
    "node_list_to_range",
    "node_range_to_list",
    "nodes",
    "openapi_client",
    "openapi_slurm",
    "openapi_slurmdb",
    "openapi_util",
    "parse_numaget",
    "parse_taskget",
    "pids_from_exe",
    "properties",
    "range_to_list",
    "remove_config_parameter_value",
    "repeat_command_until",
    "repeat_until",
    "request_influxdb",
    "request_slurmctld",
    "request_slurmrestd",
    "require_accounting",
    "require_auto_config",
    "require_build_config",
    "require_config_file",
    "require_config_parameter",
    "require_config_parameter_excludes",
    "require_config_parameter_includes",
    "require_expect",
    "require_influxdb",
    "require_lmod",
    "require_mpi",
    "require_nodes",
    "require_openapi_generator",
    "require_slurm_running",
    "require_slurmrestd",
    "require_sudo_rights",
    "require_tls",
    "require_tool",
    "require_tty",
    "require_upgrades",
    "require_version",
    "require_whereami",
    "resolve_core_binary",
    "restart_slurm",
    "restart_slurmctld",
    "restart_slurmd_with_fake_gpus",
    "restore_accounting_database",
    "restore_config_file",
    "run_check_test",
    "run_command",
    "run_command_error",
    "run_command_exit",
    "run_command_output",
    "run_command_pexpect",
    "run_expect_test",
    "run_job",
    "run_job_error",
    "run_job_exit",
    "run_job_nodes",
    "run_job_output",
    "set_config_parameter",
    "set_node_parameter",
    "set_partition_parameter",
    "setup_pexpect_prompt",
    "setup_slurmrestd_headers",
    "setup_upgrades",
    "slurm_config_file",
    "slurmd_pids",
    "start_dynamic_slurmd",
    "start_sackd",
    "start_slurm",
    "start_slurmctld",
    "start_slurmd",
    "start_slurmdbd",
    "start_slurmrestd",
    "stop_sackd",
    "stop_slurm",
    "stop_slurmctld",
    "stop_slurmd",
    "stop_slurmdbd",
    "submit_job",
    "submit_job_salloc",
    "submit_job_sbatch",
    "submit_job_srun",
    "swait_await_subscribe",
    "testsuite_config",
    "testsuite_config_file",
    "timer",
    "update_tres_drain",
    "upgrade_component",
    "wait_for_file",
    "wait_for_job_accounted",
    "wait_for_job_state",
    "wait_for_node_state",
    "wait_for_node_state_any",
    "wait_for_step",
    "wait_for_step_accounted",
    "wait_for_step_count_snippet",
    "wait_for_step_snippet",
    "wait_pexpect_prompt",
]

extend_logging()
