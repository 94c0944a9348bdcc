#include "sandbox/workspace/commits/git_steps.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/git_objects.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/commits/config_merge.h"

#define PLAN_FILE "plan"
#define PLAN_VERSION "postern git plan 1\n"
#define TEMPORARY "tmp_postern"
/* The addresses of a step's strings, in the order in which they are stored. */
#define STEP_TEXTS(s)                                                                     \
    {                                                                                     \
        &(s)->git_dir, &(s)->common_dir, &(s)->top, &(s)->name, &(s)->before, &(s)->after \
    }

static const char *const kind_names[STEP_KIND_COUNT] = {"create", "object", "file",   "config",
                                                        "ref",    "index",  "reflog", "record"};

/* Neighbouring steps of one kind in one git directory, which git can take in one call. */
struct step_batch {
    const struct git_step *items;
    size_t count;
    const char *journal;
    bool is_undo;
    struct repository repository; /* borrowed */
};

void git_steps_add(struct git_steps *steps, const struct git_step *step)
{
    struct git_step *added = APPEND(steps->items, steps->count);
    char **texts[] = STEP_TEXTS(added);

    *added = *step;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = *texts[i] ? mem_strdup(*texts[i]) : NULL;
}

/* Returns the value that the ref has after the plan. */
static const char *pin_ref(struct git_steps *steps, const struct repository *repository,
                           const struct git_state *state, const char *name)
{
    char *git_dir = strcmp(name, "HEAD") == 0 ? repository->git_dir : repository->common_dir;
    char *value = (char *)git_state_get(state, name);

    for (size_t i = 0; i < steps->count; i++) {
        const struct git_step *step = &steps->items[i];
        if (step->kind == STEP_REF && git_value_equal(step->name, name) &&
            git_value_equal(step->git_dir, git_dir))
            return step->after;
    }
    git_steps_add(steps, &(struct git_step){STEP_REF, git_dir, repository->common_dir, NULL,
                                            (char *)name, value, value});
    return value;
}

static bool read_state(const char *git_dir, struct git_state *state, struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_open_directory(git_dir);
    return git_state_read(state, &directory, err);
}

void git_steps_pin_head(struct git_steps *steps, const struct repository *repository)
{
    AUTO_GIT_STATE struct git_state own = {0};
    AUTO_GIT_STATE struct git_state common = {0};
    struct error ignored;

    /* A damaged repository must not keep the user from applying files. */
    if (!read_state(repository->git_dir, &own, &ignored) || !git_state_get(&own, "HEAD") ||
        !read_state(repository->common_dir, &common, &ignored))
        return;
    /* Pin the branch that HEAD leaves too, because the user may go back to it and merge. */
    const char *heads[] = {git_state_get(&own, "HEAD"), pin_ref(steps, repository, &own, "HEAD")};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        if (git_ref_target(heads[i]))
            pin_ref(steps, repository, &common, git_ref_target(heads[i]));
    }
}

void git_steps_remove(struct git_steps *steps, size_t index)
{
    struct git_step *step = &steps->items[index];
    char **texts[] = STEP_TEXTS(step);

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        mem_free(*texts[i]);
    memmove(step, step + 1, (--steps->count - index) * sizeof *step);
}

void git_steps_truncate(struct git_steps *steps, size_t count)
{
    while (steps->count > count)
        git_steps_remove(steps, steps->count - 1);
}

void git_steps_free(struct git_steps *steps)
{
    git_steps_truncate(steps, 0);
    mem_free(TAKE(steps->items));
}

static bool check_lock(const char *directory, const char *name, struct error *err)
{
    AUTO_FREE char *lock = mem_format("%s/%s.lock", directory, name);
    return access(lock, F_OK) < 0 ||
           FAIL(err, "%s exists; wait for the git that is running, or remove the file", lock);
}

static bool check_locks(const struct git_step *step, struct error *err)
{
    if (git_value_equal(step->before, step->after))
        return true;
    return check_lock(step->git_dir, step->kind == STEP_INDEX ? "index" : step->name, err) &&
           (step->kind != STEP_REF || (check_lock(step->common_dir, "packed-refs", err) &&
                                       check_lock(step->git_dir, "HEAD", err)));
}

