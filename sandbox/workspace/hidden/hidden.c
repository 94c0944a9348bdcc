#include "sandbox/workspace/hidden/hidden.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/dotenv.h"
#include "common/encode.h"
#include "common/log.h"
#include "common/secret_text.h"
#include "common/text.h"
#include "common/writable.h"
#include "sandbox/control/freeze.h"
#include "sandbox/files/file_version.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"
#include "sandbox/plan/expose.h"
#include "sandbox/workspace/hidden/authored.h"
#include "sandbox/workspace/hidden/ignore_lists.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/hidden/stand_in.h"
#include "sandbox/workspace/hidden/tracked.h"
#include "sandbox/workspace/overlay_setup.h"

/* How many files the line at the start names. */
#define NAMED_MAX 10
/* The reason for which a file is remembered that git's settings include. */
#define INCLUDED "included"
#define OBJECT_NAME_MIN 40

static void file_free(void *pointer)
{
    struct hidden_file *file = pointer;
    if (!file)
        return;
    mem_free(file->path);
    mem_free(file->top);
    buf_free(&file->committed);
    mem_free(file);
}

const struct hidden_file *hidden_find(const struct hidden *hidden, const char *path)
{
    return table_get(&hidden->files, span_of(path));
}

static int compare_files(const void *a, const void *b)
{
    const char *first = (*(const struct hidden_file *const *)a)->path;
    const char *second = (*(const struct hidden_file *const *)b)->path;
    ptrdiff_t deeper = (strrchr(first, '/') - first) - (strrchr(second, '/') - second);
    return deeper ? (deeper > 0) - (deeper < 0) : strcmp(first, second);
}

/* Those nearest the top first, and then NULL. For mem_free. */
static const struct hidden_file **list_files(const struct hidden *hidden)
{
    const struct hidden_file **files = mem_array(hidden->files.count + 1, sizeof(void *));
    struct table_cursor cursor = {0};
    for (size_t i = 0; i < hidden->files.count; i++)
        files[i] = table_next(&hidden->files, &cursor);
    qsort(files, hidden->files.count, sizeof(void *), compare_files);
    return files;
}

/* Which files are hidden. */

/* The user's lists and the policy's, by real path. */
struct lists {
    struct table show, blank, sources, dotenv_sources;
};

static void add_real(struct table *set, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (real)
        table_put(set, span_of(real), set);
}

static void add_all_real(struct table *set, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        add_real(set, paths->items[i]);
}

/* P7: an agent can replace a file that is shown with a link to one that is hidden. */
static char *resolve_without_agent(const struct plan *plan, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    for (size_t i = 0; i < links.count; i += 2) {
        if (expose_is_agents(plan, links.items[i]))
            return NULL;
    }
    return TAKE(real);
}

/* Such a link is shown itself: its name hides nothing, and another reason still hides its target.
 */
static char *resolve_shown(const struct plan *plan, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *directory = resolve_without_agent(plan, parent);
    return directory ? resolve_without_agent(plan, path) ?: path_join(directory, basename(path))
                     : NULL;
}

bool hidden_is_shown(const struct hidden *hidden, const struct plan *plan, const char *path)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *shown = resolve_shown(plan, hidden->show.items[i]);
        if (shown && strcmp(shown, path) == 0)
            return true;
    }
    return false;
}

static void lists_fill(struct lists *lists, const struct hidden *hidden, const struct plan *plan)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *shown = resolve_shown(plan, hidden->show.items[i]);
        if (shown)
            table_put(&lists->show, span_of(shown), lists);
    }
    add_all_real(&lists->blank, &hidden->blank);
    add_all_real(&lists->sources, &hidden->sources);
    for (size_t i = 0; hidden->policy && i < hidden->policy->credential_count; i++) {
        const struct credential *credential = hidden->policy->credentials[i];
        for (size_t j = 0; j < credential->listed_count; j++) {
            if (credential->listed[j].kind == SOURCE_DOTENV)
                add_real(&lists->dotenv_sources, credential->listed[j].where);
        }
    }
}

