/* postern allow: adds rules to a live session, lists and withdraws them, and saves them. */
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/log.h"
#include "common/quantity.h"
#include "common/text.h"
#include "policy/file/add_rules.h"
#include "policy/file/load.h"
#include "policy/file/locate.h"

/* In the state directory: the policy file as it was before the last --save. */
#define BACKUP_FILE "policy-before-save"
#define SESSIONS_SHOWN_MAX 10
#define LISTENERS_TIMEOUT (10 * CLOCK_SECOND)
#define LISTENERS_POLL_MS 10

/* --save */

static bool write_over(int fd, struct span bytes, struct error *err)
{
    if (lseek(fd, 0, SEEK_SET) < 0)
        return FAIL_ERRNO(err, "cannot write it");
    TRY(file_write_fd(fd, bytes, err));
    return (ftruncate(fd, (off_t)bytes.len) == 0 && fsync(fd) == 0) ||
           FAIL_ERRNO(err, "cannot write it");
}

/*
 * The file is changed in place. A new file under its name would lose its owner and its links, and
 * the mount by which a live run protects it from the agent. P8: so the old text is kept first.
 */
static bool rewrite(int fd, struct span before, struct span after, const char *backup,
                    struct error *err)
{
    sigset_t all, usual;
    struct error cause;

    signal(SIGXFSZ, SIG_IGN);
    TRY(file_replace(backup, before, 0600, err));
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    bool is_written = write_over(fd, after, err);
    if (!is_written && !write_over(fd, before, &cause))
        log_line("the policy file may be damaged; %s has its old text", backup);
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return is_written;
}

static struct policy *load_text(const char *path, struct span text, struct error *err)
{
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, text);
    json_auto_t *files = mem_check(json_pack("{s:s}", path, buf_text(&encoded)));
    return policy_load(&(struct load_options){path, .files = files, .skips_services = true}, err);
}

/* Whose `allow` list gets the rules: an agent's, or a directory's for a run of flags alone. */
struct owner {
    const char *section, *noun, *name;
};

static bool add_to_text(struct buf *after, struct span before, const char *path,
                        const struct owner *owner, const struct strlist *rules, struct error *err)
{
    AUTO_POLICY struct policy *old = load_text(path, before, err);
    TRY(old);
    if (string_equal(owner->section, "agents") && !policy_agent(old, span_of(owner->name)))
        return FAIL(err, "it has no agent %s", owner->name);
    TRY(policy_text_add_rules(after, before, owner->section, owner->name, rules, err));
    AUTO_POLICY struct policy *new = load_text(path, buf_span(after), err);
    return new != NULL;
}

static bool add_to_file(const char *path, const struct owner *owner, const struct strlist *rules,
                        const char *backup, struct error *err)
{
    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf after = {0};
    struct stat status;

    /* Not a lock on the file itself, which an agent that can read it could hold. */
    AUTO_FD int lock = state_file_lock(backup, err);
    TRY(lock >= 0);
    if (locate_is_absent(path)) {
        AUTO_FREE char *copy = mem_strdup(path);
        return add_to_text(&after, SPAN("version: 1\n"), path, owner, rules, err) &&
               file_make_directory(dirname(copy), 0700, err) &&
               file_replace(path, buf_span(&after), 0600, err);
    }
    AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0)
        return FAIL_ERRNO(err, "cannot open it for writing");
    if (!S_ISREG(status.st_mode))
        return FAIL(err, "it is not a regular file");
    TRY(file_read_fd(fd, POLICY_FILE_MAX, &before, err) &&
        add_to_text(&after, buf_span(&before), path, owner, rules, err));
    return span_equal(buf_span(&before), buf_span(&after)) ||
           rewrite(fd, buf_span(&before), buf_span(&after), backup, err);
}

static bool is_made_of_flags(const char *path, const char *agent)
{
    struct error ignored;
    REQUIRE(policy_is_flags_agent(agent));
    AUTO_POLICY struct policy *policy =
        policy_load(&(struct load_options){path, .skips_services = true}, &ignored);
    return !policy || !policy_agent(policy, span_of(agent));
}

