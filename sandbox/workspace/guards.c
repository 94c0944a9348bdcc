#include "sandbox/workspace/guards.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sorted.h"
#include "policy/writable.h"
#include "sandbox/knob.h"
#include "sandbox/late.h"
#include "sandbox/view/expose.h"
#include "sandbox/view/git.h"
#include "sandbox/view/git_settings.h"
#include "sandbox/workspace/git.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_keys.h"
#include "sandbox/workspace/guard_copy.h"
#include "sandbox/workspace/guard_review.h"
#include "sandbox/workspace/tree.h"

struct start {
    struct guard_record *guards;
    struct plan *plan;
    struct guard_record **others; /* runs that have not been reviewed */
    size_t other_count;
    struct words removable; /* linked worktrees and their git directories */
    struct table paths;     /* what is to be guarded, and whether as a git config */
    struct words order;     /* the same paths */
};

static bool is_config_name(const char *path)
{
    const char *name = basename(path);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *head = path_join(parent, "HEAD");

    if (strcmp(name, "config") == 0 || strcmp(name, "config.worktree") == 0)
        return strstr(path, "/.git/") || access(head, F_OK) == 0 ||
               span_ends_with(span_of(parent), SPAN("/.config/git"));
    /* What else a repository names beside its config is an included file. */
    return strcmp(name, ".gitconfig") == 0 ||
           (strcmp(basename(parent), ".git") == 0 && !names_is_guarded(path));
}

/* `path` with the links on its way resolved as far as it exists, and a last one left as it is. */
/* NOLINTNEXTLINE(misc-no-recursion): the path gets shorter. */
static char *resolve_parent(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *real = realpath(parent, NULL) ?: resolve_parent(parent);
    const char *name = basename(path);
    if (strcmp(name, "..") == 0)
        return path_parent(real);
    return !name[0] || strcmp(name, ".") == 0 ? TAKE(real)
                                              : mem_format("%s/%s", real[1] ? real : "", name);
}

static void want(struct start *start, const char *path, bool is_config)
{
    static bool answers[] = {false, true};
    if (!guard_record_has_root_over(start->guards, path) || table_get(&start->paths, span_of(path)))
        return;
    table_put(&start->paths, span_of(path), &answers[is_config]);
    WORDS_ADD(&start->order, path);
}

/* The host follows links, so each on the way is guarded, and so is the place that they lead to. */
static void want_with_links(struct start *start, const char *path)
{
    AUTO_TEXTS struct texts links = {0};
    AUTO_FREE char *real = writable_trace(path, &links);
    AUTO_FREE char *end = real ? TAKE(real) : resolve_parent(path);

    for (size_t i = 0; i < links.count; i += 2) {
        want(start, links.of[i], false);
        if (strcmp(links.of[i], end) != 0)
            continue;
        /* It leads to something that the agent could make. */
        AUTO_FREE char *parent = path_parent(links.of[i]);
        AUTO_FREE char *target = path_join(parent, links.of[i + 1]);
        mem_free(end);
        end = resolve_parent(target);
    }
    /* A `.git` that links to a git directory: the files in it are found by themselves. */
    if (strcmp(basename(path), ".git") != 0 || !links.count || strcmp(end, path) == 0)
        want(start, end, is_config_name(path));
}

static void note_cover(struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    guard->self = file_id_of(guard->path);
    guard->parent = file_id_of(parent);
}

/* The other run that can have written what is at `path`, or NULL. */
static const struct guard_record *other_writer(const struct start *start, const char *path)
{
    for (size_t i = 0; i < start->other_count; i++) {
        const struct guard_record *other = start->others[i];
        const struct guard *guard = guard_record_over(other, path);
        if (guard_record_has_root_over(other, path) &&
            !(guard &&
              (guard->kind == GUARD_LIVE || (guard_is_in_place(guard) && !guard->is_exposed))))
            return other;
    }
    return NULL;
}

/* Whichever run ends last must put back the user's version, and not the other agent's. */
static void inherit(struct start *start, const struct guard_record *other)
{
    for (size_t i = 0; i < other->count; i++) {
        const struct guard *theirs = other->of[i];
        if (theirs->kind != GUARD_SHARED || !plan_lets_write(start->plan, theirs->path) ||
            guard_record_over(start->guards, theirs->path))
            continue;
        struct guard *ours = guard_record_add(start->guards, theirs->path, GUARD_SHARED);
        ours->is_config = theirs->is_config;
        saved_copy(&ours->host, &theirs->host);
    }
}

