/*
 * A way to build a sandbox. It provides the network, the processes' isolation, the files and the
 * limits, and in there starts the init stage (init/init.h), which does the rest for every back end.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/control/stage.h"
#include "sandbox/setup/view.h"

struct preparation {
    bool may_share_network;
    /* The back end's answers, if it has any. */
    int proxy_spawner;             /* see users/proxy_spawner.h */
    const char *session_directory; /* where the broker is to put the session's files */
};

struct backend {
    const char *name;
    /* Returns once the listeners are bound; the rest goes on meanwhile. */
    bool (*start)(const struct plan *plan, struct launch *launch, struct error *err);
    /* Optional. Gives the fix for a failure that printed `message`, or NULL. */
    const char *(*advise)(const char *message);
    /* Optional. It runs first, and may return in another process, as another user. */
    bool (*prepare)(struct preparation *preparation, struct error *err);
    /* Fills its part of the plan from `spec`, or fails if it cannot provide that view. */
    bool (*view)(struct view *view, struct plan *plan, const struct view_spec *spec,
                 struct error *err);
    /* Only for a back end whose start would change the machine: checks that it could start. */
    bool (*examine)(struct error *err);
};

extern const struct backend backend_bwrap, backend_users;
