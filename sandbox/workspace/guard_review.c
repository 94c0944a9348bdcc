#include "sandbox/workspace/guard_review.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/random.h"
#include "common/state.h"
#include "sandbox/view/git.h"
#include "sandbox/view/survey.h"
#include "sandbox/workspace/changes.h"
#include "sandbox/workspace/git.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_keys.h"
#include "sandbox/workspace/tree.h"

#define LINES_MAX 20
/* In a held copy's directory: the first of its paths, to ask git about. */
#define HELD_LIST "paths"
#define HELD_LISTED_MAX 200
#define SUFFIX_LENGTH 8
#define GIT_LOCK_TRIES 100
#define GIT_LOCK_RETRY_MS 10
#define SURVEY_ROUNDS_MAX 1000
/* After its last heartbeat, a run is taken to have lived for this long. */
#define DEATH_MARGIN_SECONDS (6 * GUARD_HEARTBEAT_SECONDS)

struct review {
    struct guard_record *guards;
    struct copy *copy;         /* made for the first change that is held */
    struct survey survey;      /* of the roots as they are now */
    struct table repositories; /* git directories whose settings are dealt with */
    struct table covered;      /* guards, by the identity of what they covered */
    struct table seen;         /* new paths that are dealt with */
    struct words opened;       /* "MODE PATH" of each directory that the agent had closed */
    const char *root;          /* the one that is being searched */
    bool has_moved_up;         /* in this search */
    time_t died;               /* for a run that was killed: later changes are the user's */
    struct buf held;           /* the paths, each with a NUL after it */
    size_t lines;
    bool keeps_private; /* some of the agent's work is only in the private copies */
};

static const char *shown(const struct review *review, const char *path)
{
    const char *workspace = review->guards->workspace;
    return path_is_within(path, workspace) && path[strlen(workspace)] ? path + strlen(workspace) + 1
                                                                      : path;
}

static void report(struct review *review, const char *path, const char *what)
{
    if (review->lines < HELD_LISTED_MAX && !strstr(path, "/.git/"))
        buf_add(&review->held, span_make(path, strlen(path) + 1));
    if (review->lines++ < LINES_MAX)
        log_line("held: %s (%s)", shown(review, path), what);
}

static bool open_copy(struct review *review, struct error *err)
{
    const struct guard_record *guards = review->guards;
    AUTO_WORDS struct words roots = {0};
    if (review->copy)
        return true;

    /* With no writable workspace the changes belong to the first directory that was written. */
    const char *workspace = guards->workspace;
    if (!guard_record_has_root_over(guards, workspace))
        workspace = guards->roots.of[0];
    struct stat status;
    AUTO_FREE char *directory = stat(workspace, &status) == 0 && !S_ISDIR(status.st_mode)
                                    ? path_parent(workspace)
                                    : mem_strdup(workspace);
    WORDS_ADD(&roots, directory);
    review->copy = copy_create(guards->state, NULL, COPY_HELD, directory, &roots, err);
    return review->copy && copy_mark_used(review->copy, err);
}

static bool hold(struct review *review, const char *path, const char *source, struct error *err)
{
    return open_copy(review, err) && changes_hold(review->copy, path, source, err);
}

/* Lets us change a directory that the agent has made read-only. */
static void make_writable(int directory)
{
    AUTO_FREE char *path = mem_format("/proc/self/fd/%d", directory);
    struct stat status;
    if (access(path, W_OK) < 0 && fstat(directory, &status) == 0)
        chmod(path, (status.st_mode & ALLPERMS) | S_IRWXU);
}

static bool is_after_death(const struct review *review, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct stat status;
    /* An agent can set the one time, and a recursive chmod by the user sets the other. */
    return review->died && (saved_stat(path, &status) || saved_stat(parent, &status)) &&
           status.st_ctime > review->died && status.st_mtime > review->died;
}

/*
 * Puts `name` of the tree at `top` back as `saved` has it, and holds what was there. That is first
 * renamed to a name that nothing runs, so the host is safe whatever fails after it.
 */
