#include "sandbox/workspace/commits/config_allowlist.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "common/writable.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/git/git_state.h"
#include "sandbox/view/git_settings.h"

enum {
    BOOLEAN = 1 << 0,
    ROUTINE = 1 << 1,   /* everyday commands write it */
    IF_NEW = 1 << 2,    /* only in a new repository: a change would break an old one */
    MUST_STAY = 1 << 3, /* it can be removed only with its remote */
    ONE_VALUE = 1 << 4, /* it must have exactly one value, before and after */
};

struct new_value {
    const struct config_merger *merger;
    const char *key, *value;
};

struct key_rule {
    const char *key; /* a shell pattern */
    unsigned flags;
    const char *const *words; /* shell patterns for values, beside the booleans */
    /* The only test of a value, or a further test if the rule has booleans or words. */
    bool (*accepts)(struct new_value change);
};

static const struct merge_key *find_key(const struct config_merger *merger, const char *name)
{
    return table_get(&merger->by_name, span_of(name));
}

/* The key with another last component, such as remote.a.url for remote.a.fetch. */
static const struct merge_key *find_sibling(const struct config_merger *merger, const char *key,
                                            const char *last)
{
    AUTO_FREE char *name = mem_format("%.*s.%s", (int)(strrchr(key, '.') - key), key, last);
    return find_key(merger, name);
}

/* The value that counts in the merged file, or NULL. */
static const char *merged_value(const struct merge_key *key)
{
    const struct strlist *values = key ? merge_key_values(key) : NULL;
    return values && values->count ? values->items[values->count - 1] : NULL;
}

static bool is_bare(const struct config_merger *merger)
{
    return !git_value_is_false(merged_value(find_key(merger, "core.bare")) ?: "");
}

static bool is_of_submodule(const struct config_merger *merger)
{
    return git_key_matches(merger->path,
                           GIT_LIST("*/.git/modules/*", "*/.git/worktrees/*/modules/*"));
}

static bool is_remote(const struct config_merger *merger, struct span name)
{
    AUTO_FREE char *key = mem_format("remote.%.*s.url", SPAN_ARGS(name));
    return merged_value(find_key(merger, key));
}

/* The middle of SECTION.SUBSECTION.NAME. */
static struct span subsection_of(const char *key)
{
    struct span rest = span_make(key, (size_t)((strrchr(key, '.') ?: key) - key));
    span_take_until(&rest, '.');
    return rest;
}

/* "SCHEME://HOST" of a URL, or "USER@HOST" of one in scp's form. */
static struct span server_of(const char *url)
{
    const char *host = strstr(url, "://");
    const char *end = host ? strchrnul(host + strlen("://"), '/') : strchrnul(url, ':');
    return span_make(url, (size_t)(end - url));
}

static bool is_in_host_name(char c)
{
    return ascii_is_name_char(c) || c == '@';
}

static bool is_in_url(char c)
{
    return c > ' ' && c < 0x7f;
}

/* A push to a path runs that repository's hooks. Git decodes % in a file URL. */
static bool is_harmless_path(const struct config_merger *merger, const char *path)
{
    AUTO_FREE char *real =
        path[0] == '/' && !strchr(path, '%') ? writable_resolve(&merger->writable, path) : NULL;
    /* Git tries PATH.git too, which an agent may have made beside a harmless PATH. */
    AUTO_FREE char *twin = real ? mem_format("%s.git", real) : NULL;
    return real && !writable_root_of(&merger->writable, real) &&
           !writable_root_of(&merger->writable, twin) && !path_is_within(real, "/proc");
}

