#include "sandbox/workspace/commits/commits_record.h"

#include "common/log.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/workspace/commits/commits.h"

#define NESTING_MAX 32

/*
 * Brings the user's git work into a resumed copy. HEAD, its branch and the index either all follow
 * the host or all stay: with a new HEAD and an old index or file, the agent's next commit would
 * revert the user's commit (P8). As with `git pull --ff-only`, they stay if the agent has commits
 * that the host lacks, or has changed a path that the user's commits change.
 */

struct resumed_git_dir {
    const struct git_dir *git_dir;
    struct resumed_git_dir *common;
    struct git_state *base, no_record, copy;
    struct git_state *next; /* the host's state, which becomes the new record */
    struct table staying;   /* the names of the refs that do not follow the host */
    bool is_replaced, is_index_staying;
    struct buf index; /* the new bytes of the copy's own index */
};

/* False too if the host lacks either commit. */
static bool is_ancestor(const struct resumed_git_dir *resumed, const char *ancestor,
                        const char *commit)
{
    char *path = resumed->common->git_dir->path;
    return git_is_ancestor(&(struct repository){NULL, path, path}, ancestor, commit);
}

/* Whether the copy's value of the ref, or of a detached HEAD, has commits that the host lacks. */
static bool is_unapplied(const struct resumed_git_dir *resumed, const char *name)
{
    const char *base = git_state_get(resumed->base, name),
               *copy = git_state_get(&resumed->copy, name);
    const char *host = git_state_get(resumed->next, name);
    const struct git_ref *ref;

    REQUIRE(!git_value_equal(copy, host));
    if (!git_value_equal(copy, base))
        return git_value_equal(host, base) || !is_ancestor(resumed, copy, host) ||
               is_ancestor(resumed, copy, base);
    /* An apply may have left the commit under refs/postern/ without merging it. */
    REQUIRE(!git_has_prefix(name, "refs/remotes/"));
    for (struct table_cursor at = {0};
         copy && (ref = table_next(&resumed->common->next->refs, &at));) {
        if (path_is_within(ref->name, WAITING) && git_value_equal(ref->value, copy))
            return !is_ancestor(resumed, copy, host);
    }
    return false;
}

static bool has_unapplied_commits(const struct resumed_git_dir *resumed)
{
    const char *branch = git_ref_target(git_state_head(&resumed->copy));
    return is_unapplied(resumed, "HEAD") || (branch && is_unapplied(resumed->common, branch));
}

/* Whether the next run shows a version of the file that is the agent's and not the host's. */
static bool has_unapplied_file(const struct layered_copy *copy, const char *path)
{
    const struct layered_root *root = layered_root_of(copy, path);
    REQUIRE(root);
    char *layers[] = {root->layers[0], root->unapplied};
    struct layered_root mounted = {root->host, layers, COUNT_OF(layers)};
    return layered_differs(root->unapplied ? &mounted : root, path);
}

