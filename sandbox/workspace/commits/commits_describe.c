#include "sandbox/workspace/commits/commits_describe.h"

#include <limits.h>
#include <unistd.h>

#include "common/text.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"

/* How many refs, commits of a ref, and paths are named in a description. */
#define LISTED_MAX 50
/* `diff` shows no larger file. */
#define COMPARED_MAX (16 * MIB)
/* How many commits of a new repository are searched for guarded files: a clone may be huge. */
#define SEARCHED_MAX 10000
#define LEFT_OUT "the agent's unfinished merge or rebase is left out"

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
    AUTO_STRLIST struct strlist tips = {0};
    AUTO_FREE char *limit = mem_format("--max-count=%d", LISTED_MAX + 1);
    AUTO_BUF struct buf log = {0};

    STRLIST_ADD(&tips, tip);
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

static void describe_set(struct merge *merge, const struct ref_change *ref, const char *name)
{
    struct commits *commits = merge->commits;

    if (!ref->copy)
        commits_log(commits, merge->common, "%s is deleted (it was %.*s)", name, SHORT_ID,
                    ref->host);
    else if (!ref->host)
        commits_log(commits, merge->common, "%s is new, at %.*s", name, SHORT_ID, ref->copy);
    else if (git_has_prefix(ref->name, "refs/heads/") &&
             git_is_ancestor(&merge->quarantine->verified, ref->host, ref->copy))
        commits_log(commits, merge->common, "%s advances to %.*s", name, SHORT_ID, ref->copy);
    else
        commits_log(commits, merge->common, "%s is rewritten to %.*s (it was %.*s)", name, SHORT_ID,
                    ref->copy, SHORT_ID, ref->host);
}

static bool describe_refs(struct merge *merge, struct error *err)
{
    struct commits *commits = merge->commits;
    size_t listed = 0, unlisted = 0, remote = 0;

    for (size_t i = 0; i < merge->ref_count; i++) {
        const struct ref_change *ref = &merge->refs[i];
        AUTO_FREE char *name = describe_name(ref->name);
        if (ref->action == ACTION_SET) {
            /* A clone brings thousands of tags. A ref that the user already had is always named. */
            bool is_remote = git_has_prefix(ref->name, "refs/remotes/");
            if (is_remote || (!ref->host && listed >= LISTED_MAX)) {
                ++*(is_remote ? &remote : &unlisted);
                continue;
            }
            describe_set(merge, ref, name);
        } else if (ref->action == ACTION_WAIT) {
            commits_log(commits, merge->common, "%s %s, so the agent's version waits in %s", name,
                        ref->reason, ref->waiting);
        } else if (ref->action == ACTION_KEEP) {
            commits_log(commits, merge->common, "%s %s, so it is not deleted", name, ref->reason);
        } else if (ref->action == ACTION_GUARDED) {
            commits_log(commits, merge->common, "%s needs --guarded", name);
        }
        if (ref->action != ACTION_NONE && listed++ < LISTED_MAX && ref->copy &&
            git_has_prefix(ref->name, "refs/heads/"))
            TRY(list_commits(merge, ref->copy, err));
    }
    if (unlisted)
        commits_log(commits, merge->common, "%zu more refs are new", unlisted);
    if (remote)
        commits_log(commits, merge->common, "remote-tracking refs change: %zu", remote);
    return true;
}

/* The ref that has the copy's commit after the apply, or NULL. */
static const char *holding_ref(const struct merge *merge, const struct worktree *worktree)
{
    const char *branch = git_ref_target(git_state_head(&worktree->copy));

    for (size_t i = 0; i < merge->ref_count; i++) {
        if (merge->refs[i].waiting && git_value_equal(merge->refs[i].name, branch))
            return merge->refs[i].waiting;
    }
    return branch ?: worktree->waiting;
}

