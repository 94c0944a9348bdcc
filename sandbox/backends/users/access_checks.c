#include "sandbox/backends/users/access_checks.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/random.h"
#include "common/strlist.h"
#include "policy/policy.h"
#include "sandbox/backends/users/identity.h"
#include "sandbox/files/path.h"
#include "sandbox/plan/trusted.h"
#include "sandbox/view/fs_scan.h"

#define HOME_NAME_LENGTH 8

/* What this process's user could do to an absolute path, if need be after a chmod of its own. */

#define OPEN_DIRECTORIES_MAX 16

static bool can_chmod(const char *path)
{
    struct stat status;
    struct statvfs mount;
    return stat(path, &status) == 0 && status.st_uid == geteuid() &&
           !(statvfs(path, &mount) == 0 && (mount.f_flag & ST_RDONLY));
}

static bool can_write(const char *path)
{
    return access(path, W_OK) == 0 || can_chmod(path);
}

/* Whether `holds` is true of the path, or of any directory above it except the root. */
static bool holds_for_any_parent(const char *path, bool (*holds)(const char *path))
{
    AUTO_FREE char *step = mem_strdup(path);
    for (char *slash; (slash = strrchr(step, '/')); *slash = '\0') {
        if (slash[1] && holds(step))
            return true;
    }
    return false;
}

/* We could open such a directory with chmod, and cannot see what it contains. */
static bool is_own_locked_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) && access(path, X_OK) < 0 &&
           can_chmod(path);
}

/* For a directory, listing it or opening a known name in it. */
static bool can_read(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return holds_for_any_parent(path, is_own_locked_directory);
    return access(path, R_OK) == 0 || can_chmod(path) ||
           (S_ISDIR(status.st_mode) && access(path, X_OK) == 0);
}

static bool can_replace(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct stat directory;
    struct statx entry;

    REQUIRE(can_write(parent) && stat(parent, &directory) == 0);
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_UID, &entry) < 0)
        return true;
    return !(entry.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
           (!(directory.st_mode & S_ISVTX) || directory.st_uid == geteuid() ||
            entry.stx_uid == geteuid());
}

static int stop_at_writable(const char *path, const struct stat *status, int type,
                            struct FTW *place)
{
    (void)status, (void)place;
    return type != FTW_SL && can_write(path);
}

/* The path with its first link replaced by that link's target, or NULL if it shows none. */
static char *follow_first_link(const char *path)
{
    for (const char *rest = path; *rest;) {
        rest = strchrnul(rest + 1, '/');
        AUTO_FREE char *step = span_dup(span_make(path, (size_t)(rest - path)));
        char target[PATH_MAX] = "";
        if (readlink(step, target, sizeof target - 1) < 0)
            continue;
        *strrchr(step, '/') = '\0';
        return target[0] == '/' ? mem_format("%s%s", target, rest)
                                : mem_format("%s/%s%s", step, target, rest);
    }
    return NULL;
}

/* Adds the path, and what it becomes as each link is followed. It need not lead to anything. */
static void add_spellings(struct strlist *spellings, const char *path)
{
    char *next = mem_strdup(path);
    for (size_t links = 0; next; links++) {
        strlist_take(spellings, next);
        next = links < FILE_LINKS_MAX ? follow_first_link(next) : NULL;
    }
}

/* Writing it or anything in it, putting something else in its place, or making it. */
static bool can_change(const char *path)
{
    AUTO_STRLIST struct strlist spellings = {0};
    const char *last = path;

    add_spellings(&spellings, path);
    for (size_t i = 0; i < spellings.count; i++) {
        last = spellings.items[i];
        if (holds_for_any_parent(last, can_replace))
            return true;
    }
    return nftw(last, stop_at_writable, OPEN_DIRECTORIES_MAX, FTW_PHYS) > 0;
}

/* The list of checks, which the launcher makes and the agent's user runs. */

static void add(struct plan *plan, const char *kind, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        STRLIST_ADD(&plan->access_checks, kind, paths->items[i]);
}