static bool load_others(struct start *start, struct error *err)
{
    AUTO_WORDS struct words directories = {0};
    guard_record_list(start->guards->state, &directories);
    for (size_t i = 0; i < directories.count; i++) {
        if (strcmp(directories.of[i], start->guards->directory) == 0)
            continue;
        struct guard_record *other =
            guard_record_load(start->guards->state, directories.of[i], err);
        TRY(other);
        *APPEND(start->others, start->other_count) = other;
    }
    return true;
}

static bool is_in_wanted(const struct start *start, const char *path)
{
    for (size_t i = 0; i < start->order.count; i++) {
        if (path_is_within(path, start->order.of[i]))
            return true;
    }
    return false;
}

static void add_live(struct start *start, const struct words *write)
{
    for (size_t i = 0; i < write->count; i++) {
        AUTO_FREE char *real = realpath(write->of[i], NULL);
        if (!real || path_is_within(start->plan->folder, real) ||
            !(names_is_guarded(real + 1) || is_in_wanted(start, real)))
            continue;
        guard_record_add(start->guards, real, GUARD_LIVE);
        /* Git replaces a file by renaming another over it, which a mount would refuse. */
        AUTO_FREE char *parent = path_parent(real);
        struct stat status;
        if (stat(real, &status) == 0 && !S_ISDIR(status.st_mode) && !is_in_wanted(start, parent) &&
            plan_lets_write(start->plan, parent) && plan_lets_write(start->plan, real))
            plan_unmount(start->plan, real);
    }
}

static void add_fixed(struct start *start)
{
    const struct plan *plan = start->plan;
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        if (plan->mounts[i].kind == MOUNT_LINK || plan_lets_write(plan, path) ||
            !guard_record_has_root_over(start->guards, path))
            continue;
        if (plan->mounts[i].kind == MOUNT_TEXT && !table_get(&start->paths, span_of(path)))
            continue;
        struct guard *guard = guard_record_add(start->guards, path, GUARD_FIXED);
        if (!names_is_guarded(basename(path)) || !other_writer(start, path))
            note_cover(guard);
    }
}

static void add_repositories(struct start *start, const struct words *repositories)
{
    for (size_t i = 0; i < repositories->count; i++) {
        const char *path = repositories->of[i];
        const struct guard_record *other = other_writer(start, path);
        if (!guard_record_has_root_over(start->guards, path))
            continue;
        if (!other || words_has(&other->repositories, path))
            WORDS_ADD(&start->guards->repositories, path);

        /* P7: only a linked worktree is removable, and an agent can put a `gitdir` in any other. */
        AUTO_FREE char *common_file = path_join(path, "commondir");
        AUTO_FREE char *common = knob_read(common_file);
        if (!common[0] || span_starts_with(SPAN(STUB_COMMONDIR), span_of(common)))
            continue;
        AUTO_FREE char *marker_file = path_join(path, "gitdir");
        AUTO_FREE char *named = knob_read(marker_file);
        AUTO_FREE char *marker = path_join(path, named);
        AUTO_FREE char *real = named[0] ? realpath(marker, NULL) : NULL;
        AUTO_FREE char *top = real ? path_parent(real) : NULL;
        if (top && plan_lets_write(start->plan, top) && !path_is_within(start->plan->folder, top))
            WORDS_ADD(&start->removable, top, path);
    }
}

/* Git and package managers remove these whole, which they could not with a mount inside (P8). */
static bool must_be_removable(const struct start *start, const char *path)
{
    const char *folder = start->plan->folder;
    const char *below = path_is_within(path, folder) ? path + strlen(folder) : path;
    AUTO_FREE char *parent = path_parent(path);
    bool is_submodules = strcmp(basename(path), ".git") == 0 && !path_is_within(folder, parent);
    if (is_submodules || names_is_in_package(below))
        return true;
    for (size_t i = 0; i < start->removable.count; i++) {
        if (path_is_within(path, start->removable.of[i]))
            return true;
    }
    return false;
}

