/*
 * The files that were hidden for more than their own names: for a link, their directory or an
 * include. An agent can remove such a reason, so the files stay hidden until the user shows them
 * (P7).
 *
 * STATE/hidden lists them. A file is recognized by its path, which outlasts an editor's save, or by
 * its name and inode, which outlast the renaming of a directory. No agent can rename the file
 * itself.
 */
#pragma once

#include "common/error.h"
#include "common/table.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/file_version.h"

struct remembered_file {
    char *path;   /* real */
    char *reason; /* the path whose name first hid the file: a link, or its own */
    enum name_kind kind;
    struct file_id id;
};

struct remembered {
    char *record;
    struct table files; /* by path */
    struct table names; /* the last component of each */
};

MUST_USE bool remembered_load(struct remembered *remembered, const char *state, struct error *err);
/* A fast test of whether a file with this name can be remembered. */
bool remembered_has_name(const struct remembered *remembered, const char *name);
/* NULL if the file at the real path is not remembered. */
const struct remembered_file *remembered_find(const struct remembered *remembered,
                                              const char *path);
/* Adds `files` to the record, which all runs share, or removes those that are NAME_ORDINARY. */
MUST_USE bool remembered_update(struct remembered *remembered, const struct remembered_file *files,
                                size_t count, struct error *err);
void remembered_free(struct remembered *remembered);
