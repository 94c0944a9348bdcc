#include "sandbox/workspace/commits/commits_plan.h"

#include "sandbox/files/path.h"
#include "sandbox/git/git_config.h"

#define WAITING_NAMES_MAX 1000

static void add_step(struct commits *commits, const struct git_dir *git_dir,
                     enum git_step_kind kind, const char *name, const char *before,
                     const char *after)
{
    git_steps_add(&commits->steps,
                  &(struct git_step){kind, git_dir->path, git_dir->common->path, git_dir->top,
                                     (char *)name, (char *)before, (char *)after});
}

static const char *text_or_null(struct buf *bytes)
{
    return buf_len(bytes) ? buf_text(bytes) : NULL;
}

/* Returns the ref under which `value` is kept. A ref with other commits is never overwritten. */
static char *add_waiting(struct merge *merge, const char *name, const char *value,
                         struct error *err)
{
    AUTO_PATH_TABLE struct table directories = {0};
    AUTO_FREE char *copy = mem_strdup(merge->commits->copy->name);
    const struct git_ref *other;

    for (char *c = copy; *c; c++)
        *c = ascii_is_alnum(*c) || *c == '_' ? *c : '-';
    for (struct table_cursor at = {0}; (other = table_next(&merge->result.refs, &at));) {
        if (other->value && path_is_within(other->name, WAITING))
            git_ref_add_directories(&directories, other->name);
    }
    for (int number = 1; number <= WAITING_NAMES_MAX; number++) {
        AUTO_FREE char *waiting = number == 1 ? mem_format(WAITING "/%s/%s", copy, name)
                                              : mem_format(WAITING "/%s.%d/%s", copy, number, name);
        const char *old = git_state_get(&merge->result, waiting);
        if (!git_value_equal(old, value)) {
            if (old ? !git_is_ancestor(&merge->quarantine->verified, old, value)
                    : git_ref_collides(&merge->result, &directories, waiting))
                continue;
            add_step(merge->commits, merge->common, STEP_REF, waiting, old, value);
            git_state_set(&merge->result, waiting, value);
            merge->commits->summary.changes++;
        }
        return TAKE(waiting);
    }
    error_format(err, "no name under " WAITING
                      "/ is free for them to wait in; delete or rename your refs there");
    return NULL;
}

static bool plan_refs(struct merge *merge, struct error *err)
{
    struct commits *commits = merge->commits;

    for (size_t i = 0; i < merge->ref_count; i++) {
        struct ref_change *ref = &merge->refs[i];
        if (ref->action == ACTION_SET)
            add_step(commits, merge->common, STEP_REF, ref->name, ref->host, ref->copy);
        if (ref->action == ACTION_WAIT)
            TRY(ref->waiting = add_waiting(merge, ref->name + strlen("refs/"), ref->copy, err));
        commits->summary.changes += ref->action == ACTION_SET;
        commits->summary.guarded += ref->action == ACTION_GUARDED;
    }
    return true;
}

static void plan_stash(struct merge *merge)
{
    struct git_state *host = &merge->worktrees[0]->host;
    struct span last = git_reflog_id(buf_span(&merge->stash));

    if (!merge->new_stashes.count && !merge->dropped_stashes)
        return;
    AUTO_FREE char *top = last.len ? span_dup(last) : NULL;
    add_step(merge->commits, merge->common, STEP_REF, STASH, git_state_get(host, STASH), top);
    add_step(merge->commits, merge->common, STEP_REFLOG, git_file_names[GIT_STASH_LOG],
             text_or_null(&host->files[GIT_STASH_LOG]), text_or_null(&merge->stash));
    merge->commits->summary.changes++;
}

