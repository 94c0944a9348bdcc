/*
 * The three-way merge of one repository: its refs, stash and configuration, and the HEAD and index
 * of each of its worktrees. The three are the record (base), the copy and the host.
 */
#include "common/text.h"
#include "sandbox/path.h"
#include "sandbox/workspace/commits_internal.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_keys.h"
#include "sandbox/workspace/names.h"

#define STASH "refs/stash"
#define WAITING "refs/postern/"
#define REPLACE "refs/replace/"
#define SHORT_ID 12
/* How many refs, commits of a ref, and paths are named in a description. */
#define LISTED_MAX 50

enum action {
    ACTION_NONE,
    ACTION_SET,  /* or delete */
    ACTION_WAIT, /* under another name */
    ACTION_KEEP, /* the host's ref, which the agent deleted */
    ACTION_GUARDED,
};

struct ref_change {
    const char *name, *host, *copy;
    enum action action;
    const char *reason; /* why it waits or is kept */
};

struct worktree {
    struct git_dir *git_dir;
    struct git_state *base, no_record, copy, host;
    bool is_in_copy;                   /* the agent could work in it */
    struct git_index staged, unstaged; /* what the index is to hold, and holds on the host */
    struct words conflicts;
    struct buf settled[GIT_FILE_COUNT]; /* the config files, less what still needs --guarded */
};

struct merge {
    struct commits *commits;
    struct git_dir *common;
    struct quarantine *quarantine;
    struct worktree **worktrees; /* the common directory's own is the first */
    size_t worktree_count;
    struct words names;
    struct ref_change *refs;
    size_t ref_count;
    struct buf stash; /* the reflog that the host is to have */
    struct words new_stashes;
    size_t dropped_stashes;
    struct git_wanted wanted;
    struct git_state result; /* the host's refs, as far as they are decided */
};

static bool has_prefix(const char *text, const char *prefix)
{
    return span_starts_with(span_of(text), span_of(prefix));
}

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

static void worktree_free(struct worktree *worktree)
{
    git_state_free(&worktree->no_record);
    git_state_free(&worktree->copy);
    git_state_free(&worktree->host);
    git_index_free(&worktree->staged);
    git_index_free(&worktree->unstaged);
    words_free(&worktree->conflicts);
    for (size_t i = 0; i < GIT_FILE_COUNT; i++)
        buf_free(&worktree->settled[i]);
}

static bool read_worktree(struct worktree *worktree, struct commits *commits,
                          struct git_dir *git_dir, struct error *err)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered host = layered_open_host(git_dir->root, git_dir->path);

    worktree->git_dir = git_dir;
    worktree->base = table_get(&commits->record, span_of(git_dir->path));
    if (!worktree->base || git_dir->fate != FATE_CHANGED)
        worktree->base = &worktree->no_record;
    if (layered_find(&copy, "reftable").is_own && layered_find(&copy, "reftable").type)
        return FAIL(err, "its refs are in the reftable format, which Postern cannot merge");
    TRY(git_state_read(&worktree->host, &host, err));
    for (size_t i = GIT_CONFIG; worktree->base == &worktree->no_record && i <= GIT_WORKTREE_CONFIG;
         i++) {
        if (!copy.hides_host)
            TRY(git_config_sanitize(buf_span(&worktree->host.files[i]),
                                    &worktree->no_record.files[i], err));
    }
    TRY(git_state_read_copy(&worktree->copy, &copy, worktree->base, err));

    worktree->is_in_copy =
        (git_dir->fate == FATE_CHANGED || git_dir->fate == FATE_CREATED) &&
        (layered_find(&copy, "HEAD").is_own || layered_find(&copy, "index").is_own ||
         (git_dir->top && layered_root_of(commits->copy, git_dir->top)));
    return true;
}

