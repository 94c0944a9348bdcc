#include "sandbox/workspace/hidden/hidden.h"

#include <dirent.h>
#include <stdlib.h>

#include "common/dotenv.h"
#include "common/log.h"
#include "common/secret_text.h"
#include "common/text.h"
#include "sandbox/control/freeze.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/tracked.h"
#include "sandbox/plan/expose.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/hidden/ignore_lists.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/hidden/stand_in.h"

/* Logs that git skips these paths, unless there are none. */
static void hidden_git_announce(const struct plan *plan, const struct strlist *paths)
{
    AUTO_BUF struct buf names = {0};
    hidden_format_paths(&names, plan, paths);
    if (paths->count)
        log_line("until the run ends, git skips %s, outside the sandbox too: it commits no change "
                 "to a hidden or protected file, and refuses a checkout or merge that would "
                 "replace one (--show shows a hidden one)",
                 buf_text(&names));
}

static bool has_live_index(const struct plan *plan, const struct repository *repository)
{
    return plan->guards && path_is_within_any(repository->git_dir, &plan->guards->roots) &&
           plan_lets_write(plan, repository->git_dir);
}

/* The git directory whose index has the file, if the agent can write to it; for mem_free. */
static char *find_live_index(const struct plan *plan, const struct hidden_file *file)
{
    AUTO_REPOSITORY struct repository repository = {0};
    bool is_live = file->is_in_index && repository_at(&repository, file->top) &&
                   has_live_index(plan, &repository);
    return is_live ? TAKE(repository.git_dir) : NULL;
}

/* Adds the paths of `git ls-files OPTION` under each read-only mount in a writable tree. */
static void list_protected(const struct plan *plan, const char *option, struct strlist *paths)
{
    for (size_t i = 0; plan->guards && i < plan->mount_count; i++) {
        const struct mount *mount = &plan->mounts[i];
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_FREE char *parent = path_parent(mount->path);
        if (mount->kind == MOUNT_READ && !strstr(mount->path, "/.git/") &&
            (plan_lets_write(plan, parent) || overlay_holds(plan, parent)) &&
            repository_find(&repository, parent) && has_live_index(plan, &repository))
            tracked_list(&repository, option, mount->path, paths);
    }
}

/*
 * P8: git cannot replace a mount. It would print a warning, go on, and later commit the stand-in as
 * an edit. `added` gets the files that git did not skip before.
 */
static bool skip_tracked(struct hidden *hidden, const struct plan *plan, struct strlist *added,
                         struct error *err)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);
    AUTO_STRLIST struct strlist paths = {0};
    AUTO_STRLIST struct strlist before = hidden->skipped;

    hidden->skipped = (struct strlist){0};
    for (size_t i = 0; files[i]; i++) {
        AUTO_FREE char *git_dir = find_live_index(plan, files[i]);
        if (git_dir)
            STRLIST_ADD(&paths, files[i]->path);
    }
    struct table_cursor cursor = {0};
    for (const struct hidden_file *file; (file = table_next(&hidden->includes, &cursor));) {
        AUTO_FREE char *git_dir =
            hidden_find_mask(plan, file->path) ? find_live_index(plan, file) : NULL;
        if (git_dir)
            STRLIST_ADD(&paths, file->path);
    }
    if (plan->guards)
        strlist_add_all(&paths, (const char *const *)hidden->lists.items);
    strlist_add_all(&paths, (const char *const *)hidden->protected.items);
    if (plan->guards && paths.count && !hidden->state)
        hidden->state = mem_strdup(plan->guards->state);
    hidden->is_index_behind =
        hidden->state && !skip_worktree_for_run(plan->guards, &paths, &hidden->skipped, err);
    for (size_t i = 0; added && i < hidden->skipped.count; i++) {
        const char *path = hidden->skipped.items[i];
        if (hidden_find(hidden, path) && !strlist_has(&before, path))
            STRLIST_ADD(added, path);
    }
    return !hidden->is_index_behind;
}

