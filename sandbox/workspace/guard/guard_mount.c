/* Makes the private copy of a guarded path, and plans its mounts. */
#include "sandbox/workspace/guard/guards_internal.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sorted.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/guard/guard_copy.h"

bool guard_is_config_name(const char *path)
{
    const char *name = basename(path);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *head = path_join(parent, "HEAD");

    if (strcmp(name, "config") == 0 || strcmp(name, "config.worktree") == 0)
        return strstr(path, "/.git/") || access(head, F_OK) == 0 ||
               span_ends_with(span_of(parent), SPAN("/.config/git"));
    /* What else a repository names beside its config is an included file. */
    return strcmp(name, ".gitconfig") == 0 ||
           (strcmp(basename(parent), ".git") == 0 && !names_is_guarded(path));
}

void guard_note_cover(struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    guard->self = file_id_of(guard->path);
    guard->parent = file_id_of(parent);
}

void guard_share_tracked(struct guard_record *guards, struct strlist *files)
{
    for (size_t i = 0; i < files->count; i++) {
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_STRLIST struct strlist arguments = {0};
        AUTO_BUF struct buf tracked = {0};
        AUTO_FREE char *parent = files->items[i][0] ? path_parent(files->items[i]) : NULL;
        struct error ignored;
        if (!parent || !repository_find(&repository, parent) || !repository.top)
            continue;

        /* One git for each repository. A file that it answers for is not asked about again. */
        STRLIST_ADD(&arguments, "ls-files", "-z", "--");
        for (size_t j = i; j < files->count && arguments.count < 1000; j++) {
            AUTO_REPOSITORY struct repository its = {0};
            if (!path_is_within(files->items[j], repository.top))
                continue;
            AUTO_FREE char *directory = path_parent(files->items[j]);
            if (repository_find(&its, directory) && its.top && !strcmp(its.top, repository.top)) {
                STRLIST_ADD(&arguments, files->items[j] + strlen(repository.top) + 1);
                files->items[j][0] = '\0';
            }
        }
        if (!git_run(&(struct git_call){&repository, (const char *const *)arguments.items},
                     &tracked, &ignored))
            continue;
        for (struct span rest = buf_span(&tracked); rest.len;) {
            struct span name = span_take_until(&rest, '\0');
            AUTO_FREE char *path = mem_format("%s/%.*s", repository.top, SPAN_ARGS(name));
            struct guard *guard = table_get(&guards->by_path, span_of(path));
            if (guard && guard->kind == GUARD_PRIVATE)
                guard->kind = GUARD_SHARED;
        }
    }
}

bool guard_may_be_tracked(const struct guard *guard)
{
    const struct saved_file *top = saved_find(&guard->host, "");
    return top && S_ISREG(top->mode) && !strstr(guard->path, "/.git/") &&
           strcmp(basename(guard->path), ".git") != 0;
}

/* The mounts in a guarded directory stay as they are. Those that only pin a place are not such. */
static bool is_pin(const struct guard_record *guards, const struct plan *plan,
                   const struct mount *mount)
{
    return plan_lets_write(plan, mount->path) && !strlist_has(&guards->roots, mount->path);
}

static int compare_mount(const void *path, const void *mount)
{
    return strcmp(path, ((const struct mount *)mount)->path);
}

/* The names under `path` that are mounted on: pins, or all others. */
static void list_mounts_under(const struct guard_record *guards, const struct plan *plan,
                              const char *path, bool pins, struct strlist *names)
{
    AUTO_FREE char *prefix = mem_format("%s/", path);
    size_t first = sorted_lower_bound(prefix, plan->mounts, plan->mount_count, sizeof *plan->mounts,
                                      compare_mount);
    const struct mount *end = plan->mounts + plan->mount_count;
    bool has_checkouts = strcmp(basename(path), ".claude") == 0;

    for (const struct mount *mount = plan->mounts + first; mount < end; mount++) {
        struct span name = span_of(mount->path);
        if (!span_take_prefix(&name, span_of(prefix)))
            break;
        if (is_pin(guards, plan, mount) == pins &&
            !(has_checkouts && path_is_within(name.ptr, "worktrees")))
            STRLIST_ADD(names, name.ptr);
    }
}

bool guard_read_host(const struct guard_record *guards, const struct plan *plan,
                     struct guard *guard, struct error *err)
{
    saved_free(&guard->host);
    guard_set_exceptions(&guard->host, guard->path);
    list_mounts_under(guards, plan, guard->path, false, &guard->host.left_out);
    return saved_read(&guard->host, guard->path, "", err);
}