static bool is_harmless_destination(const struct config_merger *merger, const char *url)
{
    struct span rest = span_of(url);

    REQUIRE(span_all(rest, is_in_url));
    if (url[0] == '/' || span_take_prefix(&rest, SPAN("file://")))
        return is_harmless_path(merger, rest.ptr);
    /* This applies to SSH too, because an SSH server tells git-lfs which HTTP server to ask. */
    AUTO_FREE char *server = span_dup(server_of(url));
    REQUIRE(!merger->sends_secret_to_anyone || strlist_has(&merger->known_servers, server));
    if (strstr(url, "://"))
        return git_key_matches(url, GIT_LIST("https://[[a-zA-Z0-9]*", "http://[[a-zA-Z0-9]*",
                                             "ssh://[[a-zA-Z0-9]*", "git://[[a-zA-Z0-9]*"));
    /* USER@HOST:PATH. A second colon would name a helper program. */
    span_take_while(&rest, is_in_host_name);
    return ascii_is_alnum(url[0]) && span_take_prefix(&rest, SPAN(":")) && rest.len &&
           rest.ptr[0] != ':' && rest.ptr[0] != '-';
}

/*
 * The user's rule that rewrites https://host to https://TOKEN@host also matches
 * https://host.evil.test. A rule that rewrites to a directory can be escaped with "..".
 */
static bool is_harmless_rewrite(const struct config_merger *merger, const struct git_setting *rule,
                                const char *url)
{
    struct span rest = span_of(url);
    if (!span_take_prefix(&rest, span_of(rule->value)))
        return true;
    AUTO_FREE char *base = span_dup(subsection_of(rule->key));
    AUTO_FREE char *result = mem_format("%s%.*s", base, SPAN_ARGS(rest));
    AUTO_FREE char *clean = git_key_without_credential("remote.url", result);
    return clean && is_harmless_destination(merger, clean) &&
           (strcmp(clean, result) == 0 || span_equal(server_of(base), server_of(result)));
}

static bool writes_own_refs(const char *refspec)
{
    const char *colon = strchr(refspec, ':');
    return colon && fnmatch(":refs/remotes/*", colon, 0) != 0;
}

static bool is_harmless_url(struct new_value change)
{
    const struct config_merger *merger = change.merger;
    const char *url = change.value;
    const struct merge_key *fetch = find_sibling(merger, change.key, "fetch");

    /* The next fetch would replace the user's refs with those of the other repository. */
    for (size_t i = 0; fetch && i < fetch->host.count; i++)
        REQUIRE(!writes_own_refs(fetch->host.items[i]));
    if (table_get(&merger->host_urls, span_of(url)))
        return true;
    for (size_t i = 0; i < merger->rewrites.count; i++)
        REQUIRE(is_harmless_rewrite(merger, &merger->rewrites.items[i], url));
    return !git_key_has_credential(change.key, url) && is_harmless_destination(merger, url);
}

/* Git treats a name that is not a remote as a path. */
static bool is_harmless_remote(struct new_value change)
{
    return strcmp(change.value, ".") == 0 || is_remote(change.merger, span_of(change.value)) ||
           is_harmless_url(change);
}

static bool is_ref(struct new_value change)
{
    AUTO_FREE char *full = mem_format("refs/%s", change.value);
    return change.value[0] != '-' && git_is_ref_name(full);
}

/* One side of a refspec, which may have one star. */
static bool is_ref_pattern(struct span pattern)
{
    AUTO_FREE char *name = span_dup(pattern);
    if (strchr(name, '*'))
        *strchr(name, '*') = 'x';
    return is_ref((struct new_value){.value = name});
}