static void put_back(struct review *review, const struct saved *saved, const char *top,
                     const char *name)
{
    AUTO_FREE char *path = tree_join(top, name);
    AUTO_WORDS struct words entries = {0}; /* of a new directory, which say more than its name */
    char suffix[SUFFIX_LENGTH + 1];
    struct error why;
    const char *entry;

    AUTO_FD int parent = saved_open_parent(path, &entry);
    if (parent < 0 || is_after_death(review, path))
        return;
    random_hex(suffix, SUFFIX_LENGTH);
    AUTO_FREE char *aside =
        mem_format("%.*s%.100s.postern-held-%s", (int)(basename(path) - path), path, entry, suffix);
    make_writable(parent);
    bool is_there = renameat(parent, entry, parent, basename(aside)) == 0;
    if (!is_there && errno != ENOENT) {
        log_line("warning: cannot move %s aside (%s), and tools outside the sandbox may run what "
                 "it says; look at it first",
                 path, strerror(errno));
        return;
    }
    struct stat status;
    if (!saved_find(saved, name) && lstat(aside, &status) == 0 && S_ISDIR(status.st_mode))
        (void)!tree_list_at(aside, &entries);
    if (!saved_write(saved, top, name, &why)) {
        log_line("warning: %s", why.text);
        review->keeps_private = true;
    } else if (!hold(review, path, is_there ? aside : NULL, &why) ||
               !tree_remove(parent, basename(aside), &why)) {
        log_line("warning: %s", why.text);
    } else if (entries.count) {
        for (size_t i = 0; i < entries.count; i++) {
            AUTO_FREE char *below = path_join(path, entries.of[i]);
            report(review, below, "new, moved aside");
        }
        return;
    } else {
        report(review, path,
               !saved_find(saved, name) ? "new, moved aside"
               : is_there               ? "changed, put back"
                                        : "deleted, put back");
        return;
    }
    if (is_there)
        log_line("what the run left at %s is in %s", path, aside);
}

static void move_aside(struct review *review, const char *path)
{
    if (saved_stat(path, &(struct stat){0}))
        put_back(review, &(struct saved){0}, path, "");
}

static bool read_config(const char *path, struct saved *file)
{
    struct error ignored;
    struct stat status;
    return saved_stat(path, &status) && S_ISREG(status.st_mode) &&
           saved_read(file, path, "", &ignored);
}

/* Git's own lock, against a git that runs on the host now. An agent may have left a stale one. */
struct config_lock {
    int parent;
    char *name; /* NULL if the lock is not ours */
};

static struct config_lock lock_config(const char *path)
{
    const char *entry;
    struct config_lock lock = {saved_open_parent(path, &entry)};
    AUTO_FREE char *name = mem_format("%s.lock", entry);

    make_writable(lock.parent);
    for (int tries = 0; tries < GIT_LOCK_TRIES; tries++) {
        if (mknodat(lock.parent, name, S_IFREG | 0600, 0) == 0)
            lock.name = TAKE(name);
        if (lock.name || errno != EEXIST)
            break;
        poll(NULL, 0, GIT_LOCK_RETRY_MS);
    }
    return lock;
}

static void unlock_config(struct config_lock *lock)
{
    if (lock->name)
        unlinkat(lock->parent, lock->name, 0);
    mem_free(lock->name);
    file_close(&lock->parent);
}

/* Replacing the file would take its mount away in another run's sandbox. */
static bool write_config(const struct guard_record *guards, const struct config_lock *lock,
                         const char *path, struct span text, struct error *err)
{
    AUTO_WORDS struct words runs = {0};
    AUTO_FREE char *place = mem_format("/proc/self/fd/%d/%s", lock->parent, basename(path));
    struct stat status = {.st_mode = 0644};

    guard_record_list(guards->state, &runs);
    bool exists = lstat(place, &status) == 0;
    AUTO_FD int fd = runs.count > 1 && exists && status.st_nlink == 1
                         ? tree_open(lock->parent, basename(path), O_WRONLY)
                         : -1;
    bool is_written =
        fd < 0 ? file_replace(place, text, status.st_mode & DEFFILEMODE, err)
               : file_write_fd(fd, text, err) &&
                     (ftruncate(fd, (off_t)text.len) == 0 || FAIL_ERRNO(err, "cannot shorten it"));
    return is_written || FAIL_WITHIN(err, "cannot write %s", path);
}

static bool has_setting(const struct git_config *config, const struct git_setting *setting)
{
    for (size_t i = 0; i < config->count; i++) {
        if (strcmp(config->of[i].key, setting->key) == 0 &&
            strcmp(config->of[i].value ?: "true", setting->value ?: "true") == 0)
            return true;
    }
    return false;
}

/* Every submodule has such a setting. */
static bool names_tree_in_roots(const struct guard_record *guards, const char *path,
                                const struct git_setting *setting)
{
    TRY(strcmp(setting->key, "core.worktree") == 0 && setting->value && strstr(path, "/modules/"));
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *tree = path_join(directory, setting->value);
    AUTO_FREE char *real = realpath(tree, NULL);
    return real && guard_record_has_root_over(guards, real) && !names_is_guarded(basename(real));
}