/* Git deletes a branch's reflog with it, and `undo` should bring both back. */
static void keep_reflogs(struct merge *merge)
{
    AUTO_LAYERED struct layered host = layered_open_host(merge->common->root, merge->common->path);

    for (size_t i = 0; i < merge->ref_count; i++) {
        const struct ref_change *ref = &merge->refs[i];
        if (ref->action != ACTION_SET || ref->copy)
            continue;
        AUTO_FREE char *name = mem_format("logs/%s", ref->name);
        AUTO_BUF struct buf log = {0};
        struct error ignored;
        if (layered_read(&host, name, 16 * MIB, &log, &ignored) && buf_len(&log))
            add_step(merge->commits, merge->common, STEP_REFLOG, name, buf_text(&log), NULL);
    }
}

/* If the host's HEAD stays, the commits of the copy's detached HEAD need a ref to hold them. */
static bool plan_staying_head(struct merge *merge, struct worktree *worktree, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const char *head = git_state_head(&worktree->copy),
               *commit = merge_copy_commit(merge, worktree);
    const char *now = git_state_commit(&worktree->host, &merge->result);

    if (git_dir->outcome == OUTCOME_DELETED || !head)
        return true;
    merge->commits->summary.guarded +=
        git_dir->is_operation_guarded && !merge->commits->options.takes_guarded;
    worktree->is_ahead = merge_agent_moved(merge, worktree) && commit &&
                         !git_is_ancestor(&merge->quarantine->verified, commit, now);
    if (!worktree->is_ahead || git_ref_target(head))
        return true;
    AUTO_FREE char *name = git_dir == merge->common
                               ? mem_strdup("HEAD")
                               : mem_format("worktrees/%.*s/HEAD", SHORT_ID, commit);
    worktree->waiting = add_waiting(merge, name, commit, err);
    return worktree->waiting;
}

static void plan_index(struct merge *merge, struct worktree *worktree)
{
    struct commits *commits = merge->commits;
    const struct strlist *paths = &worktree->staged.paths;

    for (size_t i = 0; i < worktree->conflicts.count; i++)
        commits_conflict(commits, worktree->git_dir,
                         "you and the agent both staged %s; commit or unstage yours",
                         worktree->conflicts.items[i]);
    for (size_t i = 0; i < paths->count; i++) {
        const char *entries = git_index_get(&worktree->staged, paths->items[i]);
        add_step(commits, worktree->git_dir, STEP_INDEX, paths->items[i],
                 git_index_get(&worktree->unstaged, paths->items[i]), entries[0] ? entries : NULL);
    }
    commits->summary.changes += paths->count > 0;
    commits->summary.guarded += worktree->held.paths.count > 0;
}

static bool plan_head(struct merge *merge, struct worktree *worktree, struct error *err)
{
    struct commits *commits = merge->commits;
    const struct git_dir *git_dir = worktree->git_dir;
    const char *before = git_state_head(&worktree->host),
               *after = git_state_head(worktree_final_state(worktree));

    /* Even if HEAD stays, `undo` must know whether the user has switched or committed since. */
    if (before)
        add_step(commits, git_dir, STEP_REF, "HEAD", before, after);
    const char *branch = git_ref_target(after);
    const char *commit = git_state_commit(worktree_final_state(worktree), &merge->result);
    if (worktree->staged.paths.count && git_dir->follows && branch &&
        git_value_equal(commit, git_state_get(&merge->worktrees[0]->host, branch)))
        add_step(commits, merge->common, STEP_REF, branch, commit, commit);
    if (!git_dir->follows)
        return plan_staying_head(merge, worktree, err);
    commits->summary.changes += !git_value_equal(before, after);
    plan_index(merge, worktree);
    return true;
}

/* Adds the settings of `text` whose keys are among `keys`, or with `!is_among` the others. */
static bool filter_config(struct span text, const struct strlist *keys, bool is_among,
                          struct buf *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config all = {0};
    AUTO_GIT_CONFIG struct git_config chosen = {0};

    TRY(git_config_parse(&all, text, err));
    for (size_t i = 0; i < all.count; i++) {
        if (strlist_has(keys, all.items[i].key) == is_among)
            git_config_add(&chosen, all.items[i].key, all.items[i].value);
    }
    git_config_format(&chosen, out);
    return true;
}

