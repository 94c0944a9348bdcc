#include "sandbox/workspace/review/review_host.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/view/git_paths.h"

#define SCAN_ROUNDS_MAX 1000

/*
 * P8: the user's guarded files are not lost when the agent removes them, or copies them as links.
 */

#define NAMES_SHOWN_MAX 5

/* Whether `name` in `fd` is a link to a private git config. On the host such a link dangles. */
static bool review_is_config_link(int fd, const char *name)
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
 * Replaces the link with the user's version, and guards it with the same private copy, so that the
 * agent's changes are merged or held as usual. A link that stays is held as a changed config.
 */
static bool resolve_link(struct review *review, const char *path, struct error *err)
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

    /* P1: the agent chose the place, and a later run may not recognize a config there. */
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

/* Replaces each of `review->links` with the config that it stood for. */
static void review_resolve_links(struct review *review)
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

/* Whether the same files exist elsewhere, as after a move, or if they were a worktree's copy. */
static bool is_elsewhere(const struct review *review, const struct guard *guard)
{
    const struct strlist *found = &review->scan.runnable;
    for (size_t i = 0; i < found->count; i++) {
        if (strcmp(basename(found->items[i]), basename(guard->path)) == 0 &&
            !saved_tree_differs(&guard->host, found->items[i], ""))
            return true;
    }
    return false;
}

static bool is_lost(const struct review *review, const struct guard *guard)
{
    const char *name = basename(guard->path);
    /* A guard that still has its file_id was under a mount, which only the host can remove. */
    bool is_gone = guard->kind == GUARD_REMOVED ||
                   (guard->kind == GUARD_SHARED && !guard->self.inode && !tree_exists(guard->path));
    /* Git and package managers create these files again. */
    bool is_generated = strcmp(name, ".git") == 0 || strcmp(name, "commondir") == 0 ||
                        names_is_in_package(path_below(review->guards->workspace, guard->path));
    return is_gone && !is_generated && has_content(&guard->host) && !is_elsewhere(review, guard);
}

static bool keep(const struct guard *guard, const char *place, struct error *err)
{
    AUTO_FREE char *parent = path_parent(place);
    return file_make_directory(parent, STATE_DIRECTORY_MODE, err) &&
           saved_tree_write(&guard->host, place, "", err);
}

/* Saves the user's version of each file that the agent removed and that was not restored. */
static void review_keep_removed(struct review *review)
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
        const char *shown = path_below(review->guards->workspace, guard->path);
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

static void move_aside(struct review *review, const char *path)
{
    if (tree_exists(path))
        review_restore(review, &(struct saved_tree){0}, path, "");
}

static bool is_pointer(const char *path)
{
    return strcmp(basename(path), ".git") == 0 || strcmp(basename(path), "commondir") == 0;
}

/* After `git mv`, only the agent's private copy of the submodule's config names the new place. */
static bool is_of_moved_submodule(const struct review *review, const char *top)
{
    AUTO_FREE char *target = repository_link_target(top);
    AUTO_FREE char *git_dir = target ? realpath(target, NULL) : NULL;
    return git_dir && table_get(&review->repositories, span_of(git_dir)) &&
           review_will_move_worktree(review, git_dir, top);
}

/* A `.git` file or a commondir does no harm if it leads to settings that have been reviewed. */
static bool is_harmless_pointer(const struct review *review, const char *path)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_SAVED_TREE struct saved_tree file = {0};
    AUTO_FREE char *directory = path_parent(path);
    struct stat status;

    if (!tree_stat(path, &status))
        return true;
    if (strcmp(basename(path), ".git") == 0)
        return S_ISDIR(status.st_mode) || is_of_moved_submodule(review, directory) ||
               (repository_at(&repository, directory) &&
                table_get(&review->repositories, span_of(repository.git_dir)));
    AUTO_FREE char *list = path_parent(directory);
    AUTO_FREE char *common = path_parent(list);
    REQUIRE(saved_tree_read_regular(path, &file));
    if (span_equal(saved_tree_text(&file), SPAN(MOUNTPOINT_COMMONDIR)))
        return true;
    return span_equal(saved_tree_text(&file), SPAN("../..\n")) &&
           strcmp(basename(list), "worktrees") == 0 &&
           table_get(&review->repositories, span_of(common));
}

