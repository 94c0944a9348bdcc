/* Shows the broker's notices during a run, without wrecking what the command has drawn. */
#pragma once

#include "sandbox/launcher.h"
#include "sandbox/terminal.h"

/*
 * `terminal` is the sandbox's, or NULL. The text may be an agent's. If standard error is a
 * terminal, it gets an alert, and with `wants_line` a line too where that is safe. Otherwise it
 * gets a line.
 */
void notice_show(const struct terminal *terminal, const char *text, bool wants_line);

/*
 * On a terminal, the log lines of the broker and the proxy pass through here. One that would wreck
 * the screen gives an alert, and is printed at the end.
 */
struct notices;

/* `*sandbox` is NULL while there is none. NULL on failure. */
MUST_USE struct notices *notices_open(struct event_base *loop, struct sandbox *const *sandbox,
                                      struct error *err);
/* The standard error for those processes, which is borrowed; 0 if they can have ours. */
int notices_input(const struct notices *notices);
/* Prints the lines that are left. Takes NULL. */
void notices_close(struct notices *notices);
