#include "broker/authz/decision.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/encode.h"
#include "common/text.h"
#include "common/token.h"

#define TEXT_MAX (2 * RULE_LENGTH_MAX)
#define NO_GRANT_HELPS "`postern allow` cannot help: "

void request_bind(struct access_request *request, const struct policy *policy)
{
    request->policy = policy;
    request->agent = request->session->agent;
    request->role = request->session->role;
}

bool request_set_host(struct access_request *request, struct span host, struct error *err)
{
    if (!host_parse(&request->target.host, host, err)) {
        request->target.host.name[0] = '\0';
        request->bad_host = host;
        return false;
    }
    return request->target.port || FAIL(err, "0 is not a port");
}

struct span request_plain_path(const struct access_request *request, struct buf *scratch)
{
    struct span path = request->target.path;
    if (!span_contains(path, '%'))
        return path;

    percent_decode_unreserved(scratch, path);
    return token_find(buf_span(scratch)).len ? buf_span(scratch) : path;
}

void decision_free(struct decision *decision)
{
    buf_free(&decision->message);
    buf_free(&decision->hint);
    buf_free(&decision->advice);
    buf_free(&decision->suggestion);
}

PRINTF_LIKE(2, 0) static void add_text(struct buf *out, const char *format, va_list arguments)
{
    char text[TEXT_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    buf_add_text(out, text);
}

bool decision_refuse(struct decision *decision, enum refusal refusal, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_text(&decision->message, format, arguments);
    va_end(arguments);
    decision->refusal = refusal;
    return false;
}

bool decision_hint(struct decision *decision, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_text(&decision->hint, format, arguments);
    va_end(arguments);
    return false;
}

static void add_tightest_rule(struct buf *out, const struct access_request *request)
{
    AUTO_BUF struct buf scratch = {0};
    AUTO_BUF struct buf rule = {0};
    struct target target = request->target;

    target.path = request_plain_path(request, &scratch);
    rule_hint(&rule, &target, request->overrides, request->override_count);

    /* One star in place of a token hides it and leaves a rule that matches. */
    struct span rest = buf_span(&rule);
    for (struct span token; (token = token_find(rest)).len; span_take(&rest, token.len)) {
        buf_add(out, span_take(&rest, (size_t)(token.ptr - rest.ptr)));
        if (!span_ends_with(buf_span(out), SPAN("*")))
            buf_add_byte(out, '*');
    }
    buf_add(out, rest);
}

bool decision_hint_rule(struct decision *decision, const struct access_request *request)
{
    add_tightest_rule(&decision->hint, request);
    return false;
}

bool request_host_is_limited(const struct access_request *request)
{
    const struct target *target = &request->target;
    const struct rule_set rules = request_rules(request);
    return rule_set_reaches(&rules, &target->host, target->port) ||
           policy_has_credential_for(request->policy, &target->host);
}

/* A host that the policy has forgotten is offered whole. One that it limits stays limited. */
static void add_suggestion(struct buf *out, const struct access_request *request)
{
    struct target target = request->target;

    /* A CONNECT does not say what will follow, and few local servers speak HTTPS. */
    if (!target.path.len && host_is_localhost(&target.host))
        target.scheme = SCHEME_TCP;
    if (target.path.len && request_host_is_limited(request))
        add_tightest_rule(out, request);
    else
        rule_hint_host(out, &target);
}

void decision_add_command(struct buf *out, const struct decision *decision,
                          const struct session *session)
{
    buf_printf(out, "postern allow --session %s ", session->id);
    text_add_shell(out, buf_span(&decision->suggestion));
}

bool decision_suggest(struct decision *decision, const struct access_request *request)
{
    const struct host *host = &request->target.host;
    const char *class = host->is_address ? address_restriction(&host->address, NULL, 0) : NULL;
    AUTO_BUF struct buf text = {0};
    struct error why;

    /* A model that obeys an attacker must not be given the words to ask for such an address. */
    if (class) {
        buf_printf(&decision->advice, "It is %s, so Postern suggests no rule", class);
        if (address_is_loopback(&host->address))
            buf_add_text(&decision->advice, "; for a server of the user's, try the name localhost");
        return false;
    }
    add_suggestion(&text, request);
    AUTO_RULE struct rule *rule = rule_parse(buf_span(&text), &why);
    if (!rule || !session_check_grant(request->session, rule, &why)) {
        buf_printf(&decision->advice, NO_GRANT_HELPS "%s", why.text);
        return false;
    }
    buf_add_text(&decision->suggestion, rule->text);
    if (host->is_this_machine)
        buf_add_text(&decision->advice, "It is a server on the user's own machine; tell them so. ");
    buf_add_text(&decision->advice, "To allow it, ask the user to run this outside the sandbox, "
                                    "then try again: `");
    decision_add_command(&decision->advice, decision, request->session);
    buf_add_byte(&decision->advice, '`');
    return false;
}

bool decision_rule_out_grant(struct decision *decision, const char *obstacle)
{
    buf_printf(&decision->advice, NO_GRANT_HELPS "no grant beats a %s", obstacle);
    return false;
}

bool decision_check_budget(struct decision *decision)
{
    return !decision->budget.is_exhausted ||
           decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                           "this path takes too long to match against the rules; shorten it");
}

struct span mask_tokens(struct buf *text)
{
    if (buf_len(text))
        token_mask(buf_bytes(text), buf_len(text));
    return buf_span(text);
}

void decision_send(struct decision *decision, struct proxy_link *proxy, enum message_type type,
                   uint64_t id, const char *request_id)
{
    AUTO_BUF struct buf message = {0};
    buf_add(&message, buf_span(&decision->message));
    if (buf_len(&decision->advice))
        buf_printf(&message, ", so Postern refused it. %s", buf_text(&decision->advice));

    struct message_refuse refuse = {
        .id = id,
        .refusal = (uint8_t)decision->refusal,
        .message = mask_tokens(&message),
        .hint = mask_tokens(&decision->hint),
        .request_id = span_of(request_id),
    };
    proxy_link_send(proxy, &(struct message){type, .refuse = refuse});
}

void requirements_add(struct requirements *list, char *key, enum refusal refusal,
                      const char *format, ...)
{
    struct decision *decision = list->decision;
    AUTO_FREE char *owned = key;

    if (!list->is_new_policy)
        strlist_take(&list->met, TAKE(owned));
    if (!list->is_new_policy || decision->refusal || strlist_has(&list->met, key))
        return;
    va_list arguments;
    va_start(arguments, format);
    add_text(&decision->message, format, arguments);
    va_end(arguments);
    decision->refusal = refusal;
}
