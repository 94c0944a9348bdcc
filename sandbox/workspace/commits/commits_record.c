#include "sandbox/workspace/commits/commits_record.h"

#include "sandbox/git/git_config.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/util/path.h"
#include "sandbox/workspace/commits/commits.h"
#include "sandbox/workspace/commits/commits_resume.h"

#define NESTING_MAX 32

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
    /* P1: as the agent gets them, which also keeps the user's tokens out of the record. */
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

    /* The agent cannot read what the user cannot, so it changes nothing there. */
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

/* A file without text is absent. */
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

    /* The record lacks what is behind a link, or in the reftable format. */
    for (const char *const *name = GIT_LIST("refs", "packed-refs", "index"); *name; name++) {
        if (!ref || !ref->value || layered_find(&host, *name).type == S_IFLNK)
            return true;
    }
    TRY(pin_ref(pinning, ref, err) &&
        pin(pinning, "index", buf_span(&state->files[GIT_INDEX]), err));
    /* With the user's MERGE_HEAD, the agent's commit would pass for a merge and lack its changes.
     */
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
