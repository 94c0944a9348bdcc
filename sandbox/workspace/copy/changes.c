#include "sandbox/workspace/copy/changes.h"

#include <errno.h>
#include <unistd.h>

#include "common/state.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/commits/commits_record.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/classify.h"
#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/copy/merged.h"
#include "sandbox/workspace/copy/path_marks.h"

/*
 * A resumed copy shows the host as it is, plus those of the agent's changes that the host lacks. So
 * a file that was applied, or only touched, is read from the host again.
 *
 * overlayfs cannot see through a layer, and the stored layers must stay whole for `undo`, snapshots
 * and forks. So such a run gets an empty upper layer, and in place of the others a temporary layer
 * with hard links to the unapplied files. Git directories stay as the layers have them, because
 * commits_record.h brings those up to date.
 */

/* How the resumed copy shows one path of the layers. */
struct resume_choice {
    bool is_git;
    bool is_unapplied; /* the layers' version must show */
    bool is_stale;     /* the host's version must show, and it differs */
    bool has_unapplied_below, has_stale_below;
    mode_t mode; /* in the temporary layer: 0 for nothing, S_IFCHR for a whiteout */
    bool is_opaque;
};

static bool is_git_directory(const struct change *change)
{
    if (!change->relative[0])
        return tree_is_git_dir(change->path);
    return strcmp(basename(change->path), ".git") == 0 &&
           (S_ISDIR(change->copy.mode) || S_ISDIR(change->host.mode));
}

static void compare(struct change *change, struct resume_choice *choice,
                    const struct baseline *baseline)
{
    if (choice->is_git || change->is_dropped) {
        choice->is_unapplied = true;
        return;
    }
    struct version base = baseline_version(baseline, change);
    /* Both sides made the directory. */
    if (S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) && !S_ISDIR(base.mode)) {
        choice->is_stale = true;
        return;
    }
    choice->is_unapplied = !version_is_same(&base, &change->copy, change->source);
    if (!base.has_digest && change->host.size == base.size && !choice->is_unapplied)
        version_for_record(&base, change->source);
    choice->is_stale =
        !choice->is_unapplied && !version_is_unchanged(&base, &change->host, change->path);
}

static mode_t choose_mode(const struct change *change, const struct resume_choice *choice)
{
    bool is_host_directory = S_ISDIR(change->host.mode);

    if (choice->is_unapplied && change->copy.mode)
        return change->copy.mode;
    /* As after an apply, a deleted directory stays for the files that the user has put in it. */
    if (choice->is_unapplied && !choice->has_stale_below)
        return change->host.mode ? S_IFCHR : 0;
    if (!choice->has_unapplied_below)
        return 0;
    return is_host_directory ? change->host.mode : change->copy.mode;
}

/* Fills `choices`, and returns whether the layers show any file that the host has replaced. */
static bool choose(struct change_list *list, struct resume_choice *choices,
                   const struct baseline *baseline)
{
    bool is_any_stale = false;

    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        choices[i].is_git = choices[change->parent].is_git || is_git_directory(change);
        if (change->parent != i)
            compare(change, &choices[i], baseline);
    }
    for (size_t i = list->count; i-- > 0;) {
        const struct change *change = &list->items[i];
        struct resume_choice *choice = &choices[i], *parent = &choices[change->parent];
        if (change->parent == i) {
            is_any_stale |= choice->has_stale_below;
            continue;
        }
        choice->mode = choose_mode(change, choice);
        choice->is_opaque = choice->mode && !S_ISDIR(choice->mode);
        /* A directory that the agent still needs covers any file that the user put in its place. */
        choice->is_stale &= !choice->mode || S_ISDIR(change->host.mode);
        parent->has_unapplied_below |= choice->mode != 0;
        parent->has_stale_below |=
            !choice->is_opaque && (choice->is_stale || choice->has_stale_below);
    }
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].parent != i && choices[list->items[i].parent].is_opaque)
            choices[i] = (struct resume_choice){.is_opaque = true};
    }
    return is_any_stale;
}

static bool make_entry(int top, const struct change *change, mode_t mode)
{
    if (S_ISDIR(mode))
        return mkdirat(top, change->relative, S_IRWXU) == 0;
    if (!change->copy.mode)
        return mknodat(top, change->relative, S_IFCHR, 0) == 0;
    return linkat(AT_FDCWD, change->source, top, change->relative, 0) == 0;
}

static bool finish_directory(int top, const struct change *change, mode_t mode)
{
    uint64_t time = S_ISDIR(change->copy.mode) ? change->copy.modified : change->host.modified;
    return fchmodat(top, change->relative, mode & ALLPERMS, 0) == 0 &&
           tree_set_time(top, change->relative, time);
}

