/* The table of commands. */
#include "cli/cmdline/options.h"

const struct command *const commands[] = {
    /* The sandbox */
    &command_run,
    &command_verify,
    &command_doctor,
    /* Copies of a workspace */
    &command_workspace_list,
    &command_workspace_diff,
    &command_workspace_apply,
    &command_workspace_undo,
    &command_workspace_discard,
    &command_workspace_snapshot,
    &command_workspace_fork,
    /* The policy */
    &command_init,
    &command_check,
    &command_explain,
    &command_login,
    /* Instances */
    &command_serve,
    &command_reload,
    &command_console,
    /* Sessions */
    &command_session_new,
    &command_session_list,
    &command_session_renew,
    &command_session_narrow,
    &command_session_pause,
    &command_session_resume,
    &command_session_end,
    &command_enter,
    &command_fence,
    &command_token,
    /* Approvals */
    &command_approvals,
    &command_approve,
    &command_reject,
    /* Secrets */
    &command_secret_set,
    &command_secret_list,
    &command_secret_rm,
    &command_secret_import,
    &command_secret_rekey,
    /* The audit log */
    &command_audit,
    &command_audit_verify,
    &command_audit_suggest,
    NULL,
};