bool guard_keep_back_programs(const struct guard_record *guards, struct guard *guard,
                              struct error *err)
{
    AUTO_GIT_CONFIG struct git_config before = {0};
    AUTO_GIT_CONFIG struct git_config now = {0};
    AUTO_GIT_CONFIG struct git_config kept = {0};
    AUTO_GIT_CONFIG struct git_config taken = {0};
    AUTO_SAVED struct saved file = {0};
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    /* The lock is only taken if there is a change to make: the user's git would fail on it. */
    if (!read_config(guard->path, &file) ||
        !git_config_adds_program(saved_text(&guard->host), saved_text(&file), NULL))
        return true;
    AUTO(unlock_config) struct config_lock lock = lock_config(guard->path);
    TRY(saved_read(&file, guard->path, "", err));
    /* If either is broken, what precedes the error counts, as it does for git. */
    (void)!git_config_parse(&before, saved_text(&guard->host), &ignored);
    (void)!git_config_parse(&now, saved_text(&file), &ignored);
    for (size_t i = 0; i < now.count; i++) {
        const struct git_setting *setting = &now.of[i];
        bool is_new_program = git_key_runs_program(setting->key, setting->value ?: "true") &&
                              !has_setting(&before, setting) &&
                              !names_tree_in_roots(guards, guard->path, setting);
        git_config_add(is_new_program ? &taken : &kept, setting->key, setting->value);
        if (is_new_program && !git_config_get(&kept, setting->key) &&
            git_config_get(&before, setting->key))
            git_config_add(&kept, setting->key, git_config_get(&before, setting->key));
    }
    if (!taken.count)
        return true;
    git_config_format(&taken, &guard->kept_back);
    git_config_format(&kept, &text);
    /* Stored first, so that a setting which is the user's is never in neither place. */
    return guard_record_save(guards, err) &&
           write_config(guards, &lock, guard->path, buf_span(&text), err);
}

static void report_keys(struct review *review, const char *path, const struct words *keys)
{
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < MIN(keys->count, (size_t)5); i++)
        buf_printf(&list, "%s%.80s", i ? ", " : "", keys->of[i]);
    if (keys->count > 5)
        buf_printf(&list, " and %zu more", keys->count - 5);
    report(review, path, buf_text(&list));
}

static void announce_urls(const struct review *review, const char *path,
                          const struct git_merge *merge)
{
    for (size_t i = 0; i < MIN(merge->new_urls.count, (size_t)LINES_MAX); i++)
        log_line("the agent set %s in %s", merge->new_urls.of[i], shown(review, path));
}

static bool is_harmless_config(const char *path)
{
    AUTO_SAVED struct saved file = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct error ignored;
    return read_config(path, &file) &&
           git_config_merge(&merge, path, SPAN(""), saved_text(&file), SPAN(""), &ignored) &&
           !merge.held_keys.count;
}

/* A git config that the agent could write on the host keeps only its harmless changes. */
static void review_shared_config(struct review *review, const char *path, const struct saved *user)
{
    AUTO_SAVED struct saved file = {0};
    AUTO_SAVED struct saved kept = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct error ignored;
    struct stat status;

    if (!saved_stat(path, &status))
        return;
    bool is_merged =
        read_config(path, &file) && git_config_merge(&merge, path, saved_text(user),
                                                     saved_text(&file), saved_text(user), &ignored);
    if (is_merged && !merge.held_keys.count)
        return;
    if (is_merged)
        saved_put(&kept, "", file.files[0].mode, buf_span(&merge.merged));
    /* The user's git rewrites the file with the agent's settings in it, so its time says nothing.
     */
    time_t died = review->died;
    review->died = 0;
    put_back(review, is_merged ? &kept : user, path, "");
    review->died = died;
}

static bool merge_config(struct review *review, const struct guard *guard, const char *private,
                         struct error *err)
{
    AUTO_SAVED struct saved copy = {0};
    AUTO_SAVED struct saved host = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct span given = saved_text(&guard->given);
    struct span changed = read_config(private, &copy) ? saved_text(&copy) : given;

