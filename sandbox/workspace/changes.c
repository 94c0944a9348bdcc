#include "sandbox/workspace/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/token.h"
#include "sandbox/path.h"
#include "sandbox/workspace/baseline.h"
#include "sandbox/workspace/journal.h"
#include "sandbox/workspace/names.h"
#include "sandbox/workspace/resume.h"
#include "sandbox/workspace/tree.h"

/* The copy, as commits.h wants it. */
struct git_view {
    struct commits_copy copy;
    struct commits_options options;
    struct commits_root *roots;
    struct words *layers; /* for each root */
    char *record;
};

static struct git_view *new_git_view(const struct copy *copy)
{
    struct git_view *view = NEW(struct git_view);
    view->roots = mem_array(copy->roots.count, sizeof view->roots[0]);
    view->layers = mem_array(copy->roots.count, sizeof view->layers[0]);
    view->record = copy_path(copy, "git");
    view->copy = (struct commits_copy){copy->name, view->roots, copy->roots.count, view->record};

    for (size_t i = 0; i < copy->roots.count; i++) {
        const char *host = copy->roots.of[i];
        words_take(&view->layers[i], copy_layer_path(copy, 0, i));
        copy_frozen_layers(copy, i, &view->layers[i]);
        view->roots[i] = (struct commits_root){
            .host = host,
            .layers = (const char *const *)view->layers[i].of,
            .layer_count = view->layers[i].count,
            .is_git_dir = tree_is_git_dir(host),
        };
    }
    return view;
}

static void free_git_view(struct git_view **view)
{
    if (!*view)
        return;
    for (size_t i = 0; i < (*view)->copy.root_count; i++)
        words_free(&(*view)->layers[i]);
    mem_free((*view)->layers);
    mem_free((*view)->roots);
    mem_free((*view)->record);
    mem_free(TAKE(*view));
}

/* Half of an apply would be taken for the user's changes. */
static bool check_finished(const struct copy *copy, struct error *err)
{
    return !journal_is_unfinished(copy) ||
           FAIL(err,
                "an apply or undo of %s was interrupted; run `postern workspace apply %s` or "
                "`postern workspace undo %s` first",
                copy->name, copy->name, copy->name);
}

bool changes_resume(struct copy *copy, struct error *err)
{
    return check_finished(copy, err) && resume_prepare(copy, err);
}

bool changes_begin_run(struct copy *copy, const struct words *hidden, const struct words *guarded,
                       struct error *err)
{
    AUTO(free_git_view) struct git_view *view = new_git_view(copy);
    AUTO_WORDS struct words git_dirs = {0};
    return check_finished(copy, err) && baseline_begin_run(copy, hidden, guarded, &git_dirs, err) &&
           commits_record(&view->copy, &git_dirs, err);
}

bool changes_end_run(struct copy *copy, struct error *err)
{
    return baseline_end_run(copy, err) && resume_end(copy, err) && copy_mark_used(copy, err);
}

/* For files that are replaced and never changed in place. One that is missing is no failure. */
static bool link_file(const struct copy *from, const char *from_name, const struct copy *to,
                      const char *to_name, struct error *err)
{
    AUTO_FREE char *old = copy_path(from, from_name);
    AUTO_FREE char *new = copy_path(to, to_name);
    return link(old, new) == 0 || errno == ENOENT || FAIL_ERRNO(err, "cannot make %s", new);
}

/* Each run brings the record of git up to date, so a snapshot needs the one of its time. */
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
    return link_file(origin, "base", fork, "base", err) &&
           link_file(origin, "marks", fork, "marks", err) &&
           link_file(origin, record, fork, "git", err) && baseline_inherit(fork, origin, err);
}

bool changes_fork(struct copy *copy, const char *label, const char *name, struct error *err)
{
    TRY(baseline_end_run(copy, err));
    AUTO_COPY struct copy *fork = copy_fork(copy, label, name, add_fork_records, err);
    return fork != NULL;
}

static bool is_same_on_both_sides(struct change *change)
{
    /* Sizes come first, so that no file is read only to learn that it grew. */
    if (change->host.size == change->copy.size)
        version_add_digest(&change->host, change->path);
    return version_is_same(&change->host, &change->copy, change->source);
}

/* The three-way comparison of one path: its base, the host and the copy. */
static void compare_versions(struct change *change, const struct baseline *baseline)
{
    const struct version base = baseline_version(baseline, change);

    if (S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) && !S_ISDIR(base.mode))
        return;
    /* overlayfs copies a whole file when it is only touched, or opened for writing. */
    change->differs =
        !version_is_same(&base, &change->copy, change->source) && !is_same_on_both_sides(change);
    change->is_conflict =
        change->differs && !version_is_unchanged(&base, &change->host, change->path);
}