bool merge_plan_config(struct commits *commits, struct worktree *worktree, enum git_file file,
                       struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const char *name = git_file_names[file];
    AUTO_FREE char *path = path_join(git_dir->path, name);
    struct config_merge *merge = &worktree->configs[file];
    struct span changed = buf_span(&worktree->copy.files[file]);
    struct buf *host = &worktree->host.files[file];

    /* Git reads no `config` in a linked worktree's directory. */
    if ((file == GIT_CONFIG && git_dir->common != git_dir) ||
        (!git_dir->common->is_selected && !commits_is_selected(commits, path)))
        return true;
    merge->worktree = git_dir->top;
    TRY(config_merge_run(merge, path, buf_span(&worktree->base->files[file]), changed,
                         buf_span(host), err));
    struct buf *result = commits->options.takes_guarded ? &merge->proposed : &merge->merged;
    if (!span_equal(buf_span(result), buf_span(host))) {
        add_step(commits, git_dir, STEP_CONFIG, name, text_or_null(host), text_or_null(result));
        commits->summary.changes++;
    }
    commits->summary.guarded += merge->held_keys.count && !commits->options.takes_guarded;
    if (!merge->held_keys.count || commits->options.takes_guarded) {
        buf_add(&worktree->next_base[file], changed);
        return true;
    }
    return filter_config(changed, &merge->held_keys, false, &worktree->next_base[file], err) &&
           filter_config(buf_span(&worktree->base->files[file]), &merge->held_keys, true,
                         &worktree->next_base[file], err);
}

/* Plans the files that git needs before it recognizes a directory as a repository. */
static bool plan_directory(struct merge *merge, struct worktree *worktree, struct error *err)
{
    struct commits *commits = merge->commits;
    const struct git_dir *git_dir = worktree->git_dir;
    const char *commit = merge_copy_commit(merge, worktree);

    if (git_dir->outcome == OUTCOME_CREATED) {
        if (commit && !git_value_equal(git_state_commit(&worktree->copy, &merge->result), commit))
            git_state_set(&worktree->copy, "HEAD", commit);
        AUTO_FREE char *head = mem_format("%s\n", git_state_head(&worktree->copy));
        add_step(commits, git_dir, STEP_CREATE, ".", NULL, NULL);
        add_step(commits, git_dir, STEP_FILE, "HEAD", NULL, head);
    }
    return (git_dir->outcome != OUTCOME_CREATED && git_dir->outcome != OUTCOME_CHANGED) ||
           (merge_plan_config(commits, worktree, GIT_CONFIG, err) &&
            merge_plan_config(commits, worktree, GIT_WORKTREE_CONFIG, err));
}

static bool plan_objects(struct merge *merge, struct error *err)
{
    struct quarantine *quarantine = merge->quarantine;
    const struct git_dir *common = merge->common;
    struct buf *shallow = &merge->worktrees[0]->host.files[GIT_SHALLOW];
    AUTO_LAYERED struct layered copy = layered_open(common->root, common->path);
    AUTO_LAYERED struct layered host = layered_open_host(common->root, common->path);
    AUTO_STRLIST struct strlist large = {0};

    for (size_t i = 0; i < quarantine->files.count; i++) {
        AUTO_FREE char *name = path_join("objects/pack", quarantine->files.items[i]);
        AUTO_FREE char *source = path_join(quarantine->verified.git_dir, name);
        add_step(merge->commits, common, STEP_OBJECT, name, NULL, source);
    }
    TRY(quarantine_take_lfs(quarantine, &copy, &host, &large, err));
    for (size_t i = 0; i < large.count; i++) {
        const char *id = large.items[i];
        AUTO_FREE char *name = mem_format("lfs/objects/%.2s/%.2s/%s", id, id + 2, id);
        AUTO_FREE char *source = path_join(quarantine->directory, id);
        add_step(merge->commits, common, STEP_OBJECT, name, NULL, source);
    }
    merge->lfs_objects = large.count;
    bool is_shallow_same = span_equal(buf_span(shallow), buf_span(&quarantine->shallow));
    if (!is_shallow_same)
        add_step(merge->commits, common, STEP_FILE, git_file_names[GIT_SHALLOW],
                 text_or_null(shallow), text_or_null(&quarantine->shallow));
    merge->commits->summary.changes += large.count || !is_shallow_same;
    return true;
}