    if (span_equal(given, changed) && !buf_len(&guard->kept_back))
        return true;
    AUTO(unlock_config) struct config_lock lock = lock_config(guard->path);
    if (!read_config(guard->path, &host) ||
        !git_config_merge(&merge, guard->path, given, changed, saved_text(&host), err)) {
        buf_clear(&merge.proposed);
        buf_add(&merge.proposed, changed);
        WORDS_ADD(&merge.held_keys, "it cannot be merged");
    } else if (!span_equal(buf_span(&merge.merged), saved_text(&host))) {
        TRY(write_config(review->guards, &lock, guard->path, buf_span(&merge.merged), err));
        announce_urls(review, guard->path, &merge);
    }
    if (buf_len(&guard->kept_back)) {
        buf_add_text(&merge.proposed,
                     span_ends_with(buf_span(&merge.proposed), SPAN("\n")) ? "" : "\n");
        buf_add(&merge.proposed, buf_span(&guard->kept_back));
        git_config_adds_program(SPAN(""), buf_span(&guard->kept_back), &merge.held_keys);
    }
    if (!merge.held_keys.count)
        return true;
    TRY(open_copy(review, err) &&
        changes_hold_text(review->copy, guard->path, buf_span(&merge.proposed), err));
    report_keys(review, guard->path, &merge.held_keys);
    return true;
}

static bool overlaps(const struct words *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++) {
        if (!name[0] || !names->of[i][0] || path_is_within(name, names->of[i]) ||
            path_is_within(names->of[i], name))
            return true;
    }
    return false;
}

static bool hold_private(struct review *review, const struct guard *guard, const char *private,
                         struct error *err)
{
    AUTO_WORDS struct words names = {0};
    AUTO_WORDS struct words users = {0};

    saved_compare(&guard->given, private, &names);
    if (names.count)
        saved_compare(&guard->given, guard->path, &users);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = tree_join(guard->path, names.of[i]);
        AUTO_FREE char *source = tree_join(private, names.of[i]);
        struct stat status;
        bool is_there = saved_stat(source, &status);
        TRY(hold(review, path, is_there ? source : NULL, err));
        report(review, path,
               overlaps(&users, names.of[i]) ? "changed here too; applying replaces your version"
               : !is_there                   ? "deleted"
               : saved_find(&guard->given, names.of[i]) ? "changed"
                                                        : "new");
    }
    return true;
}

static void review_private(struct review *review, const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(review->guards, guard);
    struct error why;

    if (guard->is_config ? merge_config(review, guard, private, &why)
                         : !guard->number || hold_private(review, guard, private, &why))
        return;
    log_line("warning: cannot hold the changes to %s: %s", guard->path, why.text);
    review->keeps_private = true;
}

static bool is_pointer(const char *path)
{
    return strcmp(basename(path), ".git") == 0 || strcmp(basename(path), "commondir") == 0;
}

/* A `.git` file or a commondir does no harm if it leads to settings that have been reviewed. */
static bool is_harmless_pointer(const struct review *review, const char *path)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_SAVED struct saved file = {0};
    AUTO_FREE char *directory = path_parent(path);
    struct stat status;

    if (!saved_stat(path, &status))
        return true;
    if (strcmp(basename(path), ".git") == 0)
        return S_ISDIR(status.st_mode) ||
               (repository_at(&repository, directory) &&
                table_get(&review->repositories, span_of(repository.git_dir)));
    AUTO_FREE char *list = path_parent(directory);
    AUTO_FREE char *common = path_parent(list);
    TRY(read_config(path, &file));
    if (span_equal(saved_text(&file), SPAN(STUB_COMMONDIR)))
        return true;
    return span_equal(saved_text(&file), SPAN("../..\n")) &&
           strcmp(basename(list), "worktrees") == 0 &&
           table_get(&review->repositories, span_of(common));
}

/* Which of the user's trees with this name the new one resembles decides what is new in it. */
static void list_new(const struct review *review, const char *path, struct words *names)
{
    AUTO_SAVED struct saved nothing = {0};
    const struct guard_record *guards = review->guards;

    guard_set_exceptions(&nothing, path);
    saved_compare(&nothing, path, names);
    for (size_t i = 0; i < guards->count && names->count; i++) {
        const struct saved *twin = &guards->of[i]->host;
        AUTO_WORDS struct words differing = {0};
        AUTO_WORDS struct words present = {0};
        /* What the user's tree leaves out was not saved, and so is not known. */
        if (!twin->count || twin->left_out.count != nothing.left_out.count ||
            twin->ignores_samples != nothing.ignores_samples ||
            strcmp(basename(guards->of[i]->path), basename(path)) != 0)
            continue;
        saved_compare(twin, path, &differing);
        /* The same link leads somewhere else from here. */
        for (size_t j = 0; j < twin->count; j++) {
            if (S_ISLNK(twin->files[j].mode) && !words_has(&differing, twin->files[j].name))
                WORDS_ADD(&differing, twin->files[j].name);
        }
        for (size_t j = 0; j < differing.count; j++) {
            AUTO_FREE char *place = tree_join(path, differing.of[j]);
            if (saved_stat(place, &(struct stat){0}))
                WORDS_ADD(&present, differing.of[j]);
        }
        if (present.count < names->count) {
            words_free(names);
            words_add_all(names, (const char *const *)present.of);
        }
    }
}