static void record_untracked(const struct hidden *hidden, const struct plan *plan)
{
    struct error why;

    if (plan->guards && !index_repair_record(plan->guards, hidden, &why))
        log_line("warning: after the run, check that git tracks no hidden file: %s", why.text);
}

static bool has_locked_index(const struct hidden *hidden, const struct plan *plan)
{
    struct table_cursor cursor = {0};
    for (const struct hidden_file *file; (file = table_next(&hidden->files, &cursor));) {
        AUTO_FREE char *git_dir = find_live_index(plan, file);
        if (git_dir && index_is_locked(git_dir))
            return true;
    }
    return false;
}

static void skip_tracked_late(struct hidden *hidden, const struct plan *plan)
{
    AUTO_STRLIST struct strlist added = {0};
    struct error why;

    /* The agent's git may have been frozen while it held the lock. Only that case is retried. */
    if (!skip_tracked(hidden, plan, &added, &why) && !has_locked_index(hidden, plan)) {
        log_line("warning: %s", why.text);
        hidden->is_index_behind = false;
    }
    hidden_git_announce(plan, &added);
}

/* Before the job starts: has git ignore or skip the hidden and the protected files. */
static void hidden_git_begin_run(struct hidden *hidden, struct plan *plan, struct job *job)
{
    AUTO_STRLIST struct strlist deleted = {0};
    struct error why;

    if (plan->guards)
        skip_worktree_begin_run(plan->guards, &deleted);
    for (size_t i = 0; i < deleted.count; i++)
        ignore_add_path(&hidden->ignored, deleted.items[i]);
    record_untracked(hidden, plan);
    ignore_add_to_job(job, plan, &hidden->ignored);
    AUTO_STRLIST struct strlist protected = {0};
    list_protected(plan, "--cached", &protected);
    for (size_t i = 0; i < protected.count; i++) {
        /* Leave out a file in a `write` path below the mount, and a submodule. */
        if (!plan_lets_write(plan, protected.items[i]) &&
            !hidden_find(hidden, protected.items[i]) &&
            !S_ISDIR(version_at(protected.items[i]).mode))
            STRLIST_ADD(&hidden->protected, protected.items[i]);
    }
    if (!skip_tracked(hidden, plan, NULL, &why))
        log_line("warning: %s", why.text);
}

/* During the run, after hidden_set_decide has been given the real path. */
static void hidden_git_update(struct hidden *hidden, const struct plan *plan, const char *real)
{
    const struct hidden_file *file = hidden_find(hidden, real);
    record_untracked(hidden, plan);
    if ((file && file->is_in_index) != strlist_has(&hidden->skipped, real))
        skip_tracked_late(hidden, plan);
}

void hidden_retry(struct hidden *hidden, const struct plan *plan)
{
    if (!has_locked_index(hidden, plan))
        skip_tracked_late(hidden, plan);
}

/* A stand-in has passed through no filter such as git-crypt's, so git sees it as an edit. */
static bool looks_edited(const struct hidden_file *file, const struct repository *repository)
{
    return !file->is_tracked || tracked_has_filter(repository, file->path);
}

bool hidden_skip_in_copy(const struct hidden *hidden, const struct plan *plan, int init,
                         struct error *err)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);

    for (size_t i = 0; files[i]; i++) {
        AUTO_REPOSITORY struct repository repository = {0};
        if (!files[i]->top || !repository_at(&repository, files[i]->top))
            continue;
        const struct mount *over = plan_mount_over(plan, repository.git_dir);
        AUTO_BUF struct buf word = {0};
        text_add_shell(&word, span_of(files[i]->path));
        /* P8: git cannot set the skip-worktree bit on a file with a conflict. */
        if (files[i]->is_unmerged && over &&
            (over->kind == MOUNT_COPY || plan_lets_write(plan, repository.git_dir)))
            return FAIL(err,
                        "%s has a merge conflict and must be hidden, so git could commit its "
                        "stand-in; resolve the conflict and `git add` it, which lets the "
                        "agent read it, or keep it hidden with `git reset -- %s`. If another run "
                        "is using this repository, end that first",
                        files[i]->path, buf_text(&word));
        if (!over || over->kind != MOUNT_COPY)
            continue;
        TRY(ignore_add_to_copy(plan, init, &repository, files[i], err));
        if (!files[i]->is_in_index || !looks_edited(files[i], &repository))
            continue;
        AUTO_FREE char *root = freezer_root(init);
        TRY(index_skip_in_copy(&repository, root, files[i]->path, err));
    }
    return true;
}

