#include "sandbox/workspace/commits/commits.h"

#include <errno.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/commits/commits_describe.h"
#include "sandbox/workspace/commits/commits_plan.h"
#include "sandbox/workspace/commits/merge_state.h"

#define LFS_BYTES_MAX ((uint64_t)64 << 30)

struct commits *commits_open(const struct layered_copy *copy, const struct commits_options *options)
{
    struct commits *commits = NEW(struct commits);
    commits->copy = copy;
    commits->options = *options;
    return commits;
}

void commits_free(struct commits **pointer)
{
    struct commits *commits = TAKE(*pointer);
    if (!commits)
        return;
    for (size_t i = 0; i < commits->git_dir_count; i++) {
        mem_free(commits->git_dirs[i]->path);
        mem_free(commits->git_dirs[i]->top);
        mem_free(commits->git_dirs[i]);
    }
    for (size_t i = 0; i < commits->quarantine_count; i++)
        quarantine_close(&commits->quarantines[i]);
    mem_free(commits->git_dirs);
    mem_free(commits->quarantines);
    git_record_free(&commits->record);
    table_free(&commits->by_path, NULL);
    table_free(&commits->pointers, NULL);
    table_free(&commits->outdated, NULL);
    git_steps_free(&commits->steps);
    strlist_free(&commits->versions);
    buf_free(&commits->brief);
    buf_free(&commits->full);
    buf_free(&commits->conflicts);
    mem_free(commits);
}

/* The three-way merge of one repository: its refs, its stash, and each HEAD and index. */

static bool read_worktree(struct worktree *worktree, struct commits *commits,
                          struct git_dir *git_dir, struct error *err)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered host = layered_open_host(git_dir->root, git_dir->path);

    worktree->git_dir = git_dir;
    struct git_state *recorded = table_get(&commits->record, span_of(git_dir->path));
    worktree->base =
        recorded && git_dir->outcome == OUTCOME_CHANGED ? recorded : &worktree->no_record;
    if (layered_find(&copy, "reftable").is_own && layered_find(&copy, "reftable").type)
        return FAIL(err, "its refs are in the reftable format, which Postern cannot merge");
    TRY(git_state_read(&worktree->host, &host, err));
    for (size_t i = GIT_CONFIG; worktree->base == &worktree->no_record && i <= GIT_WORKTREE_CONFIG;
         i++) {
        if (!copy.hides_host)
            TRY(git_config_sanitize(buf_span(&worktree->host.files[i]),
                                    &worktree->no_record.files[i], err));
    }
    if (git_dir->outcome == OUTCOME_CHANGED)
        TRY(git_state_catch_up(worktree->base, &worktree->host, git_dir->root, git_dir->path, err));
    /* This repository came from an apply of the copy that this one was forked from. */
    if (!recorded && git_state_head(worktree->base)) {
        worktree->base = git_record_get(&commits->record, span_of(git_dir->path));
        worktree->no_record.path = worktree->base->path;
        *worktree->base = worktree->no_record;
        worktree->base->is_from_copy = true;
        worktree->no_record = (struct git_state){0};
    }
    if (commits->bytes_read <= GIT_FILE_MAX)
        TRY(git_state_read_copy(&worktree->copy, &copy, worktree->base, err));
    commits->bytes_read += git_state_size(&worktree->copy);
    if (commits->bytes_read > GIT_FILE_MAX)
        return FAIL(err, "the git indexes and refs in the copy take over %zu MiB",
                    GIT_FILE_MAX / MIB);

    worktree->is_in_copy =
        (git_dir->outcome == OUTCOME_CHANGED || git_dir->outcome == OUTCOME_CREATED) &&
        (layered_find(&copy, "HEAD").is_own || layered_find(&copy, "index").is_own ||
         (git_dir->top && layered_root_of(commits->copy, git_dir->top)));
    return true;
}