/* P8: in this order no ref names an object that the host lacks, even after a crash. */
bool merge_plan(struct merge *merge, struct error *err)
{
    for (size_t i = 0; i < merge->worktree_count; i++)
        TRY(plan_directory(merge, merge->worktrees[i], err));
    TRY(plan_objects(merge, err) && plan_refs(merge, err));
    plan_stash(merge);
    keep_reflogs(merge);
    for (size_t i = 0; i < merge->worktree_count; i++)
        TRY(plan_head(merge, merge->worktrees[i], err));
    return true;
}

static void replace_bytes(struct buf *old, const struct buf *new)
{
    buf_clear(old);
    buf_add(old, buf_span(new));
}

/* Whether the branch is checked out where an unfinished operation waits for --guarded. */
static bool waits_for_guarded(const struct merge *merge, const char *name)
{
    for (size_t i = 0; i < merge->worktree_count; i++) {
        const struct worktree *worktree = merge->worktrees[i];
        if (worktree->git_dir->is_operation_guarded && !worktree->git_dir->follows &&
            git_value_equal(git_ref_target(git_state_head(&worktree->host)), name))
            return true;
    }
    return false;
}

/*
 * The applied state becomes the base, so that it is not applied again over the user's later work.
 * commits_prepare stores this record, and `undo` restores the previous one.
 */
void merge_advance_record(struct merge *merge, const struct worktree *worktree)
{
    const struct git_dir *git_dir = worktree->git_dir;
    bool takes_guarded = merge->commits->options.takes_guarded;

    if (worktree->base == &worktree->no_record && git_dir->outcome != OUTCOME_CREATED)
        return;
    struct git_state *base = git_record_get(&merge->commits->record, span_of(git_dir->path));
    base->layers = git_dir->root->layer_count;
    base->is_from_copy |= git_dir->outcome == OUTCOME_CREATED;
    for (size_t i = 0; git_dir == merge->common && i < merge->names.count; i++) {
        const char *name = merge->names.items[i];
        if (!git_value_equal(git_state_get(base, name), git_state_get(&worktree->copy, name)) &&
            (takes_guarded || !(git_has_prefix(name, REPLACE) || waits_for_guarded(merge, name))))
            git_state_copy_ref(base, &worktree->copy, name);
    }
    replace_bytes(&base->files[GIT_STASH_LOG], &worktree->copy.files[GIT_STASH_LOG]);
    replace_bytes(&base->files[GIT_CONFIG], &worktree->next_base[GIT_CONFIG]);
    replace_bytes(&base->files[GIT_WORKTREE_CONFIG], &worktree->next_base[GIT_WORKTREE_CONFIG]);
    if (git_dir->is_operation_guarded && !git_dir->follows)
        return;
    git_state_set(base, "HEAD", git_state_head(&worktree->copy));
    if (worktree->held.paths.count)
        replace_bytes(&base->files[GIT_INDEX], &worktree->next_base[GIT_INDEX]);
    else if (buf_len(&worktree->copy.files[GIT_INDEX]))
        replace_bytes(&base->files[GIT_INDEX], &worktree->copy.files[GIT_INDEX]);
    if (git_dir->follows && worktree->is_in_copy)
        base->is_busy = worktree->copy.is_busy;
}
