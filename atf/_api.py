"""The public names, and where each comes from. ``__init__.pyi`` has the same for type checkers.

They are imported on first use, since importing all would take as long as pytest does.
"""

from __future__ import annotations

from importlib import import_module

from atf._providers import PROVIDERS

_CLASSES = {
    "_cluster.features.accounting.accounting": "Accounting",
    "_cluster.cluster": "Cluster",
    "_cluster.features.clock.clock": "ClusterClock",
    "_cluster.parts.config": "Config",
    "_cluster.parts.daemons": "Daemons",
    "_cluster.features.faults.fault": "Fault",
    "_cluster.features.faults.faults": "Faults",
    "_cluster.features.hooks.hooks": "Hooks",
    "_cluster.features.hooks.recorder": "HookRecorder HookRun",
    "_cluster.parts.jobs.attempts": "Attempt",
    "_cluster.parts.jobs.job": "Job",
    "_cluster.parts.jobs.jobs": "JobResult Jobs",
    "_cluster.parts.jobs.steps": "BackgroundStep Step",
    "_cluster.read.logs.bookmark": "Bookmark",
    "_cluster.parts.logs.logs": "Logs",
    "_cluster.parts.nodes": "Nodes",
    "_cluster.read.node": "Node NodeSet",
    "_cluster.features.requirements.requirements": "Requirements",
    "_cluster.parts.jobs.commands": "OptionValue",
    "_cluster.parts.partitions": "Partition Partitions",
    "_cluster.parts.licenses": "License Licenses",
    "_cluster.parts.host": "ClusterHost",
    "_cluster.features.users": "Users",
    "_cluster.features.rest.rest": "Rest",
    "_cluster.features.rest.http": "Response",
    "_cluster.parts.reservations": "Reservations",
    "_cluster.features.site": "Site SiteCall",
    "_site.twin": "SiteChange",
    "_errors": """
        AtfError ConfigRejected DaemonError EnvironmentFailure FormatError SlurmError
        Unavailable UsageError WaitError
    """,
    "_formats.config": "ConfigFile",
    "_formats.version": "Version",
    "_hosts.base": "CommandError Result",
}
_FLAT = {
    "accounting": """
        check_steps_delayed get_qos require_accounting wait_for_job_accounted
        wait_for_step_accounted
    """,
    "commands": """
        default_command_timeout default_sql_cmd_timeout make_bash_script run_command
        run_command_error run_command_exit run_command_output
    """,
    "compiling": "compile_against_libslurm",
    "config_reading": "config_parameter_includes get_config get_config_parameter",
    "config_requiring": """
        require_config_file require_config_parameter require_config_parameter_excludes
        require_config_parameter_includes
    """,
    "config_writing": """
        add_config_parameter_value backup_config_file remove_config_parameter_value
        restore_config_file set_config_parameter
    """,
    "coredumps": "classify_coredump gcore get_coredumps resolve_core_binary",
    "daemons": """
        clean_slurm_conf_nodes get_log get_run_dir_path is_slurmctld_running restart_slurm
        restart_slurmctld start_slurm start_slurmctld stop_slurm stop_slurmctld
    """,
    "database": "backup_accounting_database dump_accounting_database restore_accounting_database",
    "expect": "require_expect run_expect_test",
    "influxdb": "request_influxdb require_influxdb",
    "jobs": """
        cancel_all_jobs cancel_jobs get_job get_job_gres_index_blocks get_job_gres_indexes
        get_job_id_from_array_task get_job_parameter get_jobs get_stepmgr_host is_job_state_done
        wait_for_job_state
    """,
    "libcheck": "run_check_test",
    "lmod": "module_load module_purge module_unload require_lmod",
    "logger": "TraceBackFilter log_debug log_die",
    "node_daemons": """
        get_slurmd_C restart_slurmd_with_fake_gpus slurmd_pids start_dynamic_slurmd start_slurmd
        stop_slurmd
    """,
    "node_lines": "create_node set_node_parameter set_partition_parameter",
    "node_requiring": "require_nodes",
    "nodes_live": """
        SetMatch delete_node get_node_cpu_topology get_node_detail get_node_parameter
        get_node_tres_drained get_nodes update_tres_drain wait_for_node_state
        wait_for_node_state_any
    """,
    "openapi": """
        assert_openapi_spec_eq get_deprecated_openapi_spec_patch openapi_slurm openapi_slurmdb
        openapi_util require_openapi_generator
    """,
    "partitions": """
        default_partition get_licenses get_partition_parameter get_partitions
        get_reservation_parameter get_reservations
    """,
    "requirements": """
        get_build_config get_version require_auto_config require_build_config require_mpi
        require_slurm_running require_sudo_rights require_tls require_tool require_tty
        require_version require_whereami
    """,
    "rest": """
        is_slurmrestd_running request_slurmctld request_slurmrestd require_slurmrestd
        setup_slurmrestd_headers start_slurmrestd
    """,
    "services": "start_sackd start_slurmdbd stop_sackd stop_slurmdbd",
    "snippets": """
        SWAIT_SUBSCRIBE_TIMEOUT_RC SWAIT_SUBSCRIBED hog_allocation_snippet swait_await_subscribe
        wait_for_step_count_snippet wait_for_step_snippet
    """,
    "steps": "get_pending_async_step get_step_parameter get_steps wait_for_step",
    "submission": """
        run_job run_job_error run_job_exit run_job_nodes run_job_output submit_job submit_job_salloc
        submit_job_sbatch submit_job_srun
    """,
    "teardown": "classify_teardown_failure",
    "terminal": "run_command_pexpect setup_pexpect_prompt wait_pexpect_prompt",
    "upgrading": "is_upgrade_setup require_upgrades setup_upgrades upgrade_component",
    "utilities": """
        get_data_parser_flag get_data_parser_number get_open_port get_user_name is_float is_integer
        is_super_user is_tool list_to_range mask_to_list node_list_to_range node_range_to_list
        parse_numaget parse_taskget pids_from_exe range_to_list
    """,
    "waiting": """
        PERIODIC_TIMEOUT assert_file_contents default_polling_timeout repeat_command_until
        repeat_until timer wait_for_file
    """,
}

#: The classes and exceptions, which work with or without pytest.
CLASSES = {name: f"atf.{file}" for file, names in _CLASSES.items() for name in names.split()}
#: The functions and constants of SchedMD's harness.
FLAT = {name: f"atf._compat.{file}" for file, names in _FLAT.items() for name in names.split()}
#: Its attributes whose values depend on the moment. They exist only while pytest runs.
ATTRIBUTES = (
    "module_tmp_path",
    "nodes",
    "openapi_client",
    "properties",
    "slurm_config_file",
    "testsuite_config",
    "testsuite_config_file",
)


def names() -> list[str]:
    return [*CLASSES, *FLAT, *(ATTRIBUTES if PROVIDERS else ())]


def get(name: str) -> object:
    if module := CLASSES.get(name) or FLAT.get(name):
        return getattr(import_module(module), name)
    if name not in ATTRIBUTES:
        raise AttributeError(f"module 'atf' has no attribute {name!r}")
    if not PROVIDERS:
        raise AttributeError(f"atf.{name} exists only while pytest runs.")
    return import_module("atf._compat.attributes").value_of(name)


def load_all() -> None:
    for module in {*CLASSES.values(), *FLAT.values()}:
        import_module(module)