/* Makes each of `files` that git tracks shared, since git unlinks a file to change it. */
static void share_tracked(struct guard_record *guards, struct words *files)
{
    for (size_t i = 0; i < files->count; i++) {
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_WORDS struct words arguments = {0};
        AUTO_BUF struct buf tracked = {0};
        AUTO_FREE char *parent = files->of[i][0] ? path_parent(files->of[i]) : NULL;
        struct error ignored;
        if (!parent || !repository_find(&repository, parent) || !repository.top)
            continue;

        /* One git for each repository. A file that it answers for is not asked about again. */
        WORDS_ADD(&arguments, "ls-files", "-z", "--");
        for (size_t j = i; j < files->count && arguments.count < 1000; j++) {
            AUTO_REPOSITORY struct repository its = {0};
            if (!path_is_within(files->of[j], repository.top))
                continue;
            AUTO_FREE char *directory = path_parent(files->of[j]);
            if (repository_find(&its, directory) && its.top && !strcmp(its.top, repository.top)) {
                WORDS_ADD(&arguments, files->of[j] + strlen(repository.top) + 1);
                files->of[j][0] = '\0';
            }
        }
        if (!git_run(&(struct git_call){&repository, (const char *const *)arguments.of}, &tracked,
                     &ignored))
            continue;
        for (struct span rest = buf_span(&tracked); rest.len;) {
            struct span name = span_take_until(&rest, '\0');
            AUTO_FREE char *path = mem_format("%s/%.*s", repository.top, SPAN_ARGS(name));
            struct guard *guard = table_get(&guards->by_path, span_of(path));
            if (guard && guard->kind == GUARD_PRIVATE)
                guard->kind = GUARD_SHARED;
        }
    }
}

static bool may_be_tracked(const struct guard *guard)
{
    const struct saved_file *top = saved_find(&guard->host, "");
    return top && S_ISREG(top->mode) && !strstr(guard->path, "/.git/") &&
           strcmp(basename(guard->path), ".git") != 0;
}

/* The mounts in a guarded directory stay as they are. Those that only pin a place are not such. */
static bool is_pin(const struct guard_record *guards, const struct plan *plan,
                   const struct mount *mount)
{
    return plan_lets_write(plan, mount->path) && !words_has(&guards->roots, mount->path);
}

static int compare_mount(const void *path, const void *mount)
{
    return strcmp(path, ((const struct mount *)mount)->path);
}

/* The names under `path` that are mounted on: pins, or all others. */
static void list_mounts_under(const struct guard_record *guards, const struct plan *plan,
                              const char *path, bool pins, struct words *names)
{
    AUTO_FREE char *prefix = mem_format("%s/", path);
    size_t first = sorted_lower_bound(prefix, plan->mounts, plan->mount_count, sizeof *plan->mounts,
                                      compare_mount);
    const struct mount *end = plan->mounts + plan->mount_count;
    bool has_checkouts = strcmp(basename(path), ".claude") == 0;

    for (const struct mount *mount = plan->mounts + first; mount < end; mount++) {
        struct span name = span_of(mount->path);
        if (!span_take_prefix(&name, span_of(prefix)))
            break;
        if (is_pin(guards, plan, mount) == pins &&
            !(has_checkouts && path_is_within(name.ptr, "worktrees")))
            WORDS_ADD(names, name.ptr);
    }
}

static bool read_host(const struct guard_record *guards, const struct plan *plan,
                      struct guard *guard, struct error *err)
{
    saved_free(&guard->host);
    guard_set_exceptions(&guard->host, guard->path);
    list_mounts_under(guards, plan, guard->path, false, &guard->host.left_out);
    return saved_read(&guard->host, guard->path, "", err);
}

static bool can_be_private(const struct guard *guard)
{
    const struct saved_file *top = saved_find(&guard->host, "");
    return top && !S_ISLNK(top->mode);
}

/* Fails closed: text that git cannot parse may hold a credential, and is shown as empty. */
static void sanitize(struct span text, struct buf *out)
{
    struct error ignored;
    if (!git_config_sanitize(text, out, &ignored))
        buf_clear(out);
}

/* A mount needs something to cover. */
static void add_mount_points(struct saved *given, const char *path)
{
    AUTO_WORDS struct words names = given->left_out;

    /* Where nothing is mounted the agent writes to the copy, and that must be held, not dropped. */
    given->left_out = (struct words){0};
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.of[i];
        AUTO_FREE char *place = tree_join(path, name);
        AUTO_FREE char *above =
            span_dup(span_make(name, (size_t)MAX(basename(name) - name - 1, 0)));
        struct stat status;
        if (lstat(place, &status) < 0 || S_ISLNK(status.st_mode) || !saved_find(given, above))
            continue;
        saved_put(given, name, S_ISDIR(status.st_mode) ? S_IFDIR | 0755 : S_IFREG | 0600, SPAN(""));
        WORDS_ADD(&given->left_out, name);
    }
}

