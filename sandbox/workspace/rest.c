#include "sandbox/workspace/rest.h"

#include <stdlib.h>

#include "common/file.h"
#include "common/log.h"
#include "sandbox/knob.h"
#include "sandbox/view/expose.h"
#include "sandbox/workspace/changes.h"
#include "sandbox/workspace/names.h"
#include "sandbox/workspace/overlay.h"

/* In the directory of the run's guard record: the name of the copy. */
#define NAME_FILE "rest"
#define LINES_MAX 10

static bool is_partly_writable(const struct plan *plan, const struct repository *repository)
{
    const struct mount *top = repository->top ? plan_mount_over(plan, repository->top) : NULL;
    return top && top->kind == MOUNT_READ && strcmp(top->path, repository->top) == 0 &&
           plan_lets_write(plan, plan->folder);
}

static void discard(struct copy *copy)
{
    struct error why;
    if (!copy_discard(copy, &why))
        log_line("warning: %s", why.text);
}

/* P8: git locks the index before it changes a file, so with no way to do that it fails whole. */
static void make_read_only(struct plan *plan, const struct repository *repository,
                           const struct error *why)
{
    /* The advice that ends the error is for --workspace copy. */
    const char *advice = strrchr(why->text, ';') ?: strchr(why->text, '\0');

    plan_mount(plan, MOUNT_READ, repository->top, repository->top);
    if (!path_is_within(plan->folder, repository->git_dir))
        expose_protect(plan, repository->git_dir);
    log_line("warning: git cannot commit or switch branches in this run, because the rest of the "
             "repository can only be shown read-only (%.*s); to let it, give %s to --write",
             (int)(advice - why->text), why->text, repository->top);
}

/*
 * A `read` path in the tree needs no mount of its own to keep the host's files unchanged, and with
 * one a checkout would half succeed (P8). `protect` is for what the agent must not change at all.
 */
static void absorb_read_paths(struct plan *plan, const struct repository *repository,
                              const struct words *read)
{
    AUTO_WORDS struct words real = {0};
    for (size_t i = 0; i < read->count; i++)
        words_take(&real, realpath(read->of[i], NULL) ?: mem_strdup(read->of[i]));
    /* The mounts are sorted, so one that lies in another has its turn after that has gone. */
    for (size_t i = 0; i < plan->mount_count;) {
        AUTO_FREE char *path = mem_strdup(plan->mounts[i].path);
        AUTO_FREE char *parent = path_parent(path);
        if (plan->mounts[i].kind == MOUNT_READ && words_has(&real, path) &&
            overlay_holds(plan, parent) && !path_is_within(path, repository->common_dir))
            plan_unmount(plan, path);
        else
            i++;
    }
}

bool rest_begin(struct copy **copy, struct plan *plan, const struct view *view,
                const struct view_wishes *wishes, struct error *err)
{
    const struct repository *repository = &view->repository;
    struct error why;

    if (!is_partly_writable(plan, repository))
        return true;
    if (!overlay_try(copy, NULL, plan, repository->top, view->guards->state, &why)) {
        if (*copy)
            discard(*copy);
        copy_close(TAKE(*copy));
        make_read_only(plan, repository, &why);
        return true;
    }
    absorb_read_paths(plan, repository, &wishes->read);
    AUTO_FREE char *path = path_join(view->guards->directory, NAME_FILE);
    return file_replace(path, span_of((*copy)->name), 0600, err) &&
           overlay_fill(*copy, plan, view, wishes, err);
}

/* What must not vanish with the copy. A stand-in that the agent changed is never applied. */
static bool is_work(const struct change *change)
{
    return change_is_listed(change) && (change_is_applicable(change) ||
                                        (change->is_hidden && version_has_contents(&change->copy)));
}

/* `path` as seen from the workspace, for mem_free. */
static char *from_workspace(const char *workspace, const char *path)
{
    AUTO_BUF struct buf out = {0};
    AUTO_FREE char *above = mem_strdup(workspace);
    for (; !path_is_within(path, above); *strrchr(above, '/') = '\0')
        buf_add_text(&out, "../");
    return mem_format("%s%s", buf_text(&out), path + MIN(strlen(above) + 1, strlen(path)));
}

/* Names the changes whose names are guarded, or the others. `*count` goes up with each. */
static void report(const struct changes *changes, bool guarded, size_t *count)
{
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.of[i];
        if (!is_work(change) || names_is_guarded(change->relative) != guarded ||
            ++*count > LINES_MAX)
            continue;
        AUTO_FREE char *path = from_workspace(changes->copy->workspace, change->path);
        log_line("held: %s (%s outside the workspace)", path,
                 !change->copy.mode  ? "deleted"
                 : change->host.mode ? "changed"
                                     : "new");
    }
}

struct copy *rest_end(const struct guard_record *guards, bool *has_changes)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_FREE char *path = path_join(guards->directory, NAME_FILE);
    AUTO_FREE char *name = knob_read(path);
    AUTO_CHANGES struct changes changes = {0};
    struct error why;
    size_t count = 0;

    if (!name[0])
        return NULL;
    AUTO_COPY struct copy *copy = copy_open(guards->state, name, COPY_WRITE, &why);
    if (!copy || !overlay_end(copy, &why) || !changes_compare(&changes, copy, &options, &why)) {
        log_line("warning: what the agent wrote outside the workspace is in %s, but: %s", name,
                 why.text);
        return NULL;
    }
    /* A checkout can change thousands of files, and must not bury one that runs a program. */
    report(&changes, true, &count);
    report(&changes, false, &count);
    if (count > LINES_MAX)
        log_line("held: %zu more outside the workspace", count - LINES_MAX);
    *has_changes = count > 0;
    return TAKE(copy);
}

void rest_discard_if_empty(struct copy *copy)
{
    AUTO_BUF struct buf summary = {0};
    struct error ignored;
    if (changes_summary(copy, &summary, &ignored) && !buf_len(&summary))
        discard(copy);
}