/* Reads the unchanged worktrees too, because a branch may be checked out in one of them. */
static bool read_worktrees(struct merge *merge, struct error *err)
{
    AUTO_FREE char *path = path_join(merge->common->path, "worktrees");
    AUTO_LAYERED struct layered directory = layered_open_host(merge->common->root, path);
    AUTO_STRLIST struct strlist names = {0};
    struct commits *commits = merge->commits;

    TRY(layered_list(&directory, false, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *linked = path_join(path, names.items[i]);
        const char *rest = NULL;
        commits_locate(commits, linked, &rest);
    }
    for (size_t i = 0; i < commits->git_dir_count; i++) {
        struct git_dir *git_dir = commits->git_dirs[i];
        if (git_dir->common != merge->common || git_dir->outcome == OUTCOME_INVALID ||
            git_dir->outcome == OUTCOME_REMOVED || git_dir->outcome == OUTCOME_DISCARDED)
            continue;
        struct worktree *worktree = NEW(struct worktree);
        *APPEND(merge->worktrees, merge->worktree_count) = worktree;
        TRY(read_worktree(worktree, commits, git_dir, err));
    }
    return true;
}

static void find_ref_changes(struct merge *merge)
{
    const struct worktree *main = merge->worktrees[0];

    git_state_names(main->base, &main->copy, &merge->names);
    for (size_t i = 0; i < merge->names.count; i++) {
        const char *name = merge->names.items[i], *copy = git_state_get(&main->copy, name);
        const char *host = git_state_get(&main->host, name);
        bool is_remote = git_has_prefix(name, "refs/remotes/");
        if (git_value_equal(copy, git_state_get(main->base, name)) || git_value_equal(copy, host) ||
            strcmp(name, STASH) == 0 || path_is_within(name, WAITING))
            continue;
        /* Through a symbolic ref, the next fetch or commit would move some other branch. */
        if (git_ref_target(copy) &&
            !(is_remote && git_has_prefix(git_ref_target(copy), "refs/remotes/")))
            continue;
        if (merge->common->outcome == OUTCOME_REPLACED && is_remote)
            continue;
        *APPEND(merge->refs, merge->ref_count) = (struct ref_change){name, host, copy};
        if (copy && !git_ref_target(copy))
            STRLIST_ADD(git_has_prefix(name, "refs/heads/") ? &merge->wanted.commits
                                                            : &merge->wanted.others,
                        copy);
    }
}

static void index_stash(const struct git_state *state, struct table *ids)
{
    for (struct span rest = buf_span(&state->files[GIT_STASH_LOG]); rest.len;)
        table_put(ids, git_reflog_id(span_take_until(&rest, '\n')), ids);
}

static bool is_log_character(char c)
{
    return c == '\t' || ascii_is_not_control(c);
}

/* The stash is a list, so it merges: the host's entries without the dropped, then the new. */
static void merge_stash(struct merge *merge)
{
    const struct worktree *main = merge->worktrees[0];
    AUTO_PATH_TABLE struct table base = {0};
    AUTO_PATH_TABLE struct table copy = {0};
    AUTO_PATH_TABLE struct table host = {0};

    index_stash(main->base, &base);
    index_stash(&main->copy, &copy);
    index_stash(&main->host, &host);
    for (struct span rest = buf_span(&main->host.files[GIT_STASH_LOG]); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        if (table_get(&base, git_reflog_id(line)) && !table_get(&copy, git_reflog_id(line)))
            merge->dropped_stashes++;
        else
            buf_printf(&merge->stash, "%.*s\n", SPAN_ARGS(line));
    }
    for (struct span rest = buf_span(&main->copy.files[GIT_STASH_LOG]); rest.len;) {
        struct span line = span_take_until(&rest, '\n'), id = git_reflog_id(line);
        if (!git_is_object_id(id) || table_get(&base, id) || table_put(&host, id, merge))
            continue;
        strlist_take(&merge->new_stashes, span_dup(id));
        strlist_take(&merge->wanted.commits, span_dup(id));
        for (size_t i = 0; i < line.len; i++)
            buf_add_byte(&merge->stash, is_log_character(line.ptr[i]) ? line.ptr[i] : '?');
        buf_add_byte(&merge->stash, '\n');
    }
}

static bool find_worktree_changes(struct merge *merge, struct worktree *worktree, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    AUTO_LAYERED struct layered directory = layered_open(git_dir->root, git_dir->path);
    AUTO_STRLIST struct strlist mentioned = {0};
    const char *head = git_state_head(&worktree->copy);

    if (git_dir->outcome == OUTCOME_DELETED)
        return true;
    if (head && !git_ref_target(head) && !git_value_equal(head, git_state_head(worktree->base)))
        STRLIST_ADD(&merge->wanted.commits, head);
    return !worktree->is_in_copy || (merge_index(merge, worktree, err) &&
                                     commits_add_operation_ids(&directory, &mentioned, err) &&
                                     git_objects_present(&merge->quarantine->untrusted, &mentioned,
                                                         &merge->wanted.others, err));
}

static void hold_back(struct merge *merge, struct ref_change *ref, const char *reason)
{
    ref->action = git_has_prefix(ref->name, "refs/remotes/") ? ACTION_NONE
                  : ref->copy                                ? ACTION_WAIT
                                                             : ACTION_KEEP;
    ref->reason = reason;
    git_state_set(&merge->result, ref->name, ref->host);
}

static void decide_ref(struct merge *merge, struct ref_change *ref)
{
    const struct quarantine *quarantine = merge->quarantine;
    bool is_unmoved =
        git_value_equal(ref->host, git_state_get(merge->worktrees[0]->base, ref->name));

    if (merge->common->outcome == OUTCOME_REPLACED) {
        hold_back(merge, ref, "is in a repository that replaced yours");
    } else if (git_has_prefix(ref->name, REPLACE) && !merge->commits->options.takes_guarded) {
        /* A replace ref changes the contents that git shows for an existing commit. */
        ref->action = ACTION_GUARDED;
    } else if (is_unmoved || (git_has_prefix(ref->name, "refs/remotes/") &&
                              git_is_ancestor(&quarantine->verified, ref->host, ref->copy))) {
        ref->action = ACTION_SET;
        git_state_set(&merge->result, ref->name, ref->copy);
    } else if (!git_has_prefix(ref->name, "refs/heads/") ||
               !git_is_ancestor(&quarantine->verified, ref->copy, ref->host)) {
        hold_back(merge, ref, "changed on the host too");
    }
}

static void hold_back_collisions(struct merge *merge)
{
    AUTO_PATH_TABLE struct table directories = {0};
    const struct git_ref *other;

    for (struct table_cursor at = {0}; (other = table_next(&merge->result.refs, &at));) {
        if (other->value)
            git_ref_add_directories(&directories, other->name);
    }
    for (size_t i = 0; i < merge->ref_count; i++) {
        struct ref_change *ref = &merge->refs[i];
        if (ref->action == ACTION_SET && !ref->host &&
            git_ref_collides(&merge->result, &directories, ref->name))
            hold_back(merge, ref, "cannot exist beside a ref of the host's");
    }
}

static bool is_checked_out_elsewhere(const struct merge *merge, const struct worktree *worktree)
{
    const char *head = git_state_head(&worktree->copy);
    for (size_t i = 0; git_ref_target(head) && i < merge->worktree_count; i++) {
        const struct worktree *other = merge->worktrees[i];
        if (other != worktree && other->git_dir->top &&
            git_value_equal(git_state_head(worktree_final_state(other)), head))
            return true;
    }
    return false;
}

static bool can_follow(const struct merge *merge, const struct worktree *worktree)
{
    const char *head = git_state_head(&worktree->copy),
               *commit = merge_copy_commit(merge, worktree);
    bool is_on_commit = git_value_equal(git_state_commit(&worktree->copy, &merge->result), commit);

    /* A new worktree has no other HEAD to keep. If its branch must wait, its HEAD is detached. */
    if (worktree->git_dir->outcome == OUTCOME_CREATED)
        return true;
    REQUIRE(worktree->is_in_copy && worktree->base != &worktree->no_record &&
            (!worktree->git_dir->is_operation_guarded || merge->commits->options.takes_guarded) &&
            commits_rebase_matches(worktree->git_dir, &merge->result));
    if (!merge_agent_moved(merge, worktree) && !worktree->copy.is_busy)
        return true;
    /* P8: never move HEAD under a merge or rebase that the user has begun since the run. */
    REQUIRE(
        !worktree->host.is_busy || worktree->base->is_busy ||
        (worktree->copy.is_busy && git_value_equal(merge_host_commit(merge, worktree), commit)));
    if (git_value_equal(head, git_state_head(&worktree->host)))
        return is_on_commit;
    return is_on_commit && !is_checked_out_elsewhere(merge, worktree) &&
           !merge_has_moved(merge, worktree, &worktree->host, &merge->worktrees[0]->host);
}

/* P8: if a checked-out branch moved without its files, they would show as changes to commit. */
static bool hold_back_checked_out(struct merge *merge, const struct worktree *worktree)
{
    const char *branch = git_ref_target(git_state_head(&worktree->host));
    bool stays = !worktree->git_dir->follows || !merge_agent_moved(merge, worktree);

    for (size_t i = 0; stays && worktree->git_dir->top && i < merge->ref_count; i++) {
        struct ref_change *ref = &merge->refs[i];
        if (ref->action == ACTION_SET && git_value_equal(ref->name, branch)) {
            hold_back(merge, ref, "is checked out on the host");
            return true;
        }
    }
    return false;
}

static void decide(struct merge *merge)
{
    const struct git_ref *ref;

    for (struct table_cursor at = {0}; (ref = table_next(&merge->worktrees[0]->host.refs, &at));)
        git_state_set(&merge->result, ref->name, ref->value);
    for (size_t i = 0; i < merge->ref_count; i++)
        decide_ref(merge, &merge->refs[i]);
    for (size_t i = 0; i < merge->worktree_count; i++)
        merge->worktrees[i]->git_dir->follows = true;
    /* Repeat until nothing changes. Each round only withdraws changes, so the loop ends. */
    for (bool is_stable = false; !is_stable;) {
        is_stable = true;
        hold_back_collisions(merge);
        for (size_t i = 0; i < merge->worktree_count; i++) {
            struct worktree *worktree = merge->worktrees[i];
            if (worktree->git_dir->follows && !can_follow(merge, worktree))
                is_stable = worktree->git_dir->follows = false;
            if (hold_back_checked_out(merge, worktree))
                is_stable = false;
        }
    }
    for (size_t i = 0; i < merge->worktree_count; i++) {
        struct git_dir *git_dir = merge->worktrees[i]->git_dir;
        git_dir->takes_operation =
            git_dir->follows && commits_rebase_matches(git_dir, &merge->result);
    }
}

/* Lists the files that the user's commits changed since the record, for commits_is_outdated. */
static void find_outdated(struct merge *merge, const struct worktree *worktree)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const char *before = git_state_commit(worktree->base, merge->worktrees[0]->base);
    const char *now = merge_host_commit(merge, worktree);
    struct repository host = {NULL, merge->common->path, merge->common->path};
    const struct git_call call = {&host,
                                  GIT_LIST("diff-tree", "-r", "--name-only", "-z", before, now)};
    AUTO_STRLIST struct strlist paths = {0};

    /* It fails if git has pruned the old commit, from which the agent cannot restore files then. */
    if (git_dir->top && before && now && !git_value_equal(before, now))
        git_query_paths(&call, git_dir->top, &paths);
    for (size_t i = 0; i < paths.count; i++)
        table_put(&merge->commits->outdated, span_of(paths.items[i]), merge->commits);
}

