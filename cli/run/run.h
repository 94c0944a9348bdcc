/* A run. `postern verify` runs a job of its own in place of the user's command, through hooks. */
#pragma once

#include "cli/run/settings.h"

/* The parts of a run that hooks may read. They last as long as the run. */
struct run_context {
    const struct run_settings *settings;
    const struct instance *instance;
    const struct plan *plan;
};

struct run_hooks {
    /* Before the sandbox is built: it may set the plan's streams and terminal. */
    bool (*adjust_plan)(void *context, struct plan *plan, struct error *err);
    /* The sandbox is ready, and `job` lacks only its command. */
    bool (*before_job)(void *context, const struct run_context *run, struct job *job,
                       struct error *err);
    /* The job has ended, and the gateway is still there. */
    bool (*after_job)(void *context, const struct run_context *run, int status, struct error *err);
    void *context;
};

/* Posts a record to the admin API, and returns once the broker has written it to the audit log. */
MUST_USE bool run_record(const struct instance *instance, const char *path, const json_t *body,
                         struct error *err);

extern const struct flag run_flags[];

/* Gives the job's exit status, or 125 after logging why. `hooks` may be NULL. */
int run_with_hooks(const struct arguments *arguments, const struct run_hooks *hooks);
