#include "sandbox/workspace/cover.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "common/file.h"
#include "sandbox/freeze.h"
#include "sandbox/late.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/guards.h"
#include "sandbox/workspace/ignore.h"
#include "sandbox/workspace/overlay.h"
#include "sandbox/workspace/tree.h"

/* One change, and how its path stood before anything was done about it. */
struct covering {
    struct view *view;
    struct plan *plan;
    int init;
    const struct watcher_change *change;
    const char *path;
    struct words *alarms;
    struct stat status; /* on the host; zeroed if it is gone */
    bool is_open;       /* the agent can see the host's file, or could while it was there */
};

static bool is_uncovered(const struct covering *self, const char *path)
{
    if (overlay_holds(self->plan, path))
        return !overlay_is_masked(self->plan, path);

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

static bool may_have_been_read(const struct covering *self)
{
    const struct watcher_change *change = self->change;
    /* A hard link, or a rename, would have left the content under a name that is not hidden. */
    bool may_have_moved =
        change->was_lost || (S_ISREG(self->status.st_mode) && self->status.st_nlink > 1);

    return change->was_read || (may_have_moved && change->is_suspect) || !are_reads_seen(self) ||
           (S_ISDIR(self->status.st_mode) && !tree_is_empty(AT_FDCWD, self->path)) ||
           freezer_finds_open(self->init, &self->status, change->was_lost ? self->path : NULL);
}

static void raise_alarm_if_read(const struct covering *self)
{
    if (self->is_open && may_have_been_read(self))
        words_take(self->alarms,
                   mem_format("%s was written from outside, and may have been read before it was "
                              "hidden again",
                              self->path));
}

static bool mask(const struct covering *self, enum mount_kind kind, const char *path,
                 const char *text, struct error *err)
{
    if (overlay_holds(self->plan, path))
        return overlay_cover(self->plan, self->init, path, span_of(text), err);
    plan_mount_late(self->plan, kind, path, text);
    return late_mount(self->init, plan_mount_over(self->plan, path), 1, err);
}

static bool is_among(const char *path, const struct words *given)
{
    for (size_t i = 0; i < given->count; i++) {
        AUTO_FREE char *real = realpath(given->of[i], NULL);
        if (strcmp(real ?: given->of[i], path) == 0)
            return true;
    }
    return false;
}

static bool hide_file(const struct covering *self, struct error *err)
{
    struct hidden *hidden = &self->view->hidden;
    AUTO_FREE char *real = realpath(self->path, NULL);
    bool is_new = real && !hidden_find(hidden, real);
    const struct hidden_file *file = hidden_check(hidden, self->plan, self->path);
    AUTO_BUF struct buf text = {0};

    if (!file || !is_uncovered(self, file->path))
        return true;
    /* What a link leads to could be read all along. */
    if (!S_ISLNK(self->status.st_mode))
        raise_alarm_if_read(self);
    hidden_text(hidden, file, &text);
    TRY(mask(self, MOUNT_TEXT, file->path, buf_text(&text), err));

    /* P8: `git add -A` must not commit the stand-in. */
    const struct mount *list = is_new ? ignore_add_late(self->plan, file) : NULL;
    return !list || late_mount(self->init, list, 1, err);
}

static bool hide(const struct covering *self, struct error *err)
{
    const struct hidden *hidden = &self->view->hidden;
    bool is_listed = is_among(self->path, &hidden->blank) || is_among(self->path, &hidden->sources);
    mode_t mode = self->status.st_mode;

    if (!mode) {
        if (is_listed || !is_among(self->path, &hidden->show))
            raise_alarm_if_read(self);
        return true;
    }
    if (S_ISDIR(mode) && is_listed && self->is_open) {
        raise_alarm_if_read(self);
        return mask(self, MOUNT_HIDDEN, self->path, "", err);
    }
    /* With a link of its own, the agent could have any of its files hidden from it. */
    bool is_the_hosts_link = S_ISLNK(mode) && !self->change->is_suspect;
    return !self->is_open || !(S_ISREG(mode) || is_the_hosts_link) || hide_file(self, err);
}

/* P1: a git config file may hold a token. `clean` is its text without. */
static bool has_credentials(const struct covering *self, struct buf *clean)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    if (!(self->change->reasons & WATCHER_GUARDED) || !S_ISREG(self->status.st_mode) ||
        !span_starts_with(span_of(basename(self->path)), SPAN("config")))
        return false;
    return !file_read(self->path, GIT_CONFIG_MAX, &text, &ignored) ||
           !git_config_sanitize(buf_span(&text), clean, &ignored) ||
           !span_equal(buf_span(&text), buf_span(clean));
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
    if (mount->kind == MOUNT_READ && self->change->is_suspect &&
        plan_lets_write(self->plan, parent))
        words_take(self->alarms,
                   mem_format("%s was replaced from outside, and the agent may have written to it "
                              "before it was protected again",
                              self->path));
    return late_mount(self->init, mount, 1, err);
}

static bool cover(struct covering *self, struct error *err)
{
    const unsigned reasons = self->change->reasons;
    AUTO_FREE char *parent = path_parent(self->path);
    AUTO_BUF struct buf config = {0};

    if (lstat(self->path, &self->status) < 0)
        self->status = (struct stat){0};
    self->is_open = is_uncovered(self, self->path);
    if (reasons & WATCHER_HIDDEN) {
        TRY(hide(self, err));
    } else if (self->is_open && has_credentials(self, &config)) {
        raise_alarm_if_read(self);
        if (!plan_lets_write(self->plan, parent))
            return mask(self, MOUNT_TEXT, self->path, buf_text(&config), err);
    }
    if (((reasons & WATCHER_GUARDED) && !S_ISSOCK(self->status.st_mode)) ||
        guards_is_private(self->view->guards, self->path))
        TRY(guards_cover_again(self->view->guards, self->plan, self->init, self->path,
                               self->change->is_suspect, err));
    return (reasons & WATCHER_HIDDEN) || !self->status.st_mode || !is_uncovered(self, self->path) ||
           mount_again(self, err);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct watcher_change *)a)->path,
                  ((const struct watcher_change *)b)->path);
}

bool cover_changes(struct view *view, struct plan *plan, int init, struct watcher_changes *changes,
                   struct words *alarms, struct error *err)
{
    size_t left = 0;
    /* A directory comes before what is in it. */
    if (changes->count)
        qsort(changes->of, changes->count, sizeof *changes->of, compare_paths);
    for (size_t i = 0; i < changes->count; i++) {
        struct watcher_change change = changes->of[i];
        if (cover(&(struct covering){view, plan, init, &change, change.path, alarms}, err))
            mem_free(change.path);
        else
            changes->of[left++] = change;
    }
    changes->count = left;
    return left == 0;
}