/* Puts the agent's staged changes on top of the host's index. It fails if both changed a path. */
static bool rebase_index(const struct layered_copy *layers, struct resumed_git_dir *resumed,
                         struct error *err)
{
    const struct git_dir *git_dir = resumed->git_dir;
    const struct git_state *states[] = {resumed->base, &resumed->copy, resumed->next};
    AUTO_LAYERED struct layered own = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered hosts = layered_open_host(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered common = layered_open(git_dir->root, git_dir->common->path);
    AUTO_QUARANTINE struct quarantine quarantine = {0};
    AUTO_GIT_INDEX struct git_index base = {0};
    AUTO_GIT_INDEX struct git_index copy = {0};
    AUTO_GIT_INDEX struct git_index host = {0};
    AUTO_GIT_INDEX struct git_index users = {0};
    AUTO_GIT_INDEX struct git_index staged = {0};
    struct git_index *indexes[] = {&base, &copy, &host};
    const struct repository *scratch = &quarantine.untrusted;

    TRY(quarantine_open(&quarantine, layers->record, git_dir->common->path, &common,
                        resumed->common->next, resumed->common->next, err));
    /* The scratch repository keeps the index that is read last, which must be the host's. */
    for (size_t i = 0; i < COUNT_OF(indexes); i++)
        TRY(git_index_read(indexes[i], scratch, buf_span(&states[i]->files[GIT_INDEX]), &own,
                           &hosts, err));
    git_index_subtract(&base, &host, &users);
    for (size_t i = 0; i < users.paths.count; i++) {
        const char *name = users.paths.items[i], *now = git_index_get(&host, name);
        const char *before = git_index_get(&base, name), *agents = git_index_get(&copy, name);
        if (git_entries_match(now, before) || git_entries_match(now, agents))
            continue;
        AUTO_FREE char *path = git_dir->top ? path_join(git_dir->top, name) : NULL;
        if (!git_entries_match(agents, before) || (path && has_unapplied_file(layers, path)))
            return FAIL(err, "the user and the agent have both changed %s", name);
    }
    if (!layered_find(&own, "index").is_own)
        return true;
    git_index_subtract(&base, &copy, &staged);
    return git_index_rewrite(scratch, &staged, &resumed->index, err);
}

static bool is_untouched(const struct layered_copy *copy, const char *path)
{
    const struct layered_root *root = path ? layered_root_of(copy, path) : NULL;
    AUTO_LAYERED struct layered directory = root ? layered_open(root, path) : (struct layered){0};
    return !directory.own_count && !directory.hides_host;
}

static bool can_follow(const struct layered_copy *copy, struct resumed_git_dir *resumed)
{
    struct error ignored;

    REQUIRE(!has_unapplied_commits(resumed));
    /* The agent is in a merge or rebase of its own. */
    REQUIRE(!resumed->copy.is_busy || resumed->base->is_busy || resumed->next->is_busy);
    /* An index that the agent damaged must not stop its next run. */
    return span_equal(buf_span(&resumed->base->files[GIT_INDEX]),
                      buf_span(&resumed->next->files[GIT_INDEX])) ||
           (is_untouched(copy, resumed->git_dir->top) &&
            is_untouched(copy, resumed->git_dir->path)) ||
           rebase_index(copy, resumed, &ignored);
}

static void decide_worktree(struct commits *commits, struct resumed_git_dir *resumed)
{
    struct resumed_git_dir *common = resumed->common;
    const char *branch = git_ref_target(git_state_head(&resumed->copy));
    const char *now = git_state_commit(resumed->next, common->next);

    if (!resumed->is_replaced && can_follow(commits->copy, resumed))
        return;
    resumed->is_index_staying = true;
    table_put(&resumed->staying, SPAN("HEAD"), resumed);
    if (branch)
        table_put(&common->staying, span_of(branch), resumed);
    if (!resumed->is_replaced &&
        !git_value_equal(now, git_state_commit(resumed->base, common->base)) &&
        !git_value_equal(now, git_state_commit(&resumed->copy, &common->copy)))
        log_line("git in the copy of %s does not have your latest commits, because %s; their files "
                 "show there as uncommitted changes",
                 resumed->git_dir->top ?: resumed->git_dir->path,
                 has_unapplied_commits(resumed)
                     ? "the agent has commits that you have not applied or merged"
                 : resumed->copy.is_busy
                     ? "a merge or rebase is unfinished there"
                     : "the copy has its own version of a file that you changed");
}

static bool write_file(const struct resumed_git_dir *resumed, const char *name, struct span text,
                       struct error *err)
{
    AUTO_FREE char *path = path_join(resumed->git_dir->path, name);
    return layered_write(resumed->git_dir->root, path, text, err);
}

/* Adds each ref that would differ from `wanted`, with the layers on top of the new record. */
static bool find_stale_refs(const struct resumed_git_dir *resumed, const struct git_state *wanted,
                            struct strlist *stale, struct error *err)
{
    AUTO_LAYERED struct layered directory =
        layered_open(resumed->git_dir->root, resumed->git_dir->path);
    AUTO_GIT_STATE struct git_state shown = {0};

