#include "sandbox/workspace/copy/apply.h"

#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/state.h"
#include "common/writable.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/baseline.h"
#include "sandbox/workspace/copy/layers.h"

#define TEMPORARY_PREFIX ".postern-"

/*
 * P8: sets the modification times after `apply` and `undo`, so that a build tool takes no stale
 * output for fresh. A source must be newer than everything that the user has built meanwhile, so it
 * gets the present time. An output must be older than every source that the user has edited since,
 * so it keeps its own time. An output is a file that git ignores, or an untracked ELF file.
 *
 * Failure to set a time is ignored: the file may be gone again, or be another user's.
 */

/* A file, and the time that it has in the copy or had in its backup. */
struct timed_file {
    const char *path;
    uint64_t modified;
};

static bool set_time(const char *path, uint64_t modified)
{
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &name);
    return parent >= 0 && tree_set_time(parent, name, modified);
}

static int compare_times(const void *a, const void *b)
{
    uint64_t left = ((const struct timed_file *)a)->modified;
    uint64_t right = ((const struct timed_file *)b)->modified;
    return (left > right) - (left < right);
}

/* Keeps the files in their order, a nanosecond apart, because one may be built from another. */
static void set_times_to_now(struct timed_file *files, size_t count)
{
    /* The kernel stamps files with this clock, so no file that is written later can be older. */
    uint64_t now = version_now(CLOCK_REALTIME_COARSE);

    if (count)
        qsort(files, count, sizeof files[0], compare_times);
    for (size_t i = 0; i < count; i++) {
        now += i == 0 || files[i].modified > files[i - 1].modified;
        set_time(files[i].path, now);
    }
}

/* The untracked paths of one working tree. A directory stands for all its contents. */
struct output_checkout {
    struct repository repository;
    struct table ignored, all;
};

static void clear_checkout(void *pointer)
{
    struct output_checkout *checkout = pointer;
    table_free(&checkout->ignored, NULL);
    table_free(&checkout->all, NULL);
}

/* Whether `path` is among `untracked`, which is one of the checkout's tables, and is read once. */
static bool is_in(struct output_checkout *checkout, struct table *untracked, const char *workspace,
                  const char *path)
{
    bool is_ignored = untracked == &checkout->ignored;
    const struct git_call call = {
        .repository = &checkout->repository,
        .arguments = GIT_LIST("-c", "core.fsmonitor=false", "ls-files", "-z", "--others",
                              "--directory", is_ignored ? "--ignored" : NULL, "--exclude-standard"),
        .reads_user_config = true,
    };
    AUTO_STRLIST struct strlist paths = {0};

    /* The key "." matches no path, and shows that the table has been read. */
    if (!table_put(untracked, SPAN("."), untracked))
        git_query_paths(&call, checkout->repository.top, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        /* A project in an ignored directory still has sources. */
        if (!is_ignored || !path_is_within(workspace, paths.items[i]))
            table_put(untracked, span_of(paths.items[i]), untracked);
    }
    return path_find_nearest(untracked, span_of(path));
}

