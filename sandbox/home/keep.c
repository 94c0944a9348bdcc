#include "sandbox/home/keep.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/digest.h"
#include "common/encode.h"
#include "common/log.h"
#include "common/state.h"
#include "sandbox/files/tree.h"

#define STORES "home-paths/1"
#define DIRECTORIES "directories"
#define REMOVED "removed-"
#define ID_LENGTH 16
#define MEASURE_DEPTH_MAX 64
#define BLOCK_SIZE 512

int keep_share(const char *store)
{
    AUTO_FD int lock = open(store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return lock >= 0 && flock(lock, LOCK_SH) == 0 ? file_take(&lock) : -1;
}

static bool write_label(const char *store, const char *name, const char *text, struct error *err)
{
    AUTO_FREE char *path = path_join(store, name);
    return access(path, F_OK) == 0 || file_replace_unsynced(path, span_of(text), 0600, err);
}

static bool open_store(struct keep *keep, const char *state, const char *workspace,
                       const struct agent *agent, struct error *err)
{
    /* P7: what a run with a private copy leaves must not act in one that writes the workspace. */
    const char *mode = workspace_names[agent->sandbox.workspace];
    AUTO_FREE char *owner = mem_format("%s\n%s\n%s", agent->name, mode, workspace);
    const struct digest digest = digest_of(span_of(owner));
    AUTO_FREE char *id = digest_to_hex(&digest);
    AUTO_FREE char *stores = state_path(state, STORES);

    TRY(file_make_directory(stores, STATE_DIRECTORY_MODE, err));
    /* So that no removal comes between making the store and locking it. */
    AUTO_FD int all = state_file_lock_directory(stores, err);
    TRY(all >= 0);
    keep->store = mem_format("%s/%.*s", stores, ID_LENGTH, id);
    keep->lock = -1;
    TRY(file_make_directory(keep->store, STATE_DIRECTORY_MODE, err));
    if ((keep->lock = keep_share(keep->store)) < 0 || futimens(keep->lock, NULL) < 0)
        return FAIL_ERRNO(err, "cannot use %s", keep->store);
    for (const char *const *name = (const char *[]){DIRECTORIES, KEEP_FILES, KEEP_APPLIED, NULL};
         *name; name++) {
        if (mkdirat(keep->lock, *name, STATE_DIRECTORY_MODE) < 0 && errno != EEXIST)
            return FAIL_ERRNO(err, "cannot make %s/%s", keep->store, *name);
    }
    return write_label(keep->store, "workspace", workspace, err) &&
           write_label(keep->store, "mode", mode, err) &&
           write_label(keep->store, "agent", agent->name, err);
}

char *keep_directory_path(const struct keep *keep, const char *path)
{
    AUTO_BUF struct buf name = {0};
    percent_encode(&name, span_of(path));
    return mem_format("%s/" DIRECTORIES "/%s", keep->store, buf_text(&name));
}

bool keep_has_directory_over(const struct keep *keep, const char *path)
{
    return path_is_within_any(path, &keep->directories);
}

bool keep_is_sandboxes_own(const struct keep *keep, const struct plan *plan, const char *path)
{
    AUTO_FREE char *inside = path_join(plan->home, path);
    const struct mount *over = plan_mount_over(plan, inside);
    return (strcmp(over->path, plan->home) == 0 && !plan_shows(plan, inside)) ||
           strlist_has(&keep->directories, path_below(plan->home, over->path));
}

bool keep_has_file(const struct keep *keep, const char *path)
{
    AUTO_FREE char *file = mem_format("%s/" KEEP_FILES "/%s", keep->store, path);
    struct stat status;
    return stat(file, &status) == 0 && S_ISREG(status.st_mode);
}

/* The type of a path with no slash at its end, as in st_mode; or 0 if its first run decides. */
static mode_t find_type(const struct keep *keep, const struct plan *plan, const char *path,
                        const struct strlist *paths, const struct agent *agent)
{
    AUTO_FREE char *directory = keep_directory_path(keep, path);
    AUTO_FREE char *own = path_join(plan->home, path);
    struct stat status;

    for (size_t i = 0; i < paths->count; i++) {
        if (path_below(path, paths->items[i]) != paths->items[i])
            return S_IFDIR;
    }
    for (size_t i = 0; i < agent->exports.count; i++) {
        const struct export *export = &agent->exports.items[i];
        if (export->kind != EXPORT_VARIABLE && path_is_within(export->name, path))
            return strcmp(export->name, path) == 0 ? S_IFREG : S_IFDIR;
    }
    if (strlist_has(&agent->sandbox.service_keep, path) || keep_has_file(keep, path))
        return S_IFREG;
    return stat(directory, &status) == 0 || stat(own, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

/*
 * P1: nothing of the host's is mounted inside a kept directory. A parallel run's agent could move
 * the mount points while they are made, and so uncover a hidden file.
 */
static const struct mount *find_mount_below(const struct plan *plan, const char *inside)
{
    for (size_t i = plan_find_place(plan, inside); i < plan->mount_count; i++) {
        if (path_is_within(plan->mounts[i].path, inside))
            return &plan->mounts[i];
    }
    return NULL;
}

static bool add_directory(struct keep *keep, struct plan *plan, const char *path, struct error *err)
{
    AUTO_FREE char *source = keep_directory_path(keep, path);
    AUTO_FREE char *inside = path_join(plan->home, path);
    const struct mount *over = plan_mount_over(plan, inside);

    TRY(file_make_directory(source, STATE_DIRECTORY_MODE, err));
    /* An agent may have closed it. */
    if (chmod(source, STATE_DIRECTORY_MODE) < 0)
        return FAIL_ERRNO(err, "cannot use %s", source);
    if (keep_has_directory_over(keep, path)) {
        /* bwrap would follow a link on the way, and a late mount does not. */
        TRY(home_make_directory(over->source, path_below(over->path, inside), err));
        plan_mount_late(plan, MOUNT_WRITE, inside, source);
    } else {
        plan_mount(plan, MOUNT_WRITE, inside, source);
    }
    STRLIST_ADD(&keep->directories, path);
    return true;
}

/* A preset keeps what it imports, and then the user's own can be shown in place of the copy. */
static bool is_shown_instead(const struct plan *plan, const struct sandbox_settings *settings,
                             const char *inside)
{
    for (size_t i = 0; i < settings->import_count; i++) {
        if (strlist_has(&settings->imports[i].paths, path_below(plan->home, inside)))
            return plan_shows(plan, inside);
    }
    return false;
}

/* Adds those of `paths` that can be kept. What the agent writes on the host lasts anyway. */
static bool choose(struct strlist *chosen, const struct plan *plan,
                   const struct sandbox_settings *settings, const struct strlist *paths,
                   struct error *err)
{
    bool is_whole = true;
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *path = path_join(plan->home, paths->items[i]);
        if (span_ends_with(span_of(path), SPAN("/")))
            *strrchr(path, '/') = '\0';
        const struct mount *over = plan_mount_over(plan, path);
        bool is_own = over->kind == MOUNT_SCRATCH && strcmp(over->path, plan->home) == 0;
        const struct mount *other = is_own ? find_mount_below(plan, path) : over;
        if (!other)
            strlist_add_once(chosen, span_of(paths->items[i]));
        else if (is_whole && !plan_lets_write(plan, path) &&
                 (paths == &settings->keep || !is_shown_instead(plan, settings, path)))
            is_whole = FAIL(err,
                            "cannot keep %s, because the sandbox shows %s; keep a narrower path, "
                            "or show less",
                            path, other->path);
    }
    return is_whole;
}

bool keep_plan(struct keep *keep, struct plan *plan, const char *state, const struct agent *agent,
               struct error *err)
{
    AUTO_STRLIST struct strlist paths = {0};
    bool has_workspace = strcmp(plan->directory, plan->home) != 0;

    TRY(choose(&paths, plan, &agent->sandbox, &agent->sandbox.keep, err));
    if (!choose(&paths, plan, &agent->sandbox, &agent->sandbox.service_keep, err))
        log_line("%s", err->text);
    TRY(!paths.count || open_store(keep, state, has_workspace ? plan->directory : "", agent, err));
    /* Outer directories come first. */
    strlist_sort(&paths);
    for (size_t i = 0; i < paths.count; i++) {
        struct span given = span_of(paths.items[i]);
        AUTO_FREE char *with_slash = mem_format("%.*s/", SPAN_ARGS(given));
        bool has_slash = span_drop_suffix(&given, SPAN("/"));
        AUTO_FREE char *path = span_dup(given);
        if (strlist_has(&paths, with_slash))
            continue;
        mode_t type = has_slash ? S_IFDIR : find_type(keep, plan, path, &paths, agent);
        if (type == S_IFDIR)
            TRY(add_directory(keep, plan, path, err));
        else if (!keep_has_directory_over(keep, path))
            STRLIST_ADD(&keep->files, path);
        if (!type)
            STRLIST_ADD(&keep->undecided, path);
    }
    return true;
}

void keep_free(struct keep *keep)
{
    if (keep->store)
        file_close(&keep->lock);
    mem_free(keep->store);
    strlist_free(&keep->directories);
    strlist_free(&keep->files);
    strlist_free(&keep->undecided);
}

/* Listing and removing. */

static char *read_label(int store, const char *name)
{
    AUTO_BUF struct buf text = {0};
    tree_read_at(store, name, PATH_MAX, &text);
    return span_dup(buf_span(&text));
}

bool keep_list(struct keep_list *list, const char *state, struct error *err)
{
    AUTO_FREE char *stores = state_path(state, STORES);
    AUTO_STRLIST struct strlist ids = {0};

    TRY(state_file_list(stores, &ids, err));
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_FREE char *path = path_join(stores, ids.items[i]);
        AUTO_FD int store = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        struct stat status;
        if (store < 0 || fstat(store, &status) < 0)
            continue;
        struct keep_entry *entry = APPEND(list->items, list->count);
        *entry = (struct keep_entry){
            mem_strdup(ids.items[i]),       read_label(store, "agent"),
            read_label(store, "workspace"), read_label(store, "mode"),
            status.st_mtime * CLOCK_SECOND, .is_in_use = flock(store, LOCK_EX | LOCK_NB) < 0};
        /* What an interrupted removal has left counts as gone too. */
        entry->is_gone =
            span_starts_with(span_of(entry->id), SPAN(REMOVED)) ||
            (entry->workspace[0] && access(entry->workspace, F_OK) < 0 && errno == ENOENT);
    }
    return true;
}

void keep_list_free(struct keep_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        mem_free(list->items[i].id);
        mem_free(list->items[i].agent);
        mem_free(list->items[i].workspace);
        mem_free(list->items[i].mode);
    }
    mem_free(list->items);
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes MEASURE_DEPTH_MAX deep */
static uint64_t measure(int parent, const char *name, unsigned depth)
{
    AUTO_STRLIST struct strlist names = {0};
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    uint64_t size = (uint64_t)status.st_blocks * BLOCK_SIZE;
    if (!S_ISDIR(status.st_mode) || depth == MEASURE_DEPTH_MAX)
        return size;
    AUTO_FD int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || !strlist_read_directory(fd, &names))
        return size;
    for (size_t i = 0; i < names.count; i++)
        size += measure(fd, names.items[i], depth + 1);
    return size;
}