static void lists_free(struct lists *lists)
{
    table_free(&lists->show, NULL);
    table_free(&lists->blank, NULL);
    table_free(&lists->sources, NULL);
    table_free(&lists->dotenv_sources, NULL);
}

static bool has(const struct table *set, const char *real)
{
    return table_get(set, span_of(real));
}

static bool is_listed(const struct lists *lists, const char *real)
{
    return has(&lists->blank, real) || has(&lists->sources, real);
}

/* As a ref or a reflog does. */
static bool starts_with_object_name(struct span text)
{
    return span_take_while(&text, hex_is_digit).len >= OBJECT_NAME_MIN && text.len &&
           strchr(" \n", text.ptr[0]);
}

/* A branch may be named prod.env. By content, since an agent can move a real one among the refs. */
static bool is_git_ref(const char *real)
{
    AUTO_BUF struct buf content = {0};
    REQUIRE(strstr(real, ".git/") && strstr(real, "/refs/") && tracked_read(real, &content));
    struct span text = buf_span(&content);
    return !text.len || span_starts_with(text, SPAN("ref: refs/")) || starts_with_object_name(text);
}

static bool is_ssh_key(const char *real)
{
    return span_starts_with(span_of(basename(real)), SPAN("id_"));
}

static bool is_in_package_tests(const char *real)
{
    for (const char *test = real; (test = strstr(test, "/test")); test++) {
        AUTO_FREE char *above = span_dup(span_make(real, (size_t)(test - real)));
        if (names_is_in_package(above))
            return true;
    }
    return false;
}

static bool mask(struct buf *out, const char *real, enum name_kind kind,
                 const struct mask_placeholders *placeholders)
{
    AUTO_BUF struct buf content = {0};
    if ((kind != NAME_DOTENV && kind != NAME_NPMRC) || !tracked_read(real, &content))
        return true;
    return (kind == NAME_DOTENV ? mask_dotenv : mask_npmrc)(out, buf_span(&content), placeholders);
}

/*
 * Packages ship such files by mistake, and SSH keys for their tests. A mount on one would make
 * `npm ci` fail (P8), but an agent can move a real .env there, so the content decides.
 */
static bool is_harmless_in_package(const char *real, enum name_kind kind)
{
    AUTO_BUF struct buf unwanted = {0};
    REQUIRE(names_is_in_package(real));
    if (kind == NAME_CREDENTIAL)
        return is_ssh_key(real) && is_in_package_tests(real);
    return !mask(&unwanted, real, kind, &(struct mask_placeholders){0});
}

static const struct mount *find_mask(const struct plan *plan, const char *real)
{
    const struct mount *mount = plan_mount_over(plan, real);
    bool is_text = mount && (mount->kind == MOUNT_TEXT || mount->kind == MOUNT_MASK);
    return is_text && strcmp(mount->path, real) == 0 ? mount : NULL;
}

/* Whether the agent would see the host's file, were it not for a mask. */
static bool is_in_view(const struct hidden *hidden, const struct plan *plan, const char *real,
                       bool is_wished)
{
    return plan_shows(plan, real) ||
           (find_mask(plan, real) && (is_wished || hidden_find(hidden, real)));
}

/* What the name of `path`, which leads to `real`, makes of that file. */
static enum name_kind kind_by_name(const struct lists *lists, const char *path, const char *real)
{
    enum name_kind kind = names_kind(path);
    bool is_spared = !kind || has(&lists->show, path) || has(&lists->show, real) ||
                     is_git_ref(real) || is_harmless_in_package(real, kind);
    return is_spared ? NAME_ORDINARY : kind;
}

static enum name_kind kind_by_record(const struct hidden *hidden, const struct lists *lists,
                                     const char *real)
{
    const struct remembered_file *old = remembered_find(&hidden->remembered, real);
    if (old && strcmp(old->reason, INCLUDED) == 0 && strlist_has(&hidden->configs, real))
        return NAME_ORDINARY;
    return old && !has(&lists->show, real) && !has(&lists->show, old->reason) ? old->kind
                                                                              : NAME_ORDINARY;
}