/* With an invalid refspec, even `git status` fails. */
static bool is_harmless_refspec(struct new_value change)
{
    const struct config_merger *merger = change.merger;
    struct span target = span_of(change.value);
    bool is_negative = span_take_prefix(&target, SPAN("^"));
    if (!is_negative)
        span_take_prefix(&target, SPAN("+"));
    struct span source = span_take_until(&target, ':');

    REQUIRE(is_ref_pattern(source));
    if (is_negative)
        return !strchr(change.value, ':');
    REQUIRE(span_contains(source, '*') == span_contains(target, '*'));
    if (!target.len)
        return true;
    REQUIRE(is_ref_pattern(target));
    /* `clone --mirror` and `clone --branch TAG --depth 1` write such refspecs. */
    if (merger->is_new && (is_bare(merger) || span_starts_with(target, SPAN("refs/tags/"))))
        return true;
    /* Anywhere else, the next fetch would overwrite the user's branches, or another remote's. */
    REQUIRE(span_take_prefix(&target, SPAN("refs/remotes/")));
    AUTO_FREE char *own = mem_format("%.*s/", SPAN_ARGS(subsection_of(change.key)));
    if (span_starts_with(target, span_of(own)))
        return true;
    struct span first = span_take_until(&target, '/');
    return !span_contains(first, '*') && !is_remote(merger, first);
}

/*
 * Checks core.worktree. A submodule's git directory lies in TOP/.git/modules, and must name a tree
 * in TOP that names it in turn. A relative core.hooksPath starts at that tree, and hooks are
 * guarded only there.
 */
static bool is_submodule_tree(struct new_value change)
{
    const struct config_merger *merger = change.merger;
    const char *value = change.value;
    const char *inside = strstr(merger->path, "/.git/");
    REQUIRE(inside && is_of_submodule(merger) && strcmp(basename(merger->path), "config") == 0);
    AUTO_FREE char *top = span_dup(span_make(merger->path, (size_t)(inside - merger->path)));
    AUTO_FREE char *git_dir = path_parent(merger->path);
    AUTO_FREE char *place = mem_strdup(git_dir);

    /* Resolve by spelling, because in a private copy the directory is not on the host yet. */
    for (; git_has_prefix(value, "../"); value += strlen("../"))
        path_step(&place, SPAN(".."));
    AUTO_FREE char *tree = mem_format("%s/%s/", place, value);
    AUTO_STRLIST struct strlist links = {0};
    mem_free(path_trace_links(tree, &links));
    REQUIRE(value[0] && value[0] != '/' && !links.count && path_is_within(tree, top) &&
            !strstr(tree, "/../") && !strstr(tree, "/./") && !strstr(tree + strlen(top), "/.git/"));
    tree[strlen(tree) - 1] = '\0';
    return merger->worktree ? strcmp(tree, merger->worktree) == 0
                            : merger->is_new && repository_leads_to(tree, git_dir);
}

/*
 * Claude Code makes a relative core.hooksPath absolute, so that its worktrees have the hooks too.
 * Compare by spelling: another path to the same directory could pass through an agent's link.
 */
static bool is_same_hooks_directory(struct new_value change)
{
    const struct config_merger *merger = change.merger;
    const struct merge_key *key = find_key(merger, change.key);
    const struct merge_key *tree = find_key(merger, "core.worktree");

    REQUIRE(!is_bare(merger) && !(tree && (tree->host.count || tree->changed.count)) &&
            span_ends_with(span_of(merger->path), SPAN("/.git/config")));
    struct span old = span_of(key->host.items[0]);
    span_take_prefix(&old, SPAN("./"));
    span_drop_suffix(&old, SPAN("/"));
    /* Git expands these prefixes, so such a path is not relative to the working tree. */
    REQUIRE(old.len && !strchr("/~%:", old.ptr[0]));
    int top = (int)(strlen(merger->path) - strlen(".git/config"));
    AUTO_FREE char *absolute = mem_format("%.*s%.*s", top, merger->path, SPAN_ARGS(old));
    return strcmp(change.value, absolute) == 0;
}

/* Hooks of a bare repository run in its git directory, which for a submodule is not guarded. */
static bool may_be_bare(struct new_value change)
{
    return git_value_is_false(change.value) || !is_of_submodule(change.merger);
}

static bool if_bare(struct new_value change)
{
    return is_bare(change.merger);
}

