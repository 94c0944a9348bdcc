#include "sandbox/workspace/hidden/hidden.h"

#include <dirent.h>
#include <stdlib.h>

#include "common/dotenv.h"
#include "common/log.h"
#include "common/secret_text.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/index_edit.h"
#include "sandbox/plan/expose.h"
#include "sandbox/workspace/hidden/ignore_lists.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/hidden/stand_in.h"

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

static void add_secret(struct stand_in_placeholders *placeholders, struct span secret,
                       const char *placeholder)
{
    while (secret.len && strchr("\r\n", secret.ptr[secret.len - 1]))
        secret.len--;
    secret = span_trim(secret);
    if (secret.len)
        table_put(&placeholders->by_secret, secret, (char *)placeholder);
}

/* Maps the source's secret to its placeholder. False if only the broker can read the source. */
static bool add_source(struct stand_in_placeholders *placeholders, const struct source *source,
                       const char *placeholder)
{
    AUTO_BUF struct buf content = {0};
    AUTO_BUF struct buf secret = {0};
    AUTO_DOTENV struct dotenv dotenv = {0};
    struct error ignored;

    if (source->kind == SOURCE_ENV) {
        add_secret(placeholders, span_of(getenv(source->where)), placeholder);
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
    add_secret(placeholders, buf_span(&secret), placeholder);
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

static bool has_keys(const struct hidden_file *file)
{
    return !file->is_tracked && (file->kind == NAME_DOTENV || file->kind == NAME_NPMRC);
}

void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text)
{
    AUTO(placeholders_free) struct stand_in_placeholders placeholders = {0};
    buf_add(text, buf_span(&file->committed));
    if (!has_keys(file))
        return;
    placeholders_fill(&placeholders, hidden);
    stand_in_for_file(text, file->path, file->kind, &placeholders);
}

/* The scan does not enter toolchains, but a directory of scripts on PATH may have a .env. */
static void list_beside_tools(struct strlist *paths, const struct plan *plan)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        DIR *entries = plan->mounts[i].kind == MOUNT_READ && path_is_within(path, plan->home) &&
                               plan_shows(plan, path)
                           ? opendir(path)
                           : NULL;
        for (const struct dirent *entry; entries && (entry = readdir(entries));) {
            if (names_kind_in(path, entry->d_name))
                strlist_take(paths, path_join(path, entry->d_name));
        }
        if (entries)
            closedir(entries);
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
    bool has_placeholders = false;

    hidden->ready = json_incref(ready);
    hidden->began = time(NULL);
    for (size_t i = 0; files[i]; i++) {
        AUTO_BUF struct buf text = {0};
        buf_add(&text, buf_span(&files[i]->committed));
        if (has_keys(files[i])) {
            if (!has_placeholders)
                placeholders_fill(&placeholders, hidden);
            has_placeholders = true;
            stand_in_for_file(&text, files[i]->path, files[i]->kind, &placeholders);
        }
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