/* `source` is what the host has at the guard's path now. */
static bool make_copy(struct guard_record *guards, struct guard *guard, const struct saved *source,
                      struct error *err)
{
    AUTO_SAVED struct saved before = guard->given;

    guard->given = (struct saved){0};
    saved_copy(&guard->given, source);
    if (guard->is_late)
        guard_copy_drop_credentials(guards, guard->path, &guard->given, &before);
    guard->is_config &= S_ISREG(source->files[0].mode);
    if (guard->is_config) {
        AUTO_BUF struct buf clean = {0};
        sanitize(saved_text(source), &clean);
        saved_put(&guard->given, "", source->files[0].mode, buf_span(&clean));
    }
    add_mount_points(&guard->given, guard->path);
    /* A git that is about to write has followed the link already, so a config keeps its name. */
    if (!guard->is_config || !guard->number)
        guard->number = ++guards->copies;
    guard->link_number = guard->is_config ? guard->number : 0;
    AUTO_FREE char *private = guard_private_path(guards, guard);
    /* The agent can write in the directory of config files, and so could have taken the name. */
    return tree_remove(AT_FDCWD, private, err) && saved_write(&guard->given, private, "", err);
}

static void mount_copy(const struct guard_record *guards, struct plan *plan,
                       const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_WORDS struct words pins = {0};

    /* Git follows a link before it locks and replaces its config, so only a link lets it write. */
    if (guard->is_config) {
        AUTO_FREE char *inside = path_join(GUARDS_GIT_DIRECTORY, basename(private));
        plan_mount_late(plan, MOUNT_LINK, guard->path, inside);
        return;
    }
    list_mounts_under(guards, plan, guard->path, true, &pins);
    for (size_t i = 0; i < pins.count; i++) {
        AUTO_FREE char *path = path_join(guard->path, pins.of[i]);
        AUTO_FREE char *source = path_join(private, pins.of[i]);
        plan_mount_late(plan, MOUNT_WRITE, path, source);
    }
    plan_mount_late(plan, MOUNT_WRITE, guard->path, private);

    AUTO_FREE char *checkouts = path_join(guard->path, "worktrees");
    const struct saved_file *place = saved_find(&guard->given, "worktrees");
    if (strcmp(basename(guard->path), ".claude") == 0 && place && S_ISDIR(place->mode) &&
        strcmp(plan_mount_over(plan, checkouts)->path, checkouts) != 0)
        plan_mount_late(plan, MOUNT_WRITE, checkouts, checkouts);
}

/* A mount cannot be renamed. Editors run git all the time, so its directories must stay put. */
static void pin_git_directories(struct plan *plan, const char *path)
{
    AUTO_FREE char *place = path_parent(path);
    for (bool is_top = false; !is_top; *strrchr(place, '/') = '\0') {
        if (plan_lets_write(plan, place) && strcmp(plan_mount_over(plan, place)->path, place) != 0)
            plan_mount_late(plan, MOUNT_WRITE, place, place);
        is_top = !strstr(place, "/.git/");
    }
}

/* `claude --worktree` works in .claude/worktrees, which must exist to be mounted from the host. */
static bool make_room_for_checkouts(struct plan *plan, const struct guard *guard, struct error *err)
{
    AUTO_FREE char *checkouts = path_join(guard->path, "worktrees");
    AUTO_FREE char *parent = path_parent(guard->path);
    AUTO_FREE char *marker = path_join(parent, ".git");
    return strcmp(basename(guard->path), ".claude") != 0 || access(marker, F_OK) < 0 ||
           !path_is_within(plan->folder, parent) || stubs_add(&plan->stubs, checkouts, NULL, err);
}

static void announce_read_only(const struct error *why)
{
    log_line("%s, so it is read-only in the sandbox; --write lets the agent change it", why->text);
}

static void make_read_only(struct guard_record *guards, struct plan *plan, const char *path)
{
    expose_protect(plan, path);
    struct guard *guard = guard_record_add(guards, path, GUARD_FIXED);
    saved_free(&guard->host);
    note_cover(guard);
}

/*
 * Such a file is nearly always tracked, and a mount in a directory that can be renamed is no
 * barrier. So it is not worth a git process for each repository to find the others.
 */
static bool is_settings_file_of_nested(const struct plan *plan, const struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    AUTO_FREE char *marker = path_join(parent, ".git");
    const struct mount *mount = plan_mount_over(plan, parent);
    return may_be_tracked(guard) && names_is_settings(basename(guard->path)) &&
           !path_is_within(plan->folder, parent) && mount && strcmp(mount->path, parent) != 0 &&
           access(marker, F_OK) == 0;
}