static bool is_elf(const char *path)
{
    AUTO_FD int fd = tree_open(AT_FDCWD, path, O_RDONLY);
    char magic[SELFMAG];
    return fd >= 0 && read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool is_output(struct repository_cache *checkouts, const char *workspace, const char *path)
{
    REQUIRE(!strstr(path, "/.git/"));
    AUTO_FREE char *directory = path_parent(path);
    struct output_checkout *checkout = repository_cache_find(checkouts, directory);
    if (!checkout)
        return is_elf(path);
    return is_in(checkout, &checkout->ignored, workspace, path) ||
           (is_elf(path) && is_in(checkout, &checkout->all, workspace, path));
}

/* A file without a digest is recognized by its time, so that time must not change. */
static bool may_get_new_time(const struct version *version)
{
    return version_has_contents(version) && version->has_digest;
}

/* Call it after the steps, and before git's index records times. It treats all as sources. */
static void mtimes_begin_apply(const struct journal *journal)
{
    AUTO_FREE struct timed_file *files = NULL;
    size_t count = 0;

    for (const struct apply_step *step = journal->steps; step < journal->steps + journal->count;
         step++) {
        if (may_get_new_time(&step->to))
            *APPEND(files, count) = (struct timed_file){step->path, step->to.modified};
    }
    set_times_to_now(files, count);
}

/* Whether the agent may have built from another version, which it reverted or is not applied. */
static bool may_have_differed(const struct change *change)
{
    return !change->is_taken && !change->is_git && !change->is_hidden && !change->is_guarded &&
           S_ISREG(change->host.mode) && change->host.size <= VERSION_DIGEST_MAX &&
           change->copy.mode && (change->differs || change->copy.modified > change->host.modified);
}

/* Call it once the host has the copy's ignore lists and index, which identify the outputs. */
static void mtimes_end_apply(const struct journal *journal, const struct copy *copy,
                             const struct change_list *list)
{
    AUTO_REPOSITORY_CACHE struct repository_cache checkouts = {sizeof(struct output_checkout),
                                                               clear_checkout};
    uint64_t began = journal_time(copy, journal_count(copy));
    uint64_t newest = 0;

    for (const struct apply_step *step = journal->steps; step < journal->steps + journal->count;
         step++) {
        if (!may_get_new_time(&step->to) || !is_output(&checkouts, copy->workspace, step->path))
            continue;
        /* An output from the future would never be rebuilt. */
        uint64_t modified = MIN(step->to.modified, began - 1);
        set_time(step->path, modified);
        newest = MAX(newest, modified);
    }
    for (const struct change *change = list->items; change < list->items + list->count; change++) {
        if (newest && may_have_differed(change) && change->host.modified <= newest &&
            !is_output(&checkouts, copy->workspace, change->path))
            set_time(change->path, began);
    }
}

/* Call it once the journal's backups are restored. */
static void mtimes_end_undo(const struct journal *journal, const struct copy *copy)
{
    AUTO_REPOSITORY_CACHE struct repository_cache checkouts = {sizeof(struct output_checkout),
                                                               clear_checkout};
    AUTO_FREE struct timed_file *sources = NULL;
    size_t count = 0;
    AUTO_BASELINE struct baseline baseline = {0};
    struct error ignored;
    bool has_bases = baseline_load(&baseline, copy, &ignored);

    for (const struct apply_step *step = journal->steps; step < journal->steps + journal->count;
         step++) {
        const struct change change = {.path = step->path};
        struct version present = version_at(step->path);
        /* After a large deletion, the baseline knows most files only by their times. */
        bool is_known_by_time =
            !step->to.mode && !(has_bases && baseline_version(&baseline, &change).has_digest);
        if (may_get_new_time(&step->from) && !is_known_by_time &&
            version_is_same(&step->from, &present, step->path) &&
            !is_output(&checkouts, copy->workspace, step->path))
            *APPEND(sources, count) = (struct timed_file){step->path, step->from.modified};
    }
    set_times_to_now(sources, count);
}

/* The steps. */

int apply_lock(const struct copy *copy, struct error *err)
{
    return state_file_lock_directory(copy->store, err);
}

static void add_step(struct journal *journal, const struct change *change, struct version from,
                     struct version to)
{
    *APPEND(journal->steps, journal->count) =
        (struct apply_step){mem_strdup(change->path), change->source, from, to};
}

static struct version directory_with(mode_t mode)
{
    return (struct version){.mode = S_IFDIR | (mode & ALLPERMS)};
}

/*
 * The version that a file of the copy gets on the host. mtimes_end_apply changes its time
 * afterwards.
 */
static struct version as_applied(struct change *change)
{
    struct version applied = version_for_record(&change->copy, change->source);
    applied.mode &= S_IFMT | ACCESSPERMS;
    return applied;
}

/* Four passes: make directories writable, remove from the leaves up, add, and set final modes. */
static void plan_steps(struct journal *journal, struct change_list *list)
{
    /* The mode that each directory has after the steps so far. */
    AUTO_FREE mode_t *modes = mem_array(list->count, sizeof modes[0]);
    AUTO_FREE bool *is_written = mem_array(list->count, sizeof is_written[0]);

    for (size_t i = 0; i < list->count; i++)
        is_written[list->items[i].parent] |= list->items[i].is_taken;
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->items[i];
        if (!S_ISDIR(change->host.mode))
            continue;
        modes[i] = change->host.mode | (is_written[i] ? S_IRWXU : 0);
        if (modes[i] != change->host.mode)
            add_step(journal, change, change->host, directory_with(modes[i]));
    }
    for (size_t i = list->count; i-- > 0;) {
        struct change *change = &list->items[i];
        if (!change->is_taken || !change->host.mode ||
            (change->copy.mode && S_ISDIR(change->host.mode) == S_ISDIR(change->copy.mode)))
            continue;
        add_step(journal, change,
                 modes[i] ? directory_with(modes[i])
                          : version_for_record(&change->host, change->path),
                 (struct version){0});
        modes[i] = 0;
    }
    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        if (change->is_taken && version_has_contents(&change->copy)) {
            struct version from = version_has_contents(&change->host)
                                      ? version_for_record(&change->host, change->path)
                                      : (struct version){0};
            add_step(journal, change, from, as_applied(change));
        } else if (change->is_taken && S_ISDIR(change->copy.mode) && !modes[i]) {
            modes[i] = S_IFDIR | S_IRWXU | (change->copy.mode & ACCESSPERMS);
            add_step(journal, change, (struct version){0}, directory_with(modes[i]));
        }
    }
    for (size_t i = list->count; i-- > 0;) {
        const struct change *change = &list->items[i];
        mode_t wanted = change->is_taken
                            ? (modes[i] & ~(mode_t)ACCESSPERMS) | (change->copy.mode & ACCESSPERMS)
                            : change->host.mode;
        if (modes[i] && wanted != modes[i])
            add_step(journal, change, directory_with(modes[i]), directory_with(wanted));
    }
}

