#include "policy/host/registry_query.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/json.h"
#include "common/writable.h"
#include "policy/file/read_services.h"
#include "policy/file/registry.h"
#include "policy/host/login_query.h"
#include "policy/host/named_paths.h"
#include "policy/host/program.h"
#include "policy/host/source_paths.h"

#define ANSWER_TIMEOUT (20 * CLOCK_SECOND)
#define URLS_MAX 16
#define MARKS_MAX 16
#define CACHE_VARIABLE "POSTERN_CACHE"

static void add_strings(struct strlist *list, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        strlist_take(list, mem_strdup(json_string_value(json_array_get(array, i))));
}

/* What a client starts with: nothing that an agent can write, and no secret. */

/* Whether the path starts with a variable that the client does not get. */
static bool is_left_out(const struct strlist *unsafe, struct span path)
{
    AUTO_FREE char *name = span_dup(span_take_until(&path, '/'));
    return name[0] == '$' && named_paths_lead_into(unsafe, getenv(name + 1) ?: "");
}

static bool check_settings(const json_t *question, const struct strlist *unsafe,
                           const struct strlist *roots, struct strlist *notices, struct error *err)
{
    const char *client = json_string_value(json_array_get(json_object_get(question, "command"), 0));
    const json_t *settings = json_object_get(question, "settings");
    for (size_t i = 0; i < json_array_size(settings); i++) {
        struct span text = span_of(json_string_value(json_array_get(settings, i)));
        AUTO_FREE char *path = services_expand_path(text);
        struct stat status;
        if (!path)
            continue;
        if (!is_left_out(unsafe, text)) {
            TRY(path[0] != '/' || program_check_setting(roots, path, err));
        } else if (path[0] != '/' || (stat(path, &status) == 0 && !S_ISDIR(status.st_mode))) {
            struct span variable = span_head(text, span_find(text, '/'));
            strlist_take(
                notices,
                mem_format("%s was asked for its registry without %.*s, which leads where "
                           "an agent can or could write; name a mirror in your own settings",
                           client, SPAN_ARGS(variable)));
        }
    }
    return true;
}

/* A variable is left out, not made useless, so that the client falls back to the user's settings.
 */
static void list_variables(struct strlist *variables, const struct policy *policy,
                           const struct strlist *unsafe)
{
    for (char **entry = environ; *entry; entry++) {
        struct span value = span_of(*entry), name = span_take_until(&value, '=');
        bool is_secret = policy_credential_reading(policy, policy->run_agent, name) ||
                         policy_backend_reads_variable(policy, name) ||
                         services_read_variable(name);
        for (size_t i = 0; !is_secret && i < policy->agent_count; i++)
            is_secret = policy->agents[i]->services.count &&
                        policy_credential_reading(policy, policy->agents[i], name);
        /* Without HOME, a client would find the same directory in the list of users. */
        if (!is_secret && !span_equal(name, SPAN(CACHE_VARIABLE)) &&
            (span_equal(name, SPAN("HOME")) || !named_paths_lead_into(unsafe, value.ptr)))
            STRLIST_ADD(variables, *entry);
    }
}

/* The first of the paths is the one that the client uses. A script can do without it. */
static void offer_cache(struct strlist *variables, const json_t *paths,
                        const struct strlist *unsafe)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        struct span text = span_of(json_string_value(json_array_get(paths, i)));
        AUTO_FREE char *path = is_left_out(unsafe, text) ? NULL : services_expand_path(text);
        if (path && path[0] == '/' && !path_find_writable_part(unsafe, path))
            strlist_take(variables, mem_format(CACHE_VARIABLE "=%s", path));
        if (path)
            return;
    }
}

/* One in the workspace, as in a .venv, is skipped silently. Why another is would be a riddle. */
static void note_skipped_client(const json_t *question, const struct strlist *writable,
                                struct strlist *notices)
{
    const char *client = json_string_value(json_array_get(json_object_get(question, "command"), 0));
    for (struct span rest = span_of(getenv("PATH")); rest.len;) {
        struct span directory = span_take_until(&rest, ':');
        AUTO_FREE char *path = mem_format("%.*s/%s", SPAN_ARGS(directory), client);
        if (path[0] != '/' || access(path, X_OK) < 0)
            continue;
        const char *root =
            path_find_root(writable, path) ? NULL : path_find_root(writable_past(), path);
        if (root)
            strlist_take(notices,
                         mem_format("%s is not asked for its registry, because an agent could "
                                    "write %s in an earlier run; if you trust it, remove that line "
                                    "from the state directory's file `writable`",
                                    path, root));
        return;
    }
}

/* Its answer. */

/* P1: with no @, a value holds no URL's password. Nor does it need quoting in a client's file. */
static bool is_value_char(char c)
{
    return ascii_is_alnum(c) || (c && strchr(" #%*+,-./:=?[]_|~", c));
}

/* The rest of a line {NAME}=VALUE. */
static bool take_mark(struct span line, json_t *marks, struct error *err)
{
    struct span name = span_take_while(&line, ascii_is_identifier_char);
    if (!name.len || !span_take_prefix(&line, SPAN("}=")))
        return true;
    if (line.len > REGISTRY_URL_MAX || !span_all(line, is_value_char) ||
        json_object_size(marks) == MARKS_MAX)
        return FAIL(err,
                    "its answer for {%.*s} is not plain text, or there are over %d such; check its "
                    "settings",
                    SPAN_ARGS(span_head(name, 64)), MARKS_MAX);
    json_object_setn_new(marks, name.ptr, name.len, json_stringn(line.ptr, line.len));
    return true;
}