/* A mask that the agent copied or moved. On the host it would pass for the real file. */
static bool is_stand_in(const struct change *change)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    TRY(S_ISREG(change->copy.mode) && file_read(change->source, MIB, &text, &ignored));
    struct span all = buf_span(&text);
    return !all.len || span_search(all, SPAN("postern-hidden")) < all.len || token_find(all).len;
}

/* A live run from a subdirectory has the rest of the working tree in an overlay. */
static bool was_in_overlay(const struct copy *copy, const char *path)
{
    return copy->kind == COPY_OVERLAY ||
           (path_is_within(path, copy->roots.of[0]) && !path_is_within(path, copy->workspace));
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

/* Whether the host has `name` in the directory, or with `counts_copy` either side has. */
static bool has_entry(const struct change_list *list, size_t directory, const char *name,
                      bool counts_copy)
{
    for (size_t i = directory + 1;
         counts_copy && i < list->count && list->of[i].parent >= directory; i++) {
        const struct change *change = &list->of[i];
        if (change->parent == directory && change->copy.mode &&
            strcmp(basename(change->path), name) == 0)
            return true;
    }
    AUTO_FREE char *path = tree_join(list->of[directory].path, name);
    return version_at(path).mode != 0;
}

static bool is_git_dir(const struct change_list *list, size_t directory, bool counts_copy)
{
    return has_entry(list, directory, "HEAD", counts_copy) &&
           (has_entry(list, directory, "commondir", counts_copy) ||
            (has_entry(list, directory, "objects", counts_copy) &&
             has_entry(list, directory, "refs", counts_copy)));
}

/*
 * Git takes a directory of any name for a repository by what is in it, and obeys its settings for
 * whoever runs git there. So those are guarded, and so is what would complete a new one.
 */
static bool is_bare_setting(const struct change_list *list, const struct change *change)
{
    static const char *const parts[] = {"HEAD", "objects", "refs", NULL};
    const char *name = basename(change->path);

    if (is_among(name, names_git_settings))
        return is_git_dir(list, change->parent, true);
    return is_among(name, parts) && is_git_dir(list, change->parent, true) &&
           !is_git_dir(list, change->parent, false);
}

static bool is_selected(const struct change *change, const struct changes_options *options)
{
    return !options->paths.count || words_has(&options->paths, change->path);
}

static void classify(struct changes *changes, struct change *change,
                     const struct baseline *baseline, const struct changes_options *options)
{
    const struct change *parent = &changes->list.of[change->parent];
    unsigned marks = baseline_marks(baseline, change->path);

    if (change == parent) {
        change->is_selected = !options->paths.count;
        for (size_t i = 0; i < options->paths.count; i++)
            change->is_selected |= path_is_within(change->path, options->paths.of[i]);
        change->is_git = false;
        return;
    }
    change->is_selected = parent->is_selected || is_selected(change, options);
    change->is_hidden = parent->is_hidden || (marks & MARK_HIDDEN);

    if (change->is_git) {
        enum commits_treatment treatment = commits_treatment(changes->commits, change->path);
        change->is_git = treatment == COMMITS_SKIP;
        change->is_guarded = treatment == COMMITS_GUARDED;
    } else {
        /* A guarded directory's name may cover less than all of it: see .claude/worktrees. */
        bool is_inherited = parent->is_guarded && !names_is_guarded(parent->relative);
        change->is_guarded =
            is_inherited || (marks & MARK_GUARDED) || names_is_guarded(change->relative) ||
            is_bare_setting(&changes->list, change) || changes->copy->kind == COPY_HELD;
    }
    change->is_guarded |= (marks & MARK_LEADS_TO_GUARDED) && S_ISLNK(change->copy.mode);
    /* To make this path, its guarded directory would have to replace a file or link. */
    change->is_guarded |= parent->is_guarded && version_has_contents(&parent->host);
    if (change->is_git)
        return;

    if (change->is_dropped || change->is_hidden)
        change->differs = S_ISDIR(change->copy.mode) ? change->is_dropped
                                                     : change->copy.mode || change->host.mode;
    else
        compare_versions(change, baseline);
    if (!change->differs || !names_is_hidden(change->path))
        return;
    /* A credential file that the user made after the run began had no mask to be recorded by. */
    if (version_has_contents(&change->host))
        change->is_hidden |= change->is_conflict;
    else if (was_in_overlay(changes->copy, change->path))
        change->is_hidden |= is_stand_in(change);
}

bool change_is_applicable(const struct change *change)
{
    return change->differs && !change->is_hidden && !change->is_dropped;
}

/* What the entries of a directory mean for it. */
struct contents {
    bool stay;       /* one of the host's is never removed */
    bool stay_today; /* or not by this apply */
    bool are_taken;
};

/* From the leaves up, since a directory is made for its contents, and removed only with them. */
static void decide(struct change *change, const struct contents *contents,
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
    if (is_removed && contents->stay_today && change->copy.mode)
        change->is_conflict = change->is_blocked = change->is_taken;
    else if (is_removed && contents->stay_today)
        change->is_taken = false;
}

bool changes_compare(struct changes *changes, const struct copy *copy,
                     const struct changes_options *options, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};
    struct change_list *list = &changes->list;

    changes->copy = copy;
    TRY(check_finished(copy, err));
    for (size_t i = 0; i < copy->roots.count; i++) {
        if (!S_ISDIR(version_at(copy->roots.of[i]).mode))
            return FAIL(err, "%s, of which %s is a copy, is gone; put it back, or discard the copy",
                        copy->roots.of[i], copy->name);
    }
    TRY(baseline_load(&baseline, copy, err) && layers_scan(copy, list, err));

    if (copy->kind == COPY_OVERLAY) {
        struct git_view *view = changes->git_view = new_git_view(copy);
        view->options = (struct commits_options){options->takes_guarded, options->paths.count > 0,
                                                 &options->paths};
        changes->commits = commits_open(&view->copy, &view->options);
        for (size_t i = 0; i < list->count; i++)
            list->of[i].is_git = commits_add(changes->commits, list->of[i].path);
        TRY(commits_compare(changes->commits, err));
        changes->git = commits_summarize(changes->commits);
    }
    for (size_t i = 0; i < list->count; i++)
        classify(changes, &list->of[i], &baseline, options);

    AUTO_FREE struct contents *contents = mem_array(list->count, sizeof contents[0]);
    for (size_t i = list->count; i-- > 0;) {
        struct change *change = &list->of[i];
        if (change->parent == i)
            continue;
        decide(change, &contents[i], options);
        /* What an earlier apply settled is for that one to tell, since it may yet be undone. */
        change->is_merged = change->is_taken ||
                            (!change->differs && !change->is_git && change->is_selected &&
                             !change->is_hidden && !baseline_is_applied(&baseline, change->path));
        struct contents *siblings = &contents[change->parent];
        siblings->stay |= change->host.mode && !change_is_applicable(change);
        siblings->stay_today |= change->host.mode && !change->is_taken;
        siblings->are_taken |= change->is_taken;
        list->of[change->parent].has_changes_below |=
            change_is_applicable(change) || change->has_changes_below;
    }
    return true;
}