/* With the extension, core.worktree and core.bare apply to every worktree (git-worktree(1)). */
static bool may_split_config(struct new_value change)
{
    const struct config_merger *merger = change.merger;
    const struct merge_key *tree = find_key(merger, "core.worktree");
    const struct merge_key *bare = find_key(merger, "core.bare");
    return !(tree && (tree->host.count || tree->changed.count)) && !is_bare(merger) &&
           !(bare && strlist_has(&bare->host, "true"));
}

/* Git refuses a repository of version 0 that has one of the later extensions. */
static bool may_be_version(struct new_value change)
{
    return change.merger->is_new || strcmp(change.value, "1") == 0;
}

static bool if_version_1(struct new_value change)
{
    return !strcmp(merged_value(find_key(change.merger, "core.repositoryformatversion")) ?: "",
                   "1");
}

static bool may_prune(struct new_value change)
{
    return git_value_is_false(change.value) || !change.merger->fetches_own_refs;
}

/* Git refuses to commit without a name. */
static bool is_line(struct new_value change)
{
    return span_trim(span_of(change.value)).len &&
           span_all(span_of(change.value), ascii_is_not_control);
}

static bool is_in_text(char c)
{
    return c == '\n' || c == '\t' || !ascii_is_control(c);
}

static bool is_text(struct new_value change)
{
    return span_all(span_of(change.value), is_in_text);
}

/* Git aborts on a pathspec with unknown magic, or on one that leaves the working tree. */
static bool is_pathspec(struct new_value change)
{
    return is_line(change) && !strchr(":/", change.value[0]) && !strstr(change.value, "..");
}

/* git-rev-list(1), --filter */
static bool is_filter(struct new_value change)
{
    struct span rest = span_of(change.value);
    bool is_size = span_take_prefix(&rest, SPAN("blob:limit="));
    if (!is_size && !span_take_prefix(&rest, SPAN("tree:")))
        return strcmp(change.value, "blob:none") == 0;
    size_t digits = span_take_while(&rest, ascii_is_digit).len;
    return digits && digits < 10 &&
           (!rest.len || (is_size && rest.len == 1 && strchr("kmg", ascii_lower(rest.ptr[0]))));
}

