"""The states of a job, as Slurm's commands print them."""

#: Our own name for the state of a job that the controller no longer knows.
PURGED = "PURGED"
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
    | {"PREEMPTED", "TIMEOUT", PURGED}
)
QUEUED = frozenset(
    {"PENDING", "EXPEDITING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD"}
    | {"SPECIAL_EXIT"}
)
STATES = (
    ENDED
    | QUEUED
    | {"COMPLETING", "CONFIGURING", "RESIZING", "REVOKED", "RUNNING", "SIGNALING", "STAGE_OUT"}
    | {"STOPPED", "SUSPENDED"}
)