bool git_steps_save(const struct git_steps *steps, const char *journal, struct error *err)
{
    AUTO_FREE char *path = path_join(journal, PLAN_FILE);
    AUTO_BUF struct buf bytes = {0};

    buf_add_text(&bytes, PLAN_VERSION);
    for (size_t i = 0; i < steps->count; i++) {
        const struct git_step *step = &steps->items[i];
        AUTO_FREE char *number = step->kind == STEP_OBJECT ? mem_format("%zu", i) : NULL;
        AUTO_FREE char *kept = number ? path_join(journal, number) : NULL;
        TRY(check_locks(step, err));
        if (kept && rename(step->after, kept) < 0)
            return FAIL_ERRNO(err, "cannot move %s to %s", step->after, kept);
        TRY(!kept || file_sync(kept, err));
        const char *fields[] = {
            kind_names[step->kind], step->git_dir,        step->common_dir, step->top, step->name,
            step->before,           number ?: step->after};
        for (size_t j = 0; j < COUNT_OF(fields); j++)
            git_field_add_text(&bytes, fields[j]);
        if (buf_len(&bytes) > GIT_FILE_MAX)
            return FAIL(err,
                        "the changes to git's refs and indexes take over %zu MiB; apply the "
                        "files by their paths",
                        GIT_FILE_MAX / MIB);
    }
    return file_replace(path, buf_span(&bytes), 0600, err);
}

static bool parse_step(struct git_step *step, struct span *rest)
{
    char **texts[] = STEP_TEXTS(step);
    struct span field;

    REQUIRE(git_field_take(rest, &field));
    while (step->kind < STEP_KIND_COUNT && !span_equal(field, span_of(kind_names[step->kind])))
        step->kind++;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        REQUIRE(git_field_take(rest, &field));
        *texts[i] = field.ptr ? span_dup(field) : NULL;
    }
    return step->kind < STEP_KIND_COUNT && step->git_dir && step->common_dir && step->name;
}

static bool load(struct git_steps *steps, const char *journal, struct error *err)
{
    AUTO_FREE char *path = path_join(journal, PLAN_FILE);
    AUTO_BUF struct buf bytes = {0};

    if (access(path, F_OK) < 0 && errno == ENOENT)
        return true;
    TRY(file_read(path, GIT_FILE_MAX, &bytes, err));
    struct span rest = buf_span(&bytes);
    if (!span_take_prefix(&rest, SPAN(PLAN_VERSION)))
        return FAIL(err, "%s is from another version of Postern; use that version", path);
    while (rest.len) {
        if (!parse_step(APPEND(steps->items, steps->count), &rest))
            return FAIL(err, "%s is damaged", path);
    }
    return true;
}

static const char *source_of(const struct step_batch *batch, const struct git_step *step)
{
    return batch->is_undo ? step->after : step->before;
}

static const char *target_of(const struct step_batch *batch, const struct git_step *step)
{
    return batch->is_undo ? step->before : step->after;
}

/* Opens a directory, creating it and its parents. It follows no link: an apply can add one. */
static int make_directory(const char *path, struct error *err)
{
    AUTO_FD int fd = open("/", O_PATH | O_CLOEXEC);

    for (struct span rest = span_skip(span_of(path), 1); fd >= 0 && rest.len;) {
        AUTO_FREE char *name = span_dup(span_take_until(&rest, '/'));
        AUTO_FD int parent = file_take(&fd);
        fd = tree_open(parent, name, O_PATH | O_DIRECTORY);
        if (fd < 0 && errno == ENOENT && mkdirat(parent, name, ACCESSPERMS) == 0)
            fd = tree_open(parent, name, O_PATH | O_DIRECTORY);
    }
    if (fd < 0)
        error_format_errno(err, "cannot make the directory %s", path);
    return file_take(&fd);
}

/* Removes a file or tree, unless a parent directory is a link. */
static bool remove_at(const char *path, struct error *err)
{
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &name);

    if (parent >= 0)
        return tree_remove(parent, name, err);
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
           FAIL_ERRNO(err, "cannot remove %s", path);
}

/* Atomically writes `text`, or else a copy of `source`. If both are NULL, it removes the file. */
static bool install(const struct git_step *step, const char *text, const char *source,
                    struct error *err)
{
    AUTO_FREE char *path = path_join(step->git_dir, step->name);
    AUTO_FREE char *parent = path_parent(path);
    const char *name = strrchr(path, '/') + 1;
    struct stat old;