/* Whether a guard answers for `path`, or did so before a directory above it was renamed. */
static bool is_known(const struct review *review, const char *path)
{
    const struct guard *guard = guard_record_over(review->guards, path);
    const struct file_id identity = file_id_of(path);
    return (guard && (guard->kind != GUARD_FIXED || guard_is_in_place(guard))) ||
           table_get(&review->covered, TABLE_KEY(identity));
}

static bool is_harmless_new(const struct review *review, const char *path, bool is_config)
{
    AUTO_WORDS struct words names = {0};
    if (is_known(review, path) || !saved_stat(path, &(struct stat){0}))
        return true;
    if (is_config)
        return is_harmless_config(path);
    if (is_pointer(path))
        return is_harmless_pointer(review, path);
    list_new(review, path, &names);
    return !names.count;
}

static bool has_nested_name(const struct words *names)
{
    for (size_t i = 0; i < names->count; i++) {
        if (strchr(names->of[i], '/'))
            return true;
    }
    return false;
}

/* A copy of the user's own settings, as in a new worktree, stays. */
static void review_new_tree(struct review *review, const char *path)
{
    AUTO_WORDS struct words names = {0};
    AUTO_WORDS struct words entries = {0};

    list_new(review, path, &names);
    if (names.count && names.of[0][0] && !review->died && tree_list_at(path, &entries) &&
        entries.count == names.count && !has_nested_name(&names)) {
        move_aside(review, path);
        return;
    }
    for (size_t i = 0; i < names.count; i++)
        put_back(review, &(struct saved){0}, path, names.of[i]);
}

static void review_new(struct review *review, const char *path, bool is_config)
{
    if (table_put(&review->seen, span_of(path), review) || is_known(review, path) ||
        !guard_record_has_root_over(review->guards, path) || !saved_stat(path, &(struct stat){0}))
        return;
    if (is_config)
        review_shared_config(review, path, &(struct saved){0});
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
    const struct guard *guard = table_get(&review->guards->by_path, span_of(config));
    return !words_has(&review->guards->repositories, directory) ||
           (guard && guard->parent.inode && !file_id_equal(guard->parent, file_id_of(directory)));
}

/*
 * The search opens what this run's agent has closed. So this was closed at the start, perhaps by an
 * earlier agent, and git can run a hook in it that we cannot list (P7).
 */
static bool is_closed(const char *path)
{
    struct stat status;
    return saved_stat(path, &status) && S_ISDIR(status.st_mode) && access(path, R_OK | X_OK) < 0;
}

