#include "sandbox/workspace/commits/merge_state.h"

#include <ctype.h>

#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"

const char *merge_copy_commit(const struct merge *merge, const struct worktree *worktree)
{
    return git_state_commit(&worktree->copy, &merge->worktrees[0]->copy);
}

const char *merge_host_commit(const struct merge *merge, const struct worktree *worktree)
{
    return git_state_commit(&worktree->host, &merge->worktrees[0]->host);
}

bool merge_has_moved(const struct merge *merge, const struct worktree *worktree,
                     const struct git_state *state, const struct git_state *refs)
{
    return !git_value_equal(git_state_head(state), git_state_head(worktree->base)) ||
           !git_value_equal(git_state_commit(state, refs),
                            git_state_commit(worktree->base, merge->worktrees[0]->base));
}

bool merge_agent_moved(const struct merge *merge, const struct worktree *worktree)
{
    return merge_has_moved(merge, worktree, &worktree->copy, &merge->worktrees[0]->copy);
}

const struct git_state *worktree_final_state(const struct worktree *worktree)
{
    bool is_agents = worktree->git_dir->follows && !git_value_equal(git_state_head(&worktree->copy),
                                                                    git_state_head(worktree->base));
    return is_agents ? &worktree->copy : &worktree->host;
}

static void worktree_free(struct worktree *worktree)
{
    git_state_free(&worktree->no_record);
    git_state_free(&worktree->copy);
    git_state_free(&worktree->host);
    git_index_free(&worktree->staged);
    git_index_free(&worktree->unstaged);
    git_index_free(&worktree->committed);
    git_index_free(&worktree->held);
    strlist_free(&worktree->hidden);
    strlist_free(&worktree->conflicts);
    mem_free(worktree->waiting);
    for (size_t i = 0; i < GIT_FILE_COUNT; i++) {
        config_merge_free(&worktree->configs[i]);
        buf_free(&worktree->next_base[i]);
    }
}

void merge_free(struct merge *merge)
{
    for (size_t i = 0; i < merge->worktree_count; i++) {
        worktree_free(merge->worktrees[i]);
        mem_free(merge->worktrees[i]);
    }
    mem_free(merge->worktrees);
    for (size_t i = 0; i < merge->ref_count; i++)
        mem_free(merge->refs[i].waiting);
    mem_free(merge->refs);
    strlist_free(&merge->names);
    buf_free(&merge->stash);
    strlist_free(&merge->new_stashes);
    strlist_free(&merge->wanted.commits);
    strlist_free(&merge->wanted.blobs);
    strlist_free(&merge->wanted.others);
    git_state_free(&merge->result);
}

/* The three-way merge of one worktree's index, entry by entry. */

struct index_versions {
    struct git_index base, copy, host, frozen, changes;
    struct git_index committed;   /* the tree of the host's HEAD */
    bool has_patterns, is_sparse; /* the patterns stay when sparse checkout is turned off */
};

static void indexes_free(struct index_versions *indexes)
{
    git_index_free(&indexes->base);
    git_index_free(&indexes->copy);
    git_index_free(&indexes->host);
    git_index_free(&indexes->frozen);
    git_index_free(&indexes->committed);
    git_index_free(&indexes->changes);
}

static bool is_skipped(const char *entries)
{
    return entries && ascii_lower(entries[0]) == 's';
}

/* Whether the copy's settings turn sparse checkout on. */
static bool is_sparse(const struct merge *merge, const struct worktree *worktree)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    struct error ignored;

    return git_config_parse(&config, buf_span(&merge->worktrees[0]->copy.files[GIT_CONFIG]),
                            &ignored) &&
           git_config_parse(&config, buf_span(&worktree->copy.files[GIT_WORKTREE_CONFIG]),
                            &ignored) &&
           git_config_is_sparse(&config);
}

/* Whether the host will lack a file that the agent's sparse checkout left out. */
static bool will_be_absent(const struct commits *commits, struct worktree *worktree,
                           const char *path, const char *entries)
{
    AUTO_FREE char *file = path_join(worktree->git_dir->top, path);
    const struct layered_root *root = layered_root_of(commits->copy, file);

    REQUIRE(root);
    struct layered_types types = layered_types(root, file);
    if (types.copy || !types.host)
        return !types.copy;
    enum commits_protection protection = commits_protection(commits, file, false);
    if (protection != COMMITS_GUARDED_PATH || commits->options.takes_guarded)
        return protection != COMMITS_HIDDEN_PATH && commits_is_selected(commits, file);
    /* Set the bit only in the apply that deletes the file, which needs --guarded. */
    AUTO_FREE char *unskipped = mem_format("H%s", entries + 1);
    if (!git_index_get(&worktree->held, path))
        git_index_set(&worktree->held, path, unskipped);
    return false;
}

/*
 * The skip-worktree and assume-unchanged bits hide a change from `git status`. So the user's bits
 * are kept and the agent's are dropped, unless the agent's sparse checkout removes or restores the
 * file.
 */
