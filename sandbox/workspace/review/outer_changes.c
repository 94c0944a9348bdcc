#include "sandbox/workspace/review/outer_changes.h"

#include "common/log.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/overlay.h"

/* In the directory of the run's guard record: the name of the copy. */
#define NAME_FILE "rest"

#define LINES_MAX 10

bool outer_changes_register(const struct guard_record *guards, const struct copy *copy,
                            struct error *err)
{
    AUTO_FREE char *path = path_join(guards->directory, NAME_FILE);
    return file_replace(path, span_of(copy->name), 0600, err);
}

static void report_change(const struct copy *copy, const struct change *change, size_t files)
{
    AUTO_FREE char *path = path_relative(copy->workspace, change->path);
    if (files > 1)
        log_line("held: %s/ (new outside the workspace, %zu files)", path, files);
    else
        log_line("held: %s (%s outside the workspace%s)", path,
                 !change->copy.mode  ? "deleted"
                 : change->host.mode ? "changed"
                                     : "new",
                 change->is_guarded ? ", guarded" : "");
}

/* Returns whether there was any change to report. */
static bool report(const struct changes *changes)
{
    const struct change_list *list = &changes->list;
    const struct copy *copy = changes->copy;
    AUTO_FREE size_t *files = changes_group(changes);
    size_t lines = 0, named = 0, unnamed_files = 0;
    bool has_ordinary = false;

    for (size_t i = 0; i < list->count; i++) {
        files[i] = files[i] > 1 || change_must_be_kept(&list->items[i]) ? files[i] : 0;
        lines += files[i] > 0;
    }
    /* Guarded files come first, because a checkout of thousands of files must not bury them. */
    for (int wants_guarded = 1; wants_guarded >= 0; wants_guarded--) {
        for (size_t i = 0; i < list->count; i++) {
            if (!files[i] || (list->items[i].is_guarded && files[i] == 1) != wants_guarded)
                continue;
            has_ordinary |= !wants_guarded;
            if (named++ < LINES_MAX || lines == LINES_MAX + 1)
                report_change(copy, &list->items[i], files[i]);
            else
                unnamed_files += files[i];
        }
    }
    if (unnamed_files)
        log_line("held: %zu more outside the workspace", unnamed_files);
    AUTO_FREE char *top = path_relative(copy->workspace, copy->roots.items[0]);
    if (has_ordinary)
        log_line("to let the agent change the whole repository directly, give %s to --write", top);
    return lines > 0;
}

struct copy *outer_changes_review(const struct guard_record *guards, bool *has_changes)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_FREE char *path = path_join(guards->directory, NAME_FILE);
    AUTO_FREE char *name = sysfile_read(path);
    AUTO_CHANGES struct changes changes = {0};
    struct error why;

    if (!name[0])
        return NULL;
    AUTO_COPY struct copy *copy = copy_open(guards->state, name, COPY_WRITE, &why);
    if (!copy || !overlay_end(copy, &why) || !changes_compare(&changes, copy, &options, &why)) {
        log_line("warning: what the agent wrote outside the workspace is in %s, but: %s", name,
                 why.text);
        return NULL;
    }
    *has_changes = report(&changes);
    return TAKE(copy);
}

void outer_changes_discard(struct copy *copy)
{
    struct error why;
    if (!copy_discard(copy, &why))
        log_line("warning: %s", why.text);
}

void outer_changes_discard_if_empty(struct copy *copy)
{
    AUTO_BUF struct buf summary = {0};
    struct error ignored;
    if (changes_summary(copy, &summary, &ignored) && !buf_len(&summary))
        outer_changes_discard(copy);
}