    if (!text && !source)
        return remove_at(path, err);
    AUTO_FD int directory = make_directory(parent, err);
    TRY(directory >= 0 && check_lock(step->git_dir, step->name, err));
    unlinkat(directory, TEMPORARY, 0);
    if (source && !tree_copy_file(AT_FDCWD, source, directory, TEMPORARY))
        return FAIL_ERRNO(err, "cannot write %s", path);
    /* P1: create the file with the old mode, because a config file may hold a token. */
    mode_t mode = fstatat(directory, name, &old, 0) == 0 ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
    AUTO_FD int fd = openat(directory, TEMPORARY,
                            O_CLOEXEC | (source ? O_RDONLY : O_WRONLY | O_CREAT | O_EXCL), mode);
    if (fd >= 0 && text)
        TRY(file_write_fd(fd, span_of(text), err));
    return (fd >= 0 && fsync(fd) == 0 && renameat(directory, TEMPORARY, directory, name) == 0) ||
           FAIL_ERRNO(err, "cannot write %s", path);
}

static bool run_create(const struct step_batch *batch, struct error *err)
{
    static const char *const needed[] = {"objects/pack", "objects/info", "refs/heads", "refs/tags"};
    /* The files that the steps created, and those that git adds in ordinary use. */
    static const char *const made[] = {"objects",    "refs",           "logs",      "index",
                                       "lfs",        "packed-refs",    "ORIG_HEAD", "info/refs",
                                       "FETCH_HEAD", "COMMIT_EDITMSG", "gc.log"};
    const struct git_step *step = batch->items;
    bool is_linked = strcmp(step->git_dir, step->common_dir) != 0;

    for (size_t i = 0; !batch->is_undo && !is_linked && i < COUNT_OF(needed); i++) {
        AUTO_FREE char *path = path_join(step->git_dir, needed[i]);
        AUTO_FD int fd = make_directory(path, err);
        TRY(fd >= 0);
    }
    for (size_t i = 0; batch->is_undo && i < COUNT_OF(made); i++) {
        AUTO_FREE char *path = path_join(step->git_dir, made[i]);
        TRY(remove_at(path, err));
    }
    return true;
}

static bool run_objects(const struct step_batch *batch, struct error *err)
{
    for (size_t i = 0; !batch->is_undo && i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        AUTO_FREE char *source = path_join(batch->journal, step->after);
        if (!tree_has(step->git_dir, step->name))
            TRY(install(step, NULL, source, err));
    }
    return true;
}

static bool read_file(const struct step_batch *batch, const struct git_step *step, struct buf *out,
                      struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_open_directory(batch->items->git_dir);
    return layered_read(&directory, step->name, GIT_FILE_MAX, out, err);
}

/* The user changed the file since the plan was made, so only the plan's own keys change. */
static bool merge_config(const struct step_batch *batch, const struct git_step *step,
                         struct span now, struct error *err)
{
    AUTO_FREE char *path = path_join(step->git_dir, step->name);
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    AUTO_BUF struct buf from = {0};
    AUTO_BUF struct buf to = {0};

    return git_config_sanitize(span_of(source_of(batch, step)), &from, err) &&
           git_config_sanitize(span_of(target_of(batch, step)), &to, err) &&
           config_merge_run(&merge, path, buf_span(&from), buf_span(&to), now, err) &&
           install(step, buf_text(&merge.proposed), NULL, err);
}

static bool run_files(const struct step_batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        AUTO_BUF struct buf now = {0};
        TRY(read_file(batch, step, &now, err));
        if (span_equal(buf_span(&now), span_of(target_of(batch, step))))
            continue;
        if (span_equal(buf_span(&now), span_of(source_of(batch, step))))
            TRY(install(step, target_of(batch, step), NULL, err));
        else if (step->kind == STEP_CONFIG)
            TRY(merge_config(batch, step, buf_span(&now), err));
    }
    return true;
}

static const char *short_name(const char *value)
{
    struct span name = span_of(git_ref_target(value) ?: value);
    span_take_prefix(&name, SPAN("refs/heads/"));
    return name.ptr;
}

/* Sets HEAD or a symbolic ref. Git 2.39 takes neither in a transaction with other refs. */
static bool set_alone(const struct step_batch *batch, const struct git_step *step,
                      struct error *err)
{
    const char *from = source_of(batch, step), *to = target_of(batch, step);
    /* `git switch -` finds the previous branch by these exact words in the reflog. */
    AUTO_FREE char *reason =
        mem_format("checkout: moving from %s to %s", short_name(from), short_name(to));

