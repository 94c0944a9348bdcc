#include "broker/run_session.h"

#include "broker/sandbox_check.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/state.h"

/* The launcher makes this directory and mounts it while the broker starts. */
#define SESSION_DIRECTORY "session"
/* So that the longest rules fit in one message. */
#define CAPTURED_RULES_MAX 450

struct broker_run {
    struct sessions *sessions;
    char id[SESSION_ID_LENGTH + 1];
    json_t *ready;
    struct sandbox_check *sandbox; /* NULL until the launcher has described the sandbox */
    struct sandbox_freeze freeze;
    uint64_t grant_changes; /* as many as the launcher knows of */
    bool has_new_policy;    /* the launcher does not know its rules */
    unsigned captures_due;  /* lists of rules that the launcher has yet to confirm */
    json_t *description;
};

struct broker_run *run_open(const struct session_setup *setup, const struct broker_options *options,
                            struct error *err)
{
    AUTO_FREE char *dir = state_instance_path(options->state, options->instance, SESSION_DIRECTORY);
    json_auto_t *settings = mem_check(
        json_pack("{s:s, s:s?, s:s?, s:s?}", "agent", setup->runtime->policy->run_agent->name,
                  "role", json_text(options->run, "role"), "principal",
                  json_text(options->run, "principal"), "mount_at", options->mount_at));
    AUTO_SESSION struct session *session = session_new(setup->sessions, settings, err);

    if (!session || !session_open_dir(setup, session, options->dir ?: dir, err))
        return NULL;
    session_set_expiry(session, session->created_at + SESSION_TTL_MAX);
    json_t *ready = session_start(setup, &session, err);
    if (!ready)
        return NULL;

    struct broker_run *run = NEW(struct broker_run);
    run->sessions = setup->sessions;
    memcpy(run->id, json_text(ready, "id"), SESSION_ID_LENGTH);
    run->ready = ready;
    run->description = mem_check(json_object());
    json_object_set_new(ready, "session", json_string(run->id));
    return run;
}

void run_close(struct broker_run *run)
{
    if (!run)
        return;
    struct session *session = run_session(run);
    struct error err;
    if (session && !session_end(session, "ended", &err))
        log_line("%s", err.text);
    json_decref(run->ready);
    json_decref(run->description);
    sandbox_check_free(run->sandbox);
    mem_free(run->freeze.error);
    mem_free(run);
}

struct session *run_session(const struct broker_run *run)
{
    return sessions_find(run->sessions, span_of(run->id));
}

struct sandbox_freeze *run_freeze(struct broker_run *run)
{
    return &run->freeze;
}

json_t *run_description(struct broker_run *run)
{
    return run->description;
}

void run_note_reload(struct broker_run *run)
{
    run->has_new_policy = true;
}

/* Every sandbox has listeners for names on the usual ports. */
static void add_rules_to_capture(json_t *texts, const struct rule_list *list)
{
    for (size_t i = 0; i < list->count && json_array_size(texts) < CAPTURED_RULES_MAX; i++) {
        const struct rule *rule = list->rules[i];
        if (rule->scheme == SCHEME_TCP || rule->port != scheme_default_port(rule->scheme) ||
            rule->host.base.is_address || host_is_localhost(&rule->host.base))
            json_array_append_new(texts, json_string(rule->text));
    }
}

static json_t *list_rules_to_capture(const struct session *session)
{
    json_t *texts = mem_check(json_array());
    add_rules_to_capture(texts, &session->grants.rules);
    for (enum verdict verdict = VERDICT_ALLOW; session->agent && verdict <= VERDICT_ASK; verdict++)
        add_rules_to_capture(texts, &session->agent->rules.items[verdict]);
    return texts;
}

static void note_captured(struct broker_run *run, struct span text)
{
    json_auto_t *document = json_loadb(text.ptr, text.len, 0, NULL);
    json_object_del(run->description, "capture_error");
    json_object_update(run->description, document);
    if (run->captures_due && --run->captures_due == 0)
        json_object_del(run->description, "capturing");
}

json_t *run_take_ready(struct broker_run *run)
{
    return TAKE(run->ready);
}

json_t *run_take_status(struct broker_run *run)
{
    struct sandbox_freeze *freeze = &run->freeze;
    const struct session *session = run_session(run);
    bool has_ended = freeze->is_requested && !session;

    if (session && run->sandbox &&
        (session->grants.changes != run->grant_changes || run->has_new_policy)) {
        run->grant_changes = session->grants.changes;
        run->has_new_policy = false;
        run->captures_due++;
        json_object_set_new(run->description, "capturing", json_true());
        return mem_check(json_pack("{s:o}", "rules", list_rules_to_capture(session)));
    }
    freeze->is_wanted &= !has_ended;
    if (freeze->is_wanted == freeze->is_requested)
        return NULL;
    freeze->is_requested = freeze->is_wanted;
    freeze->is_frozen = false;
    return mem_check(
        json_pack("{s:b}", has_ended ? "ended" : "freeze", has_ended || freeze->is_wanted));
}

/* A sandbox that the launcher has frozen of its own accord is paused too. */
static void note_frozen(struct broker_run *run, struct span text)
{
    json_auto_t *document = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    const char *error = json_text(document, "error"), *reason = json_text(document, "reason");
    struct sandbox_freeze *freeze = &run->freeze;
    struct session *session = run_session(run);
    struct error err;

    mem_free(freeze->error);
    freeze->error = error ? mem_strdup(error) : NULL;
    /* With neither, this only confirms the operator's freeze, which may have been lifted since. */
    if (error || reason)
        freeze->is_wanted = freeze->is_requested = !error;
    freeze->is_frozen = freeze->is_wanted;
    if (!session || !freeze->is_frozen)
        return;
    if (!session_pause(session, &err))
        log_line("%s", err.text);
    struct audit *audit = session_begin_record(session, "session_freeze");
    audit_text(audit, "reason", reason ?: "the operator asked for it");
    audit_end(audit);
}

bool run_handle(struct broker_run *run, const struct message *message, struct error *err)
{
    if (message->type == MESSAGE_FROZEN) {
        note_frozen(run, message->control.json);
        return true;
    }
    if (message->type == MESSAGE_CAPTURED) {
        note_captured(run, message->control.json);
        return true;
    }
    if (message->type == MESSAGE_ADOPT) {
        AUTO_FD int fd = message->fd;
        if (run_session(run))
            session_add_listener(run_session(run), file_take(&fd), &message->listen);
        return true;
    }
    if (run->sandbox)
        return FAIL(err, "the supervisor sent DECLARE twice");
    return (run->sandbox = sandbox_check_new(message->control.json, err)) != NULL;
}

bool run_can_follow(const struct broker_run *run, const char *config, struct policy *last,
                    struct policy *next, struct error *err)
{
    struct error cause;
    if (!run->sandbox)
        return FAIL(err, "the run is still starting; reload again in a moment");
    return sandbox_check_reload(run->sandbox, config, last, next, &cause) ||
           FAIL(err,
                "the running sandbox cannot follow this policy, so none of it applies to the run, "
                "not even its rules: %s. Then reload again, or start a new run",
                cause.text);
}
