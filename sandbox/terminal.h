/*
 * Relays between the caller's terminal and the sandbox's own. Output flows unless its gate is shut.
 * Keys flow only while the terminal is claimed, which means raw mode: the inner terminal then does
 * all the editing and signalling. Functions that cannot need a terminal take NULL.
 */
#pragma once

#include <event2/event.h>

#include "sandbox/relay.h"

struct terminal;

/* Whether any of our standard streams is a terminal. */
bool terminal_is_present(void);

/* Takes `master`, and gives it the caller's settings and size. */
struct terminal *terminal_new(struct event_base *loop, int master);
/* Shows the last output and restores the caller's settings. */
void terminal_free(struct terminal *terminal);

/* Output that waits is shown if the new gate is open, and is dropped by terminal_free if not. */
void terminal_set_gate(struct terminal *terminal, struct relay_gate gate);

bool terminal_is_foreground(const struct terminal *terminal);
bool terminal_is_claimed(const struct terminal *terminal);
/* Whether the command leaves its terminal in line mode, as one that draws a screen does not. */
bool terminal_reads_lines(const struct terminal *terminal);
/* Whether a line that was typed at our standard input lies unread, with no pager in charge. */
bool terminal_has_unread_line(const struct terminal *terminal);
/* In the background this stops the process, as any use of the terminal does, until `fg`. */
bool terminal_claim(struct terminal *terminal);
void terminal_release(struct terminal *terminal);
void terminal_resize(const struct terminal *terminal);