/* From git-config(1) and git-lfs-config(5), and what gh and VS Code write. */
static const struct key_rule rules[] = {
    {"branch.*.remote", ROUTINE, .accepts = is_harmless_remote},
    {"branch.*.pushremote", ROUTINE, .accepts = is_harmless_remote},
    {"branch.*.merge", ROUTINE, .accepts = is_ref},
    {"branch.*.rebase", ROUTINE | BOOLEAN, GIT_LIST("merges", "interactive", "m", "i")},
    {"branch.*.description", ROUTINE, .accepts = is_text},
    {"branch.*.vscode-merge-base", ROUTINE, .accepts = is_ref},
    {"branch.*.gh-merge-base", ROUTINE, .accepts = is_ref},
    {"branch.autosetupmerge", BOOLEAN, GIT_LIST("always", "inherit", "simple")},
    {"branch.autosetuprebase", 0, GIT_LIST("never", "local", "remote", "always")},
    {"remote.pushdefault", 0, .accepts = is_harmless_remote},
    {"remote.*.url", 0, .accepts = is_harmless_url},
    /* A value such as "DISABLED" keeps the user from pushing there. */
    {"remote.*.pushurl", MUST_STAY, .accepts = is_harmless_url},
    {"remote.*.fetch", ROUTINE, .accepts = is_harmless_refspec},
    {"remote.*.tagopt", ROUTINE, GIT_LIST("--tags", "--no-tags")},
    {"remote.*.prune", BOOLEAN, .accepts = may_prune},
    {"remote.*.mirror", ROUTINE | BOOLEAN | IF_NEW, .accepts = if_bare},
    {"remote.*.followremotehead", 0, GIT_LIST("never", "create", "warn", "always")},
    {"remote.*.gh-resolved", 0, .accepts = is_ref},
    /* Without this setting, git cannot fetch the objects that a partial clone lacks. */
    {"remote.*.promisor", ROUTINE | MUST_STAY, GIT_LIST("true")},
    {"remote.*.partialclonefilter", ROUTINE, .accepts = is_filter},
    {"submodule.*.url", 0, .accepts = is_harmless_url},
    {"submodule.*.active", ROUTINE | BOOLEAN},
    {"submodule.*.branch", ROUTINE, .accepts = is_line},
    {"submodule.*.update", ROUTINE, GIT_LIST("checkout", "rebase", "merge", "none")},
    {"submodule.active", ROUTINE, .accepts = is_pathspec},
    {"user.name", 0, .accepts = is_line},
    {"user.email", 0, .accepts = is_line},
    {"pull.rebase", BOOLEAN, GIT_LIST("merges", "interactive", "m", "i")},
    {"pull.ff", BOOLEAN, GIT_LIST("only")},
    {"push.autosetupremote", BOOLEAN},
    {"fetch.prune", BOOLEAN, .accepts = may_prune},
    {"rerere.enabled", BOOLEAN},
    {"merge.conflictstyle", 0, GIT_LIST("merge", "diff3", "zdiff3")},
    {"init.defaultbranch", 0, .accepts = is_ref},
    {"core.autocrlf", BOOLEAN, GIT_LIST("input")},
    {"core.eol", 0, GIT_LIST("lf", "crlf", "native")},
    {"core.filemode", BOOLEAN},
    {"core.hookspath", ROUTINE | ONE_VALUE, .accepts = is_same_hooks_directory},
    {"core.worktree", ROUTINE, .accepts = is_submodule_tree},
    {"core.repositoryformatversion", ROUTINE | MUST_STAY, GIT_LIST("0", "1"), may_be_version},
    {"core.bare", ROUTINE | BOOLEAN | IF_NEW, .accepts = may_be_bare},
    {"core.logallrefupdates", ROUTINE | BOOLEAN | IF_NEW},
    {"core.ignorecase", ROUTINE | BOOLEAN | IF_NEW},
    {"core.symlinks", ROUTINE | BOOLEAN | IF_NEW},
    {"core.precomposeunicode", ROUTINE | BOOLEAN | IF_NEW},
    {"extensions.objectformat", ROUTINE | IF_NEW, GIT_LIST("sha1", "sha256"), if_version_1},
    {"extensions.refstorage", ROUTINE | IF_NEW, GIT_LIST("files", "reftable"), if_version_1},
    /* Turning it off would drop the user's config.worktree, which may set a hooks path. */
    {"extensions.worktreeconfig", ROUTINE | MUST_STAY, GIT_LIST("true"), may_split_config},
    {"core.sparsecheckout", ROUTINE | BOOLEAN},
    {"core.sparsecheckoutcone", ROUTINE | BOOLEAN},
    {"index.sparse", ROUTINE | BOOLEAN},
    {"lfs.repositoryformatversion", ROUTINE, GIT_LIST("0")},
    {"lfs.*.access", ROUTINE, GIT_LIST("basic")},
    {"lfs.*.locksverify", ROUTINE | BOOLEAN},
};

static const struct key_rule *find_rule(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (fnmatch(rules[i].key, key, 0) == 0)
            return &rules[i];
    }
    return NULL;
}

bool allowlist_takes_url(const char *key)
{
    const struct key_rule *rule = find_rule(key);
    return rule && (rule->accepts == is_harmless_url || rule->accepts == is_harmless_remote);
}

bool allowlist_is_routine(const struct config_merger *merger, const char *key, const char *value)
{
    if (value[0] && table_get(&merger->host_urls, span_of(value)))
        return true;
    if (allowlist_takes_url(key) && (value[0] == '/' || strchr(value, ':')))
        return false;
    return (find_rule(key)->flags & ROUTINE) || (merger->is_new && !strcmp(key, "core.filemode"));
}

