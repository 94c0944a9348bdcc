/* Shows the broker's notices during a run, without wrecking what the command has drawn. */
#pragma once

#include "sandbox/terminal.h"

/*
 * `terminal` is the sandbox's, or NULL. The text may be an agent's. If standard error is a
 * terminal, it gets an alert, and with `wants_line` a line too where that is safe. Otherwise it
 * gets a line.
 */
void notice_show(const struct terminal *terminal, const char *text, bool wants_line);