/* Whether git can merge the two commits without merging the contents of any file. */
static bool merges_by_path(const struct merge *merge, const char *ours, const char *theirs)
{
    const struct repository *scratch = &merge->quarantine->verified;
    AUTO_BUF struct buf bases = {0};
    AUTO_BUF struct buf unmerged = {0};

    REQUIRE(ours && GIT_QUERY(scratch, &bases, "merge-base", ours, theirs));
    struct span lines = buf_span(&bases);
    AUTO_FREE char *base = span_dup(span_take_until(&lines, '\n'));
    return GIT_QUERY(scratch, NULL, "read-tree", "--empty") &&
           GIT_QUERY(scratch, NULL, "read-tree", "-im", "--aggressive", base, ours, theirs) &&
           GIT_QUERY(scratch, &unmerged, "ls-files", "--unmerged") && !buf_len(&unmerged);
}

/* The PATH that selects the repository's commits and no file, as the user would type it. */
static char *format_git_path(const struct merge *merge)
{
    const struct git_dir *common = merge->common;
    const char *top = common->root->is_git_dir ? merge->commits->copy->roots[0].host : common->top;
    AUTO_FREE char *path = top ? path_join(top, ".git") : mem_strdup(common->path);
    char here[PATH_MAX];
    const char *shown = getcwd(here, sizeof here) ? path_below(here, path) : path;

    return mem_strdup(shown[0] != '-' && path_is_plain(shown) ? shown : "DIRECTORY/.git");
}

static void describe_next_command(struct merge *merge, const struct worktree *worktree)
{
    struct commits *commits = merge->commits;
    const struct git_dir *git_dir = worktree->git_dir;
    const char *ref = holding_ref(merge, worktree), *commit = merge_copy_commit(merge, worktree);

    /* The agent chose the branch's name, and the user pastes the line into a shell. */
    if (!ref || !path_is_plain(ref))
        ref = commit;
    if (!git_dir->top || !commits_is_selected(commits, git_dir->top)) {
        commits_log(commits, git_dir,
                    "HEAD stays; to merge the agent's commits after the apply: git merge %s", ref);
        return;
    }
    commits_log(commits, git_dir,
                "HEAD and the index stay, so the agent's files arrive as uncommitted changes");
    /*
     * A plain `git merge` refuses to overwrite the applied files, and a stash would also remove
     * both sides' uncommitted work. So the command that we print merges in the index alone.
     */
    if (merges_by_path(merge, merge_host_commit(merge, worktree), commit))
        commits_log(
            commits, git_dir,
            "to merge its commits after the apply: git merge -s ours --no-commit --no-ff %s && "
            "git read-tree -im --aggressive $(git merge-base HEAD MERGE_HEAD) HEAD MERGE_HEAD "
            "&& git commit --no-edit",
            ref);
    AUTO_FREE char *path = format_git_path(merge);
    commits_log(commits, git_dir,
                "to take only its commits, for `git merge` or `git switch`, run this instead (or "
                "after an undo): postern workspace apply %s %s",
                commits->copy->name, path);
}

static bool describe_staying_head(struct merge *merge, const struct worktree *worktree,
                                  struct error *err)
{
    const struct git_dir *git_dir = worktree->git_dir;

    if (git_dir->outcome == OUTCOME_DELETED || !git_state_head(&worktree->copy))
        return true;
    if (git_dir->is_operation_guarded && !merge->commits->options.takes_guarded) {
        commits_log(merge->commits, git_dir,
                    "the unfinished operation would run a command, apply a patch or stash, or move "
                    "other branches, and needs --guarded");
    } else if (worktree->copy.is_busy && worktree->is_in_copy && !worktree->base->is_busy) {
        commits_log(merge->commits, git_dir, LEFT_OUT);
    }
    if (worktree->is_ahead && worktree->is_in_copy)
        describe_next_command(merge, worktree);
    if (!worktree->waiting)
        return true;
    commits_log(merge->commits, git_dir, "the agent's detached HEAD waits in %s",
                worktree->waiting);
    return list_commits(merge, merge_copy_commit(merge, worktree), err);
}