/* The PATHs leave this repository out, but they may name its `config`. */
static bool merge_config_alone(struct merge *merge, struct error *err)
{
    TRY(merge_plan_config(merge->commits, merge->worktrees[0], GIT_CONFIG, err));
    merge_describe_config(merge->commits, merge->worktrees[0], GIT_CONFIG);
    return true;
}

/* Adds the steps and the description for the repository with this common directory. */
static bool merge_repository(struct commits *commits, struct git_dir *common, struct error *err)
{
    AUTO(merge_free) struct merge merge = {commits, common};
    AUTO_LAYERED struct layered directory = layered_open(common->root, common->path);
    AUTO_FREE char *config = path_join(common->path, git_file_names[GIT_CONFIG]);
    size_t steps = commits->steps.count, changes = commits->summary.changes;

    /* A damaged repository must not keep the user from applying files by their PATHs. */
    if (!read_worktrees(&merge, err))
        return !common->is_selected && !commits_is_selected(commits, config);
    if (!merge.worktree_count)
        return true;
    for (size_t i = 0; i < merge.worktree_count; i++)
        find_outdated(&merge, merge.worktrees[i]);
    if (!common->is_selected)
        return common->outcome != OUTCOME_CHANGED || merge_config_alone(&merge, err);
    merge.quarantine = APPEND(commits->quarantines, commits->quarantine_count);
    TRY(quarantine_open(merge.quarantine, commits->copy->record, common->path, &directory,
                        &merge.worktrees[0]->host, &merge.worktrees[0]->copy, err));
    find_ref_changes(&merge);
    merge_stash(&merge);
    for (size_t i = 0; i < merge.worktree_count; i++)
        TRY(find_worktree_changes(&merge, merge.worktrees[i], err));
    TRY(quarantine_verify(merge.quarantine, &merge.wanted, err));
    for (size_t i = 0; i < merge.worktree_count; i++)
        TRY(merge_check_committed(&merge, merge.worktrees[i], err));
    decide(&merge);
    TRY(merge_plan(&merge, err) && merge_describe(&merge, err));
    /* The objects of an unfinished merge are needed even if nothing else changes. */
    if (commits->summary.changes == changes && !merge.quarantine->files.count)
        git_steps_truncate(&commits->steps, steps);
    for (size_t i = 0; i < merge.worktree_count; i++)
        merge_advance_record(&merge, merge.worktrees[i]);
    return true;
}