/* For mem_free: the session's policy file, or else the one that the next run would read. */
static char *find_file(const char *in_use, const struct arguments *arguments, struct error *err)
{
    const char *flag = arguments_value(arguments, "config");
    char *path = NULL;

    if (in_use)
        return mem_strdup(in_use);
    return policy_locate_optional(flag, &path, err) ? path ?: policy_locate_new(flag, err) : NULL;
}

/* A session shows a name with odd bytes escaped, and the directory may have moved. */
static bool check_directory(const char *name, struct error *err)
{
    AUTO_FREE char *real = realpath(name, NULL);
    if (!name[0])
        return FAIL(err, "the run is still starting, and has not named its directory");
    return string_equal(real, name) || FAIL(err, "the run's directory is not at \"%s\"", name);
}

static bool save(const char *state, const json_t *session, const json_t *granted,
                 const struct arguments *arguments, struct error *err)
{
    const struct client_request request = {"GET", "/v1/instance"};
    struct owner owner = {"agents", "agent", document_text(session, "agent")};
    AUTO_ANSWER struct client_answer instance = {0};
    AUTO_STRLIST struct strlist rules = {0};
    AUTO_BUF struct buf flags = {0};
    AUTO_BUF struct buf entries = {0};
    struct error cause;

    for (size_t i = 0; i < json_array_size(granted); i++) {
        struct span rule = span_of(json_string_value(json_array_get(granted, i)));
        strlist_add_once(&rules, rule);
        buf_add_text(&flags, " --allow ");
        text_add_shell(&flags, rule);
        buf_add_text(&entries, i ? ", " : " ");
        text_add_json(&entries, rule);
    }
    TRY(admin_call(state, document_text(session, "instance"), &request, &instance, err) ==
        STATUS_GOOD);
    const char *in_use = json_text(instance.body, "config");
    AUTO_FREE char *path = find_file(in_use, arguments, err);
    AUTO_FREE char *backup = state_path(state, BACKUP_FILE);
    TRY(path);

    bool has_no_agent = !in_use || is_made_of_flags(path, owner.name);
    if (has_no_agent)
        owner = (struct owner){"directories", "directory", document_text(session, "directory")};
    if ((!has_no_agent || check_directory(owner.name, &cause)) &&
        add_to_file(path, &owner, &rules, backup, &cause)) {
        log_line("saved in %s, under `allow` of %s %s", path, owner.noun, owner.name);
        return true;
    }
    log_line("not saved in %s: %s. Add this to %s yourself:", path, cause.text,
             has_no_agent ? "`postern run`" : "the agent's `allow` list");
    fprintf(stderr, " %s\n", buf_text(has_no_agent ? &flags : &entries));
    return false;
}

/* The command */

/* Keeps only the session that --session names, if it is given. */
static bool find_sessions(json_t *sessions, const struct admin_client *admin,
                          const struct arguments *arguments, struct error *err)
{
    const char *id = arguments_value(arguments, "session");
    bool is_complete = admin_list_all(sessions, admin, "/v1/sessions");

    for (size_t i = json_array_size(sessions); id && i--;) {
        if (strcmp(document_text(json_array_get(sessions, i), "id"), id) != 0)
            json_array_remove(sessions, i);
    }
    if (id)
        return json_array_size(sessions) ||
               FAIL(err, "there is no session \"%s\"; `postern session list` shows them", id);
    return is_complete ||
           FAIL(err, "not every instance has listed its sessions; name one with --session");
}

static enum status refuse_to_choose(const json_t *sessions, struct error *err)
{
    if (!json_array_size(sessions))
        return FAIL_STATUS(STATUS_FAILED, err, "no session is live; start one first");
    log_line("%zu sessions are live; choose one:", json_array_size(sessions));
    for (size_t i = 0; i < MIN(json_array_size(sessions), SESSIONS_SHOWN_MAX); i++) {
        const json_t *session = json_array_get(sessions, i);
        const char *directory = document_text(session, "directory");
        const char *program =
            json_string_value(json_array_get(json_object_get(session, "command"), 0));
        log_line("  --session %s  (agent %s%s%s%s%s)", document_text(session, "id"),
                 document_text(session, "agent"), program ? ", " : "", program ?: "",
                 directory[0] ? " in " : "", directory);
    }
    if (json_array_size(sessions) > SESSIONS_SHOWN_MAX)
        log_line("  and more: see `postern session list`");
    return STATUS_USAGE;
}