/* The agent's user may be unable to read a link, so the launcher adds the link's targets too. */
static void add_with_links(struct plan *plan, const char *kind, char *const *paths, size_t count)
{
    AUTO_STRLIST struct strlist spellings = {0};
    for (size_t i = 0; i < count; i++)
        add_spellings(&spellings, paths[i]);
    add(plan, kind, &spellings);
}

static bool refuse_unsupported(const struct plan *plan, const struct view_spec *spec,
                               struct error *err)
{
    const struct sandbox_settings *settings = &spec->rules->run_agent->sandbox;
    bool imports = false;
    /* What the presets keep and import is left out: a container has no earlier run, and no user. */
    for (size_t i = 0; i < settings->import_count; i++)
        imports |= !settings->imports[i].is_from_service;

    const struct {
        bool is_requested;
        const char *what, *fix;
    } unsupported[] = {
        {spec->workspace == VIEW_NONE, "workspace none", "start in an empty directory"},
        {spec->workspace == VIEW_COPY, "workspace copy", "start in a clone"},
        {spec->home != NULL, "a persistent home", "keep such files in a volume"},
        {settings->keep.count && settings->home != HOME_PRIVATE, "keep", "use a volume"},
        {imports, "import", "put such files into the policy's `files`"},
        {plan->memory != 0, "a limit on memory", "give the container --memory"},
        {plan->pids != 0, "a limit on processes", "give the container --pids-limit"},
    };
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        if (unsupported[i].is_requested)
            return FAIL(err, "the users back end cannot apply %s; %s instead", unsupported[i].what,
                        unsupported[i].fix);
    }
    return true;
}

bool access_checks_plan(struct view *view, struct plan *plan, const struct view_spec *spec,
                        struct error *err)
{
    const struct passwd *user = getpwuid(USER_AGENT);
    char name[HOME_NAME_LENGTH + 1];

    TRY(refuse_unsupported(plan, spec, err));
    random_text(name, HOME_NAME_LENGTH);
    view->user = mem_strdup(user ? user->pw_name : "agent");
    view->path = mem_strdup(trusted_former_path());
    plan->has_own_users = true;
    plan->home = mem_format("/tmp/home-%s", name);
    plan->directory = getcwd(NULL, 0);
    if (!plan->directory)
        return FAIL_ERRNO(err, "cannot use the working directory");

    STRLIST_ADD(&plan->access_checks, "home", plan->home, "workspace", plan->directory);
    add_with_links(plan, "hidden", (char *[]){(char *)spec->state}, 1);
    add_with_links(plan, "hidden", spec->hide.items, spec->hide.count);
    add_with_links(plan, "fixed", spec->protect.items, spec->protect.count);
    add_with_links(plan, "fixed", spec->read.items, spec->read.count);
    add_with_links(plan, "argument", spec->arguments.items, spec->arguments.count);
    add(plan, "writable", &spec->write);
    add(plan, "shown", &spec->show);
    STRLIST_ADD(&plan->access_checks, spec->workspace == VIEW_READ ? "fixed" : "writable_workspace",
                plan->directory);
    STRLIST_ADD(&plan->access_checks, "scanned", plan->directory);
    add(plan, "scanned", &spec->read);
    add(plan, "scanned", &spec->write);
    return true;
}

/* What the earlier checks have set. */
struct progress {
    const char *home;
    struct strlist *shown;
};

static bool make_home(struct progress *progress, const char *path, struct error *err)
{
    progress->home = path;
    return mkdir(path, 0700) == 0 ||
           FAIL_ERRNO(err, "the agent's home needs a /tmp that all can write, such as a tmpfs");
}

static bool enter_workspace(struct progress *progress, const char *path, struct error *err)
{
    (void)progress;
    return chdir(path) == 0 ||
           FAIL_ERRNO(err, "the agent, user %d, cannot enter the workspace %s", USER_AGENT, path);
}

static bool check_fixed(struct progress *progress, const char *path, struct error *err)
{
    (void)progress;
    return !can_change(path) ||
           FAIL(err,
                "the agent could change %s, and the users back end cannot make it read-only; "
                "mount it so, or keep it where user %d cannot write",
                path, USER_AGENT);
}