static void review_repository(struct review *review, const char *directory)
{
    bool is_gits = strstr(directory, "/.git/") ||
                   span_ends_with(span_of(directory), SPAN(".git")) ||
                   words_has(&review->guards->repositories, directory);
    for (const char *const *name = names_git_settings; *name; name++) {
        AUTO_FREE char *path = path_join(directory, *name);
        bool is_unknown = is_closed(path) && is_new_repository(review, directory);
        if (is_gits && is_unknown) {
            move_aside(review, path);
        } else if (is_gits) {
            review_new(review, path, is_config_name(*name));
        } else if (is_unknown || !is_harmless_new(review, path, is_config_name(*name))) {
            /* Here `hooks` and `config` may be the user's source, so we undo only the repository.
             */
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

/* A mount covers one name of a file, and the agent may have written through another. */
static void review_hard_links(struct review *review, const struct guard *guard)
{
    AUTO_WORDS struct words names = {0};
    bool has_links = false;

    for (size_t i = 0; i < guard->host.count; i++)
        has_links |= guard->host.files[i].has_other_names;
    if (has_links)
        saved_compare(&guard->host, guard->path, &names);
    for (size_t i = 0; i < names.count; i++) {
        const struct saved_file *file = saved_find(&guard->host, names.of[i]);
        if (file && file->has_other_names)
            put_back(review, &guard->host, guard->path, names.of[i]);
    }
}

/* Looks at the host's side of something that was guarded at the start. */
static void review_guard(struct review *review, struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    AUTO_WORDS struct words names = {0};
    struct error why;

    if (guard->kind == GUARD_LIVE)
        return;
    if (guard_is_in_place(guard)) {
        review_hard_links(review, guard);
        return;
    }
    if (guard->kind == GUARD_FIXED) {
        /* One with a guarded name is dealt with as a new file. */
        if (!names_is_guarded(basename(guard->path)) && file_id_of(guard->path).inode)
            log_line("warning: %s was replaced during the run, after which the agent could change "
                     "it; look at it first",
                     guard->path);
        return;
    }
    /* The search finds a guarded name wherever a link leads, but not what a setting names. */
    AUTO_FREE char *link = find_link_above(guard->path);
    if (link && !names_is_guarded(basename(guard->path)) &&
        guard_record_has_root_over(review->guards, link))
        move_aside(review, link);

    /* An agent cannot remove or replace a mount, so then the host has done it. */
    bool was_covered = guard->kind == GUARD_PRIVATE;
    struct stat status;
    bool is_gone = !saved_stat(guard->path, &status);
    if (is_gone && (was_covered || names_is_in_package(shown(review, guard->path))))
        return;
    if (guard->is_config && was_covered && file_id_equal(guard->parent, file_id_of(parent)) &&
        S_ISREG(status.st_mode)) {
        if (guard_keep_back_programs(review->guards, guard, &why))
            return;
        log_line("warning: %s", why.text);
    }
    if (guard->is_config) {
        review_shared_config(review, guard->path, &guard->host);
    } else if (!guard->host.count && !is_pointer(guard->path)) {
        review_new_tree(review, guard->path);
    } else if (!is_pointer(guard->path) || !is_harmless_pointer(review, guard->path)) {
        saved_compare(&guard->host, guard->path, &names);
        for (size_t i = 0; i < names.count; i++)
            put_back(review, &guard->host, guard->path, names.of[i]);
    }
}

/* `paths` are what the settings of `repository`, a git directory or a `.git` file, name. */
static void review_places(struct review *review, const char *repository, const struct words *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->of[i];
        AUTO_FREE char *parent = path_parent(path);
        AUTO_FREE char *real = realpath(parent, NULL);
        AUTO_FREE char *place = real ? path_join(real, basename(path)) : NULL;
        if (!place || path_is_within(place, repository) || path_is_within(repository, place) ||
            strspn(basename(place), ".") == strlen(basename(place)))
            continue;
        if (is_closed(place) && guard_record_has_root_over(review->guards, place))
            move_aside(review, place);
        else
            review_new(review, place, false);
    }
}

/* The user's settings, such as a relative core.hooksPath, name files in a new repository too. */
static void review_named(struct review *review, const char *repository)
{
    AUTO(survey_free) struct survey survey = {0};
    struct error ignored;

    (void)!survey_tree(&survey, repository, review->guards->home, &ignored);
    review_places(review, repository, &survey.runnable);
}

/* And in a directory that a new or changed `.git` file makes a working tree. */
static void review_named_by_link(struct review *review, const char *path)
{
    const struct guard *guard = table_get(&review->guards->by_path, span_of(path));
    AUTO_FREE char *top = path_parent(path);
    AUTO_WORDS struct words changed = {0};
    AUTO_WORDS struct words named = {0};

    if (guard && guard->kind == GUARD_SHARED)
        saved_compare(&guard->host, path, &changed);
    if (guard && !changed.count && (guard->kind != GUARD_PRIVATE || guard_is_in_place(guard)))
        return;
    git_add_named_by_link(&named, top, review->guards->home);
    review_places(review, path, &named);
}

static void open_directory(struct review *review, int parent, const char *name, const char *path)
{
    const struct file_id identity = file_id_of(path);
    struct stat status;
    /* One that was closed at the start was hidden, and the agent has not been in it. */
    if (!table_get(&review->covered, TABLE_KEY(identity)) &&
        fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        fchmodat(parent, name, (status.st_mode & ALLPERMS) | S_IRWXU, AT_SYMLINK_NOFOLLOW) == 0)
        words_take(&review->opened, mem_format("%04o %s", status.st_mode & ALLPERMS, path));
}

/* An agent must not keep the search from a directory, by its mode or by the length of its path. */
static bool on_entry(void *context, const char *directory, int fd, const char *name, unsigned type,
                     struct error *err)
{
    (void)err;
    struct review *review = context;
    if (type != DT_DIR)
        return true;
    AUTO_FREE char *path = path_join(directory, name);
    if (faccessat(fd, name, R_OK | X_OK, 0) < 0)
        open_directory(review, fd, name, path);
    if (strlen(path) + 1 + NAME_MAX < PATH_MAX)
        return true;

    char suffix[SUFFIX_LENGTH + 1];
    random_hex(suffix, SUFFIX_LENGTH);
    AUTO_FREE char *higher = mem_format("%s/postern-too-deep-%s", review->root, suffix);
    AUTO_FD int moved = tree_open(fd, name, O_PATH);
    AUTO_FD int root = open(review->root, O_PATH | O_CLOEXEC);
    make_writable(fd);
    make_writable(moved);
    make_writable(root);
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

    review->survey = (struct survey){.on_entry = on_entry, .context = review};
    for (size_t i = 0; i < guards->roots.count; i++) {
        bool is_whole = false;
        review->root = guards->roots.of[i];
        if (access(review->root, R_OK | X_OK) < 0 && errno == EACCES)
            open_directory(review, AT_FDCWD, review->root, review->root);
        review->has_moved_up = true;
        for (int round = 0; !is_whole && review->has_moved_up && round < SURVEY_ROUNDS_MAX;
             round++) {
            review->has_moved_up = false;
            is_whole = survey_tree(&review->survey, review->root, guards->home, &why);
        }
        if (!is_whole)
            log_line("warning: the agent may have left files in %s that git or an editor runs, and "
                     "not all could be moved aside: %s",
                     review->root, why.text);
    }
}

static void close_directories(const struct review *review)
{
    for (size_t i = review->opened.count; i-- > 0;) {
        char *path;
        mode_t mode = (mode_t)strtoul(review->opened.of[i], &path, 8);
        (void)!fchmodat(AT_FDCWD, path + 1, mode, AT_SYMLINK_NOFOLLOW);
    }
}

static bool is_settings_name(const char *name)
{
    for (const char *const *known = names_settings; *known; known++) {
        if (strcmp(*known, name) == 0)
            return true;
    }
    return strcmp(name, ".git") == 0;
}

/* What a new setting or link names is never followed: it could be any of the user's files. */
static void review_host(struct review *review)
{
    struct guard_record *guards = review->guards;
    const struct survey *survey = &review->survey;

    search(review);
    for (size_t i = 0; i < survey->repositories.count; i++)
        review_repository(review, survey->repositories.of[i]);
    for (size_t i = 0; i < guards->count; i++)
        review_guard(review, guards->of[i]);
    for (size_t i = 0; i < survey->runnable.count; i++) {
        const char *path = survey->runnable.of[i];
        if (is_settings_name(basename(path)) && !strstr(path, "/../") && !strstr(path, "/./"))
            review_new(review, path, false);
    }
    /* By now only the user's own settings name anything. */
    for (size_t i = 0; i < survey->repositories.count; i++) {
        const char *repository = survey->repositories.of[i];
        if (table_get(&review->repositories, span_of(repository)) &&
            !words_has(&guards->repositories, repository))
            review_named(review, repository);
    }
    for (size_t i = 0; i < survey->runnable.count; i++) {
        if (strcmp(basename(survey->runnable.of[i]), ".git") == 0)
            review_named_by_link(review, survey->runnable.of[i]);
    }
}

/* Adds those of `paths` that differ from the index of the repository around `workspace`. */
static void list_modified(const char *workspace, struct span paths, struct words *names)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_WORDS struct words arguments = {0};
    AUTO_BUF struct buf out = {0};
    struct error ignored;

    if (!paths.len || !repository_find(&repository, workspace) || !repository.top)
        return;
    WORDS_ADD(&arguments, "ls-files", "-z", "--modified", "--");
    const size_t options = arguments.count;
    while (paths.len) {
        AUTO_FREE char *path = span_dup(span_take_until(&paths, '\0'));
        if (path_is_within(path, repository.top) && path[strlen(repository.top)])
            WORDS_ADD(&arguments, path + strlen(repository.top) + 1);
    }
    const struct git_call call = {&repository, (const char *const *)arguments.of};
    if (arguments.count == options || !git_run(&call, &out, &ignored))
        return;
    for (struct span rest = buf_span(&out); rest.len;)
        words_take(names, span_dup(span_take_until(&rest, '\0')));
}

static bool warn_of_index(const struct copy *copy, struct span paths)
{
    AUTO_WORDS struct words names = {0};
    list_modified(copy->workspace, paths, &names);
    if (names.count)
        log_line("warning: git's index has another version of %s%s, so `git commit -a` would undo "
                 "that change; first apply or discard %s",
                 names.of[0], names.count > 1 ? " and other guarded files" : "", copy->name);
    return names.count > 0;
}

void guard_review_remind(const char *state, const char *workspace)
{
    AUTO_WORDS struct words names = {0};
    struct error ignored;

    for (size_t i = copy_list(state, &names, &ignored) ? 0 : names.count; i < names.count; i++) {
        AUTO_COPY struct copy *copy = copy_open(state, names.of[i], COPY_PEEK, &ignored);
        AUTO_BUF struct buf paths = {0};
        if (!copy || copy->kind != COPY_HELD || strcmp(copy->workspace, workspace) != 0)
            continue;
        AUTO_FREE char *list = copy_path(copy, HELD_LIST);
        /* Once they agree, a later difference is the user's own edit. */
        if (file_read(list, MIB, &paths, &ignored) && !warn_of_index(copy, buf_span(&paths)))
            unlink(list);
    }
}

static void finish(const struct review *review)
{
    const struct guard_record *guards = review->guards;
    AUTO_FREE char *kept = mem_format("%s.kept", guards->directory);

    if (review->lines > LINES_MAX)
        log_line("held: %zu more", review->lines - LINES_MAX);
    if (review->copy && warn_of_index(review->copy, buf_span(&review->held))) {
        AUTO_FREE char *list = copy_path(review->copy, HELD_LIST);
        struct error ignored;
        (void)!file_replace_unsynced(list, buf_span(&review->held), 0600, &ignored);
    }
    if (!review->keeps_private)
        guard_record_remove(guards);
    else if (rename(guards->directory, kept) == 0)
        log_line("the run's copies of the guarded files are kept in %s", kept);
}

static char *review_locked(struct guard_record *guards, time_t died)
{
    struct review review = {guards, .died = died};

    for (size_t i = 0; i < guards->count; i++) {
        if (guards->of[i]->self.inode)
            table_put(&review.covered, TABLE_KEY(guards->of[i]->self), guards->of[i]);
    }
    review_host(&review);
    for (size_t i = 0; i < guards->count; i++)
        review_private(&review, guards->of[i]);
    close_directories(&review);
    finish(&review);

    char *name = review.copy && review.lines ? mem_strdup(review.copy->name) : NULL;
    copy_close(review.copy);
    survey_free(&review.survey);
    table_free(&review.repositories, NULL);
    table_free(&review.covered, NULL);
    table_free(&review.seen, NULL);
    words_free(&review.opened);
    buf_free(&review.held);
    return name;
}

char *guard_review_run(struct guard_record *guards)
{
    struct error why;
    /* Without the lock another run may start on a half-restored tree, but that is the lesser harm.
     */
    AUTO_FD int lock = guard_record_lock_all(guards->state, &why);
    if (lock < 0)
        log_line("warning: %s", why.text);
    return review_locked(guards, 0);
}

void guard_review_advise(const char *state, const char *name)
{
    struct error ignored;
    AUTO_FREE char *usual = state_find(NULL, &ignored);
    AUTO_FREE char *real = usual ? realpath(usual, NULL) : NULL;
    AUTO_FREE char *flag =
        real && strcmp(real, state) == 0 ? mem_strdup("") : mem_format(" --state '%s'", state);

    log_line("to see these changes: postern workspace diff %s%s", name, flag);
    log_line("to apply them: postern workspace apply %s --guarded%s", name, flag);
}

bool guard_review_abandoned(const char *state, struct error *err)
{
    AUTO_WORDS struct words directories = {0};
    AUTO_FD int lock = guard_record_lock_all(state, err);

    TRY(lock >= 0);
    guard_record_list(state, &directories);
    for (size_t i = 0; i < directories.count; i++) {
        struct stat status;
        if (stat(directories.of[i], &status) < 0)
            continue;
        AUTO_GUARDS struct guard_record *guards = guard_record_load(state, directories.of[i], err);
        TRY(guards);
        if (guards->lock < 0)
            continue;
        AUTO_FREE char *name = review_locked(guards, status.st_mtime + DEATH_MARGIN_SECONDS);
        if (name) {
            log_line("these are from a run in %s that was killed", guards->workspace);
            guard_review_advise(state, name);
        }
    }
    return true;
}