/* Adds the names in `path` that differ from the user's most similar guarded tree of that name. */
static void list_new(const struct review *review, const char *path, struct strlist *names)
{
    AUTO_SAVED_TREE struct saved_tree nothing = {0};
    const struct guard_record *guards = review->guards;

    guard_set_exceptions(&nothing, path);
    saved_tree_compare(&nothing, path, names);
    for (size_t i = 0; i < guards->count && names->count; i++) {
        const struct saved_tree *twin = &guards->items[i]->host;
        AUTO_STRLIST struct strlist differing = {0};
        AUTO_STRLIST struct strlist present = {0};
        /* Names that the user's tree leaves out were not saved, and so cannot be compared. */
        if (!twin->count || twin->left_out.count != nothing.left_out.count ||
            twin->ignores_samples != nothing.ignores_samples ||
            strcmp(basename(guards->items[i]->path), basename(path)) != 0)
            continue;
        saved_tree_compare(twin, path, &differing);
        /* The same link leads elsewhere from another directory, so it counts as new. */
        for (size_t j = 0; strcmp(guards->items[i]->path, path) != 0 && j < twin->count; j++) {
            if (S_ISLNK(twin->files[j].mode))
                strlist_add_once(&differing, span_of(twin->files[j].name));
        }
        for (size_t j = 0; j < differing.count; j++) {
            AUTO_FREE char *place = tree_join(path, differing.items[j]);
            if (tree_exists(place))
                STRLIST_ADD(&present, differing.items[j]);
        }
        if (present.count < names->count) {
            strlist_free(names);
            strlist_add_all(names, (const char *const *)present.items);
        }
    }
}

/* Whether a guard is responsible for `path`, or was before a parent directory was renamed. */
static bool is_known(const struct review *review, const char *path)
{
    const struct guard *guard = guard_record_over(review->guards, path);
    const struct file_id identity = file_id_of(path);
    return (guard && (guard->kind != GUARD_FIXED || guard_is_in_place(guard))) ||
           table_get(&review->covered, TABLE_KEY(identity));
}

static bool is_harmless_new(const struct review *review, const char *path, bool is_config)
{
    AUTO_STRLIST struct strlist names = {0};
    if (is_known(review, path) || !tree_exists(path))
        return true;
    if (is_config)
        return review_is_harmless_config(path);
    if (is_pointer(path))
        return is_harmless_pointer(review, path);
    list_new(review, path, &names);
    return !names.count;
}

static bool has_nested_name(const struct strlist *names)
{
    for (size_t i = 0; i < names->count; i++) {
        if (strchr(names->items[i], '/'))
            return true;
    }
    return false;
}

/* A copy of the user's own settings, as in a new worktree, stays. */
static void review_new_tree(struct review *review, const char *path)
{
    AUTO_STRLIST struct strlist names = {0};
    AUTO_STRLIST struct strlist entries = {0};

    list_new(review, path, &names);
    if (names.count && names.items[0][0] && !review->died && tree_list_at(path, &entries) &&
        entries.count == names.count && !has_nested_name(&names)) {
        move_aside(review, path);
        return;
    }
    for (size_t i = 0; i < names.count; i++)
        review_restore(review, &(struct saved_tree){0}, path, names.items[i]);
}

static void review_new(struct review *review, const char *path, bool is_config)
{
    if (table_put(&review->seen, span_of(path), review) || is_known(review, path) ||
        !path_is_within_any(path, &review->guards->roots) || !tree_exists(path))
        return;
    if (is_config)
        review_shared_config(review, path, &(struct saved_tree){0});
    else if (!is_pointer(path))
        review_new_tree(review, path);
    else if (!is_harmless_pointer(review, path))
        move_aside(review, path);
}

static bool is_config_name(const char *name)
{
    return strncmp(name, "config", strlen("config")) == 0;
}