static bool check_hidden(struct progress *progress, const char *path, struct error *err)
{
    if (can_read(path))
        return FAIL(err,
                    "the agent could read %s, and the users back end cannot hide it; give it to "
                    "user %d, and close it to others",
                    path, USER_BROKER);
    return check_fixed(progress, path, err);
}

static bool check_argument(struct progress *progress, const char *path, struct error *err)
{
    return check_fixed(progress, path, err) ||
           FAIL_WITHIN(err, "an argument of a `command:` source");
}

static bool check_writable(struct progress *progress, const char *path, struct error *err)
{
    (void)progress;
    return access(path, W_OK) == 0 ||
           FAIL_ERRNO(err, "the agent, user %d, cannot write %s", USER_AGENT, path);
}

static bool check_writable_workspace(struct progress *progress, const char *path, struct error *err)
{
    (void)progress;
    return access(path, W_OK) == 0 ||
           FAIL(err,
                "the agent cannot write the workspace %s (%s); mount it writable and chown it "
                "to user %d, or pass --workspace read",
                path, strerror(errno), USER_AGENT);
}

static bool add_shown(struct progress *progress, const char *path, struct error *err)
{
    (void)err;
    strlist_take(progress->shown, realpath(path, NULL) ?: mem_strdup(path));
    return true;
}

static void warn_of_runnable(const struct fs_scan *scan)
{
    const struct strlist *lists[] = {&scan->repositories, &scan->runnable};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        for (size_t i = 0; i < lists[at]->count; i++) {
            if (!can_change(lists[at]->items[i]))
                continue;
            log_line("warning: the agent can change %s, and the users back end does not guard git "
                     "hooks or other files that the host runs later; mount them read-only, or look "
                     "at them before you use this directory outside",
                     lists[at]->items[i]);
            return;
        }
    }
}

/* This back end cannot hide a file and must refuse to start, so only the surest names count. */
static bool is_dotenv(const char *path)
{
    const char *name = basename(path);
    return (strcmp(name, ".env") == 0 || strncmp(name, ".env.", strlen(".env.")) == 0) &&
           !names_is_in_package(path);
}

static bool check_scanned(struct progress *progress, const char *directory, struct error *err)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    TRY(fs_scan_tree(&scan, directory, progress->home, err));
    for (size_t i = 0; i < scan.hidden.count; i++) {
        AUTO_FREE char *real = realpath(scan.hidden.items[i], NULL);
        if (real && is_dotenv(scan.hidden.items[i]) && !strlist_has(progress->shown, real) &&
            can_read(real))
            return FAIL(err,
                        "the agent could read %s, and the users back end cannot hide it; move it, "
                        "close it to user %d, or give it to --show",
                        scan.hidden.items[i], USER_AGENT);
    }
    warn_of_runnable(&scan);
    return true;
}

static const struct {
    const char *kind;
    bool (*run)(struct progress *progress, const char *path, struct error *err);
} kinds[] = {
    {"home", make_home},          {"workspace", enter_workspace},
    {"hidden", check_hidden},     {"fixed", check_fixed},
    {"writable", check_writable}, {"shown", add_shown},
    {"scanned", check_scanned},   {"writable_workspace", check_writable_workspace},
    {"argument", check_argument},
};

bool access_checks_run(const struct strlist *access_checks, struct error *err)
{
    AUTO_STRLIST struct strlist shown = {0};
    struct progress progress = {.shown = &shown};
    for (size_t i = 0; i + 1 < access_checks->count; i += 2) {
        size_t at = 0;
        while (at < COUNT_OF(kinds) && strcmp(kinds[at].kind, access_checks->items[i]) != 0)
            at++;
        if (at == COUNT_OF(kinds))
            return FAIL(err, "internal error: there is no access check \"%s\"",
                        access_checks->items[i]);
        TRY(kinds[at].run(&progress, access_checks->items[i + 1], err));
    }
    return true;
}
