/* Loading, for callers that want every mistake or have terms of their own. See also policy.h. */
#pragma once

#include <jansson.h>

#include "policy/file/node.h"
#include "policy/policy.h"

#define POLICY_FILE_MAX (16 * MIB)
/* Rules, names and other values that take effect, with aliases and services expanded. */
#define POLICY_VALUES_MAX ((size_t)400000)

struct load_options {
    const char *path; /* of the policy file; NULL for none */
    json_t *run;      /* the flags of `postern run` (run_policy.h), or NULL */
    /* As in struct load_terms. Each may be NULL. A run keeps the last two in its document. */
    json_t *files, *registries, *chosen_sources;
    bool skips_services;             /* for a command that runs no agent */
    struct diagnostics *diagnostics; /* gets every error in the file; or NULL */
};

MUST_USE struct policy *policy_load(const struct load_options *options, struct error *err);
MUST_USE struct policy *load_with(const struct load_options *options, bool may_ask,
                                  struct error *err);

struct load_terms {
    /* Package clients' answers, by question. With `may_ask` the loader waits for those it lacks. */
    json_t *registries;
    bool may_ask;
    const json_t *writable; /* paths that agents can write, beside the working directory; or NULL */

    /*
     * Each may be NULL. By path, what the loader has found in the file system: a file's bytes in
     * base64, or only whether it is there. It believes what is listed and adds what is not, so the
     * same object gives the same policy again.
     */
    json_t *files;
    /* By credential, which of its several sources was last there. It is read and updated. */
    json_t *chosen_sources;

    /* In a run's policy, only the services of the agent that runs are read. */
    bool is_for_run;
    const char *agent;
    bool takes_sole_agent; /* if there is just one, it is the one that runs */
};

/*
 * Reads the file `mistakes->path`. On failure `err` has the first mistake, or why it cannot be
 * read. With NULL for `terms`, clients are asked and their answers are not kept.
 */
MUST_USE struct policy *load_file(struct diagnostics *diagnostics, const struct load_terms *terms,
                                  struct error *err);

/* The loader's only ways into the file system, so that `terms->files` is complete. */
MUST_USE bool load_read(const struct load_terms *terms, const char *path, struct buf *out,
                        struct error *err);
bool load_is_absent(const struct load_terms *terms, const char *path);

/* A policy with nothing in it. `directory` is its file's, or NULL. */
ALLOCATES struct policy *load_empty(const char *directory);