static bool back_up(const struct journal *journal, struct error *err)
{
    bool has_copies = false;

    for (size_t i = 0; i < journal->count; i++) {
        const struct apply_step *step = &journal->steps[i];
        if (!version_has_contents(&step->from))
            continue;
        const char *name;
        AUTO_FD int parent = tree_open_parent(AT_FDCWD, step->path, &name);
        AUTO_FREE char *backup = journal_backup(journal, i);
        if (parent < 0 || !tree_back_up(parent, name, AT_FDCWD, backup, &has_copies))
            return FAIL_ERRNO(err, "cannot back up %s in %s", step->path, journal->directory);
    }
    return !has_copies || tree_sync(journal->directory, err);
}

/* Takes a step whose result is not a file or link. Failure leaves errno set. */
static bool change_directory_entry(int parent, const char *name, const struct version *from,
                                   const struct version *to)
{
    if (!to->mode)
        return unlinkat(parent, name, S_ISDIR(from->mode) ? AT_REMOVEDIR : 0) == 0;
    if (from->mode)
        return fchmodat(parent, name, to->mode & ALLPERMS, AT_SYMLINK_NOFOLLOW) == 0;
    mode_t mask = umask(0);
    int result = mkdirat(parent, name, to->mode & ALLPERMS);
    umask(mask);
    return result == 0;
}

static bool is_at(const char *path, const struct version *version)
{
    struct version present = version_at(path);
    return version_is_unchanged(version, &present, path);
}

static bool make_step(const struct apply_step *step, const char *temporary, struct error *err)
{
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, step->path, &name);
    bool is_file = version_has_contents(&step->to);
    struct stat old;

    if (parent < 0)
        return FAIL_ERRNO(err, "cannot open the directory of %s", step->path);
    if (is_file && !(tree_copy_file(AT_FDCWD, step->source, parent, temporary) &&
                     tree_set_time(parent, temporary, step->to.modified) &&
                     (fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) < 0 ||
                      tree_copy_owner(parent, temporary, &old))))
        return FAIL_ERRNO(err, "cannot write %s", step->path);
    /* P8: check as late as possible, because the user may be editing the file. */
    if (!is_at(step->path, &step->from))
        return FAIL(err, "%s changed while it was being applied; try again", step->path);
    return (is_file ? renameat(parent, temporary, parent, name) == 0
                    : change_directory_entry(parent, name, &step->from, &step->to)) ||
           FAIL_ERRNO(err, "cannot change %s", step->path);
}