void hidden_review(const struct hidden *hidden, const struct plan *plan)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);
    AUTO_STRLIST struct strlist missing = {0};
    AUTO_BUF struct buf names = {0};

    if (!hidden->began)
        return;
    ignore_review(plan, files, hidden->began);
    /* No bit can keep a checkout from adding a new file to the index, so warn afterwards. */
    AUTO_STRLIST struct strlist deleted = {0};
    list_protected(plan, "--deleted", &deleted);
    for (size_t i = 0; i < deleted.count; i++) {
        if (!strlist_has(&hidden->protected, deleted.items[i]))
            STRLIST_ADD(&missing, deleted.items[i]);
    }
    hidden_format_paths(&names, plan, &missing);
    if (missing.count)
        log_line(
            "warning: git could not make %s in a protected directory, so `git commit -a` would "
            "commit a deletion; `git restore` makes what is missing",
            buf_text(&names));
}

/* The user's git writes the index after the files, so until then a checkout looks like an edit. */
static bool await_checkout(const struct hidden_file *file)
{
    AUTO_REPOSITORY struct repository repository = {0};
    return file->top && repository_at(&repository, file->top) &&
           index_is_locked(repository.git_dir) && index_await_unlock(repository.git_dir);
}

const struct hidden_file *hidden_check(struct hidden *hidden, const struct plan *plan,
                                       const char *path)
{
    AUTO_STRLIST struct strlist paths = {0};
    AUTO_FREE char *real = realpath(path, NULL);
    struct error why;

    if (!real)
        return NULL;
    STRLIST_ADD(&paths, path);
    bool is_recorded = hidden_set_decide(hidden, plan, &paths, &why);
    const struct hidden_file *file = hidden_find(hidden, real);
    if (file && (await_checkout(file) || file->is_in_index)) {
        is_recorded = hidden_set_decide(hidden, plan, &paths, &why);
        file = hidden_find(hidden, real);
    }
    if (!is_recorded)
        log_line("warning: later runs may not hide %s: %s", real, why.text);
    if (file && !file->is_unmerged)
        ((struct hidden_file *)table_get(&hidden->files, span_of(real)))->was_merged = true;
    if (file && file->is_unmerged)
        log_line(
            "warning: %s has a merge conflict, and the agent does not see your new lines in it; "
            "`git add` it before the agent commits, which lets the agent read it",
            real);
    hidden_git_update(hidden, plan, real);
    return file;
}

static void add_secret(struct strlist *secrets, struct span secret)
{
    secret = span_trim(span_strip_end(secret, ascii_is_line_end));
    if (secret.len)
        strlist_add_once(secrets, secret);
}

/* Adds the source's secret. False if only the broker can read the source. */
static bool read_source(struct strlist *secrets, const struct source *source)
{
    AUTO_BUF struct buf content = {0};
    AUTO_BUF struct buf secret = {0};
    AUTO_DOTENV struct dotenv dotenv = {0};
    struct error ignored;

    if (source->kind == SOURCE_ENV) {
        add_secret(secrets, span_of(getenv(source->where)));
        return true;
    }
    REQUIRE(source->kind == SOURCE_FILE || source->kind == SOURCE_DOTENV);
    AUTO_FREE char *real = realpath(source->where, NULL);
    REQUIRE(real && tree_read_small(real, &content));
    if (source->kind == SOURCE_FILE)
        REQUIRE(secret_text_decode(&secret, buf_span(&content), &ignored));
    else
        REQUIRE(dotenv_open(&dotenv, buf_span(&content), &ignored));
    while (dotenv_next(&dotenv)) {
        if (span_equal(dotenv.key, span_of(source->field))) {
            buf_clear(&secret);
            buf_add(&secret, buf_span(&dotenv.value));
        }
    }
    add_secret(secrets, buf_span(&secret));
    return true;
}

