/* The part of git_config.h that brings an agent's changes to a config file back to the host. */
#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/table.h"
#include "policy/writable.h"
#include "sandbox/path.h"
#include "sandbox/workspace/git.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_keys.h"

/* One key's values in each version of the file. */
struct key {
    char *name;
    struct words given, changed, host;
    struct words result; /* for the host, with its credentials */
    bool is_changed, is_held;
};

struct merger {
    const char *path;
    struct key **keys; /* in the order of the agent's copy */
    size_t key_count;
    struct table by_name;
    struct table host_urls;      /* from a URL as the agent saw it to the host's own spelling */
    struct texts writable;       /* what agents can write, or could */
    bool is_new;                 /* the host has no such file */
    bool sends_secret_to_anyone; /* the host's file has a credential that names no host */
};

/* P7: the allowlist. No value of these keys runs a program or names a file. */
static const char *const plain_keys[] = {
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.description",
    "branch.*.vscode-merge-base",
    "branch.*.gh-merge-base",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "remote.*.tagopt",
    "remote.*.prune",
    "remote.*.gh-resolved",
    "remote.*.promisor",
    "remote.*.partialclonefilter",
    "submodule.*.active",
    "submodule.*.branch",
    "submodule.active",
    "user.name",
    "user.email",
    "pull.rebase",
    "pull.ff",
    "push.autosetupremote",
    "fetch.prune",
    "rerere.enabled",
    "merge.conflictstyle",
    "init.defaultbranch",
    "core.repositoryformatversion",
    "core.filemode",
    "core.logallrefupdates",
    "core.ignorecase",
    "core.symlinks",
    "core.precomposeunicode",
    "core.autocrlf",
    "core.eol",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
    "extensions.worktreeconfig",
    "lfs.repositoryformatversion",
    NULL,
};
/* What `git init` chooses. A change would break a repository that exists. */
static const char *const initial_keys[] = {"extensions.objectformat", "extensions.refstorage",
                                           "core.bare", NULL};
static const char *const url_keys[] = {"remote.*.url", "remote.*.pushurl", "submodule.*.url", NULL};
static const char *const remote_keys[] = {"branch.*.remote", "branch.*.pushremote",
                                          "remote.pushdefault", NULL};

static bool is_same(const struct words *a, const struct words *b)
{
    TRY(a->count == b->count);
    for (size_t i = 0; i < a->count; i++)
        TRY(strcmp(a->of[i], b->of[i]) == 0);
    return true;
}

static bool has_credential(const char *key, const char *value)
{
    AUTO_FREE char *clean = git_key_without_credential(key, value);
    return !clean || strcmp(clean, value) != 0;
}

static struct key *find_key(const struct merger *merger, const char *name)
{
    return table_get(&merger->by_name, span_of(name));
}

/* `version` is the offset of a list in struct key. */
static bool read_version(struct merger *merger, struct span text, size_t version, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    TRY(git_config_parse(&config, text, err));
    for (size_t i = 0; i < config.count; i++) {
        struct key *key = find_key(merger, config.of[i].key);
        if (!key) {
            key = *APPEND(merger->keys, merger->key_count) = NEW(struct key);
            key->name = mem_strdup(config.of[i].key);
            table_put(&merger->by_name, span_of(key->name), key);
        }
        WORDS_ADD((struct words *)(void *)((char *)key + version), config.of[i].value ?: "true");
    }
    return true;
}

static void study_host(struct merger *merger, const struct key *key)
{
    for (size_t i = 0; i < key->host.count; i++) {
        char *value = key->host.of[i];
        AUTO_FREE char *clean = git_key_without_credential(key->name, value);
        if (clean && git_key_matches(key->name, url_keys))
            table_put(&merger->host_urls, span_of(clean), value);
        if (strcmp(key->name, "http.extraheader") == 0 ||
            (strcmp(key->name, "credential.helper") == 0 && value[0] == '!'))
            merger->sends_secret_to_anyone = true;
    }
}