    if (git_ref_target(to))
        return GIT_RUN(&batch->repository, NULL, err, "symbolic-ref", "-m", reason, step->name,
                       git_ref_target(to));
    return GIT_RUN(&batch->repository, NULL, err, "update-ref", "--no-deref", "-m", reason,
                   to ? step->name : "-d", to ?: step->name);
}

static bool transact(const struct step_batch *batch, const struct buf *commands, struct error *err)
{
    struct git_call call = {
        &batch->repository,
        GIT_LIST("update-ref", "--no-deref", "--create-reflog", "-m",
                 batch->is_undo ? "postern workspace undo" : "postern workspace apply", "--stdin"),
        .input = buf_span(commands), .timeout_seconds = GIT_LONG_SECONDS};
    return !buf_len(commands) || git_run(&call, NULL, err);
}

static bool run_refs(const struct step_batch *batch, struct error *err)
{
    AUTO_GIT_STATE struct git_state state = {0};
    AUTO_BUF struct buf deletions = {0};
    AUTO_BUF struct buf updates = {0};
    AUTO_FREE bool *is_alone = mem_array(batch->count, sizeof *is_alone);

    TRY(read_state(batch->items->git_dir, &state, err));
    /* An undo that is repeated may find a new repository gone. */
    if (batch->is_undo && !git_state_get(&state, "HEAD"))
        return true;
    for (size_t i = 0; i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        const char *now = git_state_get(&state, step->name);
        const char *from = source_of(batch, step), *to = target_of(batch, step);
        if (git_value_equal(now, to) || git_value_equal(from, to))
            continue;
        /* P8: the user's newer commit stays. Git checks the old value again under its lock. */
        if (!git_value_equal(now, from))
            log_line("%s in %s changed meanwhile, and was not set to %s", step->name, step->git_dir,
                     to ?: "nothing");
        else if (git_ref_target(from) || git_ref_target(to) || strcmp(step->name, "HEAD") == 0)
            is_alone[i] = true;
        else if (!to)
            buf_printf(&deletions, "delete %s %s\n", step->name, from);
        else
            buf_printf(&updates, "%s %s %s%s%s\n", from ? "update" : "create", step->name, to,
                       from ? " " : "", from ?: "");
    }
    /* Two transactions, because the one that deletes the branch a cannot create a/b. */
    TRY(transact(batch, &deletions, err) && transact(batch, &updates, err));
    for (size_t i = 0; i < batch->count; i++)
        TRY(!is_alone[i] || set_alone(batch, &batch->items[i], err));
    return true;
}

static bool has_head(const struct step_batch *batch)
{
    AUTO_LAYERED struct layered directory = layered_open_directory(batch->items->git_dir);
    return layered_find(&directory, "HEAD").type;
}

static bool run_index(const struct step_batch *batch, struct error *err)
{
    AUTO_GIT_INDEX struct git_index now = {0};
    AUTO_GIT_INDEX struct git_index changes = {0};

    if (batch->is_undo && !has_head(batch))
        return true;
    TRY(git_index_read_current(&now, &batch->repository, err));
    for (size_t i = 0; i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        const char *entries = git_index_get(&now, step->name), *to = target_of(batch, step);
        /* Flags are set in a second call, which a crash may have cut off. */
        bool is_half_done = to && !git_value_equal(entries, to) &&
                            (git_entries_match(entries, to) || (!entries && to[0] == 'N'));
        if (is_half_done || git_entries_match(entries, source_of(batch, step)))
            git_index_set(&changes, step->name, to ?: "");
    }
    return git_index_update(&batch->repository, &changes, err);
}

static bool run_reflogs(const struct step_batch *batch, struct error *err)
{
    AUTO_GIT_STATE struct git_state state = {0};

    TRY(read_state(batch->items->git_dir, &state, err));
    for (size_t i = 0; i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        const char *log = target_of(batch, step);
        if (log && span_equal(git_reflog_id(span_of(log)),
                              span_of(git_state_get(&state, step->name + strlen("logs/")))))
            TRY(install(step, log, NULL, err));
    }
    return true;
}

