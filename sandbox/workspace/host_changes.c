#include "sandbox/workspace/host_changes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "common/file.h"
#include "common/log.h"
#include "sandbox/control/freeze.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/guard/guards.h"
#include "sandbox/workspace/hidden/ignore_lists.h"
#include "sandbox/workspace/hidden/stand_in.h"
#include "sandbox/workspace/hidden/tracked.h"
#include "sandbox/workspace/overlay_setup.h"
#include "sandbox/workspace/worktrees.h"

/* One change, and how its path stood before anything was done about it. */
struct covering {
    struct view *view;
    struct plan *plan;
    int init; /* -1 once the sandbox has ended */
    const struct watcher_change *change;
    const char *path;
    struct strlist *alarms;
    struct stat status; /* on the host; zeroed if it is gone */
    bool is_open;       /* the agent can see the host's file, or could while it was there */
    bool has_alarm;
};

static bool is_uncovered(const struct covering *self, const char *path)
{
    if (overlay_holds(self->plan, path))
        return !overlay_is_masked(self->plan, path);

    if (self->init < 0)
        return true;

    /* The plan does not follow a directory that is renamed, so the sandbox itself is asked. */
    AUTO_FREE char *root = freezer_root(self->init);
    AUTO_FREE char *inside = mem_format("%s%s", root, path);
    struct statx seen;
    return statx(AT_FDCWD, inside, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &seen) < 0 ||
           !(seen.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Before Linux 6.5, a read through an overlay raises no event on the file below. */
static bool are_reads_seen(const struct covering *self)
{
    struct utsname system;
    return !overlay_holds(self->plan, self->path) ||
           (uname(&system) == 0 && strverscmp(system.release, "6.5") >= 0);
}

/* A descriptor on an overlay has another device, and so is known by its path. */
static bool is_held(const struct covering *self)
{
    bool by_path = S_ISDIR(self->status.st_mode) || overlay_holds(self->plan, self->path);
    return self->init >= 0 &&
           freezer_finds_open(self->init, &self->status, by_path ? self->path : NULL);
}

/* Of a version that is gone, nothing tells that it is harmless. */
static bool may_have_read_other_version(const struct covering *self)
{
    const struct watcher_change *change = self->change;
    return change->was_lost_read ||
           (change->was_lost &&
            (!are_reads_seen(self) ||
             (self->init >= 0 && freezer_finds_removed(self->init, self->path))));
}

static bool may_have_been_read(const struct covering *self)
{
    /* A hard link leaves the content under a name that is not hidden. */
    return self->change->was_read || !are_reads_seen(self) ||
           (S_ISREG(self->status.st_mode) && self->status.st_nlink > 1) ||
           (S_ISDIR(self->status.st_mode) && !tree_is_empty(AT_FDCWD, self->path));
}

static void raise_alarm(struct covering *self)
{
    if (self->has_alarm)
        return;
    self->has_alarm = true;
    strlist_take(self->alarms, mem_format("%s was written from outside, and may have been read "
                                          "before it was hidden again",
                                          self->path));
}

static void raise_alarm_if_read(struct covering *self)
{
    if (self->is_open &&
        (may_have_read_other_version(self) || may_have_been_read(self) || is_held(self)))
        raise_alarm(self);
}

/* Whether the stand-in leaves out nothing that could be a secret. */
static bool has_nothing_to_hide(const struct covering *self, const struct hidden_file *file)
{
    const struct mask_placeholders none = {0};
    AUTO_BUF struct buf content = {0};
    AUTO_BUF struct buf unwanted = {0};

    REQUIRE(self->status.st_nlink == 1 || names_is_in_package(file->path));
    REQUIRE(tracked_read(file->path, &content));
    return !buf_len(&content) ||
           (file->kind == NAME_DOTENV && !mask_dotenv(&unwanted, buf_span(&content), &none)) ||
           (file->kind == NAME_NPMRC && !mask_npmrc(&unwanted, buf_span(&content), &none));
}

static bool mask(const struct covering *self, enum mount_kind kind, const char *path,
                 struct span text, struct error *err)
{
    if (self->init < 0)
        return true;
    if (overlay_holds(self->plan, path))
        return overlay_cover(self->plan, self->init, path, text, err);
    plan_mount_late(self->plan, kind, path, NULL);
    plan_set_text(self->plan, path, text);
    return late_mount(self->init, plan_mount_over(self->plan, path), 1, err);
}

static bool is_among(const char *path, const struct strlist *given)
{
    for (size_t i = 0; i < given->count; i++) {
        AUTO_FREE char *real = realpath(given->items[i], NULL);
        if (strcmp(real ?: given->items[i], path) == 0)
            return true;
    }
    return false;
}

static void explain_agents_link(const struct watcher_change *change)
{
    log_line("the agent does not see your change to %s in this run, because it made the link %s "
             "to that file; if you wrote a secret there, move it before the next run",
             change->path, change->link);
}

/* P8: with a link, the agent could have any file hidden from all later runs. */
static void forget_for_later_runs(struct hidden *hidden, const struct hidden_file *file)
{
    struct error why;
    if (!remembered_update(&hidden->remembered,
                           &(struct remembered_file){.path = file->path, .kind = NAME_ORDINARY}, 1,
                           &why))
        log_line("warning: later runs may hide %s too: %s", file->path, why.text);
}

static bool hide_file(struct covering *self, struct error *err)
{
    struct hidden *hidden = &self->view->hidden;
    AUTO_FREE char *real = realpath(self->path, NULL);
    bool is_new = real && !hidden_find(hidden, real);
    bool was_remembered = real && remembered_find(&hidden->remembered, real);
    const struct hidden_file *file =
        hidden_check(hidden, self->plan, self->change->link ?: self->path);
    AUTO_BUF struct buf text = {0};

    if (file && self->change->is_agents_link && !was_remembered) {
        forget_for_later_runs(hidden, file);
        if (is_new)
            explain_agents_link(self->change);
    }
    if (!file || !is_uncovered(self, file->path))
        return true;
    /* What a link leads to could be read all along. */
    if (!S_ISLNK(self->status.st_mode) && !has_nothing_to_hide(self, file))
        raise_alarm_if_read(self);
    /* The host may yet write a secret into it, which a descriptor would get past the mask. */
    else if (!S_ISLNK(self->status.st_mode) && is_held(self))
        raise_alarm(self);
    if (self->init < 0)
        return true;
    hidden_text(hidden, file, &text);
    TRY(mask(self, MOUNT_TEXT, file->path, buf_span(&text), err));

    /* P8: `git add -A` must not commit the stand-in. */
    const struct mount *list = is_new ? ignore_add_late(self->plan, file) : NULL;
    return !list || late_mount(self->init, list, 1, err);
}

/* The agent has a copy of the file at `real`, and nothing sees reads of that. */
static void raise_alarm_if_secret(struct covering *self, char *real)
{
    struct covering target = *self;
    if (!hidden_is_shown(&self->view->hidden, self->plan, self->path) &&
        lstat(real, &target.status) == 0 && S_ISREG(target.status.st_mode) &&
        !has_nothing_to_hide(&target, &(struct hidden_file){real, .kind = names_kind(self->path)}))
        raise_alarm(self);
}

static bool hide_hosts_link(struct covering *self, struct error *err)
{
    AUTO_FREE char *target = watcher_link_target(self->path);
    if (target && !names_is_hidden(target) && watcher_is_copied(self->view->guards, target))
        raise_alarm_if_secret(self, target);
    return hide_file(self, err);
}

static bool hide(struct covering *self, struct error *err)
{
    const struct hidden *hidden = &self->view->hidden;
    bool is_listed = is_among(self->path, &hidden->blank) || is_among(self->path, &hidden->sources);
    mode_t mode = self->status.st_mode;

    if (self->is_open && (is_listed || !hidden_is_shown(hidden, self->plan, self->path)) &&
        may_have_read_other_version(self))
        raise_alarm(self);
    if (!mode)
        return true;
    if (S_ISDIR(mode) && is_listed && self->is_open) {
        raise_alarm_if_read(self);
        return mask(self, MOUNT_HIDDEN, self->path, SPAN(""), err);
    }
    if (!self->is_open)
        return true;
    /* P7: a link that is known to be the agent's is no change, so this one may be the user's. */
    if (S_ISLNK(mode))
        return hide_hosts_link(self, err);
    return !S_ISREG(mode) || hide_file(self, err);
}

/* P1: a git config file may hold a token. `clean` is its text without. */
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

/* The private copy of an included file is the host's as it is, and a shared file has none. */
static bool shows_credentials(const struct covering *self)
{
    AUTO_FREE char *root = freezer_root(self->init);
    AUTO_FREE char *inside = mem_format("%s%s", root, self->path);
    AUTO_BUF struct buf clean = {0};
    return is_uncovered(self, self->path) || has_credentials(inside, &clean);
}

static void check_lock(struct covering *self)
{
    AUTO_FREE char *config =
        mem_format("%.*s", (int)(strlen(self->path) - strlen(".lock")), self->path);
    AUTO_BUF struct buf clean = {0};
    if (may_have_read_other_version(self) && has_credentials(config, &clean))
        raise_alarm(self);
}

/* Any other mount of the plan: a protected path, a socket's mask, a list of git's. */
static bool mount_again(const struct covering *self, struct error *err)
{
    const struct mount *mount = plan_mount_over(self->plan, self->path);
    bool is_directory = S_ISDIR(self->status.st_mode);
    if (!mount || strcmp(mount->path, self->path) != 0 || overlay_holds(self->plan, self->path) ||
        (mount->kind == MOUNT_TEXT && is_directory) ||
        (mount->kind == MOUNT_HIDDEN && !is_directory))
        return true;

    AUTO_FREE char *parent = path_parent(self->path);
    if (mount->kind == MOUNT_READ && plan_lets_write(self->plan, parent) &&
        (self->change->is_suspect || is_held(self)))
        strlist_take(
            self->alarms,
            mem_format("%s was replaced from outside, and the agent may have written to it "
                       "before it was protected again",
                       self->path));
    return late_mount(self->init, mount, 1, err);
}

/* The user gave it to --write, and so shows it as it is. */
static bool is_live(const struct covering *self)
{
    const struct guard *guard =
        self->view->guards ? guard_record_over(self->view->guards, self->path) : NULL;
    return guard && guard->kind == GUARD_LIVE;
}

static void check_directory(const struct covering *self)
{
    const unsigned reasons = self->change->reasons;
    if (reasons & WATCHER_UNKNOWN)
        strlist_take(
            self->alarms,
            mem_format("too many files changed at once to follow, so a hidden file that came "
                       "and went, as in %s, may have been read",
                       self->path));
    if ((reasons & WATCHER_MOVED) && self->init >= 0 &&
        overlay_is_stale(self->plan, self->init, self->path))
        strlist_take(
            self->alarms,
            mem_format("%s was moved from outside while the agent was using it, so a hidden "
                       "file that is made in it cannot be covered; move it back, or end the "
                       "run",
                       self->path));
}

/* Below a private copy, which follows the host in all but credentials (P1). */
static bool cover_copied(struct covering *self, struct error *err)
{
    const struct watcher_change *change = self->change;
    AUTO_BUF struct buf clean = {0};

    if ((change->reasons & WATCHER_CONFIG) && change->was_shown &&
        has_credentials(self->path, &clean))
        raise_alarm(self);
    if (self->init >= 0)
        guard_copy_follow(self->view->guards, self->path);
    if (!(change->reasons & WATCHER_HIDDEN))
        return true;
    if (change->was_shown)
        raise_alarm_if_secret(self, change->path);
    return !S_ISLNK(self->status.st_mode) || hide_hosts_link(self, err);
}

static bool cover(struct covering *self, struct error *err)
{
    const unsigned reasons = self->change->reasons;
    AUTO_FREE char *parent = path_parent(self->path);
    AUTO_BUF struct buf config = {0};

    check_directory(self);
    if (lstat(self->path, &self->status) < 0)
        self->status = (struct stat){0};
    if (reasons & WATCHER_LOCK)
        check_lock(self);
    if ((reasons & WATCHER_WORKTREE) && self->init >= 0)
        worktrees_show_late(self->plan, self->init, parent);
    if ((reasons & WATCHER_COPIED) && !plan_shows(self->plan, parent))
        return cover_copied(self, err);
    if (!(reasons & (WATCHER_HIDDEN | WATCHER_MOUNTED | WATCHER_GUARDED | WATCHER_CONFIG)))
        return true;

    self->is_open = is_uncovered(self, self->path);
    bool has_token = !(reasons & WATCHER_HIDDEN) && (reasons & WATCHER_CONFIG) && self->is_open &&
                     has_credentials(self->path, &config);
    if (reasons & WATCHER_HIDDEN)
        TRY(hide(self, err));
    if (has_token)
        raise_alarm_if_read(self);
    if (self->init < 0)
        return true;
    if (has_token && !plan_lets_write(self->plan, parent))
        return mask(self, MOUNT_TEXT, self->path, buf_span(&config), err);

    bool is_guarded = ((reasons & WATCHER_GUARDED) && !S_ISSOCK(self->status.st_mode)) ||
                      guards_is_private(self->view->guards, self->path);
    /*
     * P7: anyone can write a token, so that alone makes no file the user's. And a descriptor from
     * before the mount would write past it.
     */
    if (is_guarded || has_token)
        TRY(guards_cover_again(
            self->view->guards, self->plan, self->init, self->path,
            !is_guarded || self->change->is_suspect || (self->is_open && is_held(self)), err));
    if (has_token && !is_live(self) && shows_credentials(self))
        return mask(self, MOUNT_TEXT, self->path, buf_span(&config), err);
    return (reasons & WATCHER_HIDDEN) || !self->status.st_mode || !is_uncovered(self, self->path) ||
           mount_again(self, err);
}

/* Before any copy follows the host, since the target may have changed too. False if nothing is new.
 */
static bool keep_target_out_of_copies(struct view *view, const struct plan *plan, const char *link)
{
    AUTO_FREE char *target = watcher_link_target(link);
    AUTO_STRLIST struct strlist paths = {0};
    if (!target || !guard_copy_covers(view->guards, target) ||
        hidden_is_shown(&view->hidden, plan, link) || strlist_has(&view->guards->hidden, target))
        return false;
    STRLIST_ADD(&paths, target);
    guards_add_hidden(view->guards, &paths);
    return true;
}

static bool comes_first(const struct watcher_change *change)
{
    return (change->reasons & WATCHER_HIDDEN) && !(change->reasons & WATCHER_COPIED);
}

/*
 * Hidden files come first, since the plan stops showing what is in a new guarded directory. Apart
 * from that, a directory comes before what is in it.
 */
static int compare_changes(const void *a, const void *b)
{
    const struct watcher_change *first = a, *second = b;
    int order = comes_first(second) - comes_first(first);
    /* P1: covering a link masks its target, after which a read of that would raise no alarm. */
    order = order ?: !!(second->reasons & WATCHER_TARGET) - !!(first->reasons & WATCHER_TARGET);
    return order ?: strcmp(first->path, second->path);
}

bool host_changes_protect(struct view *view, struct plan *plan, int init,
                          struct watcher_changes *changes, struct strlist *alarms,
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
            keep_target_out_of_copies(view, plan, change->path);
        if (change->link && keep_target_out_of_copies(view, plan, change->link) &&
            change->is_agents_link)
            explain_agents_link(change);
    }
    if (changes->count)
        qsort(changes->items, changes->count, sizeof *changes->items, compare_changes);
    for (size_t i = 0; i < changes->count; i++) {
        struct watcher_change change = changes->items[i];
        if (cover(&(struct covering){view, plan, init, &change, change.path, alarms}, err))
            watcher_change_free(&change);
        else
            changes->items[left++] = change;
    }
    changes->count = left;
    return left == 0;
}

void host_changes_find_reads(struct view *view, struct plan *plan,
                             const struct watcher_changes *changes, struct strlist *alarms)
{
    struct error ignored;
    for (const struct watcher_change *each = changes->items; each < changes->items + changes->count;
         each++) {
        if (each->was_read || each->was_shown || each->was_lost_read ||
            (each->reasons & WATCHER_UNKNOWN))
            cover(&(struct covering){view, plan, -1, each, each->path, alarms}, &ignored);
    }
}
