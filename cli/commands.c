/* The table of commands, in the order of --help. NAME stands for `command_NAME`. */
#include "cli/cmdline/options.h"

/* clang-format off */
#define COMMANDS(EACH) \
    EACH(run) EACH(shell) EACH(verify) EACH(doctor) \
    EACH(workspace_list) EACH(workspace_diff) EACH(workspace_apply) EACH(workspace_undo) \
    EACH(workspace_discard) EACH(workspace_snapshot) EACH(workspace_fork) \
    EACH(kept_list) EACH(kept_rm) \
    EACH(init) EACH(check) EACH(explain) EACH(login) \
    EACH(serve) EACH(reload) EACH(console) \
    EACH(session_new) EACH(session_list) EACH(session_renew) EACH(session_narrow) \
    EACH(session_pause) EACH(session_resume) EACH(session_end) EACH(enter) \
    EACH(fence) EACH(token) \
    EACH(allow) EACH(approvals) EACH(approve) EACH(reject) \
    EACH(secret_set) EACH(secret_list) EACH(secret_rm) EACH(secret_import) \
    EACH(secret_rekey) \
    EACH(audit) EACH(audit_verify) EACH(audit_suggest)
/* clang-format on */

#define DECLARE(name) extern const struct command command_##name;
COMMANDS(DECLARE)

#define ROW(name) &command_##name,
const struct command *const commands[] = {COMMANDS(ROW) NULL};
