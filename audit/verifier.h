/*
 * Verifies a chain. It trusts only the public key that it is given: docs/audit-and-monitoring.md
 * says what that proves. It stops at a chain's first fault, because the later hashes depend on the
 * faulty line.
 */
#pragma once

#include "audit/log_files.h"

enum audit_state {
    AUDIT_CLOSED,    /* sealed at a clean stop */
    AUDIT_CONTINUED, /* a lone file, sealed to its end, that has a successor */
    AUDIT_LIVE,
    AUDIT_CRASHED,
    AUDIT_UNKNOWN, /* not closed, and there is no seal to say how far it went */
    AUDIT_PRUNED,  /* retention has removed all its files, and will remove its seal */
    AUDIT_GONE,    /* nothing is left of it since it was listed */
    AUDIT_FAULTY,
};

struct audit_trust {
    struct chain_key key;
    const char *seal_directories[2]; /* where to look, in order; ended by NULL unless full */
    bool needs_seal;
};

struct audit_finding {
    enum audit_state state;
    char *chain;       /* NULL if no name was found */
    char *path;        /* where the fault or the end is */
    uint64_t line;     /* 0 if it concerns a whole file */
    uint64_t pruned;   /* how many of its first files retention has removed */
    uint64_t records;  /* whose hashes are right */
    uint64_t unsealed; /* how many of those come after the last checkpoint */
    bool torn;         /* part of one more line comes after them */
    struct error fault;
};

/* Each fills a zeroed finding. */
void audit_verify_chain(const struct audit_trust *trust, const char *directory,
                        const struct audit_chain *chain, struct audit_finding *finding);
/* One file, under any name, without the rest of its chain. */
void audit_verify_file(const struct audit_trust *trust, const char *path,
                       struct audit_finding *finding);
void audit_finding_free(struct audit_finding *finding);