uint64_t keep_measure(const char *state, const char *id, struct strlist *paths)
{
    AUTO_FREE char *store = mem_format("%s/" STORES "/%s", state, id);
    AUTO_FREE char *directories = path_join(store, DIRECTORIES);
    AUTO_FREE char *files = path_join(store, KEEP_FILES);
    AUTO_STRLIST struct strlist names = {0};
    struct error ignored;

    for (size_t i = 0; (i || state_file_list(directories, &names, &ignored)) && i < names.count;
         i++) {
        AUTO_BUF struct buf path = {0};
        percent_decode(&path, span_of(names.items[i]));
        strlist_take(paths, mem_format("%s/", buf_text(&path)));
    }
    home_list_files(files, paths);
    strlist_sort(paths);
    return measure(AT_FDCWD, store, 0);
}

bool keep_remove(const char *state, const char *id, struct error *err)
{
    AUTO_FREE char *stores = state_path(state, STORES);
    AUTO_FREE char *removed = mem_format(REMOVED "%s-%d", id, getpid());
    AUTO_FD int all = state_file_lock_directory(stores, err);
    TRY(all >= 0);

    AUTO_FD int store = openat(all, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store >= 0 && flock(store, LOCK_EX | LOCK_NB) < 0)
        return FAIL(err, "a run is using %s; end that run first", id);
    /* From here on a run starts afresh, and need not wait for a large cache to go. */
    if (store < 0 || renameat(all, id, all, removed) < 0 || flock(all, LOCK_UN) < 0)
        return FAIL_ERRNO(err, "cannot remove %s/%s", stores, id);
    return tree_remove(all, removed, err);
}
