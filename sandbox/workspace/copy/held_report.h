/* Advice on held changes, which follows the lines that name them. */
#pragma once

#include "common/buf.h"

/* Adds the operands by which `postern workspace` finds the copy, quoted for a shell. */
void held_report_add_operands(struct buf *out, const char *state, const char *name);

/*
 * P8: the host and a live run share one index. So once the agent has committed or checked out
 * another version of a held file, git on the host takes the user's old file for an edit. This names
 * each commit that has undone a held change that way, with the command that restores the change.
 */
void held_report_undone(const char *state, const char *name);
/* Logs the commands that show and apply the changes. */
void held_report_advise(const char *state, const char *name);