/* It does nothing unless the step's result is present, so it is safe after a partial apply. */
static bool reverse_step(const struct journal *journal, size_t index, const char *temporary,
                         struct error *err)
{
    const struct apply_step *step = &journal->steps[index];
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, step->path, &name);
    bool is_new_directory = !step->from.mode && S_ISDIR(step->to.mode);

    if (parent < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
               FAIL_ERRNO(err, "cannot open the directory of %s", step->path);
    if (faccessat(parent, temporary, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
        unlinkat(parent, temporary, 0) < 0)
        return FAIL_ERRNO(err, "cannot remove %s beside %s", temporary, step->path);
    mode_t present = version_at(step->path).mode;
    bool is_missing = !present && version_has_contents(&step->from);
    if (is_new_directory ? !S_ISDIR(present) : !is_missing && !is_at(step->path, &step->to))
        return true;
    /* A directory stays if the user has put files in it. */
    if (!version_has_contents(&step->from))
        return change_directory_entry(parent, name, &step->to, &step->from) ||
               (is_new_directory && errno == ENOTEMPTY) ||
               FAIL_ERRNO(err, "cannot restore %s", step->path);

    AUTO_FREE char *backup = journal_backup(journal, index);
    bool is_copy = false;
    return (tree_back_up(AT_FDCWD, backup, parent, temporary, &is_copy) &&
            renameat(parent, temporary, parent, name) == 0) ||
           FAIL_ERRNO(err, "cannot restore %s from %s", step->path, backup);
}

/* P8: if the user's later work blocked a restore, the backup may be the only old version. */
static bool keep_unrestored(const struct journal *journal, const char *prefix, struct error *err)
{
    for (size_t i = 0; i < journal->count; i++) {
        const struct apply_step *step = &journal->steps[i];
        AUTO_FREE char *backup = journal_backup(journal, i);
        if (!version_has_contents(&step->from) || is_at(step->path, &step->from) ||
            !version_at(backup).mode)
            continue;
        AUTO_FREE char *directory = path_parent(prefix);
        AUTO_FREE char *kept = mem_format("%s-%zu", prefix, i);
        TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err));
        if (rename(backup, kept) < 0)
            return FAIL_ERRNO(err, "cannot keep %s", backup);
        log_line("%s has your later change; its version from before the apply is in %s", step->path,
                 kept);
    }
    return true;
}

static bool roll_back(struct journal *journal, const struct copy *copy, struct error *err)
{
    AUTO_FREE char *git = journal_path(journal, "git");
    AUTO_FREE char *temporary = mem_format(TEMPORARY_PREFIX "%s", journal->id);
    /* Keep files outside the copy's directory, because the copy may be about to be discarded. */
    AUTO_FREE char *directory = state_path(copy->state, "kept");
    AUTO_FREE char *kept = mem_format("%s/%s-%s", directory, copy->name, journal->id);

    TRY(git_steps_keep_changed(git, kept, err) && journal_set_undone(journal, err) &&
        git_steps_undo(git, err));
    for (size_t i = journal->count; i-- > 0;)
        TRY(reverse_step(journal, i, temporary, err));
    mtimes_end_undo(journal, copy);
    return keep_unrestored(journal, kept, err) && journal_remove(journal, err);
}

bool apply_recover(const struct copy *copy, struct error *err)
{
    AUTO_JOURNAL struct journal journal = {0};
    return !journal_is_unfinished(copy) ||
           (journal_load(&journal, copy, journal_count(copy), err) &&
            roll_back(&journal, copy, err));
}

static bool make_steps(struct journal *journal, const struct changes *changes, const char *git,
                       struct error *err)
{
    AUTO_FREE char *temporary = mem_format(TEMPORARY_PREFIX "%s", journal->id);
    for (size_t i = 0; i < journal->count; i++)
        TRY(make_step(&journal->steps[i], temporary, err));
    mtimes_begin_apply(journal);
    TRY(git_steps_apply(git, err));
    mtimes_end_apply(journal, changes->copy, &changes->list);
    return true;
}