/* How `path`, which leads to `real`, is to be hidden if git does not hold it. */
static enum name_kind choose_kind(const struct hidden *hidden, const struct lists *lists,
                                  const struct plan *plan, const char *path, const char *real)
{
    struct stat status;

    if (stat(real, &status) < 0 || !S_ISREG(status.st_mode) ||
        !is_in_view(hidden, plan, real, is_listed(lists, real)))
        return NAME_ORDINARY;
    /* All of a `file:` source is the secret, even a part that reads like a key. */
    if (is_listed(lists, real))
        return has(&lists->dotenv_sources, real) && !has(&lists->blank, real) ? NAME_DOTENV
                                                                              : NAME_CREDENTIAL;
    return kind_by_name(lists, path, real)
               ?: kind_by_name(lists, real, real) ?: kind_by_record(hidden, lists, real);
}

/* Whether its name might not hide it in another directory, as among a package's tests or refs. */
static bool depends_on_place(const char *real)
{
    AUTO_BUF struct buf content = {0};
    return !names_is_hidden(basename(real)) || is_ssh_key(real) ||
           (tracked_read(real, &content) && starts_with_object_name(buf_span(&content)));
}

/* Records those of `paths` that are hidden for more than their names, and forgets the shown. */
static bool remember(struct hidden *hidden, const struct lists *lists, const struct strlist *paths,
                     struct error *err)
{
    AUTO_FREE struct remembered_file *files = NULL;
    AUTO_STRLIST struct strlist reals = {0};
    size_t count = 0;

    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *real = realpath(paths->items[i], NULL);
        if (!real)
            continue;
        struct hidden_file *file = table_get(&hidden->files, span_of(real));
        enum name_kind named = kind_by_name(lists, paths->items[i], real);
        enum name_kind kind = named ?: kind_by_record(hidden, lists, real);
        if (file ? !kind || !depends_on_place(real) : kind || strlist_has(&hidden->configs, real))
            continue;
        if (file && named)
            file->is_remembered = false;
        *APPEND(files, count) =
            (struct remembered_file){real, paths->items[i], kind, file_id_of(real)};
        strlist_take(&reals, TAKE(real));
    }
    return remembered_update(&hidden->remembered, files, count, err);
}

/* Whether the agent of another run can write to the index at `top`. In doubt it is true. */
static bool is_open_to_other_run(const struct hidden *hidden, const struct plan *plan,
                                 const char *top)
{
    AUTO_FREE char *state =
        hidden->remembered.record ? path_parent(hidden->remembered.record) : NULL;
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_STRLIST struct strlist records = {0};
    struct error ignored;

    if (!top || !repository_at(&repository, top))
        return true;
    if (state)
        guard_record_list(state, &records);
    for (size_t i = 0; i < records.count; i++) {
        AUTO_FREE char *stored = path_join(records.items[i], "record");
        /* A run that has stored none has no agent yet, and may be about to take its lock. */
        if (access(stored, F_OK) < 0 ||
            (plan->guards && strcmp(records.items[i], plan->guards->directory) == 0))
            continue;
        AUTO_GUARDS struct guard_record *other =
            guard_record_load(state, records.items[i], &ignored);
        if (!other || guard_record_has_root_over(other, repository.git_dir))
            return true;
    }
    return false;
}

/* `file` has an entry by its name. This takes it back, or completes it. */
static void settle(struct hidden *hidden, const struct lists *lists, const struct plan *plan,
                   struct tracked *tracked)
{
    struct hidden_file *file = table_get(&hidden->files, span_of(tracked->path));
    bool is_blank = has(&lists->blank, file->path);

