#include "sandbox/view/git_settings.h"

#include <fnmatch.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/writable.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/plan/expose.h"

#define COPIES "/run/postern-git"
#define CONFIG ".config/git/config"
#define IGNORE ".config/git/ignore"
#define INCLUDE_DEPTH_MAX 10 /* as in git */
#define VARIABLE_SETTINGS_MAX 1000

/* These need the user's desktop, keys or network. */
static const char *const outside_keys[] = {"core.editor",
                                           "core.pager",
                                           "core.askpass",
                                           "core.sshcommand",
                                           "core.gitproxy",
                                           "core.fsmonitor",
                                           "remote.*.proxy",
                                           "user.signingkey",
                                           "url.*@*",
                                           "url.ssh:*",
                                           NULL};
static const char *const signing_keys[] = {"*.gpgsign", "tag.forcesignannotated", NULL};
static const char *const file_keys[] = {"core.excludesfile",
                                        "core.attributesfile",
                                        "commit.template",
                                        "mailmap.file",
                                        "diff.orderfile",
                                        "blame.ignorerevsfile",
                                        NULL};
static const char *const directory_keys[] = {"core.hookspath", "init.templatedir", NULL};
static const char *const command_keys[] = {
    "filter.*.clean", "filter.*.smudge", "filter.*.process", "merge.*.driver", "diff.*.textconv",
    "diff.*.command", "diff.external",   "trailer.*.cmd",    "hook.*.command", NULL};

struct import {
    struct plan *plan;
    const struct strlist *hide;
    struct strlist *files;
    unsigned conditions;    /* how many conditional includes are being read */
    struct strlist filters; /* "filter.NAME", for each that is defined */
    unsigned files_read, copies;
    bool signs;
    bool is_local; /* what is being read comes from the repository, which may be untrusted */
};

void git_list_user_files(struct strlist *files, const char *home)
{
    const char *global = getenv("GIT_CONFIG_GLOBAL"), *xdg = getenv("XDG_CONFIG_HOME");
    AUTO_FREE char *here = realpath(".", NULL);

    if (git_value_is_false(getenv("GIT_CONFIG_NOSYSTEM") ?: ""))
        strlist_take(files,
                     path_join(here ?: "/", getenv("GIT_CONFIG_SYSTEM") ?: GIT_SYSTEM_CONFIG));
    if (global) {
        strlist_take(files, path_join(here ?: "/", global));
        return;
    }
    strlist_take(files, xdg && xdg[0] == '/' ? path_join(xdg, "git/config")
                                             : path_join(home, ".config/git/config"));
    strlist_take(files, path_join(home, ".gitconfig"));
}

char *git_expand_path(const char *value, const char *base, const char *home)
{
    if (value[0] != '~')
        return path_join(base, value);
    const char *rest = strchrnul(value, '/');
    AUTO_FREE char *name = span_dup(span_make(value + 1, (size_t)(rest - value - 1)));
    const struct passwd *user = name[0] ? getpwnam(name) : NULL;
    return name[0] && !user ? path_join(base, value)
                            : mem_format("%s%s", user ? user->pw_dir : home, rest);
}

bool git_read_with_includes(struct git_config *config, struct strlist *files, const char *home,
                            struct error *err)
{
    bool is_whole = true;

    for (size_t i = 0; i < files->count; i++) {
        AUTO_FREE char *directory = path_parent(files->items[i]);
        size_t first = config->count;
        if (i == GIT_INCLUDES_MAX)
            return FAIL(err, "your git settings include over %d files; include fewer",
                        GIT_INCLUDES_MAX);
        is_whole &= git_config_read(config, files->items[i], err);
        for (size_t j = first; j < config->count; j++) {
            const struct git_setting *setting = &config->items[j];
            AUTO_FREE char *path = git_key_is_include(setting->key) && setting->value
                                       ? git_expand_path(setting->value, directory, home)
                                       : NULL;
            if (path && !strlist_has(files, path))
                strlist_take(files, TAKE(path));
        }
    }
    return is_whole;
}

/* git-config(1), GIT_CONFIG_COUNT */
void git_read_variables(struct git_config *config)
{
    uint64_t count;
    if (!span_to_number(span_of(getenv("GIT_CONFIG_COUNT")), VARIABLE_SETTINGS_MAX, &count))
        return;
    for (unsigned i = 0; i < count; i++) {
        AUTO_FREE char *key_name = mem_format("GIT_CONFIG_KEY_%u", i);
        AUTO_FREE char *value_name = mem_format("GIT_CONFIG_VALUE_%u", i);
        AUTO_FREE char *key = mem_strdup(getenv(key_name) ?: "");
        const char *first = strchr(key, '.'), *last = strrchr(key, '.');
        /* Only a subsection keeps its case. */
        for (char *c = key; first && *c; c++)
            *c = c < first || c > last ? ascii_lower(*c) : *c;
        if (first && getenv(value_name))
            git_config_add(config, key, getenv(value_name));
    }
}