/* Creates the temporary layer of the root whose changes are those from `first` up to `end`. */
static bool make_layer(const char *directory, const struct change_list *list,
                       const struct resume_choice *choices, size_t first, size_t end,
                       struct error *err)
{
    TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err));
    AUTO_FD int top = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    size_t at = first + 1;

    while (at < end && (!choices[at].mode || make_entry(top, &list->items[at], choices[at].mode)))
        at++;
    if (at == end) {
        do
            at--;
        while (at > first && (!S_ISDIR(choices[at].mode) ||
                              finish_directory(top, &list->items[at], choices[at].mode)));
    }
    return at == first ||
           FAIL_ERRNO(err, "cannot resume the copy with %s in %s", list->items[at].path, directory);
}

static bool make_layers(const struct copy *copy, const struct change_list *list,
                        const struct resume_choice *choices, struct error *err)
{
    for (size_t root = 0, first = 0, end = 1; first < list->count; root++, first = end++) {
        AUTO_FREE char *directory = mem_format("%s/" COPY_UNAPPLIED "/%zu", copy->directory, root);
        while (end < list->count && list->items[end].parent != end)
            end++;
        TRY(make_layer(directory, list, choices, first, end, err));
    }
    return true;
}

/* The files of an interrupted apply would be mistaken for the user's changes. */
static bool check_finished(const struct copy *copy, struct error *err)
{
    return !journal_is_unfinished(copy) ||
           FAIL(err,
                "an apply or undo of %s was interrupted; run `postern workspace apply %s` or "
                "`postern workspace undo %s` first",
                copy->name, copy->name, copy->name);
}

/* Removes the temporary layer, if there is one. */
static bool resume_end(const struct copy *copy, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, COPY_UNAPPLIED);
    return tree_remove(AT_FDCWD, path, err);
}

bool changes_resume(struct copy *copy, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};
    AUTO_CHANGE_LIST struct change_list list = {0};
    AUTO_BUF struct buf covered = {0};
    AUTO_BUF struct buf records = {0};

    TRY(check_finished(copy, err) && resume_end(copy, err) && baseline_load(&baseline, copy, err) &&
        layers_scan(copy, 0, &list, err));
    /* Store these bases, because the run moves the copy's HEAD past the commits that prove them. */
    merged_update_bases(&baseline, copy, &list, &records);
    TRY(baseline_save_records(copy, &records, err));
    AUTO_FREE struct resume_choice *choices = mem_array(list.count, sizeof choices[0]);
    bool reads_host = choose(&list, choices, &baseline) || baseline.has_applies;

    for (size_t i = 0; i < list.count; i++) {
        if (!choices[i].is_stale)
            baseline_add_covered(&covered, list.items[i].path,
                                 reads_host ? choices[i].is_opaque : list.items[i].is_opaque);
    }
    /* The links come first, since clearing the upper layer moves their sources. */
    return baseline_save_covered(copy, &covered, err) &&
           (!reads_host || (make_layers(copy, &list, choices, err) && copy_clear_upper(copy, err)));
}

bool changes_begin_run(struct copy *copy, const struct strlist *hidden,
                       const struct strlist *guarded, struct error *err)
{
    AUTO(copy_layered_free) struct layered_copy layered = copy_layered(copy);
    AUTO_STRLIST struct strlist git_dirs = {0};

    for (size_t i = 0; i < copy->roots.count; i++)
        layered.roots[i].unapplied = copy_unapplied_layer(copy, i);
    return check_finished(copy, err) && baseline_begin_run(copy, hidden, guarded, &git_dirs, err) &&
           commits_record(&layered, &git_dirs, err);
}

bool changes_end_run(struct copy *copy, struct error *err)
{
    return baseline_end_run(copy, err) && resume_end(copy, err) && copy_mark_used(copy, err);
}

/* Shares a file that is only ever replaced, never edited. A missing file is not an error. */
static bool link_file(const struct copy *from, const char *from_name, const struct copy *to,
                      const char *to_name, struct error *err)
{
    AUTO_FREE char *old = copy_path(from, from_name);
    AUTO_FREE char *new = copy_path(to, to_name);
    return link(old, new) == 0 || errno == ENOENT || FAIL_ERRNO(err, "cannot make %s", new);
}

/* Each run updates the record of git, so a snapshot keeps its own version. */
static char *git_record_name(const char *label)
{
    return label ? mem_format("git@%s", label) : mem_strdup("git");
}

bool changes_snapshot(struct copy *copy, const char *label, char **chosen, struct error *err)
{
    TRY(baseline_end_run(copy, err) && copy_snapshot(copy, label, chosen, err));
    AUTO_FREE char *record = git_record_name(*chosen);
    return link_file(copy, "git", copy, record, err);
}

