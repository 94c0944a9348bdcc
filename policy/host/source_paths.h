/* The files and programs on this machine that a policy's sources of secrets depend on. */
#pragma once

#include <sys/types.h>

#include "policy/policy.h"

/* Adds the files that a sandbox must not read, and the programs that it must not change (P1). */
void sources_list_paths(const struct policy *policy, struct strlist *secrets,
                        struct strlist *programs);
/* Adds the absolute paths that commands' arguments may name. They need not exist. */
void sources_list_arguments(const struct policy *policy, struct strlist *paths);
/* Adds the paths that a run's agent can write, or without a run, those that any agent could. */
void sources_list_writable(const struct policy *policy, struct strlist *paths);

/*
 * The path of a command's program, for mem_free. It fails if the agent of a run could write the
 * program, or a file whose full path is in an argument, such as an interpreter's script.
 */
MUST_USE char *source_find_command(const struct policy *policy, const struct source *source,
                                   struct error *err);
/* Starts it as program_start does. */
MUST_USE pid_t source_start_command(const struct policy *policy, const struct source *source,
                                    int output, struct error *err);