static bool accepts_value(const struct config_merger *merger, const struct key_rule *rule,
                          const char *key, const char *value)
{
    bool is_listed = ((rule->flags & BOOLEAN) && git_value_is_boolean(value)) ||
                     (rule->words && git_key_matches(value, rule->words));
    return (is_listed || !((rule->flags & BOOLEAN) || rule->words)) &&
           (!rule->accepts || rule->accepts((struct new_value){merger, key, value}));
}

/* Whether a key that `pattern` matches has this value in the merged file. */
static bool is_in_merged_file(const struct config_merger *merger, const char *pattern,
                              const char *value)
{
    for (size_t i = 0; i < merger->key_count; i++) {
        const struct merge_key *key = merger->keys[i];
        if (strlist_has(merge_key_values(key), value) && fnmatch(pattern, key->name, 0) == 0)
            return true;
    }
    return false;
}

static bool accepts_removal(const struct config_merger *merger, const struct key_rule *rule,
                            const char *key)
{
    AUTO_FREE char *remote = span_dup(subsection_of(key));
    const struct merge_key *extension = find_key(merger, "extensions.worktreeconfig");

    /* Git would treat the remote's name as a path, where an agent can have put a repository. */
    if (fnmatch("remote.*.url", key, 0) == 0)
        return !is_in_merged_file(merger, "branch.*remote", remote) &&
               !is_in_merged_file(merger, "remote.pushdefault", remote);
    /*
     * `submodule deinit` removes this key, and `sparse-checkout` moves it to config.worktree.
     * Without it any directory's `.git` can claim the repository, so it stays if the caller guards
     * one tree.
     */
    if (strcmp(key, "core.worktree") == 0)
        return is_of_submodule(merger) && !merger->worktree &&
               !(extension && extension->is_changed);
    return !(rule->flags & MUST_STAY) || (remote[0] && !is_remote(merger, span_of(remote)));
}

/* A remote's keys need its URL, and a branch's keys need its remote. */
static bool has_its_base(const struct config_merger *merger, const struct merge_key *key)
{
    bool is_branch = fnmatch("branch.*", key->name, 0) == 0;
    const struct merge_key *base = find_sibling(merger, key->name, is_branch ? "remote" : "url");
    /* Git treats the name of a remote that has no URL as a path. */
    if (fnmatch("remote.*.*", key->name, 0) == 0 && key->changed.count && !merged_value(base))
        return false;
    return !base || !base->is_held;
}

bool allowlist_accepts(const struct config_merger *merger, const struct merge_key *key)
{
    const struct key_rule *rule = find_rule(key->name);

    /* Removing an unlisted setting, such as a hooks path, can make a program run too. */
    REQUIRE(rule && (merger->is_new || !(rule->flags & IF_NEW)));
    REQUIRE(!(rule->flags & ONE_VALUE) || (key->host.count == 1 && key->changed.count == 1));
    REQUIRE(!key->lacks_value || (rule->flags & BOOLEAN));
    for (size_t i = 0; i < key->changed.count; i++)
        REQUIRE(strlist_has(&key->given, key->changed.items[i]) ||
                accepts_value(merger, rule, key->name, key->changed.items[i]));
    /* The user's credential must not be lost. */
    for (size_t i = 0; i < key->host.count; i++)
        REQUIRE(!git_key_has_credential(key->name, key->host.items[i]) ||
                is_in_merged_file(merger, "*", key->host.items[i]));
    return (key->changed.count || accepts_removal(merger, rule, key->name)) &&
           has_its_base(merger, key);
}

/* These helpers look a credential up by host. Any other may be a script that prints a token. */
static bool is_helper_by_host(const char *helper)
{
    struct span rest = span_of(helper + (helper[0] == '!'));
    AUTO_FREE char *program = span_dup(span_take_until(&rest, ' '));
    struct span name = span_of(basename(program));

    span_take_prefix(&name, SPAN("git-credential-"));
    return !strpbrk(helper, ";|&$`") &&
           (span_equal(rest, SPAN("auth git-credential")) ||
            git_key_matches(name.ptr,
                            GIT_LIST("store", "cache", "libsecret", "gnome-keyring", "osxkeychain",
                                     "manager", "manager-core", "netrc", "oauth", "keepassxc")));
}

