/* Records, before a run, the host's side of each git directory: the base of commits_merge.c. */
#include <fcntl.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/path.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_index.h"

#define NESTING_MAX 32

struct recorder {
    const struct commits_copy *copy;
    struct table old, states;
};

/* One git directory in a copy that has been run before. */
struct resumed {
    const struct commits_root *root;
    const char *path, *common;
    const struct layered *directory, *host_directory;
    const struct git_state *old;
    struct git_state *state; /* the host's, which is turned into the new record */
    struct git_state copy;
};

/* A ref that the copy covers keeps its base, unless both sides agree on it. */
static void keep_refs(struct resumed *resumed)
{
    AUTO_WORDS struct words names = {0};

    git_state_names(resumed->old, resumed->state, &names);
    WORDS_ADD(&names, "HEAD");
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.of[i];
        const struct git_ref *old = table_get(&resumed->old->refs, span_of(name));
        if (!git_value_equal(git_state_get(&resumed->copy, name),
                             git_state_get(resumed->state, name)) &&
            git_ref_is_own(resumed->directory, resumed->old, name))
            git_state_set(resumed->state, name, old ? old->value : NULL)->is_loose =
                old && old->is_loose;
    }
}

static void set_file(struct git_state *state, enum git_file file, const struct buf *bytes)
{
    buf_clear(&state->files[file]);
    buf_add(&state->files[file], buf_span(bytes));
}

/* Whether the overlay will show the host's HEAD and the host's commit on it. */
static bool follows_host(const struct recorder *recorder, const struct resumed *resumed)
{
    const struct git_state *refs = table_get(&recorder->old, span_of(resumed->common));
    const char *branch = git_ref_target(git_state_get(resumed->state, "HEAD"));
    AUTO_LAYERED struct layered common = layered_open(resumed->root, resumed->common);

    return refs && !layered_find(resumed->directory, "HEAD").is_own &&
           !(branch && git_ref_is_own(&common, refs, branch));
}

/* Puts the host's index, with what the agent staged, in the copy's upper layer. */
static bool rebase_index(struct resumed *resumed, const struct repository *scratch,
                         const struct git_index *staged, struct error *err)
{
    AUTO_FREE char *merged = path_join(scratch->git_dir, "index");
    AUTO_BUF struct buf bytes = {0};
    const char *relative = resumed->path + strlen(resumed->root->host);
    AUTO_FREE char *upper = mem_format("%s%s", resumed->root->layers[0], relative);
    AUTO_FREE char *index = path_join(upper, "index");

    /* The directory was reached without a link, in this layer too if the layer has it. */
    TRY(git_index_update(scratch, staged, err) &&
        GIT_RUN(scratch, NULL, err, "update-index", "--no-split-index") &&
        file_read(merged, GIT_FILE_MAX, &bytes, err));
    for (const char *end = relative; end;) {
        end = *end ? strchr(end + 1, '/') : NULL;
        int length = end ? (int)(end - relative) : (int)strlen(relative);
        AUTO_FREE char *host = mem_format("%s%.*s", resumed->root->host, length, relative);
        AUTO_FREE char *own = mem_format("%s%.*s", resumed->root->layers[0], length, relative);
        struct stat status;
        if (stat(host, &status) == 0 && mkdir(own, S_IRWXU) == 0)
            chmod(own, status.st_mode & ALLPERMS);
    }
    return file_replace(index, buf_span(&bytes), 0644, err);
}

/*
 * `git status` alone gives the copy an index of its own. If the user has committed since, the agent
 * would find that commit staged in reverse, and revert it with its next one (P8).
 */
static bool resume_index(const struct recorder *recorder, struct resumed *resumed,
                         struct error *err)
{
    const struct git_state *common = table_get(&recorder->states, span_of(resumed->common));
    const struct buf *texts[] = {&resumed->old->files[GIT_INDEX], &resumed->copy.files[GIT_INDEX],
                                 &resumed->state->files[GIT_INDEX]};
    AUTO_QUARANTINE struct quarantine quarantine = {0};
    AUTO_LAYERED struct layered objects = layered_open(resumed->root, resumed->common);
    AUTO_GIT_INDEX struct git_index base = {0};
    AUTO_GIT_INDEX struct git_index copy = {0};
    AUTO_GIT_INDEX struct git_index host = {0};
    AUTO_GIT_INDEX struct git_index staged = {0};
    struct git_index *indexes[] = {&base, &copy, &host};

    if (span_equal(buf_span(texts[0]), buf_span(texts[2])))
        return true;
    TRY(common && quarantine_open(&quarantine, recorder->copy->record, resumed->common, &objects,
                                  common, common, err));
    /* The host's is read last, and so is the one that the scratch repository keeps. */
    for (size_t i = 0; i < COUNT_OF(indexes); i++)
        TRY(git_index_read(indexes[i], &quarantine.untrusted, buf_span(texts[i]),
                           resumed->directory, resumed->host_directory, err));
    git_index_subtract(&base, &copy, &staged);
    return rebase_index(resumed, &quarantine.untrusted, &staged, err);
}

