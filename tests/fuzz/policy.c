/*
 * The policy file, with a preset of the user's own and a package client's answer. A refusal names
 * its file, a policy that loads can find each of its parts by name, and Windows' line ends change
 * nothing. No program is run and no file is read.
 *
 * Input: the policy, "~~", the preset named "own", "~~", and the answer.
 */

#include "common/file.h"
#include "policy/file/locate.h"
#include "policy/host/login_query.h"
#include "policy/host/program.h"
#include "policy/host/registry_query.h"
#include "tests/fuzz/fuzz.h"

#define POLICY_PATH "/fuzz/postern.yaml"
#define PRESET_PATH "/fuzz/services/own.yaml"

static struct span policy_text, preset, answer;

STAND_IN(program_ask);
STAND_IN(login_query);
STAND_IN(file_read);
STAND_IN(locate_is_absent);

bool __wrap_program_ask(const struct strlist *command, const struct strlist *writable,
                        char *const *variables, int64_t limit, struct buf *out, struct error *err)
{
    (void)command, (void)writable, (void)variables, (void)limit;
    buf_add(out, answer);
    return answer.len || FAIL(err, "there is no such program");
}

/* No command of the input's may be run. */
json_t *__wrap_login_query(const struct policy *policy, const json_t *question)
{
    (void)policy, (void)question;
    return json_boolean(answer.len);
}

bool __wrap_file_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    (void)limit;
    bool is_preset = strcmp(path, PRESET_PATH) == 0;
    TRY(is_preset || strcmp(path, POLICY_PATH) == 0 || FAIL(err, "there is no such file"));
    buf_add(out, is_preset ? preset : policy_text);
    return true;
}

bool __wrap_locate_is_absent(const char *path)
{
    return strcmp(path, PRESET_PATH) != 0 && strcmp(path, "/fuzz/key") != 0;
}

static void describe_rules(struct buf *out, const struct rule_set *set)
{
    for (enum verdict verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        for (size_t i = 0; i < set->items[verdict].count; i++)
            buf_printf(out, " %s %s\n", verdict_name(verdict), set->items[verdict].rules[i]->text);
    }
}

static void describe(struct buf *out, const struct policy *policy)
{
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        CHECK(policy_credential(policy, span_of(credential->name)) == credential);
        CHECK(credential->prefix && credential->max_ttl > 0);
        buf_printf(out, "credential %s\n", credential->name);
        describe_rules(out, &credential->hosts);
    }
    for (size_t i = 0; i < policy->agent_count; i++) {
        const struct agent *agent = policy->agents[i];
        CHECK(policy_agent(policy, span_of(agent->name)) == agent);
        buf_printf(out, "agent %s\n", agent->name);
        describe_rules(out, &agent->rules);
        for (size_t j = 0; j < agent->credential_count; j++) {
            const struct credential *granted = agent->credentials[j];
            CHECK(agent_credential(agent, span_of(granted->name)) == granted);
        }
    }
    for (size_t i = 0; i < policy->role_count; i++) {
        CHECK(policy_role(policy, span_of(policy->roles[i]->name)) == policy->roles[i]);
        describe_rules(out, &policy->roles[i]->rules);
    }
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        uint64_t value = policy->limits.items[limit];
        const struct limit_info *info = limit_info(limit);
        CHECK(value >= info->min && value <= info->max);
        buf_add_number(out, value);
    }
}

static bool load(struct buf *out, struct span bytes)
{
    policy_text = bytes;
    struct error err = {""};
    AUTO_POLICY struct policy *policy =
        policy_load_asking(&(struct load_options){POLICY_PATH}, &err);
    if (policy)
        describe(out, policy);
    else
        CHECK(strstr(err.text, ".yaml"));
    return policy != NULL;
}

void fuzz(struct span input)
{
    struct span text = take_section(&input, SPAN("~~"));
    preset = take_section(&input, SPAN("~~"));
    answer = input;

    AUTO_BUF struct buf first = {0};
    /* UTF-16 has a NUL in each ASCII character. */
    if (!load(&first, text) || span_contains(text, '\r') || span_contains(text, '\0'))
        return;
    AUTO_BUF struct buf windows = {0};
    AUTO_BUF struct buf second = {0};
    while (text.len) {
        buf_add(&windows, span_take(&text, span_find(text, '\n')));
        if (span_take(&text, 1).len)
            buf_add(&windows, SPAN("\r\n"));
    }
    CHECK(load(&second, buf_span(&windows)));
    CHECK_SAME(buf_span(&first), buf_span(&second));
}