static void compare_repository(struct commits *commits, struct git_dir *common)
{
    struct commits_summary summary = commits->summary;
    size_t steps = commits->steps.count, brief = buf_len(&commits->brief),
           full = buf_len(&commits->full);
    struct error problem;

    if (common->outcome == OUTCOME_DELETED && common->is_selected &&
        (!common->parent || git_dir_is_kept(common->parent)))
        commits_log(commits, common, "the agent deleted the repository; the host's is kept");
    if (!git_dir_is_kept(common) && common->outcome != OUTCOME_REPLACED)
        return;
    if (merge_repository(commits, common, &problem))
        return;
    /* One damaged repository must not keep the user from seeing the rest. */
    git_steps_truncate(&commits->steps, steps);
    buf_truncate(&commits->brief, brief);
    buf_truncate(&commits->full, full);
    commits->summary = summary;
    commits_conflict(commits, common,
                     "cannot take the agent's commits: %s; name files as PATHs to apply them alone",
                     problem.text);
}

bool commits_compare(struct commits *commits, struct error *err)
{
    if (!commits->git_dir_count)
        return true;
    TRY(git_record_load(&commits->record, commits->copy->record, err));
    size_t count = commits->git_dir_count;
    for (size_t i = 0; i < count; i++)
        git_dir_decide(commits, commits->git_dirs[i]);
    for (size_t i = 0; i < count; i++) {
        struct git_dir *git_dir = commits->git_dirs[i];
        if (git_dir->common == git_dir && git_dir->is_touched)
            compare_repository(commits, git_dir);
    }
    return true;
}

