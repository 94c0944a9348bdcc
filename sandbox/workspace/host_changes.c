#include "sandbox/workspace/host_changes.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "common/spawn.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/plan/plan.h"
#include "sandbox/view/git_settings.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/guard/guards.h"
#include "sandbox/workspace/hidden/hidden.h"
#include "sandbox/workspace/hidden/ignore_lists.h"
#include "sandbox/workspace/hidden/stand_in.h"
#include "sandbox/workspace/watch/watcher.h"

/*
 * Git takes a worktree whose `.git` file is missing for a deleted one, and `git worktree prune`
 * removes its index and HEAD (P8). view/git_paths.c shows that file of each worktree at the start.
 * show_new_worktree shows it for a worktree that the host adds or moves during a run.
 */

/* The workspace's parent is read-only, but a clone of its mount need not be. */
static int open_writable(int directory)
{
    struct mount_attr attributes = {.attr_clr = MOUNT_ATTR_RDONLY};
    AUTO_FD int tree = open_tree(
        directory, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0)
        return -1;
    return file_take(&tree);
}

/*
 * Creates `marker` below `top`, a directory of the sandbox's own. Git only asks whether the name
 * exists. It is a socket, so that sibling_files.h does not keep it as the agent's work.
 */
static bool make_marker(int mounts, const char *top, char *marker)
{
    AUTO_FD int owner = ioctl(mounts, NS_GET_USERNS);
    REQUIRE(owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(mounts, CLONE_NEWNS) == 0);
    AUTO_FD int shown = tree_open(AT_FDCWD, top, O_PATH | O_DIRECTORY);
    AUTO_FD int tree = shown < 0 ? -1 : open_writable(shown);
    REQUIRE(tree >= 0);

    char *rest = marker + strlen(top) + (top[1] != '\0');
    for (char *end = rest;; *end++ = '/') {
        end = strchrnul(end, '/');
        bool is_last = !*end;
        const char *name;
        *end = '\0';
        AUTO_FD int parent = tree_open_parent(tree, rest, &name);
        REQUIRE(parent >= 0);
        int result =
            is_last ? mknodat(parent, name, S_IFSOCK | 0444, 0) : mkdirat(parent, name, 0755);
        REQUIRE(result == 0 || errno == EEXIST);
        if (is_last)
            return true;
    }
}

/* Uses a child, because no process can leave a user namespace again. */
static bool show_marker(int init, const char *top, char *marker, struct error *err)
{
    AUTO_FD int mounts = late_open_entry(init, "ns/mnt", err);
    int status = -1;

    TRY(mounts >= 0);
    pid_t pid = child_fork();
    if (pid == 0)
        _exit(make_marker(mounts, top, marker) ? 0 : errno);
    if (pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid)
        errno = WEXITSTATUS(status);
    return status == 0 || FAIL_ERRNO(err, "cannot make %s in the sandbox", marker);
}

/*
 * If `git_dir` is a linked worktree's, and the sandbox whose first process is the pidfd `init` does
 * not show that worktree, makes its `.git` exist there. It logs a failure.
 */
static void show_new_worktree(const struct plan *plan, int init, const char *git_dir)
{
    AUTO_REPOSITORY struct repository claimed = {0};
    AUTO_REPOSITORY struct repository found = {0};
    struct error why;

    /* The agent can write `gitdir`, so the worktree must name the git directory in turn. */
    repository_of_git_dir(&claimed, git_dir);
    if (!claimed.top || !repository_at(&found, claimed.top) || strcmp(found.git_dir, git_dir) != 0)
        return;
    AUTO_FREE char *marker = path_join(found.top, ".git");
    const struct mount *over = plan_mount_over(plan, marker);
    if (!git_can_place(plan, marker) && !(over && over->kind == MOUNT_HIDDEN))
        return;
    if (!show_marker(init, over ? over->path : "/", marker, &why))
        log_line("warning: %s; `git worktree lock %s` keeps the agent's git from pruning it",
                 why.text, found.top);
}