static bool describe_head(struct merge *merge, const struct worktree *worktree, struct error *err)
{
    struct commits *commits = merge->commits;
    const struct git_dir *git_dir = worktree->git_dir;
    const char *after = git_state_head(worktree_final_state(worktree)),
               *branch = git_ref_target(after);
    size_t staged = worktree->staged.paths.count;

    if (!git_dir->follows)
        return describe_staying_head(merge, worktree, err);
    if (!git_value_equal(git_state_head(&worktree->host), after)) {
        AUTO_FREE char *name = branch ? describe_name(branch) : NULL;
        if (name)
            commits_log(commits, git_dir, "HEAD is on %s", name);
        else
            commits_log(commits, git_dir, "HEAD is detached at %.*s", SHORT_ID, after);
        TRY(branch || list_commits(merge, after, err));
    }
    if (worktree->copy.is_busy && !worktree->host.is_busy)
        commits_log(commits, git_dir, "%s",
                    git_dir->takes_operation
                        ? "a merge, rebase or the like is unfinished; see `git status`"
                        : LEFT_OUT);
    for (size_t i = 0; i < MIN(worktree->hidden.count, (size_t)LISTED_MAX); i++)
        commits_log(commits, git_dir, "%s is hidden, so it is not added to the index",
                    worktree->hidden.items[i]);
    for (size_t i = 0; i < worktree->held.paths.count; i++)
        commits_log(commits, git_dir, "what is staged for %s needs --guarded",
                    worktree->held.paths.items[i]);
    if (staged && !merge_agent_moved(merge, worktree))
        commits_log(commits, git_dir, "paths that change in the index: %zu", staged);
    return true;
}

static void describe_held(struct commits *commits, const struct git_dir *git_dir, const char *name,
                          const struct strlist *keys, struct span changed)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    struct error ignored;
    bool is_parsed = git_config_parse(&config, changed, &ignored);
    const char *verdict = commits->options.takes_guarded ? "guarded" : "needs --guarded";

    for (size_t i = 0; i < keys->count; i++) {
        bool is_set = false;
        for (size_t j = 0; is_parsed && j < config.count; j++) {
            if (strcmp(config.items[j].key, keys->items[i]) != 0)
                continue;
            /* Print the whole value for the user to judge. It has none of their secrets. */
            commits_log(commits, git_dir, "%s (%s): %s = %s", name, verdict, keys->items[i],
                        config.items[j].value ?: "true");
            is_set = true;
        }
        if (!is_set)
            commits_log(commits, git_dir, "%s (%s): %s is removed", name, verdict, keys->items[i]);
    }
}

void merge_describe_config(struct commits *commits, const struct worktree *worktree,
                           enum git_file file)
{
    const struct git_dir *git_dir = worktree->git_dir;
    const struct config_merge *merge = &worktree->configs[file];
    const char *name = git_file_names[file];

    for (size_t i = 0; git_dir->outcome != OUTCOME_CREATED && i < merge->merged_keys.count; i++)
        commits_log(commits, git_dir, "%s: %s", name, merge->merged_keys.items[i]);
    for (size_t i = 0; git_dir->outcome == OUTCOME_CREATED && i < merge->notices.count; i++)
        commits_log(commits, git_dir, "%s: the agent set %s", name, merge->notices.items[i]);
    describe_held(commits, git_dir, name, &merge->held_keys, buf_span(&worktree->copy.files[file]));
}

static bool count_commits(struct merge *merge, const struct strlist *tips, uint64_t *number,
                          struct error *err)
{
    AUTO_BUF struct buf count = {0};

    TRY(quarantine_walk(merge->quarantine, tips, GIT_LIST("rev-list", "--count"), &count, err));
    struct span digits = buf_span(&count);
    if (!span_to_number(span_take_until(&digits, '\n'), SIZE_MAX, number))
        *number = 0;
    return true;
}

static bool add_commits_to_summary(struct merge *merge, struct error *err)
{
    AUTO_STRLIST struct strlist tips = {0};
    uint64_t number = 0;

    for (size_t i = 0; i < merge->wanted.commits.count; i++) {
        if (!strlist_has(&merge->new_stashes, merge->wanted.commits.items[i]))
            STRLIST_ADD(&tips, merge->wanted.commits.items[i]);
    }
    TRY(count_commits(merge, &tips, &number, err));
    merge->commits->summary.commits += number;
    return true;
}