static bool run_record(const struct step_batch *batch, struct error *err)
{
    AUTO_FREE char *source =
        path_join(batch->journal, batch->is_undo ? GIT_RECORD_BEFORE : GIT_RECORD_AFTER);
    const char *record = batch->items->name;
    AUTO_BUF struct buf bytes = {0};

    if (batch->is_undo && access(source, F_OK) < 0)
        return unlink(record) == 0 || errno == ENOENT || FAIL_ERRNO(err, "cannot remove it");
    return file_read(source, GIT_FILE_MAX, &bytes, err) &&
           file_replace(record, buf_span(&bytes), 0600, err);
}

/*
 * P8: at the path of a new repository the host may have a link to another repository, which no step
 * may touch. The plan's paths are real, so any link in one of them counts.
 */
static bool is_behind_link(const struct git_step *step)
{
    if (step->kind == STEP_RECORD)
        return false;
    AUTO_FD int fd = tree_open(AT_FDCWD, step->git_dir, O_PATH | O_DIRECTORY);
    return fd < 0 && (errno == ELOOP || errno == ENOTDIR);
}

static bool run_batch(const struct step_batch *batch, struct error *err)
{
    static bool (*const runners[STEP_KIND_COUNT])(const struct step_batch *, struct error *) = {
        run_create, run_objects, run_files,   run_files,
        run_refs,   run_index,   run_reflogs, run_record};
    if (is_behind_link(batch->items))
        return batch->is_undo ||
               FAIL(err, "a link or file is in the way of %s; move it away", batch->items->git_dir);
    return runners[batch->items->kind](batch, err) || FAIL_WITHIN(err, "%s", batch->items->git_dir);
}

static bool is_same_batch(const struct git_step *a, const struct git_step *b)
{
    return a->kind == b->kind && strcmp(a->git_dir, b->git_dir) == 0;
}

/* Takes the first batch from the steps `*start` to `*end`, or the last batch for an undo. */
static struct step_batch take_batch(const struct git_steps *steps, size_t *start, size_t *end,
                                    bool is_undo)
{
    const struct git_step *first = &steps->items[is_undo ? *end - 1 : *start];
    struct step_batch batch = {.items = first, .is_undo = is_undo};

    while (*start < *end && is_same_batch(first, &steps->items[is_undo ? *end - 1 : *start])) {
        batch.count++;
        if (is_undo)
            batch.items = &steps->items[--*end];
        else
            ++*start;
    }
    bool has_top = first->top && access(first->top, X_OK) == 0;
    batch.repository =
        (struct repository){has_top ? first->top : NULL, first->git_dir, first->common_dir};
    return batch;
}

static bool run_plan(const char *journal, bool is_undo, struct error *err)
{
    AUTO(git_steps_free) struct git_steps steps = {0};

    TRY(load(&steps, journal, err));
    for (int pass = 0; pass < 2; pass++) {
        for (size_t start = 0, end = steps.count; start < end;) {
            struct step_batch batch = take_batch(&steps, &start, &end, is_undo);
            batch.journal = journal;
            if ((batch.items->kind == STEP_REFLOG) == pass)
                TRY(run_batch(&batch, err));
        }
    }
    return true;
}

bool git_steps_apply(const char *journal, struct error *err)
{
    return run_plan(journal, false, err);
}

static bool is_expected(const struct git_step *step, const char *now)
{
    return git_value_equal(now, step->before) || git_value_equal(now, step->after);
}

static bool refuse(const char *what, const char *name, const char *git_dir, struct error *err)
{
    return FAIL(err,
                "%s%s in %s has changed since the apply, and an undo would lose that; put it "
                "back as the apply left it, or keep the apply",
                what, name, git_dir);
}

static bool check_refs(const struct step_batch *batch, struct error *err)
{
    AUTO_GIT_STATE struct git_state state = {0};

    TRY(read_state(batch->items->git_dir, &state, err));
    for (size_t i = 0; git_state_get(&state, "HEAD") && i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        /* A later fetch is not the user's work, and the undo leaves the fetched refs alone. */
        if (!span_starts_with(span_of(step->name), SPAN("refs/remotes/")) &&
            !is_expected(step, git_state_get(&state, step->name)))
            return refuse("", step->name, step->git_dir, err);
    }
    return true;
}