/* Those that the copy left alone count too: a branch may be checked out in one. */
static bool read_worktrees(struct merge *merge, struct error *err)
{
    AUTO_FREE char *path = path_join(merge->common->path, "worktrees");
    AUTO_LAYERED struct layered directory = layered_open_host(merge->common->root, path);
    AUTO_WORDS struct words names = {0};
    struct commits *commits = merge->commits;

    TRY(layered_list(&directory, false, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *linked = path_join(path, names.of[i]);
        const char *rest = NULL;
        commits_locate(commits, linked, &rest);
    }
    for (size_t i = 0; i < commits->git_dir_count; i++) {
        struct git_dir *git_dir = commits->git_dirs[i];
        if (git_dir->common != merge->common || git_dir->fate == FATE_INVALID ||
            git_dir->fate == FATE_REMOVED)
            continue;
        struct worktree *worktree = NEW(struct worktree);
        *APPEND(merge->worktrees, merge->worktree_count) = worktree;
        TRY(read_worktree(worktree, commits, git_dir, err));
    }
    return true;
}

static const char *head_of(const struct git_state *state)
{
    return git_state_get(state, "HEAD");
}

/* The commit that `head` means among `refs`; NULL on a branch that has none yet. */
static const char *commit_of(const char *head, const struct git_state *refs)
{
    const char *value = git_ref_target(head) ? git_state_get(refs, git_ref_target(head)) : head;
    return git_ref_target(value) ? NULL : value;
}

static const char *copy_commit(const struct merge *merge, const struct worktree *worktree)
{
    return commit_of(head_of(&worktree->copy), &merge->worktrees[0]->copy);
}

static const char *host_commit(const struct merge *merge, const struct worktree *worktree)
{
    return commit_of(head_of(&worktree->host), &merge->worktrees[0]->host);
}

/* Whether `state`, whose refs are `refs`, is on another branch or commit than the record. */
static bool has_moved(const struct merge *merge, const struct worktree *worktree,
                      const struct git_state *state, const struct git_state *refs)
{
    const char *before = head_of(worktree->base);
    return !git_value_equal(head_of(state), before) ||
           !git_value_equal(commit_of(head_of(state), refs),
                            commit_of(before, merge->worktrees[0]->base));
}

static bool agent_moved(const struct merge *merge, const struct worktree *worktree)
{
    return has_moved(merge, worktree, &worktree->copy, &merge->worktrees[0]->copy);
}

static void find_ref_changes(struct merge *merge)
{
    const struct worktree *main = merge->worktrees[0];

    git_state_names(main->base, &main->copy, &merge->names);
    for (size_t i = 0; i < merge->names.count; i++) {
        const char *name = merge->names.of[i], *copy = git_state_get(&main->copy, name);
        const char *host = git_state_get(&main->host, name);
        bool is_remote = has_prefix(name, "refs/remotes/");
        if (git_value_equal(copy, git_state_get(main->base, name)) || git_value_equal(copy, host) ||
            strcmp(name, STASH) == 0 || has_prefix(name, WAITING))
            continue;
        /* Through a symbolic ref, the next fetch or commit would move some other branch. */
        if (git_ref_target(copy) &&
            !(is_remote && has_prefix(git_ref_target(copy), "refs/remotes/")))
            continue;
        if (merge->common->fate == FATE_REPLACED && is_remote)
            continue;
        *APPEND(merge->refs, merge->ref_count) = (struct ref_change){name, host, copy};
        if (copy && !git_ref_target(copy))
            WORDS_ADD(has_prefix(name, "refs/heads/") ? &merge->wanted.commits
                                                      : &merge->wanted.others,
                      copy);
    }
}

/* The id that a line of a reflog sets. */
static struct span logged_id(struct span line)
{
    span_take_until(&line, ' ');
    return span_take_until(&line, ' ');
}

static void index_stash(const struct git_state *state, struct table *ids)
{
    for (struct span rest = buf_span(&state->files[GIT_STASH_LOG]); rest.len;)
        table_put(ids, logged_id(span_take_until(&rest, '\n')), ids);
}

static bool is_log_character(char c)
{
    return c == '\t' || ascii_is_not_control(c);
}

/* The stash is a list, so both sides' entries fit: the host's less the dropped, then the new. */
static void merge_stash(struct merge *merge)
{
    const struct worktree *main = merge->worktrees[0];
    struct table base = {0}, copy = {0}, host = {0};

    index_stash(main->base, &base);
    index_stash(&main->copy, &copy);
    index_stash(&main->host, &host);
    for (struct span rest = buf_span(&main->host.files[GIT_STASH_LOG]); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        if (table_get(&base, logged_id(line)) && !table_get(&copy, logged_id(line)))
            merge->dropped_stashes++;
        else
            buf_printf(&merge->stash, "%.*s\n", SPAN_ARGS(line));
    }
    for (struct span rest = buf_span(&main->copy.files[GIT_STASH_LOG]); rest.len;) {
        struct span line = span_take_until(&rest, '\n'), id = logged_id(line);
        if (!git_is_object_id(id) || table_get(&base, id) || table_put(&host, id, merge))
            continue;
        words_take(&merge->new_stashes, span_dup(id));
        words_take(&merge->wanted.commits, span_dup(id));
        for (size_t i = 0; i < line.len; i++)
            buf_add_byte(&merge->stash, is_log_character(line.ptr[i]) ? line.ptr[i] : '?');
        buf_add_byte(&merge->stash, '\n');
    }
    table_free(&base, NULL);
    table_free(&copy, NULL);
    table_free(&host, NULL);
}

struct indexes {
    struct git_index base, copy, host, committed, changes;
    bool is_sparse;
};

static void indexes_free(struct indexes *indexes)
{
    git_index_free(&indexes->base);
    git_index_free(&indexes->copy);
    git_index_free(&indexes->host);
    git_index_free(&indexes->committed);
    git_index_free(&indexes->changes);
}

static void merge_entry(struct merge *merge, struct worktree *worktree,
                        const struct indexes *indexes, const struct git_index *host,
                        const char *path)
{
    const char *now = git_index_get(host, path), *base = git_index_get(&indexes->base, path);
    AUTO_FREE char *wanted = mem_strdup(git_index_get(&indexes->changes, path));

    /* Outside a sparse checkout, all that the flag does is hide a change from `git status`. */
    if (wanted[0] == 'S' && !indexes->is_sparse && !has_prefix(now, "S"))
        wanted[0] = 'H';
    if (strcmp(now ?: "", wanted) == 0)
        return;
    if (git_value_equal(now, base) ||
        git_value_equal(now, git_index_get(&indexes->committed, path))) {
        git_index_set(&worktree->staged, path, wanted);
        if (now)
            git_index_set(&worktree->unstaged, path, now);
        git_index_add_blobs(wanted, &merge->wanted.blobs);
    } else if (!git_value_equal(base, git_index_get(&indexes->copy, path))) {
        WORDS_ADD(&worktree->conflicts, path);
    }
}

static bool merge_index(struct merge *merge, struct worktree *worktree, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const struct repository *scratch = &merge->quarantine->untrusted;
    const char *commit = host_commit(merge, worktree);
    struct span base = buf_span(&worktree->base->files[GIT_INDEX]);
    struct span host = buf_span(&worktree->host.files[GIT_INDEX]);
    AUTO_LAYERED struct layered copy_directory = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered host_directory = layered_open_host(git_dir->root, git_dir->path);
    AUTO(indexes_free) struct indexes indexes = {0};
    bool is_host_same = span_equal(base, host);
    bool will_move =
        agent_moved(merge, worktree) && !git_value_equal(copy_commit(merge, worktree), commit);

    /* A deleted index is no reason to unstage everything. */
    if (!buf_len(&worktree->copy.files[GIT_INDEX]) ||
        (span_equal(base, buf_span(&worktree->copy.files[GIT_INDEX])) &&
         (is_host_same || !will_move)))
        return true;
    indexes.is_sparse = layered_find_path(&copy_directory, "info/sparse-checkout").type;
    TRY(git_index_read(&indexes.base, scratch, base, &copy_directory, &host_directory, err) &&
        git_index_read(&indexes.copy, scratch, buf_span(&worktree->copy.files[GIT_INDEX]),
                       &copy_directory, &host_directory, err));
    git_index_subtract(&indexes.base, &indexes.copy, &indexes.changes);
    if (!is_host_same && (will_move || indexes.changes.paths.count)) {
        TRY(git_index_read(&indexes.host, scratch, host, &copy_directory, &host_directory, err) &&
            (!commit ||
             git_index_read_commit(&indexes.committed, &merge->quarantine->verified, commit, err)));
        /* Whatever only mirrors the old commit goes with HEAD to the new one. */
        if (will_move)
            git_index_subtract(&indexes.host, &indexes.copy, &indexes.changes);
    }
    for (size_t i = 0; i < indexes.changes.paths.count; i++)
        merge_entry(merge, worktree, &indexes, is_host_same ? &indexes.base : &indexes.host,
                    indexes.changes.paths.of[i]);
    return true;
}

static bool find_worktree_changes(struct merge *merge, struct worktree *worktree, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    AUTO_LAYERED struct layered directory = layered_open(git_dir->root, git_dir->path);
    AUTO_WORDS struct words mentioned = {0};
    const char *head = head_of(&worktree->copy);

    if (git_dir->fate == FATE_DELETED)
        return true;
    if (head && !git_ref_target(head) && !git_value_equal(head, head_of(worktree->base)))
        WORDS_ADD(&merge->wanted.commits, head);
    return !worktree->is_in_copy || (merge_index(merge, worktree, err) &&
                                     commits_add_operation_ids(&directory, &mentioned, err) &&
                                     git_objects_present(&merge->quarantine->untrusted, &mentioned,
                                                         &merge->wanted.others, err));
}

/* Git cannot have both refs/heads/a and refs/heads/a/b. */
static bool collides(const struct git_state *refs, const struct table *directories,
                     const char *name)
{
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));) {
        const struct git_ref *ref = table_get(&refs->refs, span_make(name, (size_t)(slash - name)));
        if (ref && ref->value)
            return true;
    }
    return table_get(directories, span_of(name));
}