static bool describe_grant(json_t *body, const struct arguments *arguments, struct error *err)
{
    const char *duration = arguments_value(arguments, "for");
    int64_t ms = 0;

    for (size_t i = 0; i < arguments->operand_count; i++)
        TRY(document_append(body, "rules", arguments->operands[i], err));
    if (!duration)
        return true;
    if (arguments_has(arguments, "save"))
        return FAIL(err, "--for ends a rule and --save keeps it; give only one of them");
    if (!quantity_parse_duration(span_of(duration), &ms, err))
        return FAIL_WITHIN(err, "--for");
    json_object_set_new(body, "ttl", json_real((double)ms / CLOCK_SECOND));
    return ms > 0 || FAIL(err, "--for takes a duration above 0, such as 10m");
}

static void print_grant(const json_t *grant, const json_t *session)
{
    const json_t *rules = json_object_get(grant, "rules");
    printf("Session %s is allowed this until %s:\n", document_text(session, "id"),
           json_text(grant, "expires_at") ?: "it ends");
    for (size_t i = 0; i < json_array_size(rules); i++)
        printf("  %s\n", json_string_value(json_array_get(rules, i)));
    printf("Deny and ask rules still apply. To take it back: postern allow --withdraw %s\n",
           document_text(grant, "id"));
}

/* A run's launcher opens ports in the sandbox for new rules, after the broker has answered. */
static void await_listeners(const char *state, const json_t *session)
{
    AUTO_FREE char *path = mem_format("/v1/sessions/%s", document_text(session, "id"));
    const char *cause = "`postern run` has not opened its ports yet; is it suspended?";
    AUTO_ANSWER struct client_answer answer = {0};
    struct error ignored;

    for (int64_t deadline = clock_steady() + LISTENERS_TIMEOUT; clock_steady() < deadline;
         poll(NULL, 0, LISTENERS_POLL_MS)) {
        client_answer_free(&answer);
        if (admin_call(state, document_text(session, "instance"),
                       &(struct client_request){"GET", path}, &answer, &ignored) != STATUS_GOOD)
            return;
        if (!json_is_true(json_object_get(answer.body, "capturing"))) {
            cause = json_text(answer.body, "capture_error");
            break;
        }
    }
    if (cause)
        log_line("warning: only clients that use the proxy variables can use the rule: %s", cause);
}

static enum status add(const struct admin_client *admin, const json_t *sessions, const json_t *body,
                       const struct arguments *arguments, struct error *err)
{
    if (json_array_size(sessions) != 1)
        return refuse_to_choose(sessions, err);
    const json_t *session = json_array_get(sessions, 0);
    AUTO_FREE char *path = mem_format("/v1/sessions/%s/grants", document_text(session, "id"));
    AUTO_ANSWER struct client_answer answer = {0};
    enum status status = admin_call(admin->state, document_text(session, "instance"),
                                    &(struct client_request){"POST", path, body}, &answer, err);
    if (status != STATUS_GOOD)
        return status;

    if (arguments_has(arguments, "json"))
        document_print(answer.body, 0);
    else
        print_grant(answer.body, session);
    fflush(stdout);
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct error ignored;
        AUTO_RULE struct rule *rule = rule_parse(span_of(arguments->operands[i]), &ignored);
        if (rule && rule_may_lack_scheme(rule))
            log_line(RULE_LACKS_SCHEME, rule->text);
    }
    await_listeners(admin->state, session);
    if (json_is_true(json_object_get(session, "paused")))
        log_line("the session is paused; `postern session resume %s` lets it go on",
                 document_text(session, "id"));
    return !arguments_has(arguments, "save") ||
                   save(admin->state, session, json_object_get(answer.body, "rules"), arguments,
                        err)
               ? STATUS_GOOD
               : STATUS_FAILED;
}