static bool check_index(const struct step_batch *batch, struct error *err)
{
    AUTO_GIT_INDEX struct git_index now = {0};

    if (!has_head(batch))
        return true;
    TRY(git_index_read_current(&now, &batch->repository, err));
    for (size_t i = 0; i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        const char *entries = git_index_get(&now, step->name);
        /* An intent to add is lost if its file is missing. */
        if (!git_entries_match(entries, step->before) && !git_entries_match(entries, step->after) &&
            (entries || !git_has_prefix(step->after, "N")))
            return refuse("what is staged for ", step->name, step->git_dir, err);
    }
    return true;
}

static bool check_created_index(const struct step_batch *batch, const struct git_steps *steps,
                                struct error *err)
{
    AUTO_GIT_INDEX struct git_index now = {0};
    const struct git_step *created = batch->items;

    TRY(git_index_read_current(
        &now, &(struct repository){NULL, created->git_dir, created->common_dir}, err));
    for (size_t i = 0; i < steps->count; i++) {
        if (steps->items[i].kind == STEP_INDEX &&
            strcmp(steps->items[i].git_dir, created->git_dir) == 0)
            git_index_remove(&now, steps->items[i].name);
    }
    for (size_t i = 0; i < now.paths.count; i++) {
        if (git_index_get(&now, now.paths.items[i]))
            return refuse("what is staged for ", now.paths.items[i], created->git_dir, err);
    }
    return true;
}

/* A commit that only the reflog reaches would be lost with the repository's objects. */
static bool check_created_reflog(const struct step_batch *batch, struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_open_directory(batch->items->git_dir);
    AUTO_BUF struct buf log = {0};

    TRY(layered_read(&directory, "logs/HEAD", GIT_FILE_MAX, &log, err));
    for (struct span rest = buf_span(&log); rest.len;) {
        struct span reason = span_take_until(&rest, '\n');
        struct span id = git_reflog_id(span_take_until(&reason, '\t'));
        if (reason.len && !span_starts_with(reason, SPAN("postern ")) &&
            !span_starts_with(reason, SPAN("checkout: ")) &&
            !span_starts_with(reason, SPAN("reset: ")))
            return FAIL(err,
                        "an undo would remove %s, and with it your commit %.*s; keep the apply, or "
                        "give the commit up with `git reflog expire --expire=all HEAD`",
                        batch->items->git_dir, SPAN_ARGS(id));
    }
    return true;
}

/* A worktree that the user has added since may lie anywhere, and would stop working. */
static bool check_created_worktrees(const struct step_batch *batch, const struct git_steps *steps,
                                    struct error *err)
{
    AUTO_FREE char *directory = path_join(batch->items->git_dir, "worktrees");
    AUTO_STRLIST struct strlist names = {0};

    if (!tree_list_at(directory, &names))
        return errno == ENOENT || FAIL_ERRNO(err, "cannot list %s", directory);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(directory, names.items[i]);
        bool is_planned = false;
        for (size_t j = 0; !is_planned && j < steps->count; j++)
            is_planned = strcmp(steps->items[j].git_dir, path) == 0;
        if (!is_planned && tree_has(path, "HEAD"))
            return FAIL(err,
                        "an undo would remove %s, which your worktree %s needs; remove that with "
                        "`git worktree remove`, or keep the apply",
                        batch->items->git_dir, names.items[i]);
    }
    return true;
}

/* The undo removes a new repository whole, so it refuses if that is plainly in use. */
static bool check_created(const struct step_batch *batch, const struct git_steps *steps,
                          struct error *err)
{
    AUTO_GIT_STATE struct git_state state = {0};
    AUTO_STRLIST struct strlist names = {0};
    const char *git_dir = batch->items->git_dir;

    if (is_behind_link(batch->items))
        return true;
    TRY(read_state(git_dir, &state, err));
    bool has_index = git_state_head(&state) && buf_len(&state.files[GIT_INDEX]);
    for (size_t i = 0; i < steps->count; i++) {
        const struct git_step *step = &steps->items[i];
        if (step->kind == STEP_REF && strcmp(step->git_dir, git_dir) == 0 &&
            is_expected(step, git_state_get(&state, step->name)))
            git_state_set(&state, step->name, NULL);
    }
    git_state_names(&state, &state, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (git_state_get(&state, names.items[i]) &&
            !span_starts_with(span_of(names.items[i]), SPAN("refs/remotes/")))
            return refuse("", names.items[i], git_dir, err);
    }
    /* A linked worktree's commits are in its repository, which stays. */
    return (!has_index || check_created_index(batch, steps, err)) &&
           (strcmp(git_dir, batch->items->common_dir) != 0 ||
            (check_created_reflog(batch, err) && check_created_worktrees(batch, steps, err)));
}

