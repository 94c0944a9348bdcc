#include "sandbox/workspace/commits/commits.h"

#include <errno.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/util/path.h"
#include "sandbox/workspace/commits/commits_describe.h"
#include "sandbox/workspace/commits/commits_merge.h"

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

bool commits_add(struct commits *commits, const char *path)
{
    return git_dirs_add(commits, path);
}

static void compare_repository(struct commits *commits, struct git_dir *common)
{
    struct commits_summary summary = commits->summary;
    size_t steps = commits->steps.count, brief = buf_len(&commits->brief),
           full = buf_len(&commits->full);
    struct error problem;

    if (common->outcome == OUTCOME_DELETED && common->is_selected &&
        (!common->parent || git_dir_is_kept(common->parent)))
        commits_say(commits, common, "the agent deleted the repository; the host's is kept");
    if (!git_dir_is_kept(common) && common->outcome != OUTCOME_REPLACED)
        return;
    if (commits_merge(commits, common, &problem))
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

struct commits_summary commits_summarize(const struct commits *commits)
{
    return commits->summary;
}

void commits_describe(const struct commits *commits, bool is_brief, struct buf *out)
{
    buf_add(out, buf_span(is_brief ? &commits->brief : &commits->full));
    if (!is_brief)
        commits_describe_unshown(commits, out);
    commits_describe_conflicts(commits, out);
}

void commits_describe_conflicts(const struct commits *commits, struct buf *out)
{
    buf_add(out, buf_span(&commits->conflicts));
}

/* P8: once a later commit holds the applied files, an undo would leave that commit's reverse. */
static void pin_heads(struct git_steps *steps, const struct strlist *files)
{
    struct table directories = {0}, git_dirs = {0};

    for (size_t i = 0; i < files->count; i++) {
        AUTO_FREE char *directory = path_parent(files->items[i]);
        AUTO_REPOSITORY struct repository repository = {0};
        /* A directory that is yet to be made is among the files itself. */
        if (!table_put(&directories, span_of(directory), steps) &&
            repository_find(&repository, directory) &&
            !table_put(&git_dirs, span_of(repository.git_dir), steps))
            git_steps_pin_head(steps, &repository);
    }
    table_free(&directories, NULL);
    table_free(&git_dirs, NULL);
}

/* Not before an apply, since `list` and `diff` must not read gigabytes that cost the agent nothing.
 */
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
        commits_say(commits, NULL, "LFS objects with the wrong contents, left out: %zu", forged);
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