    TRY(git_state_read_copy_refs(&shown, &directory, resumed->next, err));
    git_state_differences(&shown, wanted, stale);
    return true;
}

static bool write_refs(const struct resumed_git_dir *resumed, const struct git_state *wanted,
                       struct error *err)
{
    AUTO_LAYERED struct layered directory =
        layered_open(resumed->git_dir->root, resumed->git_dir->path);
    AUTO_STRLIST struct strlist stale = {0};
    AUTO_BUF struct buf packed = {0};

    TRY(find_stale_refs(resumed, wanted, &stale, err));
    if (stale.count)
        resumed->next->layers = resumed->git_dir->root->layer_count;
    if (stale.count && layered_find(&directory, "packed-refs").is_own) {
        git_state_format_packed(wanted, true, &packed);
        strlist_free(&stale);
        TRY(write_file(resumed, "packed-refs", buf_span(&packed), err) &&
            find_stale_refs(resumed, wanted, &stale, err));
    }
    for (size_t i = 0; i < stale.count; i++) {
        const char *value = git_state_get(wanted, stale.items[i]);
        AUTO_FREE char *line = value ? mem_format("%s\n", value) : NULL;
        TRY(write_file(resumed, stale.items[i], span_of(line), err));
    }
    return true;
}

static bool resume_refs(struct resumed_git_dir *resumed, struct error *err)
{
    AUTO_GIT_STATE struct git_state wanted = {0};
    AUTO_GIT_STATE struct git_state known = {0};
    AUTO_STRLIST struct strlist names = {0};
    AUTO_PATH_TABLE struct table directories = {0};

    git_state_names(resumed->base, &resumed->copy, &names);
    STRLIST_ADD(&names, "HEAD");
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *value = git_state_get(&resumed->copy, name);
        if (is_unapplied(resumed, name))
            table_put(&resumed->staying, span_of(name), resumed);
        git_state_set(&known, name, NULL);
        if (value && table_get(&resumed->staying, span_of(name))) {
            git_state_set(&wanted, name, value);
            git_ref_add_directories(&directories, name);
        }
    }
    strlist_free(&names);
    git_state_names(&known, resumed->next, &names);
    STRLIST_ADD(&names, "HEAD");
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *host = git_state_get(resumed->next, name);
        if (!resumed->is_replaced && !table_get(&resumed->staying, span_of(name)) &&
            !git_ref_collides(&wanted, &directories, name))
            git_state_set(&wanted, name, host);
        else if (!git_value_equal(host, git_state_get(&resumed->copy, name)))
            git_state_copy_ref(resumed->next, resumed->base, name);
    }
    return resumed->is_replaced || write_refs(resumed, &wanted, err);
}

static void keep_file(struct resumed_git_dir *resumed, enum git_file file)
{
    buf_clear(&resumed->next->files[file]);
    buf_add(&resumed->next->files[file], buf_span(&resumed->base->files[file]));
}

static bool resume_files(struct resumed_git_dir *resumed, struct error *err)
{
    AUTO_LAYERED struct layered directory =
        layered_open(resumed->git_dir->root, resumed->git_dir->path);

    for (size_t i = GIT_INDEX + 1; i < GIT_FILE_COUNT; i++) {
        struct span copy = buf_span(&resumed->copy.files[i]),
                    host = buf_span(&resumed->next->files[i]);
        if (!layered_find_path(&directory, git_file_names[i]).is_own || span_equal(copy, host))
            continue;
        if (resumed->is_replaced || !span_equal(copy, buf_span(&resumed->base->files[i])))
            keep_file(resumed, i);
        else
            TRY(write_file(resumed, git_file_names[i], host, err));
    }
    if (resumed->is_index_staying) {
        keep_file(resumed, GIT_INDEX);
        resumed->next->is_busy = resumed->base->is_busy;
        return true;
    }
    /* The user has finished the merge or rebase that an apply brought. */
    bool is_finished = resumed->base->is_busy && !resumed->next->is_busy;
    for (const char *const *name = git_operation_names; is_finished && *name; name++)
        TRY(write_file(resumed, *name, SPAN(""), err));
    TRY(!is_finished || write_file(resumed, "MERGE_MSG", SPAN(""), err));
    return !buf_len(&resumed->index) ||
           write_file(resumed, "index", buf_span(&resumed->index), err);
}