static void add_directories(struct table *directories, const char *name)
{
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        table_put(directories, span_make(name, (size_t)(slash - name)), directories);
}

static void hold_back(struct merge *merge, struct ref_change *ref, const char *reason)
{
    ref->action = has_prefix(ref->name, "refs/remotes/") ? ACTION_NONE
                  : ref->copy                            ? ACTION_WAIT
                                                         : ACTION_KEEP;
    ref->reason = reason;
    git_state_set(&merge->result, ref->name, ref->host);
}

static void decide_ref(struct merge *merge, struct ref_change *ref)
{
    const struct quarantine *quarantine = merge->quarantine;
    bool is_unmoved =
        git_value_equal(ref->host, git_state_get(merge->worktrees[0]->base, ref->name));

    if (merge->common->fate == FATE_REPLACED) {
        hold_back(merge, ref, "is in a repository that replaced yours");
    } else if (has_prefix(ref->name, REPLACE) && !merge->commits->options.takes_guarded) {
        /* It changes what git shows and checks out for an existing commit. */
        ref->action = ACTION_GUARDED;
    } else if (is_unmoved || (has_prefix(ref->name, "refs/remotes/") &&
                              quarantine_is_ancestor(quarantine, ref->host, ref->copy))) {
        ref->action = ACTION_SET;
        git_state_set(&merge->result, ref->name, ref->copy);
    } else if (!has_prefix(ref->name, "refs/heads/") ||
               !quarantine_is_ancestor(quarantine, ref->copy, ref->host)) {
        hold_back(merge, ref, "changed on the host too");
    }
}

static void hold_back_collisions(struct merge *merge)
{
    struct table directories = {0};
    const struct git_ref *other;

    for (struct table_cursor at = {0}; (other = table_next(&merge->result.refs, &at));) {
        if (other->value)
            add_directories(&directories, other->name);
    }
    for (size_t i = 0; i < merge->ref_count; i++) {
        struct ref_change *ref = &merge->refs[i];
        if (ref->action == ACTION_SET && !ref->host &&
            collides(&merge->result, &directories, ref->name))
            hold_back(merge, ref, "cannot exist beside a ref of the host's");
    }
    table_free(&directories, NULL);
}