/* Whether another repository, or none, was at this path when the run began. */
static bool is_new_repository(const struct review *review, const char *directory)
{
    AUTO_FREE char *config = path_join(directory, "config");
    const struct guard *guard = guard_record_find(review->guards, config);
    return !strlist_has(&review->guards->repositories, directory) ||
           (guard && guard->parent.inode && !file_id_equal(guard->parent, file_id_of(directory)));
}

/*
 * P7: the scan has opened the directories that this run's agent closed. So a closed one is older,
 * perhaps from an earlier agent, and git can run a hook in it that we cannot list.
 */
static bool is_closed(const char *path)
{
    struct stat status;
    return tree_stat(path, &status) && S_ISDIR(status.st_mode) && access(path, R_OK | X_OK) < 0;
}

static void review_repository(struct review *review, const char *directory)
{
    bool is_gits = strstr(directory, "/.git/") ||
                   span_ends_with(span_of(directory), SPAN(".git")) ||
                   strlist_has(&review->guards->repositories, directory);
    for (const char *const *name = names_git_settings; *name; name++) {
        AUTO_FREE char *path = path_join(directory, *name);
        bool is_unknown = is_closed(path) && is_new_repository(review, directory);
        if (is_gits && is_unknown) {
            move_aside(review, path);
        } else if (is_gits) {
            review_new(review, path, is_config_name(*name));
        } else if (is_unknown || !is_harmless_new(review, path, is_config_name(*name))) {
            /* `hooks` and `config` may be the user's source here, so move only HEAD aside. */
            AUTO_FREE char *head = path_join(directory, "HEAD");
            move_aside(review, head);
            return;
        }
    }
    table_put(&review->repositories, span_of(directory), review);
}

/* The first link on the way to `path`, for mem_free; or NULL. */
static char *find_link_above(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *above = span_dup(span_make(path, (size_t)(slash - path)));
        struct stat status;
        if (lstat(above, &status) == 0 && S_ISLNK(status.st_mode))
            return TAKE(above);
    }
    return NULL;
}

/* A mount covers one name of a file, and the agent may have written through a hard link. */
static void review_hard_links(struct review *review, const struct guard *guard)
{
    AUTO_STRLIST struct strlist names = {0};
    bool has_links = false;

    for (size_t i = 0; i < guard->host.count; i++)
        has_links |= guard->host.files[i].has_other_names;
    if (has_links)
        saved_tree_compare(&guard->host, guard->path, &names);
    for (size_t i = 0; i < names.count; i++) {
        const struct saved_file *file = saved_tree_find(&guard->host, names.items[i]);
        if (file && file->has_other_names)
            review_restore(review, &guard->host, guard->path, names.items[i]);
    }
}

/* Whether the directory is an empty submodule, as `git submodule deinit` leaves it. */
static bool is_in_emptied_checkout(const struct review *review, const char *directory)
{
    AUTO_FREE char *marker = path_join(directory, ".git");
    return guard_record_find(review->guards, marker) && tree_is_empty(AT_FDCWD, directory);
}

/* P7: the agent could write the config for a moment, so it keeps only allowlisted changes. */
static void review_exposed_config(struct review *review, struct guard *guard)
{
    AUTO_SAVED_TREE struct saved_tree before = {0};

    const size_t lines = review->lines;
    bool is_read = saved_tree_read_regular(guard->path, &before);
    review_shared_config(review, guard->path, &guard->host);
    review->has_restored |= buf_len(&guard->kept_back) > 0;
    if (!is_read || !saved_tree_differs(&before, guard->path, ""))
        return;
    buf_add(&guard->unfiltered, saved_tree_text(&before));
    review->has_restored = true;
    /* P8: a credential that the agent wrote is just dropped, but this one may be the user's. */
    if (review->lines == lines)
        review_report(review, guard->path, "a credential in a URL");
}