static bool resume(const struct recorder *recorder, struct resumed *resumed, struct error *err)
{
    const struct git_state *old = resumed->old;
    struct git_state *state = resumed->state;
    struct error ignored;

    TRY(git_state_read_copy(&resumed->copy, resumed->directory, old, err));
    state->is_from_copy =
        resumed->directory->hides_host && (old->is_from_copy || !git_state_get(old, "HEAD"));
    for (size_t i = 0; i < GIT_FILE_COUNT; i++) {
        if (!layered_find_path(resumed->directory, git_file_names[i]).is_own ||
            span_equal(buf_span(&resumed->copy.files[i]), buf_span(&state->files[i])))
            continue;
        /* An index that the agent damaged must not stop its next run. */
        if (i != GIT_INDEX || !follows_host(recorder, resumed) ||
            !resume_index(recorder, resumed, &ignored))
            set_file(state, i, &old->files[i]);
    }
    keep_refs(resumed);
    return true;
}

static bool record_one(struct recorder *recorder, const struct commits_root *root, const char *path,
                       const char *common, const struct layered *host, struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_open(root, path);
    struct git_state *state = git_record_get(&recorder->states, span_of(path));

    TRY(git_state_read(state, host, err));
    /* P1: as the agent gets them, which also keeps the user's tokens out of the record. */
    for (size_t i = GIT_CONFIG; i <= GIT_WORKTREE_CONFIG; i++) {
        AUTO_BUF struct buf given = {0};
        struct error ignored;
        /* The agent gets nothing of a file that cannot be parsed. */
        if (!git_config_sanitize(buf_span(&state->files[i]), &given, &ignored))
            buf_clear(&given);
        set_file(state, i, &given);
    }
    if (!directory.own_count && !directory.hides_host)
        return true;
    static const struct git_state none;
    const struct git_state *old = table_get(&recorder->old, span_of(path));
    struct resumed resumed = {root, path, common, &directory, host, old ?: &none, .state = state};
    bool is_done = resume(recorder, &resumed, err);
    git_state_free(&resumed.copy);
    return is_done;
}

/* `path` is a git directory, or one above the git directories of submodules. */
/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it. */
static bool record_tree(struct recorder *recorder, const char *path, const char *common, int depth,
                        struct error *err)
{
    const struct commits_root *root = layered_root_of(recorder->copy, path);
    if (!root || depth > NESTING_MAX || table_get(&recorder->states, span_of(path)))
        return true;
    AUTO_LAYERED struct layered host = layered_open_host(root, path);
    bool is_git_dir = layered_find(&host, "HEAD").type == S_IFREG;
    const char *const *parts = is_git_dir ? GIT_LIST("modules", "worktrees") : GIT_LIST(".");

    /* The agent cannot read what the user cannot, so it changes nothing there. */
    if (host.failure || (!is_git_dir && !depth))
        return true;
    if (is_git_dir && !record_one(recorder, root, path, common ?: path, &host, err))
        return FAIL_WITHIN(err, "cannot record the state of %s", path);
    for (; *parts; parts++) {
        AUTO_LAYERED struct layered part = layered_descend(&host, *parts);
        AUTO_FREE char *parent = is_git_dir ? path_join(path, *parts) : mem_strdup(path);
        AUTO_WORDS struct words names = {0};
        TRY(layered_list(&part, false, &names, err));
        for (size_t i = 0; i < names.count; i++) {
            AUTO_FREE char *child = path_join(parent, names.of[i]);
            TRY(record_tree(recorder, child, strcmp(*parts, "worktrees") == 0 ? path : NULL,
                            depth + 1, err));
        }
    }
    return true;
}

static void recorder_free(struct recorder *recorder)
{
    git_record_free(&recorder->old);
    git_record_free(&recorder->states);
}

bool commits_record(const struct commits_copy *copy, const struct words *git_dirs,
                    struct error *err)
{
    AUTO(recorder_free) struct recorder recorder = {copy};

    TRY(git_record_load(&recorder.old, copy->record, err));
    for (size_t i = 0; i < copy->root_count; i++) {
        if (copy->roots[i].is_git_dir)
            TRY(record_tree(&recorder, copy->roots[i].host, NULL, 0, err));
    }
    for (size_t i = 0; i < git_dirs->count; i++)
        TRY(record_tree(&recorder, git_dirs->of[i], NULL, 0, err));
    return (!recorder.states.count && !recorder.old.count) ||
           git_record_save(&recorder.states, copy->record, err);
}