void git_split_command(struct strlist *words, const char *command)
{
    AUTO_BUF struct buf word = {0};
    char quote = 0;

    for (struct span rest = span_of(command + (command[0] == '!'));;) {
        bool is_home =
            span_take_prefix(&rest, SPAN("$HOME")) || span_take_prefix(&rest, SPAN("${HOME}"));
        char c = is_home ? '~' : rest.len ? span_take(&rest, 1).ptr[0] : '\0';
        if (c && (quote ? c == quote : c == '"' || c == '\'')) {
            quote = quote ? 0 : c;
        } else if (c && (quote || !strchr(" \t\n;|&()<>", c))) {
            buf_add_byte(&word, c);
        } else {
            if (buf_len(&word))
                STRLIST_ADD(words, buf_text(&word));
            buf_clear(&word);
            if (!c)
                return;
        }
    }
}

bool git_is_script(const char *path)
{
    return git_key_matches(path, GIT_LIST("*.sh", "*.bash", "*.py", "*.js", "*.[cm]js", "*.pl",
                                          "*.rb", "*.sed", "*.awk", "*.jq"));
}

bool git_can_place(const struct plan *plan, const char *path)
{
    const struct mount *over = plan_mount_over(plan, path);
    return !plan_shows(plan, path) && !strstr(path, "/../") && !strstr(path, "/./") &&
           !path_is_within(path, "/proc") && !path_is_within(path, "/dev") &&
           (!over || over->kind == MOUNT_SCRATCH || strcmp(over->path, plan->home) == 0);
}

static bool is_hidden(const struct import *import, const char *real)
{
    for (size_t i = 0; i < import->hide->count; i++) {
        AUTO_FREE char *hidden = realpath(import->hide->items[i], NULL);
        if (hidden && path_is_within(real, hidden))
            return true;
    }
    return false;
}

/* The real path of a regular file that may be copied in, for mem_free; or NULL. */
static char *resolve_file(const struct import *import, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || access(path, R_OK) < 0)
        return NULL;
    /* P1: an agent that worked in the user's dotfiles can have linked the ignore file to a key. */
    AUTO_FREE char *real = writable_resolve(writable_past(), path);
    if (!real)
        log_line("warning: git's %s is left out, because the way to it has a link that an agent "
                 "can have made; name the file itself in your git settings",
                 path);
    return real && !is_hidden(import, real) ? TAKE(real) : NULL;
}

/* Gives the path inside, for mem_free. */
static char *mount_copy(struct import *import, const char *original, const char *text)
{
    char *path = mem_format(COPIES "/%u-%.100s", ++import->copies, basename(original));
    plan_mount(import->plan, MOUNT_TEXT, path, text);
    return path;
}

static void warn_not_shown(const char *key, const char *real)
{
    log_line("warning: the repository's %s names %s, which is not shown; if you set that yourself, "
             "give the path to --read",
             key, real);
}

/* P1: a repository's own settings could name a key as their ignore file. */
static bool may_copy(const struct import *import, const char *key, const char *real)
{
    if (!import->is_local ||
        git_key_matches(basename(real), GIT_LIST("*ignore*", "*exclude*", "*attributes*",
                                                 "*gitmessage*", "*commit*", "*mailmap*")))
        return true;
    warn_not_shown(key, real);
    return false;
}

/* Ignore lists are files of the job, because the hidden files are added to them later. */
static void add_ignore_list(struct import *import, const char *text, struct git_config *out)
{
    AUTO_FREE char *name = import->conditions || import->is_local
                               ? mem_format(IGNORE "-%u", ++import->copies)
                               : mem_strdup(IGNORE);
    AUTO_FREE char *path = path_join("~", name);
    size_t at = 0;

    while (at < import->files->count && strcmp(import->files->items[at], name) != 0)
        at += 2;
    if (at == import->files->count)
        STRLIST_ADD(import->files, name, "");
    mem_free(import->files->items[at + 1]);
    import->files->items[at + 1] = mem_strdup(text);
    git_config_add(out, "core.excludesfile", path);
}

static bool add_file(struct import *import, const char *key, const char *path,
                     struct git_config *out, struct error *err)
{
    AUTO_FREE char *real = resolve_file(import, path);
    AUTO_BUF struct buf text = {0};