static void add_guard(struct start *start, const char *path, bool is_config, struct words *files)
{
    struct guard_record *guards = start->guards;
    struct plan *plan = start->plan;
    bool is_named = names_is_guarded(path + 1) || is_config;
    struct error why;

    /* The other agent's settings may name any of the user's files. */
    if (guard_record_over(guards, path) || !plan_lets_write(plan, path) ||
        (!is_named && other_writer(start, path)))
        return;
    bool holds_workspace = path_is_within(plan->folder, path);
    if (holds_workspace && strcmp(basename(path), ".claude") != 0) {
        make_read_only(guards, plan, path);
        return;
    }
    struct guard *guard = guard_record_add(guards, path, GUARD_SHARED);
    guard->is_config = is_config;
    if (!read_host(guards, plan, guard, &why)) {
        announce_read_only(&why);
        make_read_only(guards, plan, path);
    } else if (can_be_private(guard) && !holds_workspace && !must_be_removable(start, path) &&
               !is_settings_file_of_nested(plan, guard)) {
        guard->kind = GUARD_PRIVATE;
        if (may_be_tracked(guard))
            WORDS_ADD(files, path);
    }
}

static bool cover(struct start *start, struct guard *guard, struct error *err)
{
    if (guard->kind != GUARD_PRIVATE)
        return true;
    TRY(make_room_for_checkouts(start->plan, guard, err) &&
        make_copy(start->guards, guard, &guard->host, err));
    if (strstr(guard->path, "/.git/"))
        pin_git_directories(start->plan, guard->path);
    mount_copy(start->guards, start->plan, guard);
    if (!other_writer(start, guard->path))
        note_cover(guard);
    return true;
}

/* What another run's agent may have written is not the user's version. */
static void distrust(const struct start *start, struct guard *guard)
{
    const struct guard_record *other = other_writer(start, guard->path);
    if (!other || guard->kind == GUARD_LIVE || guard->kind == GUARD_FIXED)
        return;
    const struct guard *theirs = table_get(&other->by_path, span_of(guard->path));
    saved_copy(&guard->host, theirs ? &theirs->host : &(struct saved){0});
    guard_set_exceptions(&guard->host, guard->path);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool add_guards(struct start *start, const struct words *write, const struct survey *survey,
                       struct error *err)
{
    struct guard_record *guards = start->guards;
    AUTO_WORDS struct words files = {0};

    TRY(load_others(start, err));
    for (size_t i = 0; i < survey->runnable.count; i++)
        want_with_links(start, survey->runnable.of[i]);
    if (start->order.count > GUARDS_MAX)
        return FAIL(err, "over %d files and directories need guarding; run in a smaller directory",
                    GUARDS_MAX);
    /* A directory comes before what is in it. */
    if (start->order.count)
        qsort(start->order.of, start->order.count, sizeof *start->order.of, compare_paths);

    add_live(start, write);
    add_fixed(start);
    add_repositories(start, &survey->repositories);
    for (size_t i = 0; i < start->other_count; i++)
        inherit(start, start->others[i]);
    for (size_t i = 0; i < start->order.count; i++) {
        const char *path = start->order.of[i];
        add_guard(start, path, *(bool *)table_get(&start->paths, span_of(path)), &files);
    }
    share_tracked(guards, &files);
    for (size_t i = 0; i < guards->count; i++) {
        TRY(cover(start, guards->of[i], err));
        distrust(start, guards->of[i]);
    }
    return guard_record_save(guards, err);
}

static void list_own(struct guard_record *guards)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_WORDS struct words paths = {0};

    git_add_named_by_user(&paths, guards->workspace, guards->home);
    if (repository_find(&repository, guards->workspace)) {
        git_add_named_for(&paths, repository.git_dir, repository.top, guards->home);
        for (const char *const *name = names_git_settings; *name; name++) {
            words_take(&paths, path_join(repository.git_dir, *name));
            words_take(&paths, path_join(repository.common_dir, *name));
        }
    }
    for (size_t i = 0; i < paths.count; i++)
        words_take(&guards->own, realpath(paths.of[i], NULL) ?: resolve_parent(paths.of[i]));
}

void guards_add_hidden(struct guard_record *guards, const struct words *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        words_take(&guards->hidden, realpath(paths->of[i], NULL) ?: resolve_parent(paths->of[i]));
}

