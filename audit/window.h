/*
 * Reads a state directory's log outwards from the moment at which it is opened: back through the
 * lines before it, newest first, and on through those written since. Each line is given once. It
 * verifies nothing. Its memory grows with the number of chains, and not with their size.
 */
#pragma once

#include "audit/log_files.h"

struct audit_window;

/* It lasts as long as the window. */
struct audit_source {
    char *name;
    struct span instance;
    bool is_live; /* more lines may come */
};

/* The spans last until the next call on the window. */
struct audit_window_line {
    const struct audit_source *source;
    struct span text, event; /* both empty after a step that found no record */
    int64_t time;
};

/* What the window has come across and could not read. */
struct audit_gaps {
    uint64_t files; /* deleted or unreadable */
    uint64_t lines; /* not records */
};

/* `instance` may be NULL, for all. NULL on failure. */
MUST_USE struct audit_window *audit_window_open(const char *state, const char *instance,
                                                struct error *err);
/* Takes NULL. */
void audit_window_free(struct audit_window *window);

/* Takes one step back, which reads little more than a line. False at the start of the log. */
MUST_USE bool audit_window_older(struct audit_window *window, struct audit_window_line *line);

/* Looks for new chains and files. */
MUST_USE bool audit_window_scan(struct audit_window *window, struct error *err);
/* Gives new lines, chain by chain. False once there is none until the next scan. */
MUST_USE bool audit_window_newer(struct audit_window *window, struct audit_window_line *line);

struct audit_gaps audit_window_gaps(const struct audit_window *window);

/* Whether a broker or a command is still writing the chain. */
bool audit_chain_is_live(const char *state, const char *name);
/* Adds the last whole line of a file. */
MUST_USE bool audit_last_line(const char *path, struct buf *out);
