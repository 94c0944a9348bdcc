#include "sandbox/workspace/review/review_removed.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "common/log.h"
#include "common/state.h"
#include "sandbox/files/path_set.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"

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
static bool resolve_link(struct guard_review *review, const char *path, struct error *err)
{
    AUTO_SAVED_TREE struct saved_tree user = {0};
    AUTO_SAVED_TREE struct saved_tree given = {0};
    AUTO_BUF struct buf clean = {0};
    char target[PATH_MAX] = "";
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &name);

    if (readlinkat(parent, name, target, sizeof target - 1) < 0)
        return true;
    const struct guard *origin = find_linked(review->guards, target);
    const struct guard *over = guard_record_over(review->guards, path);
    if (!origin || !origin->given.count || strcmp(name, basename(origin->path)) != 0 ||
        (over && over != origin && (over->host.count || over->number || over->kind == GUARD_LIVE)))
        return true;

    /* P1: the agent chose the place, and a later run may not know the file there for a config. */
    struct span text = saved_tree_text(&origin->host);
    if (strcmp(path, origin->path) != 0) {
        TRY(git_config_sanitize(text, &clean, err));
        text = buf_span(&clean);
    }
    saved_tree_put(&user, "", origin->given.files[0].mode, text);
    saved_tree_copy(&given, &origin->given);
    tree_make_writable(parent);
    if (unlinkat(parent, name, 0) < 0)
        return FAIL_ERRNO(err, "cannot replace the link %s", path);
    TRY(saved_tree_write(&user, path, "", err));

    struct guard *guard = guard_record_add(review->guards, path, GUARD_PRIVATE);
    guard->is_config = true;
    guard->is_exposed = guard->is_late = false;
    guard->number = guard->link_number = origin->link_number;
    guard->self = file_id_of(path);
    saved_tree_copy(&guard->host, &user);
    saved_tree_copy(&guard->given, &given);
    return true;
}

void review_resolve_links(struct guard_review *review)
{
    struct error why;
    for (size_t i = 0; i < review->links.count; i++) {
        if (!resolve_link(review, review->links.items[i], &why))
            log_line("warning: %s", why.text);
    }
    strlist_free(&review->links);
}

static bool has_content(const struct saved_tree *saved)
{
    for (size_t i = 0; i < saved->count; i++) {
        if (buf_len(&saved->files[i].bytes))
            return true;
    }
    return false;
}

/* As after a move, or when it was a worktree's copy of the project's settings. */
static bool is_elsewhere(const struct guard_review *review, const struct guard *guard)
{
    const struct strlist *found = &review->scan.runnable;
    for (size_t i = 0; i < found->count; i++) {
        if (strcmp(basename(found->items[i]), basename(guard->path)) == 0 &&
            !saved_tree_differs(&guard->host, found->items[i], ""))
            return true;
    }
    return false;
}

static bool is_lost(const struct guard_review *review, const struct guard *guard)
{
    const char *name = basename(guard->path);
    /* One that is still known by its identity was under a mount, which only the host removes. */
    bool is_gone = guard->kind == GUARD_REMOVED ||
                   (guard->kind == GUARD_SHARED && !guard->self.inode && !tree_exists(guard->path));
    /* Git and package managers write these, and write them again. */
    bool is_generated = strcmp(name, ".git") == 0 || strcmp(name, "commondir") == 0 ||
                        names_is_in_package(review_shown_path(review, guard->path));
    return is_gone && !is_generated && has_content(&guard->host) && !is_elsewhere(review, guard);
}

static bool keep(const struct guard *guard, const char *place, struct error *err)
{
    AUTO_FREE char *parent = path_parent(place);
    return file_make_directory(parent, STATE_DIRECTORY_MODE, err) &&
           saved_tree_write(&guard->host, place, "", err);
}

void review_keep_removed(struct guard_review *review)
{
    const struct guard_record *guards = review->guards;
    AUTO_FREE char *kept = mem_format("%s/kept/%s", guards->state, basename(guards->directory));
    AUTO_BUF struct buf names = {0};
    AUTO_STRLIST struct strlist lost = {0};
    struct error why;

    for (size_t i = 0; i < guards->count; i++) {
        const struct guard *guard = guards->items[i];
        if (!is_lost(review, guard))
            continue;
        const char *shown = review_shown_path(review, guard->path);
        AUTO_FREE char *first = path_join(kept, shown + (shown[0] == '/'));
        /* The user may have made it again after the first removal. */
        AUTO_FREE char *place = tree_exists(first) ? mem_format("%s.%zu", first, i) : TAKE(first);
        if (!keep(guard, place, &why)) {
            log_line("warning: cannot keep your version of %s: %s", guard->path, why.text);
            review->keeps_private = true;
        } else {
            STRLIST_ADD(&lost, shown);
        }
    }
    path_list_format(&names, &lost, NAMES_SHOWN_MAX, NAMES_SHOWN_MAX);
    if (lost.count)
        log_line("kept in %s, because the directory around each was removed or renamed: your %s",
                 kept, buf_text(&names));
}