static void start_free(struct start *start)
{
    for (size_t i = 0; i < start->other_count; i++)
        guard_record_free(&start->others[i]);
    mem_free(start->others);
    words_free(&start->removable);
    words_free(&start->order);
    table_free(&start->paths, NULL);
}

struct guard_record *guards_start(const char *state, struct plan *plan, const struct words *roots,
                                  const struct words *write, const struct survey *survey,
                                  struct error *err)
{
    AUTO_GUARDS struct guard_record *guards = guard_record_create(state, err);
    AUTO(start_free) struct start start = {guards, plan};
    if (!guards)
        return NULL;
    guards->workspace = mem_strdup(plan->folder);
    guards->home = mem_strdup(plan->home);
    words_add_all(&guards->roots, (const char *const *)roots->of);
    list_own(guards);
    guards_find_configs(plan, &survey->repositories, &guards->configs);
    if (!add_guards(&start, write, survey, err)) {
        guard_record_remove(guards);
        return NULL;
    }
    AUTO_FREE char *configs = path_join(guards->directory, "git");
    plan_mount(plan, MOUNT_WRITE, GUARDS_GIT_DIRECTORY, configs);
    plan->guards = guards;
    return TAKE(guards);
}

static bool is_tracked(const char *path)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_FREE char *parent = path_parent(path);
    AUTO_BUF struct buf names = {0};
    struct error ignored;
    return repository_find(&repository, parent) && repository.top &&
           GIT_RUN(&repository, &names, &ignored, "ls-files", "--", path) && buf_len(&names);
}

/* Gives whether the file has credentials that the agent must not see. */
static bool mask_config(const struct guard_record *guards, struct plan *plan, const char *real)
{
    const struct guard *guard = guards ? guard_record_over(guards, real) : NULL;
    bool is_in_plain_copy = guard && guard->kind == GUARD_PRIVATE && !guard->is_config &&
                            plan_mount_over(plan, real)->kind == MOUNT_WRITE;
    AUTO_SAVED struct saved file = {0};
    AUTO_BUF struct buf clean = {0};
    struct error ignored;

    if ((guard && guard->kind == GUARD_LIVE) || !(is_in_plain_copy || plan_shows(plan, real)))
        return guard && guard->kind == GUARD_PRIVATE && guard->is_config &&
               !span_equal(saved_text(&guard->host), saved_text(&guard->given));
    bool is_read = saved_read(&file, real, "", &ignored);
    sanitize(saved_text(&file), &clean);
    /* Git would take the mask on a tracked file for an edit (P8). */
    TRY((!is_read || !span_equal(buf_span(&clean), saved_text(&file))) && !is_tracked(real));
    plan_mount_late(plan, MOUNT_TEXT, real, buf_text(&clean));
    return true;
}

static void add_regular_file(struct words *files, const char *path)
{
    AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
    struct stat status;
    if (real && stat(real, &status) == 0 && S_ISREG(status.st_mode) && !words_has(files, real))
        words_take(files, TAKE(real));
}

/* The repository's config files and those that they include, as real paths. */
static void list_configs(const char *repository, const char *home, struct words *files)
{
    AUTO_FREE char *config = path_join(repository, "config");
    AUTO_FREE char *own = path_join(repository, "config.worktree");

    add_regular_file(files, config);
    add_regular_file(files, own);
    for (size_t next = 0; next < MIN(files->count, (size_t)GIT_INCLUDES_MAX); next++) {
        AUTO_GIT_CONFIG struct git_config settings = {0};
        AUTO_FREE char *directory = path_parent(files->of[next]);
        struct error ignored;
        (void)!git_config_read(&settings, files->of[next], &ignored);
        for (size_t j = 0; j < settings.count; j++) {
            const struct git_setting *setting = &settings.of[j];
            if (!git_key_is_include(setting->key) || !setting->value)
                continue;
            AUTO_FREE char *included = git_expand_path(setting->value, directory, home);
            add_regular_file(files, included);
        }
    }
}

void guards_find_configs(const struct plan *plan, const struct words *repositories,
                         struct words *found)
{
    for (size_t i = 0; i < repositories->count; i++) {
        AUTO_WORDS struct words files = {0};
        list_configs(repositories->of[i], plan->home, &files);
        words_add_all(found, (const char *const *)files.of);
    }
}