static const char *final_head(const struct worktree *worktree)
{
    bool is_agents = worktree->git_dir->follows &&
                     !git_value_equal(head_of(&worktree->copy), head_of(worktree->base));
    return head_of(is_agents ? &worktree->copy : &worktree->host);
}

static bool is_checked_out_elsewhere(const struct merge *merge, const struct worktree *worktree)
{
    const char *head = head_of(&worktree->copy);
    for (size_t i = 0; git_ref_target(head) && i < merge->worktree_count; i++) {
        const struct worktree *other = merge->worktrees[i];
        if (other != worktree && other->git_dir->top && git_value_equal(final_head(other), head))
            return true;
    }
    return false;
}

static bool can_follow(const struct merge *merge, const struct worktree *worktree)
{
    const char *head = head_of(&worktree->copy), *commit = copy_commit(merge, worktree);
    bool is_on_commit = git_value_equal(commit_of(head, &merge->result), commit);

    /* A new one has nothing else to be. If its branch must wait, it is detached. */
    if (worktree->git_dir->fate == FATE_CREATED)
        return true;
    TRY(worktree->is_in_copy && worktree->base != &worktree->no_record &&
        (!worktree->git_dir->runs_program || merge->commits->options.takes_guarded));
    if (!agent_moved(merge, worktree) && !worktree->copy.is_busy)
        return true;
    /* P8: nothing moves under a merge or rebase that the user has begun since. */
    TRY(!worktree->host.is_busy || worktree->base->is_busy ||
        (worktree->copy.is_busy && git_value_equal(host_commit(merge, worktree), commit)));
    if (git_value_equal(head, head_of(&worktree->host)))
        return is_on_commit;
    return is_on_commit && !is_checked_out_elsewhere(merge, worktree) &&
           !has_moved(merge, worktree, &worktree->host, &merge->worktrees[0]->host);
}

/* P8: a branch that moved under a checkout which stays would show as changes to commit there. */
static bool hold_back_checked_out(struct merge *merge, const struct worktree *worktree)
{
    const char *branch = git_ref_target(head_of(&worktree->host));
    bool stays = !worktree->git_dir->follows || !agent_moved(merge, worktree);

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
    /* Each round only takes something back, so this ends. */
    for (bool is_settled = false; !is_settled;) {
        is_settled = true;
        hold_back_collisions(merge);
        for (size_t i = 0; i < merge->worktree_count; i++) {
            struct worktree *worktree = merge->worktrees[i];
            if (worktree->git_dir->follows && !can_follow(merge, worktree))
                is_settled = worktree->git_dir->follows = false;
            if (hold_back_checked_out(merge, worktree))
                is_settled = false;
        }
    }
}

static void add_indented(struct buf *out, struct span lines)
{
    while (lines.len) {
        buf_add_text(out, "    ");
        text_add_escaped(out, span_take_until(&lines, '\n'));
        buf_add_byte(out, '\n');
    }
}

/* Adds the new commits under the last line of the full description. */
static bool list_commits(struct merge *merge, const char *tip, struct error *err)
{
    AUTO_WORDS struct words tips = {0};
    AUTO_FREE char *limit = mem_format("--max-count=%d", LISTED_MAX + 1);
    AUTO_BUF struct buf log = {0};

    WORDS_ADD(&tips, tip);
    TRY(quarantine_walk(merge->quarantine, &tips,
                        GIT_LIST("rev-list", "--oneline", "--no-commit-header", limit), &log, err));
    struct span rest = buf_span(&log);
    for (int i = 0; rest.len && i < LISTED_MAX; i++)
        add_indented(&merge->commits->full, span_head(span_take_until(&rest, '\n'), 200));
    if (rest.len)
        add_indented(&merge->commits->full, SPAN("..."));
    return true;
}

static char *describe_name(const char *name)
{
    struct span rest = span_of(name);
    const char *kind = span_take_prefix(&rest, SPAN("refs/heads/"))  ? "branch "
                       : span_take_prefix(&rest, SPAN("refs/tags/")) ? "tag "
                                                                     : "";
    return mem_format("%s%s", kind, rest.ptr);
}

/* Gives the ref under which `value` waits. One that holds other commits is never overwritten. */
static char *add_waiting(struct merge *merge, const char *name, const char *value)
{
    struct table directories = {0};
    AUTO_FREE char *copy = mem_strdup(merge->commits->copy->name);
    const struct git_ref *other;

    for (char *c = copy; *c; c++)
        *c = ascii_is_alnum(*c) || *c == '_' ? *c : '-';
    for (struct table_cursor at = {0}; (other = table_next(&merge->result.refs, &at));) {
        if (other->value && has_prefix(other->name, WAITING))
            add_directories(&directories, other->name);
    }
    for (int number = 1;; number++) {
        AUTO_FREE char *waiting = number == 1 ? mem_format(WAITING "%s/%s", copy, name)
                                              : mem_format(WAITING "%s.%d/%s", copy, number, name);
        const char *old = git_state_get(&merge->result, waiting);
        if (!git_value_equal(old, value)) {
            if (old ? !quarantine_is_ancestor(merge->quarantine, old, value)
                    : collides(&merge->result, &directories, waiting))
                continue;
            add_step(merge->commits, merge->common, STEP_REF, waiting, old, value);
            git_state_set(&merge->result, waiting, value);
            merge->commits->summary.changes++;
        }
        table_free(&directories, NULL);
        return TAKE(waiting);
    }
}