void hidden_list_secrets(const struct policy *policy, struct strlist *secrets)
{
    for (size_t i = 0; i < policy->credential_count; i++) {
        for (size_t j = 0; j < policy->credentials[i]->listed_count; j++)
            read_source(secrets, &policy->credentials[i]->listed[j]);
    }
}

/* Maps the source's secret to its placeholder, if it can be read. */
static bool add_source(struct stand_in_placeholders *placeholders, const struct source *source,
                       const char *placeholder)
{
    AUTO_STRLIST struct strlist secret = {0};
    REQUIRE(read_source(&secret, source));
    if (secret.count)
        table_put(&placeholders->by_secret, span_of(secret.items[0]), (char *)placeholder);
    return true;
}

/* P1: the result holds secrets, so it is made for one pass over the files and then wiped. */
static void placeholders_fill(struct stand_in_placeholders *placeholders,
                              const struct hidden *hidden)
{
    const json_t *texts = json_object_get(hidden->ready, "placeholders");
    const json_t *variables = json_object_get(hidden->ready, "env");
    const struct agent *agent = texts ? hidden->policy->run_agent : NULL;

    for (size_t i = 0; agent && i < agent->credential_count; i++) {
        const struct credential *credential = agent->credentials[i];
        const char *placeholder = json_string_value(json_object_get(texts, credential->name));
        if (!placeholder || (credential->type_config.kind == CREDENTIAL_STATIC &&
                             add_source(placeholders, &credential->source, placeholder)))
            continue;
        for (size_t j = 0; j < credential->exports.count; j++) {
            const struct export *export = &credential->exports.items[j];
            const char *value = json_string_value(json_object_get(variables, export->name));
            if (export->kind == EXPORT_VARIABLE && value)
                table_put(&placeholders->by_name, span_of(export->name), (char *)value);
        }
    }
}

static void placeholders_free(struct stand_in_placeholders *placeholders)
{
    table_free(&placeholders->by_secret, NULL);
    table_free(&placeholders->by_name, NULL);
}

/* `placeholders` is filled when it is first needed, because that reads every secret's source. */
static void add_stand_in(struct buf *text, const struct hidden *hidden,
                         const struct hidden_file *file, struct stand_in_placeholders *placeholders)
{
    buf_add(text, buf_span(&file->committed));
    if (file->is_tracked || (file->kind != NAME_DOTENV && file->kind != NAME_NPMRC))
        return;
    if (!placeholders->by_secret.count && !placeholders->by_name.count)
        placeholders_fill(placeholders, hidden);
    stand_in_for_file(text, file->path, file->kind, placeholders);
}

void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text)
{
    AUTO(placeholders_free) struct stand_in_placeholders placeholders = {0};
    add_stand_in(text, hidden, file, &placeholders);
}

/* The scan does not enter toolchains, but a directory of scripts on PATH may have a .env. */
static void list_beside_tools(struct strlist *paths, const struct plan *plan)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        if (plan->mounts[i].kind != MOUNT_READ || !path_is_within(path, plan->home) ||
            !plan_shows(plan, path))
            continue;
        AUTO_DIR DIR *entries = opendir(path);
        for (const struct dirent *entry; entries && (entry = readdir(entries));) {
            if (names_kind_in(path, entry->d_name))
                strlist_take(paths, path_join(path, entry->d_name));
        }
    }
}

/* P7: whether an agent could move the file to a path that `show` names, by renaming directories. */
static bool could_be_shown(const struct hidden *hidden, const struct plan *plan, const char *real)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *parent = path_parent(hidden->show.items[i]);
        if (strcmp(basename(hidden->show.items[i]), basename(real)) == 0 &&
            strcmp(parent, plan->directory) != 0)
            return true;
    }
    return false;
}