bool commits_is_outdated(const struct commits *commits, const char *path)
{
    return table_get(&commits->outdated, span_of(path));
}

void commits_describe(const struct commits *commits, bool is_brief, struct buf *out)
{
    buf_add(out, buf_span(is_brief ? &commits->brief : &commits->full));
    if (!is_brief)
        commits_describe_unshown(commits, out);
    buf_add(out, buf_span(&commits->conflicts));
}

/* P8: if a later commit holds the applied files, `undo` must refuse. So save each HEAD now. */
static void pin_heads(struct git_steps *steps, const struct strlist *files)
{
    AUTO_PATH_TABLE struct table directories = {0};
    AUTO_PATH_TABLE struct table git_dirs = {0};

    for (size_t i = 0; i < files->count; i++) {
        AUTO_FREE char *directory = path_parent(files->items[i]);
        AUTO_REPOSITORY struct repository repository = {0};
        /* A directory that does not exist yet is among `files` itself, so its parent is tried. */
        if (!table_put(&directories, span_of(directory), steps) &&
            repository_find(&repository, directory) &&
            !table_put(&git_dirs, span_of(repository.git_dir), steps))
            git_steps_pin_head(steps, &repository);
    }
}

/* Only `apply` checks these, because `list` and `diff` must not read gigabytes. */
static bool drop_forged_lfs_objects(struct commits *commits, struct error *err)
{
    struct git_steps *steps = &commits->steps;
    uint64_t total = 0;
    size_t forged = 0;

    for (size_t i = steps->count; i-- > 0;) {
        const struct git_step *step = &steps->items[i];
        struct stat status;
        if (step->kind != STEP_OBJECT || !git_has_prefix(step->name, "lfs/"))
            continue;
        if (lstat(step->after, &status) == 0 && (total += (uint64_t)status.st_size) > LFS_BYTES_MAX)
            return FAIL(
                err,
                "the new LFS objects take over %d GiB; name files as PATHs to apply them alone",
                (int)(LFS_BYTES_MAX >> 30));
        if (!git_lfs_object_matches(step->after)) {
            git_steps_remove(steps, i);
            forged++;
        }
    }
    if (forged)
        commits_log(commits, NULL, "LFS objects with the wrong contents, left out: %zu", forged);
    return true;
}

bool commits_prepare(struct commits *commits, const struct strlist *files, const char *journal,
                     struct error *err)
{
    if (commits->summary.conflicts)
        return FAIL(err, "%.*s", (int)span_find(buf_span(&commits->conflicts), '\n'),
                    buf_text(&commits->conflicts));
    TRY(drop_forged_lfs_objects(commits, err));
    bool changes_git = commits->steps.count;
    pin_heads(&commits->steps, files);
    if (!commits->steps.count)
        return true;
    TRY(file_make_directory(journal, 0700, err));
    if (!changes_git)
        return git_steps_save(&commits->steps, journal, err);

    AUTO_FREE char *before = path_join(journal, GIT_RECORD_BEFORE);
    AUTO_FREE char *after = path_join(journal, GIT_RECORD_AFTER);
    char *record = commits->copy->record;
    TRY(git_record_save(&commits->record, after, err));
    if (link(record, before) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot link %s", before);
    git_steps_add(&commits->steps, &(struct git_step){STEP_RECORD, record, record, .name = record});
    return git_steps_save(&commits->steps, journal, err);
}