static bool add_fork_records(const struct copy *fork, const struct copy *origin, const char *label,
                             struct error *err)
{
    AUTO_FREE char *record = git_record_name(label);
    uint64_t taken = label ? copy_snapshot_time(origin, label) : UINT64_MAX;
    return link_file(origin, "base", fork, "base", err) &&
           link_file(origin, "held", fork, "held", err) &&
           link_file(origin, "marks", fork, "marks", err) &&
           link_file(origin, record, fork, "git", err) && baseline_inherit(fork, origin, err) &&
           (!label || baseline_rewind(fork, taken, err));
}

bool changes_fork(struct copy *copy, const char *label, const char *name, struct error *err)
{
    TRY(baseline_end_run(copy, err));
    AUTO_COPY struct copy *fork = copy_fork(copy, label, name, add_fork_records, err);
    return fork != NULL;
}

bool change_is_applicable(const struct change *change)
{
    return change->differs && !change->is_hidden && !change->is_dropped;
}

/* A summary of a directory's entries. */
struct directory_entries {
    bool stay;           /* the host has an entry that no apply removes */
    bool stay_this_time; /* the host has an entry that this apply does not remove */
    bool are_taken;
};

/* Call it from the leaves up: a directory is created for its contents, and removed with them. */
static void decide(struct change *change, const struct directory_entries *contents,
                   const struct changes_options *options)
{
    bool is_removed = S_ISDIR(change->host.mode) && !S_ISDIR(change->copy.mode);
    bool is_made = !S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode);

    if (is_made && change->has_changes_below && !change->differs) {
        change->differs = true;
        change->is_selected = false;
        change->is_conflict = !change->is_git || change->host.mode;
    }
    if (is_removed && !change->copy.mode && contents->stay)
        change->differs = false;

    change->is_taken = change_is_applicable(change) &&
                       ((change->is_selected && (!change->is_guarded || options->takes_guarded)) ||
                        (is_made && contents->are_taken));
    if (is_removed && contents->stay_this_time && change->copy.mode)
        change->is_conflict = change->is_blocked = change->is_taken;
    else if (is_removed && contents->stay_this_time)
        change->is_taken = false;
}

bool changes_compare(struct changes *changes, const struct copy *copy,
                     const struct changes_options *options, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};
    struct change_list *list = &changes->list;
    AUTO(classifier_free) struct classifier classifier = {copy, list, &baseline};

    changes->copy = copy;
    TRY(check_finished(copy, err));
    for (size_t i = 0; i < copy->roots.count; i++) {
        if (!S_ISDIR(version_at(copy->roots.items[i]).mode))
            return FAIL(err, "%s, of which %s is a copy, is gone; put it back, or discard the copy",
                        copy->roots.items[i], copy->name);
    }
    TRY(baseline_load(&baseline, copy, err) && layers_scan(copy, 0, list, err) &&
        held_changes_load(copy, &classifier.held, err));

    if (copy->kind == COPY_OVERLAY) {
        changes->layered = copy_layered(copy);
        changes->commits = classifier.commits = commits_open(
            &changes->layered, &(struct commits_options){options->takes_guarded, &options->paths,
                                                         classify_protection, &classifier});
    }
    path_marks_add_current(&baseline.marks, list);
    merged_update_bases(&baseline, copy, list, NULL);
    classify_paths(&classifier, &options->paths);
    if (changes->commits) {
        TRY(commits_compare(changes->commits, err));
        changes->git = changes->commits->summary;
    }
    classify_contents(&classifier);

    AUTO_FREE struct directory_entries *contents = mem_array(list->count, sizeof contents[0]);
    for (size_t i = list->count; i-- > 0;) {
        struct change *change = &list->items[i];
        if (change->parent == i)
            continue;
        decide(change, &contents[i], options);
        if (change->is_conflict)
            change->base = baseline_version(&baseline, change);
        /* A path that an earlier apply wrote stays in that apply's entry, which may be undone. */
        change->is_merged = change->is_taken ||
                            (!change->differs && !change->is_git && change->is_selected &&
                             !change->is_hidden && !baseline_is_applied(&baseline, change->path));
        struct directory_entries *siblings = &contents[change->parent];
        siblings->stay |= change->host.mode && !change_is_applicable(change);
        siblings->stay_this_time |= change->host.mode && !change->is_taken;
        siblings->are_taken |= change->is_taken;
        list->items[change->parent].has_changes_below |=
            change_is_applicable(change) || change->has_changes_below;
    }
    return true;
}

void changes_free(struct changes *changes)
{
    commits_free(&changes->commits);
    copy_layered_free(&changes->layered);
    change_list_free(&changes->list);
}

bool change_is_listed(const struct change *change)
{
    bool is_implied = change->has_changes_below && !change->is_conflict &&
                      (!change->host.mode || !change->copy.mode);
    return change->differs && (change->is_selected || change->is_taken) && !is_implied;
}