/* The agent's `git gc` removes object directories, which hides the user's new objects in them. */
static bool show_objects(const struct git_dir *git_dir, struct error *err)
{
    AUTO_FREE char *top = path_join(git_dir->path, "objects");
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, top);
    AUTO_LAYERED struct layered host = layered_open_host(git_dir->root, top);
    AUTO_STRLIST struct strlist names = {0};

    TRY(!(copy.own_count || copy.hides_host) || layered_list(&host, false, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_LAYERED struct layered own = layered_descend(&copy, names.items[i]);
        AUTO_LAYERED struct layered hosts = layered_descend(&host, names.items[i]);
        AUTO_STRLIST struct strlist files = {0};
        if (own.hides_host && strcmp(names.items[i], "info") != 0)
            TRY(layered_list(&hosts, false, &files, err));
        for (size_t j = 0; j < files.count; j++) {
            AUTO_FREE char *path = mem_format("%s/%s/%s", top, names.items[i], files.items[j]);
            if (!layered_find(&own, files.items[j]).type &&
                layered_find(&hosts, files.items[j]).type == S_IFREG)
                TRY(layered_copy_up(git_dir->root, path, err));
        }
    }
    return true;
}

static bool has_new_refs(const struct resumed_git_dir *resumed)
{
    const struct git_ref *ref;
    for (struct table_cursor at = {0}; (ref = table_next(&resumed->next->refs, &at));) {
        if (!git_value_equal(ref->value, git_state_get(&resumed->copy, ref->name)))
            return true;
    }
    return false;
}

static bool read_sides(struct resumed_git_dir *resumed, struct commits *commits, struct error *err)
{
    const struct git_dir *git_dir = resumed->git_dir;
    AUTO_LAYERED struct layered directory = layered_open(git_dir->root, git_dir->path);

    resumed->base = table_get(&commits->record, span_of(git_dir->path)) ?: &resumed->no_record;
    resumed->next->layers = resumed->base->layers;
    resumed->next->is_from_copy =
        directory.hides_host && (resumed->base->is_from_copy || !git_state_head(resumed->base));
    resumed->is_replaced = !layered_find(&directory, "HEAD").type ||
                           (directory.hides_host && !resumed->next->is_from_copy);
    return (resumed->is_replaced ||
            git_state_catch_up(resumed->base, resumed->next, git_dir->root, git_dir->path, err)) &&
           git_state_read_copy(&resumed->copy, &directory, resumed->base, err);
}

/* Removes from the copy each repository that an apply created and the user then removed. */
static bool remove_discarded(struct commits *commits, const struct table *states, struct error *err)
{
    const struct git_state *old;

    for (struct table_cursor at = {0}; (old = table_next(&commits->record, &at));) {
        const char *tail = "";
        const struct git_dir *git_dir = table_get(states, span_of(old->path))
                                            ? NULL
                                            : commits_locate(commits, old->path, &tail);
        if (git_dir && !tail[0] && git_dir_is_discarded(commits, git_dir))
            TRY(layered_write(git_dir->root, git_dir->path, SPAN(""), err));
    }
    return true;
}

static void resumed_delete(void *pointer)
{
    struct resumed_git_dir *resumed = pointer;
    git_state_free(&resumed->no_record);
    git_state_free(&resumed->copy);
    table_free(&resumed->staying, NULL);
    buf_free(&resumed->index);
    mem_free(resumed);
}

static void free_all(struct table *all)
{
    table_free(all, resumed_delete);
}