/* Sets the key's result, and holds it if the host changed it too. */
static void compare(const struct merger *merger, struct key *key)
{
    AUTO_WORDS struct words seen = {0};

    for (size_t i = 0; i < key->host.count; i++) {
        char *clean = git_key_without_credential(key->name, key->host.of[i]);
        if (clean)
            words_take(&seen, clean);
        else /* The agent never saw this value, so it has not removed it. */
            WORDS_ADD(&key->result, key->host.of[i]);
    }
    key->is_changed = !is_same(&key->given, &key->changed) && !is_same(&seen, &key->changed);
    key->is_held = key->is_changed && !is_same(&seen, &key->given);
    /* A remote that is renamed keeps its token. */
    for (size_t i = 0; key->is_changed && i < key->changed.count; i++) {
        const char *value = key->changed.of[i];
        const char *own = table_get(&merger->host_urls, span_of(value));
        WORDS_ADD(&key->result, own && git_key_matches(key->name, url_keys) ? own : value);
    }
}

/* The key's values in the merged file. */
static const struct words *merged_values(const struct key *key)
{
    return key->is_changed && !key->is_held ? &key->result : &key->host;
}

static bool is_in_host_name(char c)
{
    return ascii_is_alnum(c) || c == '.' || c == '-' || c == '_' || c == '@';
}

static bool is_in_url(char c)
{
    return c > ' ' && c < 0x7f;
}

static bool is_harmless_url(const struct merger *merger, const char *url)
{
    static const char *const schemes[] = {"https://[[a-zA-Z0-9]*", "http://[[a-zA-Z0-9]*",
                                          "ssh://[[a-zA-Z0-9]*", "git://[[a-zA-Z0-9]*", NULL};
    struct span rest = span_of(url);

    if (table_get(&merger->host_urls, rest))
        return true;
    /* A credential that the agent wrote is a placeholder, which is of no use outside. */
    TRY(span_all(rest, is_in_url) && !has_credential("remote.url", url));
    /* A push to a path runs that repository's hooks. Git decodes % in a file URL. */
    if (url[0] == '/' || span_take_prefix(&rest, SPAN("file://"))) {
        AUTO_FREE char *real = rest.ptr[0] == '/' && !strchr(url, '%')
                                   ? writable_resolve(&merger->writable, rest.ptr)
                                   : NULL;
        /* Git tries PATH.git too, which an agent may have made beside a harmless PATH. */
        AUTO_FREE char *twin = real ? mem_format("%s.git", real) : NULL;
        return real && !writable_root_of(&merger->writable, real) &&
               !writable_root_of(&merger->writable, twin) && !path_is_within(real, "/proc");
    }
    TRY(!merger->sends_secret_to_anyone);
    if (strstr(url, "://"))
        return git_key_matches(url, schemes);
    /* USER@HOST:PATH. A second colon would name a helper program. */
    span_take_while(&rest, is_in_host_name);
    return ascii_is_alnum(url[0]) && span_take_prefix(&rest, SPAN(":")) && rest.len &&
           rest.ptr[0] != ':' && rest.ptr[0] != '-';
}

/* Git takes a name that is no remote's for a path. */
static bool is_harmless_remote(const struct merger *merger, const char *name)
{
    AUTO_FREE char *url = mem_format("remote.%s.url", name);
    const struct key *key = find_key(merger, url);
    return strcmp(name, ".") == 0 || (key && merged_values(key)->count) ||
           is_harmless_url(merger, name);
}

/* Any other destination would let the next fetch overwrite the user's branches. */
static bool is_harmless_refspec(const char *refspec)
{
    const char *colon = strchr(refspec, ':');
    return !colon || fnmatch(":refs/remotes/*", colon, 0) == 0;
}

/* A submodule's repository lies in TOP/.git/modules, and names a directory in TOP. */
static bool is_submodule_tree(const struct merger *merger, const char *value)
{
    const char *inside = strstr(merger->path, "/.git/");
    TRY(merger->is_new && inside && strstr(inside, "/modules/"));
    AUTO_FREE char *top = span_dup(span_make(merger->path, (size_t)(inside - merger->path)));
    AUTO_FREE char *place = path_parent(merger->path);

    /* By spelling, since in a private copy the directory is not on the host yet. */
    while (strncmp(value, "../", strlen("../")) == 0) {
        AUTO_FREE char *below = place;
        place = path_parent(below);
        value += strlen("../");
    }
    AUTO_FREE char *tree = mem_format("%s/%s/", place, value);
    AUTO_TEXTS struct texts links = {0};
    mem_free(writable_trace(tree, &links));
    return value[0] && value[0] != '/' && !links.count && path_is_within(tree, top) &&
           !strstr(tree, "/../") && !strstr(tree, "/./") && !strstr(tree + strlen(top), "/.git/");
}