/* P1: later runs must trust no link or program that came from an agent, as after a live run. */
static bool record_writable(const struct changes *changes, struct error *err)
{
    const struct change_list *list = &changes->list;

    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->items[i];
        /* The other roots of held changes are mere parents of a held file, such as the home. */
        bool is_whole = change->parent == i && (i == 0 || changes->copy->kind == COPY_OVERLAY);
        bool is_outside = change->is_taken && change->copy.mode &&
                          changes->copy->kind == COPY_HELD &&
                          !list->items[change->parent].is_taken &&
                          !path_is_within(change->path, list->items[0].path);
        TRY(!(is_whole || is_outside) || writable_record(change->path, err));
    }
    return true;
}

bool apply_changes(struct changes *changes, struct error *err)
{
    AUTO_JOURNAL struct journal journal = {0};
    struct error later;

    TRY(record_writable(changes, err) && journal_start(&journal, changes->copy, err));
    AUTO_FREE char *git = journal_path(&journal, "git");
    AUTO_STRLIST struct strlist files = {0};
    plan_steps(&journal, &changes->list);
    for (size_t i = 0; i < journal.count; i++)
        STRLIST_ADD(&files, journal.steps[i].path);
    if ((!changes->commits || commits_prepare(changes->commits, &files, git, err)) &&
        back_up(&journal, err) && journal_save(&journal, err) &&
        make_steps(&journal, changes, git, err) &&
        history_add(changes->copy, &journal, &changes->list, err))
        return true;

    bool is_restored = journal_is_unfinished(changes->copy)
                           ? roll_back(&journal, changes->copy, &later)
                           : journal_remove(&journal, &later);
    if (is_restored)
        return FAIL_WITHIN(err, "nothing was applied");
    log_line("%s", err->text);
    return FAIL(err, "%s; fix that, and run `postern workspace undo %s`", later.text,
                changes->copy->name);
}

/* The net effect of a journal's steps on one path. */
struct net_change {
    const struct version *before, *after;
};

/* Whether `undo` must remove the directory, because it or a parent replaced a file. */
static bool replaced_file(const struct table *paths, const char *directory)
{
    for (struct span path = span_of(directory); path.len;) {
        const struct net_change *net = table_get(paths, path);
        REQUIRE(net);
        if (version_has_contents(net->before))
            return true;
        path.len = (size_t)((const char *)memrchr(path.ptr, '/', path.len) - path.ptr);
    }
    return false;
}

static bool can_undo(const struct table *paths, const char *path, const struct net_change *net)
{
    struct version present = version_at(path);
    AUTO_FREE char *above = path_parent(path);
    const struct net_change *parent = table_get(paths, span_of(above));
    AUTO_STRLIST struct strlist names = {0};

    if (S_ISDIR(net->after->mode) && S_ISDIR(present.mode)) {
        REQUIRE(!replaced_file(paths, path) || tree_list_at(path, &names));
        for (size_t i = 0; i < names.count; i++) {
            AUTO_FREE char *below = tree_join(path, names.items[i]);
            REQUIRE(table_get(paths, span_of(below)));
        }
        return true;
    }
    if (version_is_unchanged(net->before, &present, path))
        return true;
    /* Where the user has removed the applied file, restoring loses nothing. */
    return (!present.mode || version_is_unchanged(net->after, &present, path)) &&
           (S_ISDIR(version_at(above).mode) || (parent && !S_ISDIR(parent->after->mode)));
}

/* Whether `later` changed one of `paths`, or a path in a directory that they created. */
static bool builds_on(const struct journal *later, const struct table *paths)
{
    for (size_t i = 0; i < later->count; i++) {
        AUTO_FREE char *above = path_parent(later->steps[i].path);
        const struct net_change *parent = table_get(paths, span_of(above));
        if (table_get(paths, span_of(later->steps[i].path)) ||
            (parent && !S_ISDIR(parent->before->mode)))
            return true;
    }
    return false;
}

/* P8: a later apply has backed up this apply's files, and undoing it would bring them back. */
static bool check_no_later_apply(const struct copy *copy, const struct table *paths,
                                 struct error *err)
{
    AUTO_STRLIST struct strlist names = {0};
    uint64_t latest_time = journal_time(copy, journal_count(copy));
    const char *latest = NULL;
    struct error ignored;