/* `states` is the host's state. Each part that cannot follow it gets its recorded value back. */
static bool commits_resume(struct commits *commits, struct table *states, struct error *err)
{
    AUTO(free_all) struct table all = {0}; /* struct resumed_git_dir by path */
    struct git_state *state;
    struct resumed_git_dir *resumed;
    bool is_new = !commits->record.count;

    for (size_t i = 0; i < commits->copy->root_count; i++)
        is_new &= commits->copy->roots[i].layer_count == 1 &&
                  tree_is_empty(AT_FDCWD, commits->copy->roots[i].layers[0]);
    for (struct table_cursor at = {0}; !is_new && (state = table_next(states, &at));) {
        const char *tail;
        commits_locate(commits, state->path, &tail);
    }
    /* A linked worktree comes after its common directory. */
    for (size_t i = 0; i < commits->git_dir_count; i++) {
        const struct git_dir *git_dir = commits->git_dirs[i];
        struct resumed_git_dir *common = table_get(&all, span_of(git_dir->common->path));
        state = table_get(states, span_of(git_dir->path));
        if (!state || (!common && git_dir->common != git_dir))
            continue;
        resumed = NEW(struct resumed_git_dir);
        *resumed = (struct resumed_git_dir){git_dir, common ?: resumed, .next = state};
        table_put(&all, span_of(git_dir->path), resumed);
        TRY(read_sides(resumed, commits, err));
    }
    for (struct table_cursor at = {0}; (resumed = table_next(&all, &at));)
        decide_worktree(commits, resumed);
    for (struct table_cursor at = {0}; (resumed = table_next(&all, &at));) {
        if (!resumed->is_replaced && has_new_refs(resumed))
            TRY(show_objects(resumed->git_dir, err));
        TRY(resume_files(resumed, err) && resume_refs(resumed, err));
    }
    return remove_discarded(commits, states, err);
}

struct state_recorder {
    struct commits *commits; /* its `record` is that of the last run or apply */
    struct table states;
};

static bool record_one(struct state_recorder *recorder, const struct layered_root *root,
                       const char *path, const struct layered *host, struct error *err)
{
    struct git_state *state = git_record_get(&recorder->states, span_of(path));

    state->layers = root->layer_count;
    TRY(git_state_read(state, host, err));
    /* P1: record the configs as the agent sees them, which keeps the user's tokens out. */
    for (size_t i = GIT_CONFIG; i <= GIT_WORKTREE_CONFIG; i++) {
        struct buf given = {0};
        git_config_sanitize_or_drop(buf_span(&state->files[i]), &given);
        buf_free(&state->files[i]);
        state->files[i] = given;
    }
    return true;
}

/* `path` is a git directory, or one above the git directories of submodules. */
/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it. */
static bool record_tree(struct state_recorder *recorder, const char *path, int depth,
                        struct error *err)
{
    const struct layered_root *root = layered_root_of(recorder->commits->copy, path);
    if (!root || depth > NESTING_MAX || table_get(&recorder->states, span_of(path)))
        return true;
    AUTO_LAYERED struct layered host = layered_open_host(root, path);
    bool is_git_dir = layered_find(&host, "HEAD").type == S_IFREG;
    const char *const *parts = is_git_dir ? GIT_LIST("modules", "worktrees") : GIT_LIST(".");

    /* The agent cannot read a directory that the user cannot, so it changes nothing there. */
    if (host.failure || (!is_git_dir && !depth))
        return true;
    if (is_git_dir && !record_one(recorder, root, path, &host, err))
        return FAIL_WITHIN(err, "cannot record the state of %s", path);
    for (; *parts; parts++) {
        AUTO_LAYERED struct layered part = layered_descend(&host, *parts);
        AUTO_FREE char *parent = is_git_dir ? path_join(path, *parts) : mem_strdup(path);
        AUTO_STRLIST struct strlist names = {0};
        TRY(layered_list(&part, false, &names, err));
        for (size_t i = 0; i < names.count; i++) {
            AUTO_FREE char *child = path_join(parent, names.items[i]);
            TRY(record_tree(recorder, child, depth + 1, err));
        }
    }
    return true;
}