    if (real && may_copy(import, key, real))
        TRY(file_read(real, GIT_CONFIG_MAX, &text, err));
    if (strcmp(key, "core.excludesfile") == 0 && !plan_shows_in_home(import->plan, IGNORE)) {
        add_ignore_list(import, buf_text(&text), out);
        return true;
    }
    AUTO_FREE char *copy = mount_copy(import, path, buf_text(&text));
    git_config_add(out, key, copy);
    return true;
}

/* The program, and a script that it is given. Any other file may be a key: `openssl -kfile KEY`. */
static void offer_programs(struct import *import, const char *command)
{
    AUTO_STRLIST struct strlist words = {0};
    git_split_command(&words, command);
    for (size_t i = 0; i < words.count; i++) {
        if (words.items[i][0] != '/' && words.items[i][0] != '~')
            continue;
        AUTO_FREE char *path = git_expand_path(words.items[i], "/", import->plan->home);
        AUTO_FREE char *real = resolve_file(import, path);
        if (real && ((i == 0 && access(real, X_OK) == 0) || git_is_script(real)))
            expose_offer(import->plan, path);
    }
}

static bool is_wanted(const char *key)
{
    /* Only HTTP leaves the sandbox, so a rule that rewrites URLs to SSH would break git. */
    if (fnmatch("url.*", key, 0) == 0)
        REQUIRE(git_key_matches(key,
                                GIT_LIST("url.http://*", "url.https://*", "url./*", "url.file:*")));
    /* An allowlist, because other tools keep secrets in sections of their own. */
    return git_key_is_in_own_section(key) && !git_key_matches(key, outside_keys) &&
           !git_key_matches(key, signing_keys);
}

static void record_filter(struct import *import, const char *key)
{
    if (fnmatch("filter.*.*", key, 0) == 0)
        strlist_add_once(&import->filters, span_make(key, (size_t)(strrchr(key, '.') - key)));
}

static bool add_setting(struct import *import, const struct git_setting *setting,
                        struct git_config *out, struct error *err)
{
    const char *key = setting->key;
    AUTO_FREE char *value = git_key_without_credential(key, setting->value ?: "");

    if (strcmp(key, "commit.gpgsign") == 0)
        import->signs = !git_value_is_false(setting->value ?: "true");
    if (!value || !is_wanted(key))
        return true;
    /* A relative path starts at the worktree, inside as outside. */
    bool is_absolute = value[0] == '/' || value[0] == '~';
    AUTO_FREE char *path = git_expand_path(value, "/", import->plan->home);
    if (is_absolute && git_key_matches(key, file_keys))
        return add_file(import, key, path, out, err);
    if (is_absolute && !import->is_local && git_key_matches(key, directory_keys))
        expose_offer(import->plan, path);
    if (!import->is_local && git_key_matches(key, command_keys))
        offer_programs(import, value);
    record_filter(import, key);
    git_config_add(out, key, setting->value ? value : NULL);
    return true;
}

static bool shows_any_under(const struct plan *plan, const char *prefix)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        if (strncmp(path, prefix, strlen(prefix)) == 0 && plan_shows(plan, path))
            return true;
    }
    return plan_shows(plan, prefix);
}

/*
 * The key of a conditional include as it must be inside, for mem_free. NULL if it is for
 * repositories that the agent cannot see, whose settings it has no need of.
 */
static char *move_condition(const struct import *import, const char *key, const char *directory)
{
    struct span rest = span_of(key);
    bool ignores_case = span_take_prefix(&rest, SPAN("includeif.gitdir/i:"));
    if (!ignores_case && !span_take_prefix(&rest, SPAN("includeif.gitdir:")))
        return mem_strdup(key);
    AUTO_FREE char *pattern = span_dup(span_head(rest, rest.len - strlen(".path")));
    bool is_relative = strncmp(pattern, "./", 2) == 0;
    if (!is_relative && pattern[0] != '/' && pattern[0] != '~')
        return mem_strdup(key);

    /* The links on the way to the part before any wildcard do not exist inside. */
    AUTO_FREE char *full =
        git_expand_path(pattern + (is_relative ? 2 : 0), directory, import->plan->home);
    const char *slash = memrchr(full, '/', strcspn(full, "*?[\\"));
    AUTO_FREE char *fixed = span_dup(span_make(full, (size_t)((slash ?: full) - full)));
    AUTO_FREE char *real = realpath(fixed, NULL);
    if (!ignores_case && fixed[0] && !shows_any_under(import->plan, real ?: fixed))
        return NULL;
    return mem_format("includeif.gitdir%s:%s%s.path", ignores_case ? "/i" : "", real ?: fixed,
                      slash ?: full);
}