/* P1: registry_parse drops a URL's password. Of the rest of the output only marks are kept. */
static bool take_urls(struct span output, const struct strlist *roots, json_t *urls,
                      struct strlist *notices, struct error *err)
{
    json_auto_t *marks = mem_check(json_object());
    while (output.len) {
        struct span line = span_take_until(&output, '\n');
        struct registry registry;
        line = span_trim(span_take_until(&line, '\r'));
        if (span_starts_with(line, SPAN("{")))
            TRY(take_mark(span_skip(line, 1), marks, err));
        AUTO_FREE char *path = span_starts_with(line, SPAN("/")) ? span_dup(line) : NULL;
        TRY(!path || program_check_setting(roots, path, err));
        if (!span_equal_nocase(span_head(line, strlen("http")), SPAN("http")))
            continue;
        TRY(registry_parse(&registry, line, err));
        if (json_array_size(urls) == URLS_MAX)
            return FAIL(err, "its answer has over %d URLs", URLS_MAX);
        json_array_append_new(urls, json_string(registry.url));
        if (registry.had_login)
            strlist_take(
                notices,
                mem_format("the login in the URL of %s stays outside the sandbox; if the registry "
                           "needs it, grant a credential with `add` for that host",
                           registry.host.name));
    }
    if (json_text(marks, "error"))
        return FAIL(err, "%s", json_text(marks, "error"));
    if (!json_array_size(urls))
        return FAIL(err, "its answer has no URL; check its settings");
    if (json_object_size(marks))
        json_array_append(urls, marks);
    return true;
}

/* A script gets the client as $0, so that the client is found with the same care as without one. */
static bool list_words(struct strlist *words, const json_t *question,
                       const struct strlist *writable, struct error *err)
{
    const char *script = json_text(question, "script");
    if (script)
        STRLIST_ADD(words, "/bin/sh", "-c", script);
    size_t first = words->count;
    add_strings(words, json_object_get(question, "command"));
    if (!script)
        return true;
    AUTO_FREE char *name = words->items[first];
    words->items[first] = program_find(name, writable, err);
    return words->items[first] != NULL;
}

/* A list of URLs, or the text of an error, which the loader reports at the line that needs it. */
static json_t *ask_client(const struct policy *policy, const json_t *question,
                          struct strlist *notices)
{
    AUTO_STRLIST struct strlist command = {0};
    AUTO_STRLIST struct strlist writable = {0};
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_STRLIST struct strlist unsafe = {0};
    AUTO_STRLIST struct strlist variables = {0};
    AUTO_BUF struct buf output = {0};
    json_auto_t *urls = mem_check(json_array());
    struct error cause;

    add_strings(&writable, json_object_get(question, "writable"));
    /* The question has only the paths that were known when it was read. */
    sources_list_writable(policy, &writable);
    program_list_writable(&roots, &writable);
    note_skipped_client(question, &writable, notices);
    program_list_unsafe(&unsafe, &writable);
    list_variables(&variables, policy, &unsafe);
    offer_cache(&variables, json_object_get(question, "cache"), &unsafe);
    if (!list_words(&command, question, &writable, &cause) ||
        !check_settings(question, &unsafe, &roots, notices, &cause))
        return json_any_text(cause.text);
    if (!program_ask(&command, &writable, variables.items, ANSWER_TIMEOUT, &output, &cause)) {
        AUTO_FREE char *withheld = program_describe_withheld(&unsafe);
        AUTO_FREE char *text = mem_format("%s%s", cause.text, withheld);
        return json_any_text(text);
    }
    return take_urls(buf_span(&output), &roots, urls, notices, &cause) ? json_incref(urls)
                                                                       : json_any_text(cause.text);
}

/* Returns whether it has answered any. Only a policy says which variables are secrets. */
static bool answer_all(json_t *questions, json_t *answers, const struct policy *policy,
                       struct strlist *notices)
{
    size_t before = json_object_size(answers);
    const char *key;
    const json_t *question;

    json_object_foreach (questions, key, question) {
        json_object_set_new_nocheck(answers, key,
                                    json_object_get(question, "command")
                                        ? ask_client(policy, question, notices)
                                        : login_query(policy, question));
    }
    json_object_clear(questions);
    return json_object_size(answers) > before;
}

struct policy *policy_load_asking(const struct load_options *options, struct error *err)
{
    AUTO_STRLIST struct strlist notices = {0};
    json_auto_t *questions = mem_check(json_object());
    json_auto_t *answers = json_incref(registry_answers(options)) ?: mem_check(json_object());
    if (options->run)
        json_object_set(options->run, "registries", answers);

    struct load_options asking = *options;
    asking.registries = answers;
    asking.unanswered = questions;
    struct policy *policy = policy_load(&asking, err);
    /* Every question gets an answer, if only an error, so none is asked twice. */
    while (policy && answer_all(questions, answers, policy, &notices)) {
        policy_free(policy);
        if (options->diagnostics)
            diagnostics_free(options->diagnostics);
        policy = policy_load(&asking, err);
    }

    for (size_t i = 0; policy && i < notices.count; i++)
        policy_notice(policy, "%s", notices.items[i]);
    return policy;
}
