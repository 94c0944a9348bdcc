/*
 * Finds the files that retention should remove, oldest first: the earlier ones of this instance's
 * chain, and those of ended chains that were written under the same policy file. Other live chains
 * see to their own. It reads the disk and changes nothing, and so can run on any thread.
 */
#pragma once

#include "audit/log_files.h"
#include "common/file.h"
#include "policy/audit_settings.h"

/* Each costs a wait for the disk, which a stop waits for in turn. */
#define SURVEY_CUTS_MAX 64
/* Of the file of a seal or a note. */
#define SURVEY_SIGNED_SIZE_MAX (4 * KIB)

/* The first files of one chain. */
struct cut {
    char *chain;
    uint64_t *files; /* their numbers, rising; none if only the chain's seal is left */
    size_t file_count;
    uint64_t bytes;
    bool is_for_age; /* rather than for size */
    bool is_whole;   /* the chain has ended, and has no other file */
};

struct survey_terms {
    struct audit_settings settings;
    const char *policy;      /* the file that they come from; NULL for a run without one */
    struct file_stamp stamp; /* of that, when it was read */
};

struct survey {
    const char *logs, *seals, *own_chain;
    uint64_t own_file; /* the one that the next record goes to */
    struct survey_terms terms;
    int64_t now; /* on the wall clock */
    const struct chain_key *private_key;

    struct cut cuts[SURVEY_CUTS_MAX];
    size_t cut_count;
    bool has_more; /* than fit */
};

/* Fills in the last three from the rest. */
MUST_USE bool survey_take(struct survey *survey, struct error *err);
void survey_clear(struct survey *survey);
