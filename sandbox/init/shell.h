/*
 * The shells of `postern shell`. Each has a channel of its own to that command, which sends STREAM,
 * CONFINE if it wants a terminal, ENVIRONMENT for variables to replace, RUN and then SIGNAL. Init
 * answers with TERMINAL, and with EXITED or FAILED. A shell is hung up when its channel closes.
 */
#pragma once

#include <poll.h>
#include <sys/types.h>

#include "common/strlist.h"
#include "sandbox/init/domain.h"

#define SHELLS_MAX (DOMAIN_CHILDREN_MAX - 1)
#define SHELL_FDS_MAX (2 * SHELLS_MAX)

/* Takes `channel`. A shell gets the command's `controls`, and its `environment`, which is borrowed.
 */
void shell_add(int channel, unsigned controls, const struct strlist *environment);
/* Fills up to SHELL_FDS_MAX entries for poll, and returns how many. */
size_t shells_watch(struct pollfd *watched);
/* Handles the events in those entries. */
void shells_serve(const struct pollfd *watched, size_t count);
/* For each child of init that has ended. */
void shells_reap(pid_t pid, int ending);