void guards_mask_configs(const struct guard_record *guards, struct plan *plan,
                         const struct words *repositories)
{
    for (size_t i = 0; i < repositories->count; i++) {
        AUTO_WORDS struct words files = {0};
        bool has_secret_outside = false;

        list_configs(repositories->of[i], plan->home, &files);
        for (size_t j = 0; j < files.count; j++)
            has_secret_outside |= mask_config(guards, plan, files.of[j]) &&
                                  !path_is_within(files.of[j], repositories->of[i]);
        /* P1: the next run knows that file only by the includes, which a rename would break. */
        for (size_t j = 0; has_secret_outside && j < files.count; j++)
            expose_pin_above(plan, files.of[j]);
    }
}

bool guards_is_private(const struct guard_record *guards, const char *path)
{
    const struct guard *guard = guards ? table_get(&guards->by_path, span_of(path)) : NULL;
    return guard && guard->kind == GUARD_PRIVATE;
}

/* The guarded file or directory that `path` is or lies in, for mem_free; or NULL. */
static char *guarded_top(const struct guard_record *guards, const char *path)
{
    const char *root = "";
    for (size_t i = 0; i < guards->roots.count; i++) {
        if (path_is_within(path, guards->roots.of[i]) && strlen(guards->roots.of[i]) > strlen(root))
            root = guards->roots.of[i];
    }
    if (!root[0])
        return NULL;
    /* A root may be a .git directory. */
    const char *below = basename(root);
    if (strcmp(below, ".git") != 0)
        below += strlen(below);
    below = path + (below - root);
    size_t length = names_guarded_length(below);
    AUTO_FREE char *top = span_dup(span_make(path, (size_t)(below - path) + length));
    struct stat status;
    bool is_git_directory =
        strcmp(basename(top), ".git") == 0 && lstat(top, &status) == 0 && S_ISDIR(status.st_mode);
    return length && !is_git_directory ? TAKE(top) : NULL;
}

/* Makes the plan's mounts at and under `path` again. */
static bool mount_again(const struct plan *plan, int init, const char *path, struct error *err)
{
    AUTO_FREE struct mount *mounts = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (path_is_within(plan->mounts[i].path, path))
            *APPEND(mounts, count) = plan->mounts[i];
    }
    return late_mount(init, mounts, count, err);
}

static bool has_changed_copy(const struct guard_record *guards, const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_FREE char *lock = mem_format("%s.lock", private);
    AUTO_WORDS struct words changed = {0};

    TRY(guard->number);
    saved_compare(&guard->given, private, &changed);
    return changed.count > 0 || saved_stat(lock, &(struct stat){0});
}

/* Takes what is at the guard's path as the user's version. */
static bool adopt(struct guard_record *guards, struct plan *plan, struct guard *guard,
                  struct error *err)
{
    AUTO_WORDS struct words files = {0};
    struct error why;

    TRY(!guard->is_config || guard->kind == GUARD_PRIVATE ||
        guard_keep_back_programs(guards, guard, err));
    guard->is_late = true;
    if (!read_host(guards, plan, guard, &why)) {
        if (guard->is_config || !saved_stat(guard->path, &(struct stat){0}))
            return FAIL(err, "%s", why.text);
        announce_read_only(&why);
        guard->kind = GUARD_FIXED;
        saved_free(&guard->host);
        note_cover(guard);
        return true;
    }
    if (!can_be_private(guard) || path_is_within(plan->folder, guard->path)) {
        guard->kind = GUARD_SHARED;
        return true;
    }
    guard->kind = GUARD_PRIVATE;
    if (may_be_tracked(guard))
        WORDS_ADD(&files, guard->path);
    share_tracked(guards, &files);
    if (guard->kind != GUARD_PRIVATE)
        return true;
    note_cover(guard);
    if (!has_changed_copy(guards, guard))
        return make_room_for_checkouts(plan, guard, err) &&
               make_copy(guards, guard, &guard->host, err);
    /* The agent keeps what it has changed. */
    if (S_ISDIR(guard->given.files[0].mode) && S_ISDIR(guard->host.files[0].mode))
        guard_copy_follow_all(guards, guard);
    return true;
}

/*
 * P7: a config that the agent could write is covered, but `guard->host` stays the last trusted
 * version for the review. That lasts, since git on the host carries over what the agent wrote.
 */
static bool cover_exposed_config(struct guard_record *guards, struct guard *guard,
                                 struct error *err)
{
    AUTO_SAVED struct saved now = {0};