static void record_setting(struct config_merger *merger, const char *key, const char *value)
{
    if (value[0] &&
        (git_key_matches(key, GIT_LIST("http.extraheader", "core.askpass")) ||
         (git_key_matches(key, GIT_LIST("credential.helper", "credential.*//.helper")) &&
          !is_helper_by_host(value))))
        merger->sends_secret_to_anyone = true;
    if (git_key_matches(key, GIT_LIST("url.*.insteadof", "url.*.pushinsteadof")))
        git_config_add(&merger->rewrites, key, value);
    if ((fnmatch("remote.*.fetch", key, 0) == 0 && writes_own_refs(value)) ||
        (fnmatch("*.prunetags", key, 0) == 0 && !git_value_is_false(value)))
        merger->fetches_own_refs = true;

    bool is_for_server = git_key_matches(key, GIT_LIST("credential.*://*", "http.*://*"));
    AUTO_FREE char *named = is_for_server ? span_dup(subsection_of(key)) : NULL;
    AUTO_FREE char *url = named || allowlist_takes_url(key)
                              ? git_key_without_credential("remote.url", named ?: value)
                              : NULL;
    if (url && strchr(url, ':'))
        strlist_take(&merger->known_servers, span_dup(server_of(url)));
}

/* In a live workspace a new repository is on the host already, but with the agent's config. */
static bool exists_without_config(const char *git_dir, const char *config)
{
    AUTO_FREE char *head = path_join(git_dir, "HEAD");
    struct stat status;
    return lstat(head, &status) == 0 && (lstat(config, &status) < 0 || !status.st_size);
}

bool allowlist_prepare(struct config_merger *merger, struct span host, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config settings = {0};
    AUTO_STRLIST struct strlist files = {0};
    AUTO_FREE char *git_dir = path_parent(merger->path);
    const char *home = getenv("HOME") ?: "/";
    bool is_main_file = strcmp(basename(merger->path), "config") == 0;
    struct error ignored;

    /* A repository that exists may have no config.worktree yet. */
    merger->is_new = !host.len && is_main_file && !exists_without_config(git_dir, merger->path);
    TRY(writable_list(&merger->writable, err) && git_config_parse(&settings, host, err));
    /* A private copy's workspace is not recorded as writable until the copy is applied. */
    const char *inside = strstr(merger->path, "/.git/");
    if (inside)
        strlist_add_once(&merger->writable,
                         span_make(merger->path, (size_t)(inside - merger->path)));

    git_list_user_files(&files, home);
    for (size_t i = 0; i < settings.count; i++) {
        if (git_key_is_include(settings.items[i].key))
            strlist_take(&files, git_expand_path(settings.items[i].value ?: "", git_dir, home));
    }
    git_read_variables(&settings);
    /* An unread file may set a header: a broken file, or the config beside a config.worktree. */
    merger->sends_secret_to_anyone =
        !git_read_with_includes(&settings, &files, home, &ignored) || !is_main_file;
    for (size_t i = 0; i < settings.count; i++)
        record_setting(merger, settings.items[i].key, settings.items[i].value ?: "true");

    /* config.worktree may be the agent's and unreviewed, so its servers do not count as known. */
    AUTO_GIT_CONFIG struct git_config own = {0};
    git_config_read_in(&own, git_dir, "config.worktree");
    for (size_t i = 0; i < own.count; i++) {
        if (!allowlist_takes_url(own.items[i].key) && !strstr(own.items[i].key, "://"))
            record_setting(merger, own.items[i].key, own.items[i].value ?: "true");
    }
    return true;
}
