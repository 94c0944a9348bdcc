/*
 * P5: before the proxy reads a byte from anyone, it gives up every capability, every file but the
 * distribution's root certificates, and every system call that it does not need. So it cannot run a
 * program, write a file, open a Unix socket, or trace or signal another process.
 */
#pragma once

#include "common/error.h"

/* The names of the controls, for the audit log. Either all apply, or privileges_drop fails. */
#define PRIVILEGES_CONTROLS "no_new_privs no_capabilities landlock seccomp"

MUST_USE bool privileges_drop(struct error *err);