static bool is_harmless_value(const struct merger *merger, const char *key, const char *value)
{
    if (git_key_matches(key, url_keys))
        return is_harmless_url(merger, value);
    if (git_key_matches(key, remote_keys))
        return is_harmless_remote(merger, value);
    if (fnmatch("remote.*.fetch", key, 0) == 0)
        return is_harmless_refspec(value);
    if (strcmp(key, "core.worktree") == 0)
        return is_submodule_tree(merger, value);
    return git_key_matches(key, plain_keys) ||
           (merger->is_new && git_key_matches(key, initial_keys));
}

/* Whether a URL with a credential in it is still in the file after the agent's changes. */
static bool survives(const struct merger *merger, const char *url)
{
    for (size_t i = 0; i < merger->key_count; i++) {
        const struct key *key = merger->keys[i];
        if (words_has(merged_values(key), url))
            return true;
    }
    return false;
}

static bool is_harmless(const struct merger *merger, const struct key *key)
{
    for (size_t i = 0; i < key->changed.count; i++)
        TRY(words_has(&key->given, key->changed.of[i]) ||
            is_harmless_value(merger, key->name, key->changed.of[i]));
    for (size_t i = 0; i < key->host.count; i++)
        TRY(!has_credential(key->name, key->host.of[i]) || survives(merger, key->host.of[i]));
    /* Taking away a setting, such as a hooks path, can make another program run. */
    return git_key_matches(key->name, plain_keys) || git_key_matches(key->name, url_keys) ||
           git_key_matches(key->name, remote_keys) || merger->is_new ||
           fnmatch("remote.*.fetch", key->name, 0) == 0;
}

/* Half a remote, or half a branch's upstream, is of no use. */
static bool lacks_its_base(const struct merger *merger, const struct key *key)
{
    const char *dot = strrchr(key->name, '.');
    TRY(dot);
    bool is_branch = fnmatch("branch.*", key->name, 0) == 0;
    AUTO_FREE char *name =
        mem_format("%.*s.%s", (int)(dot - key->name), key->name, is_branch ? "remote" : "url");
    const struct key *base = find_key(merger, name);
    /* Git takes the name of a remote that has no URL for a path. */
    if (fnmatch("remote.*.*", key->name, 0) == 0 && key->changed.count &&
        !(base && merged_values(base)->count))
        return true;
    return base && base->is_held;
}

/* Holding one key can be a reason to hold another, so this goes on until nothing changes. */
static void choose_held(const struct merger *merger)
{
    for (bool is_settled = false; !is_settled;) {
        is_settled = true;
        for (size_t i = 0; i < merger->key_count; i++) {
            struct key *key = merger->keys[i];
            if (key->is_changed && !key->is_held &&
                (!is_harmless(merger, key) || lacks_its_base(merger, key))) {
                key->is_held = true;
                is_settled = false;
            }
        }
    }
}

/* Values with a credential must stay out of argv, so they go to `appended`. */
static bool edit_key(const char *file, const struct key *key, struct git_config *appended,
                     struct error *err)
{
    bool is_secret = false;
    for (size_t i = 0; i < key->result.count; i++)
        is_secret |= has_credential(key->name, key->result.of[i]);
    if (key->host.count && (is_secret || !key->result.count))
        TRY(GIT_RUN(NULL, NULL, err, "config", "--file", file, "--unset-all", "--", key->name));
    for (size_t i = 0; i < key->result.count; i++) {
        if (is_secret)
            git_config_add(appended, key->name, key->result.of[i]);
        else
            TRY(GIT_RUN(NULL, NULL, err, "config", "--file", file, i ? "--add" : "--replace-all",
                        "--", key->name, key->result.of[i]));
    }
    return true;
}

