/*
 * Reads the user's own instructions, skills and settings that `sandbox.import` names, to be copied
 * into the sandbox. P1: only the keys and file names on its lists pass, and of those, nothing that
 * holds one of `secrets` or looks like a credential. cli/run/import_search.h then looks for the
 * secrets that only the broker's program may read.
 */
#pragma once

#include "policy/sandbox_settings.h"
#include "sandbox/home/settings_file.h"
#include "sandbox/plan/plan.h"

struct imported {
    struct imported_file {
        char *path;   /* under the home directory */
        char *source; /* on the host */
        char *tool;   /* on the host: the directory for the first step of `path`, such as .claude */
        struct contents contents;
    } * files;
    size_t count;
    struct strlist sources; /* real paths on the host, at or above each file that was read */
    struct strlist missing; /* the names of settings and files that the lists leave out */
    struct strlist notices; /* a sentence for each thing that stays out for another reason */
    struct strlist
        warnings; /* P7: for each restriction that is lost; these are told at every start */
};

/* Nothing is read from under `hide`. */
void import_read(struct imported *imported, const struct plan *plan,
                 const struct sandbox_settings *settings, const struct strlist *hide,
                 const struct strlist *secrets);
/*
 * Logs what stays out, but only what no earlier run has logged. The file `record` has a line for
 * each such thing.
 */
void import_report(const struct imported *imported, const char *record);
void imported_free(struct imported *imported);