/* Pins the parents of a file that is known by its path, or that is guarded too, like .envrc. */
static void pin_directories(const struct hidden *hidden, struct plan *plan, const char *real)
{
    if (!names_is_hidden(basename(real)) || names_is_guarded(basename(real)) ||
        could_be_shown(hidden, plan, real))
        expose_pin_above(plan, real);
}

static void warn_of_shown_links(const struct hidden *hidden, const struct plan *plan)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *real = realpath(hidden->show.items[i], NULL);
        if (real && hidden_find(hidden, real) && !hidden_is_shown(hidden, plan, real))
            log_line("%s stays hidden, because a link that an agent can have made leads from %s to "
                     "it; if you mean that file, give its own path to --show",
                     real, hidden->show.items[i]);
    }
}

bool hidden_cover(struct hidden *hidden, struct plan *plan, const struct strlist *paths,
                  struct error *err)
{
    AUTO_STRLIST struct strlist all = {0};

    strlist_add_all(&all, (const char *const *)paths->items);
    list_beside_tools(&all, plan);
    strlist_add_all(&all, (const char *const *)hidden->blank.items);
    strlist_add_all(&all, (const char *const *)hidden->sources.items);
    TRY(hidden_set_decide(hidden, plan, &all, err) && hidden_set_add_includes(hidden, plan, err));
    warn_of_shown_links(hidden, plan);
    struct table_cursor cursor = {0};
    for (struct hidden_file *file; (file = table_next(&hidden->files, &cursor));)
        file->was_merged = !file->is_unmerged;

    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);
    for (size_t i = 0; files[i]; i++) {
        pin_directories(hidden, plan, files[i]->path);
        plan_mount_late(plan, MOUNT_TEXT, files[i]->path, NULL);
    }
    ignore_add_to_plan(plan, files, &hidden->ignored, &hidden->lists);
    return true;
}

void hidden_fill(struct hidden *hidden, struct plan *plan, struct job *job, json_t *ready)
{
    AUTO(placeholders_free) struct stand_in_placeholders placeholders = {0};
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);

    hidden->ready = json_incref(ready);
    hidden->began = time(NULL);
    for (size_t i = 0; files[i]; i++) {
        AUTO_BUF struct buf text = {0};
        add_stand_in(&text, hidden, files[i], &placeholders);
        if (hidden_find_mask(plan, files[i]->path))
            plan_set_text(plan, files[i]->path, buf_span(&text));
    }
    hidden_git_begin_run(hidden, plan, job);
}

void hidden_announce(const struct hidden *hidden, const struct plan *plan)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);
    AUTO_BUF struct buf names = {0};
    AUTO_STRLIST struct strlist paths = {0};

    for (size_t i = 0; files[i]; i++)
        strlist_take(&paths, mem_format("%s%s", files[i]->path,
                                        files[i]->is_remembered
                                            ? " (as in an earlier run; --show ends that)"
                                        : files[i]->is_tracked ? " (its uncommitted changes)"
                                                               : ""));
    hidden_format_paths(&names, plan, &paths);
    if (paths.count)
        log_line("hidden from the agent: %s", buf_text(&names));
    hidden_git_announce(plan, &hidden->skipped);
}

void hidden_free(struct hidden *hidden)
{
    table_free(&hidden->files, hidden_file_free);
    table_free(&hidden->includes, hidden_file_free);
    strlist_free(&hidden->show);
    strlist_free(&hidden->blank);
    strlist_free(&hidden->sources);
    strlist_free(&hidden->configs);
    remembered_free(&hidden->remembered);
    if (hidden->state)
        skip_worktree_update(hidden->state);
    mem_free(hidden->state);
    strlist_free(&hidden->skipped);
    strlist_free(&hidden->lists);
    strlist_free(&hidden->protected);
    buf_free(&hidden->ignored);
    json_decref(hidden->ready);
    *hidden = (struct hidden){0};
}