static bool add_config(struct import *import, const char *path, unsigned depth,
                       struct git_config *out, struct error *err);

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static bool add_include(struct import *import, const struct git_setting *setting, const char *from,
                        unsigned depth, struct git_config *out, struct error *err)
{
    AUTO_FREE char *directory = path_parent(from);
    AUTO_FREE char *path = git_expand_path(setting->value ?: "", directory, import->plan->home);
    if (strcmp(setting->key, "include.path") == 0)
        return add_config(import, path, depth + 1, out, err);

    /* Git starts an include's path at the file as it was named, but "./" at the real file. */
    AUTO_FREE char *real = realpath(from, NULL);
    AUTO_FREE char *real_directory = path_parent(real ?: from);
    AUTO_FREE char *key = move_condition(import, setting->key, real_directory);
    AUTO_GIT_CONFIG struct git_config included = {0};
    AUTO_BUF struct buf text = {0};
    if (!key)
        return true;
    import->conditions++;
    TRY(add_config(import, path, depth + 1, &included, err));
    import->conditions--;
    git_config_format(&included, &text);
    AUTO_FREE char *copy = mount_copy(import, path, buf_text(&text));
    git_config_add(out, key, copy);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static bool add_config(struct import *import, const char *path, unsigned depth,
                       struct git_config *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *real = resolve_file(import, path);

    if (!real)
        return true;
    if (depth > INCLUDE_DEPTH_MAX || ++import->files_read > GIT_INCLUDES_MAX)
        return FAIL(err,
                    "at %s, your git settings include over %d files or nest over %d deep; look for "
                    "a file that includes itself",
                    path, GIT_INCLUDES_MAX, INCLUDE_DEPTH_MAX);
    TRY(git_config_read(&config, real, err));
    for (size_t i = 0; i < config.count; i++) {
        const struct git_setting *setting = &config.items[i];
        TRY(git_key_is_include(setting->key) ? add_include(import, setting, path, depth, out, err)
                                             : add_setting(import, setting, out, err));
    }
    return true;
}

static bool add_variables(struct import *import, struct git_config *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    git_read_variables(&config);
    for (size_t i = 0; i < config.count; i++)
        TRY(add_setting(import, &config.items[i], out, err));
    return true;
}

/* Git reads these two without being told to. */
static bool add_default_files(struct import *import, struct git_config *out, struct error *err)
{
    static const char *const defaults[][2] = {{"core.excludesfile", "git/ignore"},
                                              {"core.attributesfile", "git/attributes"}};
    const char *xdg = getenv("XDG_CONFIG_HOME");
    AUTO_FREE char *base = path_join(import->plan->home, xdg && xdg[0] == '/' ? xdg : ".config");

    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        AUTO_FREE char *path = path_join(base, defaults[i][1]);
        TRY(access(path, F_OK) < 0 || add_file(import, defaults[i][0], path, out, err));
    }
    return true;
}

/*
 * A filter can lack something inside, and git would then commit the file unfiltered. So each is
 * required, and a direction that has no command gets one that changes nothing. These lines come
 * first, so that the user's own override them.
 */
static void require_filters(const struct import *import, struct buf *text)
{
    static const char *const defaults[][2] = {
        {"clean", "cat"}, {"smudge", "cat"}, {"required", "true"}};
    AUTO_GIT_CONFIG struct git_config config = {0};

    for (size_t i = 0; i < import->filters.count; i++) {
        for (size_t j = 0; j < COUNT_OF(defaults); j++) {
            AUTO_FREE char *key = mem_format("%s.%s", import->filters.items[i], defaults[j][0]);
            git_config_add(&config, key, defaults[j][1]);
        }
    }
    git_config_format(&config, text);
}

/* Git reads the system's file inside too, and the user's if it is shown. */
static bool mask_credentials(const struct import *import, const char *path, struct error *err)
{
    struct plan *plan = import->plan;
    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf clean = {0};
    struct stat status;

    /* A file that an agent can write is a project's, and git would see a mask as an edit. */
    if (!real || !plan_shows(plan, real) || expose_is_agents(plan, real) ||
        is_hidden(import, real) || stat(real, &status) < 0 || !S_ISREG(status.st_mode) ||
        access(real, R_OK) < 0)
        return true;
    if (!file_read(real, GIT_CONFIG_MAX, &text, err) ||
        !git_config_sanitize(buf_span(&text), &clean, err))
        return FAIL_WITHIN(err, "%s", path);
    if (!span_equal(buf_span(&text), buf_span(&clean)))
        plan_mount(plan, MOUNT_TEXT, real, buf_text(&clean));
    return true;
}