static void recorder_free(struct state_recorder *recorder)
{
    commits_free(&recorder->commits);
    git_record_free(&recorder->states);
}

bool commits_record(const struct layered_copy *copy, const struct strlist *git_dirs,
                    struct error *err)
{
    AUTO(recorder_free)
    struct state_recorder recorder = {commits_open(copy, &(struct commits_options){0})};
    struct table *old = &recorder.commits->record;

    TRY(git_record_load(old, copy->record, err));
    for (size_t i = 0; i < copy->root_count; i++) {
        if (copy->roots[i].is_git_dir)
            TRY(record_tree(&recorder, copy->roots[i].host, 0, err));
    }
    for (size_t i = 0; i < git_dirs->count; i++)
        TRY(record_tree(&recorder, git_dirs->items[i], 0, err));
    return (!recorder.states.count && !old->count) ||
           (commits_resume(recorder.commits, &recorder.states, err) &&
            git_record_save(&recorder.states, copy->record, err));
}

struct pin_output {
    commits_pin_writer *write;
    void *context;
    const char *git_dir;
};

/* Empty text gives a whiteout. */
static bool pin(const struct pin_output *pinning, const char *name, struct span text,
                struct error *err)
{
    AUTO_FREE char *path = path_join(pinning->git_dir, name);
    return pinning->write(pinning->context, path, text.len ? S_IFREG : S_IFCHR, text, err);
}

static bool pin_ref(const struct pin_output *pinning, const struct git_ref *ref, struct error *err)
{
    AUTO_FREE char *line = mem_format("%s\n", ref->value);
    return pin(pinning, ref->name, span_of(line), err);
}

static bool pin_state(const struct pin_output *pinning, const struct git_state *state,
                      struct error *err)
{
    AUTO_LAYERED struct layered host = layered_open_directory(state->path);
    AUTO_BUF struct buf packed = {0};
    const struct git_ref *ref = table_get(&state->refs, SPAN("HEAD"));

    /* The record lacks refs that are behind a link or in the reftable format, so pin nothing. */
    for (const char *const *name = GIT_LIST("refs", "packed-refs", "index"); *name; name++) {
        if (!ref || !ref->value || layered_find(&host, *name).type == S_IFLNK)
            return true;
    }
    TRY(pin_ref(pinning, ref, err) &&
        pin(pinning, "index", buf_span(&state->files[GIT_INDEX]), err));
    /* A MERGE_HEAD of the user's would turn the agent's next commit into a false merge. */
    for (const char *const *name = git_operation_names; !state->is_busy && *name; name++) {
        if (strcmp(*name, "MERGE_HEAD") == 0 || layered_find(&host, *name).type)
            TRY(pin(pinning, *name, SPAN(""), err));
    }
    if (!layered_find(&host, "refs").type)
        return true;
    for (const char *const *name = GIT_LIST("refs", "refs/heads", "refs/tags"); *name; name++) {
        AUTO_FREE char *path = path_join(state->path, *name);
        TRY(!layered_find_path(&host, *name).type ||
            pinning->write(pinning->context, path, S_IFDIR, SPAN(""), err));
    }
    for (struct table_cursor at = {0}; (ref = table_next(&state->refs, &at));) {
        if (ref->value && ref->is_loose && strcmp(ref->name, "HEAD") != 0)
            TRY(pin_ref(pinning, ref, err));
    }
    git_state_format_packed(state, false, &packed);
    return pin(pinning, "packed-refs", buf_span(&packed), err);
}

bool commits_pin(const char *record, commits_pin_writer *write, void *context, struct error *err)
{
    AUTO(git_record_free) struct table states = {0};
    const struct git_state *state;

    TRY(git_record_load(&states, record, err));
    for (struct table_cursor at = {0}; (state = table_next(&states, &at));)
        TRY(pin_state(&(struct pin_output){write, context, state->path}, state, err));
    return true;
}
