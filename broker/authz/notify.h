/*
 * Tells the user at once of a refused host and of a request that waits: on the terminal, and by the
 * policy's `notify` command. An agent decides how often that happens, so it is all bounded, and no
 * request waits for it.
 */
#pragma once

#include "broker/authz/decision.h"

/* So many refused hosts of one session are announced, and then one notice says that it stops. */
#define NOTIFY_HOSTS_MAX 256
/* Notices of one session and kind: so many at once, and then one a second. */
#define NOTIFY_BURST 20
#define NOTIFY_COMMANDS_MAX 64

/* A run's launcher owns its terminal, so with `is_run` the notices wait for notifier_take_status.
 */
ALLOCATES struct notifier *notifier_new(struct runtime *runtime, bool is_run);
/* It gives commands that still run a second to end, and then kills them. */
void notifier_free(struct notifier *notifier);
void notifier_forget_session(struct notifier *notifier, const struct session *session);

/* Takes any refusal, and announces the first of each host that the policy is the cause of. */
void notify_refused(struct notifier *notifier, const struct access_request *request,
                    const struct decision *decision);
void notify_held(struct notifier *notifier, const struct access_request *request,
                 const char *approval_id);

/* The next notice for a run's launcher, as a STATUS document; or NULL. */
json_t *notifier_take_status(struct notifier *notifier);