/* A repository's own config may name files outside it, which go to the same paths inside. */
static bool add_outside_file(struct import *import, const struct git_setting *setting,
                             const char *git_dir, struct error *err)
{
    bool is_include = git_key_is_include(setting->key);
    if (!setting->value || !(is_include || git_key_matches(setting->key, file_keys)) ||
        (setting->value[0] != '/' && setting->value[0] != '~'))
        return true;
    AUTO_FREE char *path = git_expand_path(setting->value, git_dir, import->plan->home);
    AUTO_FREE char *real = git_can_place(import->plan, path) ? resolve_file(import, path) : NULL;
    AUTO_GIT_CONFIG struct git_config kept = {0};
    AUTO_BUF struct buf text = {0};

    if (!real)
        return true;
    if (is_include) {
        TRY(add_config(import, path, 1, &kept, err));
        git_config_format(&kept, &text);
    } else {
        if (!may_copy(import, setting->key, real))
            return true;
        TRY(file_read(real, GIT_CONFIG_MAX, &text, err));
    }
    plan_mount(import->plan, MOUNT_TEXT, path, buf_text(&text));
    return true;
}

static bool add_outside_files(struct import *import, const struct repository *repository,
                              struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *path = path_join(repository->common_dir, "config");
    AUTO_FREE char *own_path = path_join(repository->git_dir, "config.worktree");
    struct error ignored;

    import->is_local = true;
    /* Git itself reports a broken file, inside as outside. */
    if (!git_config_read(&config, path, &ignored) || !git_config_read(&config, own_path, &ignored))
        return true;
    for (size_t i = 0; i < config.count; i++) {
        record_filter(import, config.items[i].key);
        TRY(add_outside_file(import, &config.items[i], repository->git_dir, err));
    }

    const char *hooks = git_config_get(&config, "core.hookspath") ?: "";
    AUTO_FREE char *named = git_expand_path(hooks, repository->top, import->plan->home);
    AUTO_FREE char *real = realpath(named, NULL);
    if (real && !path_is_within(real, "/dev") && !plan_shows(import->plan, real))
        warn_not_shown("core.hooksPath", real);
    return true;
}

/* P1: every file that is shown and may be included, whether or not its condition holds. */
static bool mask_all(const struct import *import, const struct repository *repository,
                     struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_STRLIST struct strlist files = {0};

    /* A repository's own files get private copies. */
    if (repository->top) {
        strlist_take(&files, path_join(repository->common_dir, "config"));
        strlist_take(&files, path_join(repository->git_dir, "config.worktree"));
    }
    size_t own_count = files.count;
    git_list_user_files(&files, import->plan->home);
    strlist_add_once(&files, SPAN(GIT_SYSTEM_CONFIG));
    /* A broken file matters only if git would read it or it is shown, and both are checked. */
    TRY(git_read_with_includes(&config, &files, import->plan->home, err) ||
        files.count <= GIT_INCLUDES_MAX);
    for (size_t i = own_count; i < files.count; i++)
        TRY(mask_credentials(import, files.items[i], err));
    return true;
}

static bool add_all(struct import *import, const struct repository *repository,
                    struct git_config *out, struct error *err)
{
    AUTO_STRLIST struct strlist files = {0};

    git_list_user_files(&files, import->plan->home);
    TRY(add_default_files(import, out, err));
    for (size_t i = 0; i < files.count; i++)
        TRY(add_config(import, files.items[i], 0, out, err));
    return mask_all(import, repository, err) && add_variables(import, out, err) &&
           (!repository->top || add_outside_files(import, repository, err));
}

bool git_settings_add(struct strlist *files, struct plan *plan, const struct repository *repository,
                      const struct strlist *hide, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_BUF struct buf text = {0};
    struct import import = {plan, hide, files};

    bool is_done = add_all(&import, repository, &config, err);
    require_filters(&import, &text);
    git_config_format(&config, &text);
    strlist_free(&import.filters);
    if (is_done && import.signs && repository->top)
        log_line("commits made in the sandbox are not signed, because your key stays outside");
    const char *place = plan_shows_in_home(plan, CONFIG) ? ".gitconfig" : CONFIG;
    if (buf_len(&text) && !plan_shows_in_home(plan, place))
        STRLIST_ADD(files, place, buf_text(&text));
    return is_done;
}
