/*
 * What the proxy gives up before it reads a byte from anyone: every capability, all files, and all
 * system calls but those that it needs. So it cannot run a program, open a file or a Unix socket,
 * or trace or signal another process.
 */
#pragma once

#include "common/error.h"

/* The names of the controls, for the audit log. Either all apply, or confine_self fails. */
#define CONFINE_CONTROLS "no_new_privs no_capabilities landlock seccomp"

MUST_USE bool confine_self(struct error *err);
