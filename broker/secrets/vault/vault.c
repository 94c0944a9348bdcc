#include "broker/secrets/vault/vault.h"

#include <sys/queue.h>

#include "broker/secrets/vault/login.h"
#include "common/timer.h"

/* How long a value serves while Vault cannot be reached. */
#define GRACE (CLOCK_SECOND * 60 * 5)
#define WARM_RETRY (30 * CLOCK_SECOND)
#define LOG_OUT_TIMEOUT (2 * CLOCK_SECOND)

struct question {
    TAILQ_ENTRY(question) link;
    struct vault *vault;
    struct errand *errand;
    char *path, *field;
    json_t *body;
    bool (*pick)(const json_t *, const char *, struct errand *);

    struct http_call *call; /* NULL while it waits for a login */
    uint64_t asked_after;   /* how many logins had ended when it began to wait */
    uint64_t sent_with;     /* the login's token_count at that time */
    bool has_waited;
};

struct vault {
    struct vault_login login;
    uint64_t logins;
    TAILQ_HEAD(, question) questions;
    struct event *warmer;
    bool is_stopped;
};

static void free_question(struct question *question)
{
    TAILQ_REMOVE(&question->vault->questions, question, link);
    http_cancel(question->call);
    json_decref(question->body);
    mem_free(question->path);
    mem_free(question->field);
    mem_free(question);
}

static void cancel(struct errand *errand)
{
    free_question(errand->doing);
}

static void finish(struct question *question, enum errand_outcome outcome)
{
    struct errand *errand = question->errand;
    if (outcome != ERRAND_OK)
        error_format_prefix(&errand->err, "Vault's %s", question->path);
    errand->fresh_for = question->vault->login.sources->policy->vault.refresh;
    errand->valid_for = 2 * errand->fresh_for;
    errand->grace = MAX(GRACE, errand->fresh_for);
    free_question(question);
    errand_end(errand, outcome);
}

static void wait_for_login(struct question *question)
{
    question->has_waited = true;
    question->asked_after = question->vault->logins;
    vault_login_start(&question->vault->login);
}

static void send_question(struct question *question);

static void on_answer(void *context, const struct http_answer *answer)
{
    struct question *question = context;
    const struct vault_login *login = &question->vault->login;
    json_auto_t *document = NULL;

    question->call = NULL;
    /* A login has replaced the token meanwhile, and may have revoked it. */
    if (answer->status == VAULT_FORBIDDEN && question->sent_with != login->token_count) {
        send_question(question);
        return;
    }
    /* The token may have been revoked, or replaced in its file. */
    if (answer->status == VAULT_FORBIDDEN && !question->has_waited) {
        wait_for_login(question);
        return;
    }
    enum errand_outcome outcome = vault_read_answer(answer, &document, &question->errand->err);
    if (outcome == ERRAND_OK && !question->pick(document, question->field, question->errand))
        outcome = ERRAND_REFUSED;
    finish(question, outcome);
}

static void send_question(struct question *question)
{
    struct vault_login *login = &question->vault->login;
    question->sent_with = login->token_count;
    question->call = vault_send(login->sources->http, &login->sources->policy->vault,
                                question->path, login->token, question->body, on_answer, question);
}

/* Ending a question may end others and ask new ones, so each search starts from the top. */
static struct question *find_older(struct vault *vault, uint64_t logins, bool even_if_sent)
{
    struct question *question;
    TAILQ_FOREACH (question, &vault->questions, link) {
        if (question->asked_after < logins && (even_if_sent || !question->call))
            break;
    }
    return question;
}

static void on_login(struct vault_login *login, enum errand_outcome outcome,
                     const struct error *err)
{
    struct vault *vault = CONTAINER_OF(login, struct vault, login);
    uint64_t logins = ++vault->logins;

    if (vault->warmer && outcome == ERRAND_FAILED)
        timer_set(vault->warmer, WARM_RETRY);
    if (err && TAILQ_EMPTY(&vault->questions))
        log_line("%s", err->text);
    for (struct question *question; (question = find_older(vault, logins, false));) {
        if (err) {
            question->errand->err = *err;
            finish(question, outcome);
        } else {
            send_question(question);
        }
    }
}

void vault_ask(struct vault *vault, const struct vault_question *asked, struct errand *errand)
{
    struct question *question = NEW(struct question);
    *question = (struct question){
        .vault = vault,
        .errand = errand,
        .path = mem_strdup(asked->path),
        .field = mem_strdup(asked->field),
        .body = json_deep_copy(asked->body),
        .pick = asked->pick,
        .asked_after = vault->logins,
    };
    TAILQ_INSERT_TAIL(&vault->questions, question, link);
    errand->cancel = cancel;
    errand->doing = question;

    if (vault->is_stopped)
        return;
    if (!vault->login.sources->policy->vault.address) {
        error_format(&errand->err, "the policy has no `vault`; add one with its address");
        finish(question, ERRAND_REFUSED);
    } else if (vault_login_is_valid(&vault->login)) {
        send_question(question);
    } else {
        wait_for_login(question);
    }
}

struct vault *vault_new(struct sources *sources)
{
    struct vault *vault = NEW(struct vault);
    vault->login = (struct vault_login){sources, on_login};
    TAILQ_INIT(&vault->questions);
    return vault;
}

static void on_warm(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct vault_login *login = context;
    if (login->sources->policy->vault.address && !vault_login_is_valid(login))
        vault_login_start(login);
}

void vault_warm(struct vault *vault)
{
    if (vault->is_stopped)
        return;
    if (!vault->warmer)
        vault->warmer = mem_check(evtimer_new(vault->login.sources->loop, on_warm, &vault->login));
    timer_set(vault->warmer, 0);
}

void vault_prepare_reload(struct vault *vault, const struct policy *next)
{
    const struct policy *policy = vault->login.sources->policy;
    if (policy && !vault_settings_equal(&policy->vault, &next->vault))
        vault_login_drop(&vault->login);
    vault->login.may_be_outdated = true;
}

void vault_start_over(struct vault *vault)
{
    uint64_t logins = ++vault->logins;
    vault_login_drop(&vault->login);
    for (struct question *question; (question = find_older(vault, logins, true));) {
        error_format(&question->errand->err, "a reload has changed the policy's `vault`");
        finish(question, ERRAND_FAILED);
    }
}

/* Open questions get no answer, since their askers would log a failure that is none. */
static void stop_asking(struct vault *vault)
{
    struct question *question;
    vault->is_stopped = true;
    TAILQ_FOREACH (question, &vault->questions, link)
        http_cancel(TAKE(question->call));
    timer_free(TAKE(vault->warmer));
    vault_login_drop(&vault->login);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    *(bool *)context = false;
}

void vault_log_out(struct vault *vault, int64_t deadline)
{
    struct vault_login *login = &vault->login;
    stop_asking(vault);
    if (LIST_EMPTY(&login->retired))
        return;

    bool is_patient = true;
    struct event *timer = mem_check(evtimer_new(login->sources->loop, on_timeout, &is_patient));
    timer_set(timer, MIN(LOG_OUT_TIMEOUT, deadline - clock_steady()));
    while (is_patient && !LIST_EMPTY(&login->retired) &&
           event_base_loop(login->sources->loop, EVLOOP_ONCE) == 0)
        continue;
    if (!LIST_EMPTY(&login->retired))
        log_line("Vault has not answered in time, so Postern's token may last until it expires");
    timer_free(timer);
    vault_login_free(login);
}

void vault_stop(struct vault *vault)
{
    stop_asking(vault);
    vault_login_free(&vault->login);
}

void vault_free(struct vault *vault)
{
    mem_free(vault);
}