bool guard_can_be_private(const struct guard *guard)
{
    const struct saved_file *top = saved_find(&guard->host, "");
    return top && !S_ISLNK(top->mode);
}

void guard_sanitize(struct span text, struct buf *out)
{
    struct error ignored;
    if (!git_config_sanitize(text, out, &ignored))
        buf_clear(out);
}

/* A mount needs something to cover. */
static void add_mount_points(struct saved *given, const char *path)
{
    AUTO_STRLIST struct strlist names = given->left_out;

    /* Where nothing is mounted the agent writes to the copy, and that must be held, not dropped. */
    given->left_out = (struct strlist){0};
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FREE char *place = tree_join(path, name);
        AUTO_FREE char *above =
            span_dup(span_make(name, (size_t)MAX(basename(name) - name - 1, 0)));
        struct stat status;
        if (lstat(place, &status) < 0 || S_ISLNK(status.st_mode) || !saved_find(given, above))
            continue;
        saved_put(given, name, S_ISDIR(status.st_mode) ? S_IFDIR | 0755 : S_IFREG | 0600, SPAN(""));
        STRLIST_ADD(&given->left_out, name);
    }
}

bool guard_make_copy(struct guard_record *guards, struct guard *guard, const struct saved *source,
                     struct error *err)
{
    AUTO_SAVED struct saved before = guard->given;

    guard->given = (struct saved){0};
    saved_copy(&guard->given, source);
    if (guard->is_late)
        guard_copy_drop_credentials(guards, guard->path, &guard->given, &before);
    guard->is_config &= S_ISREG(source->files[0].mode);
    if (guard->is_config) {
        AUTO_BUF struct buf clean = {0};
        guard_sanitize(saved_text(source), &clean);
        saved_put(&guard->given, "", source->files[0].mode, buf_span(&clean));
    }
    add_mount_points(&guard->given, guard->path);
    /* A git that is about to write has followed the link already, so a config keeps its name. */
    if (!guard->is_config || !guard->number)
        guard->number = ++guards->copies;
    guard->link_number = guard->is_config ? guard->number : 0;
    AUTO_FREE char *private = guard_private_path(guards, guard);
    /* The agent can write in the directory of config files, and so could have taken the name. */
    return tree_remove(AT_FDCWD, private, err) && saved_write(&guard->given, private, "", err);
}

void guard_mount_copy(const struct guard_record *guards, struct plan *plan,
                      const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_STRLIST struct strlist pins = {0};

    /* Git follows a link before it locks and replaces its config, so only a link lets it write. */
    if (guard->is_config) {
        AUTO_FREE char *inside = path_join(GUARDS_GIT_DIRECTORY, basename(private));
        plan_mount_late(plan, MOUNT_LINK, guard->path, inside);
        return;
    }
    list_mounts_under(guards, plan, guard->path, true, &pins);
    for (size_t i = 0; i < pins.count; i++) {
        AUTO_FREE char *path = path_join(guard->path, pins.items[i]);
        AUTO_FREE char *source = path_join(private, pins.items[i]);
        plan_mount_late(plan, MOUNT_WRITE, path, source);
    }
    plan_mount_late(plan, MOUNT_WRITE, guard->path, private);

    AUTO_FREE char *checkouts = path_join(guard->path, "worktrees");
    const struct saved_file *place = saved_find(&guard->given, "worktrees");
    if (strcmp(basename(guard->path), ".claude") == 0 && place && S_ISDIR(place->mode) &&
        strcmp(plan_mount_over(plan, checkouts)->path, checkouts) != 0)
        plan_mount_late(plan, MOUNT_WRITE, checkouts, checkouts);
}

bool guard_make_room_for_checkouts(struct plan *plan, const struct guard *guard, struct error *err)
{
    AUTO_FREE char *checkouts = path_join(guard->path, "worktrees");
    AUTO_FREE char *parent = path_parent(guard->path);
    AUTO_FREE char *marker = path_join(parent, ".git");
    return strcmp(basename(guard->path), ".claude") != 0 || access(marker, F_OK) < 0 ||
           !path_is_within(plan->directory, parent) ||
           mountpoints_add(&plan->mountpoints, checkouts, NULL, err);
}

void guard_announce_read_only(const struct error *why)
{
    log_line("%s, so it is read-only in the sandbox; --write lets the agent change it", why->text);
}
