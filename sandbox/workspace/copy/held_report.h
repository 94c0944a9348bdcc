/* What the user is told of held changes, after the lines that name them. */
#pragma once

#include "common/buf.h"

/* Adds the operands by which `postern workspace` finds the copy, quoted for a shell. */
void held_report_add_operands(struct buf *words, const char *state, const char *name);

/*
 * P8: while a run lasts, git on the host takes the user's old file for an edit once the agent has
 * committed or checked out another version, because the two share an index. Names each commit that
 * has thus undone a held change, with the command that restores it.
 */
void held_report_undone(const char *state, const char *name);
/* Logs the commands that show and apply the changes. */
void held_report_advise(const char *state, const char *name);