    guard->is_exposed = guard->is_late = true;
    TRY(guard_keep_back_programs(guards, guard, err) && saved_read(&now, guard->path, "", err));
    guard->kind = now.count && S_ISREG(now.files[0].mode) ? GUARD_PRIVATE : GUARD_SHARED;
    if (guard->kind == GUARD_SHARED)
        return true;
    note_cover(guard);
    return has_changed_copy(guards, guard) || make_copy(guards, guard, &now, err);
}

/*
 * The watcher tells who wrote a file only if its name is guarded. And a config's next version
 * is made from the last, which the agent could write unless it was private.
 */
static bool is_author_unknown(const struct guard_record *guards, const struct guard *guard)
{
    AUTO_FREE char *top = guarded_top(guards, guard->path);
    return guard->is_exposed ||
           (guard->kind != GUARD_PRIVATE && (!top || (guard->is_config && guard->host.count)));
}

/* Whether the mount, if there was one, still fits what is at the path. */
static bool can_mount_again(const struct guard *guard)
{
    struct stat status;
    return guard->kind == GUARD_PRIVATE && lstat(guard->path, &status) == 0 &&
           S_ISDIR(status.st_mode) == S_ISDIR(guard->given.files[0].mode);
}

/* To this run, another run's agent looks like the host. */
static bool may_be_other_agents(struct guard_record *guards, const char *path)
{
    AUTO(start_free) struct start start = {guards};
    struct error ignored;
    return !load_others(&start, &ignored) || other_writer(&start, path);
}

bool guards_cover_again(struct guard_record *guards, struct plan *plan, int init, const char *path,
                        bool is_suspect, struct error *err)
{
    struct guard *guard = guards ? guard_record_over(guards, path) : NULL;
    if (!guards || (guard && (guard->kind == GUARD_LIVE || guard_is_in_place(guard))))
        return true;
    AUTO_FREE char *top = guard ? mem_strdup(guard->path) : guarded_top(guards, path);
    if (!top)
        return true;
    /* The agent can rename a directory above a mount, and put files of its own in its place. */
    AUTO_FREE char *parent = path_parent(top);
    if (guard && guard->kind == GUARD_PRIVATE && guard->parent.inode &&
        !file_id_equal(guard->parent, file_id_of(parent))) {
        guard->kind = GUARD_SHARED;
        plan_unmount(plan, top);
        return guard_record_save(guards, err);
    }
    /* What the agent has removed is put back at the end, whoever seems to have touched it since. */
    if (guard && guard->kind == GUARD_SHARED && guard->is_exposed &&
        (!guard->is_config || !file_id_of(top).inode))
        return true;
    is_suspect |= may_be_other_agents(guards, top);

    const struct mount *over = plan_mount_over(plan, top);
    bool is_masked =
        over && strcmp(over->path, top) == 0 &&
        (over->kind == MOUNT_TEXT || over->kind == MOUNT_HIDDEN || over->kind == MOUNT_READ);
    if (!guard) {
        guard = guard_record_add(guards, top, GUARD_SHARED);
        guard->is_config = is_config_name(top);
        guard_set_exceptions(&guard->host, top);
    }
    if (is_masked || guard->kind == GUARD_FIXED) {
        guard->kind = GUARD_FIXED;
        if (!is_suspect)
            note_cover(guard);
        return guard_record_save(guards, err);
    }

    is_suspect |= is_author_unknown(guards, guard);
    if (is_suspect && guard->is_config)
        TRY(cover_exposed_config(guards, guard, err));
    else if (is_suspect)
        guard->self = (struct file_id){0};
    else if (strcmp(path, top) == 0)
        TRY(adopt(guards, plan, guard, err));
    else /* The rest of the directory may be the agent's. */
        TRY(saved_read(&guard->host, top, path + strlen(top) + 1, err));

    if (guard->kind == GUARD_FIXED) {
        plan_mount_late(plan, MOUNT_READ, top, top);
        return guard_record_save(guards, err) && mount_again(plan, init, top, err);
    }
    bool is_mounted = strcmp(path, top) == 0 && can_mount_again(guard);
    if (!is_mounted) {
        /* The agent can write here from now on, so the end of the run must compare. */
        guard->kind = GUARD_SHARED;
        guard->self = (struct file_id){0};
        if (over && strcmp(over->path, top) == 0)
            plan_unmount(plan, top);
        return guard_record_save(guards, err);
    }
    mount_copy(guards, plan, guard);
    return guard_record_save(guards, err) && mount_again(plan, init, top, err);
}
