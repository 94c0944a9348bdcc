#include "broker/sandbox_check.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/secrets/preflight.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/json.h"
#include "common/writable.h"
#include "policy/file/load.h"
#include "policy/host/source_paths.h"

enum agent_access {
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_WRITE,
};

/* It has the creation time too, since inode numbers are reused. */
struct file_identity {
    uint64_t inode;
    int64_t seconds, nanoseconds;
};

struct path_entry {
    enum agent_access access;
    struct file_identity identity;
};

struct sandbox_check {
    json_t *description;
    struct table entries; /* by path */
};

static struct file_identity identify(const char *path)
{
    struct statx file = {0};
    statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &file);
    return (struct file_identity){file.stx_ino, file.stx_btime.tv_sec, file.stx_btime.tv_nsec};
}

static bool is_replaced(const struct path_entry *entry, const char *path)
{
    struct file_identity now = identify(path);
    return memcmp(&now, &entry->identity, sizeof now) != 0;
}

static bool has_mounts(const struct sandbox_check *check)
{
    return json_is_true(json_object_get(check->description, "has_mounts"));
}

static bool add_entry(struct sandbox_check *check, const json_t *given)
{
    AUTO_BUF struct buf path = {0};
    struct span name = span_of(json_text(given, "access"));
    enum agent_access access = span_equal(name, SPAN("none"))   ? ACCESS_NONE
                               : span_equal(name, SPAN("read")) ? ACCESS_READ
                                                                : ACCESS_WRITE;
    REQUIRE(base64_decode(&path, span_of(json_text(given, "path"))));

    struct path_entry *entry = table_get(&check->entries, buf_span(&path));
    if (!entry) {
        entry = NEW(struct path_entry);
        entry->identity = identify(buf_text(&path));
        table_put(&check->entries, buf_span(&path), entry);
    }
    entry->access = MAX(entry->access, access);
    return true;
}

struct sandbox_check *sandbox_check_new(struct span description, struct error *err)
{
    struct sandbox_check *check = NEW(struct sandbox_check);
    check->description = json_loadb(description.ptr, description.len, 0, NULL);
    const json_t *paths = json_object_get(check->description, "paths");

    bool is_good = json_is_array(paths);
    for (size_t i = 0; is_good && i < json_array_size(paths); i++)
        is_good = add_entry(check, json_array_get(paths, i));
    if (is_good)
        return check;
    sandbox_check_free(check);
    error_format(err, "DECLARE is not understood; use postern and postern-broker of one version");
    return NULL;
}

void sandbox_check_free(struct sandbox_check *check)
{
    if (!check)
        return;
    table_free(&check->entries, mem_free);
    json_decref(check->description);
    mem_free(check);
}

/* Turns an absolute path into that of its directory. The root stays as it is. */
static void cut_to_parent(char *path)
{
    char *slash = strrchr(path, '/');
    slash[slash == path] = '\0';
}

/* The agent's access to a path that has no link in it. */
static enum agent_access access_at(const struct sandbox_check *check, const char *real)
{
    AUTO_FREE char *path = mem_strdup(real);
    enum agent_access access = ACCESS_NONE;

    for (;; cut_to_parent(path)) {
        const struct path_entry *entry = table_get(&check->entries, span_of(path));
        access = MAX(access, entry ? entry->access : ACCESS_NONE);
        /* The kernel drops a mount whose file is replaced, and the mount above takes over. */
        if ((entry && !is_replaced(entry, path)) || strcmp(path, "/") == 0)
            return access;
    }
}

/*
 * The real path that a file has, or will have once it is made; NULL if that cannot be told. `links`
 * gets each link on the way and its target, as from path_trace_links.
 */
