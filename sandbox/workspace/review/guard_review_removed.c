/* P8: the user's guarded files that the agent removed, or copied as links, are never lost. */
#include "sandbox/workspace/review/guard_review_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/state.h"
#include "sandbox/git/git_config.h"
#include "sandbox/workspace/guard/guards.h"

#define NAMES_SHOWN_MAX 5

bool review_is_config_link(int fd, const char *name)
{
    char start[sizeof GUARDS_GIT_DIRECTORY];
    return readlinkat(fd, name, start, sizeof start) == sizeof start &&
           memcmp(start, GUARDS_GIT_DIRECTORY "/", sizeof start) == 0;
}

static const struct guard *find_linked(const struct guard_record *guards, const char *target)
{
    for (size_t i = 0; i < guards->count; i++) {
        const struct guard *guard = guards->items[i];
        AUTO_FREE char *private = guard->link_number ? guard_private_path(guards, guard) : NULL;
        if (private && strcmp(basename(private), basename(target)) == 0)
            return guard;
    }
    return NULL;
}

/*
 * The link becomes the user's version, with a guard that has the same private copy, so that the
 * agent's changes are merged or held as any others. One that is left is held as a changed config.
 */
static bool resolve_link(struct review *review, const char *path, struct error *err)
{
    AUTO_SAVED struct saved user = {0};
    AUTO_SAVED struct saved given = {0};
    AUTO_BUF struct buf clean = {0};
    char target[PATH_MAX] = "";
    const char *name;
    AUTO_FD int parent = saved_open_parent(path, &name);

    if (readlinkat(parent, name, target, sizeof target - 1) < 0)
        return true;
    const struct guard *origin = find_linked(review->guards, target);
    const struct guard *over = guard_record_over(review->guards, path);
    if (!origin || !origin->given.count || strcmp(name, basename(origin->path)) != 0 ||
        (over && over != origin && (over->host.count || over->number || over->kind == GUARD_LIVE)))
        return true;

    /* P1: the agent chose the place, and a later run may not know the file there for a config. */
    struct span text = saved_text(&origin->host);
    if (strcmp(path, origin->path) != 0) {
        TRY(git_config_sanitize(text, &clean, err));
        text = buf_span(&clean);
    }
    saved_put(&user, "", origin->given.files[0].mode, text);
    saved_copy(&given, &origin->given);
    review_make_writable(parent);
    if (unlinkat(parent, name, 0) < 0)
        return FAIL_ERRNO(err, "cannot replace the link %s", path);
    TRY(saved_write(&user, path, "", err));

    struct guard *guard = guard_record_add(review->guards, path, GUARD_PRIVATE);
    guard->is_config = true;
    guard->is_exposed = guard->is_late = false;
    guard->number = guard->link_number = origin->link_number;
    guard->self = file_id_of(path);
    saved_copy(&guard->host, &user);
    saved_copy(&guard->given, &given);
    return true;
}

void review_resolve_links(struct review *review)
{
    struct error why;
    for (size_t i = 0; i < review->links.count; i++) {
        if (!resolve_link(review, review->links.items[i], &why))
            log_line("warning: %s", why.text);
    }
    strlist_free(&review->links);
}

static bool has_content(const struct saved *saved)
{
    for (size_t i = 0; i < saved->count; i++) {
        if (buf_len(&saved->files[i].bytes))
            return true;
    }
    return false;
}

/* As after a move, or when it was a worktree's copy of the project's settings. */
static bool is_elsewhere(const struct review *review, const struct guard *guard)
{
    const struct strlist *found = &review->survey.runnable;
    for (size_t i = 0; i < found->count; i++) {
        if (strcmp(basename(found->items[i]), basename(guard->path)) == 0 &&
            !saved_differs(&guard->host, found->items[i], ""))
            return true;
    }
    return false;
}

static bool is_lost(const struct review *review, const struct guard *guard)
{
    const char *name = basename(guard->path);
    /* One that is still known by its identity was under a mount, which only the host removes. */
    bool is_gone =
        guard->kind == GUARD_REMOVED || (guard->kind == GUARD_SHARED && !guard->self.inode &&
                                         !saved_stat(guard->path, &(struct stat){0}));
    /* Git and package managers write these, and write them again. */
    bool is_generated = strcmp(name, ".git") == 0 || strcmp(name, "commondir") == 0 ||
                        names_is_in_package(review_shown_path(review, guard->path));
    return is_gone && !is_generated && has_content(&guard->host) && !is_elsewhere(review, guard);
}

static bool keep(const struct guard *guard, const char *place, struct error *err)
{
    AUTO_FREE char *parent = path_parent(place);
    return file_make_directory(parent, STATE_DIRECTORY_MODE, err) &&
           saved_write(&guard->host, place, "", err);
}

void review_keep_removed(struct review *review)
{
    const struct guard_record *guards = review->guards;
    AUTO_FREE char *kept = mem_format("%s/kept/%s", guards->state, basename(guards->directory));
    AUTO_BUF struct buf names = {0};
    size_t count = 0;
    struct error why;

    for (size_t i = 0; i < guards->count; i++) {
        const struct guard *guard = guards->items[i];
        if (!is_lost(review, guard))
            continue;
        const char *shown = review_shown_path(review, guard->path);
        AUTO_FREE char *first = path_join(kept, shown + (shown[0] == '/'));
        /* The user may have made it again after the first removal. */
        AUTO_FREE char *place =
            saved_stat(first, &(struct stat){0}) ? mem_format("%s.%zu", first, i) : TAKE(first);
        if (!keep(guard, place, &why)) {
            log_line("warning: cannot keep your version of %s: %s", guard->path, why.text);
            review->keeps_private = true;
        } else if (count++ < NAMES_SHOWN_MAX) {
            buf_printf(&names, "%s%s", count > 1 ? ", " : "", shown);
        }
    }
    if (count > NAMES_SHOWN_MAX)
        buf_printf(&names, " and %zu more", count - NAMES_SHOWN_MAX);
    if (count)
        log_line("kept in %s, because the directory around each was removed or renamed: your %s",
                 kept, buf_text(&names));
}