static char merge_flags(const struct merge *merge, struct worktree *worktree,
                        const struct index_versions *indexes, const char *path, const char *now)
{
    const char *copy = git_index_get(&indexes->copy, path);
    bool skips = is_skipped(now);

    if (indexes->has_patterns && worktree->git_dir->top &&
        is_skipped(copy) != is_skipped(git_index_get(&indexes->base, path)))
        skips = is_skipped(copy) && indexes->is_sparse &&
                will_be_absent(merge->commits, worktree, path, copy);
    return (now && islower(now[0]) ? "hs" : "HS")[skips];
}

/* P1: once a secret file has an entry, the user's next `git commit -a` commits the real one. */
static bool would_track_secret(const struct commits *commits, const char *file, const char *entries)
{
    const struct layered_root *root = layered_root_of(commits->copy, file);

    if (commits_protection(commits, file, false) == COMMITS_HIDDEN_PATH)
        return true;
    REQUIRE(names_is_hidden(file));
    if (!root)
        return true;
    AUTO_LAYERED struct layered top = layered_open(root, root->host);
    bool is_agents =
        layered_find_path(&top, file + strlen(root->host)).is_own && !layered_differs(root, file);
    return entries[0] == 'N' || (layered_types(root, file).host && !is_agents);
}

/* Guarded paths are unknown in a working tree outside the copy, so every path there is guarded. */
static bool is_guarded_entry(const struct commits *commits, const char *file, const char *entries)
{
    bool is_link =
        strstr(entries, " " GIT_MODE_LINK " ") || strstr(entries, " " GIT_MODE_SUBMODULE " ");
    return !layered_root_of(commits->copy, file) ||
           commits_protection(commits, file, is_link) == COMMITS_GUARDED_PATH;
}

/*
 * P7: drops the index changes that would get a hidden or guarded file past `apply`. A guarded file
 * that is only staged is in no commit to review, and `git restore` would write it.
 */
static bool leave_out_protected(struct merge *merge, struct worktree *worktree,
                                struct index_versions *indexes, const struct git_index *host,
                                struct error *err)
{
    const struct commits *commits = merge->commits;
    const struct repository *scratch = &merge->quarantine->untrusted;
    const char *commit = merge_copy_commit(merge, worktree);

    for (size_t i = 0; i < indexes->changes.paths.count; i++) {
        const char *path = indexes->changes.paths.items[i], *now = git_index_get(host, path);
        const char *wanted = git_index_get(&indexes->changes, path), *allowed = "";
        /* Where the working tree is unknown, a relative path lies outside the copy. */
        AUTO_FREE char *file = tree_join(worktree->git_dir->top ?: "", path);
        if (!wanted[0] || git_entries_match(now, wanted))
            continue;
        if (now || !would_track_secret(commits, file, wanted)) {
            if (commits->options.takes_guarded || !is_guarded_entry(commits, file, wanted))
                continue;
            if (commit && !worktree->committed.paths.count)
                TRY(git_index_read_commit(&worktree->committed, scratch, commit, err));
            allowed = git_index_get(&worktree->committed, path) ?: "";
            if (git_entries_match(allowed, wanted))
                continue;
            git_index_set(&worktree->held, path, allowed);
        } else {
            STRLIST_ADD(&worktree->hidden, path);
        }
        git_index_set(&indexes->changes, path, allowed);
    }
    return true;
}

static void merge_entry(struct merge *merge, struct worktree *worktree,
                        const struct index_versions *indexes, const struct git_index *host,
                        const char *path)
{
    const char *now = git_index_get(host, path), *base = git_index_get(&indexes->base, path);
    AUTO_FREE char *wanted = mem_strdup(git_index_get(&indexes->changes, path));

    if (wanted[0] && wanted[0] != 'N' && span_ends_with(span_of(wanted), SPAN(" 0\n")))
        wanted[0] = merge_flags(merge, worktree, indexes, path, now);
    if (strcmp(now ?: "", wanted) == 0)
        return;
    if (git_entries_match(now, base) || git_entries_match(now, wanted) ||
        git_entries_match(now, git_index_get(&indexes->committed, path))) {
        git_index_set(&worktree->staged, path, wanted);
        if (now)
            git_index_set(&worktree->unstaged, path, now);
        if (!git_entries_match(now, wanted))
            git_index_add_blobs(wanted, &merge->wanted.blobs);
    } else if (!git_entries_match(base, git_index_get(&indexes->copy, path))) {
        STRLIST_ADD(&worktree->conflicts, path);
    }
}