static char *resolve(const char *path, struct strlist *links)
{
    char *real = path_trace_links(path, links);
    if (real || links->count / 2 >= FILE_LINKS_MAX || strlen(path) >= PATH_MAX)
        return real;

    const char *name = strrchr(path, '/') + 1;
    AUTO_FREE char *directory = mem_strdup(path);
    AUTO_STRLIST struct strlist seen_already = {0};
    cut_to_parent(directory);
    AUTO_FREE char *above = resolve(directory, &seen_already);
    if (!above || strcmp(name, "..") == 0)
        return NULL;
    if (!name[0] || strcmp(name, ".") == 0)
        return TAKE(above);

    AUTO_FREE char *last = mem_format("%s/%s", above[1] ? above : "", name);
    AUTO_FREE char *target = mem_array(PATH_MAX, 1); /* not on the stack, which may be deep */
    if (readlink(last, target, PATH_MAX - 1) < 0)
        return TAKE(last);
    AUTO_FREE char *onward =
        target[0] == '/' ? mem_strdup(target) : mem_format("%s/%s", above, target);
    return resolve(onward, links);
}

static enum agent_access access_to(const struct sandbox_check *check, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = resolve(path, &links);
    enum agent_access access = real ? access_at(check, real) : ACCESS_WRITE;

    /* A link that the agent can change leads wherever the agent likes. */
    for (size_t i = 0; i < links.count; i += 2) {
        if (access_at(check, links.items[i]) == ACCESS_WRITE)
            return ACCESS_WRITE;
    }
    return access;
}

/* The files that a policy depends on. */
struct policy_files {
    struct strlist secrets; /* all that it names */
    struct strlist read;    /* those of them that this run reads */
    struct strlist trusted; /* programs, their arguments and CAs */
};

static void files_free(struct policy_files *files)
{
    strlist_free(&files->secrets);
    strlist_free(&files->read);
    strlist_free(&files->trusted);
}

static void list_files(struct policy_files *files, const struct policy *policy)
{
    sources_list_paths(policy, &files->secrets, &files->trusted);
    sources_list_arguments(policy, &files->trusted);
    for (size_t i = 0; i < policy->network.trust.count; i++)
        strlist_add_once(&files->trusted, span_of(policy->network.trust.items[i]));
    preflight_list_files(policy, &files->read);
}

/*
 * A path in `next` and not in `last` to which the agent has at least that access, or NULL. Known
 * paths are left alone, or the agent could block every reload by making a file at one.
 */
static const char *find_exposed(const struct sandbox_check *check, const struct strlist *last,
                                const struct strlist *next, enum agent_access least)
{
    for (size_t i = 0; i < next->count; i++) {
        if (!strlist_has_span(last, span_of(next->items[i])) &&
            access_to(check, next->items[i]) >= least)
            return next->items[i];
    }
    return NULL;
}

static bool check_files(const struct sandbox_check *check, const struct policy *last,
                        const struct policy *next, struct error *err)
{
    AUTO(files_free) struct policy_files before = {0};
    AUTO(files_free) struct policy_files after = {0};
    list_files(&before, last);
    list_files(&after, next);

    /* P1. A file that was named and absent at the start is not hidden, so its first use counts. */
    const char *secret = find_exposed(check, &before.secrets, &after.secrets, ACCESS_READ)
                             ?: find_exposed(check, &before.read, &after.read, ACCESS_READ);
    if (secret && has_mounts(check))
        return FAIL(err,
                    "%s is a secret's source, and is not hidden from the agent; keep it in a "
                    "directory that the sandbox does not show",
                    secret);
    if (secret)
        return FAIL(err,
                    "%s is a secret's source, and the users back end checks only at the start "
                    "that the agent cannot read one; keep it in a directory named by `hide`",
                    secret);

    /* P2: a CA of the agent's making would vouch for any host. */
    const char *trusted = find_exposed(check, &before.trusted, &after.trusted, ACCESS_WRITE);
    return !trusted || FAIL(err,
                            "Postern would run or trust %s, which the agent may be able to "
                            "change; keep it where the agent cannot write",
                            trusted);
}

static bool check_variables(const struct sandbox_check *check, const struct policy *next,
                            struct error *err)
{
    const json_t *names = json_object_get(check->description, "variables");
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct span name = span_of(json_string_value(json_array_get(names, i)));
        /* P1 */
        if (policy_credential_reading(next, next->run_agent, name) ||
            policy_backend_reads_variable(next, name))
            return FAIL(err,
                        "the variable %.*s is a secret's source, and the agent has its value "
                        "already; use another source",
                        SPAN_ARGS(name));
    }
    return true;
}

