#include "sandbox/workspace/commits/config_merge.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/commits/config_allowlist.h"

#define SHOWN_MAX 200 /* of a key or a value, in a message */

static bool is_same(const struct strlist *a, const struct strlist *b)
{
    REQUIRE(a->count == b->count);
    for (size_t i = 0; i < a->count; i++)
        REQUIRE(strcmp(a->items[i], b->items[i]) == 0);
    return true;
}

static struct merge_key *get_key(struct config_merger *merger, const char *name)
{
    struct merge_key *key = table_get(&merger->by_name, span_of(name));
    if (!key) {
        key = *APPEND(merger->keys, merger->key_count) = NEW(struct merge_key);
        key->name = mem_strdup(name);
        table_put(&merger->by_name, span_of(key->name), key);
    }
    return key;
}

/* `version` is the offset of a list in struct merge_key. */
static bool read_version(struct config_merger *merger, struct span text, size_t version,
                         struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    TRY(git_config_parse(&config, text, err));
    for (size_t i = 0; i < config.count; i++) {
        struct merge_key *key = get_key(merger, config.items[i].key);
        STRLIST_ADD((struct strlist *)(void *)((char *)key + version),
                    config.items[i].value ?: "true");
        key->lacks_value |=
            !config.items[i].value && version == offsetof(struct merge_key, changed);
    }
    return true;
}

static void strip_credentials(const char *key, struct strlist *urls)
{
    for (size_t i = 0; i < urls->count; i++) {
        char *clean = git_key_without_credential(key, urls->items[i]);
        if (clean) {
            mem_free(urls->items[i]);
            urls->items[i] = clean;
        }
    }
}

/*
 * A credential that the agent wrote into a URL is a placeholder, which is useless outside the
 * sandbox. The URL is merged without it; holding the URL would leave a clone with no remote.
 */
static void sanitize_urls(struct config_merger *merger, struct merge_key *key,
                          struct config_merge *merge)
{
    for (size_t i = 0; i < key->changed.count; i++)
        key->drops_credential |= !strlist_has(&key->given, key->changed.items[i]) &&
                                 git_key_has_credential(key->name, key->changed.items[i]);
    merge->drops_credential |= key->drops_credential;
    strip_credentials(key->name, &key->given);
    strip_credentials(key->name, &key->changed);
    for (size_t i = 0; i < key->host.count; i++) {
        AUTO_FREE char *clean = git_key_without_credential(key->name, key->host.items[i]);
        /* A branch's remote is usually a name and not a URL. */
        if (clean && span_ends_with(span_of(key->name), SPAN("url")))
            table_put(&merger->host_urls, span_of(clean), key->host.items[i]);
    }
}

/* Sets the key's result, and holds it if the host changed it too. */
static void compare(const struct config_merger *merger, struct merge_key *key)
{
    AUTO_STRLIST struct strlist seen = {0};

    for (size_t i = 0; i < key->host.count; i++) {
        char *clean = git_key_without_credential(key->name, key->host.items[i]);
        if (clean)
            strlist_take(&seen, clean);
        else /* The agent never saw this value, so it has not removed it. */
            STRLIST_ADD(&key->result, key->host.items[i]);
    }
    key->is_changed = !is_same(&key->given, &key->changed) && !is_same(&seen, &key->changed);
    key->is_held = key->is_changed && !is_same(&seen, &key->given);
    /* A remote that is renamed keeps its token. */
    for (size_t i = 0; key->is_changed && i < key->changed.count; i++) {
        const char *value = key->changed.items[i];
        const char *own = table_get(&merger->host_urls, span_of(value));
        STRLIST_ADD(&key->result,
                    own && span_ends_with(span_of(key->name), SPAN("url")) ? own : value);
    }
}

static void add_shown(struct buf *line, const char *text)
{
    text_add_escaped(line, span_head(span_of(text), SHOWN_MAX));
    buf_add_text(line, strlen(text) > SHOWN_MAX ? "..." : "");
}

static char *describe(const char *key, const char *verb, const char *value, const char *remark)
{
    AUTO_BUF struct buf line = {0};
    add_shown(&line, key);
    buf_add_text(&line, verb);
    add_shown(&line, value);
    buf_add_text(&line, remark);
    return span_dup(buf_span(&line));
}

/* A held program needs no explanation, but a user expects a remote's URL to be merged. */
static void explain_url(const struct merge_key *key, struct config_merge *merge)
{
    if (!span_ends_with(span_of(key->name), SPAN("url")) || !allowlist_takes_url(key->name) ||
        !key->changed.count)
        return;
    const char *url = key->changed.items[key->changed.count - 1];
    bool is_path =
        !strchr(url, ':') || url[0] == '/' || strncmp(url, "file:", strlen("file:")) == 0;
    strlist_take(&merge->reasons,
                 describe(key->name, " is held, because ", url,
                          is_path ? " may be a repository that an agent can write, whose hooks a "
                                    "push would run"
                                  : " could get your credentials, replace your branches or run a "
                                    "program"));
}

/* Holding one key can be a reason to hold another, so this goes on until nothing changes. */
static void choose_held(const struct config_merger *merger, struct config_merge *merge)
{
    for (size_t i = 0; i < merger->key_count; i++) {
        if (merger->keys[i]->is_held)
            strlist_take(&merge->reasons, describe(merger->keys[i]->name,
                                                   " is held, because you changed it too", "", ""));
    }
    for (bool is_stable = false; !is_stable;) {
        is_stable = true;
        for (size_t i = 0; i < merger->key_count; i++) {
            struct merge_key *key = merger->keys[i];
            if (key->is_changed && !key->is_held && !allowlist_accepts(merger, key)) {
                key->is_held = true;
                is_stable = false;
                explain_url(key, merge);
            }
        }
    }
}