static bool is_protected(const struct merge *merge, const char *path, bool is_link)
{
    bool is_written = false;

    for (size_t i = 0; i < merge->worktree_count; i++) {
        const char *top = merge->worktrees[i]->git_dir->top;
        AUTO_FREE char *file = top ? mem_format("%s/%s", top, path) : NULL;
        if (file && commits_protection(merge->commits, file, is_link))
            return true;
        const struct layered_root *root = file ? layered_root_of(merge->commits->copy, file) : NULL;
        if (root && names_is_hidden(path)) {
            AUTO_LAYERED struct layered files = layered_open(root, root->host);
            struct layered_entry entry = layered_find_path(&files, file + strlen(root->host));
            is_written |= entry.is_own && entry.type;
        }
    }
    /* A tracked .env.development is not hidden, and `apply` takes it like any other file. */
    return names_is_guarded(path) || (names_is_hidden(path) && !is_written);
}

/* A line of `git log --raw` has a colon and a mode for each parent, and then the new mode. */
static bool is_link_after(struct span header)
{
    struct span modes = span_skip(header, span_find(header, ':'));

    for (struct span colons = modes; span_take_prefix(&colons, SPAN(":"));)
        span_take_until(&modes, ' ');
    return span_starts_with(modes, SPAN(GIT_MODE_LINK)) ||
           span_starts_with(modes, SPAN(GIT_MODE_SUBMODULE));
}

/* `apply` keeps guarded and hidden files out of the working tree, but a checkout writes them. */
static bool describe_protected_files(struct merge *merge, struct error *err)
{
    AUTO_STRLIST struct strlist tips = {0};
    AUTO_BUF struct buf paths = {0};
    AUTO_FREE char *limit = mem_format("--max-count=%d", SEARCHED_MAX);
    AUTO_PATH_TABLE struct table seen = {0};
    size_t count = 0;

    strlist_add_all(&tips, (const char *const *)merge->wanted.commits.items);
    strlist_add_all(&tips, (const char *const *)merge->wanted.others.items);
    bool is_new = merge->common->outcome == OUTCOME_CREATED;
    uint64_t total = 0;
    TRY(!is_new || count_commits(merge, &tips, &total, err));
    bool is_searched = quarantine_walk(merge->quarantine, &tips,
                                       GIT_LIST("log", "--format=", "--raw", "--no-renames", "-c",
                                                "-z", "--diff-filter=d", is_new ? limit : NULL),
                                       &paths, err);
    /* A partial clone may lack the trees of old commits. */
    TRY(is_searched || is_new);
    if (!is_searched || total > SEARCHED_MAX)
        commits_log(merge->commits, merge->common,
                    "not all of its history was searched for guarded or hidden files");
    for (struct span rest = buf_span(&paths); rest.len;) {
        struct span header = span_take_until(&rest, '\0');
        if (!span_contains(header, ':'))
            continue;
        bool is_link = is_link_after(header);
        AUTO_FREE char *path = span_dup(span_take_until(&rest, '\0'));
        if (!table_get(&seen, span_of(path)) && is_protected(merge, path, is_link) &&
            !table_put(&seen, span_of(path), merge) && count++ < LISTED_MAX)
            commits_log(merge->commits, merge->common,
                        "a new commit has %s, which a checkout would write: review it first", path);
    }
    if (count > LISTED_MAX)
        commits_log(merge->commits, merge->common,
                    "new commits have %zu more guarded or hidden files", count - LISTED_MAX);
    return true;
}

static void add_version(struct commits *commits, const char *top, struct span mode, struct span id,
                        struct span path)
{
    if (span_starts_with(mode, SPAN("100")) || span_equal(mode, SPAN(GIT_MODE_LINK)))
        strlist_take(&commits->versions,
                     mem_format("%.*s %s/%.*s", SPAN_ARGS(id), top, SPAN_ARGS(path)));
}