/* Adding them a second time changes nothing. */
static bool add_flags(const struct sandbox_check *check, struct policy *policy, struct error *err)
{
    const json_t *flags = json_object_get(check->description, "flags");
    for (size_t i = 0; i < json_array_size(flags); i++) {
        const json_t *flag = json_array_get(flags, i);
        const char *key = json_text(flag, "key");
        AUTO_BUF struct buf value = {0};
        if (!base64_decode(&value, span_of(json_text(flag, "value"))))
            return FAIL(err, "the value of --%s is damaged", key);
        if (!sandbox_settings_set(&policy->run_agent->sandbox, policy, key, buf_text(&value), err))
            return FAIL_WITHIN(err, "--%s", key);
    }
    return true;
}

/* Neither list has a text twice. */
static bool have_same_texts(const struct strlist *a, const struct strlist *b)
{
    for (size_t i = 0; i < a->count; i++)
        REQUIRE(strlist_has_span(b, span_of(a->items[i])));
    return a->count == b->count;
}

static void describe_imports(struct buf *out, const struct sandbox_settings *settings)
{
    for (size_t i = 0; i < settings->import_count; i++) {
        const struct import_setting *import = &settings->imports[i];
        if (import->is_from_service)
            continue;
        buf_printf(out, "variable %s\n", import->variable ?: "");
        for (size_t j = 0; j < import->paths.count; j++)
            buf_printf(out, "path %s\n", import->paths.items[j]);
        for (size_t j = 0; j < import->only.count; j++)
            buf_printf(out, "only %s\n", import->only.items[j]);
    }
}

static bool have_same_imports(const struct sandbox_settings *a, const struct sandbox_settings *b)
{
    AUTO_BUF struct buf first = {0};
    AUTO_BUF struct buf second = {0};
    describe_imports(&first, a);
    describe_imports(&second, b);
    return span_equal(buf_span(&first), buf_span(&second));
}

static bool check_settings(const struct sandbox_settings *a, const struct sandbox_settings *b,
                           struct error *err)
{
    const struct {
        const char *key;
        bool is_same;
    } settings[] = {
        {"workspace", a->workspace == b->workspace},
        {"read", have_same_texts(&a->read, &b->read)},
        {"write", have_same_texts(&a->write, &b->write)},
        {"protect", have_same_texts(&a->protect, &b->protect)},
        {"hide", have_same_texts(&a->hide, &b->hide)},
        {"show", have_same_texts(&a->show, &b->show)},
        {"env", have_same_texts(&a->env, &b->env)},
        {"memory", a->memory == b->memory},
        {"pids", a->pids == b->pids},
        {"home", a->home == b->home},
        /* A reload may add a service, whose own paths then wait for the next run. */
        {"keep", have_same_texts(&a->keep, &b->keep)},
        {"import", have_same_imports(a, b)},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!settings[i].is_same)
            return FAIL(err,
                        "sandbox.%s has changed, and is applied only when a run starts; "
                        "change it back",
                        settings[i].key);
    }
    return true;
}

static bool check_protected(const struct sandbox_check *check, const char *path, struct error *err)
{
    return !path || access_to(check, path) != ACCESS_WRITE ||
           FAIL(err,
                "%s is not protected, or has been replaced during the run, so the agent can write "
                "it; check what it says, and keep it outside the writable directories",
                path);
}

/* P2, P3: each reload reads these again, so it is not enough that they were safe at the start. */
static bool check_policy_files(const struct sandbox_check *check, const char *config,
                               const struct policy *next, struct error *err)
{
    if (!has_mounts(check))
        return true;
    TRY(check_protected(check, config, err));
    for (size_t i = 0; i < next->service_directories.count; i++)
        TRY(check_protected(check, next->service_directories.items[i], err));
    for (size_t i = 0; i < next->network.trust.count; i++)
        TRY(check_protected(check, next->network.trust.items[i], err));
    return true;
}

bool sandbox_check_reload(const struct sandbox_check *check, const char *config,
                          struct policy *last, struct policy *next, struct error *err)
{
    return check_policy_files(check, config, next, err) && check_variables(check, next, err) &&
           add_flags(check, last, err) && add_flags(check, next, err) &&
           check_settings(&last->run_agent->sandbox, &next->run_agent->sandbox, err) &&
           check_files(check, last, next, err);
}