/* P1: a value with a credential must stay out of argv, so it goes to `appended`. */
static bool edit_key(const char *file, const struct merge_key *key, struct git_config *appended,
                     struct error *err)
{
    bool is_secret = false;
    for (size_t i = 0; i < key->result.count; i++)
        is_secret |= git_key_has_credential(key->name, key->result.items[i]);
    if (key->host.count && (is_secret || !key->result.count))
        TRY(GIT_RUN(NULL, NULL, err, "config", "--file", file, "--unset-all", "--", key->name));
    for (size_t i = 0; i < key->result.count; i++) {
        if (is_secret)
            git_config_add(appended, key->name, key->result.items[i]);
        else
            TRY(GIT_RUN(NULL, NULL, err, "config", "--file", file, i ? "--add" : "--replace-all",
                        "--", key->name, key->result.items[i]));
    }
    return true;
}

/* Edits `file` for the changed keys that are held, or for those that are not. */
static bool edit_file(const struct config_merger *merger, const char *file, bool held,
                      struct span text, struct buf *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config appended = {0};

    TRY(file_replace_unsynced(file, text, 0600, err));
    for (size_t i = 0; i < merger->key_count; i++) {
        const struct merge_key *key = merger->keys[i];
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
static bool write_results(const struct config_merger *merger, struct config_merge *merge,
                          struct span host, struct error *err)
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

/* Whether no other key keeps the URL of this removed remote. */
static bool is_lost_url(const struct config_merger *merger, const struct merge_key *key)
{
    for (size_t i = 0; i < merger->key_count; i++)
        REQUIRE(!strlist_has(merge_key_values(merger->keys[i]), key->host.items[0]));
    return true;
}

static void report(const struct config_merger *merger, const struct merge_key *key,
                   struct config_merge *merge)
{
    const char *remark = key->drops_credential ? " (without its credential)" : "";

    if (key->is_held)
        STRLIST_ADD(&merge->held_keys, key->name);
    if (key->is_held || !key->is_changed)
        return;
    if (!key->changed.count) {
        strlist_take(&merge->merged_keys, describe(key->name, " is removed", "", ""));
        if (!allowlist_is_routine(merger, key->name, "") &&
            (!allowlist_takes_url(key->name) || is_lost_url(merger, key)))
            strlist_take(&merge->notices, describe(key->name, " to nothing", "", ""));
    }
    for (size_t i = 0; i < key->changed.count; i++) {
        const char *value = key->changed.items[i];
        strlist_take(&merge->merged_keys, describe(key->name, " = ", value, remark));
        if (!strlist_has(&key->given, value) && !allowlist_is_routine(merger, key->name, value))
            strlist_take(&merge->notices, describe(key->name, " to ", value, remark));
    }
}

static void merger_free(struct config_merger *merger)
{
    for (size_t i = 0; i < merger->key_count; i++) {
        struct merge_key *key = merger->keys[i];
        strlist_free(&key->given);
        strlist_free(&key->changed);
        strlist_free(&key->host);
        strlist_free(&key->result);
        mem_free(key->name);
        mem_free(key);
    }
    mem_free(merger->keys);
    table_free(&merger->by_name, NULL);
    table_free(&merger->host_urls, NULL);
    strlist_free(&merger->writable);
    git_config_free(&merger->rewrites);
    strlist_free(&merger->known_servers);
}

bool config_merge_run(struct config_merge *merge, const char *path, struct span given,
                      struct span changed, struct span host, struct error *err)
{
    AUTO(merger_free) struct config_merger merger = {.path = path, .worktree = merge->worktree};
    size_t edits = 0;

    if (span_equal(given, changed)) {
        buf_add(&merge->merged, host);
        buf_add(&merge->proposed, host);
        return true;
    }
    TRY(read_version(&merger, changed, offsetof(struct merge_key, changed), err) &&
        read_version(&merger, given, offsetof(struct merge_key, given), err) &&
        read_version(&merger, host, offsetof(struct merge_key, host), err) &&
        allowlist_prepare(&merger, host, err));
    for (size_t i = 0; i < merger.key_count; i++) {
        if (allowlist_takes_url(merger.keys[i]->name))
            sanitize_urls(&merger, merger.keys[i], merge);
    }
    for (size_t i = 0; i < merger.key_count; i++) {
        compare(&merger, merger.keys[i]);
        edits += merger.keys[i]->is_changed ? MAX(merger.keys[i]->result.count, 1) : 0;
    }
    if (edits > CONFIG_MERGE_KEYS_MAX)
        return FAIL(err, "over %d settings changed in %s, too many to merge", CONFIG_MERGE_KEYS_MAX,
                    path);
    choose_held(&merger, merge);
    for (size_t i = 0; i < merger.key_count; i++)
        report(&merger, merger.keys[i], merge);
    return write_results(&merger, merge, host, err);
}

void config_merge_free(struct config_merge *merge)
{
    buf_free(&merge->merged);
    buf_free(&merge->proposed);
    strlist_free(&merge->held_keys);
    strlist_free(&merge->merged_keys);
    strlist_free(&merge->notices);
    strlist_free(&merge->reasons);
}