/* Reviews the host's side of a path that was guarded at the start. */
static void review_guard(struct review *review, struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    AUTO_STRLIST struct strlist names = {0};

    if (guard->kind == GUARD_LIVE || guard->kind == GUARD_REMOVED)
        return;
    if (guard_is_in_place(guard)) {
        review_hard_links(review, guard);
        if (guard->is_config && guard->is_late && guard->kind == GUARD_PRIVATE)
            review_exposed_config(review, guard);
        return;
    }
    if (guard->kind == GUARD_FIXED) {
        /* A file with a guarded name is reviewed as a new file. */
        if (!names_is_guarded(basename(guard->path)) && file_id_of(guard->path).inode)
            log_line("warning: %s was replaced during the run, after which the agent could change "
                     "it; look at it first",
                     guard->path);
        return;
    }
    /* The scan finds a guarded name behind a new link, but not a path that a setting names. */
    AUTO_FREE char *link = find_link_above(guard->path);
    if (link && !names_is_guarded(basename(guard->path)) &&
        path_is_within_any(link, &review->guards->roots))
        move_aside(review, link);

    /* An agent cannot remove or replace a mount, so the user has removed a private file. */
    bool was_covered = guard->kind == GUARD_PRIVATE;
    struct stat status;
    bool is_gone = !tree_stat(guard->path, &status);
    if (is_gone && (was_covered || is_in_emptied_checkout(review, parent) ||
                    names_is_in_package(path_below(review->guards->workspace, guard->path))))
        return;
    if (guard->is_config && is_gone && file_id_equal(guard->parent, file_id_of(parent)) &&
        guard->host.count) {
        review_restore(review, &guard->host, guard->path, "");
    } else if (guard->is_config) {
        review_exposed_config(review, guard);
    } else if (!guard->host.count && !is_pointer(guard->path)) {
        review_new_tree(review, guard->path);
    } else if (!is_pointer(guard->path) || !is_harmless_pointer(review, guard->path)) {
        saved_tree_compare(&guard->host, guard->path, &names);
        for (size_t i = 0; i < names.count; i++)
            review_restore(review, &guard->host, guard->path, names.items[i]);
    }
}

/* `paths` are named by the settings of `repository`, which is a git directory or a `.git` file. */
static void review_places(struct review *review, const char *repository,
                          const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        AUTO_FREE char *parent = path_parent(path);
        AUTO_FREE char *real = realpath(parent, NULL);
        AUTO_FREE char *place = real ? path_join(real, basename(path)) : NULL;
        if (!place || path_is_within(place, repository) || path_is_within(repository, place) ||
            strspn(basename(place), ".") == strlen(basename(place)))
            continue;
        if (is_closed(place) && path_is_within_any(place, &review->guards->roots))
            move_aside(review, place);
        else
            review_new(review, place, false);
    }
}

/* The user's settings, such as a relative core.hooksPath, name files in a new repository too. */
static void review_named(struct review *review, const char *repository)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    struct error ignored;

    (void)!fs_scan_tree(&scan, repository, review->guards->home, &ignored);
    review_places(review, repository, &scan.runnable);
}

/* The same for a directory that a new or changed `.git` file turns into a working tree. */
static void review_named_by_link(struct review *review, const char *path)
{
    const struct guard *guard = guard_record_find(review->guards, path);
    AUTO_FREE char *top = path_parent(path);
    AUTO_STRLIST struct strlist changed = {0};
    AUTO_STRLIST struct strlist named = {0};

    if (guard && guard->kind == GUARD_SHARED)
        saved_tree_compare(&guard->host, path, &changed);
    if (guard && !changed.count && (guard->kind != GUARD_PRIVATE || guard_is_in_place(guard)))
        return;
    git_add_named_by_link(&named, top, review->guards->home);
    review_places(review, path, &named);
}

static void open_directory(struct review *review, int parent, const char *name, const char *path)
{
    const struct file_id identity = file_id_of(path);
    struct stat status;
    /* A directory that was closed at the start was hidden, and the agent has not been in it. */
    if (!table_get(&review->covered, TABLE_KEY(identity)) &&
        fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        fchmodat(parent, name, (status.st_mode & ALLPERMS) | S_IRWXU, AT_SYMLINK_NOFOLLOW) == 0)
        strlist_take(&review->opened, mem_format("%04o %s", status.st_mode & ALLPERMS, path));
}