static void describe_set(struct merge *merge, const struct ref_change *ref, const char *name)
{
    struct commits *commits = merge->commits;

    if (!ref->copy)
        commits_say(commits, merge->common, "%s is deleted (it was %.*s)", name, SHORT_ID,
                    ref->host);
    else if (!ref->host)
        commits_say(commits, merge->common, "%s is new, at %.*s", name, SHORT_ID, ref->copy);
    else if (has_prefix(ref->name, "refs/heads/") &&
             quarantine_is_ancestor(merge->quarantine, ref->host, ref->copy))
        commits_say(commits, merge->common, "%s advances to %.*s", name, SHORT_ID, ref->copy);
    else
        commits_say(commits, merge->common, "%s is rewritten to %.*s (it was %.*s)", name, SHORT_ID,
                    ref->copy, SHORT_ID, ref->host);
}

static bool plan_refs(struct merge *merge, struct error *err)
{
    struct commits *commits = merge->commits;
    size_t listed = 0, unlisted = 0, remote = 0;

    for (size_t i = 0; i < merge->ref_count; i++) {
        const struct ref_change *ref = &merge->refs[i];
        AUTO_FREE char *name = describe_name(ref->name);
        if (ref->action == ACTION_SET) {
            add_step(commits, merge->common, STEP_REF, ref->name, ref->host, ref->copy);
            commits->summary.changes++;
            /* A clone brings thousands of tags. What the user had is always named. */
            bool is_remote = has_prefix(ref->name, "refs/remotes/");
            if (is_remote || (!ref->host && listed >= LISTED_MAX)) {
                ++*(is_remote ? &remote : &unlisted);
                continue;
            }
            describe_set(merge, ref, name);
        } else if (ref->action == ACTION_WAIT) {
            AUTO_FREE char *waiting = add_waiting(merge, ref->name + strlen("refs/"), ref->copy);
            commits_say(commits, merge->common, "%s %s, so the agent's version waits in %s", name,
                        ref->reason, waiting);
        } else if (ref->action == ACTION_KEEP) {
            commits_say(commits, merge->common, "%s %s, so it is not deleted", name, ref->reason);
        } else if (ref->action == ACTION_GUARDED) {
            commits_say(commits, merge->common, "%s needs --guarded", name);
            commits->summary.guarded++;
        }
        if (ref->action != ACTION_NONE && listed++ < LISTED_MAX && ref->copy &&
            has_prefix(ref->name, "refs/heads/"))
            TRY(list_commits(merge, ref->copy, err));
    }
    if (unlisted)
        commits_say(commits, merge->common, "%zu more refs are new", unlisted);
    if (remote)
        commits_say(commits, merge->common, "remote-tracking refs change: %zu", remote);
    return true;
}

