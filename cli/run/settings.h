/* A run's settings: its policy, with its flags applied. */
#pragma once

#include <jansson.h>

#include "cli/cmdline/command.h"
#include "cli/supervisor/instance.h"
#include "common/file.h"
#include "policy/policy.h"
#include "sandbox/backends/backend.h"

/* The directory, in the instance's, that the broker fills and the sandbox mounts. */
#define RUN_SESSION_DIRECTORY "session"

struct run_settings {
    const struct backend *backend;
    struct preparation preparation;
    char *state;
    char *config;          /* or NULL */
    json_t *document;      /* the flags that make the policy, for the broker */
    json_t *sandbox_flags; /* the others: {"key", "value"}, with the value in base64 */
    int snapshot;          /* the policy's inputs, for the broker (ipc/policy_snapshot.h) */
    struct policy *policy;
    struct sandbox_settings *sandbox; /* the run's agent's, with the flags added */
    const char *command;
    const char *copy;    /* the name of a private copy, or NULL */
    const char *console; /* its address, or NULL */
    int64_t timeout;     /* in milliseconds; 0 for none */
};

/* By its name. NULL and "auto" mean the one that POSTERN_BACKEND names. */
MUST_USE const struct backend *settings_find_backend(const char *name, struct error *err);
/* The first step of a run: chooses the back end for zeroed settings, and has it prepare. */
MUST_USE bool settings_prepare(struct run_settings *settings, const struct arguments *arguments,
                               struct error *err);
/* Fills the rest. */
MUST_USE bool settings_read(struct run_settings *settings, const struct arguments *arguments,
                            struct error *err);
void settings_free(struct run_settings *settings);