void changes_free(struct changes *changes)
{
    if (changes->commits)
        commits_free(&changes->commits);
    free_git_view(&changes->git_view);
    change_list_free(&changes->list);
}

bool change_is_listed(const struct change *change)
{
    bool is_implied = change->has_changes_below && !change->is_conflict &&
                      (!change->host.mode || !change->copy.mode);
    return change->differs && (change->is_selected || change->is_taken) && !is_implied;
}

static void add_count(struct buf *out, size_t start, size_t count, const char *one,
                      const char *many)
{
    if (count)
        buf_printf(out, "%s%zu %s", buf_len(out) > start ? ", " : "", count,
                   count == 1 ? one : many);
}

void changes_count(const struct changes *changes, struct buf *out)
{
    size_t start = buf_len(out);
    size_t added = 0;
    size_t modified = 0;
    size_t deleted = 0;

    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.of[i];
        if (change->is_taken && change_is_listed(change))
            ++*(!change->copy.mode ? &deleted : change->host.mode ? &modified : &added);
    }
    add_count(out, start, added, "added", "added");
    add_count(out, start, modified, "modified", "modified");
    add_count(out, start, deleted, "deleted", "deleted");
    add_count(out, start, changes->git.commits, "commit", "commits");
    if (!changes->git.commits)
        add_count(out, start, changes->git.changes, "change in git", "changes in git");
}

void changes_count_all(const struct changes *changes, struct buf *out)
{
    size_t start = buf_len(out);
    size_t guarded = changes->git.guarded;
    size_t conflicts = changes->git.conflicts;
    size_t refused = 0;

    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.of[i];
        if (!change_is_listed(change))
            continue;
        guarded += change_is_applicable(change) && change->is_guarded && !change->is_taken;
        conflicts += change_is_applicable(change) && change->is_conflict;
        /* A file of the agent's that is never applied still must not vanish with the copy. */
        refused += change->is_hidden && version_has_contents(&change->copy);
    }
    changes_count(changes, out);
    add_count(out, start, guarded, "guarded", "guarded");
    add_count(out, start, refused, "hidden", "hidden");
    add_count(out, start, conflicts, "conflict", "conflicts");
}

bool changes_summary(struct copy *copy, struct buf *out, struct error *err)
{
    const struct changes_options options = {.takes_guarded = copy->kind == COPY_HELD};
    AUTO_CHANGES struct changes changes = {0};

    TRY(changes_compare(&changes, copy, &options, err));
    changes_count_all(&changes, out);
    return true;
}