/* A new list of all grants, each with its "session" and "instance". */
static json_t *list_grants(const json_t *sessions)
{
    json_t *all = mem_check(json_array());
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        const json_t *grants = json_object_get(session, "grants");
        for (size_t j = 0; j < json_array_size(grants); j++) {
            json_t *grant = json_array_get(grants, j);
            json_object_set(grant, "session", json_object_get(session, "id"));
            json_object_set(grant, "instance", json_object_get(session, "instance"));
            json_array_append(all, grant);
        }
    }
    return all;
}

static enum status list(const json_t *sessions, const struct arguments *arguments)
{
    static const struct document_column columns[] = {{"ID", "id"},       {"SESSION", "session"},
                                                     {"KIND", "kind"},   {"EXPIRES", "expires_at"},
                                                     {"RULES", "rules"}, {0}};
    json_auto_t *grants = list_grants(sessions);

    if (arguments_has(arguments, "json"))
        document_print(grants, 0);
    else if (json_array_size(grants))
        document_print_table(grants, columns);
    else
        log_line("there is no grant");
    return STATUS_GOOD;
}

static enum status withdraw(const struct admin_client *admin, const json_t *sessions,
                            const char *id, struct error *err)
{
    json_auto_t *grants = list_grants(sessions);
    for (size_t i = 0; i < json_array_size(grants); i++) {
        const json_t *grant = json_array_get(grants, i);
        if (strcmp(document_text(grant, "id"), id) != 0)
            continue;
        AUTO_FREE char *path =
            mem_format("/v1/sessions/%s/grants/%s", document_text(grant, "session"), id);
        AUTO_ANSWER struct client_answer answer = {0};
        return admin_call(admin->state, document_text(grant, "instance"),
                          &(struct client_request){"DELETE", path}, &answer, err);
    }
    return FAIL_STATUS(STATUS_FAILED, err,
                       "there is no grant \"%s\"; `postern allow --list` shows their ids", id);
}

static bool check_usage(const struct arguments *arguments, struct error *err)
{
    bool adds = arguments->operand_count > 0;
    if (adds + arguments_has(arguments, "list") + arguments_has(arguments, "withdraw") != 1)
        return FAIL(err, "give either rules to allow, such as docs.example.com, or --list, or "
                         "--withdraw GRANT");
    return adds || !(arguments_has(arguments, "for") || arguments_has(arguments, "save")) ||
           FAIL(err, "--for and --save go only with rules to allow");
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    json_auto_t *body = mem_check(json_object());
    json_auto_t *sessions = mem_check(json_array());

    if (!check_usage(arguments, err) || !describe_grant(body, arguments, err))
        return STATUS_USAGE;
    if (!admin_client_open(&admin, arguments, err))
        return STATUS_FAILED;
    if (!admin.instances.count && getenv("POSTERN_SOCKET"))
        return FAIL_STATUS(STATUS_FAILED, err,
                           "an agent cannot widen its own session; ask the user to run this "
                           "command outside the sandbox");
    if (!find_sessions(sessions, &admin, arguments, err))
        return STATUS_FAILED;
    if (arguments_has(arguments, "list"))
        return list(sessions, arguments);
    if (arguments_has(arguments, "withdraw"))
        return withdraw(&admin, sessions, arguments_value(arguments, "withdraw"), err);
    return add(&admin, sessions, body, arguments, err);
}

const struct command command_allow = {
    .name = "allow",
    .operands = "[RULE]...",
    .summary = "Let a live session make more requests",
    .details =
        "The rules count as the agent's own allow rules, so a deny or ask rule, a role and a\n"
        "scope still hold. With one live session it needs no --session.",
    .flags =
        (const struct flag[]){
            {"session", "ID", "The session to widen"},
            {"for", "DURATION", "End the grant after this long"},
            {"save", NULL, "Also add the rules to the policy file, for later runs"},
            {"list", NULL, "List the grants, and the approvals that last for a session"},
            {"withdraw", "GRANT", "Take back the one with this id"},
            {0},
        },
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};
