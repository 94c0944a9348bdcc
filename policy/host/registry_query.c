#include "policy/host/registry_query.h"

#include "common/clock.h"
#include "common/json.h"
#include "policy/file/registry.h"
#include "policy/host/login_query.h"
#include "policy/host/program.h"

#define ANSWER_TIMEOUT (20 * CLOCK_SECOND)
#define URLS_MAX 16
#define MARKS_MAX 16

static void add_strings(struct strlist *list, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        strlist_take(list, mem_strdup(json_string_value(json_array_get(array, i))));
}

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
static bool take_urls(struct span output, json_t *urls, struct strlist *hosts_with_login,
                      struct error *err)
{
    json_auto_t *marks = mem_check(json_object());
    while (output.len) {
        struct span line = span_take_until(&output, '\n');
        struct registry registry;
        line = span_trim(span_take_until(&line, '\r'));
        if (span_starts_with(line, SPAN("{")))
            TRY(take_mark(span_skip(line, 1), marks, err));
        if (!span_equal_nocase(span_head(line, strlen("http")), SPAN("http")))
            continue;
        TRY(registry_parse(&registry, line, err));
        if (json_array_size(urls) == URLS_MAX)
            return FAIL(err, "its answer has over %d URLs", URLS_MAX);
        json_array_append_new(urls, json_string(registry.url));
        if (registry.had_login)
            strlist_add_once(hosts_with_login, span_of(registry.host.name));
    }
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
static json_t *ask_client(const json_t *question, struct strlist *hosts_with_login)
{
    AUTO_STRLIST struct strlist command = {0};
    AUTO_STRLIST struct strlist writable = {0};
    AUTO_BUF struct buf output = {0};
    json_auto_t *urls = mem_check(json_array());
    struct error cause;

    add_strings(&writable, json_object_get(question, "writable"));
    if (list_words(&command, question, &writable, &cause) &&
        program_ask(&command, &writable, ANSWER_TIMEOUT, &output, &cause) &&
        take_urls(buf_span(&output), urls, hosts_with_login, &cause))
        return json_incref(urls);
    return mem_check(json_string_nocheck(cause.text));
}

/* Returns whether it has answered any. No login is looked for if the policy is bad, and so NULL. */
static bool answer_all(json_t *questions, json_t *answers, const struct policy *policy,
                       struct strlist *hosts_with_login)
{
    size_t before = json_object_size(answers);
    const char *key;
    const json_t *question;

    json_object_foreach (questions, key, question) {
        if (json_object_get(question, "command"))
            json_object_set_new_nocheck(answers, key, ask_client(question, hosts_with_login));
        else if (policy)
            json_object_set_new_nocheck(answers, key, login_query(policy, question));
    }
    json_object_clear(questions);
    return json_object_size(answers) > before;
}

struct policy *policy_load_asking(const struct load_options *options, struct error *err)
{
    AUTO_STRLIST struct strlist hosts_with_login = {0};
    json_auto_t *questions = mem_check(json_object());
    json_auto_t *answers = json_incref(registry_answers(options)) ?: mem_check(json_object());
    if (options->run)
        json_object_set(options->run, "registries", answers);

    struct load_options asking = *options;
    asking.registries = answers;
    asking.unanswered = questions;
    struct policy *policy = policy_load(&asking, err);
    /* Every question gets an answer, if only an error, so none is asked twice. */
    while (answer_all(questions, answers, policy, &hosts_with_login)) {
        policy_free(policy);
        if (options->diagnostics)
            diagnostics_free(options->diagnostics);
        policy = policy_load(&asking, err);
    }

    for (size_t i = 0; policy && i < hosts_with_login.count; i++)
        policy_notice(policy,
                      "the login in the URL of %s stays outside the sandbox; if the registry "
                      "needs it, grant a credential with `add` for that host",
                      hosts_with_login.items[i]);
    return policy;
}