    /* P1: forged stages could list guesses, and learn which lines the file has. */
    if (tracked->is_unmerged &&
        (file->was_merged || is_open_to_other_run(hidden, plan, tracked->top))) {
        tracked->is_unchanged = false;
        tracked->is_unmerged = !file->was_merged;
        buf_clear(&tracked->committed);
    }
    file->top = TAKE(tracked->top);
    file->is_in_index = tracked->is_tracked;
    file->is_unmerged = tracked->is_unmerged;
    file->was_untracked |= !tracked->is_tracked;
    if (is_blank && tracked->is_tracked)
        log_line("warning: git tracks %s, so the agent can read it with `git show`; untrack it, or "
                 "do not hide it",
                 file->path);
    if (!is_listed(lists, file->path) &&
        (tracked->is_unchanged || (tracked->is_tracked && authored_has(file->path)))) {
        file_free(table_remove(&hidden->files, span_of(file->path)));
    } else if (tracked->is_tracked && !tracked->is_unchanged && !is_blank) {
        file->is_tracked = true;
        buf_add(&file->committed, buf_span(&tracked->committed));
    }
}

/* Each of `paths` that is to be hidden gets an entry, in place of any that it had. */
static bool decide(struct hidden *hidden, const struct plan *plan, const struct strlist *paths,
                   struct error *err)
{
    AUTO(lists_free) struct lists lists = {0};
    AUTO_FREE struct tracked *chosen = NULL;
    struct table seen = {0};
    size_t count = 0;

    lists_fill(&lists, hidden, plan);
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *real = realpath(paths->items[i], NULL);
        if (!real || has(&seen, real))
            continue;
        enum name_kind kind = choose_kind(hidden, &lists, plan, paths->items[i], real);
        const struct hidden_file *old = hidden_find(hidden, real);
        bool was_untracked = old && old->was_untracked, was_merged = old && old->was_merged;
        file_free(table_remove(&hidden->files, span_of(real)));
        if (!kind)
            continue;
        struct hidden_file *file = NEW(struct hidden_file);
        bool is_remembered = !is_listed(&lists, real) &&
                             !kind_by_name(&lists, paths->items[i], real) &&
                             !kind_by_name(&lists, real, real);
        *file = (struct hidden_file){TAKE(real), .kind = kind, .is_remembered = is_remembered,
                                     .was_untracked = was_untracked, .was_merged = was_merged};
        table_put(&hidden->files, span_of(file->path), file);
        table_put(&seen, span_of(file->path), file);
        APPEND(chosen, count)->path = file->path;
    }
    table_free(&seen, NULL);

    tracked_look_up(chosen, count, plan);
    for (size_t i = 0; i < count; i++) {
        settle(hidden, &lists, plan, &chosen[i]);
        tracked_free(&chosen[i]);
    }
    return remember(hidden, &lists, paths, err);
}

/* Adds number `index` of a list of `count` files. */
static void add_name(struct buf *line, const struct plan *plan, const char *path, const char *note,
                     size_t index, size_t count)
{
    if (index == NAMED_MAX)
        buf_printf(line, " and %zu more", count - NAMED_MAX);
    if (index >= NAMED_MAX)
        return;
    buf_add_text(line, index ? ", " : "");
    if (path_is_within(path, plan->directory) && strcmp(plan->directory, plan->home) != 0) {
        path += strlen(plan->directory) + 1;
    } else if (path_is_within(path, plan->home)) {
        path += strlen(plan->home);
        buf_add_byte(line, '~');
    }
    buf_printf(line, "%s%s", path, note);
}

static void announce_skipped(const struct plan *plan, const struct strlist *paths)
{
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < paths->count; i++)
        add_name(&names, plan, paths->items[i], "", i, paths->count);
    if (paths->count)
        log_line("until the run ends, git skips %s, outside the sandbox too: it commits no change "
                 "to a hidden or protected file, and refuses a checkout or merge that would "
                 "replace one (--show shows a hidden one)",
                 buf_text(&names));
}

