/*
 * System calls that init handles for the command, through seccomp's user notification. Processes
 * can have only one listener, so every use is a row of one table in notify.c. Init has no right
 * that the command lacks (but see domain.h), and no control may rest on arguments, which the caller
 * can still change.
 */
#pragma once

#include <linux/seccomp.h>
#include <semaphore.h>

#include "common/error.h"

struct notifier {
    unsigned controls; /* those requested, which choose the rows */
    bool may_end;      /* it is a shell's, whose processes can all end before init does */
    int pair[2];       /* carries the listener from the command's process to init */
    int listener;
    sem_t has_listener;
    int received[2]; /* a pipe of calls; poll its first end for notifier_serve */
};

/*
 * In init before it forks the command, in that child, and then in init again. If the child fails,
 * it exits and notifier_adopt says why.
 */
MUST_USE bool notifier_prepare(struct notifier *notifier, struct error *err);
void notifier_install(const struct notifier *notifier);
MUST_USE bool notifier_adopt(struct notifier *notifier, struct error *err);
/* Answers one call. False once a notifier that may end has no process left. */
bool notifier_serve(const struct notifier *notifier);
/* After that, or after a failure. */
void notifier_close(struct notifier *notifier);