static bool is_new_directory(const struct change *change)
{
    return S_ISDIR(change->copy.mode) && !change->host.mode && change_is_applicable(change) &&
           !change->is_conflict;
}

size_t *changes_group(const struct changes *changes)
{
    const struct change_list *list = &changes->list;
    size_t *lines = mem_array(list->count, sizeof lines[0]);
    AUTO_FREE size_t *below = mem_array(list->count, sizeof below[0]);
    AUTO_FREE bool *has_line = mem_array(list->count, sizeof has_line[0]);

    /* From the leaves up, count the ordinary changes at and under each path. */
    for (size_t i = list->count; i-- > 0;) {
        const struct change *change = &list->items[i];
        bool is_ordinary =
            change_is_applicable(change) && !change->is_guarded && !change->is_conflict;
        lines[i] = change_is_listed(change) && !is_ordinary;
        below[i] += change_is_listed(change) && is_ordinary;
        if (change->parent != i && is_new_directory(&list->items[change->parent]))
            below[change->parent] += below[i];
    }
    /* Give each line to the deepest path that holds all of its changes. */
    for (size_t i = 0; i < list->count; i++) {
        size_t parent = list->items[i].parent;
        bool takes_over = has_line[parent] && below[i] == below[parent];
        if (!below[i] || (is_new_directory(&list->items[parent]) && !takes_over))
            continue;
        if (takes_over)
            lines[parent] = 0;
        has_line[i] = is_new_directory(&list->items[i]);
        lines[i] = below[i];
    }
    return lines;
}

size_t changes_count_guarded(const struct changes *changes)
{
    size_t count = 0;
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        count += change_is_listed(change) && change_is_applicable(change) && change->is_guarded;
    }
    return count;
}

static void add_count(struct buf *out, size_t start, size_t count, const char *one,
                      const char *many)
{
    if (count)
        buf_printf(out, "%s%zu %s", buf_len(out) > start ? ", " : "", count,
                   count == 1 ? one : many);
}

/* Whether it is a file of git's, such as a rebase's state. A hook counts as a normal file. */
static bool is_git_state(const struct changes *changes, const struct change *change)
{
    const struct change *root = change;
    while (root != &changes->list.items[root->parent])
        root = &changes->list.items[root->parent];
    return changes->commits && !change->is_guarded &&
           (strstr(change->path, "/.git/") ||
            (root != changes->list.items && tree_is_git_dir(root->path)));
}

void changes_count(const struct changes *changes, struct buf *out)
{
    bool has_git_state = false;
    size_t start = buf_len(out);
    size_t added = 0;
    size_t modified = 0;
    size_t deleted = 0;

    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        if (!change->is_taken || !change_is_listed(change))
            continue;
        if (is_git_state(changes, change))
            has_git_state = true;
        else
            ++*(!change->copy.mode ? &deleted : change->host.mode ? &modified : &added);
    }
    add_count(out, start, added, "added", "added");
    add_count(out, start, modified, "modified", "modified");
    add_count(out, start, deleted, "deleted", "deleted");
    add_count(out, start, changes->git.commits, "commit", "commits");
    if (!changes->git.commits)
        add_count(out, start, changes->git.changes ?: has_git_state, "change in git",
                  "changes in git");
}

void changes_count_all(const struct changes *changes, struct buf *out)
{
    size_t start = buf_len(out);
    size_t guarded = changes->git.guarded;
    size_t conflicts = changes->git.conflicts;
    size_t refused = 0;

    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        if (!change_is_listed(change))
            continue;
        guarded += change_is_applicable(change) && change->is_guarded && !change->is_taken;
        conflicts += change_is_applicable(change) && change->is_conflict;
        /* Count a file that is never applied too, or the copy would be discarded with it. */
        refused += change->is_hidden && version_has_contents(&change->copy);
    }
    changes_count(changes, out);
    add_count(out, start, guarded, "guarded", "guarded");
    add_count(out, start, refused, "hidden", "hidden");
    add_count(out, start, conflicts, "conflict", "conflicts");
}

bool changes_are_pending(const struct changes *changes)
{
    const struct commits_summary *git = &changes->git;
    bool is_pending = git->commits || git->changes || git->guarded || git->conflicts;

    for (size_t i = 0; i < changes->list.count; i++)
        is_pending |= change_is_applicable(&changes->list.items[i]);
    return is_pending;
}

bool changes_summary(struct copy *copy, struct buf *out, struct error *err)
{
    const struct changes_options options = {.takes_guarded = copy->kind == COPY_HELD};
    AUTO_CHANGES struct changes changes = {0};

    TRY(changes_compare(&changes, copy, &options, err));
    changes_count_all(&changes, out);
    return true;
}

bool change_must_be_kept(const struct change *change)
{
    return change_is_listed(change) && (change_is_applicable(change) ||
                                        (change->is_hidden && version_has_contents(&change->copy)));
}