static void plan_stash(struct merge *merge)
{
    struct git_state *host = &merge->worktrees[0]->host;
    struct span last = {0};

    if (!merge->new_stashes.count && !merge->dropped_stashes)
        return;
    for (struct span rest = buf_span(&merge->stash); rest.len;)
        last = logged_id(span_take_until(&rest, '\n'));
    AUTO_FREE char *top = last.len ? span_dup(last) : NULL;
    add_step(merge->commits, merge->common, STEP_REF, STASH, git_state_get(host, STASH), top);
    add_step(merge->commits, merge->common, STEP_REFLOG, git_file_names[GIT_STASH_LOG],
             text_or_null(&host->files[GIT_STASH_LOG]), text_or_null(&merge->stash));
    commits_say(merge->commits, merge->common, "the stash gains %zu and loses %zu",
                merge->new_stashes.count, merge->dropped_stashes);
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

static bool plan_staying_head(struct merge *merge, struct worktree *worktree, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const char *head = head_of(&worktree->copy), *commit = copy_commit(merge, worktree);
    const char *now = commit_of(head_of(&worktree->host), &merge->result);
    bool is_contained = quarantine_is_ancestor(merge->quarantine, commit, now);

    if (git_dir->fate == FATE_DELETED || !head)
        return true;
    if (git_dir->runs_program && !merge->commits->options.takes_guarded) {
        commits_say(merge->commits, git_dir,
                    "the unfinished rebase or pick would run a command, and needs --guarded");
        merge->commits->summary.guarded++;
    } else if (worktree->copy.is_busy && worktree->is_in_copy && !worktree->base->is_busy) {
        commits_say(merge->commits, git_dir, "the agent's unfinished merge or rebase is left out");
    }
    if (!agent_moved(merge, worktree) || !commit || is_contained)
        return true;
    if (worktree->is_in_copy)
        commits_say(merge->commits, git_dir,
                    "HEAD and the index stay, so the agent's files arrive as uncommitted changes");
    if (git_ref_target(head))
        return true;
    AUTO_FREE char *name = git_dir == merge->common
                               ? mem_strdup("HEAD")
                               : mem_format("worktrees/%.*s/HEAD", SHORT_ID, commit);
    AUTO_FREE char *waiting = add_waiting(merge, name, commit);
    commits_say(merge->commits, git_dir, "the agent's detached HEAD waits in %s", waiting);
    return list_commits(merge, commit, err);
}

static void plan_index(struct merge *merge, struct worktree *worktree)
{
    struct commits *commits = merge->commits;
    const struct words *paths = &worktree->staged.paths;

    for (size_t i = 0; i < worktree->conflicts.count; i++)
        commits_conflict(commits, worktree->git_dir,
                         "you and the agent both staged %s; commit or unstage yours",
                         worktree->conflicts.of[i]);
    for (size_t i = 0; i < paths->count; i++) {
        const char *entries = git_index_get(&worktree->staged, paths->of[i]);
        add_step(commits, worktree->git_dir, STEP_INDEX, paths->of[i],
                 git_index_get(&worktree->unstaged, paths->of[i]), entries[0] ? entries : NULL);
    }
    commits->summary.changes += paths->count > 0;
    if (paths->count && !agent_moved(merge, worktree))
        commits_say(commits, worktree->git_dir, "paths that change in the index: %zu",
                    paths->count);
}

static bool plan_head(struct merge *merge, struct worktree *worktree, struct error *err)
{
    struct commits *commits = merge->commits;
    const struct git_dir *git_dir = worktree->git_dir;
    const char *before = head_of(&worktree->host), *after = final_head(worktree);

    /* Even where it stays: `undo` must know that the user has not switched or committed since. */
    if (before)
        add_step(commits, git_dir, STEP_REF, "HEAD", before, after);
    const char *branch = git_ref_target(after), *commit = commit_of(after, &merge->result);
    if (worktree->staged.paths.count && git_dir->follows && branch &&
        git_value_equal(commit, git_state_get(&merge->worktrees[0]->host, branch)))
        add_step(commits, merge->common, STEP_REF, branch, commit, commit);
    if (!git_dir->follows)
        return plan_staying_head(merge, worktree, err);

    if (!git_value_equal(before, after)) {
        AUTO_FREE char *name = branch ? describe_name(branch) : NULL;
        if (name)
            commits_say(commits, git_dir, "HEAD is on %s", name);
        else
            commits_say(commits, git_dir, "HEAD is detached at %.*s", SHORT_ID, after);
        commits->summary.changes++;
        TRY(branch || list_commits(merge, after, err));
    }
    if (worktree->copy.is_busy && !worktree->host.is_busy)
        commits_say(commits, git_dir,
                    "a merge, rebase or the like is unfinished; see `git status`");
    plan_index(merge, worktree);
    return true;
}

static void describe_held(struct commits *commits, const struct git_dir *git_dir, const char *name,
                          const struct words *keys, struct span changed)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    struct error ignored;
    bool is_parsed = git_config_parse(&config, changed, &ignored);
    const char *verdict = commits->options.takes_guarded ? "guarded" : "needs --guarded";

    for (size_t i = 0; i < keys->count; i++) {
        bool is_set = false;
        for (size_t j = 0; is_parsed && j < config.count; j++) {
            if (strcmp(config.of[j].key, keys->of[i]) != 0)
                continue;
            AUTO_FREE char *value =
                git_key_without_credential(keys->of[i], config.of[j].value ?: "true");
            commits_say(commits, git_dir, "%s (%s): %s = %s", name, verdict, keys->of[i],
                        value ?: "(a credential)");
            is_set = true;
        }
        if (!is_set)
            commits_say(commits, git_dir, "%s (%s): %s is removed", name, verdict, keys->of[i]);
    }
    commits->summary.guarded += keys->count && !commits->options.takes_guarded;
}

/* Adds the settings of `text` whose keys are among `keys`, or those whose keys are not. */
static bool filter_config(struct span text, const struct words *keys, bool is_among,
                          struct buf *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config all = {0};
    AUTO_GIT_CONFIG struct git_config chosen = {0};

    TRY(git_config_parse(&all, text, err));
    for (size_t i = 0; i < all.count; i++) {
        if (words_has(keys, all.of[i].key) == is_among)
            git_config_add(&chosen, all.of[i].key, all.of[i].value);
    }
    git_config_format(&chosen, out);
    return true;
}

static bool plan_config(struct commits *commits, struct worktree *worktree, enum git_file file,
                        struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const char *name = git_file_names[file];
    AUTO_FREE char *path = path_join(git_dir->path, name);
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct span changed = buf_span(&worktree->copy.files[file]);
    struct buf *host = &worktree->host.files[file];

    /* Git reads no `config` in a linked worktree's directory. */
    if ((file == GIT_CONFIG && git_dir->common != git_dir) ||
        (!git_dir->common->is_selected && !commits_is_selected(commits, path)))
        return true;
    TRY(git_config_merge(&merge, path, buf_span(&worktree->base->files[file]), changed,
                         buf_span(host), err));
    struct buf *result = commits->options.takes_guarded ? &merge.proposed : &merge.merged;
    if (!span_equal(buf_span(result), buf_span(host))) {
        add_step(commits, git_dir, STEP_CONFIG, name, text_or_null(host), text_or_null(result));
        commits->summary.changes++;
    }
    if (git_dir->fate != FATE_CREATED && !span_equal(buf_span(&merge.merged), buf_span(host)))
        commits_say(commits, git_dir, "%s: harmless settings are merged", name);
    for (size_t i = 0; i < merge.new_urls.count; i++)
        commits_say(commits, git_dir, "%s: the agent set %s", name, merge.new_urls.of[i]);
    describe_held(commits, git_dir, name, &merge.held_keys, changed);
    if (!merge.held_keys.count || commits->options.takes_guarded) {
        buf_add(&worktree->settled[file], changed);
        return true;
    }
    return filter_config(changed, &merge.held_keys, false, &worktree->settled[file], err) &&
           filter_config(buf_span(&worktree->base->files[file]), &merge.held_keys, true,
                         &worktree->settled[file], err);
}

