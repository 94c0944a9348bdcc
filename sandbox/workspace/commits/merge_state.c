#include "sandbox/workspace/commits/merge_state.h"

const char *merge_copy_commit(const struct merge *merge, const struct worktree *worktree)
{
    return git_state_commit(git_state_head(&worktree->copy), &merge->worktrees[0]->copy);
}

const char *merge_host_commit(const struct merge *merge, const struct worktree *worktree)
{
    return git_state_commit(git_state_head(&worktree->host), &merge->worktrees[0]->host);
}

bool merge_has_moved(const struct merge *merge, const struct worktree *worktree,
                     const struct git_state *state, const struct git_state *refs)
{
    const char *before = git_state_head(worktree->base);
    return !git_value_equal(git_state_head(state), before) ||
           !git_value_equal(git_state_commit(git_state_head(state), refs),
                            git_state_commit(before, merge->worktrees[0]->base));
}

bool merge_agent_moved(const struct merge *merge, const struct worktree *worktree)
{
    return merge_has_moved(merge, worktree, &worktree->copy, &merge->worktrees[0]->copy);
}

const char *worktree_final_head(const struct worktree *worktree)
{
    bool is_agents = worktree->git_dir->follows && !git_value_equal(git_state_head(&worktree->copy),
                                                                    git_state_head(worktree->base));
    return git_state_head(is_agents ? &worktree->copy : &worktree->host);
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
        buf_free(&worktree->settled[i]);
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
