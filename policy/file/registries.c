/* `registry:`: read access to wherever the user's own package client goes. */
#include "common/clock.h"
#include "common/program.h"
#include "policy/file/agents.h"

#define ANSWER_TIME (20 * CLOCK_SECOND)
#define URLS_MAX 16

struct question {
    struct strlist command;
    bool is_whole_host;
};

static bool read_word(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader, (void)err;
    strlist_take(&((struct question *)into)->command, span_dup(node->text));
    return true;
}

static bool read_reach(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    (void)reader;
    struct question *question = into;
    question->is_whole_host = span_equal(node->text, SPAN("host"));
    return question->is_whole_host || span_equal(node->text, SPAN("path")) ||
           FAIL(err, "\"reach\" is path or host; write one of those");
}

static void list_writable(struct strlist *writable, const struct reader *reader,
                          const struct agent *agent)
{
    size_t i;
    const json_t *path;
    json_array_foreach (reader->terms->writable, i, path)
        strlist_add_once(writable, span_of(json_string_value(path)));
    for (i = 0; i < agent->sandbox.write.count; i++)
        strlist_add_once(writable, span_of(agent->sandbox.write.items[i]));
}

/* Only what registry_parse leaves is kept, so a password goes no further than this. */
static bool take_urls(struct policy *policy, struct span answer, json_t *urls, struct error *err)
{
    while (answer.len) {
        struct span line = span_take_until(&answer, '\n');
        struct registry registry;
        line = span_trim(span_take_until(&line, '\r'));
        if (!span_take_prefix_nocase(&(struct span){line.ptr, line.len}, SPAN("http")))
            continue;
        TRY(registry_parse(&registry, line, err));
        if (json_array_size(urls) == URLS_MAX)
            return FAIL(err, "its answer has over %d URLs", URLS_MAX);
        json_array_append_new(urls, json_string(registry.url));
        if (registry.had_login)
            policy_notice(policy,
                          "the login in the URL of %s stays outside the sandbox; if the registry "
                          "needs it, grant a credential with `add` for that host",
                          registry.host.name);
    }
    return json_array_size(urls) || FAIL(err, "its answer has no URL; check its settings");
}

/* Each question is put once. The answers belong to the reader's terms. */
static json_t *find_answer(struct reader *reader, const struct agent *agent,
                           const struct strlist *command, struct error *err)
{
    AUTO_BUF struct buf key = {0};
    for (size_t i = 0; i < command->count; i++)
        buf_printf(&key, "%s%s", i ? " " : "", command->items[i]);
    json_t *known = json_object_get(reader->terms->registries, buf_text(&key));
    if (json_array_size(known))
        return known;
    if (!reader->terms->may_ask) {
        error_format(err, "that is done only when Postern starts; restart it");
        return NULL;
    }

    AUTO_STRLIST struct strlist writable = {0};
    AUTO_BUF struct buf answer = {0};
    json_auto_t *urls = mem_check(json_array());
    list_writable(&writable, reader, agent);
    if (!program_ask(command, &writable, ANSWER_TIME, &answer, err) ||
        !take_urls(reader->policy, buf_span(&answer), urls, err))
        return NULL;
    json_object_set_nocheck(reader->terms->registries, buf_text(&key), urls);
    return urls;
}

/* A company's mirror usually has a private address, and the user's own settings name it. */
static bool open_registry(struct agent *agent, const struct registry *registry, bool is_whole_host,
                          struct error *err)
{
    AUTO_BUF struct buf rule = {0};
    registry_add_rule(registry, &rule, is_whole_host);
    TRY(rule_set_add(&agent->rules, VERDICT_ALLOW, buf_span(&rule), err));
    host_index_add(&agent->registries, &(struct host_pattern){HOST_EXACT, registry->host}, agent);
    return true;
}

static bool follow_answer(struct reader *reader, struct agent_part *part,
                          const struct question *question, struct error *err)
{
    json_t *urls = find_answer(reader, part->agent, &question->command, err);
    TRY(urls);
    for (size_t i = 0; i < json_array_size(urls); i++) {
        struct registry registry;
        TRY(registry_parse(&registry, span_of(json_string_value(json_array_get(urls, i))), err));
        TRY(open_registry(part->agent, &registry, question->is_whole_host, err));
        if (i == 0)
            part->registry = registry;
    }
    return true;
}

bool section_registry(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"command", read_word, SHAPE_TEXTS, "[npm, config, get, registry]", .is_required = true},
        {"reach", read_reach, SHAPE_TEXT, "path"},
        {0},
    };
    struct agent_part *part = into;
    struct question question = {0};

    part->has_registry = true;
    reader_keys(reader, node, keys, &question);
    /* A policy that is known to be bad, and an agent that is not the one to run, start nothing. */
    bool is_good =
        reader->diagnostics->total || part->is_bystander || !question.command.count ||
        follow_answer(reader, part, &question, err) ||
        FAIL_WITHIN(err, "cannot ask %.128s for its registry", question.command.items[0]);
    strlist_free(&question.command);
    return is_good;
}