bool commits_merge_config(struct commits *commits, struct git_dir *git_dir, struct error *err)
{
    AUTO(worktree_free) struct worktree worktree = {0};
    AUTO_FREE char *path = path_join(git_dir->path, git_file_names[GIT_CONFIG]);

    return !commits_is_selected(commits, path) ||
           (read_worktree(&worktree, commits, git_dir, err) &&
            plan_config(commits, &worktree, GIT_CONFIG, err));
}

/* Everything that git needs before it takes a directory for a repository. */
static bool plan_directory(struct merge *merge, struct worktree *worktree, struct error *err)
{
    struct commits *commits = merge->commits;
    const struct git_dir *git_dir = worktree->git_dir;
    const char *commit = copy_commit(merge, worktree);

    if (git_dir->fate == FATE_CREATED) {
        if (commit && !git_value_equal(commit_of(head_of(&worktree->copy), &merge->result), commit))
            git_state_set(&worktree->copy, "HEAD", commit);
        AUTO_FREE char *head = mem_format("%s\n", head_of(&worktree->copy));
        add_step(commits, git_dir, STEP_CREATE, ".", NULL, NULL);
        add_step(commits, git_dir, STEP_FILE, "HEAD", NULL, head);
        commits_say(commits, git_dir, "a new %s",
                    git_dir == merge->common ? "repository" : "worktree");
    }
    return (git_dir->fate != FATE_CREATED && git_dir->fate != FATE_CHANGED) ||
           (plan_config(commits, worktree, GIT_CONFIG, err) &&
            plan_config(commits, worktree, GIT_WORKTREE_CONFIG, err));
}

static bool plan_objects(struct merge *merge, struct error *err)
{
    struct quarantine *quarantine = merge->quarantine;
    const struct git_dir *common = merge->common;
    struct buf *shallow = &merge->worktrees[0]->host.files[GIT_SHALLOW];
    AUTO_LAYERED struct layered copy = layered_open(common->root, common->path);
    AUTO_LAYERED struct layered host = layered_open_host(common->root, common->path);
    AUTO_WORDS struct words large = {0};
    size_t forged = 0;

    for (size_t i = 0; i < quarantine->files.count; i++) {
        AUTO_FREE char *name = path_join("objects/pack", quarantine->files.of[i]);
        AUTO_FREE char *source = path_join(quarantine->verified.git_dir, name);
        add_step(merge->commits, common, STEP_OBJECT, name, NULL, source);
    }
    TRY(quarantine_take_lfs(quarantine, &copy, &host, &large, &forged, err));
    for (size_t i = 0; i < large.count; i++) {
        const char *id = large.of[i];
        AUTO_FREE char *name = mem_format("lfs/objects/%.2s/%.2s/%s", id, id + 2, id);
        AUTO_FREE char *source = path_join(quarantine->directory, id);
        add_step(merge->commits, common, STEP_OBJECT, name, NULL, source);
    }
    if (large.count)
        commits_say(merge->commits, common, "new LFS objects: %zu", large.count);
    if (forged)
        commits_say(merge->commits, common, "LFS objects with the wrong contents, left out: %zu",
                    forged);
    bool is_shallow_same = span_equal(buf_span(shallow), buf_span(&quarantine->shallow));
    if (!is_shallow_same)
        add_step(merge->commits, common, STEP_FILE, git_file_names[GIT_SHALLOW],
                 text_or_null(shallow), text_or_null(&quarantine->shallow));
    merge->commits->summary.changes += large.count || !is_shallow_same;
    return true;
}

/* `apply` keeps such files out of the working tree, but a later checkout would write them. */
static bool describe_commits(struct merge *merge, struct error *err)
{
    AUTO_WORDS struct words tips = {0};
    AUTO_WORDS struct words named = {0};
    AUTO_BUF struct buf count = {0};
    AUTO_BUF struct buf paths = {0};
    uint64_t number = 0;

    for (size_t i = 0; i < merge->wanted.commits.count; i++) {
        if (!words_has(&merge->new_stashes, merge->wanted.commits.of[i]))
            WORDS_ADD(&tips, merge->wanted.commits.of[i]);
    }
    TRY(quarantine_walk(merge->quarantine, &tips, GIT_LIST("rev-list", "--count"), &count, err));
    struct span digits = buf_span(&count);
    if (span_to_number(span_take_until(&digits, '\n'), SIZE_MAX, &number))
        merge->commits->summary.commits += number;
    /* The history of a clone is not the agent's work, and may be huge. */
    if (merge->common->fate == FATE_CREATED)
        return true;
    TRY(quarantine_walk(
        merge->quarantine, &tips,
        GIT_LIST("log", "--format=", "--name-only", "--no-renames", "-c", "-z", "--diff-filter=d"),
        &paths, err));
    for (struct span rest = buf_span(&paths); rest.len && named.count < LISTED_MAX;) {
        AUTO_FREE char *path = span_dup(span_take_until(&rest, '\0'));
        if (!path[0] || words_has(&named, path) ||
            !(names_is_guarded(path) || names_is_hidden(path)))
            continue;
        commits_say(merge->commits, merge->common,
                    "a new commit has %s, which a checkout would write: review it first", path);
        words_take(&named, TAKE(path));
    }
    return true;
}