/* Finds the index of the newest frozen layer that is on the host's commit. */
static bool read_frozen_index(const struct merge *merge, const struct worktree *worktree,
                              struct buf *bytes, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;

    for (size_t count = git_dir->root->layer_count;
         count-- > MAX(worktree->base->layers, (size_t)1);) {
        AUTO_LAYERED struct layered own = layered_open_oldest(git_dir->root, count, git_dir->path);
        AUTO_LAYERED struct layered common =
            layered_open_oldest(git_dir->root, count, merge->common->path);
        AUTO_GIT_STATE struct git_state head = {0};
        AUTO_GIT_STATE struct git_state refs = {0};
        if (!layered_find(&own, "index").is_own)
            break;
        TRY(git_state_read_copy_refs(&head, &own, worktree->base, err) &&
            git_state_read_copy_refs(&refs, &common, merge->worktrees[0]->base, err));
        if (git_value_equal(git_state_commit(&head, &refs), merge_host_commit(merge, worktree)))
            return layered_read(&own, "index", GIT_FILE_MAX, bytes, err);
    }
    return true;
}

/* The counterpart of git_state_catch_up for the entries of the index. */
static void catch_up_index(struct index_versions *indexes)
{
    AUTO_GIT_INDEX struct git_index changes = {0};

    git_index_subtract(&indexes->base, &indexes->frozen, &changes);
    for (size_t i = 0; i < changes.paths.count; i++) {
        const char *path = changes.paths.items[i], *entries = git_index_get(&changes, path);
        if (!git_entries_match(entries, git_index_get(&indexes->host, path)))
            continue;
        if (entries[0])
            git_index_set(&indexes->base, path, entries);
        else
            git_index_remove(&indexes->base, path);
    }
}

bool merge_index(struct merge *merge, struct worktree *worktree, struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const struct repository *scratch = &merge->quarantine->untrusted;
    const char *commit = merge_host_commit(merge, worktree);
    struct span base = buf_span(&worktree->base->files[GIT_INDEX]);
    struct span host = buf_span(&worktree->host.files[GIT_INDEX]);
    AUTO_LAYERED struct layered copy_directory = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered host_directory = layered_open_host(git_dir->root, git_dir->path);
    AUTO(indexes_free) struct index_versions indexes = {0};
    AUTO_BUF struct buf frozen = {0};
    bool is_host_same = span_equal(base, host);
    bool will_move = merge_agent_moved(merge, worktree) &&
                     !git_value_equal(merge_copy_commit(merge, worktree), commit);

    /* A deleted index is no reason to unstage everything. */
    if (!buf_len(&worktree->copy.files[GIT_INDEX]) ||
        (span_equal(base, buf_span(&worktree->copy.files[GIT_INDEX])) &&
         (is_host_same || !will_move)))
        return true;
    indexes.has_patterns = layered_find_path(&copy_directory, "info/sparse-checkout").type;
    indexes.is_sparse = indexes.has_patterns && is_sparse(merge, worktree);
    TRY(git_index_read(&indexes.base, scratch, base, &copy_directory, &host_directory, err) &&
        git_index_read(&indexes.copy, scratch, buf_span(&worktree->copy.files[GIT_INDEX]),
                       &copy_directory, &host_directory, err));
    TRY(is_host_same || read_frozen_index(merge, worktree, &frozen, err));
    git_index_subtract(&indexes.base, &indexes.copy, &indexes.changes);
    if (!is_host_same && (will_move || indexes.changes.paths.count || buf_len(&frozen))) {
        TRY(git_index_read(&indexes.host, scratch, host, &copy_directory, &host_directory, err) &&
            git_index_read(&indexes.frozen, scratch, buf_span(&frozen), &copy_directory,
                           &host_directory, err) &&
            (!commit ||
             git_index_read_commit(&indexes.committed, &merge->quarantine->verified, commit, err)));
        if (buf_len(&frozen))
            catch_up_index(&indexes);
        /* If HEAD moves, entries that only mirror the old commit must follow it to the new one. */
        git_index_free(&indexes.changes);
        git_index_subtract(will_move ? &indexes.host : &indexes.base, &indexes.copy,
                           &indexes.changes);
    }
    const struct git_index *now = is_host_same ? &indexes.base : &indexes.host;
    TRY(leave_out_protected(merge, worktree, &indexes, now, err));
    for (size_t i = 0; i < indexes.changes.paths.count; i++)
        merge_entry(merge, worktree, &indexes, now, indexes.changes.paths.items[i]);
    /* The new base lacks the held entries, so that `apply --guarded` still finds them. */
    git_index_free(&indexes.copy);
    return !worktree->held.paths.count ||
           (git_index_read(&indexes.copy, scratch, buf_span(&worktree->copy.files[GIT_INDEX]),
                           &copy_directory, &host_directory, err) &&
            git_index_rewrite(scratch, &worktree->held, &worktree->next_base[GIT_INDEX], err));
}

bool merge_check_committed(const struct merge *merge, const struct worktree *worktree,
                           struct error *err)
{
    const char *commit = merge_copy_commit(merge, worktree);
    AUTO_GIT_INDEX struct git_index verified = {0};
    AUTO_GIT_INDEX struct git_index differences = {0};

    if (!worktree->committed.paths.count)
        return true;
    TRY(git_index_read_commit(&verified, &merge->quarantine->verified, commit, err));
    git_index_subtract(&verified, &worktree->committed, &differences);
    return !differences.paths.count ||
           FAIL(err, "a tree of the commit %.*s is forged", SHORT_ID, commit);
}