/* P7: an agent must not keep the scan out of a directory, by its mode or by its path's length. */
static bool on_entry(void *context, const char *directory, int fd, const char *name, unsigned type,
                     struct error *err)
{
    (void)err;
    struct review *review = context;
    if (type == DT_LNK && review_is_config_link(fd, name))
        strlist_take(&review->links, path_join(directory, name));
    if (type != DT_DIR)
        return true;
    AUTO_FREE char *path = path_join(directory, name);
    if (faccessat(fd, name, R_OK | X_OK, 0) < 0)
        open_directory(review, fd, name, path);
    if (strlen(path) + 1 + NAME_MAX < PATH_MAX)
        return true;

    char suffix[REVIEW_SUFFIX_LENGTH + 1];
    random_hex(suffix, REVIEW_SUFFIX_LENGTH);
    AUTO_FREE char *higher = mem_format("%s/postern-too-deep-%s", review->root, suffix);
    AUTO_FD int moved = tree_open(fd, name, O_PATH);
    AUTO_FD int root = open(review->root, O_PATH | O_CLOEXEC);
    tree_make_writable(fd);
    tree_make_writable(moved);
    tree_make_writable(root);
    if (renameat(fd, name, root, basename(higher)) == 0) {
        review->has_moved_up = true;
        log_line("%.100s... was nested too deeply to search, and is now %s", path, higher);
    }
    return true;
}

static void search(struct review *review)
{
    const struct guard_record *guards = review->guards;
    struct error why;

    review->scan =
        (struct fs_scan){.on_entry = on_entry, .context = review, .known = &guards->plain};
    for (size_t i = 0; i < guards->roots.count; i++) {
        bool is_whole = false;
        review->root = guards->roots.items[i];
        if (access(review->root, R_OK | X_OK) < 0 && errno == EACCES)
            open_directory(review, AT_FDCWD, review->root, review->root);
        review->has_moved_up = true;
        for (int round = 0; !is_whole && review->has_moved_up && round < SCAN_ROUNDS_MAX; round++) {
            review->has_moved_up = false;
            is_whole = fs_scan_tree(&review->scan, review->root, guards->home, &why);
        }
        if (!is_whole)
            log_line("warning: the agent may have left files in %s that git or an editor runs, and "
                     "not all could be moved aside: %s",
                     review->root, why.text);
    }
}

void review_close_directories(const struct review *review)
{
    for (size_t i = review->opened.count; i-- > 0;) {
        char *path;
        mode_t mode = (mode_t)strtoul(review->opened.items[i], &path, 8);
        (void)!fchmodat(AT_FDCWD, path + 1, mode, AT_SYMLINK_NOFOLLOW);
    }
}

/* The target of a new setting or link is never followed: it could be any of the user's files. */
void review_host(struct review *review)
{
    struct guard_record *guards = review->guards;
    const struct fs_scan *scan = &review->scan;

    search(review);
    review_resolve_links(review);
    for (size_t i = 0; i < scan->repositories.count; i++)
        review_repository(review, scan->repositories.items[i]);
    for (size_t i = 0; i < guards->count; i++)
        review_guard(review, guards->items[i]);
    for (size_t i = 0; i < scan->runnable.count; i++) {
        const char *path = scan->runnable.items[i];
        bool is_named = names_is_settings(basename(path)) || strcmp(basename(path), ".git") == 0;
        if (is_named && !strstr(path, "/../") && !strstr(path, "/./"))
            review_new(review, path, false);
    }
    /* By now the agent's settings are gone, so only the user's own settings name paths. */
    for (size_t i = 0; i < scan->repositories.count; i++) {
        const char *repository = scan->repositories.items[i];
        if (table_get(&review->repositories, span_of(repository)) &&
            is_new_repository(review, repository))
            review_named(review, repository);
    }
    for (size_t i = 0; i < scan->runnable.count; i++) {
        if (strcmp(basename(scan->runnable.items[i]), ".git") == 0)
            review_named_by_link(review, scan->runnable.items[i]);
    }
    review_keep_removed(review);
}