static bool check_files(const struct step_batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->count; i++) {
        const struct git_step *step = &batch->items[i];
        AUTO_BUF struct buf now = {0};
        TRY(read_file(batch, step, &now, err));
        if (!is_expected(step, buf_len(&now) ? buf_text(&now) : NULL))
            return refuse("", step->name, step->git_dir, err);
    }
    return true;
}

bool git_steps_check_undo(const char *journal, struct error *err)
{
    AUTO(git_steps_free) struct git_steps steps = {0};

    TRY(load(&steps, journal, err));
    for (size_t i = 0; i < steps.count; i++)
        TRY(check_locks(&steps.items[i], err));
    for (size_t start = 0, end = steps.count; start < end;) {
        struct step_batch batch = take_batch(&steps, &start, &end, false);
        enum git_step_kind kind = batch.items->kind;
        if (is_behind_link(batch.items))
            continue;
        TRY((kind != STEP_REF || check_refs(&batch, err)) &&
            (kind != STEP_INDEX || check_index(&batch, err)) &&
            (kind != STEP_FILE || check_files(&batch, err)) &&
            (kind != STEP_CREATE || check_created(&batch, &steps, err)));
    }
    return true;
}

/* Any work that git stores is an object, even without a ref. `planned` has the plan's objects. */
static bool has_other_objects(const char *git_dir, const struct table *planned)
{
    AUTO_FREE char *objects = path_join(git_dir, "objects");
    AUTO_FREE char *lfs = path_join(git_dir, "lfs");
    AUTO_STRLIST struct strlist paths = {0};
    bool is_found = !tree_list_all(objects, &paths) || !tree_list_all(lfs, &paths);

    for (size_t i = 0; !is_found && i < paths.count; i++)
        is_found = !S_ISDIR(version_at(paths.items[i]).mode) &&
                   strcmp(basename(paths.items[i]), TEMPORARY) != 0 &&
                   !table_get(planned, span_of(paths.items[i]));
    return is_found;
}

/* P8: an undo destroys none of the user's work. A repeated undo keeps the first, complete copy. */
static bool keep_repository(const char *git_dir, const char *kept, struct error *err)
{
    AUTO_FREE char *partial = mem_format("%s.partial", kept);

    if (access(kept, F_OK) < 0) {
        TRY(tree_remove(AT_FDCWD, partial, err) && tree_back_up_all(git_dir, partial, err) &&
            tree_sync(partial, err));
        if (rename(partial, kept) < 0)
            return FAIL_ERRNO(err, "cannot keep %s in %s", git_dir, kept);
    }
    log_line("the repository %s has changed since the apply, so it is kept in %s", git_dir, kept);
    return true;
}

bool git_steps_keep_changed(const char *journal, const char *kept, struct error *err)
{
    AUTO(git_steps_free) struct git_steps steps = {0};
    AUTO_PATH_TABLE struct table planned = {0};
    TRY(load(&steps, journal, err));

    for (size_t i = 0; i < steps.count; i++) {
        if (steps.items[i].kind != STEP_OBJECT)
            continue;
        AUTO_FREE char *path = path_join(steps.items[i].git_dir, steps.items[i].name);
        table_put(&planned, span_of(path), &planned);
    }
    for (size_t i = 0; i < steps.count; i++) {
        const struct git_step *step = &steps.items[i];
        if (step->kind != STEP_CREATE || is_behind_link(step) ||
            !has_other_objects(step->git_dir, &planned))
            continue;
        AUTO_FREE char *path = mem_format("%s-%zu.git", kept, i);
        TRY(keep_repository(step->git_dir, path, err));
    }
    return true;
}

bool git_steps_undo(const char *journal, struct error *err)
{
    AUTO(git_steps_free) struct git_steps steps = {0};

    /* P8: check again, because the user may have made a repository there since a crash. */
    TRY(load(&steps, journal, err));
    for (size_t i = 0; i < steps.count; i++) {
        if (steps.items[i].kind == STEP_CREATE)
            TRY(check_created(&(struct step_batch){&steps.items[i], 1}, &steps, err));
    }
    return run_plan(journal, true, err);
}