/* One change, and the state of its path before it was protected. */
struct change_context {
    struct hidden *hidden;
    struct guard_record *guards; /* or NULL */
    struct plan *plan;
    int init; /* -1 once the sandbox has ended */
    const struct watcher_change *change;
    const char *path;
    struct strlist *alarms;
    struct stat status; /* on the host; zeroed if it is gone */
    bool is_visible;    /* the agent can see the host's file, or could while it was there */
    bool has_alarm;
};

static bool is_uncovered(const struct change_context *context, const char *path)
{
    if (overlay_holds(context->plan, path))
        return !overlay_is_masked(context->plan, path);

    if (context->init < 0)
        return true;

    /* The plan does not follow a renamed directory, so ask the sandbox itself. */
    AUTO_FREE char *root = freezer_root(context->init);
    AUTO_FREE char *inside = mem_format("%s%s", root, path);
    struct statx seen;
    return statx(AT_FDCWD, inside, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &seen) < 0 ||
           !(seen.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Before Linux 6.5, a read through an overlay raises no event on the file below. */
static bool are_reads_seen(const struct change_context *context)
{
    struct utsname system;
    return !overlay_holds(context->plan, context->path) ||
           (uname(&system) == 0 && strverscmp(system.release, "6.5") >= 0);
}

/* A descriptor on an overlay has another device number, so it is found by its path. */
static bool is_open_in_sandbox(const struct change_context *context)
{
    bool by_path = S_ISDIR(context->status.st_mode) || overlay_holds(context->plan, context->path);
    return context->init >= 0 &&
           freezer_finds_open(context->init, &context->status, by_path ? context->path : NULL);
}

/* A version that is gone cannot be checked, so assume that it had a secret. */
static bool may_have_read_other_version(const struct change_context *context)
{
    const struct watcher_change *change = context->change;
    return change->was_lost_read ||
           (change->was_lost &&
            (!are_reads_seen(context) ||
             (context->init >= 0 && freezer_finds_removed(context->init, context->path))));
}

static bool may_have_been_read(const struct change_context *context)
{
    /* A hard link leaves the content under a name that is not hidden. */
    return context->change->was_read || !are_reads_seen(context) ||
           (S_ISREG(context->status.st_mode) && context->status.st_nlink > 1) ||
           (S_ISDIR(context->status.st_mode) && !tree_is_empty(AT_FDCWD, context->path));
}

static void raise_alarm(struct change_context *context)
{
    if (context->has_alarm)
        return;
    context->has_alarm = true;
    strlist_take(context->alarms, mem_format("%s was written from outside, and may have been read "
                                             "before it was hidden again",
                                             context->path));
}

static void raise_alarm_if_read(struct change_context *context)
{
    if (context->is_visible && (may_have_read_other_version(context) ||
                                may_have_been_read(context) || is_open_in_sandbox(context)))
        raise_alarm(context);
}

/* Whether the stand-in leaves out nothing that could be a secret. */
static bool has_nothing_to_hide(const struct change_context *context,
                                const struct hidden_file *file)
{
    AUTO_BUF struct buf content = {0};
    AUTO_BUF struct buf unwanted = {0};

    REQUIRE(context->status.st_nlink == 1 || names_is_in_package(file->path));
    REQUIRE(tree_read_small(file->path, &content));
    return !buf_len(&content) || !stand_in_for_file(&unwanted, file->path, file->kind,
                                                    &(struct stand_in_placeholders){0});
}

static bool mask(const struct change_context *context, enum mount_kind kind, const char *path,
                 struct span text, struct error *err)
{
    if (context->init < 0)
        return true;
    if (overlay_holds(context->plan, path))
        return overlay_cover(context->plan, context->init, path, text, err);
    plan_mount_late(context->plan, kind, path, NULL);
    plan_set_text(context->plan, path, text);
    return late_mount(context->init, plan_mount_over(context->plan, path), 1, err);
}

static void explain_agents_link(const struct watcher_change *change)
{
    log_line("the agent does not see your change to %s in this run, because it made the link %s "
             "to that file; if you wrote a secret there, move it before the next run",
             change->path, change->link);
}

/* P8: otherwise an agent could make a link, and have any file hidden from all later runs. */
static void forget_for_later_runs(struct hidden *hidden, const struct hidden_file *file)
{
    struct error why;
    if (!remembered_update(&hidden->remembered,
                           &(struct remembered_file){.path = file->path, .kind = NAME_ORDINARY}, 1,
                           &why))
        log_line("warning: later runs may hide %s too: %s", file->path, why.text);
}

static bool hide_file(struct change_context *context, struct error *err)
{
    struct hidden *hidden = context->hidden;
    AUTO_FREE char *real = realpath(context->path, NULL);
    bool is_new = real && !hidden_find(hidden, real);
    bool was_remembered = real && remembered_find(&hidden->remembered, real);
    const struct hidden_file *file =
        hidden_check(hidden, context->plan, context->change->link ?: context->path);
    AUTO_BUF struct buf text = {0};

    if (file && context->change->is_agents_link && !was_remembered) {
        forget_for_later_runs(hidden, file);
        if (is_new)
            explain_agents_link(context->change);
    }
    if (!file || !is_uncovered(context, file->path))
        return true;
    /* A link's target was readable before the link existed, so reading it raises no alarm. */
    if (!S_ISLNK(context->status.st_mode) && !has_nothing_to_hide(context, file))
        raise_alarm_if_read(context);
    /* The host may yet write a secret into the file, which an open descriptor would read. */
    else if (!S_ISLNK(context->status.st_mode) && is_open_in_sandbox(context))
        raise_alarm(context);
    if (context->init < 0)
        return true;
    hidden_text(hidden, file, &text);
    TRY(mask(context, MOUNT_TEXT, file->path, buf_span(&text), err));

    /* P8: `git add -A` must not commit the stand-in. */
    const struct mount *list = is_new ? ignore_add_late(context->plan, file) : NULL;
    return !list || late_mount(context->init, list, 1, err);
}

/* The agent has a private copy of the file at `real`, and reads of that copy are not watched. */
static void raise_alarm_if_secret(struct change_context *context, char *real)
{
    struct change_context target = *context;
    if (!hidden_is_shown(context->hidden, context->plan, context->path) &&
        lstat(real, &target.status) == 0 && S_ISREG(target.status.st_mode) &&
        !has_nothing_to_hide(&target,
                             &(struct hidden_file){real, .kind = names_kind(context->path)}))
        raise_alarm(context);
}

static bool hide_hosts_link(struct change_context *context, struct error *err)
{
    AUTO_FREE char *target = tree_link_target(context->path);
    if (target && !names_is_hidden(target) && guard_copy_has(context->guards, target))
        raise_alarm_if_secret(context, target);
    return hide_file(context, err);
}

static bool hide(struct change_context *context, struct error *err)
{
    const struct hidden *hidden = context->hidden;
    bool is_listed = tree_is_among(context->path, &hidden->blank) ||
                     tree_is_among(context->path, &hidden->sources);
    mode_t mode = context->status.st_mode;

    if (context->is_visible &&
        (is_listed || !hidden_is_shown(hidden, context->plan, context->path)) &&
        may_have_read_other_version(context))
        raise_alarm(context);
    if (!mode)
        return true;
    if (S_ISDIR(mode) && is_listed && context->is_visible) {
        raise_alarm_if_read(context);
        return mask(context, MOUNT_HIDDEN, context->path, SPAN(""), err);
    }
    if (!context->is_visible)
        return true;
    /* P7: the watcher reports no link that is known to be the agent's, so it may be the user's. */
    if (S_ISLNK(mode))
        return hide_hosts_link(context, err);
    return !S_ISREG(mode) || hide_file(context, err);
}

/* P1: a git config file may hold a token. `clean` gets its text without credentials. */
static bool has_credentials(const char *path, struct buf *clean)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    struct stat status;

    REQUIRE(lstat(path, &status) == 0 && S_ISREG(status.st_mode));
    return !file_read(path, GIT_CONFIG_MAX, &text, &ignored) ||
           !git_config_sanitize(buf_span(&text), clean, &ignored) ||
           !span_equal(buf_span(&text), buf_span(clean));
}

/* The private copy of an included file is not sanitized, and a shared file has no copy. */
static bool shows_credentials(const struct change_context *context)
{
    AUTO_FREE char *root = freezer_root(context->init);
    AUTO_FREE char *inside = mem_format("%s%s", root, context->path);
    AUTO_BUF struct buf clean = {0};
    return is_uncovered(context, context->path) || has_credentials(inside, &clean);
}

static void check_lock(struct change_context *context)
{
    AUTO_FREE char *config =
        mem_format("%.*s", (int)(strlen(context->path) - strlen(".lock")), context->path);
    AUTO_BUF struct buf clean = {0};
    if (may_have_read_other_version(context) && has_credentials(config, &clean))
        raise_alarm(context);
}

/* Repeats any other mount of the plan: a protected path, a socket's mask or an ignore list. */
static bool mount_again(const struct change_context *context, struct error *err)
{
    const struct mount *mount = plan_mount_over(context->plan, context->path);
    bool is_directory = S_ISDIR(context->status.st_mode);
    if (!mount || strcmp(mount->path, context->path) != 0 ||
        overlay_holds(context->plan, context->path) ||
        (mount->kind == MOUNT_TEXT && is_directory) ||
        (mount->kind == MOUNT_HIDDEN && !is_directory))
        return true;

    AUTO_FREE char *parent = path_parent(context->path);
    if (mount->kind == MOUNT_READ && plan_lets_write(context->plan, parent) &&
        (context->change->is_suspect || is_open_in_sandbox(context)))
        strlist_take(
            context->alarms,
            mem_format("%s was replaced from outside, and the agent may have written to it "
                       "before it was protected again",
                       context->path));
    return late_mount(context->init, mount, 1, err);
}

static void check_directory(const struct change_context *context)
{
    const unsigned reasons = context->change->reasons;
    if (reasons & WATCHER_UNKNOWN)
        strlist_take(
            context->alarms,
            mem_format("too many files changed at once to follow, so a hidden file that came "
                       "and went, as in %s, may have been read",
                       context->path));
    if ((reasons & WATCHER_MOVED) && context->init >= 0 &&
        overlay_is_stale(context->plan, context->init, context->path))
        strlist_take(
            context->alarms,
            mem_format("%s was moved from outside while the agent was using it, so a hidden "
                       "file that is made in it cannot be covered; move it back, or end the "
                       "run",
                       context->path));
}

/* P1: for a path in a private copy, which follows the host except for credentials. */
static bool protect_copied(struct change_context *context, struct error *err)
{
    const struct watcher_change *change = context->change;
    AUTO_BUF struct buf clean = {0};

    if ((change->reasons & WATCHER_CONFIG) && change->was_shown &&
        has_credentials(context->path, &clean))
        raise_alarm(context);
    if (context->init >= 0)
        guard_copy_follow(context->guards, context->path);
    if (!(change->reasons & WATCHER_HIDDEN))
        return true;
    if (change->was_shown)
        raise_alarm_if_secret(context, change->path);
    return !S_ISLNK(context->status.st_mode) || hide_hosts_link(context, err);
}

static bool protect(struct change_context *context, struct error *err)
{
    const unsigned reasons = context->change->reasons;
    AUTO_FREE char *parent = path_parent(context->path);
    AUTO_BUF struct buf config = {0};

    check_directory(context);
    if (lstat(context->path, &context->status) < 0)
        context->status = (struct stat){0};
    if (reasons & WATCHER_LOCK)
        check_lock(context);
    if ((reasons & WATCHER_WORKTREE) && context->init >= 0)
        show_new_worktree(context->plan, context->init, parent);
    if ((reasons & WATCHER_COPIED) && !plan_shows(context->plan, parent))
        return protect_copied(context, err);
    if (!(reasons & (WATCHER_HIDDEN | WATCHER_MOUNTED | WATCHER_GUARDED | WATCHER_CONFIG)))
        return true;

    context->is_visible = is_uncovered(context, context->path);
    bool has_token = !(reasons & WATCHER_HIDDEN) && (reasons & WATCHER_CONFIG) &&
                     context->is_visible && has_credentials(context->path, &config);
    if (reasons & WATCHER_HIDDEN)
        TRY(hide(context, err));
    if (has_token)
        raise_alarm_if_read(context);
    if (context->init < 0)
        return true;
    if (has_token && !plan_lets_write(context->plan, parent))
        return mask(context, MOUNT_TEXT, context->path, buf_span(&config), err);

    /* Only the host can have replaced a file on which a private copy was mounted. */
    const struct guard *guard = guard_record_find(context->guards, context->path);
    bool is_guarded = ((reasons & WATCHER_GUARDED) && !S_ISSOCK(context->status.st_mode)) ||
                      (guard && guard->kind == GUARD_PRIVATE);
    /*
     * P7: anyone can write a token, so a token does not prove that the file is the user's. And a
     * descriptor that was opened before the mount could still write to the file.
     */
    if (is_guarded || has_token)
        TRY(guards_cover_again(context->guards, context->plan, context->init, context->path,
                               !is_guarded || context->change->is_suspect ||
                                   (context->is_visible && is_open_in_sandbox(context)),
                               err));
    /* --write shows a file unchanged. */
    guard = guard_record_over(context->guards, context->path);
    if (has_token && !(guard && guard->kind == GUARD_LIVE) && shows_credentials(context))
        return mask(context, MOUNT_TEXT, context->path, buf_span(&config), err);
    return (reasons & WATCHER_HIDDEN) || !context->status.st_mode ||
           !is_uncovered(context, context->path) || mount_again(context, err);
}

/* Call it before any copy follows the host, as the target may have changed too. True if new. */
static bool keep_target_out_of_copies(struct hidden *hidden, struct guard_record *guards,
                                      const struct plan *plan, const char *link)
{
    AUTO_FREE char *target = tree_link_target(link);
    AUTO_STRLIST struct strlist paths = {0};
    if (!target || !guard_copy_covers(guards, target) || hidden_is_shown(hidden, plan, link) ||
        strlist_has(&guards->hidden, target))
        return false;
    STRLIST_ADD(&paths, target);
    guards_add_hidden(guards, &paths);
    return true;
}

static bool comes_first(const struct watcher_change *change)
{
    return (change->reasons & WATCHER_HIDDEN) && !(change->reasons & WATCHER_COPIED);
}

/*
 * Hidden files come first, because the plan stops showing the contents of a new guarded directory.
 * Otherwise a directory comes before its contents.
 */
static int compare_changes(const void *a, const void *b)
{
    const struct watcher_change *first = a, *second = b;
    int order = comes_first(second) - comes_first(first);
    /* P1: targets come before links, as a link's mask would hide that its target was read. */
    order = order ?: !!(second->reasons & WATCHER_TARGET) - !!(first->reasons & WATCHER_TARGET);
    return order ?: strcmp(first->path, second->path);
}

bool host_changes_protect(struct hidden *hidden, struct guard_record *guards, struct plan *plan,
                          int init, struct watcher_changes *changes, struct strlist *alarms,
                          struct error *err)
{
    size_t left = 0;
    for (size_t i = 0; i < changes->count; i++) {
        if (changes->items[i].reasons & WATCHER_MOVED) {
            TRY(overlay_refresh(plan, init, err));
            break;
        }
    }
    for (size_t i = 0; i < changes->count; i++) {
        const struct watcher_change *change = &changes->items[i];
        if (change->reasons & WATCHER_HIDDEN)
            keep_target_out_of_copies(hidden, guards, plan, change->path);
        if (change->link && keep_target_out_of_copies(hidden, guards, plan, change->link) &&
            change->is_agents_link)
            explain_agents_link(change);
    }
    if (changes->count)
        qsort(changes->items, changes->count, sizeof *changes->items, compare_changes);
    for (size_t i = 0; i < changes->count; i++) {
        struct watcher_change change = changes->items[i];
        if (protect(
                &(struct change_context){hidden, guards, plan, init, &change, change.path, alarms},
                err))
            watcher_change_free(&change);
        else
            changes->items[left++] = change;
    }
    changes->count = left;
    return left == 0;
}

void host_changes_find_reads(struct hidden *hidden, struct guard_record *guards, struct plan *plan,
                             const struct watcher_changes *changes, struct strlist *alarms)
{
    struct error ignored;
    for (const struct watcher_change *each = changes->items; each < changes->items + changes->count;
         each++) {
        if (each->was_read || each->was_shown || each->was_lost_read ||
            (each->reasons & WATCHER_UNKNOWN))
            protect(&(struct change_context){hidden, guards, plan, -1, each, each->path, alarms},
                    &ignored);
    }
}
