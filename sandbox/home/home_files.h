/*
 * Fills the home directory and the trust stores of a sandbox that has mounts, and saves its kept
 * files.
 *
 *   keep            stores what lasts between runs
 *   import          reads the user's own files
 *   settings_file   merges two sets of changes to a file
 *   trust           puts the gateway's CA into the trust stores
 *
 * A file has up to three layers: the user's, the agent's earlier changes, and the policy's on top.
 * The user's layer is recorded when it is applied, so a later run applies only what the user has
 * changed since. A kept file is saved as the agent's changes since the start, so the policy's layer
 * is never stored, and parallel runs do not undo each other. A file in a kept directory or in a
 * persistent home is merged where it is.
 */
#pragma once

#include "common/file.h"
#include "sandbox/home/import.h"
#include "sandbox/home/keep.h"

struct home_files {
    struct keep keep;
    struct imported imported;
    char *applied; /* the directory of the recorded layers, or NULL if nothing lasts */
    bool is_persistent;
    struct strlist placeholders; /* the session's, by their ends */
    struct strlist trust_directories;
    struct kept_file {
        struct contents contents; /* in the sandbox, at the start or when it was last saved */
        struct file_stamp stamp;
        char *notice; /* for the end of the run; only the process that saves sets it */
    } * kept;         /* for each of `keep.files` */
};

/* Before the command starts, and after the late mounts. `init` is the sandbox's pidfd. */
MUST_USE bool home_files_place(const struct plan *plan, const struct job *job, int init,
                               struct error *err);

/*
 * Saves the kept files from the open home directory as they change, until the pidfd `init` has
 * ended. `problems` gets a line for each that could not be saved in the end, or whose saved version
 * it has replaced.
 */
void home_files_save_until_end(const struct plan *plan, int home, int init,
                               struct strlist *problems);

void home_files_free(struct home_files *files);