/* Collects `versions` for commits_describe_unshown, which only the full description needs. */
static void record_versions(struct merge *merge, const struct worktree *worktree)
{
    const char *top = worktree->git_dir->top, *commit = merge_copy_commit(merge, worktree);
    const char *before = git_state_commit(worktree->base, merge->worktrees[0]->base);
    AUTO_BUF struct buf raw = {0};

    if (!top || !worktree->is_in_copy || worktree->git_dir->outcome != OUTCOME_CHANGED)
        return;
    for (size_t i = 0; i < worktree->staged.paths.count; i++) {
        const char *path = worktree->staged.paths.items[i],
                   *entries = git_index_get(&worktree->staged, path);
        struct span rest = span_of(entries);
        if (!span_ends_with(rest, SPAN(" 0\n")) ||
            span_equal(span_take_until(&rest, ' '), SPAN("N")) ||
            git_entries_match(entries, git_index_get(&worktree->unstaged, path)))
            continue;
        struct span mode = span_take_until(&rest, ' ');
        add_version(merge->commits, top, mode, span_take_until(&rest, ' '), span_of(path));
    }
    /* It fails if git has pruned the old commit. */
    if (!before || !commit || git_value_equal(before, commit) ||
        !GIT_QUERY(&merge->quarantine->verified, &raw, "diff-tree", "-r", "-z", before, commit))
        return;
    for (struct span rest = buf_span(&raw); rest.len;) {
        struct span fields[4]; /* the old and new mode, then the old and new id */
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            fields[i] = span_take_until(&rest, ' ');
        span_take_until(&rest, '\0');
        add_version(merge->commits, top, fields[1], fields[3], span_take_until(&rest, '\0'));
    }
}

/* Adds the bytes that git would store for the copy's file or link. */
static bool read_as_blob(const struct layered_root *root, const char *path, struct buf *bytes)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_LAYERED struct layered directory = layered_open(root, parent);
    struct layered_entry entry = layered_find(&directory, basename(path));
    struct error ignored;

    return entry.type == S_IFLNK
               ? tree_read_link(entry.parent, basename(path), bytes)
               : layered_read(&directory, basename(path), COMPARED_MAX, bytes, &ignored);
}

void commits_describe_unshown(const struct commits *commits, struct buf *out)
{
    const char *workspace = commits->copy->roots[0].host;
    AUTO_PATH_TABLE struct table named = {0};

    for (size_t i = 0; i < commits->versions.count; i++) {
        struct span path = span_of(commits->versions.items[i]), id = span_take_until(&path, ' ');
        const struct layered_root *root = layered_root_of(commits->copy, path.ptr);
        AUTO_BUF struct buf bytes = {0};
        if (!root || !read_as_blob(root, path.ptr, &bytes) ||
            git_blob_matches(id, buf_span(&bytes)) || table_put(&named, path, out) ||
            named.count > LISTED_MAX)
            continue;
        buf_add_text(out, "git: ");
        text_add_escaped(out, span_of(path_below(workspace, path.ptr)));
        buf_add_text(out, " is committed or staged with other contents than the copy's file has\n");
    }
    if (named.count > LISTED_MAX)
        buf_printf(out, "git: and so are %zu more files\n", named.count - LISTED_MAX);
}

bool merge_describe(struct merge *merge, struct error *err)
{
    struct commits *commits = merge->commits;
    const struct git_dir *common = merge->common;

    if (common->outcome == OUTCOME_REPLACED)
        commits_log(commits, common, "the agent replaced the repository; the host's is kept");
    for (size_t i = 0; i < merge->worktree_count; i++) {
        const struct git_dir *git_dir = merge->worktrees[i]->git_dir;
        if (git_dir->outcome == OUTCOME_CREATED)
            commits_log(commits, git_dir, "a new %s",
                        git_dir == common ? "repository" : "worktree");
        merge_describe_config(commits, merge->worktrees[i], GIT_CONFIG);
        merge_describe_config(commits, merge->worktrees[i], GIT_WORKTREE_CONFIG);
    }
    if (merge->lfs_objects)
        commits_log(commits, common, "new LFS objects: %zu", merge->lfs_objects);
    TRY(describe_refs(merge, err));
    if (merge->new_stashes.count || merge->dropped_stashes)
        commits_log(commits, common, "the stash gains %zu and loses %zu", merge->new_stashes.count,
                    merge->dropped_stashes);
    for (size_t i = 0; i < merge->worktree_count; i++) {
        TRY(describe_head(merge, merge->worktrees[i], err));
        record_versions(merge, merge->worktrees[i]);
    }
    return add_commits_to_summary(merge, err) && describe_protected_files(merge, err);
}