static void replace_bytes(struct buf *old, const struct buf *new)
{
    buf_clear(old);
    buf_add(old, buf_span(new));
}

/*
 * What is applied becomes the base, so that it is not applied again over the user's later work.
 * commits_prepare stores this record, and `undo` puts the former one back.
 */
static void advance_record(struct merge *merge, const struct worktree *worktree)
{
    const struct git_dir *git_dir = worktree->git_dir;
    bool takes_guarded = merge->commits->options.takes_guarded;

    if (worktree->base == &worktree->no_record && git_dir->fate != FATE_CREATED)
        return;
    struct git_state *base = git_record_get(&merge->commits->record, span_of(git_dir->path));
    base->is_from_copy |= git_dir->fate == FATE_CREATED;
    for (size_t i = 0; git_dir == merge->common && i < merge->names.count; i++) {
        const char *name = merge->names.of[i];
        const struct git_ref *ref = table_get(&worktree->copy.refs, span_of(name));
        if (!git_value_equal(git_state_get(base, name), ref ? ref->value : NULL) &&
            (takes_guarded || !has_prefix(name, REPLACE)))
            git_state_set(base, name, ref ? ref->value : NULL)->is_loose = ref && ref->is_loose;
    }
    replace_bytes(&base->files[GIT_STASH_LOG], &worktree->copy.files[GIT_STASH_LOG]);
    replace_bytes(&base->files[GIT_CONFIG], &worktree->settled[GIT_CONFIG]);
    replace_bytes(&base->files[GIT_WORKTREE_CONFIG], &worktree->settled[GIT_WORKTREE_CONFIG]);
    if (git_dir->runs_program && !git_dir->follows)
        return;
    git_state_set(base, "HEAD", head_of(&worktree->copy));
    if (buf_len(&worktree->copy.files[GIT_INDEX]))
        replace_bytes(&base->files[GIT_INDEX], &worktree->copy.files[GIT_INDEX]);
    if (git_dir->follows && worktree->is_in_copy)
        base->is_busy = worktree->copy.is_busy;
}

static void merge_free(struct merge *merge)
{
    for (size_t i = 0; i < merge->worktree_count; i++) {
        worktree_free(merge->worktrees[i]);
        mem_free(merge->worktrees[i]);
    }
    mem_free(merge->worktrees);
    mem_free(merge->refs);
    words_free(&merge->names);
    buf_free(&merge->stash);
    words_free(&merge->new_stashes);
    words_free(&merge->wanted.commits);
    words_free(&merge->wanted.blobs);
    words_free(&merge->wanted.others);
    git_state_free(&merge->result);
}

/* In this order no ref ever names an object that the host lacks, wherever a crash falls. */
static bool plan(struct merge *merge, struct error *err)
{
    if (merge->common->fate == FATE_REPLACED)
        commits_say(merge->commits, merge->common,
                    "the agent replaced the repository; the host's is kept");
    for (size_t i = 0; i < merge->worktree_count; i++)
        TRY(plan_directory(merge, merge->worktrees[i], err));
    TRY(plan_objects(merge, err) && plan_refs(merge, err));
    plan_stash(merge);
    keep_reflogs(merge);
    for (size_t i = 0; i < merge->worktree_count; i++)
        TRY(plan_head(merge, merge->worktrees[i], err));
    return describe_commits(merge, err);
}

bool commits_merge(struct commits *commits, struct git_dir *common, struct error *err)
{
    AUTO(merge_free) struct merge merge = {commits, common};
    AUTO_LAYERED struct layered directory = layered_open(common->root, common->path);
    size_t steps = commits->steps.count, changes = commits->summary.changes;

    TRY(read_worktrees(&merge, err));
    if (!merge.worktree_count)
        return true;
    merge.quarantine = APPEND(commits->quarantines, commits->quarantine_count);
    TRY(quarantine_open(merge.quarantine, commits->copy->record, common->path, &directory,
                        &merge.worktrees[0]->host, &merge.worktrees[0]->copy, err));
    find_ref_changes(&merge);
    merge_stash(&merge);
    for (size_t i = 0; i < merge.worktree_count; i++)
        TRY(find_worktree_changes(&merge, merge.worktrees[i], err));
    TRY(quarantine_verify(merge.quarantine, &merge.wanted, err));
    decide(&merge);
    TRY(plan(&merge, err));
    /* The objects of an unfinished merge are needed even if nothing else changes. */
    if (commits->summary.changes == changes && !merge.quarantine->files.count)
        git_steps_truncate(&commits->steps, steps);
    for (size_t i = 0; i < merge.worktree_count; i++)
        advance_record(&merge, merge.worktrees[i]);
    return true;
}