/* Edits `file` for the changed keys that are held, or for those that are not. */
static bool edit_file(const struct merger *merger, const char *file, bool held, struct span text,
                      struct buf *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config appended = {0};

    TRY(file_replace_unsynced(file, text, 0600, err));
    for (size_t i = 0; i < merger->key_count; i++) {
        const struct key *key = merger->keys[i];
        if (key->is_changed && key->is_held == held)
            TRY(edit_key(file, key, &appended, err));
    }
    TRY(file_read(file, GIT_CONFIG_MAX, out, err));
    if (appended.count && buf_len(out) && !span_ends_with(buf_span(out), SPAN("\n")))
        buf_add_byte(out, '\n');
    git_config_format(&appended, out);
    return true;
}

/* Git edits only a file that it can lock and replace. TMPDIR may be in a workspace; /tmp is not. */
static bool write_results(const struct merger *merger, struct git_merge *merge, struct span host,
                          struct error *err)
{
    char directory[] = "/tmp/postern-git-XXXXXX";
    if (!mkdtemp(directory))
        return FAIL_ERRNO(err, "cannot make a directory in /tmp to merge %s", merger->path);
    AUTO_FREE char *file = path_join(directory, "config");
    bool is_done = edit_file(merger, file, false, host, &merge->merged, err) &&
                   edit_file(merger, file, true, buf_span(&merge->merged), &merge->proposed, err);
    unlink(file);
    rmdir(directory);
    return is_done;
}

static void report(const struct merger *merger, const struct key *key, struct git_merge *merge)
{
    if (key->is_held)
        WORDS_ADD(&merge->held_keys, key->name);
    else if (!key->is_changed ||
             !(git_key_matches(key->name, url_keys) || git_key_matches(key->name, remote_keys)))
        return;
    for (size_t i = 0; !key->is_held && i < key->changed.count; i++) {
        const char *url = key->changed.of[i];
        if (!strchr(url, ':') || table_get(&merger->host_urls, span_of(url)))
            continue;
        char *line = mem_format("%s to %s", key->name, url);
        for (char *c = line; *c; c++)
            *c = is_in_url(*c) ? *c : ' ';
        words_take(&merge->new_urls, line);
    }
}

static void merger_free(struct merger *merger)
{
    for (size_t i = 0; i < merger->key_count; i++) {
        struct key *key = merger->keys[i];
        words_free(&key->given);
        words_free(&key->changed);
        words_free(&key->host);
        words_free(&key->result);
        mem_free(key->name);
        mem_free(key);
    }
    mem_free(merger->keys);
    table_free(&merger->by_name, NULL);
    table_free(&merger->host_urls, NULL);
    texts_free(&merger->writable);
}

bool git_config_merge(struct git_merge *merge, const char *path, struct span given,
                      struct span changed, struct span host, struct error *err)
{
    AUTO(merger_free) struct merger merger = {.path = path, .is_new = !host.len};
    size_t edits = 0;

    if (span_equal(given, changed)) {
        buf_add(&merge->merged, host);
        buf_add(&merge->proposed, host);
        return true;
    }
    TRY(read_version(&merger, changed, offsetof(struct key, changed), err) &&
        read_version(&merger, given, offsetof(struct key, given), err) &&
        read_version(&merger, host, offsetof(struct key, host), err) &&
        writable_list(&merger.writable, err));
    /* A private copy's workspace is on no list until it is applied. */
    const char *inside = strstr(path, "/.git/");
    if (inside)
        texts_add_once(&merger.writable, span_make(path, (size_t)(inside - path)));

    for (size_t i = 0; i < merger.key_count; i++)
        study_host(&merger, merger.keys[i]);
    for (size_t i = 0; i < merger.key_count; i++) {
        compare(&merger, merger.keys[i]);
        edits += merger.keys[i]->is_changed ? MAX(merger.keys[i]->result.count, 1) : 0;
    }
    if (edits > GIT_MERGE_KEYS_MAX)
        return FAIL(err, "over %d settings changed in %s, too many to merge", GIT_MERGE_KEYS_MAX,
                    path);
    choose_held(&merger);
    for (size_t i = 0; i < merger.key_count; i++)
        report(&merger, merger.keys[i], merge);
    return write_results(&merger, merge, host, err);
}

void git_merge_free(struct git_merge *merge)
{
    buf_free(&merge->merged);
    buf_free(&merge->proposed);
    words_free(&merge->held_keys);
    words_free(&merge->new_urls);
}