    TRY(copy_list(copy->state, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_COPY struct copy *other = copy_open(copy->state, names.items[i], COPY_PEEK, &ignored);
        for (size_t number = other ? journal_count(other) : 0;
             number && journal_time(other, number) > latest_time; number--) {
            AUTO_JOURNAL struct journal later = {0};
            if (journal_load(&later, other, number, &ignored) && builds_on(&later, paths)) {
                latest = names.items[i];
                latest_time = journal_time(other, number);
            }
        }
    }
    return !latest || FAIL(err,
                           "nothing was undone, because %s was applied later and changed some of "
                           "the same paths; run `postern workspace undo %s` first",
                           latest, latest);
}

/* P8: all of the user's versions are on the disk before the first is removed. */
static bool move_to_kept(const struct copy *copy, const struct strlist *paths, struct error *err)
{
    AUTO_FREE char *given = state_path(copy->state, "kept");
    const char *top = copy->roots.items[0];

    TRY(file_make_directory(given, STATE_DIRECTORY_MODE, err));
    AUTO_FREE char *real = realpath(given, NULL);
    AUTO_FREE char *directory = mem_format("%s/%s-XXXXXX", real ?: given, copy->name);
    if (!mkdtemp(directory))
        return FAIL_ERRNO(err, "cannot make a directory in %s", given);
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        AUTO_FREE char *kept =
            mem_format("%s%s", directory, path + (path_is_within(path, top) ? strlen(top) : 0));
        TRY(tree_back_up_all(path, kept, err));
    }
    TRY(tree_sync(directory, err));
    if (rmdir(directory) < 0)
        log_line("your versions of the paths that you changed after the apply are in %s",
                 directory);

    for (size_t i = 0; i < paths->count; i++) {
        const char *name;
        AUTO_FD int parent = tree_open_parent(AT_FDCWD, paths->items[i], &name);
        TRY(parent < 0 || tree_remove(parent, name, err));
    }
    return true;
}

static bool finish_undo(struct journal *journal, const struct copy *copy, struct error *err)
{
    struct error cause;
    return roll_back(journal, copy, &cause) ||
           FAIL(err,
                "the undo is unfinished; fix this, and run `postern workspace undo %s` again: %s",
                copy->name, cause.text);
}

bool apply_undo(const struct copy *copy, bool is_forced, struct strlist *conflicts,
                struct error *err)
{
    AUTO_JOURNAL struct journal journal = {0};
    AUTO_PATH_TABLE struct table paths = {0};

    if (!journal_count(copy))
        return FAIL(err, "there is no apply of %s to undo", copy->name);
    TRY(journal_load(&journal, copy, journal_count(copy), err));
    if (!journal.is_done)
        return finish_undo(&journal, copy, err);

    AUTO_FREE struct net_change *nets = mem_array(journal.count + 1, sizeof nets[0]);
    for (size_t i = 0; i < journal.count; i++) {
        const struct apply_step *step = &journal.steps[i];
        if (!table_get(&paths, span_of(step->path))) {
            nets[i].before = &step->from;
            table_put(&paths, span_of(step->path), &nets[i]);
        }
        ((struct net_change *)table_get(&paths, span_of(step->path)))->after = &step->to;
    }
    TRY(check_no_later_apply(copy, &paths, err));
    for (size_t i = 0; i < journal.count; i++) {
        if (nets[i].before && !can_undo(&paths, journal.steps[i].path, &nets[i]))
            STRLIST_ADD(conflicts, journal.steps[i].path);
    }
    if (conflicts->count && !is_forced)
        return FAIL(err,
                    "nothing was undone, because you changed these paths after the apply; "
                    "give --force to move your versions to %s/kept and undo anyway",
                    copy->state);

    AUTO_FREE char *git = journal_path(&journal, "git");
    return git_steps_check_undo(git, err) &&
           (!conflicts->count || move_to_kept(copy, conflicts, err)) &&
           finish_undo(&journal, copy, err);
}

bool apply_drop(struct changes *changes, size_t *count, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};
    AUTO_BUF struct buf records = {0};

    TRY(baseline_load(&baseline, changes->copy, err));
    for (size_t i = 0; i < changes->list.count; i++) {
        struct change *change = &changes->list.items[i];
        if (!change->is_selected || !change_is_applicable(change))
            continue;
        *count += change_is_listed(change);
        baseline_take_copy(&baseline, changes->copy, change, &records);
    }
    return baseline_save_records(changes->copy, &records, err);
}