static bool has_live_index(const struct plan *plan, const struct repository *repository)
{
    return plan->guards && guard_record_has_root_over(plan->guards, repository->git_dir) &&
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

/* Adds what `git ls-files OPTION` gives under each read-only mount in a tree that git can change.
 */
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
 * P8: git cannot replace a mount. It would say so and go on, and later commit the stand-in as an
 * edit. `added` gets the files that git did not skip before.
 */
static bool skip_tracked(struct hidden *hidden, const struct plan *plan, struct strlist *added,
                         struct error *err)
{
    AUTO_FREE const struct hidden_file **files = list_files(hidden);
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
        AUTO_FREE char *git_dir = find_mask(plan, file->path) ? find_live_index(plan, file) : NULL;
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
    AUTO_FREE const struct hidden_file **files =
        mem_array(hidden->files.count + hidden->includes.count + 1, sizeof files[0]);
    struct table_cursor cursor = {0}, includes = {0};
    size_t count = 0;
    struct error why;

    while ((files[count] = table_next(&hidden->files, &cursor)))
        count++;
    while ((files[count] = table_next(&hidden->includes, &includes)))
        count++;
    if (plan->guards && !index_repair_record(plan->guards, files, &why))
        log_line("warning: after the run, check that git tracks no hidden file: %s", why.text);
}

static bool has_locked_index(const struct hidden *hidden, const struct plan *plan)
{
    struct table_cursor cursor = {0};
    for (const struct hidden_file *file; (file = table_next(&hidden->files, &cursor));) {
        AUTO_FREE char *git_dir = find_live_index(plan, file);
        if (git_dir && tracked_is_index_locked(git_dir))
            return true;
    }
    return false;
}

static void skip_tracked_late(struct hidden *hidden, const struct plan *plan)
{
    AUTO_STRLIST struct strlist added = {0};
    struct error why;

    /* The agent's git may have been frozen while it held the lock. Nothing else is tried again. */
    if (!skip_tracked(hidden, plan, &added, &why) && !has_locked_index(hidden, plan)) {
        log_line("warning: %s", why.text);
        hidden->is_index_behind = false;
    }
    announce_skipped(plan, &added);
}

void hidden_retry(struct hidden *hidden, const struct plan *plan)
{
    if (!has_locked_index(hidden, plan))
        skip_tracked_late(hidden, plan);
}

/* The user's git writes the index after the files, so until then a checkout looks like an edit. */
static bool await_checkout(const struct hidden_file *file)
{
    AUTO_REPOSITORY struct repository repository = {0};
    return file->top && repository_at(&repository, file->top) &&
           tracked_is_index_locked(repository.git_dir) && tracked_await_index(repository.git_dir);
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
    bool is_recorded = decide(hidden, plan, &paths, &why);
    const struct hidden_file *file = hidden_find(hidden, real);
    if (file && (await_checkout(file) || file->is_in_index)) {
        is_recorded = decide(hidden, plan, &paths, &why);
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
    record_untracked(hidden, plan);
    if ((file && file->is_in_index) != strlist_has(&hidden->skipped, real))
        skip_tracked_late(hidden, plan);
    return file;
}

/* What stands in for them. */

static void add_secret(struct mask_placeholders *placeholders, struct span secret,
                       const char *placeholder)
{
    while (secret.len && strchr("\r\n", secret.ptr[secret.len - 1]))
        secret.len--;
    secret = span_trim(secret);
    if (secret.len)
        table_put(&placeholders->by_secret, secret, (char *)placeholder);
}

/* False if only the broker can read the source. */
static bool add_source(struct mask_placeholders *placeholders, const struct source *source,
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
    REQUIRE(real && tracked_read(real, &content));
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

/* The result holds secrets, so it is made for one pass over the files and then wiped (P1). */
static void placeholders_fill(struct mask_placeholders *placeholders, const struct hidden *hidden)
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

static void placeholders_free(struct mask_placeholders *placeholders)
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
    AUTO(placeholders_free) struct mask_placeholders placeholders = {0};
    buf_add(text, buf_span(&file->committed));
    if (!has_keys(file))
        return;
    placeholders_fill(&placeholders, hidden);
    mask(text, file->path, file->kind, &placeholders);
}

/* At the start of a run. */

/* The survey does not enter toolchains, but a directory of scripts on PATH may have a .env. */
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

/* Whether an agent could put the file where `show` looks, by renaming directories (P7). */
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

/* Git inside ignores a file without a hidden name by its path alone. An .envrc is guarded too. */
static void pin_directories(const struct hidden *hidden, struct plan *plan, const char *real)
{
    if (!names_is_hidden(basename(real)) || names_is_guarded(basename(real)) ||
        could_be_shown(hidden, plan, real))
        expose_pin_above(plan, real);
}

/* The agent reads such a file without its credentials, so its entry is reviewed too (untrack.h). */
static void add_include(struct hidden *hidden, const struct plan *plan, const char *path)
{
    AUTO(tracked_free) struct tracked tracked = {path};

    tracked_look_up(&tracked, 1, plan);
    if (hidden_find(hidden, path) || (tracked.is_tracked && tracked.is_unchanged))
        return;
    struct hidden_file *file = NEW(struct hidden_file);
    *file =
        (struct hidden_file){mem_strdup(path), TAKE(tracked.top), .is_in_index = tracked.is_tracked,
                             .was_untracked = !tracked.is_tracked};
    file_free(table_put(&hidden->includes, span_of(path), file));
}

/* P7: only an include marks such a file, and an agent can close the directory that has the include.
 */
static bool remember_configs(struct hidden *hidden, const struct plan *plan, struct error *err)
{
    AUTO_FREE struct remembered_file *files = NULL;
    size_t count = 0;

    for (size_t i = 0; i < hidden->configs.count; i++) {
        char *path = hidden->configs.items[i];
        AUTO_BUF struct buf text = {0};
        AUTO_BUF struct buf clean = {0};
        struct error ignored;
        if (!strstr(path, ".git/") && plan_shows(plan, path) && tracked_read(path, &text) &&
            git_config_sanitize(buf_span(&text), &clean, &ignored) &&
            !span_equal(buf_span(&text), buf_span(&clean)))
            *APPEND(files, count) =
                (struct remembered_file){path, (char *)INCLUDED, NAME_CREDENTIAL, file_id_of(path)};
    }
    for (size_t i = 0; i < count; i++)
        add_include(hidden, plan, files[i].path);
    return remembered_update(&hidden->remembered, files, count, err);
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
    TRY(decide(hidden, plan, &all, err) && remember_configs(hidden, plan, err));
    warn_of_shown_links(hidden, plan);
    struct table_cursor cursor = {0};
    for (struct hidden_file *file; (file = table_next(&hidden->files, &cursor));)
        file->was_merged = !file->is_unmerged;

    AUTO_FREE const struct hidden_file **files = list_files(hidden);
    for (size_t i = 0; files[i]; i++) {
        pin_directories(hidden, plan, files[i]->path);
        plan_mount_late(plan, MOUNT_TEXT, files[i]->path, NULL);
    }
    ignore_add_to_plan(plan, files, &hidden->ignored, &hidden->lists);
    return true;
}

void hidden_fill(struct hidden *hidden, struct plan *plan, struct job *job, json_t *ready)
{
    AUTO(placeholders_free) struct mask_placeholders placeholders = {0};
    AUTO_FREE const struct hidden_file **files = list_files(hidden);
    AUTO_STRLIST struct strlist deleted = {0};
    bool has_placeholders = false;
    struct error why;

    hidden->ready = json_incref(ready);
    hidden->began = time(NULL);
    for (size_t i = 0; files[i]; i++) {
        AUTO_BUF struct buf text = {0};
        buf_add(&text, buf_span(&files[i]->committed));
        if (has_keys(files[i])) {
            if (!has_placeholders)
                placeholders_fill(&placeholders, hidden);
            has_placeholders = true;
            mask(&text, files[i]->path, files[i]->kind, &placeholders);
        }
        if (find_mask(plan, files[i]->path))
            plan_set_text(plan, files[i]->path, buf_span(&text));
    }
    if (plan->guards)
        skip_worktree_begin_run(plan->guards, &deleted);
    for (size_t i = 0; i < deleted.count; i++)
        ignore_add_path(&hidden->ignored, deleted.items[i]);
    record_untracked(hidden, plan);
    ignore_add_to_job(job, plan, &hidden->ignored);
    AUTO_STRLIST struct strlist protected = {0};
    list_protected(plan, "--cached", &protected);
    for (size_t i = 0; i < protected.count; i++) {
        /* One may lie in a `write` path inside, or be a submodule. */
        if (!plan_lets_write(plan, protected.items[i]) &&
            !hidden_find(hidden, protected.items[i]) &&
            !S_ISDIR(version_at(protected.items[i]).mode))
            STRLIST_ADD(&hidden->protected, protected.items[i]);
    }
    if (!skip_tracked(hidden, plan, NULL, &why))
        log_line("warning: %s", why.text);
}

/* A stand-in has been through no filter such as git-crypt's. */
static bool looks_edited(const struct hidden_file *file, const struct repository *repository)
{
    return !file->is_tracked || tracked_has_filter(repository, file->path);
}

bool hidden_skip_in_copy(const struct hidden *hidden, const struct plan *plan, int init,
                         struct error *err)
{
    AUTO_FREE const struct hidden_file **files = list_files(hidden);

    for (size_t i = 0; files[i]; i++) {
        AUTO_REPOSITORY struct repository repository = {0};
        if (!files[i]->top || !repository_at(&repository, files[i]->top))
            continue;
        const struct mount *over = plan_mount_over(plan, repository.git_dir);
        AUTO_BUF struct buf word = {0};
        text_add_shell(&word, span_of(files[i]->path));
        /* P8: git sets no skip-worktree bit on such a file. */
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
        TRY(skip_worktree_in_copy(&repository, root, files[i]->path, err));
    }
    return true;
}

void hidden_review(const struct hidden *hidden, const struct plan *plan)
{
    AUTO_FREE const struct hidden_file **files = list_files(hidden);
    AUTO_STRLIST struct strlist missing = {0};
    AUTO_BUF struct buf names = {0};

    if (!hidden->began)
        return;
    ignore_review(plan, files, hidden->began);
    /* No bit can keep a checkout from adding a file to the index. */
    AUTO_STRLIST struct strlist deleted = {0};
    list_protected(plan, "--deleted", &deleted);
    for (size_t i = 0; i < deleted.count; i++) {
        if (!strlist_has(&hidden->protected, deleted.items[i]))
            STRLIST_ADD(&missing, deleted.items[i]);
    }
    for (size_t i = 0; i < missing.count; i++)
        add_name(&names, plan, missing.items[i], "", i, missing.count);
    if (missing.count)
        log_line(
            "warning: git could not make %s in a protected directory, so `git commit -a` would "
            "commit a deletion; `git restore` makes what is missing",
            buf_text(&names));
}

void hidden_announce(const struct hidden *hidden, const struct plan *plan)
{
    AUTO_FREE const struct hidden_file **files = list_files(hidden);
    AUTO_BUF struct buf names = {0};
    size_t count = hidden->files.count;

    for (size_t i = 0; i < count; i++)
        add_name(&names, plan, files[i]->path,
                 files[i]->is_remembered ? " (as in an earlier run; --show ends that)"
                 : files[i]->is_tracked  ? " (its uncommitted changes)"
                                         : "",
                 i, count);
    if (count)
        log_line("hidden from the agent: %s", buf_text(&names));
    announce_skipped(plan, &hidden->skipped);
}

void hidden_free(struct hidden *hidden)
{
    table_free(&hidden->files, file_free);
    table_free(&hidden->includes, file_free);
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
